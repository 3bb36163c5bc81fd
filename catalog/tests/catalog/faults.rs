//! Each request of a commit is made to fail, and the caller is never told anything untrue.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use skein_catalog::{Catalog, Error, LocalStore};

use crate::faulty::{FAULTS, Fault, FaultyStore};
use crate::support::{create, ids, insert, record, reopened, table};

/// Fails each step of the commit of record `version`, once and then from that step on.
async fn fail_each_step(version: i64) -> usize {
    let def = table("t");
    let before = Arc::new(FaultyStore::default());
    let catalog = create(before.clone(), &def).await;
    for id in 2..version {
        catalog.commit(insert(&def, id)).await.unwrap();
    }
    let (old, new): (Vec<_>, Vec<_>) = ((2..version).collect(), (2..=version).collect());

    for step in 0.. {
        for fault in FAULTS {
            for failing in [step..step + 1, step..usize::MAX] {
                let store = FaultyStore::from_arrow(&before.files);
                let catalog = Catalog::open(store.clone()).await.unwrap();
                store.fail(failing.clone(), fault);
                let outcome = catalog.commit(insert(&def, version)).await;
                if store.clear_faults() <= step {
                    return step;
                }

                let found = ids(&*reopened(store.files.clone()).await, &def).await;
                let durable = ids(&*reopened(store.after_power_cut().await).await, &def).await;
                let truthful = |found: &Vec<i64>| match &outcome {
                    Ok(_) => *found == new,
                    Err(Error::Unknown(_)) => {
                        (failing.len() > 1 || fault == Fault::NotSynced)
                            && [&old, &new].contains(&found)
                    }
                    Err(_) => *found == old,
                };
                let is_truthful = truthful(&found) && truthful(&durable);
                assert!(is_truthful, "{fault:?} at {failing:?} gave {:?}", outcome.err());

                let after = catalog.commit(insert(&def, 0)).await.unwrap();
                assert_eq!(ids(&after, &def).await, [found, vec![0]].concat());
            }
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_failed_commit_leaves_the_old_state_or_the_new() {
    assert_eq!(fail_each_step(3).await, 7, "a listing, a probe of 3, the put, the lease, the note");
}

#[tokio::test]
async fn a_failed_checkpoint_does_not_fail_its_commit() {
    assert_eq!(fail_each_step(100).await, 13, "also a manifest, its commit, a put, a listing");
}

#[tokio::test]
async fn a_commit_whose_reply_was_lost_is_acknowledged_once() {
    for fault in [Fault::ReplyLost, Fault::Retried] {
        let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
        let catalog = create(store.clone(), &def).await;
        store.fail(1..2, fault);
        assert_eq!(ids(&catalog.commit(insert(&def, 7)).await.unwrap(), &def).await, [7]);
        assert!(store.files.head(&record(3)).await.is_err());
    }
}

#[tokio::test]
async fn a_record_that_was_read_but_not_synced_can_be_made_durable() {
    let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
    let catalog = create(store.clone(), &def).await;
    store.fail(1..2, Fault::NotSynced);
    assert!(matches!(catalog.commit(insert(&def, 7)).await, Err(Error::Unknown(_))));
    assert!(ids(&*reopened(store.after_power_cut().await).await, &def).await.is_empty());
    catalog.make_durable().await.unwrap();
    assert_eq!(ids(&*reopened(store.after_power_cut().await).await, &def).await, [7]);
}

#[tokio::test]
async fn a_store_that_creates_a_file_twice_is_read_but_not_written() {
    let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
    create(store.clone(), &def).await.commit(insert(&def, 1)).await.unwrap();
    store.fail(0..usize::MAX, Fault::NotExclusive);
    let catalog = Catalog::open(store.clone()).await.unwrap();
    for _ in 0..2 {
        assert!(matches!(catalog.commit(insert(&def, 2)).await, Err(Error::NotExclusive)));
    }
    assert_eq!(ids(&*reopened(store).await, &def).await, [1]);
}

#[tokio::test]
async fn a_local_write_that_fails_is_known_to_have_failed() {
    let (def, folder) = (table("t"), tempfile::tempdir().unwrap());
    let catalog = create(Arc::new(LocalStore::open(folder.path()).unwrap()), &def).await;
    std::fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert!(matches!(catalog.commit(insert(&def, 1)).await, Err(Error::Store(_))));
}
