//! Statements and messages that are large, deep or never finished.

use itertools::Itertools;

use super::{Capped, message};
use crate::harness::{failure, rows};
use crate::raw::{Raw, query};

#[tokio::test]
async fn large_statements_are_answered_or_refused() {
    let server = Capped::start();
    let client = server.connect().await;
    let of_x = |value: String| format!("SELECT {value} FROM generate_series(1, 1) x");
    let nested = |form: &str, depth| (0..depth).fold("x".to_owned(), |x, _| form.replace('@', &x));
    let chained = |step: &str| {
        let steps =
            (1..=30).map(|n| format!(", t{n} AS ({})", step.replace('@', &format!("t{}", n - 1))));
        format!(
            "WITH t0 AS ({}){} SELECT * FROM t30 WHERE x > 0",
            of_x("x".into()),
            String::from_iter(steps)
        )
    };

    assert_eq!(rows(&client, &of_x(nested("replace(@::text, 'a', 'b')", 30))).await, ["1"]);
    assert_eq!(rows(&client, &of_x(nested("(SELECT @)", 8))).await, ["1"]);
    for sql in [
        of_x(vec!["x"; 10_000].join(" + ")),
        of_x(vec!["x = 1"; 10_000].join(" OR ")),
        vec!["SELECT 1"; 10_000].join(" UNION ALL "),
        of_x(format!("x{}", "::int".repeat(2000))),
        of_x(nested("(@)", 10_000)),
        of_x(nested("(SELECT max(@) FROM hits)", 20)),
        of_x(nested("nullif(@, 7)", 40)),
        of_x(nested("coalesce(@, 7)", 40)),
        chained("SELECT * FROM @ UNION ALL SELECT * FROM @"),
        chained("SELECT x + x AS x FROM @"),
    ] {
        assert_eq!(failure(&client, &sql).await, "54001", "{}", &sql[..60]);
    }
}

#[tokio::test]
async fn a_long_statement_is_held_to_the_memory_limit() {
    let server = Capped::start();
    let client = server.connect().await;
    let among = |count| {
        let list = (0..count).join(",");
        format!("SELECT count(*) FROM generate_series(1, 9) n WHERE n IN ({list})")
    };
    assert_eq!(rows(&client, &among(20_000)).await, ["9"]);
    for sql in [among(5_000_000), format!("VALUES {}(1)", "(1),".repeat(600_000))] {
        let message = message(&client, &sql).await;
        assert!(message.starts_with("54000") && message.contains("--memory-limit"), "{message}");
    }
    let setting = format!("SET my.value = '{}'", "x".repeat(100_000));
    assert_eq!(message(&client, &setting).await, "54000 a setting can be at most 64 KiB long");
}

#[tokio::test]
async fn a_statement_that_is_slow_to_plan_can_be_stopped_and_is_never_stale() {
    let server = Capped::start();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
    let sql = format!("SELECT count(*) FROM t WHERE n IN ({})", (0..5000).join(","));
    assert_eq!(failure(&client, &format!("SET statement_timeout = 20; {sql}")).await, "57014");
    assert_eq!(rows(&client, &sql).await, ["1"]);
    assert_eq!(rows(&client, &format!("INSERT INTO t VALUES (2); {sql}")).await, ["2"]);
}

#[test]
fn unfinished_messages_do_not_fill_memory() {
    let server = Capped::start();
    let long = query(&" ".repeat(60 << 20));
    let mut clients = [(); 8].map(|()| Raw::connect(&server));
    for client in &mut clients {
        client.offer(&long[..long.len() - 1]);
    }
    drop(clients);
    let padded = query(&format!("SELECT 1 -- {}", "x".repeat(2 << 20)));
    assert_eq!(Raw::connect(&server).ask(&[padded]), "T D(1) C(SELECT 1) Z(I)");
}

#[cfg(target_os = "linux")]
#[test]
fn stacks_and_the_deepest_statement_fit_a_ulimit() {
    let store = tempfile::TempDir::new().unwrap();
    let run = |sql: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit -d 2097152 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_skein")]);
        shell.args(["sql", "--csv", "-c", sql, "--data"]).arg(store.path());
        // With whole stacks, these threads alone would pass the limit.
        let output = shell.env("TOKIO_WORKER_THREADS", "40").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let table = |terms| {
        let any = (0..terms).map(|n| format!("x = {n}")).join(" OR ");
        format!(
            "CREATE TABLE t{terms} (x int CHECK ({any})); INSERT INTO t{terms} VALUES (7) RETURNING x"
        )
    };
    assert_eq!(run(&table(240)), "x\n7\n");
    assert!(run(&table(1990)).contains("too many operators"));
}
