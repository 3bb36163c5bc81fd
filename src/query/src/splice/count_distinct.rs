//! `count(DISTINCT text)` by group, with one hash table for all groups.
//!
//! DataFusion gives each group a table of its own, of 50 kB when empty, so one batch of new groups
//! can pass the memory limit before anything is reserved. The states are the same as DataFusion's:
//! a list of each group's distinct values.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt32Array, UInt64Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, UInt64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature,
};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;
use skein_storage::columnar::CHUNK_ROWS;

/// Puts [`CountDistinct`] in place of DataFusion's function. To be called after the optimiser,
/// whose rules know only that one.
pub(super) fn substitute(measure: Expr) -> Result<Transformed<Expr>> {
    measure.transform_down(|expr| match expr {
        Expr::AggregateFunction(mut call)
            if call.params.distinct && call.func.inner().is::<Count>() =>
        {
            call.func = Arc::new(CountDistinct::default().into());
            Ok(Transformed::yes(Expr::AggregateFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    })
}

/// DataFusion's `count`, with another accumulator for groups of text or bytes.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CountDistinct(Count);

fn counts_bytes(args: &AccumulatorArgs) -> bool {
    use DataType::{Binary, BinaryView, Utf8, Utf8View};
    let [value] = args.expr_fields else { return false };
    matches!(value.data_type(), Utf8 | Utf8View | Binary | BinaryView)
}

impl AggregateUDFImpl for CountDistinct {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, ty: &DataType) -> Result<ScalarValue> {
        self.0.default_value(ty)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        counts_bytes(&args) || self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        match counts_bytes(&args) {
            true => Ok(Box::new(DistinctPairs::new(args.expr_fields[0].data_type())?)),
            false => self.0.create_groups_accumulator(args),
        }
    }
}

/// Each distinct pair of a group's number and a value that is not NULL.
struct DistinctPairs {
    pairs: Box<dyn GroupValues>,
    /// How many pairs each group has.
    counts: Vec<i64>,
    value_type: DataType,
}

impl DistinctPairs {
    fn new(value_type: &DataType) -> Result<Self> {
        let fields = [DataType::UInt64, value_type.clone()].map(|ty| Field::new("", ty, true));
        let pairs = new_group_values(Arc::new(Schema::new(fields.to_vec())), &GroupOrdering::None)?;
        Ok(Self { pairs, counts: Vec::new(), value_type: value_type.clone() })
    }

    /// Adds a value to a group for each `(group, position in values)`.
    fn add(
        &mut self,
        values: &ArrayRef,
        entries: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let nulls = values.nulls();
        let entries = entries.filter(|&(_, at)| nulls.is_none_or(|nulls| nulls.is_valid(at)));
        let (groups, positions): (Vec<_>, Vec<_>) =
            entries.map(|(group, at)| (group as u64, at as u32)).unzip();
        let (groups, values) =
            (UInt64Array::from(groups), take(values, &UInt32Array::from(positions), None)?);
        let (mut numbers, known) = (Vec::new(), self.pairs.len());
        self.pairs.intern(&[Arc::new(groups.clone()), values], &mut numbers)?;
        let mut is_counted = vec![false; self.pairs.len() - known];
        for (number, &group) in numbers.into_iter().zip(groups.values()) {
            if number >= known && !std::mem::replace(&mut is_counted[number - known], true) {
                self.counts[group as usize] += 1;
            }
        }
        Ok(())
    }

    fn take(&mut self) -> Result<Self> {
        Ok(std::mem::replace(self, Self::new(&self.value_type)?))
    }

    /// Removes the groups to be emitted, and returns their counts and their values in group order.
    fn remove(&mut self, emit_to: EmitTo) -> Result<(Vec<i64>, ArrayRef)> {
        let Self { mut pairs, mut counts, .. } = self.take()?;
        let emitted = emit_to.take_needed(&mut counts);
        self.counts = vec![0; counts.len()];
        let columns = pairs.emit(EmitTo::All)?;
        let values = &columns[1];
        let groups =
            columns[0].as_primitive::<UInt64Type>().values().iter().map(|&group| group as usize);

        let mut next = offsets(&emitted).to_vec();
        let mut order = vec![0; next[emitted.len()] as usize];
        for (at, group) in groups.clone().enumerate().filter(|&(_, group)| group < emitted.len()) {
            order[next[group] as usize] = at as u32;
            next[group] += 1;
        }
        let later = groups.enumerate();
        self.add(
            values,
            later.filter_map(|(at, group)| Some((group.checked_sub(emitted.len())?, at))),
        )?;
        Ok((emitted, take(values, &UInt32Array::from(order), None)?))
    }
}

fn offsets(counts: &[i64]) -> OffsetBuffer<i32> {
    OffsetBuffer::from_lengths(counts.iter().map(|&count| count as usize))
}

fn lists(counts: &[i64], values: ArrayRef) -> Result<Vec<ArrayRef>> {
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(vec![Arc::new(ListArray::try_new(field, offsets(counts), values, None)?)])
}

fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

impl GroupsAccumulator for DistinctPairs {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.counts.resize(total_groups, 0);
        self.add(
            &values[0],
            groups.iter().copied().zip(0..).filter(|&(_, row)| passes(filter, row)),
        )
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.counts.resize(total_groups, 0);
        let lists = states[0].as_list::<i32>();
        let entries = groups.iter().zip(lists.value_offsets().windows(2));
        let entries = entries
            .flat_map(|(&group, ends)| (ends[0]..ends[1]).map(move |at| (group, at as usize)));
        // In batches, since one group's state may hold millions of values.
        for batch in &entries.chunks(CHUNK_ROWS) {
            self.add(lists.values(), batch)?;
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let counts = match emit_to {
            EmitTo::All => self.take()?.counts,
            EmitTo::First(_) => self.remove(emit_to)?.0,
        };
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let (counts, values) = self.remove(emit_to)?;
        lists(&counts, values)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let counts = |row| values[0].is_valid(row) && passes(filter, row);
        let rows = 0..values[0].len();
        let kept = UInt32Array::from_iter_values(
            rows.clone().filter(|&row| counts(row)).map(|row| row as u32),
        );
        lists(&rows.map(|row| counts(row).into()).collect_vec(), take(&values[0], &kept, None)?)
    }

    fn size(&self) -> usize {
        self.pairs.size() + self.counts.capacity() * size_of::<i64>()
    }
}
