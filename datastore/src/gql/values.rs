//! GQL's literals, constructors and bindings.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use prost::Message;
use tabella_proto::Result;
use tabella_proto::datastore::gql_query_parameter::ParameterType;
use tabella_proto::datastore::key::{PathElement, path_element::IdType};
use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{ArrayValue, Key, Value};

use super::parser::Parser;
use super::tokens::Token;
use crate::engine::plain;

const MAX_BOUND_BYTES: usize = 1 << 20;

impl Parser<'_> {
    pub(super) fn is_at_value(&self) -> bool {
        match self.peek(0) {
            Token::Word(word) => {
                self.peek(1) == &Token::Symbol("(")
                    || ["TRUE", "FALSE", "NULL"].iter().any(|it| word.eq_ignore_ascii_case(it))
            }
            token => !matches!(token, Token::Quoted(_)),
        }
    }

    fn binding(&mut self) -> Result<Option<ParameterType>> {
        let Token::Binding(name) = self.peek(0).clone() else { return Ok(None) };
        let bound = match name.parse::<usize>() {
            Ok(position) => {
                self.used_positions.insert(position);
                self.gql.positional_bindings.get(position.wrapping_sub(1))
            }
            Err(_) => self.gql.named_bindings.get(&name),
        };
        self.bound_bytes += bound.map_or(0, Message::encoded_len);
        if self.bound_bytes > MAX_BOUND_BYTES {
            return Err(self.error("the uses of bindings come to more than 1 MiB"));
        }
        let bound = self.take(|_| bound?.parameter_type.clone());
        bound.map(Some).ok_or_else(|| self.error("nothing is bound to this"))
    }

    pub(super) fn value(&mut self, is_in_array: bool) -> Result<Value> {
        match self.binding()? {
            Some(ParameterType::Value(value)) => return Ok(value),
            Some(ParameterType::Cursor(_)) => {
                return Err(self.error("a cursor is bound where a value belongs"));
            }
            None => {}
        }
        if !is_in_array && self.eat("ARRAY (") {
            let values = self.list(",", |parser| parser.value(true))?;
            return self.expect(")").map(|()| plain(ValueType::ArrayValue(ArrayValue { values })));
        } else if !self.gql.allow_literals {
            return Err(
                self.error("literals are not allowed: bind the value, or set allow_literals")
            );
        }
        let value = if self.eat("KEY (") {
            ValueType::KeyValue(self.key()?)
        } else if self.eat("BLOB (") {
            ValueType::BlobValue(
                self.argument("URL-safe base64", |it| {
                    URL_SAFE_NO_PAD.decode(it.trim_end_matches('=')).ok()
                })?
                .into(),
            )
        } else if self.eat("DATETIME (") {
            ValueType::TimestampValue(
                self.argument("an RFC 3339 time", |it| it.is_ascii().then(|| it.parse().ok())?)?,
            )
        } else {
            let literal = self.take(|token| match token {
                Token::String(string) => Some(ValueType::StringValue(string.clone())),
                Token::Integer(integer) => Some(ValueType::IntegerValue(*integer)),
                Token::Double(double) => Some(ValueType::DoubleValue(*double)),
                Token::Word(word) if word.eq_ignore_ascii_case("NULL") => {
                    Some(ValueType::NullValue(0))
                }
                Token::Word(word) => {
                    word.to_ascii_lowercase().parse().ok().map(ValueType::BooleanValue)
                }
                _ => None,
            });
            literal.ok_or_else(|| self.error("expected a value"))?
        };
        Ok(plain(value))
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        match self.value(false)?.value_type {
            Some(ValueType::IntegerValue(integer)) => Ok(integer),
            _ => Err(self.error("an integer must come before this")),
        }
    }

    /// A count, a cursor, or one of each.
    pub(super) fn positions(
        &mut self,
        separator: &str,
        count: &mut Option<i32>,
        cursor: &mut Bytes,
    ) -> Result<()> {
        let position = |parser: &mut Self| {
            let integer = match parser.binding()? {
                Some(ParameterType::Cursor(bound)) if cursor.is_empty() => {
                    return Ok(_ = std::mem::replace(cursor, bound));
                }
                Some(ParameterType::Value(Value {
                    value_type: Some(ValueType::IntegerValue(bound)),
                    ..
                })) => Some(bound),
                Some(_) => None,
                None => Some(parser.integer()?),
            };
            let integer = integer.and_then(|it| i32::try_from(it).ok()).filter(|_| count.is_none());
            *count = Some(integer.ok_or_else(|| {
                parser.error("a position is one 32-bit integer, one cursor, or one of each")
            })?);
            Ok(())
        };
        self.list(separator, position).map(drop)
    }

    /// A constructor's one string, and its closing parenthesis.
    fn argument<T>(&mut self, what: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let argument =
            self.take(|token| if let Token::String(string) = token { read(string) } else { None });
        let argument = argument.ok_or_else(|| self.error(&format!("expected {what} in quotes")))?;
        self.expect(")").map(|()| argument)
    }

    fn key(&mut self) -> Result<Key> {
        let mut partition = self.partition.clone();
        for (opening, id) in
            [("PROJECT (", &mut partition.project_id), ("NAMESPACE (", &mut partition.namespace_id)]
        {
            if self.eat(opening) {
                *id = self.argument("an id", |it| Some(it.into()))?;
                self.expect(",")?;
            }
        }
        let path = self.list(",", |parser| {
            let string = parser.take(|token| {
                if let Token::String(kind) = token { Some(kind.clone()) } else { None }
            });
            let kind = string.map_or_else(|| parser.name(), Ok)?;
            parser.expect(",")?;
            let id = parser.take(|token| match token {
                Token::Integer(id) => Some(IdType::Id(*id)),
                Token::String(name) => Some(IdType::Name(name.clone())),
                _ => None,
            });
            Ok(PathElement {
                kind,
                id_type: Some(
                    id.ok_or_else(|| parser.error("expected an id, or a name in quotes"))?,
                ),
            })
        })?;
        self.expect(")")?;
        Ok(Key { partition_id: Some(partition).filter(|it| *it != Default::default()), path })
    }
}
