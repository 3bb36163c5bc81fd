//! Sharing a store, checkpoints and damage.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_catalog::{Catalog, Change, Definition, Error, LocalStore, ObjectName};

use crate::faulty::FaultyStore;
use crate::support::{create, ids, insert, record, reopened, table};

async fn damaged_file(store: &Arc<InMemory>) -> Path {
    match Catalog::open(store.clone()).await {
        Err(Error::Damaged { path, .. } | Error::NewerFormat { path, .. }) => path,
        other => panic!("the store opened as {other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_lose_nothing_and_double_nothing() {
    let (def, folder) = (table("t"), tempfile::tempdir().unwrap());
    let store = || Arc::new(LocalStore::open(folder.path()).unwrap());
    create(store(), &def).await;
    let writers = (0..4).map(|writer| {
        let (store, def) = (store(), def.clone());
        tokio::spawn(async move {
            let catalog = Catalog::open(store).await.unwrap();
            for id in writer * 30..(writer + 1) * 30 {
                assert!(
                    ids(&catalog.commit(insert(&def, id)).await.unwrap(), &def).await.contains(&id)
                );
            }
        })
    });
    try_join_all(writers).await.unwrap();

    let mut found = ids(&*reopened(store()).await, &def).await;
    found.sort_unstable();
    assert_eq!(found, (0..120).collect::<Vec<_>>());
}

#[tokio::test]
async fn waiting_commits_share_a_record_but_not_a_conflict() {
    let def = table("t");
    let catalog = create(Arc::new(InMemory::new()), &def).await;
    let taken = Change::Create(Definition::Table(table("t").into()));
    let transactions = [insert(&def, 1), [insert(&def, 2), vec![taken]].concat(), insert(&def, 3)];
    let outcomes = join_all(transactions.map(|changes| catalog.commit(changes))).await;

    assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    let latest = catalog.snapshot().await.unwrap();
    assert_eq!((latest.version(), ids(&latest, &def).await), (2, vec![1, 3]));
}

#[tokio::test]
async fn a_snapshot_sees_other_processes_and_costs_one_request_when_they_are_idle() {
    let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
    let writer = create(store.clone(), &def).await;
    let reader = Catalog::open(store.clone()).await.unwrap();
    let pinned = reader.snapshot().await.unwrap();
    writer.commit(insert(&def, 1)).await.unwrap();

    let latest = reader.snapshot().await.unwrap();
    assert_eq!((ids(&pinned, &def).await, ids(&latest, &def).await), (vec![], vec![1]));
    assert_eq!(pinned.definitions_id(), latest.definitions_id());

    store.clear_faults();
    assert!(Arc::ptr_eq(&latest, &reader.snapshot().await.unwrap()));
    assert_eq!(store.clear_faults(), 1);
}

#[tokio::test]
async fn opening_starts_from_the_newest_checkpoint() {
    let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
    let catalog = create(store.clone(), &def).await;
    let create_other = || vec![Change::Create(Definition::Table(table("other").into()))];
    let other = ObjectName::Relation(table("other").name);
    let first_oid = catalog.commit(create_other()).await.unwrap().oid(&other);
    catalog.commit(vec![Change::Drop(other.clone())]).await.unwrap();
    for id in 0..302 {
        catalog.commit(insert(&def, id)).await.unwrap();
    }

    store.clear_faults();
    let catalog = Catalog::open(store.clone()).await.unwrap();
    assert_eq!(
        store.clear_faults(),
        1 + 2 + 4 + 1 + 5,
        "note, lease, listings, checkpoint, records"
    );
    let latest = catalog.commit(create_other()).await.unwrap();
    assert_eq!(ids(&latest, &def).await, (0..302).collect::<Vec<_>>());
    assert!(latest.oid(&other) > first_oid, "a dropped object's number is not used again");

    let checkpoints = store.files.list_with_delimiter(Some(&"checkpoints".into())).await.unwrap();
    let [_, newest] = &checkpoints.objects[..] else { panic!("{checkpoints:?}") };
    store.put(&newest.location, "".into()).await.unwrap();
    assert_eq!(damaged_file(&store.files).await, newest.location);
    store.delete(&newest.location).await.unwrap();
    assert_eq!(ids(&*reopened(store).await, &def).await, ids(&latest, &def).await);
}

#[tokio::test]
async fn a_record_cut_or_changed_at_any_byte_is_named() {
    let (def, store) = (table("t"), Arc::new(InMemory::new()));
    create(store.clone(), &def).await.commit(insert(&def, 1)).await.unwrap();
    let whole = store.get(&record(2)).await.unwrap().bytes().await.unwrap();
    for position in 0..whole.len() {
        let mut changed = whole.to_vec();
        changed[position] ^= 1;
        for damaged in [whole[..position].to_vec(), changed] {
            store.put(&record(2), damaged.into()).await.unwrap();
            assert_eq!(damaged_file(&store).await, record(2));
        }
    }
}

#[tokio::test]
async fn a_missing_or_misplaced_record_is_named() {
    let (def, store) = (table("t"), Arc::new(InMemory::new()));
    let catalog = create(store.clone(), &def).await;
    catalog.commit(insert(&def, 1)).await.unwrap();
    catalog.commit(insert(&def, 2)).await.unwrap();

    store.copy(&record(3), &record(4)).await.unwrap();
    assert_eq!(damaged_file(&store).await, record(4));
    store.delete(&record(2)).await.unwrap();
    assert_eq!(damaged_file(&store).await, record(2));
}

#[tokio::test]
async fn a_newer_format_is_refused_by_readers_and_writers() {
    let (def, store) = (table("t"), Arc::new(InMemory::new()));
    let running = create(store.clone(), &def).await;
    store.put(&record(2), "{\"format\":3}\nanything".into()).await.unwrap();

    let opening = Catalog::open(store).await.unwrap_err();
    let writing = running.commit(insert(&def, 1)).await.unwrap_err();
    for error in [opening, writing] {
        assert!(error.to_string().contains("02.jsonl has format version 3"), "{error}");
    }
}
