//! The rows that an entity has in the indexes.

use std::borrow::Cow;

use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{Entity, Value};
use tabella_proto::names::quoted;
use tabella_proto::{Error, Result};

use super::{Definition, KEY};
use crate::order::{self, put_directed};
use crate::rows;
use crate::validate::require;

pub(crate) const MAX_ENTRIES: usize = 20_000;
const MAX_COMPOSITE_BYTES: usize = 2 << 20;
/// Datastore has no such limit, but long names and keys could otherwise fill the memory.
const MAX_BYTES: usize = 32 << 20;

/// One indexed value of an entity.
pub(crate) struct Indexed<'a> {
    /// With dots between the names, for a value in an embedded entity.
    pub property: Cow<'a, str>,
    pub encoded: Vec<u8>,
    pub value: &'a Value,
}

/// The distinct indexed values, in order of property and then of value.
pub(crate) fn indexed_values(entity: &Entity) -> Result<Vec<Indexed<'_>>> {
    let (mut indexed, mut name_bytes) = (Vec::with_capacity(entity.properties.len()), 0);
    for (name, value) in &entity.properties {
        collect(name.into(), value, &mut indexed, &mut name_bytes)?;
    }
    indexed.sort_by(|a, b| (&a.property, &a.encoded).cmp(&(&b.property, &b.encoded)));
    indexed.dedup_by(|a, b| a.property == b.property && a.encoded == b.encoded);
    Ok(indexed)
}

/// Validation bounds the recursion, but not the copies of dotted names, which `name_bytes` counts.
fn collect<'a>(
    property: Cow<'a, str>,
    value: &'a Value,
    indexed: &mut Vec<Indexed<'a>>,
    name_bytes: &mut usize,
) -> Result<()> {
    if let Cow::Owned(dotted) = &property {
        *name_bytes += dotted.len();
        require(
            *name_bytes <= MAX_BYTES,
            || "Too many indexed properties: an entity is over the limit of 32 MiB of index entries",
        )?;
    }
    match &value.value_type {
        _ if value.exclude_from_indexes => {}
        Some(ValueType::ArrayValue(array)) => {
            for element in &array.values {
                collect(property.clone(), element, indexed, name_bytes)?;
            }
        }
        Some(ValueType::EntityValue(entity)) => {
            for (name, value) in &entity.properties {
                collect(format!("{property}.{name}").into(), value, indexed, name_bytes)?;
            }
        }
        _ => {
            indexed.extend(order::value(value).map(|encoded| Indexed { property, encoded, value }))
        }
    }
    Ok(())
}

/// The entity's rows in the built-in indexes and in `composites`, in order.
pub(crate) fn entries(entity: &Entity, composites: &[&Definition]) -> Result<Vec<Vec<u8>>> {
    let key = entity.key.as_ref().ok_or_else(|| Error::invalid("An entity has no key"))?;
    let (namespace, path) = (rows::namespace_of(key), order::path(&key.path));
    let kind = key.path.last().map_or("", |element| &element.kind);
    let indexed = indexed_values(entity)?;
    let too_many = |cause: &str| {
        format!(
            "Too many indexed properties: an entity of kind {} is over the limit of {cause}",
            quoted(kind)
        )
    };
    let (mut count, mut bytes) = (indexed.len(), 0);
    require(count <= MAX_ENTRIES, || too_many("20,000 index entries"))?;

    let mut entries = Vec::with_capacity(2 * indexed.len() + 1);
    entries.push(rows::kind_index(namespace, kind));
    for Indexed { property, encoded, .. } in &indexed {
        bytes += 2 * (kind.len() + property.len() + encoded.len() + path.len());
        require(bytes <= MAX_BYTES, || too_many("32 MiB of index entries"))?;
        for descending in [false, true] {
            let mut row = rows::property_index(namespace, kind, property, descending);
            put_directed(&mut row, encoded, descending);
            entries.push(row);
        }
    }

    bytes = 0;
    for index in composites.iter().filter(|index| index.kind == kind) {
        let ancestors =
            (1..=key.path.len()).map(|length| order::wrapped(&order::path(&key.path[..length])));
        let mut columns = Vec::from_iter(index.ancestor.then(|| Vec::from_iter(ancestors)));
        columns.extend(index.columns.iter().map(|column| {
            let own_key = (column.property == KEY).then(|| order::wrapped(&path));
            let values =
                indexed.iter().filter(|it| it.property == column.property).map(|it| &it.encoded);
            values
                .chain(&own_key)
                .map(|encoded| order::directed(encoded, column.descending))
                .collect()
        }));
        // Counted before it is made, since a few arrays can ask for billions of rows.
        let product =
            columns.iter().fold(1_usize, |product, values| product.saturating_mul(values.len()));
        count = count.saturating_add(product);
        require(count <= MAX_ENTRIES, || {
            too_many(&format!("20,000 index entries, with the index\n{index}"))
        })?;
        if product > 0 {
            bytes += product * path.len()
                + columns.iter().map(|it| it.concat().len() * (product / it.len())).sum::<usize>();
            require(bytes <= MAX_COMPOSITE_BYTES, || too_many("2 MiB of composite index entries"))?;
            let extend = |rows: Vec<Vec<u8>>, values: &Vec<Vec<u8>>| {
                rows.iter()
                    .flat_map(|row| values.iter().map(move |value| [&row[..], value].concat()))
                    .collect()
            };
            entries.extend(columns.iter().fold(vec![index.prefix_in(namespace)], extend));
        }
    }
    entries.iter_mut().for_each(|row| row.extend_from_slice(&path));
    entries.sort_unstable();
    Ok(entries)
}

/// The same for an entity that is being replaced. If an index that is being built has no room for
/// it then it has no rows there, and must not be stuck for that.
pub(crate) fn stored_entries(entity: &Entity, composites: &[&Definition]) -> Result<Vec<Vec<u8>>> {
    entries(entity, composites).or_else(|_| {
        let mut all = entries(entity, &[])?;
        all.extend(
            composites.iter().flat_map(|index| entries(entity, &[index]).unwrap_or_default()),
        );
        all.sort_unstable();
        all.dedup();
        Ok(all)
    })
}
