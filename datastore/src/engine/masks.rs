//! Paths to properties, within embedded entities too, and masks made of them.

use std::collections::BTreeSet;

use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{Entity, PropertyMask, Value};
use tabella_proto::names::quoted;
use tabella_proto::{Error, Result};

use crate::index::KEY;
use crate::validate::{NESTING, check_writable_name, require};

const MAX_PATHS: usize = 10_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path(Vec<String>);

impl Path {
    /// Dots separate names. A backslash, or backquotes around a name, make a dot part of it.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let wrong = || Error::invalid(format!("The property path {} is malformed", quoted(text)));
        let (mut names, mut name, mut is_quoted) = (Vec::new(), String::new(), false);
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => name.push(characters.next().ok_or_else(wrong)?),
                '`' => is_quoted = !is_quoted,
                '.' if !is_quoted => names.push(std::mem::take(&mut name)),
                _ => name.push(character),
            }
            require(names.len() <= NESTING, wrong)?;
        }
        names.push(name);
        require(!is_quoted, wrong)?;
        names
            .iter()
            .try_for_each(|name| check_writable_name("property name", name))
            .map(|()| Self(names))
    }

    pub(super) fn get<'a>(&self, entity: &'a Entity) -> Option<&'a Value> {
        let (last, parents) = self.0.split_last()?;
        let parent = parents.iter().try_fold(entity, |entity, name| {
            match &entity.properties.get(name)?.value_type {
                Some(ValueType::EntityValue(embedded)) => Some(embedded),
                _ => None,
            }
        });
        parent?.properties.get(last)
    }

    /// Sets or removes the property. Whatever is in the way of a new value becomes an entity, which
    /// is excluded from indexes if its counterpart in `like` is.
    pub(super) fn set(&self, mut entity: &mut Entity, value: Option<Value>, like: &Entity) {
        let Some((last, parents)) =
            self.0.split_last().filter(|_| value.is_some() || self.get(entity).is_some())
        else {
            return;
        };
        for (depth, name) in parents.iter().enumerate() {
            let parent = entity.properties.entry(name.clone()).or_default();
            if !matches!(parent.value_type, Some(ValueType::EntityValue(_))) {
                let exclude_from_indexes = Self(parents[..=depth].to_vec())
                    .get(like)
                    .is_some_and(|it| it.exclude_from_indexes);
                *parent = Value {
                    value_type: Some(ValueType::EntityValue(Entity::default())),
                    exclude_from_indexes,
                    meaning: 0,
                };
            }
            let Some(ValueType::EntityValue(embedded)) = &mut parent.value_type else { return };
            entity = embedded;
        }
        match value {
            Some(value) => entity.properties.insert(last.clone(), value),
            None => entity.properties.remove(last),
        };
    }
}

pub(super) struct Mask(BTreeSet<Path>);

impl Mask {
    pub(super) fn parse(mask: PropertyMask) -> Result<Self> {
        require(mask.paths.len() <= MAX_PATHS, || {
            format!("A mask is limited to {MAX_PATHS} paths")
        })?;
        mask.paths
            .iter()
            .filter(|path| *path != KEY)
            .map(|path| Path::parse(path))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Makes the masked properties of `target` what they are in `source`.
    pub(super) fn copy(&self, source: &Entity, target: &mut Entity) {
        self.0.iter().for_each(|path| path.set(target, path.get(source).cloned(), source));
    }

    pub(super) fn keep_in(&self, entity: &mut Entity) {
        let whole = Entity { key: None, properties: std::mem::take(&mut entity.properties) };
        self.copy(&whole, entity);
    }
}
