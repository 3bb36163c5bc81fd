//! Many small writes: shared commits, named batches, and what is merged and removed afterwards.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use tokio_postgres::Client;
use walkdir::WalkDir;

use crate::damage::run;
use crate::harness::{Server, failure, rows, skein};
use crate::splice::{MARCH, filled, slices};

const TABLE: &str = "CREATE TABLE t (ts timestamptz, n int) PARTITION BY RANGE (ts)";

pub(crate) fn files(server: &Server, folder: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(server.store().join(folder)).sort_by_file_name().into_iter();
    entries.flatten().filter(|entry| entry.file_type().is_file()).map(|e| e.into_path()).collect()
}

/// A server that deletes a file as soon as no statement needs it.
fn without_history() -> Server {
    Server::start_with(|serve| serve.env("SKEIN_HISTORY", "0"))
}

fn insert(n: usize) -> String {
    format!("INSERT INTO t VALUES ({MARCH} - interval '1 s' * {n} - interval '1 s', {n})")
}

async fn clients(server: &Server, count: usize) -> Vec<Client> {
    join_all((0..count).map(|_| server.connect())).await
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("it never came to hold");
}

#[tokio::test]
async fn a_batch_is_stored_once_across_races_restarts_and_checkpoints() {
    let mut server = Server::start();
    rows(&server.connect().await, TABLE).await;
    let batch = format!("BEGIN; SET LOCAL skein.batch_id = 'first'; {}", insert(1));
    let racing = clients(&server, 4).await;
    for sql in [batch.as_str(), "COMMIT"] {
        join_all(racing.iter().map(|client| rows(client, sql))).await;
    }
    for before_the_restart in ["SELECT 1", "VACUUM"] {
        rows(&server.connect().await, before_the_restart).await;
        server.restart();
        let retry = format!("{batch}; COMMIT; SELECT count(*) FROM t");
        assert_eq!(rows(&server.connect().await, &retry).await, ["1"]);
    }
}

#[tokio::test]
async fn a_retry_that_the_first_attempt_overtakes_does_not_trip_over_its_keys() {
    let server = Server::start();
    let (first, retry) = (server.connect().await, server.connect().await);
    rows(&first, "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE audit (id int)").await;
    let audit = "INSERT INTO audit VALUES (1); COMMIT";
    for (id, rest) in ["COMMIT", audit].into_iter().enumerate() {
        let begin =
            format!("BEGIN; SET LOCAL skein.batch_id = '{id}'; INSERT INTO keyed VALUES ({id})");
        rows(&retry, &begin).await;
        rows(&first, &format!("{begin}; {rest}")).await;
        rows(&retry, rest).await;
    }
    let counts = "SELECT count(*) FROM keyed; SELECT count(*) FROM audit";
    assert_eq!(rows(&retry, counts).await, ["2", "1"]);

    rows(&retry, "BEGIN; SET LOCAL skein.batch_id = 'other'; INSERT INTO keyed VALUES (9)").await;
    rows(&first, "INSERT INTO keyed VALUES (9)").await;
    assert_eq!(failure(&retry, audit).await, "23505");
}

#[tokio::test]
async fn concurrent_writes_share_records() {
    let server = Server::start();
    let writers = clients(&server, 32).await;
    rows(&writers[0], TABLE).await;
    for (n, writer) in writers.iter().enumerate() {
        rows(writer, &format!("BEGIN; {}", insert(n))).await;
    }
    let before = files(&server, "log").len();
    join_all(writers.iter().map(|writer| rows(writer, "COMMIT"))).await;
    assert!(files(&server, "log").len() - before < writers.len());
    assert_eq!(rows(&writers[0], "SELECT count(DISTINCT n) FROM t").await, ["32"]);
}

#[tokio::test]
async fn a_thousand_small_batches_leave_few_files_and_start_in_little_memory() {
    let mut server = Server::start_with(|serve| {
        serve.env("SKEIN_UPKEEP_INTERVAL", "0.02").env("SKEIN_MEMORY_LIMIT", "300MB")
    });
    let writers = clients(&server, 8).await;
    rows(&writers[0], TABLE).await;
    let write = async |(first, writer): (usize, &Client)| {
        for n in (first..1000).step_by(8) {
            rows(writer, &insert(n)).await;
        }
    };
    join_all(writers.iter().enumerate().map(write)).await;
    eventually(async || files(&server, "data").len() < 8 && files(&server, "log").len() < 110)
        .await;

    server.restart();
    let client = server.connect().await;
    assert_eq!(rows(&client, "SELECT count(*), sum(n) FROM t").await, ["1000|499500"]);
    rows(&client, "VACUUM").await;
    let by_time: Vec<_> = (0..1000).rev().map(|n| n.to_string()).collect();
    assert_eq!(rows(&client, "SELECT n FROM t").await, by_time);
}

#[tokio::test]
async fn merging_a_day_leaves_the_others_cached() {
    let (_server, client) = filled(MARCH).await;
    let query = "SELECT page, count(*) FROM hits GROUP BY 1";
    rows(&client, "INSERT INTO hits (ts) VALUES ('2024-03-05 12:00')").await;
    assert_eq!(slices(&client, query).await, [0, 0, 6]);
    rows(&client, "VACUUM").await;
    assert_eq!(slices(&client, query).await, [0, 4, 1]);
}

#[tokio::test]
async fn a_reader_keeps_its_files_through_upkeep_here_and_in_another_process() {
    let server = without_history();
    let (reader, writer) = (server.connect().await, server.connect().await);
    rows(&writer, TABLE).await;
    for n in 0..3 {
        let each = format!("(VALUES ({n}), ({n} + 10)) AS v (n), generate_series(1, 1000)");
        rows(&writer, &format!("INSERT INTO t SELECT {MARCH}, n FROM {each}")).await;
    }
    rows(&reader, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    rows(&writer, "DELETE FROM t WHERE n >= 10").await;
    rows(&writer, "VACUUM").await;
    let other = skein().args(["sql", "-c", "VACUUM", "--data"]).arg(server.store()).output();
    assert!(other.unwrap().status.success());

    assert_eq!(files(&server, "data").len(), 4);
    assert_eq!(rows(&reader, "SELECT sum(n) FROM t; COMMIT").await, ["36000"]);
    rows(&writer, "VACUUM").await;
    assert_eq!(files(&server, "data").len(), 1);
}

#[tokio::test]
async fn nothing_that_has_ended_keeps_a_file() {
    let server = without_history();
    let (idle, leaving) = (server.connect().await, server.connect().await);
    rows(&idle, TABLE).await;
    let fill = format!("INSERT INTO t SELECT {MARCH}, n FROM generate_series(0, 1000) AS n");
    for _ in 0..3 {
        rows(&idle, &fill).await;
    }
    let prepared = idle.prepare("SELECT sum(n) FROM t").await.unwrap();
    idle.query(&prepared, &[]).await.unwrap();
    let by_key = "SELECT sum(c) FROM (SELECT count(*) AS c FROM t GROUP BY n) AS groups";
    assert!(rows(&idle, &format!("EXPLAIN {by_key}")).await.concat().contains("SpliceByKeyExec"));
    rows(&idle, by_key).await;
    for n in 0..100 {
        let query = ["SELECT 1 / (n - {}) FROM t", "SELECT sum(1 / (n - {})) FROM t"][n % 2];
        assert_eq!(failure(&idle, &query.replace("{}", &n.to_string())).await, "22012");
    }
    assert_eq!(failure(&idle, "UPDATE t SET n = 1 / n").await, "22012");
    rows(&idle, "SELECT * FROM t LIMIT 1; SELECT * FROM skein.segments, pg_class LIMIT 1").await;
    rows(&idle, &format!("BEGIN; {fill}; ROLLBACK")).await;
    rows(&leaving, "BEGIN; DECLARE c CURSOR FOR SELECT * FROM t; FETCH 1 FROM c").await;
    drop(leaving);

    let sweeper = server.connect().await;
    eventually(async || {
        rows(&sweeper, "VACUUM").await;
        files(&server, "data").len() == 1
    })
    .await;
}

#[tokio::test]
async fn old_days_expire_in_the_background() {
    let server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.01"));
    let client = server.connect().await;
    rows(&client, &format!("{TABLE} WITH (retention = '7 days')")).await;
    rows(&client, "INSERT INTO t VALUES (now(), 1), (now() - interval '9 days', 2)").await;
    eventually(async || rows(&client, "SELECT n FROM t").await == ["1"]).await;
}

/// The files of the store that hold `text`, also in a pack or an inline segment. A column's name and
/// its least and greatest value are never compressed.
fn files_with(server: &Server, text: &str) -> Vec<PathBuf> {
    let holds = |bytes: Vec<u8>| {
        let bytes = zstd::decode_all(&*bytes).unwrap_or(bytes);
        let strings = bytes.split(|byte| *byte == b'"');
        let mut inline = strings.filter_map(|string| BASE64_STANDARD.decode(string).ok());
        let has_text = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
        has_text(&bytes) || inline.any(|file| has_text(&file))
    };
    files(server, "").into_iter().filter(|file| std::fs::read(file).is_ok_and(holds)).collect()
}

const PEOPLE: &str = "
    CREATE TABLE people (ts date, id int, mail text, note text, secret_weight float8)
    PARTITION BY RANGE (ts);
    CREATE MATERIALIZED VIEW mails AS SELECT mail, count(*) FROM people GROUP BY 1;
    INSERT INTO people VALUES ('2026-03-01', 1, 'ada', 'a', 1), ('2026-03-02', 2, 'bob', 'b', 2),
        ('2026-03-01', 3, 'secret_mail', 'c', 3), ('2026-03-02', 4, 'cy', 'secret_note', 4)";

#[tokio::test]
async fn vacuum_full_erases_whatever_was_removed() {
    let mut server = Server::start();
    rows(&server.connect().await, PEOPLE).await;
    for (statement, gone) in [
        ("ALTER TABLE people DROP COLUMN secret_weight", "secret_weight"),
        ("DELETE FROM people WHERE id = 3", "secret_mail"),
        ("UPDATE people SET note = 'd' WHERE id = 4", "secret_note"),
        ("BEGIN; INSERT INTO people (ts, note) SELECT now(), 'undone' FROM generate_series(0, 1000);
             ROLLBACK", "undone"),
    ] {
        let client = server.connect().await;
        rows(&client, "VACUUM").await;
        rows(&client, statement).await;
        assert!(!files_with(&server, gone).is_empty(), "{statement}");
        // The lease of the process that is killed must not keep anything.
        server.restart();
        rows(&server.connect().await, "VACUUM FULL").await;
        assert_eq!(files_with(&server, gone), [] as [PathBuf; 0], "{statement}");
    }
    let client = server.connect().await;
    let left = ["2026-03-01|1|ada|a", "2026-03-02|2|bob|b", "2026-03-02|4|cy|d"];
    assert_eq!(rows(&client, "SELECT * FROM people ORDER BY id").await, left);
    assert_eq!((files(&server, "data").len(), files(&server, "states").len()), (2, 2));
    rows(&client, "DROP TABLE people CASCADE").await;
    rows(&client, "VACUUM FULL").await;
    assert!(files_with(&server, "people").is_empty() && files(&server, "states").is_empty());
    run(server.store(), &["check"]).unwrap();
}

#[tokio::test]
async fn vacuum_full_waits_for_another_process_and_leaves_a_reader_its_files() {
    let server = Server::start();
    let (reader, writer) = (server.connect().await, server.connect().await);
    rows(&writer, PEOPLE).await;
    rows(&writer, "VACUUM").await;
    rows(&reader, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    rows(&writer, "DELETE FROM people WHERE id = 3").await;
    rows(&writer, "VACUUM FULL").await;
    assert_eq!(files_with(&server, "secret_mail").len(), 1);
    assert_eq!(rows(&reader, "SELECT sum(id) FROM people; COMMIT").await, ["10"]);

    assert_eq!(run(server.store(), &["sql", "-c", "VACUUM FULL"]).unwrap(), "VACUUM\n");
    assert!(files_with(&server, "secret_mail").is_empty());
    rows(&writer, "INSERT INTO people (ts, id) VALUES (now(), 5)").await;
    assert_eq!(rows(&server.beside().connect().await, "SELECT sum(id) FROM people").await, ["12"]);
}
