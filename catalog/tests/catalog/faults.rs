//! Every request of a commit fails in turn, and the caller is never told anything untrue.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use object_store::ObjectStoreExt;
use skein_catalog::{Catalog, Error, LocalStore};

use crate::support::{Fault, FaultyStore, create, ids, insert, record, reopened, table};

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
        for fault in [Fault::Refused, Fault::ReplyLost, Fault::Retried] {
            for failing in [step..step + 1, step..usize::MAX] {
                let mut store = FaultyStore::default();
                store.files = before.files.fork().into();
                let store = Arc::new(store);
                let catalog = Catalog::open(store.clone()).await.unwrap();
                store.fail(failing.clone(), fault);
                let outcome = catalog.commit(insert(&def, version)).await;
                if store.requests.load(Ordering::SeqCst) <= step {
                    return step;
                }

                let found = ids(&*reopened(store.files.clone()).await, &def);
                let truthful = match &outcome {
                    Ok(_) => found == new,
                    Err(Error::Unknown(_)) => failing.len() > 1 && (found == old || found == new),
                    Err(_) => found == old,
                };
                assert!(truthful, "{fault:?} at {failing:?} gave {:?}", outcome.err());

                store.fail(0..0, fault);
                let after = catalog.commit(insert(&def, 0)).await.unwrap();
                assert_eq!(ids(&after, &def), [found, vec![0]].concat());
            }
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_failed_commit_leaves_the_old_state_or_the_new() {
    assert_eq!(fail_each_step(3).await, 2, "a look for the next record, and its put");
}

#[tokio::test]
async fn a_failed_checkpoint_does_not_fail_its_commit() {
    assert_eq!(fail_each_step(300).await, 5, "also a put, a listing and a delete");
}

#[tokio::test]
async fn a_commit_whose_reply_was_lost_is_acknowledged_once() {
    for fault in [Fault::ReplyLost, Fault::Retried] {
        let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
        let catalog = create(store.clone(), &def).await;
        store.fail(1..2, fault);
        assert_eq!(ids(&catalog.commit(insert(&def, 7)).await.unwrap(), &def), [7]);
        assert!(store.files.head(&record(3)).await.is_err());
    }
}

#[tokio::test]
async fn a_local_write_that_fails_is_known_to_have_failed() {
    let (def, folder) = (table("t"), tempfile::tempdir().unwrap());
    let catalog = create(Arc::new(LocalStore::open(folder.path()).unwrap()), &def).await;
    std::fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert!(matches!(catalog.commit(insert(&def, 1)).await, Err(Error::Store(_))));
}
