//! Every way in which a statement is stopped. None of these statements would end by itself.

use std::time::Duration;

use tokio_postgres::Client;

use super::{COMPUTING, Capped};
use crate::harness::{Server, rows, skein};
use crate::raw::{Raw, bind, execute, message, parse, query, sync};

const RECURRING: &str =
    "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT count(*) FROM r";
const SENDING: &str = "SELECT n, repeat('x', 1000) FROM generate_series(1, 100000000000000) AS n";

/// Waits until so many other connections are running a statement.
async fn until_active(client: &Client, count: usize) {
    let active =
        "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid()";
    while rows(client, active).await.len() != count {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn a_cancel_request_stops_a_statement_and_keeps_its_connection() {
    let server = Capped::start();
    let (mut raw, watcher) = (Raw::connect(&server), server.connect().await);
    for sql in [COMPUTING, RECURRING, "SELECT pg_sleep(100000)"] {
        raw.send(&[query(sql)]);
        until_active(&watcher, 1).await;
        raw.cancel(&server, false);
        until_active(&watcher, 1).await;
        raw.cancel(&server, true);
        assert!(raw.ask(&[]).ends_with("E(57014) Z(I)"), "{sql}");
    }
    raw.cancel(&server, true);
    assert_eq!(raw.ask(&[query("SELECT 1")]), "T D(1) C(SELECT 1) Z(I)");
}

#[test]
fn rows_stream_in_both_protocols_until_they_are_cancelled() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    let extended = vec![parse("", SENDING), bind("", "", &[], &[]), execute("", 0), sync()];
    for messages in [vec![query(SENDING)], extended] {
        raw.send(&messages);
        while !raw.next().starts_with('D') {}
        raw.cancel(&server, true);
        assert!(raw.ask(&[]).ends_with("E(57014) Z(I)"));
    }
}

#[tokio::test]
async fn a_timeout_stops_a_statement_whose_client_does_not_read() {
    let server = Capped::start();
    let (mut raw, watcher) = (Raw::connect(&server), server.connect().await);
    raw.ask(&[query("SET statement_timeout = 1000")]);
    raw.send(&[query(SENDING)]);
    assert_eq!(raw.next(), "T");
    until_active(&watcher, 0).await;
    assert!(raw.ask(&[]).ends_with("E(57014) Z(I)"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cancelled_join_lets_other_queries_by_and_then_frees_its_threads() {
    let server = Capped::start();
    let (mut raw, watcher) = (Raw::connect(&server), server.connect().await);
    let processor_time = || crate::harness::processor_time(server.pid());
    for condition in ["true", "a + b < 0", "a % 2 = b % 2", "a % 2 = b % 2 AND a + b < 0"] {
        let (side, began) = ("generate_series(1, 300000)", processor_time());
        raw.send(&[query(&format!(
            "SELECT sum(a + b) FROM {side} a JOIN {side} b ON {condition}"
        ))]);
        while processor_time() < began + 50 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let other = "SELECT count(*) FROM (SELECT DISTINCT n FROM generate_series(1, 20000) n) t";
        assert_eq!(rows(&watcher, &format!("{other} WHERE random() < 2")).await, ["20000"]);
        raw.cancel(&server, true);
        assert!(raw.ask(&[]).ends_with("E(57014) Z(I)"), "{condition}");
        let mut used = 0;
        while std::mem::replace(&mut used, processor_time()) != used {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

#[test]
fn an_idle_transaction_times_out() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    raw.ask(&[query("SET idle_in_transaction_session_timeout = 1")]);
    assert_eq!(raw.ask(&[query("BEGIN")]), "C(BEGIN) Z(T)");
    assert_eq!(raw.ask(&[]), "E(25P03) closed");
}

#[tokio::test]
async fn a_statement_ends_when_its_client_goes() {
    let server = Capped::start();
    let watcher = server.connect().await;
    rows(&watcher, "CREATE TABLE t (n int)").await;
    for sql in [COMPUTING, SENDING] {
        let mut raw = Raw::connect(&server);
        raw.send(&[query(&format!("INSERT INTO t VALUES (1); {sql}"))]);
        until_active(&watcher, 1).await;
        drop(raw);
        until_active(&watcher, 0).await;
    }
    assert_eq!(rows(&watcher, "SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn another_connection_can_cancel_and_terminate() {
    let server = Capped::start();
    let (mut raw, watcher) = (Raw::connect(&server), server.connect().await);
    for (function, ending) in
        [("pg_cancel_backend", "E(57014) Z(I)"), ("pg_terminate_backend", "E(57P01) closed")]
    {
        raw.send(&[query(COMPUTING)]);
        until_active(&watcher, 1).await;
        let signal =
            format!("SELECT {function}(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
        assert_eq!(rows(&watcher, &signal).await, ["t"]);
        assert!(raw.ask(&[]).ends_with(ending));
    }
}

#[tokio::test]
async fn sigterm_lets_short_statements_finish_and_ends_the_rest() {
    let mut server = Server::start();
    let [mut idle, mut short, mut endless] = [(); 3].map(|()| Raw::connect(&server));
    endless.send(&[query(COMPUTING)]);
    let watcher = server.connect().await;
    until_active(&watcher, 1).await;
    short.send(&[query("COPY metrics FROM STDIN")]);
    assert_eq!(short.next(), "G");
    let finish = std::thread::spawn(move || {
        assert_eq!(idle.ask(&[]), "E(57P01) closed");
        assert_eq!(short.ask(&[message(b'c', b"")]), "C(COPY 0) Z(I)");
    });
    assert!(server.terminate().success());
    finish.join().unwrap();
    assert!(endless.ask(&[]).ends_with("E(57P01) closed"));
}

#[test]
fn a_script_keeps_to_its_statement_timeout() {
    let store = tempfile::TempDir::new().unwrap();
    let create = format!("CREATE TABLE t AS {COMPUTING}");
    for endless in [COMPUTING, &create, "SELECT pg_sleep(1e6)"] {
        let mut sql = skein();
        sql.args(["sql", "-c", "SET statement_timeout = 50", "-c", endless, "--data"]);
        let output = sql.arg(store.path()).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("statement timeout"),
            "{output:?}"
        );
    }
}
