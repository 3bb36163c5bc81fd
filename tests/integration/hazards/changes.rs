//! Changes that arrive as drivers send them, and changes that are larger than memory.

use super::{COMPUTING, Capped};
use crate::harness::{failure, rows};
use crate::raw::{Raw, bind, execute, message, parse, query, sync};

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)";

#[test]
fn a_change_answers_with_its_tag_and_runs_once_and_only_on_execute() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    raw.ask(&[query(TABLE)]);
    let merge =
        "MERGE INTO t USING (SELECT $1::int) s (id) ON t.id = s.id WHEN MATCHED THEN DELETE";
    for (sql, tag) in [
        ("UPDATE t SET v = v + $1", "UPDATE 2"),
        ("DELETE FROM t WHERE id = $1", "DELETE 1"),
        (merge, "MERGE 1"),
        ("INSERT INTO t VALUES ($1) ON CONFLICT (id) DO UPDATE SET v = $1 + 5", "INSERT 0 1"),
    ] {
        let bound = [parse("", sql), message(b'D', b"S\0"), bind("", "", &["1"], &[])];
        raw.send(&bound);
        assert_eq!(raw.ask(&[message(b'D', b"P\0"), sync()]), "1 t n 2 n Z(I)");
        raw.send(&bound);
        let answer = raw.ask(&[execute("", 0), execute("", 0), sync()]);
        assert_eq!(answer, format!("1 t n 2 C({tag}) E(55000) Z(I)"));
        assert_eq!(raw.ask(&[query("SELECT sum(v) FROM t")]), "T D(3) C(SELECT 1) Z(I)", "{sql}");
    }

    // All rows are changed, however few of them are fetched.
    let returning = [parse("", "UPDATE t SET v = 7 RETURNING v"), bind("", "", &[], &[])];
    raw.send(&returning);
    assert_eq!(raw.ask(&[execute("", 1), sync()]), "1 2 D(7) s Z(I)");
    let answer = raw.ask(&[query("DELETE FROM t RETURNING v")]);
    assert_eq!(answer, "T D(7) D(7) C(DELETE 2) Z(I)");
}

#[tokio::test]
async fn a_null_parameter_deletes_nothing() {
    let server = Capped::start();
    let client = server.connect().await;
    rows(&client, TABLE).await;
    let deleted = client.execute("DELETE FROM t WHERE id = $1", &[&None::<i32>]).await;
    assert_eq!(deleted.unwrap(), 0);
    assert_eq!(rows(&client, "SELECT count(*) FROM t").await, ["2"]);
}

#[test]
fn a_time_in_a_parameter_keeps_its_offset() {
    let server = Capped::start();
    let (mut raw, time) = (Raw::connect(&server), "2026-03-02 01:00:00+01");
    raw.send(&[parse("", &format!("SELECT $1::timestamptz, $1 = timestamptz '{time}'"))]);
    let answer = raw.ask(&[bind("", "", &[time], &[]), execute("", 0), sync()]);
    assert_eq!(answer, "1 2 D(2026-03-02 00:00:00+00,t) C(SELECT 1) Z(I)");
}

#[tokio::test]
async fn a_failed_job_leaves_no_change_and_no_file() {
    let server = Capped::start();
    let client = server.connect().await;
    let files = || walkdir::WalkDir::new(server.store().join("data")).into_iter().flatten();
    let files = || files().filter(|entry| entry.file_type().is_file()).count();
    let fill = "CREATE TABLE t (day date, id int, v int, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
        INSERT INTO t SELECT date '2024-03-01' + n / 10000, n, 1 FROM generate_series(0, 39999) AS n";
    rows(&client, fill).await;
    // The first fails after whole days have been rewritten, and the second after all has been.
    assert_eq!(failure(&client, "UPDATE t SET v = 100 / (39999 - id)").await, "22012");
    let merge = "MERGE INTO t USING (VALUES (-1)) AS s (id) ON t.id = s.id
        WHEN NOT MATCHED THEN INSERT VALUES ('2024-03-01', 5)
        WHEN NOT MATCHED BY SOURCE THEN UPDATE SET v = 2";
    assert_eq!(failure(&client, merge).await, "23505");
    assert_eq!(rows(&client, "SELECT count(*), sum(v) FROM t").await, ["40000|40000"]);
    assert_eq!(files(), 4);
}

#[tokio::test]
async fn changes_larger_than_memory_finish() {
    let server = Capped::start();
    let client = server.connect().await;
    let fill = "CREATE TABLE t (day date, id int, pad text) PARTITION BY RANGE (day);
        INSERT INTO t SELECT date '2024-03-01' + n / 10000, n FROM generate_series(0, 299999) AS n";
    rows(&client, fill).await;
    // No segment is complete before the end, so 300 MB of new values wait.
    let update = "UPDATE t SET pad = repeat('x', 1000) || id % 10 WHERE id % 10000 > 0";
    assert_eq!(client.execute(update, &[]).await.unwrap(), 299_970);
    let check = "SELECT count(*) FROM t WHERE substr(pad, 1000) = 'x' || id % 10";
    assert_eq!(rows(&client, check).await, ["299970"]);
}

#[tokio::test]
async fn lock_timeout_ends_the_wait_for_another_change() {
    let server = Capped::start();
    let (client, mut holder) = (server.connect().await, Raw::connect(&server));
    rows(&client, &format!("{TABLE}; SET lock_timeout = 20")).await;
    holder.send(&[query(&format!("UPDATE t SET v = 0 WHERE id = ({COMPUTING})"))]);
    // It succeeds until the other statement has the lock.
    let waited = loop {
        if let Err(error) = client.batch_execute("DELETE FROM t WHERE id = 9").await {
            break error;
        }
    };
    assert_eq!(waited.code().unwrap().code(), "55P03");
}
