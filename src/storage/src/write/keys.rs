//! Primary keys across segments. Other [unique indexes](super::unique) are checked in the same way.
//!
//! No two live segments hold the same key, so readers never merge or filter. A new segment is
//! compared with those whose bounds could hold its keys, which for rows arriving in time order is
//! next to none. Where a key repeats the write fails or, if the table replaces, the older row is
//! deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::arrow::util::display::array_value_to_string;
use hashbrown::HashSet;
use itertools::Itertools;
use object_store::ObjectStore;
use roaring::RoaringBitmap;
use skein_base::codec::{Zone, normalize, to_text};
use skein_base::error::{Error, Result, SqlState, error};
use skein_base::types::{self, PgType};
use skein_catalog::{
    Bound, ColumnDef, ColumnId, Conflict, DeletionVector, Insert, OnConflict, Priority, Rewrite,
    Segment, SegmentId, Snapshot, Table, TableDef, TableId, Unmatched,
};

use super::table_files::TableFiles;
use super::{Storage, bounds, deletion, offload, unique};

/// Resolves keys that repeat among new segments, given in input order. The older rows are dropped.
pub(super) async fn deduplicate(
    files: &TableFiles,
    new: Vec<Arc<Segment>>,
) -> Result<Vec<Arc<Segment>>> {
    let mut displaced = DisplacedRows::default();
    for (index, segment) in new.iter().enumerate() {
        displaced.find(files, segment, new[..index].iter()).await?;
    }
    let (replaced, mut kept): (Vec<_>, Vec<_>) =
        new.into_iter().partition(|segment| displaced.0.contains_key(&segment.id));
    for (old, rows) in displaced.0.into_values() {
        kept.extend(files.without(&old, rows, Priority::Normal).await?);
    }
    files.discard(&replaced).await;
    Ok(kept)
}

/// The insertion of deduplicated segments into `view`, and how many stored rows they replace.
pub(super) async fn insertion(
    store: &Arc<dyn ObjectStore>,
    view: &Snapshot,
    table: TableId,
    segments: Vec<Arc<Segment>>,
) -> Result<(Insert, u64)> {
    let stored = view.table_by_id(table).ok_or(Conflict::TableDropped)?;
    // The rows that are written again must keep columns that the writer has not heard of.
    let files = TableFiles::new(store, &stored.def);
    let mut displaced = DisplacedRows::default();
    if !stored.def.primary_key.is_empty() {
        for segment in &segments {
            let older = stored.segments(segment.day..=segment.day).await?;
            displaced.find(&files, segment, older.iter()).await?;
        }
    }
    let (replaced, displaced) = (displaced.count(), displaced.delete(&files).await?);
    let insert = Insert { table, segments, checked_at: view.version(), displaced };
    unique::check(store, stored, &insert).await?;
    Ok((insert, replaced))
}

impl Storage {
    /// Deletes from the `older` segments of `table` each row that equals a row of the `newer` ones
    /// in the columns of `key`, where NULL equals NULL. Also returns their number.
    pub async fn remove_repeated(
        &self,
        table: &Table,
        key: Vec<ColumnId>,
        newer: &[Arc<Segment>],
        older: &[Arc<Segment>],
    ) -> Result<(Rewrite, u64)> {
        let (store, def) = (self.catalog.store(), TableDef::clone(&table.def));
        let keyed = TableDef { primary_key: key, on_conflict: OnConflict::Replace, ..def };
        let (keyed, mut displaced) = (TableFiles::new(store, &keyed), DisplacedRows::default());
        for segment in newer {
            displaced.find(&keyed, segment, older.iter()).await?;
        }
        let count = displaced.count();
        Ok((displaced.delete(&TableFiles::new(store, &table.def)).await?, count))
    }
}

/// Checks `claim` against the rows added since it was made, and returns it as of `latest`.
pub(super) async fn still_unmatched(
    store: &Arc<dyn ObjectStore>,
    latest: &Snapshot,
    claim: &Unmatched,
) -> Result<Unmatched> {
    let overlapping = claim.possible_matches(latest).await?;
    if let Some(table) = latest.table_by_id(claim.table).filter(|_| !overlapping.is_empty()) {
        let (primary_key, on_conflict) = (claim.columns.clone(), OnConflict::Replace);
        let def = TableDef { primary_key, on_conflict, ..TableDef::clone(&table.def) };
        if claim.columns.is_empty() || key_columns(&def).len() < claim.columns.len() {
            return Err(Conflict::Rows.into());
        }
        let (files, mut matches) = (TableFiles::new(store, &def), DisplacedRows::default());
        for own in &claim.rows {
            matches.compare(&files, own, overlapping.clone()).await?;
        }
        if !matches.0.is_empty() {
            return Err(Conflict::Rows.into());
        }
    }
    Ok(Unmatched { checked_at: latest.version(), ..claim.clone() })
}

/// Fails if a live row of `new` has the key of another of its rows, or of a row of the `others`.
/// The key is the primary key of `files`.
pub(super) async fn require_distinct(
    files: &TableFiles,
    new: &Segment,
    others: Vec<Arc<Segment>>,
    nulls_are_equal: bool,
) -> Result<()> {
    let (def, deleted) = (files.def.clone(), new.deleted.clone());
    let batches = files.read(new, key_columns(&def)).await?;
    let collect = move || {
        let mut set = KeySet::new(def, KeyBounds(Vec::new()))?;
        set.add_distinct(batches, &deleted, nulls_are_equal)?;
        Ok(set)
    };
    let mut keys = offload(new.rows as usize, collect).await?;
    keys.key_bounds = KeyBounds::intersection(&files.def.primary_key, new, &others);
    DisplacedRows::default().add(files, keys, others).await
}

/// The error for the key at `row` of the `key` columns.
pub(super) fn duplicate(def: &TableDef, key: &[ArrayRef], row: usize) -> Error {
    let names = key_columns(def).into_iter().map(|column| column.name).join(", ");
    let text = |values: &ArrayRef| match PgType::from_arrow(values.data_type()) {
        ty @ PgType::Numeric(None) => {
            to_text(&values.slice(row, 1), ty, Zone::UTC).ok().map(|text| text.value(0).to_owned())
        }
        _ => array_value_to_string(values, row).ok(),
    };
    let values = key.iter().filter_map(text).join(", ");
    error!(
        UniqueViolation,
        "duplicate key value violates unique constraint \"{}\": \
         key ({names})=({values}) already exists",
        def.key_constraint()
    )
}

/// The error without the values of a repeated key, if it has them.
pub fn without_key(mut error: Error) -> Error {
    if error.state == SqlState::UniqueViolation
        && let Some(end) = error.message.find("\": key (")
    {
        error.message.truncate(end + 1);
    }
    error
}

/// The normal forms of the primary key's columns, in which equal keys have equal bits.
fn normalize_key(def: &TableDef, key: &[ArrayRef]) -> Vec<ArrayRef> {
    let columns = key.iter().zip(key_columns(def));
    columns.map(|(values, column)| normalize(values, (&column.column_type).into())).collect()
}

fn key_columns(def: &TableDef) -> Vec<ColumnDef> {
    let positions = def.primary_key.iter().filter_map(|id| def.position(*id));
    positions.map(|position| def.columns[position].clone()).collect()
}

/// The segments that lose rows to newer ones with the same key, each with those rows.
#[derive(Default)]
struct DisplacedRows(BTreeMap<SegmentId, (Arc<Segment>, RoaringBitmap)>);

impl DisplacedRows {
    /// Marks the rows of `older` segments whose keys are in `new`.
    async fn find(
        &mut self,
        files: &TableFiles,
        new: &Segment,
        older: impl Iterator<Item = &Arc<Segment>>,
    ) -> Result<()> {
        if files.def.primary_key.is_empty() {
            return Ok(());
        }
        let overlapping = older.filter(|old| old.may_share_key(new, &files.def)).cloned().collect();
        self.compare(files, new, overlapping).await
    }

    async fn compare(
        &mut self,
        files: &TableFiles,
        new: &Segment,
        overlapping: Vec<Arc<Segment>>,
    ) -> Result<()> {
        let (def, key) = (&files.def, &files.def.primary_key);
        if overlapping.is_empty() {
            return Ok(());
        }
        let key_bounds = KeyBounds::intersection(key, new, &overlapping);
        let (batches, def) = (files.read(new, key_columns(def)).await?, def.clone());
        let deleted = new.deleted.clone();
        let collect = move || KeySet::collect(def, key_bounds, batches, &deleted);
        self.add(files, offload(new.rows as usize, collect).await?, overlapping).await
    }

    async fn add(
        &mut self,
        files: &TableFiles,
        keys: KeySet,
        older: Vec<Arc<Segment>>,
    ) -> Result<()> {
        let keys = Arc::new(keys);
        for old in older {
            let (batches, keys) = (files.read(&old, key_columns(&keys.def)).await?, keys.clone());
            let deleted = old.deleted.clone();
            let lost =
                offload(old.rows as usize, move || keys.rows_among(batches, &deleted)).await?;
            if !lost.is_empty() {
                self.0.entry(old.id).or_insert((old, RoaringBitmap::new())).1 |= lost;
            }
        }
        Ok(())
    }

    fn count(&self) -> u64 {
        self.0.values().map(|(_, rows)| rows.len()).sum()
    }

    async fn delete(self, files: &TableFiles) -> Result<Rewrite> {
        let mut rewrite = Rewrite::of(files.def.id);
        for (old, rows) in self.0.into_values() {
            if !deletion::try_delete(&mut rewrite, &old, &rows) {
                rewrite.add.extend(files.without(&old, rows, Priority::Normal).await?);
                rewrite.remove.push(old);
            }
        }
        Ok(rewrite)
    }
}

/// For each integer key column, the range outside which a new segment and the segments that overlap
/// it cannot share a key.
struct KeyBounds(Vec<Option<(i64, i64)>>);

impl KeyBounds {
    fn intersection(key: &[ColumnId], new: &Segment, overlapping: &[Arc<Segment>]) -> Self {
        let span = |column: &ColumnId| {
            let range = |segment: &Segment| match segment.range(*column)? {
                (Bound::Integer(least), Bound::Integer(greatest)) => Some((*least, *greatest)),
                _ => None,
            };
            let mut theirs = overlapping.iter().map(|other| range(other));
            let theirs =
                theirs.fold_options((i64::MAX, i64::MIN), |a, b| (a.0.min(b.0), a.1.max(b.1)))?;
            range(new).map(|ours| (ours.0.max(theirs.0), ours.1.min(theirs.1)))
        };
        Self(key.iter().map(span).collect())
    }

    fn rows_within(&self, key: &[ArrayRef]) -> Result<Vec<u32>> {
        let mut rows: Vec<u32> = (0..key[0].len() as u32).collect();
        for (column, span) in key.iter().zip(&self.0) {
            if let Some(((least, greatest), values)) = span.zip(bounds::as_integers(column)?) {
                let is_within = |row| (least..=greatest).contains(&values.value(row));
                rows.retain(|row| values.is_null(*row as usize) || is_within(*row as usize));
            }
        }
        Ok(rows)
    }
}

/// The keys of a new segment that lie within its [`KeyBounds`].
struct KeySet {
    def: Arc<TableDef>,
    key_bounds: KeyBounds,
    converter: RowConverter,
    keys: HashSet<Box<[u8]>>,
}

impl KeySet {
    fn new(def: Arc<TableDef>, key_bounds: KeyBounds) -> Result<Self> {
        let field = |column: &ColumnDef| SortField::new(types::data_type(&column.column_type));
        let converter = RowConverter::new(key_columns(&def).iter().map(field).collect())?;
        Ok(Self { def, key_bounds, converter, keys: HashSet::new() })
    }

    /// Adds a segment's keys, and fails if one repeats.
    fn add_distinct(
        &mut self,
        batches: impl Iterator<Item = Result<Vec<ArrayRef>>>,
        deleted: &DeletionVector,
        nulls_are_equal: bool,
    ) -> Result<()> {
        let mut start = 0;
        for batch in batches {
            let batch = batch?;
            let (rows, keys) = self.candidates(&batch, start, deleted)?;
            for (row, key) in rows.values().iter().map(|row| *row as usize).zip(&keys) {
                let counts = nulls_are_equal || batch.iter().all(|values| values.is_valid(row));
                if counts && !self.keys.insert(key.data().into()) {
                    return Err(duplicate(&self.def, &batch, row));
                }
            }
            start += batch[0].len() as u32;
        }
        Ok(())
    }

    fn collect(
        def: Arc<TableDef>,
        key_bounds: KeyBounds,
        batches: impl Iterator<Item = Result<Vec<ArrayRef>>>,
        deleted: &DeletionVector,
    ) -> Result<Self> {
        let (mut set, mut start) = (Self::new(def, key_bounds)?, 0);
        for batch in batches {
            let batch = batch?;
            let (_, keys) = set.candidates(&batch, start, deleted)?;
            set.keys.extend(keys.iter().map(|key| Box::from(key.data())));
            start += batch[0].len() as u32;
        }
        Ok(set)
    }

    /// The live rows of another segment that have one of these keys.
    fn rows_among(
        &self,
        batches: impl Iterator<Item = Result<Vec<ArrayRef>>>,
        deleted: &DeletionVector,
    ) -> Result<RoaringBitmap> {
        let (mut found, mut start) = (RoaringBitmap::new(), 0);
        for batch in batches {
            let batch = batch?;
            let (rows, keys) = self.candidates(&batch, start, deleted)?;
            for index in keys.iter().positions(|key| self.keys.contains(key.data())) {
                let row = rows.value(index);
                match self.def.on_conflict {
                    OnConflict::Error => return Err(duplicate(&self.def, &batch, row as usize)),
                    OnConflict::Replace => found.insert(start + row),
                };
            }
            start += batch[0].len() as u32;
        }
        Ok(found)
    }

    /// The live rows within the bounds, and their keys, of a batch that begins at row `start`.
    fn candidates(
        &self,
        key: &[ArrayRef],
        start: u32,
        deleted: &DeletionVector,
    ) -> Result<(UInt32Array, Rows)> {
        let mut rows = self.key_bounds.rows_within(key)?;
        rows.retain(|row| !deleted.rows().contains(start + row));
        let rows = UInt32Array::from(rows);
        let key = normalize_key(&self.def, &take_arrays(key, &rows, None)?);
        let keys = self.converter.convert_columns(&key)?;
        Ok((rows, keys))
    }
}
