//! The values of properties.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tabella_proto::datastore::value::ValueType;
use tabella_proto::{LatLng, datastore as wire};

use crate::engine::plain;
use crate::validate::INDEX_VALUE;
use crate::{Entity, Key, order};

/// A property's value. The kinds sort in this order, but integers and timestamps sort together.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A value of its own, unlike a missing property.
    Null,
    /// An integer. It never equals a double.
    Integer(i64),
    /// A time.
    Timestamp(Timestamp),
    /// True or false.
    Boolean(bool),
    /// Bytes.
    Blob(Bytes),
    /// Text.
    String(String),
    /// A floating-point number.
    Double(f64),
    /// A place.
    GeoPoint(GeoPoint),
    /// The key of an entity.
    Key(Key),
    /// An entity within another. Queries name its properties as `outer.inner`.
    Entity(Entity),
    /// Values other than arrays. A filter matches if any of them does.
    Array(Vec<Value>),
}

/// A time, to the microsecond. It prints as in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp {
    #[serde(rename = "__timestamp__")]
    micros: i64,
}

impl Timestamp {
    /// From microseconds since the Unix epoch.
    pub fn from_micros(micros: i64) -> Self {
        Self { micros }
    }

    /// Microseconds since the Unix epoch.
    pub fn micros(self) -> i64 {
        self.micros
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::from_micros(order::micros(time.into()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        order::timestamp(self.micros).fmt(f)
    }
}

/// A place on the globe, in degrees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeoPoint {
    /// From -90 to 90.
    #[serde(rename = "__latitude__")]
    pub latitude: f64,
    /// From -180 to 180.
    #[serde(rename = "__longitude__")]
    pub longitude: f64,
}

macro_rules! from {
    ($($variant:ident: $($source:ty),*;)*) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

from! {
    Integer: i64, i32, u32, u8;
    Timestamp: Timestamp, SystemTime;
    Boolean: bool;
    Blob: Bytes;
    String: String, &str;
    Double: f64;
    GeoPoint: GeoPoint;
    Key: Key;
    Entity: Entity;
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(values: Vec<T>) -> Self {
        Self::Array(values.into_iter().map(Into::into).collect())
    }
}

impl Value {
    pub(crate) fn into_wire(self) -> wire::Value {
        plain(match self {
            Self::Null => ValueType::NullValue(0),
            Self::Integer(it) => ValueType::IntegerValue(it),
            Self::Timestamp(it) => ValueType::TimestampValue(order::timestamp(it.micros)),
            Self::Boolean(it) => ValueType::BooleanValue(it),
            Self::Blob(it) => ValueType::BlobValue(it),
            Self::String(it) => ValueType::StringValue(it),
            Self::Double(it) => ValueType::DoubleValue(it),
            Self::GeoPoint(GeoPoint { latitude, longitude }) => {
                ValueType::GeoPointValue(LatLng { latitude, longitude })
            }
            Self::Key(it) => ValueType::KeyValue(it.0),
            Self::Entity(it) => ValueType::EntityValue(it.0),
            Self::Array(it) => ValueType::ArrayValue(wire::ArrayValue {
                values: it.into_iter().map(Self::into_wire).collect(),
            }),
        })
    }

    #[doc(hidden)]
    pub fn from_wire(value: wire::Value) -> Self {
        match value.value_type {
            None | Some(ValueType::NullValue(_)) => Self::Null,
            Some(ValueType::IntegerValue(micros)) if value.meaning == INDEX_VALUE => {
                Timestamp { micros }.into()
            }
            Some(ValueType::IntegerValue(it)) => it.into(),
            Some(ValueType::TimestampValue(it)) => Timestamp { micros: order::micros(it) }.into(),
            Some(ValueType::BooleanValue(it)) => it.into(),
            Some(ValueType::BlobValue(it)) => it.into(),
            Some(ValueType::StringValue(it)) => it.into(),
            Some(ValueType::DoubleValue(it)) => it.into(),
            Some(ValueType::GeoPointValue(LatLng { latitude, longitude })) => {
                GeoPoint { latitude, longitude }.into()
            }
            Some(ValueType::KeyValue(it)) => Key(it).into(),
            Some(ValueType::EntityValue(it)) => Entity(it).into(),
            Some(ValueType::ArrayValue(it)) => {
                Self::Array(it.values.into_iter().map(Self::from_wire).collect())
            }
        }
    }
}
