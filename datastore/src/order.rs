//! Encodes values and keys as bytes that sort as Datastore sorts them.
//!
//! No value's encoding is a prefix of another's. So encodings can follow each other in a row key,
//! and inverting every bit of one reverses its order.

use prost_types::Timestamp;
use tabella_proto::datastore::key::{PathElement, path_element::IdType};
use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{Key, Value};

/// A value's first byte.
pub(crate) mod tag {
    pub const NULL: u8 = 0x10;
    pub const INTEGER: u8 = 0x20;
    pub const BOOLEAN: u8 = 0x30;
    pub const BLOB: u8 = 0x40;
    pub const STRING: u8 = 0x50;
    pub const DOUBLE: u8 = 0x60;
    pub const POINT: u8 = 0x70;
    pub const KEY: u8 = 0x80;
}

const ID: u8 = 1;
const NAME: u8 = 2;
/// What follows a zero byte within a string.
const END: u8 = 1;
const ZERO: u8 = 0xff;

pub(crate) fn put_string(out: &mut Vec<u8>, string: impl AsRef<[u8]>) {
    for part in string.as_ref().split_inclusive(|byte| *byte == 0) {
        out.extend_from_slice(part);
        out.extend(part.ends_with(&[0]).then_some(ZERO));
    }
    out.extend([0, END]);
}

/// Takes a string off the front of `encoded`.
pub(crate) fn take_string(encoded: &mut &[u8]) -> Option<String> {
    let mut string = Vec::new();
    loop {
        string.extend_from_slice(encoded.split_off(..encoded.iter().position(|byte| *byte == 0)?)?);
        match encoded.split_off(..2)?[1] {
            END => return String::from_utf8(string).ok(),
            _ => string.push(0),
        }
    }
}

fn put_integer(out: &mut Vec<u8>, integer: i64) {
    out.extend((integer ^ i64::MIN).to_be_bytes());
}

/// The two zeros are one value, and so are all NaNs, which come last.
fn put_double(out: &mut Vec<u8>, double: f64) {
    let bits = if double.is_nan() { i64::MAX } else { (double + 0.0).to_bits() as i64 };
    put_integer(out, if bits < 0 { bits ^ i64::MAX } else { bits });
}

/// A key's path. That of an ancestor is a prefix of it.
pub(crate) fn path(elements: &[PathElement]) -> Vec<u8> {
    let mut out = Vec::with_capacity(48);
    for element in elements {
        put_string(&mut out, &element.kind);
        match &element.id_type {
            Some(IdType::Id(id)) => {
                out.push(ID);
                put_integer(&mut out, *id);
            }
            Some(IdType::Name(name)) => {
                out.push(NAME);
                put_string(&mut out, name);
            }
            None => {}
        }
    }
    out
}

pub(crate) fn decode_path(mut encoded: &[u8]) -> Option<Vec<PathElement>> {
    let mut elements = Vec::new();
    while !encoded.is_empty() {
        let kind = take_string(&mut encoded)?;
        let id = match *encoded.split_off_first()? {
            ID => {
                IdType::Id(i64::from_be_bytes(encoded.split_off(..8)?.try_into().ok()?) ^ i64::MIN)
            }
            _ => IdType::Name(take_string(&mut encoded)?),
        };
        elements.push(PathElement { kind, id_type: Some(id) });
    }
    Some(elements)
}

/// `None` for arrays and entities, which have no order.
pub(crate) fn value(value: &Value) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(24);
    fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
        out.push(tag);
        out
    }
    match value.value_type.as_ref()? {
        ValueType::NullValue(_) => out.push(tag::NULL),
        ValueType::IntegerValue(it) => put_integer(tagged(&mut out, tag::INTEGER), *it),
        ValueType::TimestampValue(it) => put_integer(tagged(&mut out, tag::INTEGER), micros(*it)),
        ValueType::BooleanValue(it) => out.extend([tag::BOOLEAN, u8::from(*it)]),
        ValueType::BlobValue(it) => put_string(tagged(&mut out, tag::BLOB), it),
        ValueType::StringValue(it) => put_string(tagged(&mut out, tag::STRING), it),
        ValueType::DoubleValue(it) => put_double(tagged(&mut out, tag::DOUBLE), *it),
        ValueType::GeoPointValue(it) => {
            put_double(tagged(&mut out, tag::POINT), it.latitude);
            put_double(&mut out, it.longitude);
        }
        ValueType::KeyValue(it) => return Some(wrapped(&whole_key(it))),
        ValueType::EntityValue(_) | ValueType::ArrayValue(_) => return None,
    }
    Some(out)
}

fn whole_key(key: &Key) -> Vec<u8> {
    let mut out = Vec::new();
    if let Some(partition) = &key.partition_id {
        [&partition.project_id, &partition.database_id, &partition.namespace_id]
            .iter()
            .for_each(|id| put_string(&mut out, id));
    }
    out.extend(path(&key.path));
    out
}

/// A path as a value, which other values can follow.
pub(crate) fn wrapped(path: &[u8]) -> Vec<u8> {
    let mut out = vec![tag::KEY];
    put_string(&mut out, path);
    out
}

/// Appends an encoded value, inverted if it is to sort downwards. That also undoes an inversion.
pub(crate) fn put_directed(out: &mut Vec<u8>, encoded: &[u8], descending: bool) {
    out.extend(encoded.iter().map(|byte| if descending { !byte } else { *byte }));
}

pub(crate) fn directed(encoded: &[u8], descending: bool) -> Vec<u8> {
    let mut out = Vec::new();
    put_directed(&mut out, encoded, descending);
    out
}

/// Takes one value off the front of `encoded`, and returns its ascending form.
pub(crate) fn take_value(encoded: &mut &[u8], descending: bool) -> Option<Vec<u8>> {
    let flip = if descending { 0xff } else { 0 };
    let length = match encoded.first()? ^ flip {
        tag::NULL => 1,
        tag::BOOLEAN => 2,
        tag::INTEGER | tag::DOUBLE => 9,
        tag::POINT => 17,
        _ => 2 + encoded.windows(2).position(|pair| pair == [flip, END ^ flip])?,
    };
    Some(directed(encoded.split_off(..length)?, descending))
}

pub(crate) fn micros(time: Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add(i64::from(time.nanos / 1_000))
}

pub(crate) fn timestamp(micros: i64) -> Timestamp {
    Timestamp {
        seconds: micros.div_euclid(1_000_000),
        nanos: micros.rem_euclid(1_000_000) as i32 * 1_000,
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering;

    use fastrand::Rng;

    use super::*;
    use crate::{GeoPoint, Value as Plain};

    fn text(random: &mut Rng) -> String {
        (0..random.u8(..4)).map(|_| random.choice(['\0', '\u{1}', 'a', 'é']).unwrap()).collect()
    }

    fn any(random: &mut Rng) -> Plain {
        let double = |random: &mut Rng| {
            let any = f64::from_bits(random.u64(..));
            random.choice([any, -0.0, 0.0, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).unwrap()
        };
        match random.u8(..8) {
            0 => Plain::Null,
            1 => (random.i64(..) >> random.u8(..64)).into(),
            2 => random.bool().into(),
            3 => Plain::Blob(
                (0..random.u8(..4)).map(|_| random.choice([0, 1, 0xfe, 0xff]).unwrap()).collect(),
            ),
            4 => text(random).into(),
            5 => double(random).into(),
            6 => {
                GeoPoint { latitude: random.i8(-1..2).into(), longitude: random.f64() - 0.5 }.into()
            }
            _ => {
                let root = crate::Key::new(&text(random), random.i64(-2..2));
                if random.bool() {
                    root.child(&text(random), text(random))
                } else {
                    root.child(&text(random), random.i64(..))
                }
                .into()
            }
        }
    }

    fn compare(a: &Plain, b: &Plain) -> Ordering {
        let rank =
            |value: &Plain| "Nul Int Boo Blo Str Dou Geo Key".find(&format!("{value:?}")[..3]);
        let elements = |key: &crate::Key| {
            Vec::from_iter(key.0.path.iter().map(|it| match it.id_type.clone().unwrap() {
                IdType::Id(id) => (it.kind.clone(), Ok(id)),
                IdType::Name(name) => (it.kind.clone(), Err(name)),
            }))
        };
        match (a, b) {
            (Plain::Integer(a), Plain::Integer(b)) => a.cmp(b),
            (Plain::Boolean(a), Plain::Boolean(b)) => a.cmp(b),
            (Plain::Blob(a), Plain::Blob(b)) => a.cmp(b),
            (Plain::String(a), Plain::String(b)) => a.cmp(b),
            (Plain::Double(a), Plain::Double(b)) => {
                a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            }
            (Plain::GeoPoint(a), Plain::GeoPoint(b)) => {
                (a.latitude, a.longitude).partial_cmp(&(b.latitude, b.longitude)).unwrap()
            }
            (Plain::Key(a), Plain::Key(b)) => elements(a).cmp(&elements(b)),
            _ => rank(a).cmp(&rank(b)),
        }
    }

    #[test]
    fn the_encoding_preserves_order_both_ways_and_can_be_cut_apart() {
        let random = &mut Rng::with_seed(1);
        for _ in 0..50_000 {
            let ([a, b], descending) = ([any(random), any(random)], random.bool());
            let [first, second] = [&a, &b].map(|it| value(&it.clone().into_wire()).unwrap());
            assert_eq!(first.cmp(&second), compare(&a, &b), "{a:?} {b:?}");
            assert_eq!(directed(&second, true).cmp(&directed(&first, true)), compare(&a, &b));
            let joined = directed(&[&first[..], &second].concat(), descending);
            assert_eq!(take_value(&mut &joined[..], descending), Some(first));
            if let Plain::Key(key) = a {
                assert_eq!(decode_path(&path(&key.0.path)), Some(key.0.path));
            }
        }
    }
}
