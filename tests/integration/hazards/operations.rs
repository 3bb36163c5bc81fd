//! What an operator sees: the log, `/health` and `/metrics`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use tempfile::NamedTempFile;

use super::Capped;
use crate::harness::{Server, failure, rows};
use crate::upkeep::eventually;

/// The status and the body.
fn get(server: &Server, target: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(server.http_address.unwrap()).unwrap();
    socket.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

pub(super) fn metric(server: &Server, series: &str) -> f64 {
    let (_, page) = get(server, "/metrics");
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}

fn with_http() -> Capped {
    Capped::start_with(|serve| serve.args(["--http-listen", "127.0.0.1:0"]))
}

#[tokio::test]
async fn metrics_count_what_has_happened() {
    let server = with_http();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)").await;
    for _ in 0..3 {
        client.query("SELECT sum(n) FROM t", &[]).await.unwrap();
    }
    failure(&client, "SELECT 1 / 0").await;
    get(&server, "/nothing");
    for (series, value) in [
        ("skein_statement_seconds_count", 6.0),
        ("skein_statement_seconds_bucket{le=\"100\"}", 6.0),
        ("skein_errors_total{sqlstate=\"22012\"}", 1.0),
        ("skein_http_requests_total{status=\"404\"}", 1.0),
        ("skein_cache_hits_total{kind=\"answer\"}", 2.0),
        ("skein_connections", 1.0),
        ("skein_store_rows", 2.0),
        ("skein_memory_limit_bytes", 4e8),
    ] {
        assert_eq!(metric(&server, series), value, "{series}");
    }
    assert!(metric(&server, "skein_memory_resident_bytes") > 1e7);
}

#[tokio::test]
async fn metrics_count_rows_commits_and_failed_upkeep() {
    let server = Server::start_with(|serve| {
        serve.args(["--http-listen", "127.0.0.1:0", "--upkeep-interval", "0.01"])
    });
    let client = server.connect().await;
    let table = "CREATE TABLE t (day date, n int CHECK (n >= 0)) PARTITION BY RANGE (day);
                 CREATE MATERIALIZED VIEW v WITH (retention = '1000 years') AS SELECT sum(1 / n) FROM t";
    rows(&client, table).await;
    rows(&client, "INSERT INTO t VALUES ('2001-01-01', 0), ('2001-01-01', 1)").await;
    failure(&client, "INSERT INTO t VALUES ('2001-01-01', -1)").await;
    let failures = || metric(&server, "skein_upkeep_failures_total{step=\"expire\"}");
    let counts = ["rows_taken_total", "rows_refused_total", "commit_seconds_count"];
    // The first commit made the store's own tables.
    assert_eq!(counts.map(|name| metric(&server, &format!("skein_{name}"))), [2.0, 1.0, 3.0]);
    assert!(failures() == 0.0 && metric(&server, "skein_disk_free_bytes") > 1e6);

    // The day cannot expire, since its groups divide by zero.
    rows(&client, "ALTER TABLE t SET (retention = '1 day')").await;
    eventually(async || failures() > 0.0).await;
}

#[test]
fn health_takes_no_login_and_fails_with_the_store() {
    let server = Server::start_with(|serve| {
        serve.args(["--http-listen", "127.0.0.1:0"]).env("SKEIN_PASSWORD", "secret")
    });
    assert_eq!(get(&server, "/health"), (200, r#"{"status":"ok"}"#.into()));
    assert_eq!(get(&server, "/metrics").0, 401);
    let log = server.store().join("log");
    std::fs::remove_dir_all(&log).unwrap();
    assert_eq!(get(&server, "/health").0, 503);
    std::fs::write(&log, "not a folder").unwrap();
    assert_eq!(get(&server, "/health").0, 503);
}

#[tokio::test]
async fn a_roles_timeout_holds_over_http() {
    let server = with_http();
    let client = server.connect().await;
    let points = "SELECT to_timestamp(n), 'cpu', '{}', n FROM generate_series(1, 100000) n";
    rows(&client, &format!("INSERT INTO metrics {points}")).await;
    rows(&client, "ALTER ROLE skein SET statement_timeout = 1").await;
    let (status, body) = get(&server, "/api/query?start=1&m=sum:cpu");
    assert!(status == 503 && body.contains("statement timeout"), "{status}");
    rows(&client, "ALTER ROLE skein RESET ALL").await;
}

#[tokio::test]
async fn slow_queries_are_logged_as_json_and_without_passwords() {
    let logged = async |slow_query_time: &str, statements: &[&str]| {
        let log = NamedTempFile::new().unwrap();
        let server = Capped::start_with(|serve| {
            serve.args(["--log", "debug", "--log-json"]).stderr(log.reopen().unwrap());
            serve.args(["--slow-query-time", slow_query_time])
        });
        let client = server.connect().await;
        for sql in statements {
            client.batch_execute(sql).await.ok();
        }
        let log = std::fs::read_to_string(&log).unwrap();
        assert!(!log.contains("hunter2"), "{log}");
        let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["message"] == "slow query").collect::<Vec<_>>()
    };
    assert!(logged("1000", &["SELECT 1"]).await.is_empty());
    let statements = [
        "SELECT\npg_sleep(0.05); SELECT 1 / 0",
        "CREATE USER ann PASSWORD 'hunter2'",
        "ALTER USER ann PASSWORD 'hunter2' VALID UNTIL 'tomorrow'",
        "ALTER USER ann PASWORD 'hunter2'",
        "PREPARE p AS CREATE ROLE bob PASSWORD 'hunter2'",
        "EXPLAIN CREATE ROLE bob PASSWORD 'hunter2'",
    ];
    let events = logged("0", &statements).await;
    assert_eq!([&events[0]["query"], &events[0]["user"]], ["SELECT\npg_sleep(0.05)", "skein"]);
    assert!(events[0]["milliseconds"].as_u64().unwrap() >= 50);
    assert_eq!([&events[1]["query"], &events[1]["sqlstate"]], ["SELECT 1 / 0", "22012"]);
    assert_eq!(events[2]["query"], "CREATE ROLE ...");
}
