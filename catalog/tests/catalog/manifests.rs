//! Manifests: what is read when, and that their files last as long as any snapshot needs them.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use roaring::RoaringBitmap;
use skein_catalog::{
    ALL_DAYS, BackupOptions, Catalog, Change, Day, Error, Insert, ObjectName, Priority, Rewrite,
    Segment, SegmentId, SegmentLocation, Snapshot, TableDef, Totals, back_up, check, segment_files,
};

use crate::faulty::{FAULTS, FaultyStore};
use crate::support::{create, record, reopened, segment, table};

fn day(number: i32) -> Day {
    NaiveDate::from_epoch_days(number)
}

/// A segment of 100 rows that has no file.
fn entry(def: &TableDef, on: i32) -> Arc<Segment> {
    let (id, day) = (SegmentId::fresh(), day(on));
    let file = SegmentLocation::Path(id.path(def.id, day));
    Segment { id, file, day, rows: 100, ..segment(1) }.into()
}

fn entries(def: &TableDef, days: Range<i32>, per_day: usize) -> Vec<Arc<Segment>> {
    days.flat_map(|on| (0..per_day).map(move |_| entry(def, on))).collect()
}

async fn add(catalog: &Catalog, def: &TableDef, segments: &[Arc<Segment>]) -> Arc<Snapshot> {
    catalog.commit(vec![Change::Insert(Insert::new(def.id, segments.to_vec(), 1))]).await.unwrap()
}

async fn put_files(catalog: &Catalog, segments: &[Arc<Segment>]) {
    for segment in segments {
        segment.put(&**catalog.store(), Default::default(), Priority::Normal).await.unwrap();
    }
}

/// A closed store whose table has these segments, with their files, in manifests.
async fn store_of(def: &TableDef, segments: &[Arc<Segment>]) -> Arc<FaultyStore> {
    let store = Arc::new(FaultyStore::default());
    let catalog = create(store.clone(), def).await;
    put_files(&catalog, segments).await;
    add(&catalog, def, segments).await;
    catalog.checkpoint().await.unwrap();
    catalog.close().await;
    store
}

async fn listed(snapshot: &Snapshot, def: &TableDef) -> Vec<Arc<Segment>> {
    snapshot.table_by_id(def.id).unwrap().segments(ALL_DAYS).await.unwrap()
}

async fn manifest_files(store: &dyn ObjectStore) -> Vec<Path> {
    let files = store.list(Some(&"manifests".into()));
    files.map_ok(|file| file.location).try_collect().await.unwrap()
}

/// Moves both checkpoints up to the latest snapshot, and removes whatever can go.
async fn sweep(catalog: &Catalog) {
    for _ in 0..2 {
        catalog.make_durable().await.unwrap();
        catalog.checkpoint().await.unwrap();
    }
    catalog.sweep_segments().await.unwrap();
    catalog.sweep_manifests().await.unwrap();
}

async fn catch_up(catalog: &Catalog) {
    catalog.snapshot().await.unwrap();
    catalog.renew().await.unwrap();
}

#[tokio::test]
async fn opening_appending_and_counting_read_no_manifest_and_a_day_reads_one() {
    for (days, per_day) in [(5, 1000), (5000, 1)] {
        let def = table("t");
        let store = store_of(&def, &entries(&def, 0..days, per_day)).await;
        let checkpoints = store.files.list(Some(&"checkpoints".into()));
        let bytes: Vec<_> = checkpoints.map_ok(|file| file.size).try_collect().await.unwrap();
        assert!(matches!(bytes[..], [..3000]), "{bytes:?}");

        store.take_reads([]);
        let catalog = Catalog::open(store.clone()).await.unwrap();
        let latest = add(&catalog, &def, &[entry(&def, 3)]).await;
        catalog.checkpoint().await.unwrap();
        assert_eq!((latest.totals().segments, latest.totals().rows), (5001, 500_100));
        assert_eq!(store.take_reads(["manifests", "data"]), [0, 0]);

        let table = latest.table_by_id(def.id).unwrap();
        for reads in [1, 0] {
            assert_eq!(table.segments(day(3)..=day(3)).await.unwrap().len(), per_day + 1);
            assert_eq!(store.take_reads(["manifests"]), [reads]);
        }
    }
}

#[tokio::test]
async fn a_checkpoint_writes_only_the_manifests_whose_days_have_changed() {
    let def = table("t");
    let store = store_of(&def, &entries(&def, 0..5, 600)).await;
    let (catalog, before) =
        (Catalog::open(store.clone()).await.unwrap(), manifest_files(&store).await);
    add(&catalog, &def, &entries(&def, 2..3, 100)).await;
    sweep(&catalog).await;
    let after = manifest_files(&store).await;
    assert_eq!((after.len(), after.iter().filter(|file| before.contains(file)).count()), (5, 4));
}

#[tokio::test]
async fn entries_are_evicted_unless_they_are_in_use() {
    let def = table("t");
    let store = store_of(&def, &entries(&def, 0..2, 600)).await;
    let catalog = Catalog::open(store.clone()).await.unwrap();
    let latest = catalog.snapshot().await.unwrap();
    let in_use = listed(&latest, &def).await.remove(0);
    for (unused_for, reads) in [(Duration::MAX, 0), (Duration::ZERO, 1)] {
        store.take_reads([]);
        catalog.evict_manifests(unused_for);
        assert!(Arc::ptr_eq(&in_use, &listed(&latest, &def).await[0]));
        assert_eq!(store.take_reads(["manifests"]), [reads]);
    }
}

#[tokio::test]
async fn a_snapshot_that_has_read_nothing_yet_keeps_its_manifests_and_segments() {
    let def = table("t");
    let drop_table = Change::Drop(ObjectName::Relation(def.name.clone()));
    let expire = Change::Expire { table: def.id, before: NaiveDate::MAX };
    for removal in [Change::Truncate(def.id), drop_table, expire] {
        let segments = entries(&def, 0..100, 1);
        let store = store_of(&def, &segments).await;
        let reader = Catalog::open(store.clone()).await.unwrap();
        let pinned = reader.snapshot().await.unwrap();
        let sweeper = Catalog::open(store.clone()).await.unwrap();
        sweeper.commit(vec![removal]).await.unwrap();
        let left = async || {
            sweeper.sweep_segments().await.unwrap();
            sweeper.sweep_manifests().await.unwrap();
            (manifest_files(&store).await.len(), segment_files(&*store).await.unwrap().len())
        };

        sweep(&sweeper).await;
        assert_eq!(left().await, (1, 100), "the reader has not seen them go");
        catch_up(&reader).await;
        reader.evict_manifests(Duration::ZERO);
        assert_eq!(left().await, (0, 100), "the reader has the entries now");
        assert_eq!(listed(&pinned, &def).await, segments);
        drop(pinned);
        catch_up(&reader).await;
        assert_eq!(left().await, (0, 0));
    }
}

#[tokio::test]
async fn manifests_are_swept_though_another_process_always_lags() {
    let def = table("t");
    let store = store_of(&def, &entries(&def, 0..100, 1)).await;
    let reader = Catalog::open(store.clone()).await.unwrap();
    let writer = Catalog::open(store.clone()).await.unwrap();
    for before in 1..6 {
        catch_up(&reader).await;
        let expire = Change::Expire { table: def.id, before: day(before).unwrap() };
        writer.commit(vec![expire]).await.unwrap();
        sweep(&writer).await;
        assert_eq!(manifest_files(&store).await.len(), 2, "the reader's and the writer's");
        assert_eq!(
            listed(&reader.snapshot().await.unwrap(), &def).await.len(),
            100 - before as usize
        );
    }
}

#[tokio::test]
async fn the_older_checkpoint_keeps_its_manifests() {
    let def = table("t");
    let store = store_of(&def, &entries(&def, 0..100, 1)).await;
    let catalog = Catalog::open(store.clone()).await.unwrap();
    catalog.commit(vec![Change::Expire { table: def.id, before: day(1).unwrap() }]).await.unwrap();
    catalog.checkpoint().await.unwrap();
    catalog.sweep_manifests().await.unwrap();
    let newest = catalog.snapshot().await.unwrap().version();
    store.delete(&format!("checkpoints/{newest:020}.jsonl").into()).await.unwrap();
    assert_eq!(listed(&*reopened(store).await, &def).await.len(), 99);
}

#[tokio::test]
async fn a_manifest_that_others_have_overtaken_is_not_committed() {
    for takes_all in [false, true] {
        let (def, store) = (table("t"), Arc::new(FaultyStore::default()));
        let (slow, segments) = (create(store.clone(), &def).await, entries(&def, 0..100, 1));
        add(&slow, &def, &segments).await;
        let (other, pause) =
            (Catalog::open(store.clone()).await.unwrap(), store.pause_before_put(record(3)));
        let overtake = async {
            pause.wait().await;
            match takes_all {
                true => drop(other.commit(vec![Change::AddManifests(Vec::new())]).await.unwrap()),
                false => {
                    let rewrite = Rewrite { remove: segments[..1].to_vec(), ..Rewrite::of(def.id) };
                    other.commit(vec![Change::Rewrite(rewrite)]).await.unwrap();
                }
            }
            pause.wait().await;
        };
        tokio::join!(slow.checkpoint(), overtake).0.unwrap();
        let latest = reopened(store.clone()).await;
        assert_eq!(latest.table_by_id(def.id).unwrap().manifests(ALL_DAYS).count(), 0);
        assert_eq!(listed(&latest, &def).await, segments[usize::from(!takes_all)..]);
    }
}

#[tokio::test]
async fn a_manifest_that_is_missing_cut_altered_or_another_is_named() {
    let def = table("t");
    let segments = entries(&def, 0..2, 501);
    let store = store_of(&def, &segments).await;
    let [file, other] = &manifest_files(&store).await[..] else { panic!("two manifests") };
    let bytes = async |path| store.get(path).await.unwrap().bytes().await.unwrap().to_vec();
    let (whole, mut altered) = (bytes(file).await, bytes(file).await);
    altered[whole.len() / 2] ^= 1;
    let cut = [whole[..whole.len() - 1].to_vec(), Vec::new()];
    for damaged in cut.into_iter().chain([altered, bytes(other).await]).map(Some).chain([None]) {
        match damaged {
            Some(damaged) => drop(store.put(file, damaged.into()).await.unwrap()),
            None => store.delete(file).await.unwrap(),
        }
        let catalog = Catalog::open(store.clone()).await.unwrap();
        let latest = catalog.snapshot().await.unwrap();
        let failures = [
            latest.table_by_id(def.id).unwrap().segments(ALL_DAYS).await.map(drop),
            catalog.commit(vec![Change::Truncate(def.id)]).await.map(drop),
            catalog.sweep_segments().await,
            back_up(store.clone(), Arc::new(InMemory::new()), Default::default()).await.map(drop),
            Err(check(store.clone()).await.unwrap().problems.remove(0)),
        ];
        for failure in failures {
            assert!(
                matches!(&failure, Err(Error::Damaged { path, .. }) if path == file),
                "{failure:?}"
            );
        }
        assert_eq!(segment_files(&*store).await.unwrap().len(), segments.len());

        store.put(file, whole.clone().into()).await.unwrap();
        assert_eq!(listed(&latest, &def).await, segments, "the failure was not cached");
    }
}

#[tokio::test]
async fn a_cached_manifest_whose_file_is_lost_is_not_removed_so_others_can_still_open() {
    let def = table("t");
    let store = store_of(&def, &entries(&def, 0..70, 1)).await;
    let catalog = Catalog::open(store.clone()).await.unwrap();
    listed(&catalog.snapshot().await.unwrap(), &def).await;
    store.delete(&manifest_files(&*store).await[0]).await.unwrap();
    let refused = catalog.commit(vec![Change::Truncate(def.id)]).await.map(drop);
    assert!(matches!(refused, Err(Error::Damaged { .. })), "{refused:?}");
    Catalog::open(store).await.unwrap();
}

#[tokio::test]
async fn upkeep_that_fails_at_any_step_leaves_every_manifest_that_is_needed() {
    let def = table("t");
    let segments = entries(&def, 0..70, 1);
    let before = store_of(&def, &segments).await;
    let expire = vec![Change::Expire { table: def.id, before: day(1).unwrap() }];
    let catalog = Catalog::open(before.clone()).await.unwrap();
    catalog.commit(expire).await.unwrap();
    catalog.close().await;
    for step in 0.. {
        for fault in FAULTS {
            let store = FaultyStore::from_arrow(&before.files);
            let catalog = Catalog::open(store.clone()).await.unwrap();
            store.fail(step..step + 1, fault);
            catalog.erase().await.ok();
            if store.clear_faults() <= step {
                return assert_eq!(manifest_files(&store).await.len(), 1);
            }
            let found = reopened(store.after_power_cut().await).await;
            assert_eq!(listed(&found, &def).await, segments[1..], "{fault:?} at {step}");
        }
    }
}

#[tokio::test]
async fn erasing_takes_a_manifest_that_a_crash_has_left() {
    let def = table("t");
    let store = store_of(&def, &entries(&def, 0..100, 1)).await;
    let catalog = Catalog::open(store.clone()).await.unwrap();
    let version = catalog.commit(vec![Change::Truncate(def.id)]).await.unwrap().version();
    let orphan = format!("manifests/{version:020}-{}.json.zst", SegmentId::fresh().0).into();
    let foreign = Path::from("manifests/notes.txt");
    for path in [&orphan, &foreign] {
        store.put(path, "".into()).await.unwrap();
    }
    sweep(&catalog).await;
    assert_eq!(manifest_files(&store).await, [orphan, foreign.clone()], "it may yet be committed");
    catalog.erase().await.unwrap();
    assert_eq!(manifest_files(&store).await, [foreign]);
}

#[tokio::test]
async fn a_backup_has_the_manifests_of_each_snapshot_that_it_keeps() {
    let def = table("t");
    let segments = entries(&def, 0..100, 1);
    let (store, backup) = (store_of(&def, &segments).await, Arc::new(InMemory::new()));
    let (catalog, mut versions) = (Catalog::open(store.clone()).await.unwrap(), Vec::new());
    for before in 0..3 {
        let expire = Change::Expire { table: def.id, before: day(before).unwrap() };
        catalog.commit(vec![expire]).await.unwrap();
        sweep(&catalog).await;
        let options = BackupOptions { version: None, keep: NonZeroUsize::new(2) };
        versions = back_up(store.clone(), backup.clone(), options).await.unwrap().versions;
    }
    assert_eq!(manifest_files(&backup).await.len(), 2);
    Catalog::open(backup.clone()).await.unwrap().erase().await.unwrap();
    let (copy, options) =
        (Arc::new(InMemory::new()), BackupOptions { version: Some(versions[0]), keep: None });
    back_up(backup.clone(), copy.clone(), options).await.unwrap();
    assert_eq!(listed(&*reopened(copy.clone()).await, &def).await, segments[1..]);
    assert_eq!(segment_files(&*copy).await.unwrap().len(), 99);
    assert_eq!(listed(&*reopened(backup).await, &def).await, segments[2..]);
}

/// Two processes change a table at random, and keep some snapshots unread until the end.
#[tokio::test]
async fn any_mix_of_changes_and_upkeep_keeps_every_snapshot() {
    for seed in 0..3_u64 {
        let mut draws =
            (0_u64..).map(|at| xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), seed));
        let mut below = |bound: usize| draws.next().unwrap() as usize % bound;
        let def = table("t");
        let mut model = entries(&def, 0..40, 40);
        let store = store_of(&def, &model).await;
        let open = async || Catalog::open(store.clone()).await.unwrap();
        let (catalogs, mut pinned) = ([open().await, open().await], Vec::new());
        catalogs[0].keep_history(Duration::from_secs(3600 * seed)).await.unwrap();
        let mut versions = BTreeMap::new();
        for _ in 0..40 {
            let (catalog, at) = (&catalogs[below(2)], below(model.len()));
            let (old, table) = (model[at].clone(), def.id);
            let change = match below(8) {
                0 | 1 => {
                    let first = below(60) as i32;
                    let new = entries(&def, first..first + 1 + below(3) as i32, 1 + below(70));
                    put_files(catalog, &new).await;
                    model.extend(new.clone());
                    model.sort_by_key(|segment| segment.day);
                    Change::Insert(Insert::new(table, new, 1))
                }
                2 => Change::Rewrite(Rewrite {
                    remove: vec![model.remove(at)],
                    ..Rewrite::of(table)
                }),
                3 => {
                    let row = RoaringBitmap::from([old.deleted.len() as u32]);
                    let deleted = (old.deleted.rows() | &row).into();
                    model[at] = Segment { deleted, ..Segment::clone(&old) }.into();
                    Change::Rewrite(Rewrite {
                        delete: vec![(old, row.into())],
                        ..Rewrite::of(table)
                    })
                }
                4 => {
                    let before = model[0].day.unwrap().succ_opt().unwrap();
                    model.retain(|segment| segment.day >= Some(before));
                    Change::Expire { table, before }
                }
                5 => {
                    model[at] = entry(&def, old.day.unwrap().to_epoch_days());
                    put_files(catalog, &model[at..=at]).await;
                    // Only a file's rows would tell the earlier versions of a merged segment.
                    versions.clear();
                    let (remove, add) = (vec![old], vec![model[at].clone()]);
                    Change::Merge { table, read_at: u64::MAX, remove, add }
                }
                _ => {
                    catalog.checkpoint().await.unwrap();
                    for catalog in &catalogs {
                        catch_up(catalog).await;
                        catalog.evict_manifests(Duration::ZERO);
                    }
                    catalog.sweep_manifests().await.unwrap();
                    catalog.sweep_segments().await.unwrap();
                    continue;
                }
            };
            let latest = catalog.commit(vec![change]).await.unwrap();
            assert_eq!(latest.totals(), model.iter().map(|segment| Totals::of(segment)).sum());
            // The model's own `Arc`s must not keep any file.
            let copy: Vec<_> = model.iter().map(|own| Arc::new(Segment::clone(own))).collect();
            model.clone_from(&copy);
            versions.insert(latest.version(), copy.clone());
            pinned.extend((below(6) == 0).then_some((latest, copy)));
        }

        let (latest, files) =
            (reopened(store.clone()).await, segment_files(&*store).await.unwrap());
        for (snapshot, expected) in pinned.iter().chain([&(latest.clone(), model)]) {
            assert!(listed(snapshot, &def).await == *expected, "seed {seed}");
            assert!(expected.iter().all(|segment| files.contains_key(&segment.id)), "seed {seed}");
        }
        for (version, expected) in versions.range(latest.history().oldest..) {
            let past = catalogs[0].past(&latest, *version).await.unwrap().snapshot;
            let set = |all: &[Arc<Segment>]| {
                all.iter().map(|own| own.live_rows_id()).collect::<HashSet<_>>()
            };
            assert!(set(&listed(&past, &def).await) == set(expected), "seed {seed}");
        }
    }
}
