//! Plans of several stages: the work that workers pass to each other, and the loss of one meanwhile.

use std::time::Duration;

use tokio_postgres::Client;

use crate::cluster::{explain, forcing};
use crate::harness::{Server, Worker, failure, rows};
use crate::splice::counted;

/// `events` and `orders` have enough rows and days to be divided among workers. `pages` is small.
async fn filled(server: &Server, events: u32) -> Client {
    let client = server.connect().await;
    let fill = format!(
        "CREATE TABLE events (ts timestamptz NOT NULL, id bigint, visitor bigint, page text, ms int)
             PARTITION BY RANGE (ts);
         CREATE TABLE orders (ts timestamptz NOT NULL, event bigint, cents int) PARTITION BY RANGE (ts);
         CREATE TABLE pages (page text PRIMARY KEY, section text);
         INSERT INTO events
         SELECT timestamptz '2024-01-01' + n * (interval '6 days' / {events}), n,
                nullif(n::bigint * 7919 % 50021, 0), 'page ' || n % 997, n % 1009
         FROM generate_series(0, {events} - 1) AS n;
         INSERT INTO orders SELECT ts, nullif(id * 2, 8), ms FROM events WHERE id < 270000;
         INSERT INTO pages SELECT 'page ' || n, 'section ' || n % 5 FROM generate_series(0, 899) AS n"
    );
    rows(&client, &fill).await;
    client
}

/// The plan of `query` in `mode`, after checking that it answers as a single node does.
async fn same_in(mode: &str, client: &Client, query: &str) -> String {
    rows(client, "SET skein.distribute = never; SET skein.result_cache = off").await;
    let expected = rows(client, query).await;
    rows(client, &format!("SET skein.distribute = {mode}; RESET skein.result_cache")).await;
    let plan = explain(client, "", query).await;
    assert!(!expected.is_empty(), "{query}");
    assert_eq!(rows(client, query).await, expected, "{query}\n{plan}");
    plan
}

/// Whether the plan has `operator`, and only among the stages of workers.
fn is_on_workers(plan: &str, operator: &str) -> bool {
    let (mut gather, mut found) = (None, false);
    for line in plan.lines() {
        let depth = line.find(|letter: char| letter.is_alphabetic() || letter == '[').unwrap();
        gather = gather
            .filter(|gather| depth > *gather)
            .or(line.contains("GatherExec").then_some(depth));
        if line.contains(operator) {
            found = true;
            if gather.is_none() {
                return false;
            }
        }
    }
    found
}

#[tokio::test]
async fn joins_windows_and_distinct_counts_run_on_the_workers() {
    let (server, _workers) = Server::cluster::<3>();
    let client = filled(&server, 300_000).await;
    let joined = |kind| {
        format!("SELECT count(*), sum(ms), sum(cents) FROM events {kind} JOIN orders ON event = id")
    };
    let shuffled = ["INNER", "LEFT", "FULL"].map(|kind| (joined(kind), "HashJoinExec"));
    let others = [
        (
            "SELECT count(*) FROM events WHERE NOT EXISTS (SELECT FROM orders WHERE event = id)",
            "HashJoinExec",
        ),
        (
            "SELECT count(*) FROM events JOIN orders ON event::text = upper(id::text)",
            "HashJoinExec",
        ),
        ("SELECT count(DISTINCT visitor), count(DISTINCT ms) FROM events", "mode=FinalPartitioned"),
        (
            "SELECT id / 2, sum(ms) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
            "mode=FinalPartitioned",
        ),
        (
            "SELECT visitor, string_agg(page, ',' ORDER BY id DESC) FROM events GROUP BY 1 ORDER BY 1 LIMIT 5",
            "mode=FinalPartitioned",
        ),
        (
            "SELECT sum(gap) FROM (SELECT ms - lag(ms) OVER (PARTITION BY visitor ORDER BY id) AS gap FROM events) e",
            "WindowAggExec",
        ),
        (
            "SELECT id, avg(ms) OVER (PARTITION BY upper(page)) FROM events ORDER BY id DESC LIMIT 5",
            "WindowAggExec",
        ),
    ];
    for (query, operator) in
        shuffled.into_iter().chain(others.map(|(query, own)| (query.into(), own)))
    {
        let plan = same_in("always", &client, &query).await;
        assert!(is_on_workers(&plan, operator) && plan.contains("NetworkShuffleExec"), "{plan}");
    }

    let small =
        "SELECT section, count(*) FROM events JOIN pages USING (page) GROUP BY 1 ORDER BY 1";
    let plan = same_in("always", &client, small).await;
    assert!(
        is_on_workers(&plan, "HashJoinExec") && plan.contains("NetworkBroadcastExec"),
        "{plan}"
    );
    let unions = [
        "SELECT page, count(*) FROM (SELECT page FROM events UNION ALL SELECT page FROM pages UNION ALL SELECT 'x') u
         GROUP BY 1 ORDER BY 1",
        "SELECT ms, sum(n) FROM (SELECT ms, count(*) AS n FROM events GROUP BY 1
                                 UNION ALL SELECT ms, max(id) FROM events GROUP BY 1) u GROUP BY 1 ORDER BY 1",
        "SELECT page FROM events WHERE ms = 1 UNION ALL SELECT section FROM pages ORDER BY 1",
    ];
    for query in unions {
        let plan = same_in("always", &client, query).await;
        assert!(plan.starts_with("GatherExec") && !plan.contains(", segments=6\n"), "{plan}");
    }
    // Most partitions have nothing to build on, and never read their share of the other side.
    let rare = "SELECT max(e.text) FROM orders JOIN (SELECT id, md5(id::text) || md5(page) AS text FROM events) e
                ON event = id AND upper(text) > '' WHERE event % 1000000 = 2";
    assert!(same_in("always", &client, rare).await.contains("mode=Partitioned"));
    let failing = "SELECT sum(1 / (ms + cents)) FROM events JOIN orders ON event = id";
    assert_eq!(failure(&client, failing).await, "22012");
}

/// Each would be wrong if an operator saw one worker's rows for all, or lost a part on its way.
#[tokio::test]
async fn what_cannot_be_divided_or_sent_still_answers_as_one_node() {
    let (server, _workers) = Server::cluster::<3>();
    let client = filled(&server, 300_000).await;
    let windowed =
        |call| format!("SELECT sum(w::bigint * (id % 7)) FROM (SELECT id, {call} FROM events) e");
    let windows = [
        "count(*) FILTER (WHERE ms < 9) OVER (PARTITION BY visitor) AS w",
        "lag(ms) OVER (PARTITION BY visitor ORDER BY id DESC) + lag(ms, 2) OVER (PARTITION BY visitor ORDER BY id) AS w",
        "lag(ms, ms % 3) OVER (PARTITION BY visitor ORDER BY id) AS w",
        "row_number() OVER (ORDER BY ms, id) AS w",
    ];
    let others = [
        "SELECT count(*) FROM events WHERE id NOT IN (SELECT event FROM orders)",
        "SELECT count(*) FROM events WHERE id NOT IN (SELECT cents FROM orders)",
        "SELECT count(*), count(id) FROM pages FULL JOIN events USING (page)",
        "SELECT count(DISTINCT ms) FROM events JOIN (SELECT DISTINCT cents FROM orders LIMIT 10) o ON ms = cents",
        "SELECT count(*) FROM events e, (SELECT avg(cents) FROM orders) o WHERE e.ms > o.avg",
        "SELECT count(*) FROM events WHERE ms > (SELECT avg(cents) FROM orders WHERE cents < ms)  AND id < 50",
        "SELECT sum(n), count(*) FROM (SELECT id AS n FROM events UNION ALL SELECT count(*) FROM pages) u",
        "SELECT count(*) FROM (SELECT id FROM events UNION SELECT event FROM orders) u",
        "SELECT ms % 2, count(*), sum(id) FROM events GROUP BY ROLLUP (ms % 2) ORDER BY 1",
        "SELECT count(*) FROM (SELECT FROM events, (VALUES (1), (2)) v) c",
        "SELECT ms, max(id) FROM events GROUP BY 1 ORDER BY 1 LIMIT 4294967296",
        "SELECT count(*) FROM (SELECT id FROM events OFFSET 299990) e",
        "SELECT id FROM events ORDER BY ms DESC, id OFFSET 250000 LIMIT 3",
        "SELECT id, repeat(page, 8) FROM events ORDER BY ms, id",
    ];
    for query in windows.map(windowed).into_iter().chain(others.map(String::from)) {
        assert!(same_in("always", &client, &query).await.contains("Stage"), "{query}");
    }
}

#[tokio::test]
async fn workers_share_the_keys_of_a_fragment_and_update_them() {
    let (server, _workers) = Server::cluster::<3>();
    let client = filled(&server, 1_100_000).await;
    let visitors = |since| {
        format!(
            "SELECT count(DISTINCT visitor) FROM events JOIN pages USING (page)
             WHERE ts >= '2024-01-01 {since}' AND ms < 40 AND section = 'section 1'"
        )
    };
    let plan = same_in("auto", &client, &visitors("01:00")).await;
    assert_eq!(plan.matches("SpliceByKeyExec on worker").count(), 3, "{plan}");
    rows(&client, "INSERT INTO events VALUES ('2024-01-06 23:00', 0, -1, 'page 1', 1)").await;
    let plan = explain(&client, "ANALYZE", &visitors("01:05")).await;
    assert!(counted(&plan, "rows_updated") > 0 && counted(&plan, "rows_computed") == 0, "{plan}");
    same_in("auto", &client, &visitors("01:05")).await;

    // The fragment starts from the small table, and the large one still decides.
    let seen = "SELECT count(*) FROM pages WHERE page IN (SELECT page FROM events WHERE ms = 1)";
    assert!(same_in("auto", &client, seen).await.contains("Stage"));
}

#[tokio::test]
async fn seams_are_found_without_the_front_end_reading_a_column() {
    let (server, workers) = Server::cluster::<3>();
    let (writer, reader) =
        (server.connect().await, server.beside_with(|serve| serve.args(Worker::flags(&workers))));
    let reader = forcing(&reader).await;
    let insert = |hits: &str| {
        format!(
            "INSERT INTO hits (ts, post_visid_high, post_pagename)
             SELECT timestamptz '2024-01-01' + n * interval '10 minutes', ((n + 2) / 5)::text, 'page ' || n % 7
             FROM generate_series({hits}) AS n"
        )
    };
    let lengths = "SELECT n, count(*) FROM (SELECT count(*) AS n FROM hits
                   GROUP BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt) v
                   GROUP BY 1 ORDER BY 1";
    // Visits run over midnight, and then small segments continue some of them.
    for hits in ["0, 1439", "1440, 1444", "700, 701", "1444, 1446"] {
        rows(&writer, &insert(hits)).await;
        assert_eq!(
            rows(&reader, lengths).await,
            rows(&writer, &format!("{lengths} OFFSET 0")).await
        );
    }
    assert!(explain(&reader, "", lengths).await.contains("regrouped within key groups"));
    let columns = "SELECT coalesce(sum(entries), 0) FROM skein.cache WHERE kind = 'column'";
    assert_eq!(rows(&reader, columns).await, ["0"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_worker_that_ends_in_the_middle_of_a_shuffle_costs_no_answer() {
    let (server, [killed, stopped, _other]) = Server::cluster();
    let client = filled(&server, 300_000).await;
    let query =
        "SELECT count(*), sum(ms), max(md5(page || cents)) FROM events JOIN orders ON event = id";
    rows(&client, "SET skein.distribute = never; SET skein.result_cache = off").await;
    let expected = rows(&client, query).await;
    rows(&client, "SET skein.distribute = always").await;

    // The join's first run tells how long a worker is busy with it.
    let used = |worker: &Worker| crate::harness::processor_time(worker.pid());
    rows(&client, query).await;
    let before = used(&killed);
    rows(&client, query).await;
    let half = (used(&killed) - before) / 2;
    let midway = async |worker: &Worker| {
        let began = used(worker);
        while used(worker) < began + half {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let kill = async {
        midway(&killed).await;
        drop(killed);
    };
    assert_eq!(tokio::join!(rows(&client, query), kill).0, expected);
    let stop = async {
        midway(&stopped).await;
        stopped.terminate();
    };
    assert_eq!(tokio::join!(rows(&client, query), stop).0, expected);
}
