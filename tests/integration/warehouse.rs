//! Keys, sequences, locks and temporary tables among several connections and processes.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use crate::harness::{Server, failure, rows, sqlstate};

#[tokio::test]
async fn writers_of_two_processes_never_repeat_a_unique_key_or_a_drawn_value() {
    let server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.02"));
    let (second, client) = (server.beside(), server.connect().await);
    let create = "CREATE TABLE t (id serial, k int UNIQUE, day date) PARTITION BY RANGE (day)";
    rows(&client, create).await;
    let writers = [&server, &second].repeat(4).into_iter().enumerate();
    let results = join_all(writers.map(async |(writer, server)| {
        let (client, mut stored, mut drawn) = (server.connect().await, 0, Vec::new());
        for key in 0..25 {
            // Each writer has its own day, so no check within a partition would do.
            let insert = format!("INSERT INTO t (k, day) VALUES ({key}, '2024-03-1{writer}')");
            let sql = match writer / 2 {
                0 => format!("{insert} ON CONFLICT (k) DO NOTHING"),
                1 => format!("BEGIN; {insert}; COMMIT"),
                _ => insert,
            };
            match client.batch_execute(&sql).await {
                Ok(()) => stored += usize::from(writer / 2 > 0),
                refused => {
                    let state = sqlstate(refused);
                    assert!(
                        writer / 2 > 0 && state == "23505" || writer / 2 == 1 && state == "40001",
                        "{sql}: {state}"
                    );
                    rows(&client, "ROLLBACK").await;
                }
            }
            drawn.extend(
                rows(&client, "SELECT nextval('t_id_seq') FROM generate_series(1, 3)").await,
            );
        }
        (stored, drawn)
    }))
    .await;
    assert_eq!(rows(&client, "SELECT count(*), count(DISTINCT k) FROM t").await, ["25|25"]);
    assert!(results.iter().map(|(stored, _)| stored).sum::<usize>() <= 25);
    let mut values = rows(&client, "SELECT id FROM t").await;
    values.extend(results.into_iter().flat_map(|(_, drawn)| drawn));
    values.sort();
    values.dedup();
    assert_eq!(values.len(), 25 + 8 * 25 * 3);
}

#[tokio::test]
async fn a_sequence_goes_on_after_a_crash() {
    let mut server = Server::start();
    let client = server.connect().await;
    rows(&client, "CREATE SEQUENCE s").await;
    assert_eq!(rows(&client, "BEGIN; SELECT nextval('s')").await, ["1"]);
    server.restart();
    assert_eq!(rows(&server.connect().await, "SELECT nextval('s')").await, ["2"]);
}

#[tokio::test]
async fn for_update_makes_read_modify_write_safe_across_processes() {
    let server = Server::start();
    let (second, client) = (server.beside(), server.connect().await);
    rows(&client, "CREATE TABLE t AS SELECT 0 AS n").await;
    join_all([&server, &second].repeat(2).into_iter().map(async |server| {
        let client = server.connect().await;
        for _ in 0..5 {
            let next = rows(&client, "BEGIN; SELECT n + 1 FROM t FOR UPDATE").await.concat();
            rows(&client, &format!("UPDATE t SET n = {next}; COMMIT")).await;
        }
    }))
    .await;
    assert_eq!(rows(&client, "SELECT n FROM t").await, ["20"]);

    // Longer than an idle transaction keeps a lock that it did not ask for.
    rows(&client, "BEGIN; LOCK TABLE t").await;
    let other = second.connect().await;
    assert_eq!(failure(&other, "SET lock_timeout = 1500; INSERT INTO t VALUES (1)").await, "55P03");
    assert_eq!(failure(&other, "SELECT * FROM t FOR UPDATE NOWAIT").await, "55P03");
    assert_eq!(rows(&other, "SELECT count(*) FROM t").await, ["1"]);
}

#[tokio::test]
async fn rows_written_before_a_change_of_type_are_refused_and_not_emptied() {
    let server = Server::start();
    let (writer, other) = (server.connect().await, server.connect().await);
    rows(&other, "CREATE TABLE t (id int, n int)").await;
    rows(&writer, "BEGIN; INSERT INTO t VALUES (1, 2)").await;
    rows(&other, "ALTER TABLE t ALTER n TYPE bigint").await;
    assert_eq!(failure(&writer, "COMMIT").await, "40001");
}

/// Waits until no temporary view keeps the table from being dropped.
async fn drop_when_unused(client: &Client, table: &str) {
    let attempts = async {
        while client.batch_execute(&format!("DROP TABLE {table}")).await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(90), attempts).await.unwrap();
}

#[tokio::test]
async fn temporary_objects_are_private_and_go_with_their_connection_or_process() {
    let mut server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.02"));
    let (ending, crashing) = (server.connect().await, server.connect().await);
    let other = server.connect().await;
    for (client, table) in [(&ending, "a"), (&crashing, "b")] {
        rows(
            client,
            &format!("CREATE TABLE {table} (n int); CREATE TEMP VIEW v AS SELECT * FROM {table}"),
        )
        .await;
        rows(client, &format!("CREATE TEMP TABLE t AS SELECT '{table}' AS own")).await;
        assert_eq!(rows(client, "SELECT * FROM t").await, [table]);
    }
    let schema = rows(&ending, "SELECT pg_my_temp_schema()::regnamespace::text").await.concat();
    assert_eq!(failure(&other, &format!("SELECT * FROM {schema}.t")).await, "42P01");
    assert_eq!(rows(&other, "SELECT count(*) FROM skein.segments").await, ["0"]);
    drop(ending);
    drop_when_unused(&other, "a").await;
    assert_eq!(failure(&other, "DROP TABLE b").await, "2BP01");
    server.restart();
    drop_when_unused(&server.connect().await, "b").await;
}
