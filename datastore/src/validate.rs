//! Checks keys and entities against Datastore's rules, and puts them in their stored form.

use prost::Message;
use tabella_proto::datastore::key::path_element::IdType;
use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{Entity, Key, PartitionId, Value};
use tabella_proto::names::quoted;
use tabella_proto::{Error, Result};

const ENTITY_BYTES: usize = 1_048_572;
/// Small values take more on the wire than they count for. This much still fits in a reply that is
/// already full.
const ENCODED_ENTITY_BYTES: usize = 2_000_000;
const KEY_BYTES: usize = 6 << 10;
const PATH_ELEMENTS: usize = 100;
const NAME_BYTES: usize = 1_500;
const INDEXED_BYTES: usize = 1_500;
const UNINDEXED_BYTES: usize = 1_048_487;
pub(crate) const NESTING: usize = 20;
/// Protobuf libraries decode 100 levels of messages, of which a reply and a key take the rest.
const MESSAGE_LEVELS: usize = 90;
/// The `meaning` of a value that a projection has returned.
pub(crate) const INDEX_VALUE: i32 = 18;
/// From the year 1 to the year 9999.
const SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

pub(crate) fn require<M: ToString>(holds: bool, message: impl FnOnce() -> M) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(message())) }
}

pub(crate) fn is_reserved(name: &str) -> bool {
    name.len() >= 4 && name.starts_with("__") && name.ends_with("__")
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    require((1..=NAME_BYTES).contains(&name.len()), || {
        format!("The {what} {} must have 1 to {NAME_BYTES} bytes", quoted(name))
    })
}

pub(crate) fn check_writable_name(what: &str, name: &str) -> Result<()> {
    check_name(what, name)?;
    require(!is_reserved(name), || format!("The {what} {} is reserved", quoted(name)))
}

pub(crate) fn is_complete(key: &Key) -> bool {
    key.path.last().is_some_and(|element| element.id_type.is_some())
}

/// How deep a value lies.
#[derive(Clone, Copy, Default)]
pub(crate) struct Depth {
    entities: usize,
    arrays: usize,
}

impl Depth {
    fn check(self) -> Result<()> {
        require(self.entities <= NESTING, || {
            format!("Entities may be nested at most {NESTING} deep")
        })?;
        require(3 * self.entities + 2 * self.arrays <= MESSAGE_LEVELS, || {
            format!("Entities within arrays may be nested at most {} deep", MESSAGE_LEVELS / 5)
        })
    }
}

/// The project and database that a request is about.
#[derive(Clone, PartialEq)]
pub(crate) struct Scope {
    pub project: String,
    pub database: String,
}

impl Scope {
    /// Checks the partition of a query, or of an entity's own key.
    pub(crate) fn own_partition(&self, partition: &mut PartitionId) -> Result<()> {
        self.partition(partition)?;
        if partition.database_id.is_empty() {
            partition.database_id.clone_from(&self.database);
        }
        require(
            partition.project_id == self.project && partition.database_id == self.database,
            || {
                let [project, database] =
                    [&partition.project_id, &partition.database_id].map(|it| quoted(it));
                format!(
                    "The project {project} and database {database} are not those of the request"
                )
            },
        )
    }

    fn partition(&self, partition: &mut PartitionId) -> Result<()> {
        if partition.project_id.is_empty() {
            partition.project_id.clone_from(&self.project);
            if partition.database_id.is_empty() {
                partition.database_id.clone_from(&self.database);
            }
        }
        let namespace = &partition.namespace_id;
        let is_plain =
            namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        require(is_plain && namespace.len() <= 100, || {
            format!("The namespace {} must match [A-Za-z0-9._-]{{0,100}}", quoted(namespace))
        })
    }

    /// Checks a key that names an entity of this database.
    pub(crate) fn own_key(&self, key: &mut Key, may_be_incomplete: bool) -> Result<()> {
        self.own_partition(key.partition_id.get_or_insert_default())?;
        self.key(key, may_be_incomplete).map(drop)
    }

    pub(crate) fn writable_key(&self, key: &mut Key, may_be_incomplete: bool) -> Result<()> {
        self.own_key(key, may_be_incomplete)?;
        let namespace = crate::rows::namespace_of(key);
        require(!is_reserved(namespace), || {
            format!("The namespace {} is reserved", quoted(namespace))
        })?;
        key.path.iter().try_for_each(|element| match &element.id_type {
            Some(IdType::Name(name)) if is_reserved(name) => check_writable_name("key name", name),
            _ => check_writable_name("kind", &element.kind),
        })
    }

    /// Returns the key's size.
    fn key(&self, key: &mut Key, may_be_incomplete: bool) -> Result<usize> {
        let partition = key.partition_id.get_or_insert_default();
        self.partition(partition)?;
        require((1..=PATH_ELEMENTS).contains(&key.path.len()), || {
            format!("A key's path must have 1 to {PATH_ELEMENTS} elements")
        })?;
        let mut bytes =
            16 + partition.namespace_id.len() + usize::from(!partition.namespace_id.is_empty());
        for (index, element) in key.path.iter().enumerate() {
            check_name("kind", &element.kind)?;
            bytes += element.kind.len()
                + 1
                + match &element.id_type {
                    Some(IdType::Id(id)) => {
                        require(*id != 0, || "A key's id must not be 0").map(|()| 8)?
                    }
                    Some(IdType::Name(name)) => {
                        check_name("key name", name).map(|()| name.len() + 1)?
                    }
                    None => {
                        let is_allowed = may_be_incomplete && index + 1 == key.path.len();
                        require(is_allowed, || {
                            format!(
                                "The key is incomplete: its {} has no id or name",
                                quoted(&element.kind)
                            )
                        })
                        .map(|()| 8)?
                    }
                };
        }
        require(bytes <= KEY_BYTES, || {
            format!("A key has {bytes} bytes, and the limit is {KEY_BYTES}")
        })
        .map(|()| bytes)
    }

    /// Checks an entity that is to be stored.
    pub(crate) fn entity(&self, entity: &mut Entity) -> Result<()> {
        let bytes = self.embedded(entity, true, Depth::default())?;
        require(bytes <= ENTITY_BYTES, || {
            format!("An entity has {bytes} bytes, and the limit is {ENTITY_BYTES}")
        })?;
        require(entity.encoded_len() <= ENCODED_ENTITY_BYTES, || {
            format!("An entity is limited to {ENCODED_ENTITY_BYTES} bytes as protobuf")
        })
    }

    fn embedded(&self, entity: &mut Entity, is_indexed: bool, depth: Depth) -> Result<usize> {
        depth.check()?;
        let mut bytes = 32
            + entity
                .key
                .as_mut()
                .filter(|key| !key.path.is_empty())
                .map_or(Ok(0), |key| self.key(key, true))?;
        for (name, value) in &mut entity.properties {
            check_writable_name("property name", name)?;
            let size =
                require(value.meaning != INDEX_VALUE, || "A projected value cannot be written")
                    .and_then(|()| self.value(value, is_indexed, depth));
            bytes += name.len()
                + 1
                + size.map_err(|error| {
                    Error::invalid(format!("Property {:.60}: {error}", quoted(name)))
                })?;
        }
        Ok(bytes)
    }

    /// Returns the value's size.
    pub(crate) fn value(&self, value: &mut Value, is_indexed: bool, depth: Depth) -> Result<usize> {
        let is_indexed = is_indexed && !value.exclude_from_indexes;
        let check_length = |bytes: usize| {
            let (limit, hint) = if is_indexed {
                (INDEXED_BYTES, " unless it is excluded from indexes")
            } else {
                (UNINDEXED_BYTES, "")
            };
            require(bytes <= limit, || {
                format!("The value has {bytes} bytes, and the limit is {limit}{hint}")
            })
            .map(|()| bytes)
        };
        match value
            .value_type
            .as_mut()
            .ok_or_else(|| Error::invalid("The value is empty, or of an unknown type"))?
        {
            ValueType::NullValue(_) | ValueType::BooleanValue(_) => Ok(1),
            ValueType::IntegerValue(_) | ValueType::DoubleValue(_) => Ok(8),
            ValueType::TimestampValue(time) => {
                require(
                    SECONDS.contains(&time.seconds) && (0..1_000_000_000).contains(&time.nanos),
                    || "The timestamp is out of range",
                )?;
                time.nanos -= time.nanos % 1_000;
                Ok(8)
            }
            ValueType::GeoPointValue(it) => require(
                it.latitude.abs() <= 90.0 && it.longitude.abs() <= 180.0,
                || "The point is off the globe",
            )
            .map(|()| 16),
            ValueType::KeyValue(key) => self.key(key, false),
            ValueType::StringValue(string) => Ok(check_length(string.len())? + 1),
            ValueType::BlobValue(blob) => check_length(blob.len()),
            ValueType::EntityValue(entity) => {
                self.embedded(entity, is_indexed, Depth { entities: depth.entities + 1, ..depth })
            }
            ValueType::ArrayValue(array) => {
                require(
                    !value.exclude_from_indexes && value.meaning == 0,
                    || "An array's elements set exclude_from_indexes and meaning, not the array",
                )?;
                let depth = Depth { arrays: depth.arrays + 1, ..depth };
                depth.check()?;
                let size = |element: &mut Value| {
                    require(
                        !matches!(element.value_type, Some(ValueType::ArrayValue(_))),
                        || "An array cannot hold an array",
                    )?;
                    self.value(element, is_indexed, depth)
                };
                array.values.iter_mut().map(size).sum()
            }
        }
    }
}
