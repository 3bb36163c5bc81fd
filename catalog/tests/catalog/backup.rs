//! Backups into an earlier backup.

use std::num::NonZeroUsize;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::memory::InMemory;
use skein_catalog::{
    BackupOptions, Catalog, Change, Error, SegmentId, TableDef, back_up, check, segment_files,
};

use crate::faulty::{FAULTS, FaultyStore};
use crate::support::{adding, create, put_segment, reopened, table};

/// Makes a new segment the table's only one, and returns its id and that version.
async fn replace_all(catalog: &Catalog, def: &TableDef) -> (SegmentId, u64) {
    let segment = put_segment(catalog, def).await;
    let changes = [vec![Change::Truncate(def.id)], adding(def, &segment)].concat();
    (segment.id, catalog.commit(changes).await.unwrap().version())
}

/// The only segment of a backup's snapshot, as a copy of that has it.
async fn restored(backup: Arc<dyn ObjectStore>, version: u64) -> SegmentId {
    let (copy, options) =
        (Arc::new(InMemory::new()), BackupOptions { version: Some(version), keep: None });
    back_up(backup, copy.clone(), options).await.unwrap();
    reopened(copy).await.all_segments().await.unwrap()[0].id
}

#[tokio::test]
async fn a_run_that_fails_at_any_step_harms_no_snapshot() {
    let (def, source, before) = (table("t"), Arc::new(InMemory::new()), Arc::new(InMemory::new()));
    let (catalog, mut snapshots) = (create(source.clone(), &def).await, Vec::new());
    for _ in 0..2 {
        snapshots.push(replace_all(&catalog, &def).await);
        back_up(source.clone(), before.clone(), Default::default()).await.unwrap();
    }
    let newest = replace_all(&catalog, &def).await;
    for step in 0.. {
        for fault in FAULTS {
            let backup = FaultyStore::from_arrow(&before);
            backup.fail(step..usize::MAX, fault);
            back_up(source.clone(), backup.clone(), Default::default()).await.ok();
            if backup.clear_faults() <= step {
                return assert!(step > 8, "{step}");
            }
            let backup = backup.after_power_cut().await;
            assert!(
                check(backup.clone()).await.unwrap().problems.is_empty(),
                "{fault:?} at {step}"
            );
            for (id, version) in &snapshots {
                assert_eq!(restored(backup.clone(), *version).await, *id, "{fault:?} at {step}");
            }
            let again = back_up(source.clone(), backup.clone(), Default::default()).await.unwrap();
            assert_eq!(again.versions, [snapshots[0].1, snapshots[1].1, newest.1]);
            assert_eq!(restored(backup, newest.1).await, newest.0);
        }
    }
}

#[tokio::test]
async fn earlier_snapshots_outlast_upkeep_and_go_only_when_asked() {
    let (def, source, backup) = (table("t"), Arc::new(InMemory::new()), Arc::new(InMemory::new()));
    let (catalog, mut snapshots) = (create(source.clone(), &def).await, Vec::new());
    for keep in [0, 0, 0, 2] {
        snapshots.push(replace_all(&catalog, &def).await);
        let options = BackupOptions { version: None, keep: NonZeroUsize::new(keep) };
        back_up(source.clone(), backup.clone(), options).await.unwrap();
    }
    Catalog::open(backup.clone()).await.unwrap().erase().await.unwrap();
    assert_eq!(segment_files(&*backup).await.unwrap().len(), 2);
    assert_eq!(restored(backup.clone(), snapshots[2].1).await, snapshots[2].0);

    let written_to = back_up(source, backup, Default::default()).await;
    assert!(matches!(written_to, Err(Error::NotABackup(_))));
}

#[tokio::test]
async fn a_backup_of_one_store_takes_no_other() {
    let (def, backup) = (table("t"), Arc::new(InMemory::new()));
    for (commits, is_taken) in [(1, true), (2, false)] {
        let source = Arc::new(InMemory::new());
        let catalog = create(source.clone(), &def).await;
        for _ in 0..commits {
            replace_all(&catalog, &def).await;
        }
        assert_eq!(back_up(source, backup.clone(), Default::default()).await.is_ok(), is_taken);
    }
}
