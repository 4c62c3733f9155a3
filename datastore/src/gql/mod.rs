//! GQL, which is parsed into the same messages that clients send.

mod parser;
mod tokens;
mod values;

use tabella_proto::Result;
use tabella_proto::datastore::aggregation_query::Aggregation;
use tabella_proto::datastore::{GqlQuery, PartitionId, Query};

/// The query, and the aggregations over it, if any.
pub fn parse(gql: &GqlQuery, partition: &PartitionId) -> Result<(Query, Vec<Aggregation>)> {
    parser::Parser::new(gql, partition)?.statement()
}

#[cfg(test)]
mod tests {
    use tabella_proto::datastore::GqlQueryParameter;
    use tabella_proto::datastore::gql_query_parameter::ParameterType;

    use super::*;
    use crate::{Filter, Key, Query as Built, Timestamp, Value};

    fn parsed(text: &str) -> Result<(Query, Vec<Aggregation>)> {
        let bound = |it| GqlQueryParameter { parameter_type: Some(it) };
        let named_bindings = [
            ("n".into(), bound(ParameterType::Value(Value::from(7).into_wire()))),
            ("c".into(), bound(ParameterType::Cursor("x".into()))),
        ];
        let gql = GqlQuery {
            query_string: text.into(),
            allow_literals: true,
            named_bindings: named_bindings.into(),
            ..Default::default()
        };
        parse(&gql, &PartitionId::default())
    }

    #[test]
    fn text_gives_what_the_builder_gives() {
        let kind = || Built::new("K");
        let cases = [
            ("select * from K", kind()),
            (
                "SELECT __key__ FROM `K` ORDER BY a.b DESC, `x``y` LIMIT @n OFFSET @c + 2",
                kind()
                    .keys_only()
                    .order_by_descending("a.b")
                    .order_by("x`y")
                    .limit(7)
                    .offset(2)
                    .start_at("x"),
            ),
            ("SELECT DISTINCT a, b FROM K", kind().project(["a", "b"]).distinct_on(["a", "b"])),
            ("SELECT DISTINCT ON (a) * FROM K", kind().distinct_on(["a"])),
            (
                "SELECT * FROM K WHERE 1.5e1 < a AND b IS NULL OR c CONTAINS 'it''s\\n'",
                kind().filter(
                    Filter::greater("a", 15.0)
                        .and(Filter::equal("b", Value::Null))
                        .or(Filter::equal("c", "it's\n")),
                ),
            ),
            (
                "SELECT * FROM K WHERE a NOT IN ARRAY(-1, true, BLOB('_w'))",
                kind().filter(Filter::none_of(
                    "a",
                    [Value::from(-1), true.into(), Value::Blob(vec![255].into())],
                )),
            ),
            (
                "SELECT * FROM K WHERE KEY(A, 1, 'B', 'x') HAS DESCENDANT __key__",
                kind().ancestor(Key::new("A", 1).child("B", "x")),
            ),
            (
                "SELECT * FROM K WHERE t = DATETIME('1970-01-01T01:00:01.5+01:00')",
                kind().filter(Filter::equal("t", Timestamp::from_micros(1_500_000))),
            ),
        ];
        for (text, built) in cases {
            assert_eq!(parsed(text).unwrap().0, built.query, "{text}");
        }
        let short = parsed("SELECT COUNT_UP_TO(5) AS n, SUM(a) FROM K").unwrap();
        assert_eq!(
            short,
            parsed("AGGREGATE COUNT_UP_TO(5) AS n, SUM(a) OVER (SELECT * FROM K)").unwrap()
        );
        assert_eq!(short.1.len(), 2);
    }

    #[test]
    fn a_mistake_is_refused_with_its_position() {
        let deep = format!("SELECT * WHERE {}", "(".repeat(10_000));
        let cases = [
            ("SELECT * FORM K", "column 10"),
            ("SELECT *\nWHERE a = 'x", "line 2, column 11"),
            ("SELECT * WHERE a = @none", "column 20"),
            (&deep, "nested"),
        ];
        for (text, place) in cases {
            let error = parsed(text).unwrap_err();
            assert!(error.message.contains(place), "{error}");
        }
    }

    #[test]
    fn no_text_panics() {
        let words = "SELECT * FROM WHERE a é ( ) , . = < ! ' ` \\ @ @1 @c @n - 1 1e 99999999999999999999 KEY ARRAY DATETIME AND IN LIMIT FIRST + COUNT";
        let (words, mut random) = (Vec::from_iter(words.split(' ')), fastrand::Rng::with_seed(1));
        let texts = (0..100_000).map(|_| {
            let start = random
                .choice(["SELECT ", "SELECT * WHERE ", "SELECT * WHERE a = ", "SELECT * LIMIT "])
                .unwrap();
            (0..random.u8(..7)).fold(start.to_owned(), |text, _| {
                text + random.choice(&words).unwrap() + random.choice(["", " "]).unwrap()
            })
        });
        assert!(texts.filter(|text| parsed(text).is_ok()).count() > 500);
    }
}
