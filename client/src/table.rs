//! Reads and writes of one table.

use bytes::Bytes;
use tabella_proto::data::ReadModifyWriteRule;
use tabella_proto::data::read_modify_write_rule::Rule;
use tabella_proto::tablets::{CheckRequest, ModifyRequest};
use tabella_proto::{ErrorKind, KeyRange};

use crate::routing::TableRoute;
use crate::{Filter, Mutation, Result, Row, Rows, Scan, Writer};

/// A handle on a table. It is cheap to clone.
///
/// A write is durable once it returns, and all calls on one row take effect in one order.
#[derive(Clone)]
pub struct Table(pub(crate) TableRoute);

/// The part of a scan that lies in one tablet. Its keys stay valid whatever becomes of that.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// Its first key, or empty for the table's start.
    pub start: Bytes,
    /// The first key after it, or empty for the table's end.
    pub end: Bytes,
    /// The `HOST:PORT` of the server that has it now.
    pub server: String,
    /// About how many bytes it holds, before compression.
    pub bytes: u64,
}

impl Table {
    #[doc(hidden)]
    pub fn route(&self) -> &TableRoute {
        &self.0
    }

    /// One row, if it exists.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        let page = Scan::keys([key]).pager(self.0.clone()).next().await?;
        Ok(page.map(Row::decode_all).transpose()?.and_then(|mut rows| rows.pop()))
    }

    /// A stream of rows, which goes on by itself when tablets split, move or fail over.
    /// Each row is as it was at one instant, but the rows are no snapshot of the table.
    pub fn scan(&self, scan: Scan) -> Rows {
        Rows::new(scan.pager(self.0.clone()))
    }

    /// Changes one row.
    pub async fn write(&self, mutation: Mutation) -> Result<()> {
        Ok(self.0.mutate_row(mutation.0).await?)
    }

    /// A writer for many rows, which is much faster than one [`Table::write`] after another.
    pub fn writer(&self) -> Writer {
        Writer::new(self.0.clone())
    }

    /// Changes a row only if `predicate` finds a cell in it. Returns whether it did.
    ///
    /// ```
    /// # use tabella_client::{Client, Filter, Mutation};
    /// # tabella::example(async |address| {
    /// # let seats = Client::connect(address).await?.create_table("seats", ["s"]).await?;
    /// let book = |name: &'static str| Mutation::new("12A").set("s", "holder", name);
    /// assert!(seats.write_unless(Filter::column("s", "holder"), book("first")).await?);
    /// assert!(!seats.write_unless(Filter::column("s", "holder"), book("second")).await?);
    /// assert!(seats.write_if(Filter::value("first"), Mutation::new("12A").delete_row()).await?);
    /// # Ok(()) });
    /// ```
    pub async fn write_if(&self, predicate: Filter, mutation: Mutation) -> Result<bool> {
        Ok(self.0.check_and_mutate(conditional(predicate, mutation)?).await?)
    }

    /// Changes a row only if `predicate` finds no cell in it. Returns whether it did.
    pub async fn write_unless(&self, predicate: Filter, mutation: Mutation) -> Result<bool> {
        let mut request = conditional(predicate, mutation)?;
        request.if_false = std::mem::take(&mut request.if_true);
        Ok(!self.0.check_and_mutate(request).await?)
    }

    /// Adds to a column that holds an 8-byte big-endian integer, or nothing. Returns the sum.
    pub async fn increment(
        &self,
        key: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
        amount: i64,
    ) -> Result<i64> {
        let sum = self
            .modify(key.into(), family, qualifier.into(), Rule::IncrementAmount(amount))
            .await?;
        let sum = sum[..].try_into().map_err(|error| ErrorKind::Internal.because(error))?;
        Ok(i64::from_be_bytes(sum))
    }

    /// Appends to a column's newest value. Returns the whole value.
    pub async fn append(
        &self,
        key: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
        suffix: impl Into<Bytes>,
    ) -> Result<Bytes> {
        self.modify(key.into(), family, qualifier.into(), Rule::AppendValue(suffix.into())).await
    }

    /// Deletes the rows whose keys begin with `prefix`, in time that does not grow with them.
    pub async fn drop_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.0.drop_range(KeyRange::prefix(prefix.as_ref())).await?)
    }

    /// Rewrites the table, and returns once its families' GC rules have been applied.
    pub async fn compact(&self) -> Result<()> {
        Ok(self.0.compact().await?)
    }

    /// The names of the table's families.
    pub async fn families(&self) -> Result<Vec<String>> {
        let schema = self.0.router.directory().get_table(&self.0.name).await?;
        Ok(schema.families.into_iter().map(|family| family.name).collect())
    }

    /// Cuts the keys from a scan's first to its last at the tablets' boundaries.
    pub async fn splits(&self, scan: &Scan) -> Result<Vec<Split>> {
        let Some(span) = scan.span() else { return Ok(Vec::new()) };
        let parts = self.0.measure(span).await?.into_iter();
        Ok(parts
            .map(|(KeyRange { start, end }, server, bytes)| Split {
                start,
                end,
                server: server.address,
                bytes,
            })
            .collect())
    }

    async fn modify(
        &self,
        row_key: Bytes,
        family: &str,
        qualifier: Bytes,
        rule: Rule,
    ) -> Result<Bytes> {
        let rule = ReadModifyWriteRule {
            family_name: family.into(),
            column_qualifier: qualifier,
            rule: Some(rule),
        };
        let request = ModifyRequest { row_key, rules: vec![rule], ..ModifyRequest::default() };
        let row = self.0.read_modify_write(request).await?;
        let mut cells = row.families.into_iter().flat_map(|it| it.columns).flat_map(|it| it.cells);
        Ok(cells.next().unwrap_or_default().value)
    }
}

fn conditional(predicate: Filter, Mutation(row): Mutation) -> Result<CheckRequest> {
    if row.idempotency.is_some() {
        return Err(
            tabella_proto::Error::invalid("A conditional write cannot be idempotent").into()
        );
    }
    let (row_key, if_true) = (row.row_key, row.mutations);
    Ok(CheckRequest { row_key, predicate: Some(predicate.0), if_true, ..CheckRequest::default() })
}
