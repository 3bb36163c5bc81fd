//! A file is removed once no process can need it, and no sooner.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use skein_catalog::{
    Catalog, Change, Conflict, Error, LocalStore, ObjectName, Segment, SegmentId, TableDef,
};
use tempfile::TempDir;

use crate::support::{adding, create, ids, insert, put_segment, record, table};

struct Fixture {
    folder: TempDir,
    def: TableDef,
    sweeper: Catalog,
}

impl Fixture {
    async fn new() -> Self {
        let (folder, def) = (TempDir::new().unwrap(), table("t"));
        create(Arc::new(LocalStore::open(folder.path()).unwrap()), &def).await.close().await;
        let sweeper = Catalog::open_local(LocalStore::open(folder.path()).unwrap()).await.unwrap();
        Self { folder, def, sweeper }
    }

    /// Opens the store as another process would.
    async fn open(&self) -> Result<Catalog, Error> {
        Catalog::open_local(LocalStore::open(self.folder.path()).unwrap()).await
    }

    async fn put(&self) -> Segment {
        put_segment(&self.sweeper, &self.def).await
    }

    fn adding(&self, segment: &Segment) -> Vec<Change> {
        adding(&self.def, segment)
    }

    /// Adds a segment and removes it again.
    async fn dead_segment(&self) -> Segment {
        let segment = self.put().await;
        self.sweeper.commit(self.adding(&segment)).await.unwrap();
        self.sweeper.commit(vec![Change::Truncate(self.def.id)]).await.unwrap();
        segment
    }

    /// Whether any file has the segment's id in its name or its content.
    async fn has_trace_of(&self, segment: &Segment) -> bool {
        let (store, id) = (self.sweeper.store(), segment.id.0.to_string());
        for file in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let bytes = match store.get(&file.location).await {
                // A lease's renewal goes through a staging file.
                Err(object_store::Error::NotFound { .. }) => continue,
                found => found.unwrap().bytes().await.unwrap(),
            };
            if format!("{}{}", file.location, String::from_utf8_lossy(&bytes)).contains(&id) {
                return true;
            }
        }
        false
    }

    async fn outlasts_a_sweep(&self, segment: &Segment) -> bool {
        self.sweeper.sweep_segments().await.unwrap();
        self.sweeper.store().head(segment.path().unwrap()).await.is_ok()
    }

    /// Makes the files of a folder an hour older than the sweeper's lease.
    async fn age(&self, folder: &str) {
        for file in fs::read_dir(self.folder.path().join(folder)).unwrap() {
            let then = SystemTime::now() - Duration::from_secs(3600);
            File::open(file.unwrap().path()).unwrap().set_modified(then).unwrap();
        }
        self.sweeper.renew().await.unwrap();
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

    store.age("leases").await;
    assert!(!store.outlasts_a_sweep(&stalled).await);
    assert!(store.outlasts_a_sweep(&prompt).await);
    let refused = writer.commit(store.adding(&stalled)).await;
    assert!(matches!(refused, Err(Error::Conflict(Conflict::Swept))));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_lease_of_a_process_that_died_on_this_machine_ends_at_once() {
    let store = Fixture::new().await;
    let other = store.open().await.unwrap();
    let segment = store.dead_segment().await;
    assert!(store.outlasts_a_sweep(&segment).await);
    drop(other);
    assert!(!store.outlasts_a_sweep(&segment).await);
}

#[tokio::test]
async fn erasing_waits_for_other_processes_and_not_for_their_writes() {
    let store = Fixture::new().await;
    let other = store.open().await.unwrap();
    let _writing = other.begin_write();
    let (dead, pending) = (store.dead_segment().await, store.put().await);
    let left_by_a_crash = format!("staging/{}", SegmentId::fresh().0);
    fs::write(store.folder.path().join(left_by_a_crash), dead.id.0.to_string()).unwrap();
    let keep_up = async {
        loop {
            other.snapshot().await.unwrap();
            other.renew().await.unwrap();
        }
    };
    tokio::select! {
        in_use = store.sweeper.erase() => assert_eq!(in_use.unwrap(), 1, "the pending file"),
        () = keep_up => {}
    }
    assert!(!store.has_trace_of(&dead).await);
    other.commit(store.adding(&pending)).await.unwrap();
    assert!(store.outlasts_a_sweep(&pending).await);
}

#[tokio::test]
async fn erasing_takes_an_orphan_whose_id_came_from_a_clock_that_was_ahead() {
    let store = Fixture::new().await;
    let id = SegmentId("ffffffff-0000-7000-8000-000000000000".parse().unwrap());
    let path = id.path(store.def.id, None);
    store.sweeper.store().put(&path, "".into()).await.unwrap();
    store.sweeper.erase().await.unwrap();
    assert!(store.sweeper.store().head(&path).await.is_err());
    store.sweeper.commit(store.adding(&store.put().await)).await.unwrap();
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
    assert_eq!((latest.version(), ids(&latest, &store.def).await), (6, vec![2, 3, 4, 5, 6]));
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
    store.age("staging").await;
    store.age("leases").await;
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
