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
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, UInt32Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::error;

use crate::udf::{ANY_ARGUMENTS, Aggregate};

/// Rows are sorted into runs once so many have been gathered.
const MAX_PENDING_ROWS: usize = 1 << 22;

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
            let own =
                |at: usize| (value_of(&run[at]), count_of(&run[..=at]) - count_of(&run[..at]));
            counts.extend((0..run.len()).map(own));
        }
        // A stable sort merges the ranges that are already in order.
        counts.sort_by_key(|&(value, _)| value);
        let equal = counts.chunk_by(|a, b| a.0 == b.0);
        write_run(equal.map(|equal| (equal[0].0, equal.iter().map(|(_, count)| count).sum())), to);
    }
}

/// Appends a run of distinct values in order, each with its own count.
fn write_run(counts: impl Iterator<Item = (i64, u64)>, to: &mut Vec<Entry>) {
    let mut total = 0;
    to.extend(counts.map(|(value, count)| {
        total += count;
        entry(value, total)
    }));
}

/// Its groups accumulator also takes a `UInt32` dictionary of the values, and is much faster then.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ValueCounts;

impl Aggregate for ValueCounts {
    const IS_MERGEABLE: bool = true;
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

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Single(Counter { groups: 1, ..Counter::default() })))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Counter::default()))
    }
}

#[derive(Debug, Default)]
struct Counter {
    groups: usize,
    /// Each run with its group. None is empty.
    runs: Vec<(usize, Buffer)>,
    run_bytes: usize,
    /// The group of each row that is in no run yet, and its value or its place in `dictionary`.
    pending_groups: Vec<u32>,
    pending: Vec<i64>,
    dictionary: Option<SortedDictionary>,
}

#[derive(Debug)]
struct SortedDictionary {
    source: ArrayRef,
    distinct: Vec<i64>,
    /// For each code its place in `distinct`, or -1 for NULL.
    places: Vec<i64>,
}

impl SortedDictionary {
    fn of(source: &ArrayRef) -> Self {
        let values = source.as_primitive::<Int64Type>();
        let distinct = values.iter().flatten().sorted_unstable().dedup().collect_vec();
        let place = |value| distinct.partition_point(|&other| other < value) as i64;
        let places = values.iter().map(|value| value.map_or(-1, place)).collect();
        Self { source: source.clone(), distinct, places }
    }
}

impl Counter {
    /// Adds the rows that have a value, without a branch on which those are.
    fn gather(&mut self, rows: impl ExactSizeIterator<Item = (usize, i64, bool)>) {
        let mut len = self.pending.len();
        self.pending_groups.resize(len + rows.len(), 0);
        self.pending.resize(len + rows.len(), 0);
        let (groups, values) = (self.pending_groups.as_mut_slice(), self.pending.as_mut_slice());
        for (group, value, counts) in rows {
            (groups[len], values[len]) = (group as u32, value);
            len += usize::from(counts);
        }
        self.pending_groups.truncate(len);
        self.pending.truncate(len);
    }

    /// Makes a run for each group that has pending rows.
    fn flush(&mut self) {
        let (groups, values) =
            (std::mem::take(&mut self.pending_groups), std::mem::take(&mut self.pending));
        let mut ends = vec![0; if values.is_empty() { 0 } else { self.groups }];
        groups.iter().for_each(|&group| ends[group as usize] += 1);
        let mut before = 0;
        ends.iter_mut().for_each(|end| before += std::mem::replace(end, before));
        let mut by_group = vec![0; values.len()];
        for (group, value) in groups.into_iter().zip(values) {
            by_group[ends[group as usize]] = value;
            ends[group as usize] += 1;
        }

        let distinct = self.dictionary.as_ref().map(|dictionary| dictionary.distinct.as_slice());
        let (mut entries, mut runs) = (Vec::new(), Vec::new());
        let mut histogram = vec![0_u32; distinct.map_or(0, <[_]>::len)];
        for (group, (start, end)) in [0].into_iter().chain(ends).tuple_windows().enumerate() {
            let (values, first) = (&mut by_group[start..end], entries.len());
            match distinct {
                _ if values.is_empty() => continue,
                Some(distinct) if values.len() * 16 > distinct.len() => {
                    values.iter().for_each(|&place| histogram[place as usize] += 1);
                    let counts = distinct.iter().zip(&histogram).filter(|(_, count)| **count > 0);
                    write_run(counts.map(|(&value, &count)| (value, count.into())), &mut entries);
                    histogram.fill(0);
                }
                _ => {
                    values.sort_unstable();
                    let value = |value: i64| distinct.map_or(value, |all| all[value as usize]);
                    let equal = values.chunk_by(|a, b| a == b);
                    write_run(
                        equal.map(|equal| (value(equal[0]), equal.len() as u64)),
                        &mut entries,
                    );
                }
            }
            runs.push((group, first, entries.len() - first));
        }
        let (bytes, size) = (Buffer::from_vec(entries.into_flattened()), size_of::<Entry>());
        self.run_bytes += bytes.len();
        let run = |(group, first, len)| (group, bytes.slice_with_length(first * size, len * size));
        self.runs.extend(runs.into_iter().map(run));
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
        let coded = values[0].as_dictionary_opt::<UInt32Type>();
        let known = self.dictionary.as_ref().map(|known| Arc::as_ptr(&known.source).addr());
        if known != coded.map(|coded| Arc::as_ptr(coded.values()).addr()) {
            self.flush();
            self.dictionary = coded.map(|coded| SortedDictionary::of(coded.values()));
        } else if self.pending.len() > MAX_PENDING_ROWS {
            self.flush();
        }
        let filter = filter.filter(|filter| filter.true_count() < filter.len());
        let passes = |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        let dictionary = self.dictionary.take();
        if let Some((coded, dictionary)) = coded.zip(dictionary.as_ref()) {
            let places = coded.keys().values().iter().map(|&code| dictionary.places[code as usize]);
            let rows = groups.iter().zip(places).enumerate();
            self.gather(
                rows.map(|(row, (&group, place))| (group, place, place >= 0 && passes(row))),
            );
        } else {
            let values = values[0].as_primitive::<Int64Type>();
            let rows = groups.iter().zip(values.values()).enumerate();
            self.gather(rows.map(|(row, (&group, &value))| {
                (group, value, values.is_valid(row) && passes(row))
            }));
        }
        self.dictionary = dictionary;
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
        let mut views = BinaryViewBuilder::with_capacity(runs.len());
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
        let (mut runs, mut entries) = (runs.iter(), Vec::new());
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
        // Flushing takes as much again as the pending rows, and an entry for each.
        self.run_bytes + size_of_val(self.runs.as_slice()) + self.pending.len() * 36
    }
}

struct SharedRun(Buffer);

impl AsRef<[u8]> for SharedRun {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The accumulator of one group.
#[derive(Debug)]
struct Single(Counter);

impl Accumulator for Single {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.0.state(EmitTo::All)?[0], 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.evaluate(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
