//! GQL's statements and conditions, by recursive descent.

use std::collections::BTreeSet;

use tabella_proto::datastore::aggregation_query::{Aggregation, aggregation};
use tabella_proto::datastore::property_filter::Operator;
use tabella_proto::datastore::property_order::Direction;
use tabella_proto::datastore::{
    GqlQuery, KindExpression, PartitionId, Projection, PropertyOrder, PropertyReference, Query,
};
use tabella_proto::{Error, Result};

use super::tokens::{Token, error_at, tokenize};
use crate::validate::{NESTING, require};
use crate::{Filter, Value};

const MAX_BYTES: usize = 1 << 20;
/// These are names only in backquotes.
const KEYWORDS: &str =
    "AND ASC BY DESC DISTINCT FALSE FROM IN IS LIMIT NOT NULL OFFSET OR ORDER SELECT TRUE WHERE";
/// Each with what it means when the property comes first, and when the value does.
const COMPARISONS: [(&str, Operator, Operator); 6] = [
    ("=", Operator::Equal, Operator::Equal),
    ("!=", Operator::NotEqual, Operator::NotEqual),
    ("<", Operator::LessThan, Operator::GreaterThan),
    ("<=", Operator::LessThanOrEqual, Operator::GreaterThanOrEqual),
    (">", Operator::GreaterThan, Operator::LessThan),
    (">=", Operator::GreaterThanOrEqual, Operator::LessThanOrEqual),
];

pub(super) struct Parser<'a> {
    pub gql: &'a GqlQuery,
    pub partition: &'a PartitionId,
    pub used_positions: BTreeSet<usize>,
    /// The size of the bindings so far, each counted as often as it was used.
    pub bound_bytes: usize,
    tokens: Vec<(Token, usize)>,
    next: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(gql: &'a GqlQuery, partition: &'a PartitionId) -> Result<Self> {
        require(gql.query_string.len() <= MAX_BYTES, || "A GQL query is limited to 1 MiB")?;
        Ok(Self {
            gql,
            partition,
            used_positions: BTreeSet::new(),
            bound_bytes: 0,
            tokens: tokenize(&gql.query_string)?,
            next: 0,
        })
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(token, _)| token)
    }

    /// Takes the next token if `read` can make something of it.
    pub(super) fn take<T>(&mut self, read: impl FnOnce(&Token) -> Option<T>) -> Option<T> {
        read(self.peek(0)).inspect(|_| self.next += 1)
    }

    /// Takes these keywords and symbols if all of them come next.
    pub(super) fn eat(&mut self, phrase: &str) -> bool {
        let is_next = phrase.split(' ').enumerate().all(|(ahead, wanted)| match self.peek(ahead) {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            token => matches!(token, Token::Symbol(symbol) if *symbol == wanted),
        });
        self.next += if is_next { phrase.split(' ').count() } else { 0 };
        is_next
    }

    pub(super) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.error(&format!("expected {phrase}"))) }
    }

    pub(super) fn error(&self, problem: &str) -> Error {
        error_at(
            &self.gql.query_string,
            self.tokens[self.next.min(self.tokens.len() - 1)].1,
            problem,
        )
    }

    pub(super) fn list<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn name(&mut self) -> Result<String> {
        let name = self.take(|token| match token {
            Token::Word(word)
                if KEYWORDS.split(' ').any(|keyword| word.eq_ignore_ascii_case(keyword)) =>
            {
                None
            }
            Token::Word(name) | Token::Quoted(name) => Some(name.clone()),
            _ => None,
        });
        name.ok_or_else(|| self.error("expected a name"))
    }

    fn property(&mut self) -> Result<PropertyReference> {
        Ok(PropertyReference { name: self.list(".", Self::name)?.join(".") })
    }

    pub(super) fn statement(mut self) -> Result<(Query, Vec<Aggregation>)> {
        let (mut query, mut aggregations) = (Query::default(), Vec::new());
        if self.eat("AGGREGATE") {
            aggregations = self.list(",", Self::aggregation)?;
            self.expect("OVER ( SELECT")?;
            self.selection(&mut query)?;
            self.clauses(&mut query)?;
            self.expect(")")?;
        } else {
            self.expect("SELECT")?;
            match self.peek(1) == &Token::Symbol("(") {
                true => aggregations = self.list(",", Self::aggregation)?,
                false => self.selection(&mut query)?,
            }
            self.clauses(&mut query)?;
        }
        if self.peek(0) != &Token::End {
            return Err(self.error("expected the end of the query"));
        }
        require(
            self.used_positions.len() == self.gql.positional_bindings.len(),
            || "A positional binding is not used",
        )?;
        Ok((query, aggregations))
    }

    fn aggregation(&mut self) -> Result<Aggregation> {
        let operator = if self.eat("COUNT ( *") {
            aggregation::Operator::Count(aggregation::Count { up_to: None })
        } else if self.eat("COUNT_UP_TO (") {
            aggregation::Operator::Count(aggregation::Count { up_to: Some(self.integer()?) })
        } else if self.eat("SUM (") {
            aggregation::Operator::Sum(aggregation::Sum { property: Some(self.property()?) })
        } else if self.eat("AVG (") {
            aggregation::Operator::Avg(aggregation::Avg { property: Some(self.property()?) })
        } else {
            return Err(self.error("expected COUNT(*), COUNT_UP_TO, SUM or AVG"));
        };
        self.expect(")")?;
        Ok(Aggregation {
            operator: Some(operator),
            alias: if self.eat("AS") { self.name()? } else { String::new() },
        })
    }

    fn selection(&mut self, query: &mut Query) -> Result<()> {
        if self.eat("DISTINCT ON (") {
            query.distinct_on = self.list(",", Self::property)?;
            self.expect(")")?;
        }
        let is_distinct = query.distinct_on.is_empty() && self.eat("DISTINCT");
        if is_distinct || !self.eat("*") {
            let properties = self.list(",", Self::property)?;
            query.distinct_on.extend(properties.iter().filter(|_| is_distinct).cloned());
            query.projection =
                properties.into_iter().map(|it| Projection { property: Some(it) }).collect();
        }
        Ok(())
    }

    fn clauses(&mut self, query: &mut Query) -> Result<()> {
        if self.eat("FROM") {
            query.kind.push(KindExpression { name: self.name()? });
        }
        if self.eat("WHERE") {
            query.filter = Some(self.disjunction(0)?.0);
        }
        if self.eat("ORDER BY") {
            query.order = self.list(",", |parser| {
                let property = Some(parser.property()?);
                let direction = if !parser.eat("ASC") && parser.eat("DESC") {
                    Direction::Descending
                } else {
                    Direction::Ascending
                };
                Ok(PropertyOrder { property, direction: direction.into() })
            })?;
        }
        let mut offset = None;
        if self.eat("LIMIT FIRST (") {
            self.positions(",", &mut query.limit, &mut query.end_cursor)?;
            self.expect(")")?;
        } else if self.eat("LIMIT") {
            if self.peek(1) == &Token::Symbol(",") {
                self.positions("+", &mut offset, &mut query.start_cursor)?;
                self.expect(",")?;
            }
            self.positions("+", &mut query.limit, &mut query.end_cursor)?;
        }
        if self.eat("OFFSET") {
            self.positions("+", &mut offset, &mut query.start_cursor)?;
        }
        query.offset = offset.unwrap_or(0);
        Ok(())
    }

    fn disjunction(&mut self, depth: usize) -> Result<Filter> {
        if depth >= NESTING {
            return Err(self.error("the condition is nested too deeply"));
        }
        let conjunction = |parser: &mut Self| {
            Ok(parser.list("AND", |it| it.condition(depth))?.into_iter().reduce(Filter::and))
        };
        self.list("OR", conjunction)?
            .into_iter()
            .flatten()
            .reduce(Filter::or)
            .ok_or_else(|| self.error("expected a condition"))
    }

    fn condition(&mut self, depth: usize) -> Result<Filter> {
        if self.eat("(") {
            let filter = self.disjunction(depth + 1)?;
            return self.expect(")").map(|()| filter);
        }
        let (property, operator, value);
        if self.is_at_value() {
            value = self.value(false)?;
            operator = self.operator(
                true,
                &[("IN", Operator::Equal), ("HAS DESCENDANT", Operator::HasAncestor)],
            )?;
            property = self.property()?;
        } else {
            property = self.property()?;
            if self.eat("IS NULL") {
                return Ok(Filter::equal(&property.name, Value::Null));
            }
            let words = [
                ("CONTAINS", Operator::Equal),
                ("IN", Operator::In),
                ("NOT IN", Operator::NotIn),
                ("HAS ANCESTOR", Operator::HasAncestor),
            ];
            operator = self.operator(false, &words)?;
            value = self.value(false)?;
        }
        Ok(Filter::new(&property.name, operator, value))
    }

    fn operator(&mut self, is_value_first: bool, words: &[(&str, Operator)]) -> Result<Operator> {
        let symbols = COMPARISONS
            .map(|(symbol, usual, turned)| (symbol, if is_value_first { turned } else { usual }));
        let found = symbols.iter().chain(words).find(|(phrase, _)| self.eat(phrase));
        found.map(|(_, operator)| *operator).ok_or_else(|| self.error("expected an operator"))
    }
}
