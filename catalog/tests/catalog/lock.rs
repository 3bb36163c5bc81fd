//! A table's lock holds up other processes, and never for longer than its holder works.

use std::sync::Arc;

use object_store::memory::InMemory;
use skein_catalog::{Catalog, Conflict, Error, TableDef};

use crate::support::{create, ids, insert, table};

async fn two_processes(def: &TableDef) -> (Catalog, Catalog) {
    let store = Arc::new(InMemory::new());
    (create(store.clone(), def).await, Catalog::open(store).await.unwrap())
}

#[tokio::test]
async fn only_the_holder_commits_and_that_releases_the_lock() {
    let def = table("t");
    let (holder, other) = two_processes(&def).await;
    let lock = holder.lock(def.id).await.unwrap();
    for catalog in [&holder, &other] {
        let refused = catalog.commit(insert(&def, 1)).await;
        assert!(matches!(refused, Err(Error::Conflict(Conflict::Locked(_)))));
    }
    holder.commit([vec![lock.unlock()], insert(&def, 2)].concat()).await.unwrap();
    assert_eq!(ids(&other.commit(insert(&def, 3)).await.unwrap(), &def).await, [2, 3]);
}

#[tokio::test]
async fn a_lock_ends_when_its_holder_gives_up_idles_or_dies() {
    let def = table("t");
    let (holder, other) = two_processes(&def).await;
    for ending in 0..3 {
        let mut lock = Some(holder.lock(def.id).await.unwrap());
        match ending {
            0 => lock = None,
            1 => lock.iter().for_each(|lock| lock.set_idle(true)),
            _ => holder.close().await,
        }
        other.await_unlocked(def.id).await.unwrap();
        other.commit(insert(&def, ending)).await.unwrap();
        drop(lock);
    }
}
