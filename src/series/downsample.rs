//! Downsampling as an ordinary aggregate, so that the splice cache slices it and keeps its states.
//!
//! It groups by series alone, and a series' state is the list of its buckets. Grouping by bucket as
//! well would hash every point, and every bucket again at each merge; points lie in order of series
//! and time, so here a bucket is one pass over a run of values and a merge is mostly a copy.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder};
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, TimestampMicrosecondType,
};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature,
    Volatility,
};

use super::aggregator::{Reduction, mean_and_squares};
use super::buckets::Buckets;
use super::points::{Point, check_size};

/// The aggregate of a series' `time` and `value`, neither NULL. [`points`] reads its result.
pub(super) fn downsample(buckets: Buckets, reduction: Reduction, time: Expr, value: Expr) -> Expr {
    let signature = Signature::any(2, Volatility::Immutable);
    AggregateUDF::from(Downsample { buckets, reduction, signature }).call(vec![time, value])
}

pub(super) fn points(result: &[u8], reduction: Reduction) -> impl Iterator<Item = Point> {
    decode(result).map(move |bucket| Point { time: bucket.start, value: bucket.finish(reduction) })
}

/// Some or all of the points of one bucket of one series.
#[derive(Clone, Copy)]
struct Bucket {
    start: i64,
    /// The reduction of the points so far, or for a mean their sum, for a deviation their mean.
    value: f64,
    /// How many points there are, or for the first or last its time.
    weight: i64,
    /// For a deviation, the sum of squared distances from the mean.
    squares: f64,
}

impl Bucket {
    /// `times` go upwards.
    fn of(start: i64, times: &[i64], values: &[f64], reduction: Reduction) -> Self {
        let (value, squares) = match reduction {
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

    fn absorb(&mut self, other: Self, reduction: Reduction) {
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

    fn finish(self, reduction: Reduction) -> f64 {
        match reduction {
            Reduction::Mean => self.value / self.weight as f64,
            Reduction::Deviation => (self.squares / self.weight as f64).sqrt(),
            _ => self.value,
        }
    }

    fn encode(&self) -> [[u8; 8]; 4] {
        let Self { start, value, weight, squares } = self;
        [start.to_le_bytes(), value.to_le_bytes(), weight.to_le_bytes(), squares.to_le_bytes()]
    }
}

fn decode(state: &[u8]) -> impl Iterator<Item = Bucket> {
    let buckets = state.as_chunks::<8>().0.as_chunks::<4>().0.iter();
    buckets.map(|&[start, value, weight, squares]| Bucket {
        start: i64::from_le_bytes(start),
        value: f64::from_le_bytes(value),
        weight: i64::from_le_bytes(weight),
        squares: f64::from_le_bytes(squares),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Downsample {
    buckets: Buckets,
    reduction: Reduction,
    signature: Signature,
}

impl AggregateUDFImpl for Downsample {
    fn name(&self) -> &str {
        "downsample"
    }

    fn signature(&self) -> &Signature {
        &self.signature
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
        Ok(Box::new(States::new(self.buckets, self.reduction)))
    }
}

struct States {
    buckets: Buckets,
    reduction: Reduction,
    /// For each series its buckets, in which one start may repeat until they are emitted.
    series: Vec<Vec<Bucket>>,
    held: usize,
}

impl States {
    fn new(buckets: Buckets, reduction: Reduction) -> Self {
        Self { buckets, reduction, series: Vec::new(), held: 0 }
    }

    fn add_points(&mut self, series: usize, mut times: &[i64], mut values: &[f64]) {
        while let Some(&first) = times.first() {
            let bucket = self.buckets.around(first);
            let goes_on = |[before, next]: &[i64; 2]| before <= next && *next < bucket.end;
            let run = 1 + times.array_windows().take_while(|pair| goes_on(pair)).count();
            let part = Bucket::of(bucket.start, &times[..run], &values[..run], self.reduction);
            match self.series[series].last_mut() {
                Some(last) if last.start == part.start => last.absorb(part, self.reduction),
                _ => {
                    self.series[series].push(part);
                    self.held += 1;
                }
            }
            (times, values) = (&times[run..], &values[run..]);
        }
    }
}

impl GroupsAccumulator for States {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.series.resize_with(total_groups, Vec::new);
        let times = columns[0].as_primitive::<TimestampMicrosecondType>().values();
        let values = columns[1].as_primitive::<Float64Type>().values();
        let mut start = 0;
        for run in groups.chunk_by(PartialEq::eq) {
            let rows = start..start + run.len();
            start = rows.end;
            self.add_points(run[0], &times[rows.clone()], &values[rows]);
        }
        Ok(check_size(self.held)?)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.series.resize_with(total_groups, Vec::new);
        for (state, group) in states[0].as_binary::<i64>().iter().zip(groups) {
            let state = state.unwrap_or_default();
            self.held += state.len() / size_of::<Bucket>();
            check_size(self.held)?;
            self.series[*group].extend(decode(state));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let emitted = emit_to.take_needed(&mut self.series);
        let count: usize = emitted.iter().map(Vec::len).sum();
        self.held -= count;
        let mut states =
            LargeBinaryBuilder::with_capacity(emitted.len(), count * size_of::<Bucket>());
        for mut buckets in emitted {
            buckets.sort_by_key(|bucket| bucket.start);
            let same_start = buckets.chunk_by(|a, b| a.start == b.start);
            let merged = same_start.map(|parts| {
                let mut whole = parts[0];
                parts[1..].iter().for_each(|part| whole.absorb(*part, self.reduction));
                whole.encode()
            });
            states.append_value(merged.collect::<Vec<_>>().as_flattened().as_flattened());
        }
        Ok(Arc::new(states.finish()))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut apart, rows) = (Self::new(self.buckets, self.reduction), columns[0].len());
        apart.update_batch(columns, &Vec::from_iter(0..rows), None, rows)?;
        apart.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        size_of_val(self.series.as_slice()) + self.held * size_of::<Bucket>()
    }
}
