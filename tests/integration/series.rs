//! Series answers do not depend on how their points were stored, nor on how they were asked for.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use crate::harness::{Server, rows};

const MIDNIGHT: i64 = 1_772_409_600;
const DAY: i64 = 86_400;

/// A time shift that every bucket length below divides, and that moves each midnight to another
/// position in the series.
const SHIFT: i64 = 7 * 3600;

/// Host, second and value.
type Point = (u8, i64, i64);

async fn insert(client: &Client, metric: &str, points: &[Point], shift: i64) {
    let row = |&(host, second, value): &Point| {
        let tags = format!(r#"{{"host": "h{host}", "dc": "d{}"}}"#, host % 2);
        format!("(to_timestamp({}), '{metric}', '{tags}', {value})", MIDNIGHT + second + shift)
    };
    rows(client, &format!("INSERT INTO metrics VALUES {}", points.iter().map(row).join(", ")))
        .await;
}

fn expression(random: &mut StdRng) -> String {
    let mut pick = |choices: &[&'static str]| *choices.choose(random).unwrap();
    let aggregators =
        ["sum", "avg", "min", "mimmax", "dev", "count", "first", "last", "zimsum", "p75", "mult"];
    let fill = pick(&["", "", "-zero", "-null"]);
    let downsample = match pick(&["", "7m", "1h", "7h", "7h", "0all"]) {
        "" => String::new(),
        interval => format!("{interval}-{}{fill}:", pick(&aggregators[..10])),
    };
    let (rate, filters) =
        (pick(&["", "", "rate:", "rate{counter,100}:"]), pick(&["", "{dc=*}", "{host=h1|h2}"]));
    let query = format!("{}:{downsample}{rate}METRIC{filters}", pick(&aggregators));
    pick(&["Q", "Q", "movingAverage(Q, 3)", "difference(sum(Q), sum(timeShift(Q, 14h)))"])
        .replace('Q', &query)
}

async fn answer(
    client: &Client,
    expression: &str,
    range: [i64; 2],
    shift: i64,
) -> Vec<(String, Option<f64>)> {
    let [since, until] = range.map(|second| MIDNIGHT + second + shift);
    let sql = format!(
        "SELECT extract(epoch FROM time)::bigint - {shift}, tags, value \
         FROM series('{expression}', to_timestamp({since}), to_timestamp({until}))"
    );
    let split =
        |row: &String| row.rsplit_once('|').map(|(key, value)| (key.into(), value.parse().ok()));
    rows(client, &sql).await.iter().filter_map(split).collect()
}

fn assert_same(found: &[(String, Option<f64>)], expected: &[(String, Option<f64>)], query: &str) {
    assert_eq!(found.len(), expected.len(), "{query}");
    for (found, expected) in found.iter().zip(expected) {
        let close = match (found.1, expected.1) {
            (Some(a), Some(b)) => (a - b).abs() <= 1e-9 * b.abs().max(1.0),
            (a, b) => a == b,
        };
        assert!(found.0 == expected.0 && close, "{query}: {found:?}, not {expected:?}");
    }
}

#[tokio::test]
async fn a_narrow_range_shows_the_values_of_a_wide_one() {
    let server = Server::start();
    let client = server.connect().await;
    let mut random = StdRng::seed_from_u64(5);
    let mut points = Vec::new();
    for host in 0..4 {
        let mut second = -DAY;
        while second < 2 * DAY {
            points.push((host, second, random.random_range(0..100)));
            second += random.random_range(1..=3600);
        }
    }
    insert(&client, "m", &points, 0).await;

    let mut compared = 0;
    for _ in 0..120 {
        let expression = expression(&mut random).replace("METRIC", "m");
        // These two are defined by the range.
        if expression.contains("0all") || expression.contains("movingAverage") {
            continue;
        }
        let since = random.random_range(DAY / 4..DAY / 2);
        let range = [since, since + [600, 7200, DAY / 2].choose(&mut random).unwrap()];
        let mut wide = answer(&client, &expression, [-DAY / 2, 3 * DAY / 2], 0).await;
        wide.retain(|(key, _)| {
            let time: i64 = key.split('|').next().unwrap().parse().unwrap();
            (range[0]..=range[1]).contains(&(time - MIDNIGHT))
        });
        let narrow = answer(&client, &expression, range, 0).await;
        assert_same(&narrow, &wide, &format!("{expression} over {range:?}"));
        compared += narrow.len();
    }
    assert!(compared > 500, "only {compared} points were compared");
}

#[tokio::test]
async fn other_segments_days_and_arrival_orders_give_the_same_answer() {
    let server = Server::start();
    let (cached, uncached) = (server.connect().await, server.connect().await);
    rows(&uncached, "SET skein.result_cache = off").await;
    let mut random = StdRng::seed_from_u64(4);
    let mut compared = 0;

    // The third day has no points at all.
    let mut point = || {
        let second =
            [0, 1, 3].choose(&mut random).unwrap() * DAY + random.random_range(0..DAY / 600) * 600;
        (random.random_range(0..4), second, random.random_range(0..100))
    };
    let mut arrivals: Vec<Point> = (0..400).map(|_| point()).collect();
    arrivals.shuffle(&mut random);
    let queries: Vec<_> = (0..30)
        .map(|_| {
            (
                expression(&mut random),
                [random.random_range(-DAY..DAY), random.random_range(2 * DAY..5 * DAY)],
            )
        })
        .collect();

    // Late points, some of which replace others, arrive while the cache holds the earlier ones.
    let mut latest = BTreeMap::new();
    for (stage, arrived) in arrivals.chunks(200).enumerate() {
        for batch in arrived.chunks(45) {
            insert(&cached, "pieces", batch, SHIFT).await;
        }
        latest.extend(arrived.iter().map(|&(host, second, value)| ((host, second), value)));
        let whole = latest.iter().map(|(&(host, second), &value)| (host, second, value));
        insert(&cached, &format!("whole{stage}"), &whole.collect_vec(), 0).await;

        for (expression, range) in &queries {
            let expected = answer(
                &uncached,
                &expression.replace("METRIC", &format!("whole{stage}")),
                *range,
                0,
            )
            .await;
            let found =
                answer(&cached, &expression.replace("METRIC", "pieces"), *range, SHIFT).await;
            assert_same(&found, &expected, &format!("{expression} over {range:?}"));
            compared += found.len();
        }
    }
    assert!(compared > 2000, "only {compared} points were compared");
}

#[tokio::test]
async fn a_prepared_statement_takes_new_parameters_and_a_new_now() {
    let server = Server::start();
    let client = server.connect().await;
    insert(&client, "m", &[(0, 0, 1), (0, 60, 3), (1, 0, 10), (1, 60, 30)], 0).await;
    let sql =
        "SELECT value FROM highest_max(scale(moving_average(series($1, $2, $3), $4), $5), $6)";
    let statement = client.prepare(sql).await.unwrap();
    let at = |second| DateTime::<Utc>::from_timestamp(MIDNIGHT + second, 0).unwrap();
    for (until, window, expected) in [(60, 2_i64, 40.0), (59, 1, 20.0)] {
        let row = client
            .query_one(&statement, &[&"sum:m{host=*}", &at(0), &at(until), &window, &2.0, &1_i64])
            .await;
        assert_eq!(row.unwrap().get::<_, f64>(0), expected);
    }

    rows(
        &client,
        "CREATE VIEW recent AS SELECT * FROM series('sum:live', now() - interval '1 hour', now())",
    )
    .await;
    let statement = client.prepare("SELECT count(*) FROM recent").await.unwrap();
    for expected in 1..=2_i64 {
        rows(&client, "INSERT INTO metrics VALUES (now(), 'live', '{}', 1)").await;
        assert_eq!(client.query_one(&statement, &[]).await.unwrap().get::<_, i64>(0), expected);
    }
}

#[tokio::test]
async fn many_rows_stay_in_order_through_a_filter() {
    let server = Server::start();
    let client = server.connect().await;
    insert(&client, "m", &[(0, 0, 1)], 0).await;
    let query = format!(
        "SELECT extract(epoch FROM time)::bigint - {MIDNIGHT} \
         FROM series('sum:1s-sum-zero:m', {MIDNIGHT}, {MIDNIGHT} + 30000) WHERE value >= 0"
    );
    assert!(rows(&client, &query).await.into_iter().eq((0..=30_000).map(|n| n.to_string())));
    // Losing the order is a matter of chance; a plan that could lose it is not.
    let plan = rows(&client, &format!("EXPLAIN {query}")).await.join("\n");
    assert!(!plan.contains("RoundRobin"), "{plan}");
}

#[tokio::test]
async fn every_example_in_the_manual_gives_the_rows_that_it_shows() {
    let server = Server::start();
    let client = server.connect().await;
    let blocks = include_str!("../../docs/series.md").split("```sql\n").skip(1);
    for block in blocks.map(|rest| rest.split("```").next().unwrap()) {
        for example in block.split("\n\n") {
            let shown = example.lines().filter_map(|line| line.strip_prefix("--> "));
            let found = rows(&client, example).await.into_iter().map(|row| row.replace('|', " | "));
            assert_eq!(found.collect_vec(), shown.collect_vec(), "{example}");
        }
    }
}
