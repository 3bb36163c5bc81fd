//! PromQL's cached steps against the same query with the cache off.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use crate::harness::{Server, rows};

/// Half an hour before a midnight.
const T: i64 = 1_772_494_200;

const QUERIES: [&str; 9] = [
    "m",
    "sum by (group) (rate(m[2m]))",
    "topk(2, max_over_time(m[5m] offset 3m))",
    "m - m offset -2m",
    "sum(m) / on () sum(other @ 1772494500)",
    "max_over_time(sum(irate(m[1m]))[6m:45s])",
    "absent(other{host=\"1\"}) or count_values(\"v\", m % 3)",
    "m unless m @ end()",
    "timestamp({__name__=~\"m|none\"}) and on (host) other",
];

fn range(query: &str, start: i64, steps: i64) -> String {
    format!("SELECT * FROM promql('{query}', {start}, {}, '1m')", start + 60 * steps)
}

fn insert(metric: &str, since: i64, count: i64, hosts: &str, value: &str) -> String {
    format!(
        "INSERT INTO metrics SELECT to_timestamp({since} + 15 * n), '{metric}', \
         jsonb_build_object('host', host::text, 'group', (host % 2)::text), {value} \
         FROM generate_series(0, {count} - 1) AS n, generate_series({hosts}) AS host"
    )
}

/// How many steps come from the cache, and how many are computed.
async fn steps(client: &Client, query: &str) -> [usize; 2] {
    let plan = rows(client, &format!("EXPLAIN {query}")).await.join(" ");
    ["steps_cached=", "steps_computed="].map(|name| {
        let digits = plan.split_once(name).unwrap().1.chars().take_while(char::is_ascii_digit);
        String::from_iter(digits).parse().unwrap()
    })
}

#[tokio::test]
async fn a_cached_range_equals_an_uncached_one_as_points_come_and_go() {
    let server = Server::start();
    let (cached, uncached) = (server.connect().await, server.connect().await);
    rows(&uncached, "SET skein.result_cache = off").await;
    for part in 0..8 {
        rows(&cached, &insert("m", T + 450 * part, 30, "0, 3", "n * host")).await;
    }
    let (mut random, mut start, mut reused) = (StdRng::seed_from_u64(20), T + 300, 0);
    for _ in 0..40 {
        let (time, host) = (T + 5 * random.random_range(0..700), random.random_range(0..5));
        let (hosts, metric) =
            (format!("{host}, {host}"), ["m", "m", "other"].choose(&mut random).unwrap());
        let change = match random.random_range(0..12) {
            0..3 => insert(metric, time, 3, &hosts, &random.random_range(0..99).to_string()),
            3..5 => insert("m", time / 15 * 15, 2, &hosts, "-1"),
            5..7 => insert(metric, time, 1, &hosts, "NULL::float8"),
            7..9 => format!(
                "DELETE FROM metrics WHERE tags->>'host' = '{host}' \
                 AND ts BETWEEN to_timestamp({time}) AND to_timestamp({time} + 200)"
            ),
            9 => "VACUUM metrics".into(),
            _ => "SELECT 1".into(),
        };
        rows(&uncached, &change).await;
        start += 60 * random.random_range(-1..3);
        for query in QUERIES.map(|query| range(query, start, 25)) {
            reused += steps(&cached, &query).await[0];
            assert_eq!(
                rows(&cached, &query).await,
                rows(&uncached, &query).await,
                "{query} after {change}"
            );
        }
    }
    assert!(reused > 40 * QUERIES.len() * 8, "only {reused} steps came from the cache");
}

#[tokio::test]
async fn a_range_that_slides_computes_only_new_steps_and_those_of_late_points() {
    let server = Server::start_with(|serve| serve.args(["--upkeep-interval", "0"]));
    let client = server.connect().await;
    rows(&client, &insert("m", T, 240, "0, 3", "n")).await;
    let [first, next] = [T, T + 60].map(|start| range("sum(rate(m[2m]))", start, 49));
    assert_eq!(steps(&client, &first).await, [0, 50]);
    rows(&client, &first).await;
    assert_eq!(steps(&client, &next).await, [49, 1]);
    rows(&client, &insert("other", T, 100, "0, 0", "1")).await;
    rows(&client, &insert("m", T + 601, 1, "0, 0", "1")).await;
    assert_eq!(steps(&client, &next).await, [47, 3]);
}
