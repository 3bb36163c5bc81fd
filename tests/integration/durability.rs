//! What was acknowledged is there after a crash, once, whoever else was writing.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::Client;

use crate::damage::run;
use crate::harness::{Server, rows, skein};
use crate::upkeep::files;

const WRITERS: usize = 4;

/// A writer's batch: rows on two days, of which one expires at once, and for some writers a deletion too.
fn batch(writer: usize, n: usize) -> String {
    let rewrite = match writer {
        0 => "UPDATE counters SET n = n + 1 WHERE writer = 0".into(),
        1 => format!("INSERT INTO counters VALUES (1, {n} + 1)"),
        _ => String::new(),
    };
    format!(
        "SET LOCAL skein.batch_id = '{writer}-{n}';
         INSERT INTO t VALUES ('1026-03-01', {writer}, {n}), ('2026-03-02', {writer}, {n}); {rewrite}"
    )
}

/// Writes until the server dies, beginning with the batch whose fate was left open.
async fn write(client: Client, writer: usize, acknowledged: &mut usize) {
    loop {
        match client.batch_execute(&batch(writer, *acknowledged)).await {
            Ok(()) => *acknowledged += 1,
            Err(error) => return assert!(error.code().is_none(), "{error:?}"),
        }
    }
}

/// Each writer's acknowledged batches are there, whole and once, and at most one more.
async fn verify(client: &Client, acknowledged: &[usize]) {
    let counters = rows(client, "SELECT n FROM counters ORDER BY writer").await;
    let totals = "SELECT * FROM totals";
    let totals = rows(client, totals).await;
    for (writer, &least) in acknowledged.iter().enumerate() {
        let found = totals.iter().find(|row| row.starts_with(&format!("{writer}|")));
        let whole = |n: usize| (n > 0).then(|| format!("{writer}|{n}|{}|{}", 2 * n, n - 1));
        let stored = (least..=least + 1).find(|n| whole(*n).as_ref() == found);
        let stored = stored.unwrap_or_else(|| panic!("{least} were acknowledged: {found:?}"));
        assert!(counters.get(writer).is_none_or(|n| *n == stored.to_string()), "{counters:?}");
    }
    assert_eq!(counters.len(), 2);
    assert_eq!(rows(client, "RESTORE TABLE toggled AS OF 2; SELECT n FROM toggled").await, ["1"]);
}

/// `KILL_ROUNDS` asks for more rounds.
#[tokio::test(flavor = "multi_thread")]
async fn acknowledged_rows_survive_kill_9() {
    let rounds = std::env::var("KILL_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    let mut server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.001"));
    let create = "CREATE TABLE t (ts timestamptz, writer int, n int) PARTITION BY RANGE (ts)
                  WITH (retention = '100 years');
                  CREATE MATERIALIZED VIEW totals WITH (retention = '2000 years') AS
                  SELECT writer, count(DISTINCT n) AS batches, count(*), max(n) FROM t GROUP BY 1;
                  CREATE TABLE toggled AS SELECT 1 AS n;
                  CREATE TABLE counters (writer int PRIMARY KEY, n int) WITH (on_conflict = 'replace');
                  INSERT INTO counters VALUES (0, 0), (1, 0)";
    rows(&server.connect().await, create).await;
    let (mut chance, mut acknowledged) = (StdRng::seed_from_u64(7), [0; WRITERS]);
    let mut round = 0;
    // On a slow machine it goes on until there is something to lose, and something to merge.
    while round < rounds || acknowledged.iter().any(|batches| *batches < 8) {
        round += 1;
        let clients = join_all((0..WRITERS).map(|_| server.connect())).await;
        let writers = clients.into_iter().zip(&mut acknowledged).enumerate();
        let writers = join_all(writers.map(|(writer, (client, n))| write(client, writer, n)));
        let restorer = server.connect().await;
        let restore = async {
            while restorer.batch_execute("DELETE FROM toggled").await.is_ok()
                && restorer.batch_execute("RESTORE TABLE toggled AS OF 2").await.is_ok()
            {
            }
        };
        let leases = files(&server, "leases");
        let kill = async {
            tokio::time::sleep(Duration::from_millis(chance.random_range(0..900))).await;
            server.restart();
        };
        tokio::join!(writers, restore, kill);
        // Where a dead process's lease does not end at once, this lets the next remove files too.
        leases.into_iter().for_each(|lease| drop(std::fs::remove_file(lease)));
        verify(&server.connect().await, &acknowledged).await;
    }
    let checked = run(server.store(), &["check"]).unwrap();
    println!("{round} rounds, {} batches. {checked}", acknowledged.iter().sum::<usize>());
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_write_one_key_leave_one_row() {
    let server = Server::start();
    let writers = (0..4).map(|writer| {
        let point = |n| {
            format!("('2026-03-01', 'shared.{n}', {writer}), ('2026-03-01', 'w{writer}.{n}', 0)")
        };
        let inserts =
            (0..5).map(|n| format!("INSERT INTO metrics (ts, metric, value) VALUES {};", point(n)));
        let mut command = skein();
        command
            .arg("sql")
            .arg("--data")
            .arg(server.store())
            .args(["-c", &inserts.collect::<String>()]);
        tokio::task::spawn_blocking(move || command.output().unwrap())
    });
    for output in try_join_all(writers).await.unwrap() {
        assert!(output.status.success(), "{output:?}");
    }
    let counts = "SELECT count(*), count(DISTINCT metric) FROM metrics";
    assert_eq!(rows(&server.connect().await, counts).await, ["25|25"]);
}
