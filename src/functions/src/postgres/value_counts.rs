//! An aggregate that counts how often each value occurs, from which percentiles are exact.
//!
//! Its state is a *sorted run*: the distinct values in order, each with the number of values up to
//! and including it. Its result is all of a group's runs, unmerged and uncopied, since the n-th value
//! can be found by bisection across them. So to combine cached slices costs next to nothing.
//!
//! Values are `bigint`s. A float is counted by its rank.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, LargeBinaryArray, ListArray,
};
use datafusion::arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, UInt32Type};
use datafusion::common::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::error;

use crate::udf::{ANY_ARGUMENTS, Aggregate, OneGroup};

/// Rows are sorted into runs once so many have been gathered.
const MAX_PENDING_ROWS: usize = 1 << 22;

/// Rows that have codes are counted in a table by group and code, if that has no more cells than this.
const MAX_HISTOGRAM_CELLS: usize = 1 << 22;

const MIN_SHARED_BYTES: usize = 1024;

/// A value and its cumulative count, both little-endian.
type Entry = [u8; 16];

fn entry(value: i64, count: u64) -> Entry {
    (u128::from(count) << 64 | u128::from(value as u64)).to_le_bytes()
}

fn value_of(entry: &Entry) -> i64 {
    u128::from_le_bytes(*entry) as i64
}

/// How many values the first entries of a run stand for.
fn count_of(entries: &[Entry]) -> u64 {
    entries.last().map_or(0, |entry| (u128::from_le_bytes(*entry) >> 64) as u64)
}

/// The runs of one group.
pub(super) struct SortedCounts<'a>(Vec<&'a [Entry]>);

impl<'a> SortedCounts<'a> {
    /// The group in one row of the aggregate's results.
    pub(super) fn of(results: &'a ArrayRef, row: usize) -> Self {
        let lists = results.as_list::<i32>();
        let (runs, offsets) = (lists.values().as_binary_view(), lists.value_offsets());
        Self(
            (offsets[row]..offsets[row + 1])
                .map(|at| runs.value(at as usize).as_chunks().0)
                .collect(),
        )
    }

    pub(super) fn len(&self) -> u64 {
        self.0.iter().map(|run| count_of(run)).sum()
    }

    /// The value that has `position` others before it.
    pub(super) fn nth(&self, position: u64) -> i64 {
        // The entries of each run that may still be the one.
        let mut windows = self.0.iter().map(|run| 0..run.len()).collect_vec();
        loop {
            let open = self.0.iter().zip(&windows).filter(|(_, window)| !window.is_empty());
            let ends = open.flat_map(|(run, window)| [&run[window.start], &run[window.end - 1]]);
            let (least, greatest) = ends.map(value_of).minmax().into_option().unwrap_or_default();
            if least == greatest {
                return least;
            }
            let middle = least.saturating_add_unsigned(greatest.abs_diff(least) / 2);
            let cuts = self.0.iter().zip(&windows).map(|(run, window)| {
                window.start
                    + run[window.clone()].partition_point(|entry| value_of(entry) <= middle)
            });
            let cuts = cuts.collect_vec();
            let up_to: u64 =
                self.0.iter().zip(&cuts).map(|(run, &cut)| count_of(&run[..cut])).sum();
            for (window, cut) in windows.iter_mut().zip(cuts) {
                *if up_to > position { &mut window.end } else { &mut window.start } = cut;
            }
        }
    }

    /// Appends one run of all the values.
    fn write_merged(&self, to: &mut Vec<Entry>) {
        if let [run] = self.0[..] {
            return to.extend_from_slice(run);
        }
        let mut counts = Vec::with_capacity(self.0.iter().map(|run| run.len()).sum());
        for run in &self.0 {
            let own = |at: usize| {
                (value_of(&run[at]), count_of(&run[..=at]).wrapping_sub(count_of(&run[..at])))
            };
            counts.extend((0..run.len()).map(own));
        }
        // A stable sort merges the ranges that are already in order.
        counts.sort_by_key(|&(value, _)| value);
        write_run(summed(&counts), to);
    }
}

/// Appends a run of distinct values in order, each with its own count.
fn write_run(counts: impl Iterator<Item = (i64, u64)>, to: &mut Vec<Entry>) {
    let mut total = 0_u64;
    to.extend(counts.map(|(value, count)| {
        total = total.wrapping_add(count);
        entry(value, total)
    }));
}

/// Its groups accumulator also takes a `UInt32` dictionary of the values, and is much faster then.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ValueCounts;

impl Aggregate for ValueCounts {
    const IS_MERGEABLE: bool = true;
}

/// States whose counts are negative, in two's complement.
pub(crate) fn negated_counts(states: &ArrayRef) -> skein_base::error::Result<ArrayRef> {
    let negated = |own: &Entry| entry(value_of(own), count_of(&[*own]).wrapping_neg());
    let (offsets, bytes, nulls) = states.as_binary::<i64>().clone().into_parts();
    let entries = bytes.as_chunks().0.iter().map(negated).collect_vec().into_flattened();
    Ok(Arc::new(LargeBinaryArray::try_new(offsets, Buffer::from_vec(entries), nulls)?))
}

fn run_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::BinaryView, true))
}

impl AggregateUDFImpl for ValueCounts {
    fn name(&self) -> &str {
        "value counts"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::List(run_field()))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[run]", args.name), DataType::LargeBinary, true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(Counter::default(), args.expr_fields)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Counter::default()))
    }
}

#[derive(Default)]
struct Counter {
    groups: usize,
    /// Each run with its group. None is empty.
    runs: Vec<(usize, Buffer)>,
    run_bytes: usize,
    /// The rows that are in no run yet, either one by one with their groups or counted by code.
    pending: Vec<(u32, i64)>,
    histogram: Option<Histogram>,
}

struct Histogram {
    dictionary: ArrayRef,
    /// For each group, a count for each code.
    cells: Vec<u32>,
    rows: usize,
}

/// Runs side by side, each as its group and its length.
#[derive(Default)]
struct NewRuns {
    entries: Vec<Entry>,
    lengths: Vec<(usize, usize)>,
}

impl NewRuns {
    fn push(&mut self, group: usize, counts: impl Iterator<Item = (i64, u64)>) {
        let before = self.entries.len();
        write_run(counts, &mut self.entries);
        self.lengths.push((group, self.entries.len() - before));
    }

    fn add_histogram(&mut self, Histogram { dictionary, cells, .. }: Histogram) {
        let values = dictionary.as_primitive::<Int64Type>().iter().zip(0_usize..);
        let sorted =
            values.filter_map(|(value, code)| Some((value?, code))).sorted_unstable().collect_vec();
        self.entries.reserve(cells.iter().filter(|&&count| count > 0).count());
        let mut counted = vec![(0, 0); sorted.len() + 1];
        for (group, cells) in cells.chunks(dictionary.len()).enumerate() {
            let mut len = 0;
            for &(value, code) in &sorted {
                counted[len] = (value, u64::from(cells[code]));
                len += usize::from(cells[code] > 0);
            }
            self.push(group, summed(&counted[..len]));
        }
    }

    fn add_rows(&mut self, rows: Vec<(u32, i64)>, groups: usize) {
        let mut ends = vec![0; if rows.is_empty() { 0 } else { groups }];
        rows.iter().for_each(|&(group, _)| ends[group as usize] += 1);
        let mut before = 0;
        ends.iter_mut().for_each(|end| before += std::mem::replace(end, before));
        let mut by_group = vec![0; rows.len()];
        for (group, value) in rows {
            by_group[ends[group as usize]] = value;
            ends[group as usize] += 1;
        }
        for (group, (start, end)) in [0].into_iter().chain(ends).tuple_windows().enumerate() {
            by_group[start..end].sort_unstable();
            let equal = by_group[start..end].chunk_by(|a, b| a == b);
            self.push(group, equal.map(|equal| (equal[0], equal.len() as u64)));
        }
    }
}

/// Counts of values in order, with each value once. Those whose counts cancel are left out.
fn summed(counts: &[(i64, u64)]) -> impl Iterator<Item = (i64, u64)> {
    let equal = counts.chunk_by(|a, b| a.0 == b.0);
    let sum = |equal: &[(i64, u64)]| equal.iter().map(|own| own.1).fold(0, u64::wrapping_add);
    equal.map(move |equal| (equal[0].0, sum(equal))).filter(|&(_, count)| count != 0)
}

impl Counter {
    fn count_codes(&mut self, dictionary: &ArrayRef, codes: &[u32], groups: &[usize]) {
        let is_usable =
            |own: &Histogram| Arc::ptr_eq(&own.dictionary, dictionary) && own.rows < 1 << 31;
        if !self.histogram.as_ref().is_none_or(is_usable) {
            self.flush();
        }
        let new = || Histogram { dictionary: dictionary.clone(), cells: Vec::new(), rows: 0 };
        let (histogram, width) = (self.histogram.get_or_insert_with(new), dictionary.len());
        histogram.cells.resize(self.groups * width, 0);
        histogram.rows += codes.len();
        let cells = histogram.cells.as_mut_slice();
        groups
            .iter()
            .zip(codes)
            .for_each(|(group, &code)| cells[group * width + code as usize] += 1);
    }

    /// Makes runs of the rows that are in none yet.
    fn flush(&mut self) {
        let mut new = NewRuns::default();
        self.histogram.take().into_iter().for_each(|histogram| new.add_histogram(histogram));
        new.add_rows(std::mem::take(&mut self.pending), self.groups);
        let (bytes, mut start) = (Buffer::from_vec(new.entries.into_flattened()), 0);
        self.run_bytes += bytes.len();
        for (group, len) in new.lengths.into_iter().filter(|(_, len)| *len > 0) {
            self.runs.push((group, bytes.slice_with_length(start, len * size_of::<Entry>())));
            start += len * size_of::<Entry>();
        }
    }

    /// Removes the groups to be emitted. Returns their runs in order, and how many each has.
    fn take(&mut self, emit_to: EmitTo) -> (Vec<Buffer>, Vec<usize>) {
        self.flush();
        let groups = if let EmitTo::First(groups) = emit_to { groups } else { self.groups };
        self.runs.sort_by_key(|(group, _)| *group);
        let later = self.runs.split_off(self.runs.partition_point(|(group, _)| *group < groups));
        let later = later.into_iter().map(|(group, run)| (group - groups, run)).collect();
        let (taken, mut counts) = (std::mem::replace(&mut self.runs, later), vec![0; groups]);
        taken.iter().for_each(|(group, _)| counts[*group] += 1);
        self.groups -= groups;
        self.run_bytes = self.runs.iter().map(|(_, run)| run.len()).sum();
        (taken.into_iter().map(|(_, run)| run).collect(), counts)
    }
}

impl GroupsAccumulator for Counter {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        let filter = filter.filter(|filter| filter.true_count() < filter.len());
        let values = match values[0].as_dictionary_opt::<UInt32Type>() {
            Some(coded)
                if filter.is_none()
                    && total_groups * coded.values().len() <= MAX_HISTOGRAM_CELLS =>
            {
                self.count_codes(coded.values(), coded.keys().values(), groups);
                return Ok(());
            }
            Some(coded) => take(coded.values(), coded.keys(), None)?,
            None => values[0].clone(),
        };
        let passes = |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        let rows = groups.iter().zip(values.as_primitive::<Int64Type>()).enumerate();
        let rows = rows.filter(|(row, _)| passes(*row));
        self.pending.extend(rows.filter_map(|(_, (&group, value))| Some((group as u32, value?))));
        if self.pending.len() > MAX_PENDING_ROWS {
            self.flush();
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        let runs = states[0].as_binary::<i64>();
        for (&group, (&start, &end)) in
            groups.iter().zip(runs.value_offsets().iter().tuple_windows())
        {
            if start < end {
                let run = runs.values().slice_with_length(start as usize, (end - start) as usize);
                self.run_bytes += run.len();
                self.runs.push((group, run));
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let (runs, counts) = self.take(emit_to);
        // Each shared run ends the block of copied ones, so those blocks must not grow.
        let mut views = BinaryViewBuilder::with_capacity(runs.len())
            .with_fixed_block_size(4 * MIN_SHARED_BYTES as u32);
        for run in runs {
            let len = u32::try_from(run.len()).map_err(|_| {
                error!(
                    ProgramLimitExceeded,
                    "a percentile of more than 268 million distinct values"
                )
            })?;
            // Shared, a short run would cost more to keep track of than its bytes do.
            if run.len() < MIN_SHARED_BYTES {
                views.append_value(&run);
            } else {
                // As `Bytes`, the block counts as its own size and not as all that it is a slice of.
                let block = views.append_block(Bytes::from_owner(SharedRun(run)).into());
                views.try_append_view(block, 0, len)?;
            }
        }
        let offsets = OffsetBuffer::from_lengths(counts);
        Ok(Arc::new(ListArray::try_new(run_field(), offsets, Arc::new(views.finish()), None)?))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let (runs, counts) = self.take(emit_to);
        let most = runs.iter().map(|run| run.len() / size_of::<Entry>()).sum();
        let (mut runs, mut entries) = (runs.iter(), Vec::with_capacity(most));
        let lengths = counts.into_iter().map(|count| {
            let before = entries.len();
            SortedCounts(runs.by_ref().take(count).map(|run| run.as_chunks().0).collect())
                .write_merged(&mut entries);
            (entries.len() - before) * size_of::<Entry>()
        });
        let offsets = OffsetBuffer::from_lengths(lengths);
        entries.shrink_to_fit();
        let bytes = Buffer::from_vec(entries.into_flattened());
        Ok(vec![Arc::new(LargeBinaryArray::try_new(offsets, bytes, None)?)])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::default(), values[0].len());
        each.update_batch(values, &(0..rows).collect_vec(), filter, rows)?;
        each.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        // Flushing takes a copy of each pending value, and an entry for it.
        self.run_bytes
            + size_of_val(self.runs.as_slice())
            + self.pending.len() * 40
            + self.histogram.as_ref().map_or(0, |histogram| size_of_val(&*histogram.cells))
    }
}

struct SharedRun(Buffer);

impl AsRef<[u8]> for SharedRun {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
