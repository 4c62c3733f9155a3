//! Turns `serde` structs into entities, and back.
//!
//! Serde has no keys, times or places. They pass through it as maps with names that are reserved
//! in Datastore, so that no user's struct can be mistaken for one.

use std::collections::BTreeMap;

use prost::Message;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_value::Value as Tree;
use tabella_proto::{Error, Result};

use crate::{Entity, GeoPoint, Key, Timestamp, Value};

#[derive(Serialize, Deserialize)]
struct EncodedKey {
    #[serde(rename = "__key__")]
    encoded: Vec<u8>,
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        EncodedKey { encoded: self.0.encode_to_vec() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Message::decode(&EncodedKey::deserialize(deserializer)?.encoded[..])
            .map(Self)
            .map_err(D::Error::custom)
    }
}

impl Entity {
    /// An entity with a property for each field of a struct, or each entry of a map.
    ///
    /// Nested structs become embedded entities, sequences arrays, and `None` null. [`Key`],
    /// [`Timestamp`], [`GeoPoint`] and bytes become values of those kinds.
    pub fn from_struct(key: Key, fields: &impl Serialize) -> crate::Result<Self> {
        match from_tree(serde_value::to_value(fields).map_err(Error::invalid)?)? {
            Value::Entity(entity) => {
                Ok(Self(tabella_proto::datastore::Entity { key: Some(key.0), ..entity.0 }))
            }
            _ => Err(Error::invalid("Only a struct or a map can become an entity").into()),
        }
    }

    /// The struct that the properties make.
    pub fn to_struct<T: DeserializeOwned>(&self) -> crate::Result<T> {
        Ok(to_tree(Value::Entity(self.clone()))?.deserialize_into().map_err(Error::invalid)?)
    }
}

fn from_tree(tree: Tree) -> Result<Value> {
    fn read<T: DeserializeOwned + Into<Value>>(tree: Tree) -> Result<Value> {
        tree.deserialize_into::<T>().map(Into::into).map_err(Error::invalid)
    }
    let has = |map: &BTreeMap<Tree, Tree>, name: &str| map.contains_key(&Tree::String(name.into()));
    match tree {
        Tree::Unit | Tree::Option(None) => Ok(Value::Null),
        Tree::Option(Some(inner)) | Tree::Newtype(inner) => from_tree(*inner),
        Tree::Bool(it) => Ok(it.into()),
        Tree::Bytes(it) => Ok(Value::Blob(it.into())),
        Tree::Char(_) | Tree::String(_) => read::<String>(tree),
        Tree::F32(_) | Tree::F64(_) => read::<f64>(tree),
        Tree::Seq(elements) => {
            elements.into_iter().map(from_tree).collect::<Result<_>>().map(Value::Array)
        }
        Tree::Map(ref map) if has(map, "__key__") => read::<Key>(tree),
        Tree::Map(ref map) if has(map, "__timestamp__") => read::<Timestamp>(tree),
        Tree::Map(ref map) if has(map, "__latitude__") => read::<GeoPoint>(tree),
        Tree::Map(map) => map
            .into_iter()
            .try_fold(Entity::default(), |entity, (name, value)| {
                Ok(entity.with(
                    &name.deserialize_into::<String>().map_err(Error::invalid)?,
                    from_tree(value)?,
                ))
            })
            .map(Value::Entity),
        integer => read::<i64>(integer),
    }
}

fn to_tree(value: Value) -> Result<Tree> {
    let tree = match value {
        Value::Null => Ok(Tree::Unit),
        Value::Integer(it) => Ok(Tree::I64(it)),
        Value::Boolean(it) => Ok(Tree::Bool(it)),
        Value::Blob(it) => Ok(Tree::Bytes(it.into())),
        Value::String(it) => Ok(Tree::String(it)),
        Value::Double(it) => Ok(Tree::F64(it)),
        Value::Timestamp(it) => serde_value::to_value(it),
        Value::GeoPoint(it) => serde_value::to_value(it),
        Value::Key(it) => serde_value::to_value(it),
        Value::Array(elements) => {
            Ok(Tree::Seq(elements.into_iter().map(to_tree).collect::<Result<_>>()?))
        }
        Value::Entity(entity) => {
            let fields = entity
                .properties()
                .map(|(name, value)| Ok((Tree::String(name.into()), to_tree(value)?)));
            Ok(Tree::Map(fields.collect::<Result<_>>()?))
        }
    };
    tree.map_err(Error::invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum State {
        Open,
        Closed { on: Timestamp },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Task {
        list: Key,
        place: Option<GeoPoint>,
        note: Option<String>,
        states: Vec<State>,
        weight: (u64, f32),
    }

    #[test]
    fn a_struct_comes_back_the_same() {
        let (on, list, place) = (
            Timestamp::from_micros(-1),
            Key::new("List", "a").in_namespace("n"),
            GeoPoint { latitude: 1.0, longitude: 2.0 },
        );
        let mut task = Task {
            list: list.clone(),
            place: Some(place),
            note: None,
            states: vec![State::Open, State::Closed { on }],
            weight: (3, f32::INFINITY),
        };
        let entity = Entity::from_struct(Key::incomplete("Task"), &task).unwrap();
        assert_eq!(
            [entity.get("list"), entity.get("place"), entity.get("note")],
            [list.into(), place.into(), Value::Null].map(Some)
        );
        assert_eq!(entity.to_struct::<Task>().unwrap(), task);
        task.weight.0 = u64::MAX;
        assert!(Entity::from_struct(Key::incomplete("Task"), &task).is_err());
    }
}
