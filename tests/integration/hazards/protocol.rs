//! The protocol, message by message.

use chrono::{DateTime, Utc};
use tokio_postgres::types::Type;

use super::Capped;
use crate::harness::{failure, rows, sqlstate};
use crate::raw::{Raw, bind, execute, message, parse, query, startup, sync};

const FIVE: &str = "SELECT n FROM generate_series(1, 5) AS n";

/// Parse, Bind and Execute of the unnamed statement, and Sync.
fn extended(sql: &str, limit: i32) -> Vec<Vec<u8>> {
    vec![parse("", sql), bind("", "", &[], &[]), execute("", limit), sync()]
}

#[test]
fn a_simple_query_gives_each_result_and_the_state_of_the_transaction() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    for (sql, answer) in [
        ("-- ping", "I Z(I)"),
        (";", "I Z(I)"),
        ("SELECT 1; SELECT 2", "T D(1) C(SELECT 1) T D(2) C(SELECT 1) Z(I)"),
        ("SET TIME ZONE 'Asia/Tokyo'", "C(SET) S(TimeZone=Asia/Tokyo) Z(I)"),
        ("BEGIN; SHOW timezone", "C(BEGIN) T D(Asia/Tokyo) C(SHOW) Z(T)"),
        ("selec 1", "E(42601) Z(E)"),
        ("SELECT 1", "E(25P02) Z(E)"),
        ("COMMIT", "C(ROLLBACK) Z(I)"),
    ] {
        assert_eq!(raw.ask(&[query(sql)]), answer, "{sql}");
    }
}

#[test]
fn a_row_limit_suspends_a_portal_and_sizes_nothing() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    for limit in [i32::MAX, 0, -1] {
        assert_eq!(raw.ask(&extended("SELECT 1", limit)), "1 2 D(1) C(SELECT 1) Z(I)");
    }
    let open = [parse("", FIVE), bind("p", "", &[], &[]), execute("p", 2), sync()];
    assert_eq!(raw.ask(&open), "1 2 D(1) D(2) s Z(I)");
    assert_eq!(raw.ask(&[execute("p", 0), sync()]), "E(34000) Z(I)");

    raw.ask(&[query("BEGIN")]);
    assert_eq!(raw.ask(&open), "1 2 D(1) D(2) s Z(T)");
    assert_eq!(raw.ask(&[query("FETCH 1 FROM p")]), "T D(3) C(FETCH 1) Z(T)");
    assert_eq!(raw.ask(&[execute("p", 0), sync()]), "D(4) D(5) C(SELECT 2) Z(T)");
    assert_eq!(raw.ask(&[execute("p", 0), sync()]), "C(SELECT 0) Z(T)");
}

#[test]
fn a_write_runs_once_and_only_on_execute() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    raw.ask(&[query("CREATE TABLE t (n int)")]);
    let count = |raw: &mut Raw| raw.ask(&[query("SELECT count(*) FROM t")]);
    let describe = [message(b'D', b"Sadd\0"), bind("", "add", &["1"], &[]), message(b'D', b"P\0")];
    raw.send(&[parse("add", "INSERT INTO t VALUES ($1)")]);
    raw.send(&describe);
    assert_eq!(raw.ask(&[sync()]), "1 t n 2 n Z(I)");
    let twice = [bind("", "add", &["1"], &[]), execute("", 0), execute("", 0), sync()];
    assert_eq!(raw.ask(&twice), "2 C(INSERT 0 1) E(55000) Z(I)");
    // Everything up to a Sync is one transaction.
    assert_eq!(count(&mut raw), "T D(0) C(SELECT 1) Z(I)");
    let once = [bind("", "add", &["1"], &[]), execute("", 0), message(b'C', b"Sadd\0"), sync()];
    assert_eq!(raw.ask(&once), "2 C(INSERT 0 1) 3 Z(I)");
    assert_eq!(count(&mut raw), "T D(1) C(SELECT 1) Z(I)");
}

#[test]
fn a_change_is_answered_with_its_count_and_no_rows() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    raw.ask(&[query("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2), (3)")]);
    for (sql, tag) in [
        ("UPDATE t SET n = n + $1", "UPDATE 3"),
        ("DELETE FROM t WHERE n > $1 + 1", "DELETE 2"),
        ("MERGE INTO t USING t AS u ON t.n = u.n WHEN MATCHED THEN UPDATE SET n = $1", "MERGE 1"),
    ] {
        let (bound, described) = (bind("", "", &["3"], &[]), message(b'D', b"P\0"));
        let answer = raw.ask(&[parse("", sql), bound, described, execute("", 0), sync()]);
        assert_eq!(answer, format!("1 2 n C({tag}) Z(I)"));
    }
}

#[tokio::test]
async fn an_error_has_its_own_code_and_no_path_of_the_servers() {
    let server = Capped::start();
    let client = server.connect().await;
    for (sql, state) in
        [("selec 1", "42601"), ("SELECT * FROM nosuch", "42P01"), ("SELECT 1 / 0", "22012")]
    {
        assert_eq!(failure(&client, sql).await, state, "{sql}");
    }
    rows(&client, "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)").await;
    rows(&client, "VACUUM").await;
    let path = rows(&client, "SELECT path FROM skein.segments").await.concat();
    std::fs::remove_file(server.store().join(&path)).unwrap();
    let told = super::message(&client, "SELECT * FROM t").await;
    assert!(told.contains(&path) && !told.contains(server.store().to_str().unwrap()), "{told}");
}

#[test]
fn a_failed_login_ends_the_connection() {
    let server = Capped::start();
    let mut admin = Raw::connect(&server);
    admin.ask(&[query("CREATE ROLE boss LOGIN SUPERUSER PASSWORD 'x'; CREATE TABLE t (n int)")]);
    let mut raw = Raw::open(&server);
    raw.send(&[startup(0, "user\0boss\0")]);
    assert_eq!(raw.next(), "R");
    raw.send(&[message(b'p', b"SCRAM-SHA-256\0\0\0\0\x0bn,,n=,r=abc")]);
    assert_eq!(raw.next(), "R");
    let nonce = raw.challenge.split(',').next().unwrap();
    let proof = format!("c=biws,{nonce},p={}=", "A".repeat(43));
    raw.send(&[message(b'p', proof.as_bytes())]);
    assert_eq!(raw.next(), "E(28P01)");
    assert_eq!(raw.ask(&[query("INSERT INTO t VALUES (1)")]), "closed");
    assert_eq!(admin.ask(&[query("SELECT count(*) FROM t")]), "T D(0) C(SELECT 1) Z(I)");
}

#[test]
fn each_column_has_its_own_format() {
    let server = Capped::start();
    let ask =
        [parse("", "SELECT 1, 2, true"), bind("", "", &[], &[1, 0, 1]), execute("", 0), sync()];
    assert_eq!(Raw::connect(&server).ask(&ask), r"1 2 D(\x00\x00\x00\x01,2,\x01) C(SELECT 1) Z(I)");
}

#[test]
fn a_bad_message_fails_alone() {
    let server = Capped::start();
    let mut raw = Raw::connect(&server);
    assert_eq!(raw.ask(&[parse("s", "SELECT $1::int, 2, 3"), sync()]), "1 Z(I)");
    for (bad, state) in [
        (message(b'B', b""), "08P01"),
        (message(b'B', b"\0s\0\0\0\0\x01\x7f\xff\xff\xff"), "08P01"),
        (message(b'D', b"X\0"), "08P01"),
        (bind("", "s", &["1"], &[0, 1]), "08P01"),
        (bind("", "s", &[], &[]), "08P01"),
        (bind("", "s", &["1"], &[2]), "22023"),
        (bind("", "s", &["one"], &[]), "22P02"),
        (bind("", "s", &["\0"], &[]), "22021"),
        (bind("", "nosuch", &[], &[]), "26000"),
        (parse("s", "SELECT 1"), "42P05"),
        (parse("", "SELECT 1; SELECT 2"), "42601"),
        (parse("", "SELECT * FROM nosuch"), "42P01"),
        (message(b'P', b"\0SELECT '\xff'\0\0\0"), "22021"),
    ] {
        assert_eq!(raw.ask(&[bad, execute("", 0), sync()]), format!("E({state}) Z(I)"));
    }
    assert_eq!(raw.ask(&[message(b'Q', b"SELECT '\xff'\0")]), "E(22021) Z(I)");
    assert_eq!(raw.ask(&extended("", 0)), "1 2 I Z(I)");
    assert_eq!(raw.ask(&extended("SELECT 1", 0)), "1 2 D(1) C(SELECT 1) Z(I)");
}

#[test]
fn a_bad_frame_ends_the_connection() {
    let server = Capped::start();
    let announce = |tag: u8, length: u32| [&[tag], &length.to_be_bytes()[..]].concat();
    assert_eq!(Raw::connect(&server).ask(&[announce(b'Q', 900 << 20)]), "E(54000) closed");
    assert_eq!(Raw::connect(&server).ask(&[announce(b'Q', 3)]), "E(08P01) closed");
    assert_eq!(Raw::connect(&server).ask(&[announce(b'?', 4)]), "E(08P01) closed");
    assert_eq!(Raw::open(&server).ask(&[b"GET ".to_vec()]), "E(08P01) closed");
}

#[test]
fn statements_portals_and_connections_are_limited() {
    let server = Capped::start_with(|serve| serve.args(["--max-connections", "1"]));
    let mut raw = Raw::connect(&server);
    let flood = |each: &dyn Fn(&str) -> Vec<u8>| -> Vec<_> {
        (0..2000).map(|n| each(&format!("n{n}"))).chain([sync()]).collect()
    };
    assert!(raw.ask(&flood(&|name| parse(name, "BEGIN"))).ends_with("1 1 E(54000) Z(I)"));
    assert!(raw.ask(&flood(&|name| bind(name, "n0", &[], &[]))).ends_with("2 2 E(54000) Z(I)"));

    let login = [startup(0, "user\0skein\0")];
    assert_eq!(Raw::open(&server).ask(&login), "R E(53300) closed");
    assert_eq!(raw.ask(&[message(b'X', b"")]), "closed");
}

#[test]
fn the_startup_packet_carries_settings() {
    let server = Capped::start();
    let login = |minor, pairs: &str| {
        Raw::open(&server).ask(&[startup(minor, &format!("user\0skein\0{pairs}"))])
    };
    let answer =
        login(0, "TimeZone\0Asia/Tokyo\0options\0-c application_name=a\\ b --timezone=UTC\0");
    assert!(
        answer.contains("S(TimeZone=Asia/Tokyo)") && answer.contains("S(application_name=a b)")
    );
    assert!(login(2, "_pq_.novelty\0on\0").starts_with("v R"));
    assert_eq!(login(0, "TimeZone\0Mars/Base\0"), "R E(22023) closed");
    assert_eq!(login(0, "database\0nosuch\0"), "R E(3D000) closed");
}

#[tokio::test]
async fn a_driver_sends_and_gets_binary_values() {
    let server = Capped::start();
    let client = server.connect().await;
    client.batch_execute("CREATE TABLE t (ts timestamptz, page text, n bigint)").await.unwrap();
    let ts: DateTime<Utc> = "2026-03-02T00:00:00.25Z".parse().unwrap();
    let added =
        client.execute("INSERT INTO t VALUES ($1, $2, $3)", &[&ts, &"é", &None::<i64>]).await;
    assert_eq!(added.unwrap(), 1);
    assert_eq!(rows(&client, "SELECT * FROM t").await, ["2026-03-02 00:00:00.25+00|é|NULL"]);

    let find = client.prepare("SELECT ts, n FROM t WHERE page = ANY($1) LIMIT $2").await.unwrap();
    assert_eq!(find.params(), [Type::TEXT_ARRAY, Type::INT8]);
    let row = client.query_one(&find, &[&vec!["a", "é"], &5_i64]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (ts, None::<i64>));

    client
        .batch_execute("DROP TABLE t; CREATE TABLE t (ts date, page text, n bigint)")
        .await
        .unwrap();
    assert_eq!(sqlstate(client.query(&find, &[&vec!["é"], &5_i64]).await), "0A000");
}
