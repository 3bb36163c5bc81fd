//! A store that has lost part of its log refuses to open, and a backup is not taken for one.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use skein_catalog::{Catalog, Error, LocalStore, Retention, TableDef, back_up, check};
use tempfile::TempDir;

use crate::support::{adding, create, put_segment, record, reseal, table};

const CHECKPOINT: &str = "checkpoints/00000000000000000002.jsonl";

fn store(folder: &Path) -> Arc<dyn ObjectStore> {
    Arc::new(LocalStore::open(folder).unwrap())
}

async fn open(folder: &Path) -> Result<Catalog, Error> {
    Catalog::open_local(LocalStore::open(folder).unwrap()).await
}

fn remove(folder: &Path, name: &str) {
    fs::remove_dir_all(folder.join(name)).or_else(|_| fs::remove_file(folder.join(name))).unwrap();
}

/// A store of `versions` records, with a segment in each but the first and a checkpoint of the second.
async fn filled(versions: u64) -> (TempDir, TableDef) {
    let def = TableDef { retention: Some(Retention::new(0, 7)), ..table("t") };
    let folder = TempDir::new().unwrap();
    create(store(folder.path()), &def).await.close().await;
    let catalog = open(folder.path()).await.unwrap();
    for version in 2..=versions {
        catalog.commit(adding(&def, &put_segment(&catalog, &def).await)).await.unwrap();
        if version == 2 {
            catalog.checkpoint().await.unwrap();
        }
    }
    catalog.close().await;
    (folder, def)
}

async fn assert_damaged(folder: &Path, case: impl std::fmt::Debug) {
    assert!(matches!(open(folder).await, Err(Error::Damaged { .. })), "{case:?}");
    let report = check(store(folder)).await;
    assert!(report.is_err() || !report.unwrap().problems.is_empty(), "{case:?}");
}

#[tokio::test]
async fn any_loss_of_commits_is_damage() {
    let (third, fourth) = (record(3).to_string(), record(4).to_string());
    let losses: [&[&str]; 7] = [
        &["log"],
        &["log", "_last_commit"],
        &["log", "checkpoints"],
        &["log", "checkpoints", "data"],
        &[&third],
        &[&fourth],
        &[&third, &fourth],
    ];
    for lost in losses {
        let (folder, _) = filled(4).await;
        lost.iter().for_each(|name| remove(folder.path(), name));
        assert_damaged(folder.path(), lost).await;
    }
}

#[tokio::test]
async fn what_can_be_rebuilt_is_no_loss_and_the_owner_can_accept_one() {
    let (folder, _) = filled(4).await;
    let version = async || open(folder.path()).await.unwrap().snapshot().await.unwrap().version();
    fs::write(folder.path().join("_last_commit"), [0; 21]).unwrap();
    assert_eq!(version().await, 4);
    remove(folder.path(), "log");
    fs::write(folder.path().join("_last_commit"), "2\n").unwrap();
    assert_eq!(version().await, 2);
}

#[tokio::test]
async fn a_running_process_neither_sweeps_nor_overwrites_commits_that_it_cannot_find() {
    let (folder, def) = filled(2).await;
    let (behind, writer) = (open(folder.path()).await.unwrap(), open(folder.path()).await.unwrap());
    let segment = put_segment(&writer, &def).await;
    writer.commit(adding(&def, &segment)).await.unwrap();
    writer.close().await;
    remove(folder.path(), record(3).as_ref());

    for outcome in
        [behind.sweep_segments().await, behind.make_durable().await, behind.probe().await]
    {
        assert!(matches!(outcome, Err(Error::Damaged { path, .. }) if path == record(3)));
    }
    assert!(folder.path().join(segment.path().unwrap().as_ref()).exists());
}

/// Opens a backup, leaves a segment that is never committed, and opens it again.
async fn assert_opens_paused(backup: &Path, def: &TableDef) {
    for _ in 0..2 {
        let catalog = open(backup).await.unwrap();
        let table = catalog.snapshot().await.unwrap().table_by_id(def.id).cloned().unwrap();
        assert!(table.def.retention.unwrap().paused && table.totals().segments == 1);
        put_segment(&catalog, def).await;
    }
}

#[tokio::test]
async fn a_backup_has_no_log_and_keeps_its_days() {
    let ((folder, def), backup) = (filled(2).await, TempDir::new().unwrap());
    back_up(store(folder.path()), store(backup.path()), Default::default()).await.unwrap();
    assert_opens_paused(backup.path(), &def).await;

    open(backup.path()).await.unwrap().make_durable().await.unwrap();
    assert_opens_paused(backup.path(), &def).await;
    remove(backup.path(), "log");
    assert_damaged(backup.path(), "the backup's own log").await;
}

#[tokio::test]
async fn format_1_without_a_log_is_a_backup_unless_it_has_later_segments() {
    for versions in [2, 3] {
        let (folder, def) = filled(versions).await;
        reseal(&*store(folder.path()), &CHECKPOINT.into(), 1, |_| {}).await;
        ["log", "_last_commit"].iter().for_each(|name| remove(folder.path(), name));
        if versions == 3 {
            assert_damaged(folder.path(), "format 1").await;
        } else {
            assert_opens_paused(folder.path(), &def).await;
            open(folder.path()).await.unwrap().make_durable().await.unwrap();
            assert_opens_paused(folder.path(), &def).await;
        }
    }
}
