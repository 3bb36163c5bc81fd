//! The history keeps files and commits for its period, whoever packs it and whatever fails meanwhile.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_catalog::{Catalog, Change, Conflict, Error, Moment, TableDef, check};

use crate::faulty::{FAULTS, FaultyStore};
use crate::support::{adding, create, ids, insert, put_segment, table};

async fn with_history(store: Arc<dyn ObjectStore>, def: &TableDef) -> Catalog {
    let catalog = create(store, def).await;
    catalog.keep_history(Duration::from_secs(3600)).await.unwrap();
    catalog
}

/// Makes all records but the last two go.
async fn pack(catalog: &Catalog) -> Result<(), Error> {
    for _ in 0..2 {
        catalog.make_durable().await?;
        catalog.checkpoint().await?;
    }
    catalog.renew().await?;
    catalog.sweep_records().await
}

async fn count(catalog: &Catalog, folder: &str) -> usize {
    catalog.store().list(Some(&folder.into())).try_collect::<Vec<_>>().await.unwrap().len()
}

async fn ids_at(catalog: &Catalog, def: &TableDef, version: u64) -> Vec<i64> {
    ids(&catalog.past(&catalog.snapshot().await.unwrap(), version).await.unwrap().snapshot, def)
        .await
}

#[tokio::test]
async fn a_removed_file_stays_until_its_history_is_given_up_and_can_then_not_be_restored() {
    let def = table("t");
    let catalog = with_history(Arc::new(InMemory::new()), &def).await;
    let segment = put_segment(&catalog, &def).await;
    let version = catalog.commit(adding(&def, &segment)).await.unwrap().version();
    let latest = catalog.commit(vec![Change::Truncate(def.id)]).await.unwrap();
    pack(&catalog).await.unwrap();
    catalog.sweep_segments().await.unwrap();
    assert_eq!((count(&catalog, "data").await, count(&catalog, "log").await), (1, 2));

    let past = catalog.past(&latest, version).await.unwrap().snapshot;
    let past = past.table_by_id(def.id).unwrap().clone();
    catalog.clear_history(&latest).await.unwrap();
    catalog.sweep_segments().await.unwrap();
    assert_eq!(count(&catalog, "data").await, 0);
    let refused = catalog
        .commit(vec![Change::Restore { version, past, retained: [segment.id].into() }])
        .await;
    assert!(matches!(refused, Err(Error::Conflict(Conflict::Rows))));
    let forgotten =
        catalog.version_at(&catalog.snapshot().await.unwrap(), Moment::Version(version)).await;
    assert!(matches!(forgotten, Err(Error::Forgotten(kept)) if kept.oldest == version + 1));
}

#[tokio::test]
async fn processes_that_pack_in_turn_leave_one_pack_with_every_version() {
    let (def, store) = (table("t"), Arc::new(InMemory::new()));
    let both = [with_history(store.clone(), &def).await, Catalog::open(store).await.unwrap()];
    let mut versions = Vec::new();
    for id in 0..6 {
        let changes = [vec![Change::Truncate(def.id)], insert(&def, id)].concat();
        versions.push(both[0].commit(changes).await.unwrap().version());
        let (first, second) = tokio::join!(pack(&both[0]), pack(&both[1]));
        first.and(second).unwrap();
    }
    pack(&both[0]).await.unwrap();
    assert_eq!(count(&both[0], "history").await, 1);
    for (id, version) in (0..).zip(versions) {
        assert_eq!(ids_at(&both[1], &def, version).await, [id]);
    }
}

#[tokio::test]
async fn packing_that_fails_at_any_step_loses_no_version() {
    let (def, before) = (table("t"), Arc::new(FaultyStore::default()));
    let catalog = with_history(before.clone(), &def).await;
    let mut versions = Vec::new();
    for id in 0..2 {
        pack(&catalog).await.unwrap();
        let changes = [vec![Change::Truncate(def.id)], insert(&def, id)].concat();
        versions.push(catalog.commit(changes).await.unwrap().version());
    }
    catalog.close().await;
    for step in 0.. {
        for fault in FAULTS {
            let store = FaultyStore::from_arrow(&before.files);
            let catalog = Catalog::open(store.clone()).await.unwrap();
            store.fail(step..usize::MAX, fault);
            pack(&catalog).await.ok();
            if store.clear_faults() <= step {
                return assert!(step > 20, "{step}");
            }
            let reopened = Catalog::open(store.after_power_cut().await).await.unwrap();
            for (id, version) in (0..).zip(&versions) {
                assert_eq!(ids_at(&reopened, &def, *version).await, [id], "{fault:?} at {step}");
            }
        }
    }
}

#[tokio::test]
async fn a_damaged_pack_is_named_and_keeps_its_files() {
    let (def, store) = (table("t"), Arc::new(InMemory::new()));
    let catalog = with_history(store.clone(), &def).await;
    catalog.commit(adding(&def, &put_segment(&catalog, &def).await)).await.unwrap();
    catalog.commit(vec![Change::Truncate(def.id)]).await.unwrap();
    pack(&catalog).await.unwrap();
    let file = store.list(Some(&"history".into())).try_next().await.unwrap().unwrap().location;
    let mut bytes = store.get(&file).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[40] ^= 1;
    store.put(&file, bytes.into()).await.unwrap();

    let problems = check(store).await.unwrap().problems;
    assert!(
        matches!(&problems[..], [Error::Damaged { path, .. }] if *path == file),
        "{problems:?}"
    );
    assert!(catalog.sweep_segments().await.is_err());
    assert_eq!(count(&catalog, "data").await, 1);
}
