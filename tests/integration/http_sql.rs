//! `POST /sql`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::harness::{Server, rows};
use crate::http::send;

const ENDLESS: &str = "SELECT sum(i % 7) FROM generate_series(1, 1000000000000) i";

fn start() -> Server {
    Server::start_with(|command| command.args(["--http-listen", "127.0.0.1:0"]))
}

fn post(server: &Server, body: Value) -> (u16, Value) {
    send(server, "POST /sql", "", body.to_string().as_bytes())
}

fn ask(server: &Server, sql: &str) -> Value {
    post(server, json!({ "sql": sql })).1
}

/// Sends a request and leaves its response unread.
fn open(server: &Server, version: &str, headers: &str, body: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.http_address.unwrap()).unwrap();
    let length = body.len();
    let head = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {length}\r\n");
    write!(socket, "POST /sql HTTP/{version}\r\n{head}{headers}\r\n{body}").unwrap();
    socket
}

fn body_of(mut socket: TcpStream) -> String {
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.into()
}

async fn await_running(client: &Client, sql: &str, count: usize) {
    let running = format!("SELECT pid FROM pg_stat_activity WHERE query = '{sql}'");
    for _ in 0..3000 {
        if rows(client, &running).await.len() == count {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("{sql} is not running {count} times");
}

#[test]
fn values_keep_their_digits_in_any_json_reader() {
    let server = start();
    let found = ask(
        &server,
        r#"SELECT 1 AS n, 9007199254740991 AS n, -9007199254740993, 0.10, 1e300::float8, 'NaN'::float8,
                  '-Infinity'::real, true, NULL::int, E'a"\n', '{"b": 1}'::jsonb, ARRAY[1, 2]"#,
    );
    let expected = json!([[
        1,
        9007199254740991_i64,
        "-9007199254740993",
        "0.10",
        1e300,
        "NaN",
        "-Infinity",
        true,
        null,
        "a\"\n",
        "{\"b\": 1}",
        "{1,2}"
    ]]);
    assert_eq!(found["rows"], expected);
    assert_eq!([&found["columns"][1], &found["types"][1]], ["n", "bigint"]);
    assert_eq!(ask(&server, "SELECT 1 WHERE false")["rows"], json!([]));
    assert_eq!(ask(&server, "-- nothing")["columns"], json!([]));
}

#[test]
fn parameters_take_the_types_of_their_places_and_stay_values() {
    let server = start();
    let body = r#"{"sql": "SELECT $1::numeric, $2::bigint + 1, $3, $4::text[], $5::jsonb, $6::int, $7::timestamptz",
        "params": [0.12345678901234567890123, 9007199254740993, "'; DROP TABLE hits; --", ["a\",", null, "NULL"],
                   {"a": [1]}, null, "2026-03-02"],
        "settings": {"TimeZone": "Asia/Tokyo"}}"#;
    let expected = json!([[
        "0.12345678901234567890123",
        "9007199254740994",
        "'; DROP TABLE hits; --",
        r#"{"a\",",NULL,"NULL"}"#,
        r#"{"a": [1]}"#,
        null,
        "2026-03-02 00:00:00+09"
    ]]);
    assert_eq!(send(&server, "POST /sql", "", body.as_bytes()).1["rows"], expected);

    for (body, sqlstate) in [
        (json!({ "sql": "SELECT $1::int", "params": ["x"] }), "22P02"),
        (json!({ "sql": "SELECT $1::int", "params": [1, 2] }), "08P01"),
        (json!({ "sql": "SELECT $1::int" }), "42P02"),
        (json!({ "sql": "SELECT $1::int; SELECT 2", "params": [1] }), "42601"),
        (json!({ "sql": "SELECT 1", "settings": { "TimeZone": "Nowhere" } }), "22023"),
        (json!({ "query": "SELECT 1" }), "22P02"),
        (json!({ "sql": "COPY hits FROM STDIN" }), "0A000"),
    ] {
        let (status, found) = post(&server, body.clone());
        assert_eq!((status, &found["error"]["sqlstate"]), (400, &json!(sqlstate)), "{body}");
    }
}

#[test]
fn a_request_is_one_transaction() {
    let server = start();
    assert_eq!(
        ask(&server, "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)")["command"],
        "INSERT 0 2"
    );
    for failing in [
        "INSERT INTO t VALUES (0); SELECT 1 / n FROM t",
        "INSERT INTO t VALUES (0); SELECT 1 / n FROM t; SELECT 1",
        "BEGIN; INSERT INTO t VALUES (0)",
    ] {
        assert!(ask(&server, failing)["error"].is_object(), "{failing}");
    }
    assert_eq!(ask(&server, "INSERT INTO t VALUES (3) RETURNING n")["rows"], json!([[3]]));
    assert_eq!(ask(&server, "BEGIN; INSERT INTO t VALUES (4); COMMIT")["command"], "COMMIT");

    let sql = "INSERT INTO t VALUES (5); SELECT n FROM t ORDER BY 1";
    let (_, cut) = post(&server, json!({ "sql": sql, "limit": 2 }));
    assert_eq!((&cut["rows"], &cut["truncated"]), (&json!([[1], [2]]), &json!(true)));
    let (_, all) = post(&server, json!({ "sql": "SELECT n FROM t ORDER BY 1", "limit": 5 }));
    assert_eq!(
        (&all["rows"], &all["truncated"]),
        (&json!([[1], [2], [3], [4], [5]]), &json!(false))
    );
}

#[tokio::test]
async fn nothing_commits_after_a_disconnect_a_failure_beyond_the_limit_or_in_a_read_only_request() {
    let server = start();
    let client = server.connect().await;
    ask(&server, "CREATE TABLE t AS SELECT 1 AS n");
    let sleep = "SELECT pg_sleep(3)";
    for sql in [format!("{sleep}; DELETE FROM t"), format!("DELETE FROM t; {sleep}")] {
        let socket = open(&server, "1.1", "", &json!({ "sql": sql }).to_string());
        await_running(&client, sleep, 1).await;
        drop(socket);
        await_running(&client, sleep, 0).await;
    }
    let late = "DELETE FROM t; SELECT 1 / (i - 90000) FROM generate_series(1, 90000) i";
    assert_eq!(post(&server, json!({ "sql": late, "limit": 5 })).1["error"]["sqlstate"], "22012");
    for sql in [
        "DELETE FROM t",
        "BEGIN READ WRITE; DELETE FROM t; COMMIT",
        "SET default_transaction_read_only = off; COMMIT; DELETE FROM t",
    ] {
        let (status, found) = post(&server, json!({ "sql": sql, "read_only": true }));
        assert_eq!((status, &found["error"]["sqlstate"]), (400, &json!("25006")), "{sql}");
    }
    let (_, left) = post(&server, json!({ "sql": "TABLE t", "read_only": true }));
    assert_eq!(left["rows"], json!([[1]]));
}

#[test]
fn an_error_has_its_line_and_column() {
    let server = start();
    ask(&server, "CREATE FUNCTION f() RETURNS TABLE (n int) LANGUAGE sql AS 'SELECT 1'");
    for (sql, line, column) in [
        ("SELECT 'é', nope FROM hits", 1, 13),
        ("SELECT 1;\nSELECT *\n  FROM nowhere", 3, 8),
        ("SELECT count(*) FROM hits WHERE missing(ts)", 1, 33),
        ("SELECT * FROM f() WHERE n = 'x'", 1, 25),
        ("SELECT * FROM top_pages(hits => (SELECT 1))", 1, 15),
        ("SELECT * FROM top_pages(hits => (SELECT nope))", 1, 41),
        ("SELECT 1 +\n FROM FROM hits", 2, 2),
        ("SELECT 1 2", 1, 10),
        ("SELECT (1", 1, 10),
        ("SELECT 'open", 1, 8),
    ] {
        let found = ask(&server, sql);
        assert_eq!(
            found["error"]["position"],
            json!({ "line": line, "column": column }),
            "{sql}: {found}"
        );
    }
}

#[test]
fn a_long_result_is_whole_or_cannot_be_taken_for_whole() {
    let server = start();
    let found = ask(&server, "SELECT i FROM generate_series(1, 100000) i ORDER BY 1");
    assert!(
        found["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[0].as_i64().unwrap())
            .eq(1..=100_000)
    );

    let failing = r#"{"sql": "SELECT 1 / (i - 3000000), i FROM generate_series(1, 3000000) i"}"#;
    let text = body_of(open(&server, "1.0", "", failing));
    assert!(text.starts_with("{\"columns\"") && serde_json::from_str::<Value>(&text).is_err());
    let last: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    assert_eq!(last["error"]["sqlstate"], "22012");
    let chunks = body_of(open(&server, "1.1", "Accept: text/csv\r\n", failing));
    assert!(!chunks.ends_with("\r\n0\r\n\r\n"));
}

#[test]
fn csv_keeps_formulas_as_text() {
    let sql = r#"{"sql": "SELECT '=1+1' AS \"@a\", -1 AS b, 'x,\"y' AS c, NULL AS d, '' AS e"}"#;
    let found = body_of(open(&start(), "1.0", "Accept: text/csv\r\n", sql));
    assert_eq!(found, "\"'@a\",b,c,d,e\n\"'=1+1\",-1,\"x,\"\"y\",,\"\"\n");
}

#[tokio::test]
async fn a_query_ends_on_a_disconnect_a_cancel_or_a_timeout() {
    let server = start();
    let client = server.connect().await;
    for sql in [ENDLESS, "SELECT * FROM generate_series(1, 1000000000000)"] {
        let socket = open(&server, "1.1", "", &json!({ "sql": sql }).to_string());
        await_running(&client, sql, 1).await;
        drop(socket);
        await_running(&client, sql, 0).await;
    }

    let socket = open(&server, "1.0", "", &json!({ "sql": ENDLESS }).to_string());
    await_running(&client, ENDLESS, 1).await;
    rows(
        &client,
        &format!("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = '{ENDLESS}'"),
    )
    .await;
    assert!(body_of(socket).contains("57014"));
    let unread = "SELECT * FROM generate_series(1, 1000000000000)";
    let body = json!({ "sql": unread, "settings": { "statement_timeout": 5000 } });
    let _socket = open(&server, "1.1", "", &body.to_string());
    await_running(&client, unread, 1).await;
    await_running(&client, unread, 0).await;
    let timed = ask(&server, &format!("SET statement_timeout = 50; {ENDLESS}"));
    assert_eq!(timed["error"]["sqlstate"], "57014");
}

#[test]
fn logins_rights_and_policies_hold_and_other_sites_are_refused() {
    let server = Server::start_with(|command| {
        command.args(["--http-listen", "127.0.0.1:0"]).env("SKEIN_PASSWORD", "secret")
    });
    let ask = |login: &str, headers: &str, body: Value| {
        let login = format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login));
        let headers = format!("Host: stats.example:4242\r\n{login}{headers}");
        send(&server, "POST /sql", &headers, body.to_string().as_bytes())
    };
    let setup = "CREATE TABLE t (owner text); INSERT INTO t VALUES ('ann'), ('bob');
        CREATE ROLE ann LOGIN PASSWORD 'a'; GRANT SELECT ON t TO ann;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (owner = current_user)";
    assert_eq!(ask("skein:secret", "", json!({ "sql": setup })).0, 200);

    let read = json!({ "sql": "TABLE t" });
    assert_eq!(ask("ann:a", "", read.clone()).1["rows"], json!([["ann"]]));
    assert_eq!(ask("ann:wrong", "", read.clone()).0, 401);
    assert_eq!(post(&server, read.clone()).0, 401);
    assert_eq!(ask("ann:a", "", json!({ "sql": "DELETE FROM t" })).0, 403);
    assert_eq!(
        ask("ann:a", "", json!({ "sql": "TABLE t", "settings": { "role": "skein" } })).0,
        403
    );
    for (headers, status) in [
        ("Origin: http://stats.example:4242\r\n", 200),
        ("Origin: https://proxy.example\r\nSec-Fetch-Site: same-origin\r\n", 200),
        ("Origin: http://stats.example:8080\r\n", 403),
        ("Origin: null\r\n", 403),
        ("Origin: https://blog.stats.example\r\nSec-Fetch-Site: same-site\r\n", 403),
        ("Sec-Fetch-Site: cross-site\r\n", 403),
    ] {
        assert_eq!(ask("ann:a", headers, read.clone()).0, status, "{headers}");
    }
}
