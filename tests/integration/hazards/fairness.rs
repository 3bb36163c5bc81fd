//! Heavy queries queue for admission, and nothing else waits for them.

use std::time::Duration;

use super::operations::metric;
use super::{COMPUTING, Capped};
use crate::harness::{failure, rows};
use crate::raw::{Raw, query};

fn with_one_slot() -> Capped {
    Capped::start_with(|serve| {
        serve.args(["--max-heavy-queries", "1", "--http-listen", "127.0.0.1:0"])
    })
}

async fn until_heavy(server: &Capped, running: u8, queued: u8) {
    let count = |state| metric(server, &format!("skein_heavy_queries_{state}"));
    while [count("running"), count("queued")] != [running, queued].map(f64::from) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn only_heavy_queries_wait_for_a_slot() {
    let server = with_one_slot();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t AS SELECT n % 3 AS n FROM generate_series(1, 1200000) n").await;
    assert_eq!(rows(&client, "SELECT sum(n) FROM t").await, ["1200000"]);
    let [mut endless, mut cancelled, mut queued_client] = [(); 3].map(|()| Raw::connect(&server));
    endless.send(&[query(COMPUTING)]);
    until_heavy(&server, 1, 0).await;
    cancelled.send(&[query("SELECT count(*) FROM t a JOIN t b USING (n)")]);
    queued_client.send(&[query("SELECT sum(n + 1) FROM t")]);
    until_heavy(&server, 1, 2).await;

    let late = server.connect().await;
    rows(&late, "INSERT INTO t VALUES (5)").await;
    assert_eq!(rows(&late, "SELECT sum(n) FROM t").await, ["1200005"]);
    assert_eq!(rows(&late, "SELECT n FROM t LIMIT 2").await.len(), 2);
    let with_timeout = "SET statement_timeout = 100; SELECT sum(n + 2) FROM t";
    assert_eq!(failure(&late, with_timeout).await, "57014");
    cancelled.cancel(&server, true);
    assert!(cancelled.ask(&[]).ends_with("E(57014) Z(I)"));
    until_heavy(&server, 1, 1).await;

    drop(endless);
    assert_eq!(queued_client.ask(&[]), "T D(2400000) C(SELECT 1) Z(I)");
    until_heavy(&server, 0, 0).await;
}

#[tokio::test]
async fn an_idle_cursor_gives_up_its_slot() {
    let server = with_one_slot();
    let (idle, other) = (server.connect().await, server.connect().await);
    let series = "generate_series(1, 2000000) n";
    rows(&idle, &format!("BEGIN; DECLARE c CURSOR FOR SELECT n FROM {series}; MOVE 1500000 c"))
        .await;
    assert_eq!(rows(&other, &format!("SELECT max(n) FROM {series}")).await, ["2000000"]);
    assert_eq!(rows(&idle, "MOVE 499999 c; FETCH 2 c").await.len(), 1);
}
