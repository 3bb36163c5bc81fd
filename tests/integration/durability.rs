//! What was acknowledged is there after a crash, once, whoever else was writing.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use tokio::sync::mpsc;

use crate::harness::{Server, rows, skein};

#[tokio::test(flavor = "multi_thread")]
async fn acknowledged_rows_survive_kill_9() {
    let mut server = Server::start();
    let create = "CREATE TABLE t (ts timestamptz, id bigint) PARTITION BY RANGE (ts)";
    rows(&server.connect().await, create).await;
    let mut acknowledged = BTreeSet::new();
    for (round, before_the_kill) in [1, 7, 30, 90].into_iter().enumerate() {
        let (report, mut reports) = mpsc::unbounded_channel();
        for writer in 0..4 {
            let (client, report) = (server.connect().await, report.clone());
            tokio::spawn(async move {
                for id in (round * 4 + writer) * 100_000.. {
                    // Two days are two files, which must arrive together or not at all.
                    let insert =
                        format!("INSERT INTO t VALUES ('2026-03-01', {id}), ('2026-03-02', {id})");
                    let Ok(()) = client.batch_execute(&insert).await else { break };
                    report.send(id.to_string()).unwrap();
                }
            });
        }
        drop(report);
        for _ in 0..before_the_kill {
            acknowledged.insert(reports.recv().await.unwrap());
        }
        server.restart();
        while let Some(id) = reports.recv().await {
            acknowledged.insert(id);
        }

        let client = server.connect().await;
        let stored = BTreeSet::from_iter(rows(&client, "SELECT id FROM t").await);
        assert_eq!(acknowledged.difference(&stored).next(), None, "a row was lost");
        let uneven = rows(&client, "SELECT id FROM t GROUP BY id HAVING count(*) <> 2").await;
        assert_eq!(uneven, Vec::<String>::new());
    }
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
