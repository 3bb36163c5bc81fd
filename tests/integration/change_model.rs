//! Random changes, rollbacks, compactions and restarts against a map in memory.

use std::collections::BTreeMap;

use futures::future::join_all;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use crate::harness::{Server, failure, rows, sqlstate};

const LAYOUTS: [&str; 3] = [
    ", PRIMARY KEY (day, id)) PARTITION BY RANGE (day)",
    ", PRIMARY KEY (day, id)) WITH (order_by = 'tag, n')",
    ", PRIMARY KEY (day, id)) PARTITION BY RANGE (day) WITH (cluster_by = 'tag')",
];
const TAGS: [Option<&str>; 4] = [None, Some("a"), Some("b"), Some("too long to be held inline")];
const DAYS: i64 = 3;
const IDS: i64 = 12;
const TOTALS: &str =
    "SELECT tag, count(*) AS rows, sum(n) AS n, max(twice) AS twice FROM t GROUP BY 1";

/// A day and an id.
type Key = (i64, i64);
/// `n` and `tag`.
type Values = (i64, Option<&'static str>);
type Model = BTreeMap<Key, Values>;

fn date(day: i64) -> String {
    format!("2024-03-{:02}", day + 1)
}

fn listed(rows: &[(Key, Values)]) -> String {
    let row = |((day, id), (n, tag)): &(Key, Values)| {
        let tag = tag.map_or("NULL".into(), |tag| format!("'{tag}'"));
        format!("(date '{}', {id}, {n}, {tag}::text)", date(*day))
    };
    format!("VALUES {}", rows.iter().map(row).join(", "))
}

/// A statement, and either the table that it leaves and its count of rows, or its SQLSTATE.
struct Step(String, Result<(Model, usize), &'static str>);

struct Generator(StdRng);

impl Generator {
    fn below(&mut self, end: i64) -> i64 {
        self.0.random_range(0..end)
    }

    fn tag(&mut self) -> Option<&'static str> {
        TAGS[self.0.random_range(0..TAGS.len())]
    }

    /// Now and then with a key twice.
    fn rows(&mut self, most: i64) -> Vec<(Key, Values)> {
        let count = 1 + self.below(most);
        let row = |_| ((self.below(DAYS), self.below(IDS)), (self.below(20) - 5, self.tag()));
        let rows = (0..count).map(row).collect_vec();
        if self.below(5) == 0 { rows } else { rows.into_iter().unique_by(|row| row.0).collect() }
    }

    /// A condition, and the keys that meet it.
    fn condition(&mut self, model: &Model) -> (String, Vec<Key>) {
        let (k, kind) = (self.below(3), self.below(5));
        let sql = match kind {
            0 => format!("day = '{}'", date(k)),
            1 => format!("id % 3 = {k}"),
            2 => format!("twice > {}", k * 10),
            3 => "tag <> 'a'".into(),
            _ => "EXISTS (SELECT FROM t AS u WHERE u.id = t.id AND u.n < t.n)".into(),
        };
        let holds = |((day, id), (n, tag)): &(&Key, &Values)| match kind {
            0 => *day == k,
            1 => id % 3 == k,
            2 => n * 2 > k * 10,
            3 => tag.is_some_and(|tag| tag != "a"),
            _ => model.iter().any(|(key, values)| key.1 == *id && values.0 < *n),
        };
        (sql, model.iter().filter(holds).map(|(key, _)| *key).collect())
    }

    fn step(&mut self, old: &Model) -> Step {
        let (test, keys) = self.condition(old);
        let update = |set: &str, change: &dyn Fn(Key, Values) -> (Key, Values)| {
            let row = |(key, values): (&Key, &Values)| match keys.contains(key) {
                true => change(*key, *values),
                false => (*key, *values),
            };
            let new: Model = old.iter().map(row).collect();
            let outcome = if new.len() < old.len() { Err("23505") } else { Ok((new, keys.len())) };
            Step(format!("UPDATE t SET {set} WHERE {test}"), outcome)
        };
        match self.below(20) {
            0..=1 => update("n = n + id", &|key, (n, tag)| (key, (n + key.1, tag))),
            2 => update("tag = NULL", &|key, (n, _)| (key, (n, None))),
            3 => update("tag = 'b', n = -n", &|key, (n, _)| (key, (-n, Some("b")))),
            4 => update("day = '2024-03-02', id = id + 1", &|key, values| ((1, key.1 + 1), values)),
            5..=7 => {
                let mut new = old.clone();
                new.retain(|key, _| !keys.contains(key));
                Step(format!("DELETE FROM t WHERE {test}"), Ok((new, keys.len())))
            }
            8 => Step("TRUNCATE t".into(), Ok((Model::new(), 0))),
            9..=11 => insert(old, &self.rows(4)),
            12..=15 => upsert(old, &self.rows(12)),
            _ => merge(old, &self.rows(12), self.below(2) == 0),
        }
    }
}

fn insert(old: &Model, rows: &[(Key, Values)]) -> Step {
    let mut new = old.clone();
    let is_new = rows.iter().all(|(key, values)| new.insert(*key, *values).is_none());
    let outcome = if is_new { Ok((new, rows.len())) } else { Err("23505") };
    Step(format!("INSERT INTO t {}", listed(rows)), outcome)
}

fn upsert(old: &Model, rows: &[(Key, Values)]) -> Step {
    let mut new = old.clone();
    for (key, (n, tag)) in rows {
        new.entry(*key).or_insert((0, *tag)).0 += n;
    }
    let is_once = rows.iter().map(|row| row.0).all_unique();
    let action = "ON CONFLICT (day, id) DO UPDATE SET n = t.n + excluded.n";
    let outcome = if is_once { Ok((new, rows.len())) } else { Err("21000") };
    Step(format!("INSERT INTO t {} {action}", listed(rows)), outcome)
}

fn merge(old: &Model, rows: &[(Key, Values)], touches_the_rest: bool) -> Step {
    let mut sql = format!(
        "MERGE INTO t USING ({}) AS s (day, id, n, tag) ON t.day = s.day AND t.id = s.id
         WHEN MATCHED AND s.n < 0 THEN DELETE
         WHEN MATCHED AND s.n > 3 THEN UPDATE SET n = t.n + s.n, tag = s.tag
         WHEN NOT MATCHED THEN INSERT VALUES (day, id, n, tag)",
        listed(rows)
    );
    let (mut new, mut acted) = (old.clone(), Vec::new());
    for &(key, (n, tag)) in rows {
        match old.get(&key) {
            Some(_) if n < 0 => new.remove(&key),
            Some(was) if n > 3 => new.insert(key, (was.0 + n, tag)),
            Some(_) => continue,
            None => new.insert(key, (n, tag)),
        };
        acted.push(key);
    }
    if touches_the_rest {
        sql += " WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = t.n - 1";
        for (key, (n, tag)) in old.iter().filter(|(key, _)| rows.iter().all(|row| row.0 != **key)) {
            new.insert(*key, (n - 1, *tag));
            acted.push(*key);
        }
    }
    let outcome = match acted.iter().duplicates().map(|key| old.contains_key(key)).max() {
        Some(true) => Err("21000"),
        Some(false) => Err("23505"),
        None => Ok((new, acted.len())),
    };
    Step(sql, outcome)
}

async fn check(client: &Client, model: &Model, context: &str) {
    let text = |tag: Option<&'static str>| tag.unwrap_or("NULL");
    let all = model
        .iter()
        .map(|((day, id), (n, tag))| format!("{}|{id}|{n}|{}|{}", date(*day), text(*tag), n * 2));
    let groups = model.values().map(|(n, tag)| (text(*tag), *n)).into_group_map();
    let totals = groups.iter().map(|(tag, ns)| {
        format!("{tag}|{}|{}|{}", ns.len(), ns.iter().sum::<i64>(), ns.iter().max().unwrap() * 2)
    });
    let (all, totals) = (all.sorted().collect_vec(), totals.sorted().collect_vec());
    let uncached = format!("SET skein.result_cache = off; {TOTALS}; RESET skein.result_cache");
    for (sql, expected) in [
        ("SELECT * FROM t", &all),
        ("SELECT * FROM totals", &totals),
        (TOTALS, &totals),
        (&uncached, &totals),
    ] {
        let found = rows(client, sql).await.into_iter().sorted().collect_vec();
        assert_eq!(found, *expected, "{sql}, {context}");
    }
}

#[tokio::test]
async fn every_answer_follows_every_change() {
    let mut server = Server::start();
    let mut client = server.connect().await;
    let seeds = std::env::var("SKEIN_TEST_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let create = format!(
            "DROP TABLE IF EXISTS t CASCADE;
             CREATE TABLE t (day date, id int, n bigint, tag text,
                 twice bigint GENERATED ALWAYS AS (n * 2) STORED {};
             CREATE MATERIALIZED VIEW totals AS {TOTALS}",
            LAYOUTS[seed as usize % LAYOUTS.len()]
        );
        rows(&client, &create).await;
        let mut generator = Generator(StdRng::seed_from_u64(seed));
        // While a transaction is open, what the table held before it.
        let (mut model, mut committed) = (Model::new(), None);
        for number in 0..32 {
            let context = format!("seed {seed}, step {number}");
            match (generator.below(20), committed.is_some()) {
                (0, _) => {
                    server.restart();
                    client = server.connect().await;
                    model = committed.take().unwrap_or(model);
                }
                (1..=2, _) => drop(rows(&server.connect().await, "VACUUM t").await),
                (3..=5, false) => {
                    rows(&client, "BEGIN").await;
                    committed = Some(model.clone());
                }
                (3..=4, true) => {
                    rows(&client, "ROLLBACK").await;
                    model = committed.take().unwrap();
                }
                (5..=6, true) => {
                    rows(&client, "COMMIT").await;
                    committed = None;
                }
                (_, is_open) => match generator.step(&model) {
                    Step(sql, Ok((new, count))) => {
                        let done = client.execute(&sql, &[]).await;
                        let done =
                            done.unwrap_or_else(|error| panic!("{context}: {sql}: {error:?}"));
                        assert_eq!(done, count as u64, "{context}: {sql}");
                        model = new;
                    }
                    Step(sql, Err(state)) if is_open => {
                        let sql = format!("SAVEPOINT s; {sql}");
                        assert_eq!(failure(&client, &sql).await, state, "{context}: {sql}");
                        rows(&client, "ROLLBACK TO s").await;
                    }
                    Step(sql, Err(state)) => {
                        assert_eq!(failure(&client, &sql).await, state, "{context}: {sql}");
                    }
                },
            }
            check(&client, &model, &context).await;
        }
    }
}

/// Each transaction adds 1 to a counter, which it makes if need be. So in any serial order the
/// counters are distinct, and add up to the number of transactions that succeeded.
#[tokio::test]
async fn concurrent_writers_end_in_a_serial_outcome_or_40001() {
    let server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.05"));
    let second = server.beside();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (id int, n int)").await;
    let writers = [&server, &server, &second, &second].into_iter().zip(0..);
    let counted = join_all(writers.map(async |(server, seed)| {
        let (client, mut generator) =
            (server.connect().await, Generator(StdRng::seed_from_u64(seed)));
        let mut counted = Vec::new();
        for round in 0..12 {
            let id = round - generator.below(2);
            let add = format!(
                "MERGE INTO t USING (VALUES ({id})) AS s (id) ON t.id = s.id
                 WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (id, 1)"
            );
            let sql = if seed % 2 == 0 { add } else { format!("BEGIN; {add}; COMMIT") };
            match client.batch_execute(&sql).await {
                Ok(()) => counted.push(id),
                lost => {
                    assert_eq!(sqlstate(lost), "40001", "{sql}");
                    rows(&client, "ROLLBACK").await;
                }
            }
        }
        counted
    }))
    .await;
    let counts = counted.concat().into_iter().counts().into_iter().sorted();
    let expected = counts.map(|(id, n)| format!("{id}|{n}")).collect_vec();
    assert!(!expected.is_empty());
    assert_eq!(rows(&client, "SELECT * FROM t ORDER BY id").await, expected);
}

#[tokio::test]
async fn compaction_never_fails_a_lone_writer() {
    let server = Server::start();
    let (writer, janitor) = (server.connect().await, server.connect().await);
    rows(&writer, "CREATE TABLE t (id int PRIMARY KEY, n int)").await;
    let write = async {
        for id in 0..24 {
            rows(&writer, &format!("INSERT INTO t VALUES ({id}, 0)")).await;
            let update = "UPDATE t SET n = n + 1";
            let begin = ["", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"][id % 3];
            for sql in [begin, "SELECT count(*) FROM t", update, "SELECT max(n) FROM t", "COMMIT"] {
                rows(&writer, sql).await;
            }
        }
    };
    let compact = async {
        loop {
            rows(&janitor, "VACUUM t").await;
        }
    };
    tokio::select! { () = write => {}, () = compact => {} }
    let segments = "(SELECT count(*) < 24 FROM skein.segments)";
    assert_eq!(rows(&writer, &format!("SELECT sum(n), {segments} FROM t")).await, ["300|t"]);
}
