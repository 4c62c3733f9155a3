//! Random queries give what a brute-force evaluator gives, with and without composite indexes.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use futures::TryStreamExt;
use tabella::node::{Node, Settings};
use tabella_datastore::server::{check_indexes, parse_index_yaml};
use tabella_datastore::{Datastore, Entity, Filter, Id, Key, Options, Query, Value};

use crate::world::{for_seeds, simulate};

const NAMES: [&str; 3] = ["a", "b", "c"];
/// Stands for the key among the properties.
const KEY: usize = 3;
const GROUPS: i64 = 3;

/// The values of each property, and the key as a number that sorts as it does.
type Record = [Vec<i64>; 4];

#[derive(Clone, Debug)]
struct Condition {
    property: usize,
    /// How a value may compare with the operand.
    accepts: &'static [Ordering],
    operand: i64,
}

#[derive(Clone, Debug, Default)]
struct Plain {
    branches: Vec<Vec<Condition>>,
    group: Option<i64>,
    orders: Vec<(usize, bool)>,
    projected: Vec<usize>,
    is_distinct: bool,
}

fn key(number: i64) -> Key {
    Key::new("Group", number / 10_000 + 1).child("K", number % 10_000 + 1)
}

/// Values of several types, in the order of their numbers.
fn value(property: usize, number: i64) -> Value {
    match number {
        _ if property == KEY => key(number).into(),
        0 => Value::Null,
        1..4 => (number - 2).into(),
        4 => "".into(),
        _ => (number as f64).into(),
    }
}

fn name(property: usize) -> &'static str {
    NAMES.get(property).unwrap_or(&"__key__")
}

impl Condition {
    fn is_equality(&self) -> bool {
        self.accepts == [Ordering::Equal]
    }

    fn filter(&self) -> Filter {
        let (name, value) = (name(self.property), value(self.property, self.operand));
        match self.accepts {
            [Ordering::Equal] => Filter::equal(name, value),
            [Ordering::Less] => Filter::less(name, value),
            [Ordering::Greater] => Filter::greater(name, value),
            [Ordering::Less, Ordering::Equal] => Filter::range(name, ..=value),
            [Ordering::Equal, Ordering::Greater] => Filter::range(name, value..),
            _ => Filter::not_equal(name, value),
        }
    }
}

impl Plain {
    fn random(random: &mut Rng, records: &[Record]) -> Self {
        use Ordering::*;
        let mut kinds: Vec<&[Ordering]> = vec![
            &[Equal],
            &[Equal],
            &[Equal],
            &[Less],
            &[Greater],
            &[Less, Equal],
            &[Equal, Greater],
            &[Less, Greater],
        ];
        let mut plain =
            Self { group: (random.u8(..4) == 0).then(|| random.i64(0..GROUPS)), ..Self::default() };
        let count = random.choice([1, 1, 1, 2, 3]).unwrap();
        for _ in 0..count {
            let conditions = (0..random.u8(u8::from(count > 1)..4)).map(|_| {
                let (property, accepts) = (
                    random.choice([0, 0, 1, 1, 2, 2, KEY]).unwrap(),
                    *random.choice(&kinds).unwrap(),
                );
                kinds.retain(|kind| *kind != accepts || accepts != [Less, Greater]);
                let operand = if property == KEY {
                    random.choice(records).unwrap()[KEY][0]
                } else {
                    random.i64(0..6)
                };
                Condition { property, accepts, operand }
            });
            plain.branches.push(conditions.collect());
        }
        let mut properties = [0, 1, 2, KEY];
        random.shuffle(&mut properties);
        plain.orders =
            properties[..random.usize(..3)].iter().map(|it| (*it, random.bool())).collect();
        plain
            .orders
            .truncate(plain.orders.iter().position(|it| it.0 == KEY).map_or(3, |at| at + 1));
        let is_free = |it: usize| {
            it != KEY
                && !plain
                    .branches
                    .iter()
                    .flatten()
                    .any(|condition| condition.property == it && condition.is_equality())
        };
        plain.is_distinct =
            plain.orders.first().is_some_and(|it| is_free(it.0)) && random.u8(..5) == 0;
        plain.projected =
            (0..KEY).filter(|it| (count > 1 || is_free(*it)) && random.u8(..8) == 0).collect();
        plain
    }

    fn query(&self) -> Query {
        let branches = self
            .branches
            .iter()
            .filter_map(|branch| branch.iter().map(Condition::filter).reduce(Filter::and));
        let mut query =
            branches.reduce(Filter::or).into_iter().fold(Query::new("K"), Query::filter);
        query = self
            .group
            .map(|group| Key::new("Group", group + 1))
            .into_iter()
            .fold(query, Query::ancestor);
        for &(property, descending) in &self.orders {
            query = if descending {
                query.order_by_descending(name(property))
            } else {
                query.order_by(name(property))
            };
        }
        let distinct = self.orders.iter().take(self.is_distinct.into()).map(|it| name(it.0));
        query.project(self.projected.iter().map(|it| name(*it))).distinct_on(distinct)
    }

    /// Tries every combination of every record's values.
    fn evaluate(&self, records: &[Record]) -> Vec<(Key, Vec<Value>)> {
        let unequal = self
            .branches
            .iter()
            .flatten()
            .filter(|it| !it.is_equality() && it.property != KEY)
            .map(|it| it.property);
        let mut columns = self.orders.clone();
        for property in
            BTreeSet::from_iter(unequal).into_iter().chain(self.projected.clone()).chain([KEY])
        {
            columns.extend(columns.iter().all(|it| it.0 != property).then_some((property, false)));
        }
        let mut results = Vec::new();
        for record in
            records.iter().filter(|it| self.group.is_none_or(|group| it[KEY][0] / 10_000 == group))
        {
            for branch in &self.branches {
                let mut usable = record.clone();
                for (property, values) in usable.iter_mut().enumerate() {
                    let (equal, other): (Vec<_>, Vec<_>) = branch
                        .iter()
                        .filter(|it| it.property == property)
                        .partition(|it| it.is_equality());
                    values.retain(|value| {
                        other.iter().all(|it| it.accepts.contains(&value.cmp(&it.operand)))
                    });
                    values.retain(|value| {
                        !other.is_empty()
                            || equal.is_empty()
                            || equal.iter().any(|it| it.operand == *value)
                    });
                }
                let holds = branch
                    .iter()
                    .all(|it| !it.is_equality() || record[it.property].contains(&it.operand));
                let mut combinations = Vec::from_iter(holds.then(|| (Vec::new(), [0; 4])));
                for &(property, descending) in &columns {
                    let pairs = combinations.iter().flat_map(|it| {
                        usable[property].iter().map(move |value| (it.clone(), *value))
                    });
                    combinations =
                        Vec::from_iter(pairs.map(|((mut position, mut chosen), value)| {
                            position.push(if descending { -value } else { value });
                            chosen[property] = value;
                            (position, chosen)
                        }));
                }
                results.append(&mut combinations);
            }
        }
        results.sort();
        let mut seen = BTreeSet::new();
        results.retain(|(_, chosen)| {
            seen.insert((chosen[KEY], Vec::from_iter(self.projected.iter().map(|it| chosen[*it]))))
        });
        results.dedup_by(|a, b| self.is_distinct && a.0[0] == b.0[0]);
        results
            .iter()
            .map(|(_, chosen)| {
                (
                    key(chosen[KEY]),
                    self.projected.iter().map(|it| value(*it, chosen[*it])).collect(),
                )
            })
            .collect()
    }
}

fn random_indexes(random: &mut Rng) -> String {
    let entries = (0..80).map(|_| {
        let columns = (0..random.u8(1..4)).map(|_| {
            format!(
                "{{name: {}, direction: {}}}",
                name(random.usize(..4)),
                random.choice(["asc", "asc", "desc"]).unwrap()
            )
        });
        format!(
            "- {{properties: [{}], kind: K, ancestor: {}}}\n",
            Vec::from_iter(columns).join(", "),
            random.u8(..4) == 0
        )
    });
    format!("indexes:\n{}", String::from_iter(entries))
}

async fn write(store: &Datastore, random: &mut Rng, count: i64) -> Vec<Record> {
    let mut record = |number: i64| {
        let mut values = || {
            Vec::from_iter(
                (0..random.choice([0, 1, 1, 1, 1, 2, 3]).unwrap()).map(|_| random.i64(0..6)),
            )
        };
        [values(), values(), values(), vec![number % GROUPS * 10_000 + number]]
    };
    let records = Vec::from_iter((0..count).map(&mut record));
    let entity = |record: &Record| {
        (0..KEY).fold(Entity::new(key(record[KEY][0])), |entity, property| {
            match record[property][..] {
                [only] => entity.with(name(property), value(property, only)),
                _ => entity.with(
                    name(property),
                    Vec::from_iter(record[property].iter().map(|it| value(property, *it))),
                ),
            }
        })
    };
    store.put_all(records.iter().map(entity)).await.unwrap();
    records
}

async fn compare(store: &Datastore, random: &mut Rng, records: &[Record], queries: usize) {
    for _ in 0..queries {
        let plain = Plain::random(random, records);
        let (expected, offset) = (plain.evaluate(records), random.choice([0, 0, 3]).unwrap());
        let is_keys_only = plain.projected.is_empty() && random.bool();
        let query = if is_keys_only { plain.query().keys_only() } else { plain.query() };
        let (mut found, mut page) = (Vec::new(), query.clone().offset(offset));
        while found.len() <= expected.len() {
            let (limit, before) = (random.usize(1..records.len() / 2), found.len());
            let mut results = store.query(page.limit(limit as u32));
            while let Some(entity) =
                results.try_next().await.unwrap_or_else(|error| panic!("{plain:?}: {error}"))
            {
                found.push((
                    entity.key().unwrap(),
                    plain.projected.iter().map(|it| entity.get(name(*it)).unwrap()).collect(),
                ));
            }
            page = query.clone().start_at(results.cursor());
            if found.len() < before + limit {
                break;
            }
        }
        assert!(
            found == expected.get(offset as usize..).unwrap_or_default(),
            "{plain:?}\n{found:?}\n{expected:?}"
        );
    }
}

async fn ephemeral() -> Node {
    Node::start(Settings::ephemeral()).await.unwrap()
}

#[test]
fn random_queries_agree_with_brute_force() {
    for_seeds(0..6, async |seed| {
        let (node, random) = (ephemeral().await, &mut Rng::with_seed(seed));
        let (store, client) = (node.datastore(), node.client(Options::default()));
        let records = write(&store, random, 40).await;
        compare(&store, random, &records, 150).await;
        for _ in 0..2 {
            client
                .router()
                .directory()
                .set_indexes(parse_index_yaml(&random_indexes(random)).unwrap())
                .await
                .unwrap();
            tokio::time::sleep(Duration::from_secs(5)).await;
            let records = write(&store, random, 40).await;
            compare(&store, random, &records, 200).await;
        }
        assert_eq!(
            check_indexes(&client.route("projects/local/databases/(default)".into())).await,
            Ok(vec![])
        );
    });
}

#[test]
fn so_do_those_with_too_many_candidates_to_sort() {
    simulate(async {
        let (node, random) = (ephemeral().await, &mut Rng::with_seed(1));
        let records = write(&node.datastore(), random, 5_000).await;
        compare(&node.datastore(), random, &records, 25).await;
    });
}

#[test]
fn a_sort_that_does_not_fit_in_memory_takes_several_passes() {
    simulate(async {
        let node = ephemeral().await;
        let entity = |id: i64| {
            Entity::new(Key::new("K", id)).with("text", "x".repeat(900_000)).unindexed("text")
        };
        node.datastore().put_all((1..=20).map(entity)).await.unwrap();
        let found: Vec<Entity> = node
            .datastore()
            .query(Query::new("K").order_by_descending("__key__").offset(8))
            .try_collect()
            .await
            .unwrap();
        assert!(
            found.iter().map(|it| it.key()?.id()).eq((1..=12).rev().map(|id| Some(Id::Number(id))))
        );
        let keys = Vec::from_iter((1..=21).map(|id| Key::new("K", id)));
        assert_eq!(node.datastore().get_all(&keys).await.unwrap().iter().flatten().count(), 20);
    });
}

#[test]
fn a_damaged_cursor_is_refused_and_a_forged_one_stays_within_its_query() {
    simulate(async {
        let (node, random) = (ephemeral().await, &mut Rng::with_seed(2));
        let store = node.datastore();
        let records = write(&store, random, 40).await;
        let run = async |query: Query| store.query(query).try_collect::<Vec<_>>().await;
        for _ in 0..150 {
            let plain = Plain::random(random, &records);
            let mut first = store.query(plain.query().limit(1));
            if first.try_next().await.unwrap().is_none() {
                continue;
            }
            let keys = Plain { is_distinct: false, ..plain.clone() }.evaluate(&records);
            for _ in 0..20 {
                let mut cursor = first.cursor().to_vec();
                let at = random.usize(..cursor.len());
                cursor[at] ^= random.u8(1..);
                let error = run(plain.query().start_at(cursor.clone())).await.unwrap_err();
                assert!(error.to_string().contains("damaged"), "{error}");

                let (body, check) = cursor.split_last_chunk_mut().unwrap();
                *check = (xxhash_rust::xxh3::xxh3_64(body) as u32).to_le_bytes();
                match run(plain.query().start_at(cursor)).await {
                    Ok(found) => assert!(
                        found
                            .iter()
                            .all(|it| keys.iter().any(|(key, _)| it.key().unwrap() == *key))
                    ),
                    Err(error) => assert!(error.to_string().contains("cursor"), "{error}"),
                }
            }
        }
    });
}
