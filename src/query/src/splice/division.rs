//! Chooses how to divide the rows of a fragment that has steps.
//!
//! Each inner group, window partition and pair of joined rows must lie in one piece. The first of
//! these ways that ensures it is taken:
//!
//! | The steps                                        | The pieces                                |
//! |--------------------------------------------------|-------------------------------------------|
//! | Only join small tables                           | Slices, cut anywhere                      |
//! | Group by the table's whole `cluster_by` key      | Slices of whole key groups, and seams     |
//! | Group once, by something that tells days apart   | A slice for each day                      |
//! | All group and join by one column                 | Partitions by that column: see `by_key`   |

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::data_type;
use skein_catalog::{ColumnDef, Segment};
use skein_functions::depends_only_on_utc_day;
use skein_storage::columnar::is_exact_key;
use skein_storage::scan::{ScanColumn, TimeRange, known_value};

use super::barrier::{all_parts, is_leakproof};
use super::distribution::{Distribution, Mode};
use super::fragment::Fragment;
use super::input::{Deriver, Input, Source, day_start};
use super::ops::{Operation, RightSide, Step, right_sides};
use super::slice::SliceBoundary;
use super::trace::is_mergeable;

/// Bounds a slice of a whole day, whose segments are held in memory together.
const MAX_ROWS_PER_DAY: u64 = 1 << 24;

/// A lookup table is held whole and cannot spill. It may have a row for so many bytes of the memory
/// limit, and a stored byte for so many.
const MEMORY_PER_LOOKUP_ROW: usize = 1000;
const MEMORY_PER_LOOKUP_BYTE: usize = 40;

/// The rows of one key are held together too, and are copied by each step.
const MEMORY_PER_KEY_ROW: usize = 400;

/// With less memory for each row, dividing by key would read the table too many times over.
const MEMORY_PER_KEYED_ROW: usize = 4;

/// Workers share the keys, and each reads all segments. That pays only while their caches hold the
/// columns. More rows are shuffled instead.
const MEMORY_PER_KEYED_ROW_ON_WORKERS: usize = 64;

/// Where a key typically has more rows than this in a segment, its groups are few enough to splice.
const MAX_ROWS_OF_FINE_KEY: u32 = 64;

impl Fragment {
    /// The fragment with a way to divide it, if there is one.
    pub(super) async fn divided(mut self, cluster: Option<Distribution>) -> Result<Option<Self>> {
        let keeps_to_segments = cluster.is_some_and(|own| own.mode == Mode::Always);
        if self.ops.steps.is_empty() {
            return Ok(Some(self));
        } else if keeps_to_segments && self.inputs.len() > 1 {
            return Ok(None);
        }
        let mut memory_per_row = MEMORY_PER_KEYED_ROW;
        if let Some(cluster) = cluster.filter(|own| own.mode.sends(self.rows())) {
            self.memory_limit = self.memory_limit.min(cluster.memory_limit);
            memory_per_row = MEMORY_PER_KEYED_ROW_ON_WORKERS;
        }
        let rights = right_sides(&self.ops.steps);
        // A lookup table that changes with each refresh would leave no slice to be used again.
        if !keeps_to_segments
            && (rights.iter().any(|right| !self.is_dimension(right))
                || self.slice_boundary().is_none())
            && let Some(keys) = self.best_keys(memory_per_row).await?
        {
            self.inputs.iter_mut().zip(keys).for_each(|(input, key)| input.key = key);
            return Ok(Some(self));
        }
        let fits = rights.iter().all(|right| self.fits_lookup(&self.inputs[right.input]));
        Ok(self.slice_boundary().filter(|_| fits).map(|boundary| Self { boundary, ..self }))
    }

    /// Whether a right side is small, and does not move with the query's range.
    fn is_dimension(&self, right: &RightSide) -> bool {
        let input = &self.inputs[right.input];
        self.fits_lookup(input)
            && input.filter.range == TimeRange::ALL
            && input.def().id != self.main().def().id
    }

    fn slice_boundary(&self) -> Option<SliceBoundary> {
        let groupings = self.ops.steps.iter().filter_map(Step::group_keys).collect_vec();
        let def = self.main().def();
        let cluster_key = def.columns.iter().filter(|column| def.cluster_by.contains(&column.id));
        let has_cluster_key =
            |keys: &&[Expr]| cluster_key.clone().all(|c| keys.contains(&ident(&c.name)));
        match (&groupings[..], TimeRange::column(def)) {
            ([], _) => Some(SliceBoundary::Anywhere),
            (_, Some(time))
                if !def.cluster_by.is_empty() && groupings.iter().all(has_cluster_key) =>
            {
                Some(SliceBoundary::BetweenKeyGroups(time.clone()))
            }
            ([keys], _) => keys
                .iter()
                .any(|key| self.distinguishes_days(key))
                .then_some(SliceBoundary::BetweenDays),
            _ => None,
        }
    }

    /// Whether it pays to slice by days, and `key` is sure to differ between any two of them.
    fn distinguishes_days(&self, key: &Expr) -> bool {
        let segments = &self.main().segments;
        let days = segments.chunk_by(|a, b| a.day == b.day).collect_vec();
        let fits = |day: &&[Arc<Segment>]| {
            day.iter().map(|segment| segment.rows).sum::<u64>() <= MAX_ROWS_PER_DAY
        };
        // A key is tried on what the bounds tell of each segment, even of one that a view hides.
        let is_harmless = |part: &Expr| match part {
            Expr::ScalarFunction(call) => depends_only_on_utc_day(call),
            _ => is_leakproof(part),
        };
        // Two days may be the ends of a range with nothing between, and then no slice would come again.
        if days.len() < 3
            || !days.iter().all(fits)
            || self.has_barrier && !all_parts(key, is_harmless)
        {
            return false;
        }
        values_by_segment(key, self.main()).is_some_and(|values| {
            let days_and_values = segments.iter().map(|segment| segment.day).zip(values).unique();
            days_and_values.map(|(_, value)| value).all_unique()
        })
    }

    /// A key for each input that is to be partitioned: of those that would do, the one that has the
    /// fewest rows to a value.
    async fn best_keys(&self, memory_per_row: usize) -> Result<Option<Vec<Option<ColumnDef>>>> {
        let (main, steps) = (self.main(), &self.ops.steps);
        let used = steps.iter().flat_map(Step::exprs).filter_map(Expr::try_as_col);
        let columns = used.unique().filter_map(|column| main.def().column(&column.name));
        // Such an aggregate is spliced well enough by itself, unless it has many groups.
        let needs_fine_key = matches!(&steps[0].operation, Operation::Aggregate(first) if first.measures.iter().all(is_mergeable));

        let mut candidates = Vec::new();
        for column in columns.collect_vec() {
            let mut keys = vec![None; self.inputs.len()];
            let is_needed = |keys: &[Option<_>]| {
                keys[1..].iter().any(Option::is_some)
                    || steps.iter().any(|step| step.group_keys().is_some())
            };
            if self.partition(0, steps, column, &mut keys) && is_needed(&keys) {
                let (typical_rows, is_fine) = typical_rows(main, column).await?;
                candidates.extend((is_fine || !needs_fine_key).then_some((typical_rows, keys)));
            }
        }
        for (_, keys) in candidates.into_iter().sorted_by_key(|(typical_rows, _)| *typical_rows) {
            if self.fits_by_keys(&keys, memory_per_row).await? {
                return Ok(Some(keys));
            }
        }
        Ok(None)
    }

    /// Whether there are few enough rows, in all and of any one key, to divide them by these keys.
    async fn fits_by_keys(
        &self,
        keys: &[Option<ColumnDef>],
        memory_per_row: usize,
    ) -> Result<bool> {
        let limit = self.memory_limit;
        let keyed =
            self.inputs.iter().zip(keys).filter_map(|(input, key)| Some((input, key.as_ref()?)));
        let keyed = keyed.collect_vec();
        let rows: usize = keyed.iter().map(|(input, _)| input.rows()).sum();
        let (max_rows_of_key, mut rows_of_key) = (limit / MEMORY_PER_KEY_ROW, 0);
        if rows <= max_rows_of_key || rows > limit / memory_per_row {
            return Ok(rows <= max_rows_of_key);
        }
        for (input, key) in keyed {
            rows_of_key += most_rows(input, key, max_rows_of_key).await?;
        }
        Ok(rows_of_key <= max_rows_of_key)
    }

    /// Whether `steps` give the right result on partitions of `input` by `column`. If so, `keys` has
    /// that and the keys of the inputs that are joined to it.
    fn partition(
        &self,
        input: usize,
        steps: &[Step],
        column: &ColumnDef,
        keys: &mut [Option<ColumnDef>],
    ) -> bool {
        let (name, def) = (ident(&column.name), self.inputs[input].def());
        keys[input] = Some(column.clone());
        let mut holds = |step: &Step| {
            let Operation::Join { keys: left_keys, right, .. } = &step.operation else {
                return step.group_keys().is_none_or(|keys| keys.contains(&name));
            };
            let right_def = self.inputs[right.input].def();
            let paired = left_keys.iter().zip(&right.keys).filter(|(left, _)| **left == name);
            let paired =
                paired.filter_map(|(_, key)| right_def.column(&key.try_as_col()?.name)).next();
            let mut tried = keys.to_vec();
            if let Some(paired) = paired.filter(|_| !right.may_repeat && !self.is_dimension(right))
                && self.partition(right.input, &right.steps, paired, &mut tried)
            {
                keys.clone_from_slice(&tried);
                return true;
            }
            let mut all = [&**right].into_iter().chain(right_sides(&right.steps));
            all.all(|right| self.fits_lookup(&self.inputs[right.input]))
        };
        is_exact_key(&data_type(&column.column_type))
            && def.partition_by != Some(column.id)
            && steps.iter().all(&mut holds)
    }

    fn fits_lookup(&self, input: &Input) -> bool {
        let size = |segment: &Arc<Segment>| (segment.rows, segment.bytes.max(segment.text_bytes));
        let sizes = input.segments.iter().map(size);
        let (rows, bytes) = sizes.fold((0, 0), |all, own| (all.0 + own.0, all.1 + own.1));
        rows as usize <= self.memory_limit / MEMORY_PER_LOOKUP_ROW
            && bytes as usize <= self.memory_limit / MEMORY_PER_LOOKUP_BYTE
    }
}

fn largest(segments: &[Arc<Segment>]) -> Option<&Arc<Segment>> {
    segments.iter().max_by_key(|segment| segment.rows)
}

/// How many rows a value of `key` typically has in the largest segment, and whether that is few.
async fn typical_rows(input: &Input, key: &ColumnDef) -> Result<(u32, bool)> {
    let Some(segment) = largest(&input.segments) else { return Ok((0, false)) };
    let typical = input.source.reader.key_statistics(segment, key).await?.typical_rows;
    // In a small segment even the commonest values have few rows.
    Ok((typical, typical <= (segment.rows as u32 / 256).clamp(8, MAX_ROWS_OF_FINE_KEY)))
}

/// An estimate of the rows that the most frequent value of `key` has. A value may be frequent on some
/// days only, so a segment is sampled for every `stride` rows. The catalog counts the NULLs.
async fn most_rows(input: &Input, key: &ColumnDef, stride: usize) -> Result<usize> {
    let (mut most, mut nulls) = (0, 0);
    let samples = input.rows().div_ceil(stride.max(1)).max(1);
    for segments in input.segments.chunks((input.segments.len() / samples).max(1)) {
        let Some(sample) = largest(segments) else { continue };
        let statistics = input.source.reader.key_statistics(sample, key).await?;
        for segment in segments {
            let rows = input.filter.range.rows_of(segment, input.def());
            let scaled = |sampled: u32| rows * sampled as usize / sample.rows as usize;
            let counted = segment.bounds.get(&key.id).map(|own| rows.min(own.nulls as usize));
            most += scaled(statistics.most_rows);
            nulls += counted.unwrap_or(scaled(statistics.nulls));
        }
    }
    let has_nulls = !input.filter.conditions.contains(&ident(&key.name).is_not_null());
    Ok(most.max(if has_nulls { nulls } else { 0 }))
}

/// The value of `key` in each segment, if the catalog shows that it has but one in each.
fn values_by_segment(key: &Expr, input: &Input) -> Option<Vec<ScalarValue>> {
    let deriver = Deriver::new(input);
    let key = deriver.rewrite(key).ok()?;
    let columns = key.column_refs().into_iter().map(|column| deriver.resolve(&column.name).ok());
    let (fields, sources): (Vec<_>, Vec<_>) =
        columns.collect::<Option<Vec<_>>>()?.into_iter().unzip();
    let schema = Arc::new(Schema::new(fields));
    let (planned, (props, context)) =
        (DFSchema::try_from(schema.clone()).ok()?, Default::default());
    let key = create_physical_expr(&key, &planned, &props, &context).ok()?;
    let value = |segment: &Arc<Segment>| {
        let known = sources.iter().map(|source| match source {
            Source::Segment(ScanColumn { stored, derivation: None }) => {
                known_value(segment, stored).ok()?
            }
            Source::DayStart => day_start(input.def(), segment).ok(),
            _ => None,
        });
        let row: Vec<ArrayRef> = known.collect::<Option<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let value =
            key.evaluate(&RecordBatch::try_new_with_options(schema.clone(), row, &options).ok()?);
        ScalarValue::try_from_array(&value.ok()?.into_array(1).ok()?, 0).ok()
    };
    input.segments.iter().map(value).collect()
}
