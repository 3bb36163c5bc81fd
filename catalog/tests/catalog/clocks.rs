//! A lease may be revoked at any moment, by a wrong clock or during a pause, and nothing is lost.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_catalog::{Catalog, Change, Definition, Error, LocalStore, Retention, TableDef};
use tempfile::TempDir;

use crate::faulty::FaultyStore;
use crate::support::{create, ids, insert, record, reopened, reseal, table};

async fn revoke_leases(store: &dyn ObjectStore) {
    let leases: Vec<_> = store.list(Some(&"leases".into())).try_collect().await.unwrap();
    for lease in leases {
        store.delete(&lease.location).await.unwrap();
    }
}

/// Another process takes all for dead, commits 11 to 14 and sweeps the records before them.
async fn overtake(store: Arc<dyn ObjectStore>, def: &TableDef) {
    revoke_leases(&*store).await;
    let other = Catalog::open(store.clone()).await.unwrap();
    for id in 11..=14 {
        other.commit(insert(def, id)).await.unwrap();
        other.checkpoint().await.unwrap();
    }
    other.sweep_records().await.unwrap();
    other.close().await;
    assert!(store.head(&record(2)).await.is_err() && store.head(&record(3)).await.is_err());
}

/// A process at version 1 of a folder and of a bucket, each with a second handle on its store.
async fn both_kinds(def: &TableDef, folder: &TempDir) -> [(Catalog, Arc<dyn ObjectStore>); 2] {
    let local = || LocalStore::open(folder.path()).unwrap();
    create(Arc::new(local()), def).await.close().await;
    let bucket = Arc::new(FaultyStore::default());
    [
        (Catalog::open_local(local()).await.unwrap(), Arc::new(local())),
        (create(bucket.clone(), def).await, bucket),
    ]
}

#[tokio::test]
async fn a_process_that_was_taken_for_dead_sees_every_commit_and_loses_none() {
    for renews_first in [false, true] {
        let (def, folder) = (table("t"), TempDir::new().unwrap());
        for (catalog, store) in both_kinds(&def, &folder).await {
            overtake(store.clone(), &def).await;
            if renews_first {
                catalog.renew().await.unwrap();
            }
            assert_eq!(ids(&catalog.snapshot().await.unwrap(), &def).await, [11, 12, 13, 14]);
            catalog.commit(insert(&def, 1)).await.unwrap();
            assert_eq!(ids(&*reopened(store).await, &def).await, [11, 12, 13, 14, 1]);
        }
    }
}

#[tokio::test]
async fn a_record_under_a_swept_number_is_neither_acknowledged_nor_read() {
    let (def, folder) = (table("t"), TempDir::new().unwrap());
    let [(in_folder, folder), (in_bucket, bucket)] = both_kinds(&def, &folder).await;

    let gated = Arc::new(FaultyStore::default());
    let paused = create(gated.clone(), &def).await;
    let pause = gated.pause_before_put(record(2));
    let resume = async {
        pause.wait().await;
        overtake(gated.files.clone(), &def).await;
        pause.wait().await;
    };
    let (outcome, ()) = tokio::join!(paused.commit(insert(&def, 1)), resume);
    assert!(matches!(outcome, Err(Error::Unknown(_))), "{outcome:?}");
    let stray = gated.get(&record(2)).await.unwrap().bytes().await.unwrap();

    for (reader, store) in [(in_folder, folder), (in_bucket, bucket)] {
        overtake(store.clone(), &def).await;
        store.put(&record(2), stray.clone().into()).await.unwrap();
        assert_eq!(ids(&reader.snapshot().await.unwrap(), &def).await, [11, 12, 13, 14]);
    }
}

#[tokio::test]
async fn a_checkpoint_keeps_the_fence_of_a_clock_that_is_ahead_of_its_own() {
    let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
    let catalog = create(store.clone(), &def).await;
    let future = "ffffffff-0000-7000-8000-000000000000";
    let before = skein_catalog::SegmentId(future.parse().unwrap());
    catalog.commit(vec![Change::Fence { before }]).await.unwrap();
    catalog.commit(insert(&def, 1)).await.expect("a segment written since is not barred");
    catalog.checkpoint().await.unwrap();
    let checkpoint = store.get(&"checkpoints/00000000000000000003.jsonl".into()).await.unwrap();
    assert!(str::from_utf8(&checkpoint.bytes().await.unwrap()).unwrap().contains(future));
}

fn kept_for_a_week(name: &str) -> TableDef {
    TableDef { retention: Some(Retention::new(0, 7)), ..table(name) }
}

/// A store whose only record was written some days before the present.
async fn last_written(days: i64, def: &TableDef) -> Catalog {
    let store = Arc::new(FaultyStore::default());
    create(store.clone(), def).await.close().await;
    reseal(&*store, &record(1), 2, |header| {
        header["time"] = (Utc::now() - TimeDelta::days(days)).to_rfc3339().into();
    })
    .await;
    Catalog::open(store).await.unwrap()
}

async fn is_paused(catalog: &Catalog, def: &TableDef) -> bool {
    let snapshot = reopened(catalog.store().clone()).await;
    snapshot.table_by_id(def.id).unwrap().def.retention.unwrap().paused
}

#[tokio::test]
async fn retention_pauses_when_the_clock_leaps_and_goes_on_after_a_month_of_rest() {
    let def = kept_for_a_week("t");
    for (days, pauses) in [(0, false), (31, false), (41, true), (3650, true), (-3650, false)] {
        let (before, catalog) = (Utc::now().date_naive(), last_written(days, &def).await);
        let day = catalog.retention_day().await.unwrap();
        assert!((before..=Utc::now().date_naive()).contains(&day), "{days}: {day}");
        assert_eq!(is_paused(&catalog, &def).await, pauses, "{days}");
    }
}

#[tokio::test]
async fn the_commit_that_meets_a_leap_pauses_every_table_but_its_own() {
    let (old, new) = (kept_for_a_week("old"), kept_for_a_week("new"));
    let catalog = last_written(100, &old).await;
    catalog.commit(vec![Change::Create(Definition::Table(new.clone().into()))]).await.unwrap();
    assert!(is_paused(&catalog, &old).await && !is_paused(&catalog, &new).await);
}

#[tokio::test]
async fn only_a_change_of_its_retention_spares_a_table_the_pause() {
    let old = kept_for_a_week("t");
    let longer = TableDef { retention: Some(Retention::new(1, 0)), ..old.clone() };
    let renamed_key = TableDef { key_name: Some("key".into()), ..old.clone() };
    for (new, pauses) in [(longer, false), (old.clone(), false), (renamed_key, true)] {
        let catalog = last_written(100, &old).await;
        let [before, after] = [&old, &new].map(|def| Definition::Table(def.clone().into()));
        catalog.commit(vec![Change::Alter { old: before, new: after }]).await.unwrap();
        assert_eq!(is_paused(&catalog, &old).await, pauses);
    }
}
