//! Tells how a query is run, in the terms of Google's service and in Tabella's own.

use prost_types::Struct;
use prost_types::value::Kind;
use tabella_proto::datastore::{ExecutionStats, ExplainMetrics, PlanSummary};
use tokio::time::Instant;

use crate::index::{Definition, KEY};
use crate::query::{Plan, Results};

fn fields<const N: usize>(fields: [(&str, prost_types::Value); N]) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, value)| (name.into(), value)).collect() }
}

/// `run` has the results, how many of them were returned, and when the query began.
pub(super) fn metrics(plan: &Plan, run: Option<(&Results<'_>, usize, Instant)>) -> ExplainMetrics {
    let step = |(index, method): &(Definition, String)| {
        let mut columns = Vec::from_iter(index.columns.iter().map(|column| {
            let name = if column.property == KEY { "__name__" } else { &column.property };
            format!("{name} {}", if column.descending { "DESC" } else { "ASC" })
        }));
        columns.extend(
            index
                .columns
                .iter()
                .all(|column| column.property != KEY)
                .then(|| "__name__ ASC".into()),
        );
        fields([
            (
                "query_scope",
                if index.ancestor { "Includes ancestors" } else { "Collection group" }.into(),
            ),
            ("properties", format!("({})", columns.join(", ")).into()),
            ("method", method.clone().into()),
        ])
    };
    let stats = |(results, returned, began): (&Results<'_>, usize, Instant)| ExecutionStats {
        results_returned: returned as i64,
        execution_duration: began.elapsed().try_into().ok(),
        read_operations: returned.max(1) as i64,
        debug_stats: Some(fields([
            ("documents_scanned", results.entities_read.to_string().into()),
            ("index_entries_scanned", results.index_rows_read.to_string().into()),
            // Clients look for this. Nothing is billed.
            ("billing_details", Kind::StructValue(Struct::default()).into()),
        ])),
    };
    ExplainMetrics {
        plan_summary: Some(PlanSummary { indexes_used: plan.steps.iter().map(step).collect() }),
        execution_stats: run.map(stats),
    }
}
