//! Every version that the history keeps reads as it did, whatever upkeep has done since.

use std::fs;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use tokio_postgres::Client;

use crate::damage::run;
use crate::harness::{Server, failure, rows};
use crate::upkeep::{eventually, files};

const VERSION: &str = "SELECT max(version) FROM skein.commits";

/// The rows, a spliced aggregate, one that is divided by key, and a view that keeps expired days.
async fn contents(client: &Client) -> Vec<String> {
    let queries = "SELECT * FROM t ORDER BY day, id;
                   SELECT n % 3, count(*), max(id) FROM t GROUP BY 1 ORDER BY 1;
                   SELECT count(DISTINCT id) FROM t;
                   SELECT * FROM totals ORDER BY 1";
    rows(client, queries).await
}

#[tokio::test]
async fn every_version_is_read_and_restored_as_it_was() {
    let mut server = Server::start();
    let mut client = server.connect().await;
    for seed in 0..std::env::var("SKEIN_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap()) {
        let layout = ["order_by = 'n'", "cluster_by = 'id'"][seed as usize % 2];
        let create = format!(
            "DROP TABLE IF EXISTS t CASCADE;
             CREATE TABLE t (day date, id int, n int) PARTITION BY RANGE (day) WITH ({layout}, retention = '100 years');
             CREATE MATERIALIZED VIEW totals WITH (retention = '1000 years') AS
             SELECT day, count(*), sum(n) FROM t GROUP BY 1"
        );
        rows(&client, &create).await;
        let (mut random, mut versions) = (StdRng::seed_from_u64(seed), Vec::<(String, _)>::new());
        for step in 0..40 {
            let (id, day) = (
                random.random_range(0..12),
                *["1900-01-01", "2026-03-01"].choose(&mut random).unwrap(),
            );
            let sql = match (random.random_range(0..12), versions.choose(&mut random)) {
                (0, _) => format!("DELETE FROM t WHERE id = {id}"),
                (1, _) => format!("UPDATE t SET n = n + 1 WHERE id < {id}"),
                (2, _) => format!("UPDATE t SET day = '{day}' WHERE id = {id}"),
                (3, _) => {
                    format!("ALTER TABLE t DROP IF EXISTS extra, ADD extra int DEFAULT {step}")
                }
                (4, _) if id < 4 => "TRUNCATE t CASCADE".into(),
                (4 | 5, Some((version, _))) => format!("RESTORE TABLE t AS OF {version}"),
                (6 | 7, _) => "VACUUM".into(),
                _ => format!(
                    "INSERT INTO t SELECT '{day}', n, n * {step} FROM generate_series({id}, 12, 3) AS n"
                ),
            };
            let before = contents(&client).await;
            rows(&client, &sql).await;
            let now = contents(&client).await;
            if let Some(version) = sql.strip_prefix("RESTORE TABLE t AS OF ") {
                let (_, then) = versions.iter().find(|(own, _)| own == version).unwrap();
                assert_eq!(now, *then, "seed {seed}, step {step}: {sql}");
            } else if sql == "VACUUM" {
                let totals = rows(&client, "SELECT * FROM totals ORDER BY 1").await;
                assert!(before.ends_with(&totals), "seed {seed}, step {step}");
            }
            versions.push((rows(&client, VERSION).await.remove(0), now));
        }
        rows(&client, "VACUUM").await;
        server.restart();
        client = server.connect().await;
        for (version, then) in versions {
            rows(&client, &format!("SET skein.as_of = {version}")).await;
            assert_eq!(contents(&client).await, then, "seed {seed}, version {version}");
        }
        rows(&client, "RESET skein.as_of").await;
    }
    run(server.store(), &["check"]).unwrap();
}

#[tokio::test]
async fn a_history_of_small_commits_keeps_no_file_and_takes_few_bytes() {
    let server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.02"));
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int)").await;
    for n in 0..500 {
        rows(&client, &format!("INSERT INTO t VALUES ({n})")).await;
    }
    for sql in ["VACUUM", "COMMENT ON TABLE t IS 'checkpointed'", "VACUUM"] {
        rows(&client, sql).await;
    }
    eventually(async || files(&server, "data").len() == 1 && files(&server, "log").len() < 10)
        .await;
    let size = |file| fs::metadata(file).map_or(0, |file| file.len());
    let packed: u64 = files(&server, "history").into_iter().map(size).max().unwrap();
    assert!(packed < 500 * 8, "{packed}");

    let hundredth = "SELECT set_config('skein.as_of', version::text, false)
                     FROM (SELECT version FROM skein.commits ORDER BY 1 OFFSET 100 LIMIT 1) AS commit";
    rows(&client, hundredth).await;
    assert_eq!(rows(&client, "SELECT count(*), max(n) FROM t").await, ["100|99"]);
}

#[tokio::test]
async fn the_store_remembers_its_period_and_then_lets_files_go() {
    let store = TempDir::new().unwrap();
    let fill = "CREATE TABLE t AS SELECT * FROM generate_series(1, 5000); DROP TABLE t";
    run(store.path(), &["sql", "-c", fill, "-c", "VACUUM"]).unwrap();
    assert!(run(store.path(), &["sql", "-c", "SELECT 1", "--history", "-1h"]).is_err());
    run(store.path(), &["sql", "-c", "SET skein.as_of = 2; SELECT * FROM t", "--history", "1s"])
        .unwrap();

    let server = Server::on(store, |serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.01"));
    eventually(async || files(&server, "data").is_empty()).await;
    assert_eq!(failure(&server.connect().await, "RESTORE TABLE t AS OF 2").await, "22023");
}
