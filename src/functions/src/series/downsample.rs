//! Downsampling as an ordinary aggregate, so that the splice cache slices it and keeps its states.
//!
//! The aggregate groups by series alone, and a series' state is the list of its buckets. Grouping
//! by bucket as well would hash every point, and every bucket again at each merge. Points lie in
//! order of series and time, so here a bucket is one pass over consecutive values and a merge is
//! mostly a copy.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, Int64Type, TimestampMicrosecondType,
};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature,
};
use serde::{Deserialize, Serialize};

use super::aggregator::{Reduction, mean_and_squares};
use super::buckets::Buckets;
use super::point::{Point, STALE, check_size};
use crate::udf::{ANY_ARGUMENTS, Aggregate};

/// The aggregate of a series' time and value, which [`points`] reads. For a mean, a third argument may
/// say of how many points each value is the sum.
pub fn downsample(buckets: Buckets, reduction: Reduction, arguments: Vec<Expr>) -> Expr {
    AggregateUDF::from(Downsample { buckets, reduction }).call(arguments)
}

/// The buckets and staleness markers of a series, from one or more results of [`downsample`].
pub fn points(mut results: Vec<&[u8]>, reduction: Reduction) -> Vec<Point> {
    let point = |bucket: BucketState| Point { time: bucket.start, value: bucket.finish(reduction) };
    results.sort_by_key(|result| decode(result).next().map(|first| first.start));
    let count = results.iter().map(|result| result.len()).sum::<usize>() / STATE_BYTES;
    let (mut points, mut open) = (Vec::with_capacity(count), None::<BucketState>);
    for bucket in results.iter().flat_map(|result| decode(result)) {
        match &mut open {
            Some(last)
                if last.start == bucket.start
                    && last.weight != MARKER
                    && bucket.weight != MARKER =>
            {
                last.merge(bucket, reduction)
            }
            // Slices overlap in time only after late points.
            Some(last) if last.start >= bucket.start => {
                let mut all = Vec::from_iter(results.iter().flat_map(|result| decode(result)));
                merge_equal(&mut all, reduction);
                return all.into_iter().map(point).collect();
            }
            _ => points.extend(open.replace(bucket).map(point)),
        }
    }
    points.extend(open.map(point));
    points
}

/// Whether the groups of this aggregate may come unmerged, since [`points`] merges them.
pub fn is_downsample(call: &Expr) -> bool {
    matches!(call, Expr::AggregateFunction(call) if call.func.inner().is::<Downsample>())
}

/// The size of one bucket in a result.
pub const STATE_BYTES: usize = size_of::<BucketState>();

/// The `weight` of a state that stands for a staleness marker, whose time is its `start`.
const MARKER: i64 = i64::MIN;

/// The aggregate state of some or all of the points in one bucket of one series.
#[derive(Clone, Copy)]
struct BucketState {
    start: i64,
    /// The reduction of the points so far. For a mean it is their sum, for a deviation their mean.
    value: f64,
    /// The number of points. For `First` and `Last` it is the chosen point's time.
    weight: i64,
    /// For a deviation, the sum of squared distances from the mean.
    squares: f64,
}

impl BucketState {
    /// The state of some points of one bucket. `times` must be ascending.
    #[inline]
    fn of(start: i64, times: &[i64], values: &[f64], reduction: Reduction) -> Self {
        let (value, squares) = match reduction {
            Reduction::Last => (values[values.len() - 1], 0.0),
            Reduction::Mean => (Reduction::Sum.of(values), 0.0),
            Reduction::Deviation => mean_and_squares(values),
            _ => (reduction.of(values), 0.0),
        };
        let weight = match reduction {
            Reduction::First => times[0],
            Reduction::Last => times[times.len() - 1],
            _ => times.len() as i64,
        };
        Self { start, value, weight, squares }
    }

    fn merge(&mut self, other: Self, reduction: Reduction) {
        match reduction {
            Reduction::First if other.weight < self.weight => *self = other,
            Reduction::Last if other.weight > self.weight => *self = other,
            Reduction::First | Reduction::Last => {}
            Reduction::Deviation => {
                let share = other.weight as f64 / (self.weight + other.weight) as f64;
                let distance = other.value - self.value;
                self.squares += other.squares + distance * distance * self.weight as f64 * share;
                self.value += distance * share;
                self.weight += other.weight;
            }
            Reduction::Mean | Reduction::Count => {
                self.value += other.value;
                self.weight += other.weight;
            }
            _ => self.value = reduction.of(&[self.value, other.value]),
        }
    }

    #[inline]
    fn finish(self, reduction: Reduction) -> f64 {
        match reduction {
            _ if self.weight == MARKER => STALE,
            Reduction::Mean => self.value / self.weight as f64,
            Reduction::Deviation => (self.squares / self.weight as f64).sqrt(),
            _ => self.value,
        }
    }

    #[inline]
    fn encode(&self) -> [[u8; 8]; 4] {
        let Self { start, value, weight, squares } = self;
        [start.to_le_bytes(), value.to_le_bytes(), weight.to_le_bytes(), squares.to_le_bytes()]
    }
}

#[inline]
fn decode(state: &[u8]) -> impl Iterator<Item = BucketState> {
    state.as_chunks().0.as_chunks().0.iter().map(|&[start, value, weight, squares]| BucketState {
        start: i64::from_le_bytes(start),
        value: f64::from_le_bytes(value),
        weight: i64::from_le_bytes(weight),
        squares: f64::from_le_bytes(squares),
    })
}

/// Leaves one state for each bucket, in order of time.
fn merge_equal(buckets: &mut Vec<BucketState>, reduction: Reduction) {
    if buckets.is_sorted_by(|a, b| a.start < b.start) {
        return;
    }
    buckets.sort_by_key(|bucket| (bucket.start, bucket.weight == MARKER));
    buckets.dedup_by(|part, kept| {
        let is_same = part.start == kept.start && part.weight != MARKER;
        if is_same {
            kept.merge(*part, reduction);
        }
        is_same
    });
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Downsample {
    buckets: Buckets,
    reduction: Reduction,
}

impl Aggregate for Downsample {
    const IS_MERGEABLE: bool = true;
}

impl AggregateUDFImpl for Downsample {
    fn name(&self) -> &str {
        "downsample"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(args.name, DataType::LargeBinary, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("downsample is always grouped by series")
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(DownsampleAccumulator::new(self.buckets, self.reduction)))
    }
}

struct DownsampleAccumulator {
    buckets: Buckets,
    reduction: Reduction,
    series: Vec<SeriesBuckets>,
    /// The number of buckets in all the series.
    bucket_count: usize,
}

/// One series' buckets, among which a start may repeat until they are emitted.
#[derive(Default)]
struct SeriesBuckets {
    local: Vec<BucketState>,
    /// The states of other slices, which are shared with the cache and not copied.
    merged: Vec<Buffer>,
}

impl SeriesBuckets {
    fn len(&self) -> usize {
        self.local.len() + self.merged.iter().map(Buffer::len).sum::<usize>() / STATE_BYTES
    }

    /// Fills `buckets` with one state per bucket, in order of time.
    fn merge_into(mut self, buckets: &mut Vec<BucketState>, reduction: Reduction) {
        buckets.clear();
        buckets.append(&mut self.local);
        self.merged.sort_by_key(|state| decode(state).next().map(|first| first.start));
        self.merged.iter().for_each(|state| buckets.extend(decode(state)));
        merge_equal(buckets, reduction);
    }
}

impl DownsampleAccumulator {
    fn new(buckets: Buckets, reduction: Reduction) -> Self {
        Self { buckets, reduction, series: Vec::new(), bucket_count: 0 }
    }

    /// None of the values may be NULL or NaN.
    fn add_points(&mut self, series: usize, mut times: &[i64], mut values: &[f64]) {
        let mut bucket = 0..0;
        self.series[series].local.reserve(times.len().min(16));
        while let Some(&first) = times.first() {
            bucket = self.buckets.following(bucket, first);
            let continues = |[before, next]: &[i64; 2]| before <= next && *next < bucket.end;
            let length = 1 + times.array_windows().take_while(|pair| continues(pair)).count();
            let part =
                BucketState::of(bucket.start, &times[..length], &values[..length], self.reduction);
            self.add(series, part);
            (times, values) = (&times[length..], &values[length..]);
        }
    }

    #[inline]
    fn add(&mut self, series: usize, part: BucketState) {
        match self.series[series].local.last_mut() {
            Some(last)
                if last.start == part.start && last.weight != MARKER && part.weight != MARKER =>
            {
                last.merge(part, self.reduction)
            }
            _ => {
                self.series[series].local.push(part);
                self.bucket_count += 1;
            }
        }
    }

    /// Adds a row that may be a marker, NaN, or the sum of `weight` points.
    fn add_row(&mut self, series: usize, time: i64, value: Option<f64>, weight: Option<i64>) {
        match value {
            None => self
                .add(series, BucketState { start: time, value: 0.0, weight: MARKER, squares: 0.0 }),
            Some(value) if value.is_nan() => {}
            Some(value) => {
                let part = BucketState::of(
                    self.buckets.around(time).start,
                    &[time],
                    &[value],
                    self.reduction,
                );
                self.add(series, BucketState { weight: weight.unwrap_or(part.weight), ..part });
            }
        }
    }

    fn emit(&mut self, emit_to: EmitTo) -> ArrayRef {
        let emitted = emit_to.take_needed(&mut self.series);
        let count: usize = emitted.iter().map(SeriesBuckets::len).sum();
        self.bucket_count -= count;
        let mut lists = LargeBinaryBuilder::with_capacity(emitted.len(), count * STATE_BYTES);
        let (mut buckets, mut records) = (Vec::new(), Vec::new());
        for parts in emitted {
            parts.merge_into(&mut buckets, self.reduction);
            records.clear();
            records.extend(buckets.iter().map(BucketState::encode));
            lists.append_value(records.as_flattened().as_flattened());
        }
        Arc::new(lists.finish())
    }
}

impl GroupsAccumulator for DownsampleAccumulator {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.series.resize_with(total_groups, SeriesBuckets::default);
        let times = columns[0].as_primitive::<TimestampMicrosecondType>().values();
        let values = columns[1].as_primitive::<Float64Type>();
        let weights = columns.get(2).map(|weights| weights.as_primitive::<Int64Type>());
        let has_nan = values.values().iter().fold(false, |found, value| found | value.is_nan());
        if has_nan || values.null_count() > 0 || weights.is_some() {
            for (row, value) in values.iter().enumerate() {
                self.add_row(groups[row], times[row], value, weights.map(|own| own.value(row)));
            }
        } else {
            let mut start = 0;
            for same_series in groups.chunk_by(PartialEq::eq) {
                let rows = start..start + same_series.len();
                start = rows.end;
                self.add_points(same_series[0], &times[rows.clone()], &values.values()[rows]);
            }
        }
        Ok(check_size(self.bucket_count)?)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.series.resize_with(total_groups, SeriesBuckets::default);
        let states = states[0].as_binary::<i64>();
        for (&[start, end], group) in states.value_offsets().array_windows().zip(groups) {
            let state = states.values().slice_with_length(start as usize, (end - start) as usize);
            self.bucket_count += state.len() / STATE_BYTES;
            self.series[*group].merged.push(state);
        }
        Ok(check_size(self.bucket_count)?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.emit(emit_to))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit_to)])
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut per_row, rows) = (Self::new(self.buckets, self.reduction), columns[0].len());
        per_row.update_batch(columns, &Vec::from_iter(0..rows), None, rows)?;
        per_row.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        size_of_val(self.series.as_slice()) + self.bucket_count * STATE_BYTES
    }
}
