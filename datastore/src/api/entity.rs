//! A key and its properties.

use tabella_proto::datastore as wire;
use tabella_proto::datastore::value::ValueType;

use crate::{Key, Value};

/// Named values under a key. The default has no key, and can be embedded in another entity.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Entity(pub(crate) wire::Entity);

impl Entity {
    /// An entity with no property yet.
    pub fn new(key: Key) -> Self {
        Self(wire::Entity { key: Some(key.0), ..Default::default() })
    }

    /// Its key. Only an embedded entity may lack one.
    pub fn key(&self) -> Option<Key> {
        self.0.key.clone().map(Key)
    }

    /// A property's value.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.0.properties.get(name).cloned().map(Value::from_wire)
    }

    /// Every property, in order of name.
    pub fn properties(&self) -> impl Iterator<Item = (&str, Value)> {
        self.0.properties.iter().map(|(name, value)| (&name[..], Value::from_wire(value.clone())))
    }

    /// Sets a property, which is indexed.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.properties.insert(name.into(), value.into().into_wire());
        self
    }

    /// Removes a property.
    pub fn without(mut self, name: &str) -> Self {
        self.0.properties.remove(name);
        self
    }

    /// Keeps a property that has been set out of the indexes. No query finds the entity by it,
    /// and it may be longer than 1,500 bytes.
    pub fn unindexed(mut self, name: &str) -> Self {
        match self.0.properties.get_mut(name) {
            Some(wire::Value { value_type: Some(ValueType::ArrayValue(array)), .. }) => {
                array.values.iter_mut().for_each(|element| element.exclude_from_indexes = true);
            }
            Some(value) => value.exclude_from_indexes = true,
            None => {}
        }
        self
    }

    #[doc(hidden)]
    pub fn from_wire(entity: wire::Entity) -> Self {
        Self(entity)
    }
}
