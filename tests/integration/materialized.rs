//! What a materialized view stores, and what that spares.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tokio_postgres::Client;
use walkdir::WalkDir;

use crate::harness::{Server, rows};
use crate::splice::{MARCH, filled, slices};

const EVERYTHING: &str = "SELECT * FROM daily ORDER BY 1, 2";

async fn with_view() -> (Server, Client) {
    let (server, client) = filled(MARCH).await;
    let create = "CREATE MATERIALIZED VIEW daily AS
                  SELECT ts::date AS day, page, count(*), max(ts) FROM hits GROUP BY 1, 2";
    rows(&client, create).await;
    (server, client)
}

fn state_files(server: &Server) -> BTreeSet<PathBuf> {
    let entries = WalkDir::new(server.store().join("states")).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|file| file.into_path()).collect()
}

#[tokio::test]
async fn a_commit_stores_only_its_own_states_and_a_restart_computes_nothing() {
    let (mut server, client) = with_view().await;
    let before = state_files(&server);
    rows(&client, "INSERT INTO hits (ts) SELECT '2024-02-01 12:00' FROM generate_series(0, 1000)")
        .await;
    let after = state_files(&server);
    assert!(after.is_superset(&before));
    assert_eq!((before.len(), after.len()), (5, 6));

    server.restart();
    let client = server.connect().await;
    assert_eq!(slices(&client, "SELECT max FROM daily WHERE page = 'page 3'").await, [1, 5, 0]);
    assert_eq!(slices(&client, "SELECT page FROM daily WHERE day > '2024-03-03'").await, [4, 2, 0]);
    assert_eq!(slices(&client, EVERYTHING).await, [0, 6, 0]);
    assert_eq!(rows(&client, "SELECT misses FROM skein.cache WHERE kind = 'column'").await, ["0"]);

    rows(&client, "SET skein.result_cache = off").await;
    assert_eq!(slices(&client, EVERYTHING).await, [0, 0, 6]);
}

#[tokio::test]
async fn damaged_states_are_computed_again() {
    let (server, client) = with_view().await;
    for (at, file) in state_files(&server).into_iter().enumerate() {
        let mut bytes = std::fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        match at {
            0 => bytes.clear(),
            1 => bytes.truncate(middle),
            _ => bytes[middle + at] ^= 1,
        }
        std::fs::write(file, bytes).unwrap();
    }
    let answer = rows(&client, EVERYTHING).await;
    rows(&client, "SET skein.result_cache = off").await;
    assert_eq!(answer, rows(&client, EVERYTHING).await);
}
