//! What one mutation does to one entity.

use std::borrow::Cow;

use bytes::Bytes;
use prost::Message;
use tabella_proto::datastore::mutation::{
    ConflictDetectionStrategy, ConflictResolutionStrategy, Operation,
};
use tabella_proto::datastore::{Entity, EntityResult, Key, Mutation, MutationResult};
use tabella_proto::transactions::{HISTORY_MICROS, Version};
use tabella_proto::{Error, ErrorKind, Result};

use super::masks::Mask;
use super::transforms::Transform;
use crate::index::{Definition, entries};
use crate::order;
use crate::rows::{self, PRESENT};
use crate::validate::{Scope, is_complete, require};

const MAX_TRANSFORMS: usize = 500;
/// In a result, the version and the times of a commit that has no time yet.
const UNDATED: i64 = 0;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Insert,
    Update,
    Upsert,
    Delete,
}

/// A mutation that has been checked.
pub(super) struct Change {
    verb: Verb,
    pub key: Key,
    pub is_allocated: bool,
    /// The properties, without the key.
    given: Entity,
    mask: Option<Mask>,
    transforms: Vec<Transform>,
    base_version: Option<i64>,
    fails_on_conflict: bool,
}

impl Change {
    pub(super) fn parse(mutation: Mutation, scope: &Scope) -> Result<Self> {
        let strategy = ConflictResolutionStrategy::try_from(mutation.conflict_resolution_strategy)
            .map_err(Error::invalid)?;
        let (verb, mut given) = match mutation
            .operation
            .ok_or_else(|| Error::invalid("A mutation is empty, or of an unknown kind"))?
        {
            Operation::Insert(entity) => (Verb::Insert, entity),
            Operation::Update(entity) => (Verb::Update, entity),
            Operation::Upsert(entity) => (Verb::Upsert, entity),
            Operation::Delete(key) => {
                (Verb::Delete, Entity { key: Some(key), ..Entity::default() })
            }
        };
        scope.entity(&mut given)?;
        let mut key = given.key.take().ok_or_else(|| Error::invalid("An entity has no key"))?;
        scope.writable_key(&mut key, matches!(verb, Verb::Insert | Verb::Upsert))?;
        let most_transforms = if verb == Verb::Delete { 0 } else { MAX_TRANSFORMS };
        require(mutation.property_transforms.len() <= most_transforms, || {
            format!("This mutation is limited to {most_transforms} transforms")
        })?;
        let base_version = mutation.conflict_detection_strategy.map(|base| match base {
            ConflictDetectionStrategy::BaseVersion(version) => version,
            ConflictDetectionStrategy::UpdateTime(time) => order::micros(time),
        });
        require(
            base_version.is_some() || strategy == ConflictResolutionStrategy::StrategyUnspecified,
            || "conflict_resolution_strategy needs base_version or update_time",
        )?;
        Ok(Self {
            verb,
            is_allocated: !is_complete(&key),
            key,
            given,
            mask: mutation
                .property_mask
                .filter(|_| verb != Verb::Delete)
                .map(Mask::parse)
                .transpose()?,
            transforms: mutation
                .property_transforms
                .into_iter()
                .map(|it| Transform::parse(it, scope))
                .collect::<Result<_>>()?,
            base_version,
            fails_on_conflict: strategy == ConflictResolutionStrategy::Fail,
        })
    }

    /// Checks that this may come after `earlier`, for the same entity, in one commit.
    pub(super) fn check_follows(&self, earlier: &Self, is_transactional: bool) -> Result<()> {
        let contradicts =
            self.verb == if earlier.verb == Verb::Delete { Verb::Update } else { Verb::Insert };
        require(is_transactional && !contradicts, || {
            format!("The commit has conflicting mutations of {:.300}", self.name())
        })
    }

    fn name(&self) -> String {
        crate::Key(self.key.clone()).to_string()
    }
}

/// An entity as it is stored, and as the commit's mutations so far have left it.
#[derive(Default)]
pub(super) struct Draft {
    stored: Option<Entity>,
    /// When the row last changed, if ever.
    version: i64,
    /// Without one, the entity is created by this commit.
    create_time: Option<prost_types::Timestamp>,
    /// `None` while it is as stored.
    changed: Option<Option<Entity>>,
}

impl Draft {
    pub(super) fn of(row: &Version) -> Result<Self> {
        if row.value.is_empty() {
            return Ok(Self { version: row.time, ..Self::default() });
        }
        let EntityResult { entity, version, create_time, .. } = rows::decode_entity(row)?;
        Ok(Self { stored: entity, version, create_time, changed: None })
    }

    fn current(&self) -> Option<&Entity> {
        self.changed.as_ref().unwrap_or(&self.stored).as_ref()
    }

    pub(super) fn apply(
        &mut self,
        change: &Change,
        scope: &Scope,
        now: i64,
    ) -> Result<MutationResult> {
        let mut result = MutationResult {
            key: change.is_allocated.then(|| change.key.clone()),
            ..Default::default()
        };
        // A lookup gives a missing entity its snapshot as its version.
        let is_current = |base: i64| match self.stored {
            Some(_) => base == self.version,
            None => base == 0 || (self.version.max(now - HISTORY_MICROS)..=now).contains(&base),
        };
        let refuse = |kind: ErrorKind, problem| {
            Err(kind.because(format!("{problem}: {:.300}", change.name())))
        };
        result.conflict_detected = change.base_version.is_some_and(|base| !is_current(base));
        match (change.verb, self.current()) {
            _ if result.conflict_detected && change.fails_on_conflict => {
                return refuse(
                    ErrorKind::FailedPrecondition,
                    "The entity is not at its base version",
                );
            }
            _ if result.conflict_detected => {}
            (Verb::Insert, Some(_)) => {
                return refuse(ErrorKind::AlreadyExists, "The entity already exists");
            }
            (Verb::Update, None) => {
                return refuse(ErrorKind::NotFound, "There is no entity to update");
            }
            (Verb::Delete, current) => {
                if current.is_some() {
                    (self.changed, self.create_time) = (Some(None), None);
                }
            }
            (_, current) => {
                let mut new = Cow::Borrowed(&change.given);
                if let Some(mask) = &change.mask {
                    new = Cow::Owned(current.cloned().unwrap_or_default());
                    mask.copy(&change.given, new.to_mut());
                }
                let mut new = Entity { key: Some(change.key.clone()), ..new.into_owned() };
                result.transform_results = change
                    .transforms
                    .iter()
                    .map(|it| it.apply(&mut new, now))
                    .collect::<Result<_>>()?;
                if change.mask.is_some() || !change.transforms.is_empty() {
                    scope.entity(&mut new)?;
                }
                // Bytes tell -0.0 from 0.0, and take NaN for itself.
                let is_same = |old: &Entity| {
                    old.encoded_len() == new.encoded_len()
                        && old.encode_to_vec() == new.encode_to_vec()
                };
                if !current.is_some_and(is_same) {
                    self.changed = Some(Some(new));
                }
            }
        }
        let (exists, is_changed) = (self.current().is_some(), self.changed.is_some());
        result.version = if exists && !is_changed { self.version } else { UNDATED };
        result.update_time = exists.then(|| order::timestamp(result.version));
        result.create_time = self.create_time.or(result.update_time);
        Ok(result)
    }

    /// Adds the entity's row if it has changed, and only those index rows that change with it.
    pub(super) fn add_writes(
        self,
        row: Bytes,
        composites: &[&Definition],
        writes: &mut Vec<Version>,
    ) -> Result<()> {
        let Some(entity) = self.changed else { return Ok(()) };
        let new = entity.as_ref().map_or(Ok(Vec::new()), |entity| entries(entity, composites))?;
        let old = self
            .stored
            .map_or(Ok(Vec::new()), |entity| crate::index::stored_entries(&entity, composites))?;
        let stored = EntityResult { create_time: self.create_time, entity, ..Default::default() };
        writes.push(Version {
            key: row,
            value: if stored.entity.is_some() { rows::encode(&stored) } else { Bytes::new() },
            time: 0,
        });
        let mut old = old.into_iter().peekable();
        let removal = |key: Vec<u8>| Version { key: key.into(), ..Version::default() };
        for key in new {
            writes.extend(std::iter::from_fn(|| old.next_if(|old| *old < key)).map(removal));
            if old.next_if_eq(&key).is_none() {
                writes.push(Version { key: key.into(), value: PRESENT, time: 0 });
            }
        }
        writes.extend(old.map(removal));
        Ok(())
    }
}

/// Puts the commit's time wherever a result waits for it.
pub(super) fn date(result: &mut MutationResult, time: i64) {
    if result.version == UNDATED {
        result.version = time;
    }
    for field in [&mut result.create_time, &mut result.update_time].into_iter().flatten() {
        if order::micros(*field) == UNDATED {
            *field = order::timestamp(time);
        }
    }
}
