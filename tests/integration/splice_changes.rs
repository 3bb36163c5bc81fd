//! Every kind of spliced plan, cached and uncached, against the same query run row by row, while
//! ranges move, rows come late or go, and joined tables change.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use crate::harness::{Server, rows};
use crate::splice::counted;

const LAYOUTS: [&str; 3] =
    ["", "WITH (cluster_by = 'session', order_by = 'ts, step')", "WITH (order_by = 'page')"];
const HOUR: i64 = 3600;
const SPAN: i64 = 5 * 24 * HOUR;

/// A part of the plan that shows that the query is of its kind, and the query. `{t}` is the table,
/// `{range}` a condition on its times, and `{until}` the end of that.
#[rustfmt::skip]
const QUERIES: &[(&str, &str)] = &[
    ("key=visitor", "SELECT count(DISTINCT visitor), count(DISTINCT session), count(*) FILTER (WHERE page = 'a') FROM {t} WHERE {range}"),
    ("key=visitor", "SELECT page, count(DISTINCT visitor), sum(amount), max(score) FROM {t} WHERE {range} GROUP BY 1"),
    ("key=visitor", "SELECT score, page, count(DISTINCT visitor) FILTER (WHERE amount > 2), count(DISTINCT score) FROM {t} WHERE {range} GROUP BY 1, 2"),
    ("within days", "SELECT ts::date, count(DISTINCT visitor) FROM {t} WHERE {range} GROUP BY 1"),
    ("key=visitor", "SELECT page, count(*), max(n), min(total), sum(total) FROM (SELECT visitor, page, count(*) AS n, sum(amount) AS total FROM {t} WHERE {range} GROUP BY 1, 2) v GROUP BY 1"),
    ("key=visitor", "SELECT best + 0, count(*), bool_or(n > 3) FROM (SELECT max(score) AS best, count(*) AS n FROM {t} WHERE {range} GROUP BY visitor) v GROUP BY 1"),
    ("key=visitor", "SELECT sum(total) + 0, percentile_disc(0.5) WITHIN GROUP (ORDER BY n) FROM (SELECT sum(nullif(score, 'NaN')) AS total, count(*) AS n FROM {t} WHERE {range} GROUP BY visitor) v"),
    ("key=visitor", "SELECT page, avg(total), percentile_cont(ARRAY[0, 0.4, 1]) WITHIN GROUP (ORDER BY total), percentile_disc(0.7) WITHIN GROUP (ORDER BY best) + 0 FROM (SELECT visitor, page, sum(amount) AS total, max(score) AS best FROM {t} WHERE {range} GROUP BY 1, 2) v GROUP BY 1"),
    ("key=visitor", "SELECT count(*) FILTER (WHERE recent > 0 AND older = 0), count(*) FROM (SELECT count(*) FILTER (WHERE ts >= {until} - interval '1 day') AS recent, count(*) FILTER (WHERE ts < {until} - interval '1 day') AS older FROM {t} WHERE {range} GROUP BY visitor) v"),
    ("SpliceByKey|key groups", "SELECT page, count(*) FROM (SELECT page, row_number() OVER (PARTITION BY session ORDER BY ts, step) AS n FROM {t} WHERE {range}) s WHERE n = 1 GROUP BY 1"),
    ("SpliceByKey|key groups", "SELECT a, z, count(*) FROM (SELECT (array_agg(page ORDER BY step DESC))[1] AS a, last(amount, ts) AS z FROM {t} WHERE {range} GROUP BY session) s GROUP BY 1, 2"),
    ("key=visitor", "SELECT page, count(*) FROM (SELECT DISTINCT ON (visitor) page FROM {t} WHERE {range} ORDER BY visitor, score DESC, step) v GROUP BY 1"),
    ("key=visitor", "SELECT r, d, count(*), sum(s) FROM (SELECT rank() OVER w AS r, dense_rank() OVER w AS d, sum(amount::int) OVER w AS s FROM {t} WHERE {range} WINDOW w AS (PARTITION BY visitor ORDER BY score DESC)) v GROUP BY 1, 2"),
    ("key=visitor", "SELECT f, n, count(*), count(l) FROM (SELECT first_value(page) OVER w AS f, count(amount) OVER w AS n, lead(score, 2) OVER w AS l, min(ts) OVER (PARTITION BY visitor) = ts AS is_first FROM {t} WHERE {range} WINDOW w AS (PARTITION BY visitor ORDER BY step)) v WHERE NOT is_first GROUP BY 1, 2"),
    ("key=visitor", "WITH days AS (SELECT DISTINCT visitor, ts::date AS day FROM {t} WHERE {range}) SELECT began, day, count(*) FROM days JOIN (SELECT visitor, min(day) AS began FROM days GROUP BY 1) f USING (visitor) GROUP BY 1, 2"),
    ("key=visitor", "SELECT page, count(*) FROM {t} WHERE {range} AND EXISTS (SELECT FROM (SELECT * FROM {t} WHERE {range} AND amount = 8) o WHERE o.visitor = t.visitor) GROUP BY 1"),
    ("key=visitor", "SELECT page, count(*) FROM {t} WHERE {range} AND NOT EXISTS (SELECT FROM orders o WHERE o.buyer = t.visitor AND o.at < {until}) GROUP BY 1"),
    ("key=buyer", "SELECT page, count(*), sum(spent) FROM {t} LEFT JOIN (SELECT buyer, sum(total) AS spent FROM orders WHERE at < {until} GROUP BY 1) o ON buyer = visitor WHERE {range} GROUP BY 1"),
    ("joined to table=pages", "SELECT section, ts::date, count(*), sum(amount * weight), min(score) FROM {t} JOIN pages USING (page) WHERE {range} GROUP BY 1, 2"),
    ("joined to table=pages", "SELECT coalesce(s, 'none'), count(*) FROM (SELECT page AS p, coalesce(section, 'blank') AS s FROM pages WHERE weight > 1) p RIGHT JOIN {t} ON p = page WHERE {range} GROUP BY 1"),
    ("joined to table=pages", "SELECT section, count(DISTINCT visitor) FROM {t} LEFT JOIN pages USING (page) WHERE {range} GROUP BY 1"),
    ("table=tags", "SELECT tag, count(*) FROM {t} JOIN tags ON tags.page = t.page AND amount >= length(tag) WHERE {range} GROUP BY 1"),
    ("SpliceExec", "SELECT page, score, grouping(page, score), count(*), avg(amount), count(DISTINCT session), max(score) FROM {t} WHERE {range} GROUP BY CUBE (1, 2)"),
    ("SpliceExec", "SELECT page, percentile_cont(ARRAY[0, 0.3, 1]) WITHIN GROUP (ORDER BY amount), percentile_disc(0.9) WITHIN GROUP (ORDER BY score DESC) + 0 FROM {t} WHERE {range} GROUP BY ROLLUP (1)"),
    ("SpliceExec", "SELECT props->>'arm', props->'deep'->'n', count(*), sum((props#>>'{deep,n}')::int) FROM {t} WHERE {range} AND props->>'arm' IS DISTINCT FROM 'z' GROUP BY 1, 2"),
    ("SpliceExec", "SELECT CASE WHEN ts > {until} - interval '7 hours' THEN page END, count(*) FILTER (WHERE {until} - interval '2 days' >= ts), min(score) FROM {t} WHERE {range} GROUP BY 1"),
    ("SpliceExec", "SELECT date_trunc('hour', ts AT TIME ZONE 'Asia/Kathmandu'), floor(extract(epoch FROM ts) / 300), to_char(ts, 'MI'), count(*) FROM {t} WHERE {range} GROUP BY 1, 2, 3"),
    ("first 7 by", "SELECT ts, step, page FROM {t} WHERE {range} AND page <> 'b' ORDER BY ts DESC, step LIMIT 7"),
    ("first 45 by", "SELECT score, step FROM {t} WHERE {range} ORDER BY score DESC NULLS LAST, step LIMIT 40 OFFSET 5"),
    ("first 11 by", "SELECT amount * 1.5 - step, step FROM {t} WHERE {range} AND score <> 0 ORDER BY 1 NULLS LAST, 2 LIMIT 11"),
    ("first 9 by", "SELECT visitor, step FROM {t} WHERE {range} ORDER BY visitor NULLS FIRST, step LIMIT 9"),
];

struct Generator {
    random: StdRng,
    steps: i64,
}

fn time(seconds: i64) -> String {
    format!(
        "timestamptz '{}'",
        chrono::DateTime::from_timestamp(1_709_251_200 + seconds, 0).unwrap()
    )
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn visitor(&mut self) -> String {
        Some(self.random.random_range(0..70))
            .filter(|&id| id > 1)
            .map_or("NULL".into(), |id| id.to_string())
    }

    fn row(&mut self) -> String {
        let session = self.random.random_range(0..120);
        let seconds = session * SPAN / 120
            + self.random.random_range(0..[600, 9 * HOUR][session as usize % 2]);
        // Distinct, so that a window's order has no ties, and unrelated to the order of arrival.
        self.steps += 1;
        let step = self.steps * 7919 % 100_003;
        let page = self.pick(&["'a'", "'b'", "'c'", "'a page too long to be held inline'", "NULL"]);
        let amount = self.pick(&["1", "3", "8", "-2", "NULL", "NULL"]);
        let score = self.pick(&["'NaN'", "'-0'", "0", "1.5", "-2", "'Infinity'", "NULL"]);
        let props = self.pick(&[
            r#"'{"arm": "x", "deep": {"n": 2}}'"#,
            r#"'{"arm": "z"}'"#,
            r#"'{"deep": {"n": 5}}'"#,
            "'[1]'",
            "NULL",
        ]);
        let (ts, visitor) = (time(seconds), self.visitor());
        format!(
            "({ts}, {visitor}, 'the session {session}', {step}, {page}, {amount}, {score}, {props})"
        )
    }

    fn insert(&mut self, rows: usize) -> String {
        format!("INSERT INTO t VALUES {}", (0..rows).map(|_| self.row()).join(", "))
    }

    fn order(&mut self) -> String {
        let at = time(self.random.random_range(0..SPAN));
        format!(
            "INSERT INTO orders VALUES ({at}, {}, {})",
            self.visitor(),
            self.pick(&["5", "7", "NULL"])
        )
    }

    /// Late rows and a deletion in each round, and in turn what else can change.
    fn changes(&mut self, round: usize) -> Vec<String> {
        let other = [
            "UPDATE pages SET section = 'moved', weight = weight + 1 WHERE page = 'a'",
            "INSERT INTO tags VALUES ('a', 'twice')",
            "DELETE FROM pages WHERE page = 'b'; DELETE FROM tags WHERE tag = 'twice'",
            "VACUUM FULL t",
        ];
        let delete = format!("DELETE FROM t WHERE step % 31 = {}", self.random.random_range(0..31));
        let mut changes = vec![self.insert(12), delete, self.order()];
        changes.extend((round % 2 == 1).then(|| other[round / 2 % other.len()].into()));
        changes
    }
}

async fn sorted(client: &Client, sql: &str) -> Vec<String> {
    rows(client, sql).await.into_iter().sorted().collect()
}

#[tokio::test]
async fn every_kind_of_plan_follows_its_tables() {
    let server = Server::start();
    let (cached, uncached) = (server.connect().await, server.connect().await);
    rows(&uncached, "SET skein.result_cache = off").await;
    let seeds = std::env::var("SKEIN_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut generator = Generator { random: StdRng::seed_from_u64(seed), steps: 0 };
        let tables = format!(
            "DROP TABLE IF EXISTS t, orders, pages, tags;
             CREATE TABLE t (ts timestamptz, visitor bigint, session text, step bigint, page text, amount bigint,
                             score float8, props jsonb) PARTITION BY RANGE (ts) {};
             CREATE TABLE orders (at timestamptz, buyer bigint, total int) PARTITION BY RANGE (at);
             CREATE TABLE pages (page text PRIMARY KEY, section text, weight int);
             INSERT INTO pages VALUES ('a', 'one', 1), ('b', 'one', 2), ('c', NULL, 3), ('unseen', 'two', 4);
             CREATE TABLE tags (page text, tag text);
             INSERT INTO tags VALUES ('a', 'x'), ('c', 'long'), (NULL, 'none')",
            LAYOUTS[seed as usize % LAYOUTS.len()]
        );
        let orders = (0..20).map(|_| generator.order()).join(";");
        rows(&cached, &[tables, generator.insert(400), orders].join(";")).await;

        let (mut rows_updated, mut of_another_kind) = (0, Vec::new());
        for round in 0..8 {
            let (since, until) = (7 * HOUR + round as i64 * 5261, 95 * HOUR + round as i64 * 4000);
            let range = format!("ts >= {} AND ts < {}", time(since), time(until));
            for (kinds, query) in QUERIES {
                let query = query.replace("{range}", &range).replace("{until}", &time(until));
                // No fragment reaches through a limit.
                let expected =
                    sorted(&uncached, &query.replace("{t}", "(SELECT * FROM t LIMIT 9999) t"))
                        .await;
                let sql = query.replace("{t}", "t");
                if round == 1 {
                    let plan = rows(&cached, &format!("EXPLAIN ANALYZE {sql}")).await.join("\n");
                    if !kinds.split('|').any(|kind| plan.contains(kind)) {
                        of_another_kind.push(format!("{sql}\n{plan}"));
                    }
                    rows_updated += counted(&plan, "rows_updated");
                }
                for client in [&cached, &uncached] {
                    assert_eq!(
                        sorted(client, &sql).await,
                        expected,
                        "seed {seed}, round {round}: {sql}"
                    );
                }
            }
            for change in generator.changes(round) {
                rows(&cached, &change).await;
            }
        }
        assert!(of_another_kind.is_empty(), "{}", of_another_kind.join("\n\n"));
        assert!(rows_updated > 0);
    }
}

#[tokio::test]
async fn many_groups_are_probed_as_their_table_changes() {
    let server = Server::start();
    let client = server.connect().await;
    let mut generator = Generator { random: StdRng::seed_from_u64(0), steps: 0 };
    let fill = format!(
        "CREATE TABLE t (ts timestamptz, visitor bigint, session text, step bigint, page text, amount bigint,
                         score float8, props jsonb) PARTITION BY RANGE (ts);
         INSERT INTO t SELECT {} + n * interval '14 seconds', n * 7919 % 15013, '', n, 'a', nullif(n % 3, 0), n % 5
         FROM generate_series(1, 30000) n",
        time(0)
    );
    rows(&client, &[fill, generator.insert(400)].join(";")).await;
    for round in 0..4 {
        let query = format!(
            "SELECT visitor, page, count(*), sum(amount), max(score) + 0, percentile_disc(0.5) WITHIN GROUP (ORDER BY step)
             FROM {{t}} WHERE ts >= {} GROUP BY 1, 2",
            time(7 * HOUR + round * 5261)
        );
        let expected =
            sorted(&client, &query.replace("{t}", "(SELECT * FROM t LIMIT 99999) t")).await;
        let sql = query.replace("{t}", "t");
        rows(&client, &format!("EXPLAIN ANALYZE {sql}")).await;
        assert!(
            rows(&client, &format!("EXPLAIN {sql}")).await.concat().contains("SpliceProbeExec")
        );
        assert!(sorted(&client, &sql).await == expected, "round {round}");
        let delete = format!("DELETE FROM t WHERE step % 31 = {round}");
        rows(&client, &[generator.insert(12), delete].join(";")).await;
    }
}
