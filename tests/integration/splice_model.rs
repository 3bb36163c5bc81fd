//! Spliced answers against plain DataFusion over the same rows in memory, while rows keep arriving.

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::SessionContext;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{Server, rows};

const COLUMNS: &str = "ts timestamp, visit bigint, step bigint, page text, amount bigint";
const LAYOUTS: [&str; 4] = [
    "",
    "WITH (order_by = 'page, ts')",
    "WITH (cluster_by = 'visit', order_by = 'step')",
    "WITH (cluster_by = 'visit, page', order_by = 'ts, step')",
];
const HOUR: i64 = 3600;
const SPAN: i64 = 5 * 24 * HOUR;

const KEYS: &[&str] =
    &["page", "upper(page)", "ts::date", "extract(hour FROM ts)::int", "visit % 3", "amount > 5"];
const MEASURES: &[&str] = &[
    "count(*)",
    "count(page)",
    "sum(amount)",
    "min(page)",
    "max(amount + visit)",
    "count(DISTINCT visit)",
    "count(DISTINCT page)",
    "sum(amount) FILTER (WHERE page = 'a')",
    "count(amount) FILTER (WHERE page > 'b')",
];
const CONDITIONS: &[&str] = &[
    "true",
    "page IS NOT NULL",
    "page IN ('a', 'c')",
    "page <> 'b'",
    "amount >= 3",
    "(amount IS NULL OR page LIKE 'a%')",
    "visit < 40",
    "visit > amount",
];

struct Generator {
    random: StdRng,
    steps: i64,
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    /// Often on an hour or beside one, since that is where slices are cut.
    fn near(&mut self, seconds: i64) -> String {
        let seconds = match self.random.random_range(0..3) {
            0 => seconds / HOUR * HOUR + self.random.random_range(-1..=1),
            _ => seconds,
        };
        let at = chrono::DateTime::from_timestamp(1_709_251_200 + seconds, 0).unwrap();
        format!("timestamp '{}'", at.naive_utc())
    }

    /// A visit has a time of its own, so its rows cross some edges and arrive in any order.
    fn row(&mut self, visits: i64) -> String {
        let visit = self.random.random_range(visits..visits + 60);
        let length = [600, 2 * HOUR, 30 * HOUR][visit as usize % 3];
        let seconds = visit % 60 * SPAN / 60 + self.random.random_range(0..length);
        let visit = if visit == 7 { "NULL".into() } else { visit.to_string() };
        // Distinct, so that a window's order has no ties, and unrelated to the order of arrival.
        self.steps += 1;
        let step = self.steps * 7919 % 100_003;
        let page = self.pick(&["'a'", "'b'", "'c'", "'a page too long to be held inline'", "NULL"]);
        let amount = self.pick(&["1", "3", "8", "-2", "NULL", "NULL"]);
        format!("({}, {visit}, {step}, {page}, {amount})", self.near(seconds))
    }

    /// Some visits of each round are new and some go on from earlier ones.
    fn insert(&mut self, round: i64) -> String {
        let rows = *[1, 5, 200, 200].choose(&mut self.random).unwrap();
        format!("INSERT INTO t VALUES {}", (0..rows).map(|_| self.row(round * 40)).join(", "))
    }

    fn range(&mut self, start: i64, end: i64) -> String {
        let (start, end) = (self.near(start), self.near(end));
        match self.random.random_range(0..8) {
            0 => format!("ts > {start}"),
            1 => format!("ts BETWEEN {start} AND {end}"),
            2 => format!("(ts < {start} OR ts >= {end})"),
            3 => "true".into(),
            _ => format!("ts >= {start} AND ts < {end}"),
        }
    }

    /// A query with `{range}` where its times go.
    fn query(&mut self, shape: i64) -> String {
        let rows = format!("t WHERE {{range}} AND {}", self.pick(CONDITIONS));
        let (key, other, measure) = (self.pick(KEYS), self.pick(KEYS), self.pick(MEASURES));
        match shape % 7 {
            0 => format!("SELECT {measure} AS a, {} AS b FROM {rows}", self.pick(MEASURES)),
            1 => format!("SELECT {key}, {measure} FROM {rows} GROUP BY 1"),
            2 => format!(
                "SELECT {key} AS a, {other} AS b, {measure}, avg(step) > 50000 FROM {rows} GROUP BY 1, 2"
            ),
            3 => format!(
                "SELECT k, {} FROM (SELECT DISTINCT {}, {key} AS k FROM {rows}) v GROUP BY 1",
                self.pick(&["count(*)", "count(*)", "sum(visit)"]),
                self.pick(&["visit", "visit, page"]),
            ),
            4 => format!(
                "SELECT m, count(*), sum(n) FROM (SELECT {measure} AS m, count(step) AS n FROM {rows} \
                 GROUP BY {}) v WHERE n > 1 GROUP BY 1",
                self.pick(&["visit", "visit, page", "ts::date, page"]),
            ),
            5 => format!(
                "SELECT page, w, count(*) FROM (SELECT page, {} OVER (PARTITION BY {} ORDER BY {}) AS w \
                 FROM {rows}) v GROUP BY 1, 2",
                self.pick(&["lag(page)", "lead(amount)", "lag(page, 2)", "row_number()"]),
                self.pick(&["visit", "visit, page"]),
                self.pick(&["step", "ts, step"]),
            ),
            _ => format!(
                "SELECT {key}, {measure} FROM {rows} AND page IN (SELECT page FROM \
                 (SELECT page, count(*) FROM t WHERE {{range}} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2) v) GROUP BY 1"
            ),
        }
    }
}

/// Sorted rows of values, spelled as the wire spells them.
async fn expected(model: &SessionContext, sql: &str) -> Vec<String> {
    let mut rows = Vec::new();
    for batch in model.sql(sql).await.unwrap().collect().await.unwrap() {
        let options = FormatOptions::new().with_null("NULL");
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap());
        let columns = columns.collect_vec();
        let text = |row| columns.iter().map(|column| column.value(row)).join("|");
        rows.extend(
            (0..batch.num_rows()).map(|row| text(row).replace("true", "t").replace("false", "f")),
        );
    }
    rows.into_iter().sorted().collect()
}

#[tokio::test]
async fn answers_equal_plain_datafusion_whatever_is_cached() {
    let server = Server::start();
    let (cached, uncached) = (server.connect().await, server.connect().await);
    rows(&uncached, "SET skein.result_cache = off").await;
    let seeds = std::env::var("SKEIN_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut generator = Generator { random: StdRng::seed_from_u64(seed), steps: 0 };
        let layout = LAYOUTS[seed as usize % LAYOUTS.len()];
        rows(&cached, &format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (ts) {layout}")).await;
        let model = SessionContext::new();
        expected(&model, &format!("CREATE TABLE t ({COLUMNS})")).await;

        // Few queries and ranges, asked often, so that kept slices are met again.
        let queries = (0..7).map(|shape| generator.query(shape)).collect_vec();
        for round in 0..5 {
            let insert = generator.insert(round);
            rows(&cached, &insert).await;
            expected(&model, &insert).await;
            for (query, at) in queries.iter().zip(0..) {
                let start = at * 7 * HOUR + round * 1261;
                let end = start + [2, 24, 80][(at as usize + seed as usize) % 3] * HOUR;
                let sql = query.replace("{range}", &generator.range(start, end));
                let expected = expected(&model, &sql).await;
                // The last is a new statement, and so is answered from slices and not whole.
                for (client, sql) in
                    [(&cached, &sql), (&uncached, &sql), (&cached, &format!("({sql})"))]
                {
                    let found = rows(client, sql).await.into_iter().sorted().collect_vec();
                    assert_eq!(found, expected, "seed {seed}, round {round}: {sql}");
                }
            }
        }
    }
    let hits =
        rows(&cached, "SELECT kind FROM skein.cache WHERE hits > 0 AND kind IN ('run', 'slice')")
            .await;
    assert_eq!(hits.len(), 2);
}
