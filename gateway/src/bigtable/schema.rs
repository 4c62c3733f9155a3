//! Translates between the admin API's tables and the catalog's, refusing what has no counterpart.

use bytes::Bytes;
use tabella_proto::admin::modify_column_families_request::{Modification, modification::Mod};
use tabella_proto::admin::table::cluster_state::ReplicationState;
use tabella_proto::admin::table::{ClusterState, View};
use tabella_proto::admin::r#type::aggregate::{self, Aggregator as WireAggregator};
use tabella_proto::admin::r#type::int64::{self, encoding::Encoding as IntEncoding};
use tabella_proto::admin::r#type::{Aggregate, Int64, Kind};
use tabella_proto::admin::{self, ColumnFamily, Type};
use tabella_proto::schema::{
    Aggregator, Family, FamilyAction, FamilyStep, Granularity, NewTable, Table,
};
use tabella_proto::{Error, Result, names};

use super::unsupported;

/// The values of `Table.TimestampGranularity`.
const MILLIS: i32 = 1;
const MICROS: i32 = 2;
/// The name of the one cluster that a table's replication state lists.
const CLUSTER: &str = "local";

/// Whether `table` has the setting that an update mask calls `field`, if that is one Tabella lacks.
fn has_unsupported(table: &admin::Table, field: &str) -> Option<bool> {
    match field {
        "change_stream_config" => Some(table.change_stream_config.is_some()),
        "automated_backup_policy" => Some(table.automated_backup_config.is_some()),
        "tiered_storage_config" => Some(table.tiered_storage_config.is_some()),
        "row_key_schema" => Some(table.row_key_schema.is_some()),
        _ => None,
    }
}

pub(super) fn new_table(table: admin::Table, splits: Vec<Bytes>) -> Result<NewTable> {
    let settings = [
        "change_stream_config",
        "automated_backup_policy",
        "tiered_storage_config",
        "row_key_schema",
    ];
    if let Some(field) =
        settings.into_iter().find(|field| has_unsupported(&table, field) == Some(true))
    {
        return Err(unsupported(field));
    }
    let granularity = match table.granularity {
        0 | MILLIS => Granularity::Millis,
        MICROS => Granularity::Micros,
        other => return Err(Error::invalid(format!("Unknown timestamp granularity {other}"))),
    };
    let families = table.column_families.into_iter().map(|(name, settings)| family(name, settings));
    Ok(NewTable {
        families: families.collect::<Result<_>>()?,
        splits,
        granularity: granularity.into(),
        deletion_protection: table.deletion_protection,
        versioned: false,
    })
}

/// The deletion protection that an update asks for, if it mentions it.
pub(super) fn updated_protection(table: &admin::Table, mask: &[String]) -> Result<Option<bool>> {
    if mask.is_empty() {
        return Err(Error::invalid("update_mask is required"));
    }
    let mut protection = None;
    for path in mask {
        let field = path.split('.').next().unwrap_or_default();
        match has_unsupported(table, field) {
            Some(true) => return Err(unsupported(field)),
            Some(false) => {}
            None if path == "deletion_protection" => protection = Some(table.deletion_protection),
            None if field == "column_families" => {
                return Err(unsupported(
                    "column_families in UpdateTable: use ModifyColumnFamilies",
                ));
            }
            None => {
                return Err(Error::invalid(format!("{} cannot be updated", names::quoted(path))));
            }
        }
    }
    Ok(protection)
}

pub(super) fn family_step(modification: Modification) -> Result<FamilyStep> {
    let mask = modification.update_mask.unwrap_or_default().paths;
    let (action, settings) = match modification.r#mod {
        Some(Mod::Create(settings)) => (FamilyAction::Create, settings),
        Some(Mod::Update(_)) if mask.iter().any(|path| path != "gc_rule") => {
            return Err(Error::invalid("Of a column family, only gc_rule can be updated"));
        }
        Some(Mod::Update(settings)) => (FamilyAction::Update, settings),
        Some(Mod::Drop(true)) => (FamilyAction::Drop, ColumnFamily::default()),
        Some(Mod::Drop(false)) | None => {
            return Err(Error::invalid("A modification must create, update or drop its family"));
        }
    };
    Ok(FamilyStep { action: action.into(), family: family(modification.id, settings)? })
}

fn family(name: String, settings: ColumnFamily) -> Result<Family> {
    let aggregator = match settings.value_type.and_then(|it| it.kind) {
        None => Aggregator::None,
        Some(Kind::AggregateType(aggregate)) => aggregator(*aggregate)?,
        Some(_) => return Err(Error::invalid("A family's value_type must be an aggregate")),
    };
    Ok(Family { id: 0, name, gc_rule: settings.gc_rule, aggregator: aggregator.into() })
}

fn aggregator(aggregate: Aggregate) -> Result<Aggregator> {
    let aggregator = match aggregate.aggregator {
        Some(WireAggregator::Sum(_)) => Aggregator::Sum,
        Some(WireAggregator::Min(_)) => Aggregator::Min,
        Some(WireAggregator::Max(_)) => Aggregator::Max,
        Some(WireAggregator::HllppUniqueCount(_)) => return Err(unsupported("HLL++ families")),
        None => return Err(Error::invalid("An aggregate type needs an aggregator")),
    };
    let Some(Kind::Int64Type(input)) = aggregate.input_type.and_then(|it| it.kind) else {
        return Err(Error::invalid("The input_type of a sum, min or max must be Int64"));
    };
    match input.encoding.and_then(|it| it.encoding) {
        Some(IntEncoding::BigEndianBytes(_)) | None => Ok(aggregator),
        Some(_) => Err(unsupported("Int64 encodings other than big-endian bytes")),
    }
}

pub(super) fn describe(table: Table, view: View) -> admin::Table {
    let mut described = admin::Table { name: table.name, ..admin::Table::default() };
    if matches!(view, View::Unspecified | View::SchemaView | View::Full) {
        let settings = |family: Family| {
            let value_type = value_type(family.aggregator());
            (
                family.name,
                ColumnFamily { gc_rule: family.gc_rule.or(Some(Default::default())), value_type },
            )
        };
        described.granularity =
            if table.granularity == Granularity::Micros as i32 { MICROS } else { MILLIS };
        described.column_families = table.families.into_iter().map(settings).collect();
        described.deletion_protection = table.deletion_protection;
    }
    if matches!(view, View::ReplicationView | View::EncryptionView | View::Full) {
        let state = ClusterState {
            replication_state: ReplicationState::Ready.into(),
            ..Default::default()
        };
        described.cluster_states.insert(CLUSTER.into(), state);
    }
    described
}

fn value_type(aggregator: Aggregator) -> Option<Type> {
    let aggregator = match aggregator {
        Aggregator::None => return None,
        Aggregator::Sum => WireAggregator::Sum(aggregate::Sum {}),
        Aggregator::Min => WireAggregator::Min(aggregate::Min {}),
        Aggregator::Max => WireAggregator::Max(aggregate::Max {}),
    };
    let encoding =
        Some(int64::Encoding { encoding: Some(IntEncoding::BigEndianBytes(Default::default())) });
    let integer = Some(Box::new(Type { kind: Some(Kind::Int64Type(Int64 { encoding })) }));
    let aggregate = Aggregate {
        input_type: integer.clone(),
        state_type: integer,
        aggregator: Some(aggregator),
    };
    Some(Type { kind: Some(Kind::AggregateType(Box::new(aggregate))) })
}
