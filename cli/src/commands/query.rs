//! `tabella query`.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::TryStreamExt;
use serde_json::{Value as Json, json};
use tabella_client::Client;
use tabella_datastore::server::parse_gql;
use tabella_datastore::{Datastore, Entity, Id, Key, Query, Value};
use tabella_proto::datastore::{self as wire, run_aggregation_query_request, run_query_request};

use super::ClientCommand;
use crate::output::{self, printable};

/// A table's columns are fitted to this many entities at a time.
const ENTITIES_PER_TABLE: usize = 1_000;
const WIDEST_ALIGNED: usize = 60;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    /// For people
    Table,
    /// One line for each entity
    Jsonl,
}

#[derive(clap::Args)]
pub(super) struct Gql {
    /// The query, such as 'SELECT * FROM Moon WHERE radius_km > 2000'
    gql: String,
    /// The database [default: the default one]
    #[arg(
        long,
        env = "TABELLA_DATABASE",
        value_name = "D",
        default_value = "",
        hide_default_value = true
    )]
    database: String,
    /// The namespace [default: the default one]
    #[arg(
        long,
        env = "TABELLA_NAMESPACE",
        value_name = "N",
        default_value = "",
        hide_default_value = true
    )]
    namespace: String,
    /// How to print entities
    #[arg(long, env = "TABELLA_FORMAT", default_value = "table")]
    format: Format,
    /// Print how the query would be run, instead of its results
    #[arg(long, env = "TABELLA_EXPLAIN", value_parser = super::switch())]
    explain: bool,
}

impl ClientCommand for Gql {
    async fn run(self, client: Client) -> Result<()> {
        let mut out = output::stdout();
        self.print(&Datastore::beside(&client)?, &mut out).await?;
        Ok(out.flush()?)
    }
}

impl Gql {
    pub(super) fn new(gql: &str) -> Self {
        Self {
            gql: gql.into(),
            database: String::new(),
            namespace: String::new(),
            format: Format::Table,
            explain: false,
        }
    }

    pub(super) async fn print(self, store: &Datastore, out: &mut impl Write) -> Result<()> {
        let store = store.database(&self.database);
        let partition =
            wire::PartitionId { namespace_id: self.namespace.clone(), ..Default::default() };
        let gql =
            wire::GqlQuery { query_string: self.gql, allow_literals: true, ..Default::default() };
        let (query, aggregations) = parse_gql(&gql, &partition)?;
        let (partition_id, explain_options) =
            (Some(partition), self.explain.then(Default::default));
        let explanation = if !aggregations.is_empty() {
            let query_type = Some(run_aggregation_query_request::QueryType::GqlQuery(gql));
            let reply = store
                .call(wire::RunAggregationQueryRequest {
                    partition_id,
                    explain_options,
                    query_type,
                    ..Default::default()
                })
                .await?;
            let results = reply.batch.unwrap_or_default().aggregation_results.into_iter();
            let entities = results.map(|result| {
                Entity::from_wire(wire::Entity {
                    key: None,
                    properties: result.aggregate_properties,
                })
            });
            self.format.write(out, &Vec::from_iter(entities))?;
            reply.explain_metrics
        } else if self.explain {
            let query_type = Some(run_query_request::QueryType::Query(query));
            store
                .call(wire::RunQueryRequest {
                    partition_id,
                    explain_options,
                    query_type,
                    ..Default::default()
                })
                .await?
                .explain_metrics
        } else {
            let (mut results, mut entities) =
                (store.query(Query::from_wire(query).namespace(&self.namespace)), Vec::new());
            while let Some(entity) = results.try_next().await? {
                entities.push(entity);
                if self.format == Format::Jsonl || entities.len() == ENTITIES_PER_TABLE {
                    self.format.write(out, &std::mem::take(&mut entities))?;
                }
            }
            return Ok(self.format.write(out, &entities)?);
        };
        for step in explanation.and_then(|it| it.plan_summary).unwrap_or_default().indexes_used {
            let [method, index] = ["method", "properties"].map(|name| {
                match step.fields.get(name).and_then(|it| it.kind.clone()) {
                    Some(prost_types::value::Kind::StringValue(text)) => text,
                    _ => String::new(),
                }
            });
            match self.format {
                Format::Table => {
                    writeln!(out, "{}", printable(format!("{method} {index}").as_bytes()))?
                }
                Format::Jsonl => {
                    output::write_json(out, &json!({ "method": method, "index": index }))?
                }
            }
        }
        Ok(())
    }
}

impl Format {
    fn write(self, out: &mut impl Write, entities: &[Entity]) -> io::Result<()> {
        if self == Self::Jsonl || entities.is_empty() {
            return entities
                .iter()
                .try_for_each(|entity| output::write_json(out, &entity_json(entity)));
        }
        let names = BTreeSet::from_iter(
            entities.iter().flat_map(|entity| entity.properties().map(|(name, _)| name)),
        );
        let has_keys = entities[0].key().is_some();
        let mut lines = vec![Vec::from_iter(
            has_keys
                .then_some("__key__")
                .into_iter()
                .chain(names.iter().copied())
                .map(String::from),
        )];
        for entity in entities {
            let values =
                names.iter().map(|name| entity.get(name).map(value_text).unwrap_or_default());
            lines.push(entity.key().map(|key| key.to_string()).into_iter().chain(values).collect());
        }
        lines.iter_mut().flatten().for_each(|cell| *cell = printable(cell.as_bytes()));
        let width = |column: usize| {
            lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0)
                .min(WIDEST_ALIGNED)
        };
        let widths = Vec::from_iter((0..lines[0].len()).map(width));
        lines.iter().try_for_each(|line| {
            let cells = Vec::from_iter(
                line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")),
            );
            writeln!(out, "{}", cells.join("  ").trim_end())
        })
    }
}

fn value_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Key(key) => key.to_string(),
        Value::Timestamp(time) => time.to_string(),
        other => value_json(other).to_string(),
    }
}

fn entity_json(entity: &Entity) -> Json {
    let properties =
        Json::from_iter(entity.properties().map(|(name, value)| (name, value_json(value))));
    json!({ "key": entity.key().map(key_json), "properties": properties })
}

/// Kinds and ids in turn, from the root.
fn key_json(key: Key) -> Json {
    let mut path = Vec::from_iter(std::iter::successors(Some(key), Key::parent));
    path.reverse();
    let id = |id| match id {
        Id::Number(number) => json!(number),
        Id::Name(name) => json!(name),
    };
    path.iter().flat_map(|key| [json!(key.kind()), json!(key.id().map(id))]).collect()
}

fn value_json(value: Value) -> Json {
    match value {
        Value::Integer(it) => json!(it),
        Value::Boolean(it) => json!(it),
        Value::String(it) => json!(it),
        Value::Double(it) if it.is_finite() => json!(it),
        Value::Double(it) => json!({ "double": it.to_string() }),
        Value::Timestamp(it) => json!({ "timestamp": it.to_string() }),
        Value::Blob(it) => json!({ "base64": STANDARD.encode(it) }),
        Value::GeoPoint(it) => json!({ "latitude": it.latitude, "longitude": it.longitude }),
        Value::Key(it) => json!({ "key": key_json(it) }),
        Value::Entity(it) => entity_json(&it),
        Value::Array(it) => it.into_iter().map(value_json).collect(),
        _ => Json::Null,
    }
}
