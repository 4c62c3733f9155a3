//! Bigtable's rules for tables, families and garbage collection.

use bytes::Bytes;
use prost::Message;
use tabella_proto::admin::{GcRule, gc_rule::Rule};
use tabella_proto::schema::{
    Aggregator, FIRST_FAMILY_ID, Family, FamilyAction, FamilyStep, NewTable, Table,
};
use tabella_proto::{Error, ErrorKind, Id, Result, limits, names};

pub(crate) fn create(id: Id, name: &str, new: &NewTable) -> Result<Table> {
    let mut table = Table {
        id,
        name: name.to_owned(),
        families: Vec::new(),
        next_family_id: FIRST_FAMILY_ID,
        granularity: new.granularity,
        deletion_protection: new.deletion_protection,
        versioned: new.versioned,
    };
    new.families.iter().try_for_each(|family| add_family(&mut table, family))?;
    Ok(table)
}

/// The keys at which a new table's tablets meet, in order.
pub(crate) fn splits(new: &NewTable) -> Result<Vec<Bytes>> {
    if new.splits.iter().any(|key| key.is_empty() || key.len() > limits::ROW_KEY_BYTES) {
        let message = format!("A split key must have 1 to {} bytes", limits::ROW_KEY_BYTES);
        return Err(Error::invalid(message));
    }
    if new.splits.len() > limits::INITIAL_SPLITS {
        let message = format!("A table is limited to {} initial splits", limits::INITIAL_SPLITS);
        return Err(Error::invalid(message));
    }
    let mut splits = new.splits.clone();
    splits.sort();
    splits.dedup();
    Ok(splits)
}

pub(crate) fn modify(table: &Table, steps: &[FamilyStep]) -> Result<Table> {
    if steps.is_empty() {
        return Err(Error::invalid("No modifications provided"));
    }
    let mut table = table.clone();
    for step in steps {
        let wanted = &step.family;
        match step.action() {
            FamilyAction::Create => add_family(&mut table, wanted)?,
            FamilyAction::Update => {
                let old = table.family(&wanted.name)?.clone();
                if ![Aggregator::None, old.aggregator()].contains(&wanted.aggregator()) {
                    let message = format!("The value type of family {} cannot change", old.name);
                    return Err(Error::invalid(message));
                }
                let gc_rule = checked_rule(wanted)?;
                for family in table.families.iter_mut().filter(|family| family.id == old.id) {
                    family.gc_rule.clone_from(&gc_rule);
                }
            }
            FamilyAction::Drop => {
                check_unprotected(&table)?;
                let id = table.family(&wanted.name)?.id;
                table.families.retain(|family| family.id != id);
            }
        }
    }
    Ok(table)
}

pub(crate) fn check_unprotected(table: &Table) -> Result<()> {
    if table.deletion_protection {
        let message = format!("Table {} is protected against deletion", table.name);
        return Err(ErrorKind::FailedPrecondition.because(message));
    }
    Ok(())
}

fn add_family(table: &mut Table, family: &Family) -> Result<()> {
    names::check_family(&family.name)?;
    if table.family(&family.name).is_ok() {
        let message = format!("Column family already exists: {}", family.name);
        return Err(ErrorKind::AlreadyExists.because(message));
    }
    if table.families.len() == limits::FAMILIES_PER_TABLE {
        let message =
            format!("A table is limited to {} column families", limits::FAMILIES_PER_TABLE);
        return Err(ErrorKind::ResourceExhausted.because(message));
    }
    let (id, gc_rule) = (table.next_family_id, checked_rule(family)?);
    table.families.push(Family { id, gc_rule, ..family.clone() });
    table.next_family_id += 1;
    Ok(())
}

fn checked_rule(family: &Family) -> Result<Option<GcRule>> {
    let Some(mut rule) = family.gc_rule.clone() else { return Ok(None) };
    let wrong =
        |problem: &str| Error::invalid(format!("The GC rule of family {}: {problem}", family.name));
    if rule.encoded_len() > limits::GC_RULE_BYTES {
        return Err(wrong(&format!("it is larger than {} bytes", limits::GC_RULE_BYTES)));
    }
    normalize(&mut rule, 0).map_err(wrong)?;
    Ok(Some(rule))
}

/// Checks a rule, and cuts its ages to microseconds.
fn normalize(rule: &mut GcRule, depth: usize) -> Result<(), &'static str> {
    let members = match &mut rule.rule {
        _ if depth > limits::FILTER_DEPTH => return Err("it is nested too deeply"),
        Some(Rule::MaxNumVersions(..=0)) => return Err("max_num_versions must be positive"),
        Some(Rule::MaxAge(age)) => {
            if !(0..1_000_000_000).contains(&age.nanos) || (age.seconds, age.nanos) < (0, 1_000_000)
            {
                return Err("max_age must be at least 1 ms");
            }
            age.nanos -= age.nanos % 1_000;
            return Ok(());
        }
        Some(Rule::Union(union)) => &mut union.rules,
        Some(Rule::Intersection(intersection)) => &mut intersection.rules,
        Some(Rule::MaxNumVersions(_)) | None => return Ok(()),
    };
    members.iter_mut().try_for_each(|member| normalize(member, depth + 1))
}
