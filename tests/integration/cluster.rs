//! A front end with workers: where the work goes, and what a change of workers costs.

use std::time::Duration;

use tokio_postgres::{Client, NoTls};

use crate::harness::{Server, Worker, failure, rows, skein, sqlstate};
use crate::splice::counted;

const DAYS: u32 = 120;
const BY_BROWSER: &str = "SELECT browser, count(*), max(page) FROM hits GROUP BY 1";

/// A connection that sends all it can to the workers.
pub(crate) async fn forcing(server: &Server) -> Client {
    let client = server.connect().await;
    rows(&client, "SET skein.distribute = always").await;
    client
}

/// Six hits a day, three to a visit. Some visits cross midnight.
async fn filled(server: &Server) -> Client {
    let client = forcing(server).await;
    let insert = format!(
        "INSERT INTO hits (ts, post_visid_high, post_pagename, visit_referrer)
         SELECT timestamptz '2024-01-01' + n * interval '4 hours', ((n + 1) / 3)::text,
                'page ' || n % 7, 'https://t.co/' || n % 2
         FROM generate_series(0, 6 * {DAYS} - 1) AS n"
    );
    rows(&client, &insert).await;
    client
}

pub(crate) async fn explain(client: &Client, how: &str, query: &str) -> String {
    rows(client, &format!("EXPLAIN {how} {query}")).await.join("\n")
}

/// How many slices the workers had, and how many they computed.
async fn slices(client: &Client, query: &str) -> [u32; 2] {
    let plan = explain(client, "ANALYZE", query).await;
    ["slices_cached", "slices_computed"].map(|name| counted(&plan, name))
}

async fn until_stages(client: &Client, count: usize) {
    while explain(client, "", BY_BROWSER).await.matches("Exec on worker").count() != count {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn explain_shows_a_stage_on_each_worker_and_small_queries_stay_local() {
    let (server, workers) = Server::cluster::<2>();
    let client = filled(&server).await;
    let plan = explain(&client, "ANALYZE", BY_BROWSER).await;
    for worker in &workers {
        assert!(plan.contains(&format!(": SpliceExec on worker {},", worker.address)), "{plan}");
    }
    assert_eq!(counted(&plan, "slices_computed"), DAYS);
    for name in ["bytes_sent", "bytes_shuffled", "bytes_received"] {
        assert!(counted(&plan, name) > 0, "{plan}");
    }
    for mode in ["auto", "never"] {
        rows(&client, &format!("SET skein.distribute = {mode}")).await;
        assert!(!explain(&client, "", BY_BROWSER).await.contains("Stage"));
    }
}

#[tokio::test]
async fn a_large_aggregate_leaves_by_itself_and_comes_home_if_no_worker_is_left() {
    let (server, [worker]) = Server::cluster();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t AS SELECT n % 3 AS n FROM generate_series(1, 1000000) n").await;
    rows(&client, "SET skein.result_cache = off").await;
    let query = "SELECT sum(n) FROM t";
    assert!(explain(&client, "", query).await.contains("Stage 1:"));
    assert!(!explain(&client, "", "SELECT n FROM t").await.contains("Stage"));
    drop(worker);
    assert_eq!(rows(&client, query).await, ["1000000"]);
    rows(&client, "SET skein.distribute = always").await;
    assert_eq!(failure(&client, query).await, "58000");
}

#[tokio::test]
async fn each_kind_of_function_runs_on_the_workers_in_the_sessions_time_zone() {
    let (server, _workers) = Server::cluster::<2>();
    let client = filled(&server).await;
    let points = "INSERT INTO metrics (ts, metric, tags, value)
                  SELECT ts, 'cpu', jsonb_build_object('dc', page), length(visit_referrer) FROM hits";
    rows(&client, points).await;
    rows(&client, "SET skein.result_cache = off; SET TIME ZONE 'America/St_Johns'").await;
    let grouped = [
        "date_trunc('day', ts)",
        "ts::date",
        "ts::text",
        "to_char(ts, 'YYYY-MM HH24 TZ')",
        "extract(hour FROM ts)",
        "ts + interval '1 day'",
        "date_bin('5 hours', ts, '2024-01-01')",
        "upper(page) || regexp_replace(page, '[0-3]', 'x')",
        "url_domain(visit_referrer)",
        "jsonb_build_object('at', ts) ->> 'at'",
        "round(length(page) / 7.0, 2)",
        "(page, browser) < ('page 3', '')",
        "CASE WHEN page IN ('page 1', 'page 2') THEN md5(page) END",
    ];
    let grouped =
        grouped.map(|key| format!("SELECT {key}, count(*) FROM hits GROUP BY 1 ORDER BY 1"));
    let others = [
        "SELECT avg(length(page)), stddev(length(page)), bool_or(page > 'p') FROM hits",
        "SELECT * FROM top_pages_by_previous_top_pages",
        "SELECT browser, funnel_depth(ts, length(page) - 5, interval '1 hour') FROM hits GROUP BY 1",
        "SELECT * FROM series('sum:1d-avg:cpu{dc=*}', '2024-01-01', '2024-04-01') ORDER BY 1, 2, 3",
        "SELECT ts FROM hits WHERE extract(hour FROM ts) = 20 ORDER BY 1",
        "SELECT sum(1 + 0 * random()) FROM hits",
        "SELECT count(*) FROM hits WHERE page <> current_user AND browser < current_database()",
    ];
    for query in grouped.iter().map(String::as_str).chain(others) {
        rows(&client, "SET skein.distribute = never").await;
        let expected = rows(&client, query).await;
        rows(&client, "SET skein.distribute = always").await;
        let plan = explain(&client, "", query).await;
        let is_local =
            |line: &&str| ["> SpliceExec:", "> ScanExec:"].iter().any(|s| line.contains(s));
        assert!(plan.contains("Stage") && !plan.lines().any(|line| is_local(&line)), "{plan}");
        assert!(!expected.is_empty() && rows(&client, query).await == expected, "{query}");
    }
    assert_eq!(failure(&client, "SELECT sum(1 / (length(page) - 6)) FROM hits").await, "22012");
}

#[tokio::test]
async fn a_worker_tells_series_apart_by_columns_that_its_first_query_did_not_read() {
    let (server, _workers) = Server::cluster::<1>();
    let client = forcing(&server).await;
    let points = "INSERT INTO metrics (ts, metric, tags, value)
                  SELECT timestamptz '2024-01-01' + n * interval '1 hour', 'cpu', jsonb_build_object('host', 'h' || n / 6), 1
                  FROM generate_series(0, 23) AS n";
    rows(&client, points).await;
    assert_eq!(rows(&client, "SELECT metric, max(ts) FROM metrics GROUP BY 1").await.len(), 1);
    assert_eq!(rows(&client, "SELECT tags, max(ts) FROM metrics GROUP BY 1").await.len(), 4);
}

#[tokio::test]
async fn warm_workers_serve_any_front_end_and_keep_most_segments_when_a_third_joins() {
    let (server, [first, second]) = Server::cluster();
    assert_eq!(slices(&filled(&server).await, BY_BROWSER).await, [0, DAYS]);
    let other = server.beside_with(|serve| serve.args(Worker::flags([&second, &first])));
    assert_eq!(slices(&forcing(&other).await, BY_BROWSER).await, [DAYS, 0]);

    let third = Worker::start(server.store());
    let wider = server.beside_with(|serve| serve.args(Worker::flags([&first, &second, &third])));
    let plan = explain(&forcing(&wider).await, "ANALYZE", BY_BROWSER).await;
    let taken =
        plan.lines().find(|line| line.contains(&format!("{}, segments", third.address))).unwrap();
    assert!((DAYS / 5..=DAYS * 11 / 30).contains(&counted(taken, "segments")), "{plan}");
    assert!(counted(&plan, "slices_cached") >= DAYS / 2, "{plan}");
}

#[tokio::test]
async fn an_aggregate_outlives_a_worker_and_uses_it_again_when_it_is_back() {
    let (server, [lost, _other]) = Server::cluster();
    let (client, address) = (filled(&server).await, lost.address);
    let asker = forcing(&server).await;
    lost.freeze();
    let kill = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        drop(lost);
    };
    let (plan, answer, ()) =
        tokio::join!(explain(&client, "ANALYZE", BY_BROWSER), rows(&asker, BY_BROWSER), kill);
    assert!(plan.contains(&format!("GatherExec: lost worker {address}")), "{plan}");
    assert_eq!(answer, ["Other|720|page 6"]);

    until_stages(&client, 1).await;
    assert_eq!(rows(&client, "SELECT count(page) FROM hits WHERE page > 'p'").await, ["720"]);
    let _back = Worker::at(server.store(), address);
    until_stages(&client, 2).await;
}

#[tokio::test]
async fn a_worker_that_cannot_read_the_store_costs_a_retry() {
    let (server, [sound]) = Server::cluster();
    rows(&filled(&server).await, "VACUUM").await;
    let elsewhere = tempfile::TempDir::new().unwrap();
    let blind = Worker::start(elsewhere.path());
    let front = server.beside_with(|serve| serve.args(Worker::flags([&sound, &blind])));
    assert_eq!(rows(&forcing(&front).await, BY_BROWSER).await, ["Other|720|page 6"]);
    let alone = server.beside_with(|serve| serve.args(Worker::flags([&blind])));
    assert_eq!(failure(&forcing(&alone).await, BY_BROWSER).await, "58030");
}

#[tokio::test]
async fn a_blank_list_names_no_worker() {
    let (server, [_worker]) = Server::cluster();
    filled(&server).await;
    let alone = server.beside_with(|serve| serve.args(["--workers", ""]));
    assert_eq!(rows(&forcing(&alone).await, BY_BROWSER).await, ["Other|720|page 6"]);
}

/// Opens a cursor on a scan of more segments than one round takes, and gives its first rows.
async fn begin_fetching(client: &Client) -> Vec<String> {
    let create = "CREATE TABLE t (ts timestamptz NOT NULL, n bigint) PARTITION BY RANGE (ts);
                  INSERT INTO t SELECT timestamptz '2024-01-01' + n * interval '30 seconds', n
                  FROM generate_series(0, 299999) AS n";
    rows(client, create).await;
    assert!(explain(client, "", "SELECT n FROM t").await.contains("GatherExec: rounds="));
    rows(client, "BEGIN; DECLARE c CURSOR FOR SELECT n FROM t").await;
    rows(client, "FETCH 10000 FROM c").await
}

#[tokio::test]
async fn rows_go_on_where_a_killed_worker_left_off() {
    let (server, [lost, _other]) = Server::cluster();
    let client = forcing(&server).await;
    let mut fetched = begin_fetching(&client).await;
    drop(lost);
    fetched.extend(rows(&client, "FETCH ALL FROM c").await);
    let mut numbers: Vec<u32> = fetched.iter().map(|row| row.parse().unwrap()).collect();
    numbers.sort();
    assert!(numbers.into_iter().eq(0..300_000));
}

#[tokio::test]
async fn rows_end_in_an_error_if_the_last_worker_is_killed() {
    let (server, [worker]) = Server::cluster();
    let client = forcing(&server).await;
    begin_fetching(&client).await;
    drop(worker);
    assert_eq!(failure(&client, "FETCH ALL FROM c").await, "58000");
    rows(&client, "ROLLBACK; RESET skein.distribute").await;
    assert_eq!(rows(&client, "SELECT count(n) FROM t").await, ["300000"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cancel_stops_the_tasks_before_a_shuffle() {
    let (server, [worker, _other]) = Server::cluster();
    let client = forcing(&server).await;
    let fill = "CREATE TABLE t (ts timestamptz NOT NULL, n bigint) PARTITION BY RANGE (ts);
                INSERT INTO t SELECT timestamptz '2024-01-01' + n * interval '6 hours', n
                FROM generate_series(0, 799) AS n;
                SET skein.result_cache = off";
    rows(&client, fill).await;
    let (used, token) = (|| crate::harness::processor_time(worker.pid()), client.cancel_token());
    let began = used();
    let cancel = async {
        while used() < began + 50 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        token.cancel_query(NoTls).await.unwrap();
        used()
    };
    let slow = |since| {
        format!(
            "SELECT n % 2, max(md5(repeat(n::text, 500000))) FROM t WHERE ts >= '{since}' GROUP BY 1"
        )
    };
    let all = slow("2024-01-01");
    let (outcome, at_cancel) = tokio::join!(client.simple_query(&all), cancel);
    assert_eq!(sqlstate(outcome), "57014");
    let mut at_rest = 0;
    while std::mem::replace(&mut at_rest, used()) != at_rest {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    rows(&client, &slow("2024-06-09")).await;
    assert!(at_rest - at_cancel < used() - at_rest, "it did another fifth of its days");
}

#[test]
fn off_loopback_both_sides_need_certificates() {
    let store = tempfile::TempDir::new().unwrap();
    let commands = [["worker", "--listen", "0.0.0.0:0"], ["serve", "--workers", "0.0.0.0:5533"]];
    for command in commands {
        let output = skein().args(command).arg("--data").arg(store.path()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("--cluster-cert"), "{message}");
    }
}
