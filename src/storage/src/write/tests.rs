//! The writer against a plain model, with limits small enough to reach.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    AsArray, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use futures::StreamExt;
use futures::future::join_all;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use skein_base::error::{Result, SqlState};
use skein_base::memory::Budget;
use skein_base::types;
use skein_catalog::{
    Bound, Catalog, Change, ColumnId, ColumnType, Definition, Name, OnConflict, SchemaDef, Segment,
    Snapshot, TableDef,
};

use super::table_files::TableFiles;
use super::writer::{WriteOutcome, WriterLimits};
use super::{CompactionEffort, MergeFinder, SmallInsert, Storage, TableWriter};

const HOUR: i64 = 3_600_000_000;
const TIME: ColumnId = ColumnId(1);
const NAME: ColumnId = ColumnId(2);
const VALUE: ColumnId = ColumnId(3);
const TIGHT: WriterLimits =
    WriterLimits { segment_rows: 64, buffered_bytes: 8 << 10, total_bytes: 12 << 10 };

/// Time, name and value.
type Row = (i64, Option<String>, i64);

fn row(hour: i64, name: &str, value: i64) -> Row {
    (hour * HOUR, Some(name.into()), value)
}

struct Fixture {
    catalog: Catalog,
    storage: Arc<Storage>,
    def: Arc<TableDef>,
}

impl Fixture {
    async fn new(adjust: impl FnOnce(&mut TableDef)) -> Self {
        let mut def = TableDef::new(Name::new("public", "t"), "skein");
        def.add_column("ts", ColumnType::Timestamptz).not_null = true;
        def.add_column("name", ColumnType::Text);
        def.add_column("value", ColumnType::Bigint);
        def.partition_by = Some(TIME);
        adjust(&mut def);
        let (def, schema) = (Arc::new(def), SchemaDef::new("public", "skein"));
        let catalog = Catalog::open(Arc::new(InMemory::new())).await.unwrap();
        let definitions = [Definition::Schema(schema.into()), Definition::Table(def.clone())];
        catalog.commit(definitions.map(Change::Create).into()).await.unwrap();
        let storage = Storage::new(catalog.clone(), Budget::start(Default::default()).unwrap());
        Self { catalog, storage, def }
    }

    async fn keyed(on_conflict: OnConflict) -> Self {
        Self::new(|def| {
            def.columns[1].not_null = true;
            (def.primary_key, def.on_conflict) = (vec![NAME, TIME], on_conflict);
        })
        .await
    }

    async fn stage(
        &self,
        rows: &[Row],
        limits: Option<WriterLimits>,
        view: &Snapshot,
    ) -> Result<WriteOutcome> {
        let mut writer = TableWriter::new(&self.storage, self.def.clone());
        writer.limits = limits.unwrap_or(writer.limits);
        writer.write(self.batch(rows)).await?;
        writer.finish(view).await
    }

    fn batch(&self, rows: &[Row]) -> RecordBatch {
        let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.0));
        let names: StringViewArray = rows.iter().map(|row| row.1.as_deref()).collect();
        let values = Int64Array::from_iter_values(rows.iter().map(|row| row.2));
        let columns = vec![
            Arc::new(times.with_timezone("UTC")) as _,
            Arc::new(names) as _,
            Arc::new(values) as _,
        ];
        RecordBatch::try_new(types::table_schema(&self.def), columns).unwrap()
    }

    /// Commits the rows, and says how many they replaced.
    async fn insert(&self, rows: &[Row], limits: Option<WriterLimits>) -> Result<u64> {
        let written = self.stage(rows, limits, &*self.catalog.snapshot().await?).await?;
        self.storage.commit(written.changes).await?;
        Ok(written.replaced)
    }

    async fn segments(&self) -> Vec<(Arc<Segment>, Vec<Row>)> {
        let files = TableFiles { store: self.catalog.store().clone(), def: self.def.clone() };
        let snapshot = self.catalog.snapshot().await.unwrap();
        let mut segments = Vec::new();
        let table = snapshot.table_by_id(self.def.id).unwrap();
        for segment in &table.segments(skein_catalog::ALL_DAYS).await.unwrap() {
            let mut rows = Vec::new();
            for batch in files.read(segment, self.def.columns.clone()).await.unwrap() {
                let batch = batch.unwrap();
                let times = batch[0].as_primitive::<TimestampMicrosecondType>().values();
                let names = batch[1].as_string_view().iter().map(|name| name.map(String::from));
                let values = batch[2].as_primitive::<Int64Type>().values();
                rows.extend(itertools::izip!(times.iter().copied(), names, values.iter().copied()));
            }
            let live = (0..).zip(rows).filter(|(at, _)| !segment.deleted.rows().contains(*at));
            segments.push((segment.clone(), live.map(|(_, row)| row).collect()));
        }
        segments
    }

    async fn sorted_rows(&self) -> Vec<Row> {
        sorted(self.segments().await.into_iter().flat_map(|(_, rows)| rows).collect())
    }
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

#[tokio::test]
async fn rows_come_back_sorted_within_their_days_and_bounds() {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let (names, max_repeats) =
            (1 << random.random_range(0..12), 1 << random.random_range(0..7));
        let (hours, nulls) =
            (1 << random.random_range(0..9), [0.0, 0.02, 0.5, 1.0][seed as usize % 4]);
        let mut rows = Vec::new();
        while rows.len() < 600 {
            let name = format!("é{}", "x".repeat(random.random_range(0..3) * 8));
            let name = format!("{name}{}", random.random_range(0..names));
            let name = (!random.random_bool(nulls)).then_some(name);
            let row = (random.random_range(-hours..hours) * HOUR, name, random.random());
            rows.extend(std::iter::repeat_n(row, random.random_range(1..=max_repeats)));
        }
        let table = Fixture::new(|_| ()).await;
        table.insert(&rows, (seed % 3 == 0).then_some(TIGHT)).await.unwrap();

        assert_eq!(table.sorted_rows().await, sorted(rows), "seed {seed}");
        for (segment, rows) in table.segments().await {
            assert!(rows.is_sorted_by_key(|row| row.0));
            let (first, last) = (rows[0].0, rows[rows.len() - 1].0);
            let day = i64::from(segment.day.unwrap().to_epoch_days());
            assert_eq!([first, last].map(|time| time.div_euclid(24 * HOUR)), [day; 2]);
            assert_eq!(segment.range(TIME), Some(&(Bound::Integer(first), Bound::Integer(last))));
            let names = || rows.iter().filter_map(|row| row.1.clone()).map(Bound::Text);
            assert_eq!(segment.range(NAME).cloned(), names().min().zip(names().max()));
            assert_eq!(segment.bounds[&NAME].nulls as usize, rows.len() - names().count());
        }
    }
}

#[tokio::test]
async fn a_large_sorted_day_is_cut_where_its_leading_column_changes() {
    let table = Fixture::new(|def| def.order_by = vec![NAME, TIME]).await;
    let mut rows: Vec<Row> = (0..300_000).map(|n| (n, Some("large".into()), n)).collect();
    rows.extend(["a", "b", "y", "z"].map(|name| row(0, name, 0)));
    table.insert(&rows, None).await.unwrap();

    let segments = table.segments().await;
    let names: Vec<_> = segments.iter().map(|(s, _)| s.range(NAME).unwrap().clone()).collect();
    let text = |name: &str| Bound::Text(name.into());
    assert_eq!(
        names,
        [("a", "b"), ("large", "large"), ("y", "z")].map(|(a, b)| (text(a), text(b)))
    );
    assert!(segments[1].1 == rows[..300_000]);
}

#[tokio::test]
async fn much_distinct_text_is_cut_between_key_groups_and_not_merged_again() {
    // With its length each text takes a MiB, so the 33rd is the first too many.
    let text = |n: i64| Some(format!("{n:04}{}", "x".repeat((1 << 20) - 8)));
    type NameAndValue = fn(i64) -> (i64, i64);
    let cases: [(_, _, NameAndValue, &[u64]); 4] = [
        ("no key groups", vec![], |n| (n, 0), &[33, 33, 4]),
        ("repeated texts", vec![], |n| (n / 2, 0), &[65, 5]),
        ("key groups of ten", vec![VALUE], |n| (n, n / 10), &[40, 30]),
        ("one key group", vec![VALUE], |n| (n, 0), &[65, 5]),
    ];
    for (case, cluster_by, name_and_value, expected) in cases {
        let table = Fixture::new(|def| def.cluster_by = cluster_by).await;
        let row = |n| (n, text(name_and_value(n).0), name_and_value(n).1);
        let rows: Vec<Row> = (0..70).map(row).collect();
        table.insert(&rows, None).await.unwrap();

        let (segments, stored): (Vec<_>, Vec<_>) = table.segments().await.into_iter().unzip();
        assert_eq!(segments.iter().map(|s| s.rows).collect::<Vec<_>>(), expected, "{case}");
        assert!(stored.concat() == rows, "{case}");
        let snapshot = table.catalog.snapshot().await.unwrap();
        let table = snapshot.table_by_id(table.def.id).unwrap();
        assert!(
            MergeFinder::default()
                .due_merges(&snapshot, table, CompactionEffort::Full)
                .await
                .unwrap()
                .is_empty(),
            "{case}"
        );
    }
}

#[tokio::test]
async fn the_last_row_of_a_key_replaces_the_others() {
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let table = Fixture::keyed(OnConflict::Replace).await;
        let mut model = BTreeMap::new();
        for _ in 0..5 {
            let mut rows = Vec::new();
            for _ in 0..random.random_range(1..200) {
                let name = format!("n{}", random.random_range(0..6));
                rows.push(row(random.random_range(0..40), &name, random.random()));
            }
            let replace = |row: &Row| model.insert((row.0, row.1.clone()), row.clone());
            let replaced = rows.iter().filter_map(replace).count() as u64;
            let limits = random.random_bool(0.5).then_some(TIGHT);
            assert_eq!(table.insert(&rows, limits).await.unwrap(), replaced, "seed {seed}");
            assert_eq!(table.sorted_rows().await, model.values().cloned().collect::<Vec<_>>());
        }
    }
}

#[tokio::test]
async fn a_duplicate_key_is_refused_wherever_it_is_and_leaves_no_file() {
    let table = Fixture::keyed(OnConflict::Error).await;
    let stored = [row(1, "a", 0), row(3, "c", 0)];
    table.insert(&stored, None).await.unwrap();

    let distant_duplicate: Vec<Row> =
        (0..=100).map(|n| row(5, &format!("n{}", n % 100), 0)).collect();
    for rows in [vec![row(3, "c", 1)], vec![row(2, "b", 1), row(2, "b", 2)], distant_duplicate] {
        let error = table.insert(&rows, Some(TIGHT)).await.unwrap_err();
        assert_eq!(error.state, SqlState::UniqueViolation, "{error}");
    }
    assert_eq!(table.sorted_rows().await, stored);
    assert_eq!(table.catalog.store().list(Some(&"data".into())).count().await, 1);
    assert_eq!(table.insert(&[row(3, "a", 0)], None).await.unwrap(), 0);
}

#[tokio::test]
async fn writers_that_race_for_a_key_end_as_if_serialized() {
    for (on_conflict, winners) in [(OnConflict::Replace, 8), (OnConflict::Error, 1)] {
        let table = Fixture::keyed(on_conflict).await;
        let before = table.catalog.snapshot().await.unwrap();
        let mut commits = Vec::new();
        for writer in 0..8 {
            let rows = [row(1, "shared", writer), row(1, &format!("own{writer}"), writer)];
            commits.push(
                table.storage.commit(table.stage(&rows, None, &before).await.unwrap().changes),
            );
        }
        let errors = join_all(commits).await.into_iter().filter_map(Result::err);
        let states: Vec<_> = errors.map(|error| error.state).collect();

        assert_eq!(states, vec![SqlState::UniqueViolation; 8 - winners]);
        assert_eq!(table.sorted_rows().await.len(), winners + 1);
    }
}

#[tokio::test]
async fn small_inserts_share_a_segment_but_not_a_failure() {
    let table = Fixture::keyed(OnConflict::Error).await;
    let commit = |rows: &[Row]| {
        let mut insert = SmallInsert::new(table.def.clone());
        insert.push(table.batch(rows)).unwrap();
        table.storage.commit_small(insert, "skein")
    };
    let first = join_all(["a", "b", "c"].map(|name| commit(&[row(1, name, 0)]))).await;
    assert!(first.iter().all(Result::is_ok));
    assert!(matches!(&table.segments().await[..], [(segment, _)] if segment.is_inline()));

    let names = [["d", "e"], ["f", "a"], ["g", "h"], ["i", "d"], ["f", "i"]];
    let second = join_all(names.map(|names| commit(&names.map(|name| row(1, name, 1))))).await;
    assert_eq!(
        second.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, false, true, false, true]
    );
    assert_eq!(table.sorted_rows().await.len(), 9);
}

#[tokio::test]
async fn a_transaction_replaces_its_own_rows_and_those_committed_meanwhile() {
    let table = Fixture::keyed(OnConflict::Replace).await;
    let mut pending = Vec::new();
    for rows in [[row(1, "a", 1), row(1, "b", 1)], [row(1, "b", 2), row(1, "c", 2)]] {
        let latest = table.catalog.snapshot().await.unwrap();
        let view = table.storage.rebase(&latest, &mut pending).await.unwrap();
        pending.extend(table.stage(&rows, None, &view).await.unwrap().changes);
    }
    table.insert(&["a", "c", "d"].map(|name| row(1, name, 0)), None).await.unwrap();
    table.storage.commit(pending).await.unwrap();

    let expected = [row(1, "a", 1), row(1, "b", 2), row(1, "c", 2), row(1, "d", 0)];
    assert_eq!(table.sorted_rows().await, expected);
}

#[tokio::test]
async fn a_rewritten_segment_keeps_a_column_that_the_writer_did_not_know() {
    let table = Fixture::keyed(OnConflict::Replace).await;
    // Too many rows are replaced for them to be marked.
    let rows: Vec<Row> = (0..20_000).map(|time| (time, Some("a".into()), 1)).collect();
    table.insert(&[&rows[..], &[row(2, "a", 2)]].concat(), None).await.unwrap();

    let mut earlier = TableDef::clone(&table.def);
    earlier.columns.pop();
    let mut writer = TableWriter::new(&table.storage, earlier.into());
    writer.write(table.batch(&rows).project(&[0, 1]).unwrap()).await.unwrap();
    let written = writer.finish(&table.catalog.snapshot().await.unwrap()).await.unwrap();
    table.storage.commit(written.changes).await.unwrap();
    assert_eq!(table.segments().await[0].1, [row(2, "a", 2)]);
}

#[tokio::test]
async fn a_damaged_segment_is_named_and_not_rewritten() {
    let table = Fixture::keyed(OnConflict::Replace).await;
    table.insert(&[row(1, "a", 0), row(2, "a", 0)], None).await.unwrap();
    let path = table.segments().await[0].0.path().unwrap().clone();
    table.catalog.store().put(&path, "PAR1".into()).await.unwrap();

    let error = table.insert(&[row(1, "a", 1)], None).await.unwrap_err();
    assert_eq!(error.state, SqlState::DataCorrupted);
    assert!(error.message.contains(path.as_ref()), "{error}");
}

#[tokio::test]
async fn an_infinite_time_has_no_day() {
    let error = Fixture::new(|_| ()).await.insert(&[(i64::MAX, None, 0)], None).await.unwrap_err();
    assert_eq!(error.state, SqlState::DatetimeFieldOverflow);
}
