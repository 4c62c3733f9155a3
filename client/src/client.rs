//! A connection to Tabella, and the calls that concern whole tables.

use std::sync::Arc;
use std::time::Duration;

use tabella_proto::names;
use tabella_proto::schema::{
    Change, FamilyAction, FamilyStep, FamilySteps, NewTable, SchemaChange,
};

use crate::routing::{Credentials, Peers, RemoteDirectory, Router, TableRoute};
use crate::{Family, Result, Table};

/// A longer timeout is as good as none, and could overflow a clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3_600);

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct Options {
    project: String,
    instance: String,
    timeout: Duration,
    credentials: Credentials,
}

impl Default for Options {
    fn default() -> Self {
        let (project, instance) = ("local".into(), "local".into());
        Self {
            project,
            instance,
            timeout: Duration::from_secs(30),
            credentials: Credentials::default(),
        }
    }
}

impl Options {
    /// The project, `local` by default. Any name can be used without being created.
    pub fn project(self, project: impl Into<String>) -> Self {
        Self { project: project.into(), ..self }
    }

    /// The instance, `local` by default. Any name can be used without being created.
    pub fn instance(self, instance: impl Into<String>) -> Self {
        Self { instance: instance.into(), ..self }
    }

    /// How long one write, or one page of a scan, may take with its retries: 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST_TIMEOUT), ..self }
    }

    /// The token that the servers were started with.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.credentials.token = Some(token.into());
        self
    }

    /// Connects with TLS, trusting these PEM certificates.
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.credentials.certificates = Some(pem.into());
        self
    }
}

/// The tables of one instance. Clones share connections.
#[derive(Clone)]
pub struct Client {
    router: Arc<Router>,
    options: Options,
    addresses: String,
}

impl Client {
    /// Connects to the node at `HOST:PORT`. Several addresses, with commas between them, keep the
    /// client working when one of those nodes is down.
    pub async fn connect(address: &str) -> Result<Self> {
        Self::connect_with(address, Options::default()).await
    }

    /// The same, with settings.
    pub async fn connect_with(address: &str, options: Options) -> Result<Self> {
        let peers = Peers::new(options.credentials.clone())?;
        let router = Router::new(RemoteDirectory::new(&peers, address)?, peers);
        let client = Self { router, options, addresses: address.into() };
        names::check_instance(&client.instance_name())?;
        // Any question shows whether a node is there, and lets us in.
        client.router.directory().has_departed(&Default::default()).await?;
        Ok(client)
    }

    #[doc(hidden)]
    pub fn over(router: Arc<Router>, options: Options) -> Self {
        Self { router, options, addresses: String::new() }
    }

    #[doc(hidden)]
    pub fn route(&self, name: String) -> TableRoute {
        TableRoute { router: self.router.clone(), name, timeout: self.options.timeout }
    }

    #[doc(hidden)]
    pub fn router(&self) -> &Arc<Router> {
        &self.router
    }

    #[doc(hidden)]
    pub fn settings(&self) -> (&str, &Credentials, Duration) {
        (&self.addresses, &self.options.credentials, self.options.timeout)
    }

    /// The project that this client works in.
    pub fn project(&self) -> &str {
        &self.options.project
    }

    /// A handle on a table. Whether that exists shows when it is used.
    pub fn table(&self, name: &str) -> Table {
        Table(self.route(self.table_name(name)))
    }

    /// Creates a table with these families.
    pub async fn create_table(
        &self,
        name: &str,
        families: impl IntoIterator<Item: Into<Family>>,
    ) -> Result<Table> {
        let families = families.into_iter().map(|family| family.into().0).collect();
        self.change(name, Change::Create(NewTable { families, ..NewTable::default() })).await?;
        Ok(self.table(name))
    }

    /// Adds a family to a table.
    pub async fn add_family(&self, table: &str, family: impl Into<Family>) -> Result<()> {
        let step = FamilyStep { action: FamilyAction::Create.into(), family: family.into().0 };
        self.change(table, Change::ModifyFamilies(FamilySteps { steps: vec![step] })).await
    }

    /// Deletes a table and its rows.
    pub async fn delete_table(&self, name: &str) -> Result<()> {
        self.change(name, Change::Delete(())).await
    }

    /// The names of the tables, in order.
    pub async fn list_tables(&self) -> Result<Vec<String>> {
        let tables = self.router.directory().list_tables(&self.instance_name()).await?;
        tables.iter().map(|name| Ok(names::split_table(name)?.1.to_owned())).collect()
    }

    #[doc(hidden)]
    pub async fn change(&self, table: &str, change: Change) -> Result<()> {
        let change = SchemaChange { table: self.table_name(table), change: Some(change) };
        names::split_table(&change.table)?;
        self.router.directory().change_schema(&change).await?;
        Ok(())
    }

    fn instance_name(&self) -> String {
        format!("projects/{}/instances/{}", self.options.project, self.options.instance)
    }

    fn table_name(&self, table: &str) -> String {
        format!("{}/tables/{table}", self.instance_name())
    }
}
