//! Aggregate states from which rows can be taken out again, as in incremental view maintenance.
//!
//! Counts, exact sums and counts of values are subtracted. A `min` or `max` stands unless the row that gave it is
//! among those taken out, and then the states cannot be updated. Further counts tell when a group
//! has lost its last row, or a measure its last value. Floats are not summed here, since subtracting
//! a large one would not bring back the digits that it absorbed.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, RecordBatch,
    UInt32Array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, concat_batches, filter_record_batch, nullif, take};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, DataType, Decimal128Type, Int64Type, Schema, SchemaRef,
};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use itertools::izip;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::aggregate::Aggregation;
use super::column::compact;
use super::measure::{Evaluation, Measure};

pub struct IncrementalAggregation {
    /// The original measures, then a count of values for each that is no count, and last a count of
    /// rows.
    pub aggregation: Aggregation,
    /// The schema of its states, which begins with that of the original's.
    pub states: SchemaRef,
    /// One for each of the original measures.
    kinds: Vec<MeasureKind>,
}

/// Turns a measure's states into those that cancel them when merged.
pub type Negation = fn(&ArrayRef) -> Result<ArrayRef>;

#[derive(Clone, Copy)]
enum MeasureKind {
    Count,
    Sum,
    Negated(Negation),
    /// `min` or `max`, by how its value compares with the others.
    Extreme(Ordering),
}

impl MeasureKind {
    fn of(measure: &Measure, negation: Option<Negation>) -> Option<Self> {
        let field = measure.function.field();
        match (measure.function.fun().name(), field.data_type()) {
            _ if measure.function.is_distinct() => None,
            _ if measure.is_count() => Some(Self::Count),
            _ if let Some(negation) = negation => Some(Self::Negated(negation)),
            ("sum", DataType::Int64 | DataType::Decimal128(..)) => Some(Self::Sum),
            (_, data_type) if data_type.is_floating() || data_type.is_nested() => None,
            ("min" | "bool_and", _) => Some(Self::Extreme(Ordering::Less)),
            ("max" | "bool_or", _) => Some(Self::Extreme(Ordering::Greater)),
            _ => None,
        }
    }
}

/// The rows of some states side by side: those that stood, those added, and those taken out.
struct Change {
    /// The group of each row.
    groups: Vec<usize>,
    total_groups: usize,
    first_added: usize,
    first_removed: usize,
}

impl IncrementalAggregation {
    /// `None` if rows cannot be taken out of some measure. `input` is the schema of the rows.
    pub fn of(
        original: &Aggregation,
        input: &SchemaRef,
        states: &Schema,
        negation: impl Fn(&Measure) -> Option<Negation>,
    ) -> Result<Option<Self>> {
        let kinds =
            original.measures.iter().map(|measure| MeasureKind::of(measure, negation(measure)));
        let Some(kinds) = kinds.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let (mut aggregation, mut fields) = (original.clone(), states.fields().to_vec());
        let mut count = |values: Vec<PhysicalExprRef>, filter| {
            let builder = AggregateExprBuilder::new(count_udaf(), values).schema(input.clone());
            let function = Arc::new(builder.alias("count").build()?);
            fields.extend(function.state_fields()?);
            aggregation.measures.push(Measure { function, filter, evaluation: Evaluation::Values });
            Ok::<_, skein_base::error::Error>(())
        };
        for measure in original.measures.iter().filter(|measure| !measure.is_count()) {
            count(measure.function.expressions(), measure.filter.clone())?;
        }
        count(vec![lit(true)], None)?;
        Ok(Some(Self { aggregation, states: Arc::new(Schema::new(fields)), kinds }))
    }

    /// The `old` states with `added` put in and `removed` taken out, each group once. `None` if that
    /// cannot be told from them.
    pub async fn update(
        &self,
        old: &[RecordBatch],
        added: &[RecordBatch],
        removed: &[RecordBatch],
    ) -> Result<Option<RecordBatch>> {
        let (key_count, batches) =
            (self.aggregation.keys.len(), || old.iter().chain(added).chain(removed));
        let rows =
            |batches: &[RecordBatch]| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        if batches().all(|batch| batch.num_rows() == 0) {
            return Ok(Some(RecordBatch::new_empty(self.states.clone())));
        }
        let (mut keys, mut groups) = (self.aggregation.group_values(&self.states)?, Vec::new());
        for batch in batches() {
            let mut own = vec![0; batch.num_rows()];
            if let Some(keys) = &mut keys {
                keys.intern(&batch.columns()[..key_count], &mut own)?;
            }
            groups.append(&mut own);
            checkpoint().await;
        }
        let change = Change {
            groups,
            total_groups: keys.as_ref().map_or(1, |keys| keys.len()),
            first_added: rows(old),
            first_removed: rows(old) + rows(added),
        };

        let measures: Vec<usize> = (key_count..self.states.fields().len()).collect();
        let states =
            batches().map(|batch| batch.project(&measures)).collect::<Result<Vec<_>, _>>()?;
        let states = concat_batches(&states[0].schema(), &states)?;
        let (originals, counts) = states.columns().split_at(self.kinds.len());
        let counts: Vec<_> = counts.iter().map(|counts| change.sum::<Int64Type>(counts)).collect();
        let mut columns = keys.map_or(Ok(Vec::new()), |mut keys| keys.emit(EmitTo::All))?;
        let mut is_void = counts.iter().map(|counts| BooleanArray::from_unary(counts, |n| n == 0));
        for (measure, kind, values) in izip!(&self.aggregation.measures, &self.kinds, originals) {
            let Some(is_void) = (!measure.is_count()).then(|| is_void.next()).flatten() else {
                columns.push(Arc::new(change.sum::<Int64Type>(values)));
                continue;
            };
            let updated: ArrayRef = match (kind, values.data_type()) {
                (MeasureKind::Extreme(wins), _) => match change.extreme(values, *wins, &is_void)? {
                    Some(extremes) => extremes,
                    None => return Ok(None),
                },
                (MeasureKind::Negated(negation), _) => change.merged(measure, values, *negation)?,
                (_, DataType::Int64) => Arc::new(change.sum::<Int64Type>(values)),
                _ => Arc::new(change.sum::<Decimal128Type>(values)),
            };
            columns.push(nullif(&updated, &is_void)?);
        }
        let has_rows = BooleanArray::from_unary(&counts[counts.len() - 1], |rows| rows > 0);
        columns.extend(counts.into_iter().map(|counts| Arc::new(counts) as ArrayRef));
        let updated =
            RecordBatch::try_new(self.states.clone(), columns.into_iter().map(compact).collect())?;
        Ok(Some(filter_record_batch(&updated, &has_rows)?))
    }
}

impl Change {
    fn sum<T: ArrowPrimitiveType>(&self, values: &ArrayRef) -> PrimitiveArray<T> {
        let mut sums = vec![T::Native::ZERO; self.total_groups];
        for (row, (value, &group)) in
            values.as_primitive::<T>().iter().zip(&self.groups).enumerate()
        {
            let value = value.unwrap_or(T::Native::ZERO);
            let value = if row < self.first_removed { value } else { value.neg_wrapping() };
            sums[group] = sums[group].add_wrapping(value);
        }
        PrimitiveArray::new(sums.into(), None).with_data_type(values.data_type().clone())
    }

    fn merged(&self, measure: &Measure, states: &ArrayRef, negation: Negation) -> Result<ArrayRef> {
        let (kept, removed) = self.groups.split_at(self.first_removed);
        let mut merged = measure.accumulator(true)?;
        merged.merge_batch(&[states.slice(0, kept.len())], kept, self.total_groups)?;
        if !removed.is_empty() {
            let negated = negation(&states.slice(kept.len(), removed.len()))?;
            merged.merge_batch(&[negated], removed, self.total_groups)?;
        }
        Ok(merged.state(EmitTo::All)?.swap_remove(0))
    }

    /// `None` if some group that still has values has lost its extreme, and gained none as good.
    fn extreme(
        &self,
        values: &ArrayRef,
        wins: Ordering,
        is_void: &BooleanArray,
    ) -> Result<Option<ArrayRef>> {
        let compare = make_comparator(values, values, SortOptions::default())?;
        let mut best: Vec<Option<usize>> = vec![None; self.total_groups];
        for (row, &group) in self.groups.iter().enumerate().filter(|(row, _)| values.is_valid(*row))
        {
            let is_as_good = best[group].is_none_or(|best| compare(best, row) != wins);
            if is_as_good && row < self.first_removed {
                best[group] = Some(row);
            } else if is_as_good && !is_void.value(group) && best[group] < Some(self.first_added) {
                return Ok(None);
            }
        }
        let best: UInt32Array = best.iter().map(|row| row.map(|row| row as u32)).collect();
        Ok(Some(take(values, &best, None)?))
    }
}
