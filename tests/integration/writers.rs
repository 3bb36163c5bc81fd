//! Outside a transaction block, writers wait for each other and none fails.

use std::cell::Cell;
use std::pin::pin;

use futures::SinkExt;
use futures::future::join_all;

use crate::harness::{Server, failure, rows};
use crate::raw::{Raw, bind, execute, message, parse, query, sync};

#[tokio::test]
async fn every_update_counts_once_across_processes_and_protocols() {
    let server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.02"));
    let second = server.beside();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE audit (n int)").await;
    let add = "INSERT INTO t VALUES (0, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1";
    let writers = [&server, &second].repeat(3).into_iter().enumerate();
    let seen = join_all(writers.map(async |(writer, server)| {
        let (client, returning) = (server.connect().await, format!("{add} RETURNING n::text"));
        let mut seen = Vec::new();
        for _ in 0..15 {
            match writer / 2 {
                0 => seen.extend(rows(&client, &returning).await),
                1 => seen.push(client.query_one(&returning, &[]).await.unwrap().get(0)),
                _ => {
                    drop(rows(&client, &format!("{add}; INSERT INTO audit SELECT n FROM t")).await)
                }
            }
        }
        seen
    }))
    .await;
    let seen = [seen.concat(), rows(&client, "SELECT n FROM audit").await].concat();
    let mut seen: Vec<i32> = seen.iter().map(|n| n.parse().unwrap()).collect();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(1..=90));
}

#[tokio::test]
async fn alter_table_succeeds_beside_steady_inserters() {
    let server = Server::start();
    let second = server.beside();
    let (client, is_done) = (server.connect().await, Cell::new(false));
    rows(&client, "CREATE TABLE t AS SELECT n FROM generate_series(1, 5000) AS n").await;
    let insert = async |server: &Server| {
        let (client, mut count) = (server.connect().await, 0);
        while !is_done.get() {
            count += client.execute("INSERT INTO t (n) VALUES (1)", &[]).await.unwrap();
        }
        count
    };
    let alter = async {
        for sql in [
            "ALTER TABLE t ADD a int DEFAULT 1",
            "ALTER TABLE t ADD CHECK (n > 0)",
            "ALTER TABLE t ALTER n TYPE bigint",
        ] {
            rows(&client, sql).await;
        }
        for sql in ["BEGIN", "ALTER TABLE t ADD b int NOT NULL DEFAULT 2", "COMMIT"] {
            rows(&client, sql).await;
        }
        is_done.set(true);
    };
    let (here, there, ()) = tokio::join!(insert(&server), insert(&second), alter);
    let all = 5000 + here + there;
    let filled = "SELECT count(*), sum(a), sum(b) / 2 FROM t";
    assert_eq!(rows(&client, filled).await, [format!("{all}|{all}|{all}")]);
}

#[tokio::test]
async fn a_copy_that_an_alteration_overtakes_follows_the_new_definition() {
    let server = Server::start();
    let (copier, other) = (server.connect().await, server.connect().await);
    rows(&other, "CREATE TABLE t (n int)").await;
    for (count, alteration, is_taken) in [
        (1, "ADD a int DEFAULT 1", true),
        (5000, "ADD b int GENERATED ALWAYS AS (n + 1) STORED", true),
        (5001, "ADD CHECK (n < 5000)", false),
    ] {
        let mut copy = pin!(copier.copy_in("COPY t (n) FROM STDIN").await.unwrap());
        let lines: String = (0..count).map(|n| format!("{n}\n")).collect();
        copy.send(bytes::Bytes::from(lines)).await.unwrap();
        rows(&other, &format!("ALTER TABLE t {alteration}")).await;
        let state = copy.finish().await.err().map(|error| error.code().unwrap().code().to_owned());
        assert_eq!(state.as_deref(), (!is_taken).then_some("23514"));
    }
    assert_eq!(
        rows(&other, "SELECT count(*), sum(a), sum(b - n) FROM t").await,
        ["5001|5001|5001"]
    );
}

#[tokio::test]
async fn a_writer_waits_for_a_lock_no_longer_than_it_has_said() {
    let server = Server::start();
    let (holder, writer) = (server.connect().await, server.connect().await);
    rows(&holder, "CREATE TABLE t (n int)").await;
    let hold = "BEGIN; ALTER TABLE t ADD CHECK (n > 0);
                SELECT sum(n % 7) FROM generate_series(1, 100000000000000) AS n";
    let wait = async {
        let is_holding = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT sum%'";
        while rows(&writer, is_holding).await.is_empty() {}
        for (setting, state) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
            rows(&writer, &format!("RESET ALL; SET {setting} = 100")).await;
            assert_eq!(failure(&writer, "INSERT INTO t VALUES (0)").await, state);
        }
        rows(&writer, "RESET ALL").await;
        rows(
            &writer,
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT sum%'",
        )
        .await;
    };
    assert_eq!(tokio::join!(failure(&holder, hold), wait).0, "57014");
    assert_eq!(rows(&writer, "INSERT INTO t VALUES (0); SELECT count(*) FROM t").await, ["1"]);
}

#[tokio::test]
async fn a_restore_is_a_change_like_any_other_in_its_transaction() {
    let server = Server::start();
    let (client, other) = (server.connect().await, server.connect().await);
    let create = "CREATE TABLE t (day date PRIMARY KEY) PARTITION BY RANGE (day);
                  CREATE TABLE k (id int PRIMARY KEY); INSERT INTO k VALUES (1), (9)";
    rows(&client, create).await;
    let version = rows(&client, "SELECT max(version) FROM skein.commits").await.concat();
    let restore = |table| format!("BEGIN; RESTORE TABLE {table} AS OF {version}");
    rows(&client, "TRUNCATE k").await;
    rows(&client, &format!("{}; INSERT INTO k VALUES (5)", restore("k"))).await;
    assert_eq!(rows(&client, "COMMIT; SELECT sum(id) FROM k").await, ["15"]);

    let view = "CREATE MATERIALIZED VIEW v WITH (retention = '1 year') AS SELECT count(*) FROM t";
    for (table, meanwhile) in [("k", "INSERT INTO k VALUES (77)"), ("t", view)] {
        rows(&client, &restore(table)).await;
        rows(&other, meanwhile).await;
        assert_eq!(failure(&client, "COMMIT").await, "40001", "{meanwhile}");
    }
}

#[test]
fn a_pipeline_that_is_overtaken_runs_again_also_when_it_is_parsing() {
    let server = Server::start();
    let (mut first, mut other) = (Raw::connect(&server), Raw::connect(&server));
    other.ask(&[query("CREATE TABLE t (n int); INSERT INTO t VALUES (0)")]);
    let add = "UPDATE t SET n = n + 1";
    let statement = [parse("", add), bind("", "", &[], &[]), execute("", 0)];
    first.send(&[&statement[..], &[message(b'H', b"")]].concat());
    assert_eq!([first.next(), first.next(), first.next()], ["1", "2", "C(UPDATE 1)"]);
    other.ask(&[query(&format!("BEGIN; {add}; COMMIT"))]);
    assert_eq!(first.ask(&[&statement[..], &[sync()]].concat()), "1 2 C(UPDATE 1) Z(I)");
    assert_eq!(other.ask(&[query("SELECT n FROM t")]), "T D(3) C(SELECT 1) Z(I)");
}
