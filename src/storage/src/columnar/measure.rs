//! One aggregate call, accumulated over the rows of a frame.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, DictionaryArray, Int64Array, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::is_not_null;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef, PhysicalSortExpr};
use skein_base::error::Result;

use super::codes::NULL_CODE;
use super::column::Column;
use super::expression::{BoundExpr, Predicate};
use super::frame::Selection;
use super::order::RowOrder;
use super::positions::Positions;

#[derive(Clone, Debug)]
pub struct Measure {
    pub function: Arc<AggregateFunctionExpr>,
    pub filter: Option<PhysicalExprRef>,
    pub evaluation: Evaluation,
}

/// How a [`Measure`] is given its rows.
#[derive(Clone, Debug)]
pub enum Evaluation {
    Values,
    /// As a dictionary array if the argument has codes and repeats much.
    Dictionary,
    /// Not at all, since its state is its arguments in the first row by this order, and its value is
    /// the first of those.
    FirstRow(Vec<PhysicalSortExpr>),
}

/// What is made of a measure once all rows are in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Output {
    State,
    Value,
}

impl Measure {
    pub(super) fn is_count(&self) -> bool {
        self.function.fun().inner().is::<Count>() && !self.function.is_distinct()
    }

    /// The kind of accumulator that DataFusion will merge these states with: the two kinds of one
    /// function need not read each other's.
    pub(super) fn accumulator(&self, has_keys: bool) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        let has_one_kind = matches!(self.evaluation, Evaluation::Dictionary);
        if function.groups_accumulator_supported() && (has_keys || has_one_kind) {
            return Ok(function.create_groups_accumulator()?);
        }
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }
}

/// The running state of one measure over one frame.
pub(super) struct MeasureState {
    /// The conditions for a row to count: the measure's `FILTER` and, where NULLs are ignored,
    /// `IS NOT NULL`.
    conditions: Vec<Predicate>,
    arguments: Vec<BoundExpr>,
    accumulator: MeasureAccumulator,
}

enum MeasureAccumulator {
    Count(Vec<i64>),
    FirstRow {
        rows: Positions,
        order: RowOrder,
        /// The place in `rows` of each group's first so far, or [`NULL_CODE`].
        firsts: Vec<u32>,
        added: u32,
    },
    Other {
        accumulator: Box<dyn GroupsAccumulator>,
        takes_dictionary: bool,
    },
}

impl MeasureState {
    pub(super) fn new(measure: &Measure, has_keys: bool, input: &Selection) -> Result<Self> {
        let (frame, len) = (&input.frame, input.len());
        let ignores_nulls = matches!(measure.function.fun().name(), "sum" | "avg" | "min" | "max");

        let mut conditions = Vec::from_iter(measure.filter.clone());
        let mut arguments = Vec::new();
        for argument in measure.function.expressions() {
            if measure.is_count() {
                conditions.push(is_not_null(argument)?);
                continue;
            }
            let bound = BoundExpr::new(&argument, frame, len)?;
            // Comparing codes is cheaper than decoding a column that is mostly NULL.
            if ignores_nulls && bound.lookup().is_some() {
                conditions.push(is_not_null(argument)?);
            }
            arguments.push(bound);
        }
        let conditions = conditions.iter().map(|condition| Predicate::new(condition, frame, len));
        let mut conditions = conditions.collect::<Result<Vec<_>>>()?;
        conditions.retain(|condition| !condition.is_always_true());
        let accumulator = match &measure.evaluation {
            _ if measure.is_count() => MeasureAccumulator::Count(Vec::new()),
            Evaluation::FirstRow(keys) => {
                let rows = input.positions();
                let order = RowOrder::new(keys, frame, &rows)?;
                MeasureAccumulator::FirstRow { rows, order, firsts: Vec::new(), added: 0 }
            }
            evaluation => MeasureAccumulator::Other {
                accumulator: measure.accumulator(has_keys)?,
                // With few rows to a value, the values are cheaper to work on than the dictionary.
                takes_dictionary: matches!(evaluation, Evaluation::Dictionary)
                    && arguments
                        .iter()
                        .filter_map(BoundExpr::lookup)
                        .all(|(_, values)| values.len() * 16 < len),
            },
        };
        Ok(Self { conditions, arguments, accumulator })
    }

    /// Accumulates the input's next chunk, whose `groups` are `None` if all rows are in group 0.
    pub(super) fn add(
        &mut self,
        rows: &Positions,
        groups: Option<&[u32]>,
        total_groups: usize,
    ) -> Result<()> {
        let mask = self.mask(rows)?;
        let group = |at: usize| groups.map_or(0, |groups| groups[at] as usize);
        match &mut self.accumulator {
            MeasureAccumulator::Count(counts) => {
                counts.resize(total_groups, 0);
                count(counts, rows.len(), groups, mask);
            }
            MeasureAccumulator::FirstRow { order, firsts, added, .. } => {
                firsts.resize(total_groups, NULL_CODE);
                for at in mask.unwrap_or_else(|| BooleanBuffer::new_set(rows.len())).set_indices() {
                    let (first, place) = (&mut firsts[group(at)], *added + at as u32);
                    if *first == NULL_CODE || order.compare(place, *first).is_lt() {
                        *first = place;
                    }
                }
                *added += rows.len() as u32;
            }
            MeasureAccumulator::Other { accumulator, takes_dictionary } => {
                let (rows, groups): (Positions, Vec<usize>) = match (&mask, groups) {
                    (Some(mask), _) => (rows.filter(mask), mask.set_indices().map(group).collect()),
                    (None, Some(groups)) => {
                        (rows.clone(), groups.iter().map(|&group| group as usize).collect())
                    }
                    (None, None) => (rows.clone(), vec![0; rows.len()]),
                };
                let values = self.arguments.iter().map(|argument| match argument.lookup() {
                    Some((codes, results)) if *takes_dictionary => {
                        let codes = UInt32Array::from(codes.map(&rows, |code| code));
                        Ok(Arc::new(DictionaryArray::try_new(codes, results.clone())?) as ArrayRef)
                    }
                    _ => argument.evaluate(&rows),
                });
                let values = values.collect::<Result<Vec<_>>>()?;
                // Given no filter, DataFusion takes it that every group has had a value.
                let filter = mask.map(|_| BooleanArray::from(BooleanBuffer::new_set(rows.len())));
                accumulator.update_batch(&values, &groups, filter.as_ref(), total_groups)?;
            }
        }
        Ok(())
    }

    /// Which rows count, unless all do. A condition sees only the rows that passed those before it.
    fn mask(&self, rows: &Positions) -> Result<Option<BooleanBuffer>> {
        let Some((first, others)) = self.conditions.split_first() else { return Ok(None) };
        let mut mask = first.mask(rows)?;
        for condition in others {
            mask = match condition.may_fail() {
                false => &mask & &condition.mask(rows)?,
                true => {
                    let passed = condition.mask(&rows.filter(&mask))?;
                    let mut passed = passed.iter();
                    mask.iter().map(|before| before && passed.next() == Some(true)).collect()
                }
            };
        }
        Ok(Some(mask))
    }

    /// The columns of the measure's state, or the one of its value.
    pub(super) fn finish(self, output: Output) -> Result<Vec<Column>> {
        let arrays = match (self.accumulator, output) {
            (MeasureAccumulator::Count(counts), _) => vec![Arc::new(Int64Array::from(counts)) as _],
            (MeasureAccumulator::FirstRow { rows, mut firsts, .. }, _) => {
                let mut chosen = Vec::new();
                for first in firsts.iter_mut().filter(|first| **first != NULL_CODE) {
                    chosen.push(rows.get(*first as usize));
                    *first = chosen.len() as u32 - 1;
                }
                let wanted = if output == Output::State { usize::MAX } else { 1 };
                let (arguments, chosen) =
                    (self.arguments.iter().take(wanted), Positions::List(chosen));
                let column =
                    |value: &BoundExpr| value.select(&chosen)?.select_or_null(firsts.clone());
                return arguments.map(column).collect();
            }
            (MeasureAccumulator::Other { mut accumulator, .. }, Output::State) => {
                accumulator.state(EmitTo::All)?
            }
            (MeasureAccumulator::Other { mut accumulator, .. }, Output::Value) => {
                vec![accumulator.evaluate(EmitTo::All)?]
            }
        };
        Ok(arrays.into_iter().map(Column::plain).collect())
    }
}

fn count(counts: &mut [i64], rows: usize, groups: Option<&[u32]>, mask: Option<BooleanBuffer>) {
    let passing = mask.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
    match (groups, mask.filter(|_| passing < rows)) {
        (None, _) => counts[0] += passing as i64,
        (Some(groups), None) => groups.iter().for_each(|&group| counts[group as usize] += 1),
        (Some(groups), Some(mask)) => {
            mask.set_indices().for_each(|at| counts[groups[at] as usize] += 1)
        }
    }
}
