//! A file is removed once no process can need it, and no sooner.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::ObjectStoreExt;
use skein_catalog::{
    Catalog, Change, Conflict, Error, Insert, LocalStore, ObjectName, Segment, SegmentId, TableDef,
};
use tempfile::TempDir;

use crate::support::{create, ids, insert, record, segment, table};

struct Fixture {
    folder: TempDir,
    def: TableDef,
    sweeper: Catalog,
}

impl Fixture {
    async fn new() -> Self {
        let (folder, def) = (TempDir::new().unwrap(), table("t"));
        let sweeper = create(Arc::new(LocalStore::open(folder.path()).unwrap()), &def).await;
        Self { folder, def, sweeper }
    }

    /// Opens the store as another process would.
    async fn open(&self) -> Result<Catalog, Error> {
        Catalog::open(Arc::new(LocalStore::open(self.folder.path()).unwrap())).await
    }

    async fn put(&self) -> Segment {
        let id = SegmentId::fresh();
        let segment = Segment { id, path: id.path(self.def.id, None), ..segment(1) };
        segment.put(&**self.sweeper.store(), Bytes::new()).await.unwrap();
        segment
    }

    fn adding(&self, segment: &Segment) -> Vec<Change> {
        vec![Change::Insert(Insert::new(self.def.id, vec![segment.clone().into()], 1))]
    }

    async fn outlasts_a_sweep(&self, segment: &Segment) -> bool {
        self.sweeper.sweep_segments().await.unwrap();
        self.sweeper.store().head(&segment.path).await.is_ok()
    }

    /// Makes the files of a folder an hour old.
    fn age(&self, folder: &str) {
        for file in fs::read_dir(self.folder.path().join(folder)).unwrap() {
            let then = SystemTime::now() - Duration::from_secs(3600);
            File::open(file.unwrap().path()).unwrap().set_modified(then).unwrap();
        }
    }
}

#[tokio::test]
async fn a_dead_segment_stays_while_any_process_reads_it() {
    let store = Fixture::new().await;
    let segment = store.put().await;
    let own = store.sweeper.commit(store.adding(&segment)).await.unwrap();
    let other = store.open().await.unwrap();
    let theirs = other.snapshot().await.unwrap();
    other.renew().await.unwrap();
    store.sweeper.commit(vec![Change::Truncate(store.def.id)]).await.unwrap();

    drop(own);
    assert!(store.outlasts_a_sweep(&segment).await, "the other has not seen it go");
    other.snapshot().await.unwrap();
    other.renew().await.unwrap();
    assert!(store.outlasts_a_sweep(&segment).await, "the other still reads it");
    drop(theirs);
    other.renew().await.unwrap();
    assert!(!store.outlasts_a_sweep(&segment).await);
}

#[tokio::test]
async fn a_dead_segment_stays_while_the_sweeping_process_reads_it() {
    let store = Fixture::new().await;
    let segment = store.put().await;
    let read = store.sweeper.commit(store.adding(&segment)).await.unwrap();
    assert!(store.outlasts_a_sweep(&segment).await);
    store
        .sweeper
        .commit(vec![Change::Drop(ObjectName::Relation(store.def.name.clone()))])
        .await
        .unwrap();
    assert!(store.outlasts_a_sweep(&segment).await);
    drop(read);
    assert!(!store.outlasts_a_sweep(&segment).await);
}

#[tokio::test]
async fn a_write_keeps_its_files_until_its_lease_runs_out_and_then_cannot_commit_them() {
    let store = Fixture::new().await;
    let writer = store.open().await.unwrap();
    let _writing = writer.begin_write();
    let (prompt, stalled) = (store.put().await, store.put().await);
    writer.renew().await.unwrap();
    assert!(store.outlasts_a_sweep(&prompt).await);
    writer.commit(store.adding(&prompt)).await.unwrap();

    store.age("leases");
    assert!(!store.outlasts_a_sweep(&stalled).await);
    assert!(store.outlasts_a_sweep(&prompt).await);
    let refused = writer.commit(store.adding(&stalled)).await;
    assert!(matches!(refused, Err(Error::Conflict(Conflict::Swept))));
}

#[tokio::test]
async fn records_go_when_two_checkpoints_and_every_process_are_past_them() {
    let store = Fixture::new().await;
    let behind = store.open().await.unwrap();
    behind.renew().await.unwrap();
    for id in 2..=5 {
        store.sweeper.commit(insert(&store.def, id)).await.unwrap();
        store.sweeper.checkpoint().await.unwrap();
    }
    let kept = async || {
        store.sweeper.sweep_records().await.unwrap();
        let exists = |version: &u64| store.folder.path().join(record(*version).as_ref()).exists();
        (1..=5).filter(exists).collect::<Vec<_>>()
    };
    assert_eq!(kept().await, [1, 2, 3, 4, 5]);
    behind.close().await;
    assert_eq!(kept().await, [4, 5]);

    // Without a lease, a process does not take the missing record 2 for the log's end.
    let latest = behind.commit(insert(&store.def, 6)).await.unwrap();
    assert_eq!((latest.version(), ids(&latest, &store.def)), (6, vec![2, 3, 4, 5, 6]));
}

#[tokio::test]
async fn files_that_are_not_the_stores_own_are_left_alone() {
    let store = Fixture::new().await;
    let id = SegmentId::fresh().0;
    let foreign = [format!("data/{id}.parquet"), "staging/notes".into(), "leases/flat.json".into()];
    let abandoned = format!("staging/{id}");
    for path in foreign.iter().chain([&abandoned]) {
        store.sweeper.store().put(&path.as_str().into(), "".into()).await.unwrap();
    }
    ["staging", "leases"].into_iter().for_each(|folder| store.age(folder));
    store.sweeper.sweep_segments().await.unwrap();
    store.sweeper.sweep_staging().await.unwrap();
    assert!(foreign.iter().all(|path| store.folder.path().join(path).exists()));
    assert!(!store.folder.path().join(abandoned).exists());
}

#[tokio::test]
async fn segments_without_a_log_are_not_a_new_store() {
    let store = Fixture::new().await;
    store.sweeper.commit(store.adding(&store.put().await)).await.unwrap();
    fs::remove_dir_all(store.folder.path().join("log")).unwrap();
    assert!(matches!(store.open().await, Err(Error::Damaged { path, .. }) if path == record(1)));
}
