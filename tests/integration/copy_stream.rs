//! `COPY FROM STDIN` and `COPY TO STDOUT`.

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::{Client, Error};

use crate::harness::{Server, rows, sqlstate};
use crate::raw::{Raw, message, query};

/// Sends `data` in messages of `piece` bytes.
async fn copy_in(client: &Client, sql: &str, data: &[u8], piece: usize) -> Result<u64, Error> {
    let mut sink = std::pin::pin!(client.copy_in(sql).await?);
    for piece in data.chunks(piece) {
        sink.send(Bytes::copy_from_slice(piece)).await?;
    }
    sink.finish().await
}

async fn copy_out(client: &Client, sql: &str) -> Vec<u8> {
    client.copy_out(sql).await.unwrap().try_collect::<Vec<_>>().await.unwrap().concat()
}

#[tokio::test]
async fn every_format_takes_back_what_it_wrote_however_it_is_cut() {
    let server = Server::start();
    let client = server.connect().await;
    let create = "(n int, s text, ts timestamptz, x numeric(6, 2), tags jsonb, \
                  twice int GENERATED ALWAYS AS (2 * n) STORED)";
    rows(&client, &format!("CREATE TABLE a {create}; CREATE TABLE b {create}")).await;
    let insert = r#"INSERT INTO a VALUES (1, E'a,"b"\t\\\r\n''é', '2024-01-01 10:00+02', -1.5, '{"k": "v"}'),
                    (2, '', NULL, 0, NULL), (3, NULL, NULL, NULL, NULL), (4, '\N', NULL, 1, '[]')"#;
    rows(&client, insert).await;
    let expected = rows(&client, "SELECT * FROM a ORDER BY n").await;
    for options in [
        "",
        "(FORMAT csv, HEADER)",
        "(FORMAT 'binary')",
        "WITH DELIMITER AS ',' NULL AS 'nil'",
        r"CSV QUOTE '''' ESCAPE '\'",
    ] {
        let data = copy_out(&client, &format!("COPY a TO STDOUT {options}")).await;
        for piece in [1, 7, data.len()] {
            rows(&client, "BEGIN").await;
            let added =
                copy_in(&client, &format!("COPY b FROM STDIN {options}"), &data, piece).await;
            assert_eq!(added.unwrap(), 4, "{options}");
            assert_eq!(rows(&client, "SELECT * FROM b ORDER BY n; ROLLBACK").await, expected);
        }
    }
}

#[tokio::test]
async fn a_value_that_begins_like_a_byte_order_mark_comes_back_whole() {
    let server = Server::start();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (s text)").await;
    for options in ["", "CSV"] {
        let data =
            copy_out(&client, &format!("COPY (SELECT '\u{feff}a') TO STDOUT {options}")).await;
        copy_in(&client, &format!("COPY t FROM STDIN {options}"), &data, 1).await.unwrap();
    }
    assert_eq!(rows(&client, "SELECT s FROM t").await, ["\u{feff}a"; 2]);
}

#[tokio::test]
async fn output_is_quoted_as_postgres_quotes_it() {
    let server = Server::start();
    let client = server.connect().await;
    let source = r#"COPY (SELECT 1 AS "a,b", '' AS e, NULL AS n, E'"\t\\' AS q) TO STDOUT"#;
    for (options, expected) in [
        ("", "1\t\t\\N\t\"\\t\\\\\n"),
        ("csv header", "\"a,b\",e,n,q\n1,\"\",,\"\"\"\t\\\"\n"),
        ("(FORMAT csv, FORCE_QUOTE *, DELIMITER ';')", "\"1\";\"\";;\"\"\"\t\\\"\n"),
    ] {
        let data = copy_out(&client, &format!("{source} {options}")).await;
        assert_eq!(String::from_utf8(data).unwrap(), expected);
    }
}

#[tokio::test]
async fn input_is_read_as_people_save_it() {
    let server = Server::start();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int, s text, d text DEFAULT 'd')").await;
    for (options, data, expected) in [
        ("", "1\t\\x41\\101\\q\n\\.\n", "1|AAq|d"),
        ("(FORMAT csv, HEADER MATCH)", "\u{feff}n,s\r\n1,a\"b,\"c\r\n", "1|ab,c|d"),
        ("csv", "1,", "1|NULL|d"),
        ("csv force not null s", "1,", "1||d"),
        ("(FORMAT csv, FORCE_NULL (s))", "1,\"\"", "1|NULL|d"),
    ] {
        rows(&client, "BEGIN").await;
        let sql = format!("COPY t (n, s) FROM STDIN {options}");
        copy_in(&client, &sql, data.as_bytes(), 2).await.unwrap();
        assert_eq!(rows(&client, "SELECT * FROM t; ROLLBACK").await, [expected], "{data:?}");
    }
}

#[tokio::test]
async fn one_bad_row_stores_nothing() {
    let server = Server::start();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int NOT NULL, s varchar(3))").await;
    let good = "1,a\n".repeat(40_000);
    for (bad, state) in [
        (&b"x,a"[..], "22P02"),
        (b"1", "22P04"),
        (b"1,a,b", "22P04"),
        (b"1,\"a", "22P04"),
        (b"1,a\r2,b", "22P04"),
        (b"\\.\n2,b", "22P04"),
        (b"1,long", "22001"),
        (b"1,\xff", "22021"),
        (b",a", "23502"),
    ] {
        let data = [good.as_bytes(), bad].concat();
        assert_eq!(sqlstate(copy_in(&client, "COPY t FROM STDIN csv", &data, 9999).await), state);
    }
    let error = copy_in(&client, "COPY t FROM STDIN csv", b"1,a\nx,b", 9).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().starts_with("COPY line 2: column n: invalid"));
    let cut = &copy_out(&client, "COPY (SELECT 1, 'a') TO STDOUT binary").await[..25];
    assert_eq!(sqlstate(copy_in(&client, "COPY t FROM STDIN binary", cut, 9).await), "22P04");

    let abandoned =
        [query("COPY t FROM STDIN csv"), message(b'd', b"1,a\n"), message(b'f', b"no\0")];
    assert_eq!(Raw::connect(&server).ask(&abandoned), "G E(57014) Z(I)");
    assert_eq!(rows(&client, "SELECT count(*) FROM t").await, ["0"]);
}
