//! Window functions over the rows of one frame, which must hold each partition whole.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Int64Array, UInt64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::aggregate::Aggregation;
use super::arrange::counting_sort;
use super::codes::{Codes, NULL_CODE};
use super::column::Column;
use super::expression::BoundExpr;
use super::frame::{Frame, Selection};
use super::groups::Groups;
use super::measure::Measure;
use super::order::RowOrder;
use super::positions::{Positions, run_numbers};
use super::simd::mask;

#[derive(Debug)]
pub struct Window {
    pub partition_by: Vec<PhysicalExprRef>,
    pub order_by: Vec<PhysicalSortExpr>,
    pub functions: Vec<WindowFunction<PhysicalExprRef, Measure>>,
}

/// `E` is the form of an expression, and `M` that of an aggregate call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowFunction<E, M = E> {
    /// The value this many rows earlier in the partition: `lag` if positive, `lead` if negative.
    Shifted(E, i64),
    FirstValue(E),
    RowNumber,
    Rank,
    DenseRank,
    /// The sum of `bigint`s up to the row or, with `peers`, up to the last that sorts as it does.
    RunningSum {
        value: E,
        peers: bool,
    },
    /// An aggregate over the whole partition.
    Total(M),
}

impl<E> WindowFunction<E> {
    /// The expression or the aggregate call that the function reads.
    pub fn argument(&self) -> Option<&E> {
        use WindowFunction::*;
        match self {
            Shifted(value, _) | FirstValue(value) | RunningSum { value, .. } | Total(value) => {
                Some(value)
            }
            RowNumber | Rank | DenseRank => None,
        }
    }
}

impl<E, M> WindowFunction<E, M> {
    pub fn try_map<F, N>(
        &self,
        expr: impl Fn(&E) -> Result<F>,
        measure: impl Fn(&M) -> Result<N>,
    ) -> Result<WindowFunction<F, N>> {
        use WindowFunction::*;
        Ok(match self {
            Shifted(value, by) => Shifted(expr(value)?, *by),
            FirstValue(value) => FirstValue(expr(value)?),
            RowNumber => RowNumber,
            Rank => Rank,
            DenseRank => DenseRank,
            RunningSum { value, peers } => RunningSum { value: expr(value)?, peers: *peers },
            Total(call) => Total(measure(call)?),
        })
    }

    /// Whether the result depends on which rows tie, and not only on their order.
    pub fn reads_peers(&self) -> bool {
        matches!(self, Self::Rank | Self::DenseRank | Self::RunningSum { peers: true, .. })
    }
}

/// A frame's rows, partition by partition and each in the window's order.
struct SortedRows<'a> {
    frame: &'a Frame,
    rows: Positions,
    /// Where in `rows` each partition starts, and then their number.
    starts: Vec<u32>,
}

impl Window {
    /// The rows in the window's order, and a column of them for each function. Rows that tie keep
    /// their order. `is_sorted` says that the rows already come as the window needs them.
    pub async fn evaluate(
        &self,
        input: &Selection,
        is_sorted: bool,
    ) -> Result<(Positions, Vec<Column>)> {
        let mut sorted = self.partitioned(input).await?;
        if !is_sorted && !self.order_by.is_empty() {
            sorted.sort(&self.order_by)?;
        }
        let mut columns = Vec::new();
        for function in &self.functions {
            checkpoint().await;
            columns.push(match function {
                WindowFunction::Shifted(value, by) => {
                    sorted.column(value)?.select_or_null(sorted.shifted(*by))?
                }
                WindowFunction::FirstValue(value) => {
                    let firsts = sorted.for_partition(|partition| sorted.starts[partition]);
                    sorted.column(value)?.select(&Positions::List(firsts))?
                }
                WindowFunction::RowNumber => sorted.row_numbers(),
                WindowFunction::Rank => sorted.ranks(&self.order_by, false)?,
                WindowFunction::DenseRank => sorted.ranks(&self.order_by, true)?,
                WindowFunction::RunningSum { value, peers } => {
                    sorted.running_sums(value, peers.then_some(&self.order_by))?
                }
                WindowFunction::Total(measure) => self.totals(&sorted, measure).await?,
            });
        }
        Ok((sorted.rows, columns))
    }

    async fn partitioned<'a>(&self, input: &'a Selection) -> Result<SortedRows<'a>> {
        let (frame, mut rows) = (&input.frame, input.positions());
        let keys = self.partition_by.iter().map(|key| BoundExpr::new(key, frame, rows.len()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let (mut groups, mut all) = (Groups::new(&keys, &input.chunks)?, Vec::new());
        for chunk in &input.chunks {
            all.extend(groups.assign(chunk)?.unwrap_or_else(|| vec![0; chunk.len()]));
            checkpoint().await;
        }
        if !all.is_sorted() {
            let order = counting_sort(&Positions::Range(0..all.len()), &all);
            rows = Positions::List(order.iter().map(|&at| rows.get(at as usize)).collect());
            all = Positions::List(order).map(&all, |group| group);
        }
        // Groups are numbered from 0 without gaps, so each one's last row leaves its end behind.
        let mut starts = vec![0; groups.len() + 1];
        all.iter().zip(1..).for_each(|(&group, end)| starts[group as usize + 1] = end);
        Ok(SortedRows { frame, rows, starts })
    }

    async fn totals(&self, sorted: &SortedRows<'_>, measure: &Measure) -> Result<Column> {
        let rows = Selection { frame: sorted.frame.clone(), chunks: sorted.rows.split() };
        let aggregation =
            Aggregation { keys: self.partition_by.clone(), measures: vec![measure.clone()] };
        let (columns, _) = aggregation.values(&rows).await?;
        let partitions = sorted.for_partition(|partition| partition as u32);
        columns[self.partition_by.len()].select(&Positions::List(partitions))
    }
}

impl SortedRows<'_> {
    fn partitions(&self) -> impl Iterator<Item = Range<u32>> {
        self.starts.iter().tuple_windows().map(|(&start, &end)| start..end)
    }

    fn sort(&mut self, keys: &[PhysicalSortExpr]) -> Result<()> {
        let order = RowOrder::new(keys, self.frame, &self.rows)?;
        // Rows mostly come in order of time, which is mostly what is asked for.
        let mut descents = order.descents(self.rows.len());
        self.starts[1..].iter().for_each(|&end| descents[end as usize - 1] = false);
        if !descents.iter().fold(false, |any, &one| any | one) {
            return Ok(());
        }
        let mut places: Vec<u32> = (0..self.rows.len() as u32).collect();
        for partition in self.partitions() {
            let partition = partition.start as usize..partition.end as usize;
            places[partition].sort_by(|&a, &b| order.compare(a, b));
        }
        self.rows = Positions::List(places.iter().map(|&at| self.rows.get(at as usize)).collect());
        Ok(())
    }

    fn column(&self, value: &PhysicalExprRef) -> Result<Column> {
        BoundExpr::new(value, self.frame, self.rows.len())?.select(&self.rows)
    }

    /// For each row, `f` of the number of its partition.
    fn for_partition(&self, f: impl Fn(usize) -> u32) -> Vec<u32> {
        let mut values = run_numbers(&self.starts);
        values.iter_mut().for_each(|value| *value = f(*value as usize));
        values
    }

    /// For each row, the one `by` earlier, or [`NULL_CODE`] if that is in another partition.
    fn shifted(&self, by: i64) -> Vec<u32> {
        let partitions = run_numbers(&self.starts);
        let source = |(partition, row): (&u32, i64)| {
            let source = row.saturating_sub(by);
            let is_inside = partitions.get(source as usize) == Some(partition);
            if is_inside { source as u32 } else { NULL_CODE }
        };
        partitions.iter().zip(0..).map(source).collect()
    }

    fn row_numbers(&self) -> Column {
        let mut numbers = self.for_partition(|partition| self.starts[partition]);
        numbers.iter_mut().zip(0..).for_each(|(number, row)| *number = row - *number);
        let longest = self.partitions().map(|partition| partition.len() as u64).max().unwrap_or(1);
        Column::coded(Arc::new(UInt64Array::from_iter_values(1..=longest)), numbers)
    }

    fn ranks(&self, keys: &[PhysicalSortExpr], is_dense: bool) -> Result<Column> {
        let order = RowOrder::new(keys, self.frame, &self.rows)?;
        let mut ranks = Vec::with_capacity(self.rows.len());
        for partition in self.partitions() {
            let mut rank = 1;
            for row in partition.clone() {
                if row > partition.start && order.compare(row - 1, row).is_ne() {
                    rank = if is_dense { rank + 1 } else { u64::from(row - partition.start) + 1 };
                }
                ranks.push(rank);
            }
        }
        Ok(Column::plain(Arc::new(UInt64Array::from(ranks))))
    }

    fn running_sums(
        &self,
        value: &PhysicalExprRef,
        peers_by: Option<&Vec<PhysicalSortExpr>>,
    ) -> Result<Column> {
        let values = BoundExpr::new(value, self.frame, self.rows.len())?.evaluate(&self.rows)?;
        let values = values.as_primitive::<Int64Type>();
        let order = peers_by.map(|keys| RowOrder::new(keys, self.frame, &self.rows)).transpose()?;
        let (mut sums, mut has_value) = (vec![0_i64; values.len()], vec![false; values.len()]);
        for partition in self.partitions() {
            let (mut sum, mut seen) = (0_i64, false);
            for row in partition.start as usize..partition.end as usize {
                let is_valid = values.is_valid(row);
                sum = sum.wrapping_add(if is_valid { values.value(row) } else { 0 });
                seen |= is_valid;
                (sums[row], has_value[row]) = (sum, seen);
            }
            let Some(order) = &order else { continue };
            for row in (partition.start + 1..partition.end).rev() {
                if order.compare(row - 1, row).is_eq() {
                    let row = row as usize;
                    (sums[row - 1], has_value[row - 1]) = (sums[row], has_value[row]);
                }
            }
        }
        let nulls = NullBuffer::new(mask(&has_value, |flag| flag));
        Ok(Column::plain(Arc::new(Int64Array::new(sums.into(), Some(nulls)))))
    }
}

/// Which of `rows` differ in some key from the one before. The first always does.
pub(crate) fn group_starts(keys: &[&Column], rows: &Positions) -> Result<BooleanBuffer> {
    let mut starts = vec![0; rows.len()];
    let Some((first, others)) = starts.split_first_mut() else {
        return Ok(mask(&starts, |start| start == 1));
    };
    *first = 1;
    for key in keys {
        match &key.codes {
            Some(Codes::Same) => {}
            Some(codes) => {
                let codes = codes.map(rows, |code| code);
                for ((start, before), code) in others.iter_mut().zip(&codes).zip(&codes[1..]) {
                    *start |= u8::from(before != code);
                }
            }
            None => {
                let values = key.take(rows)?;
                let differs =
                    distinct(&values.slice(0, others.len()), &values.slice(1, others.len()))?;
                differs.values().set_indices().for_each(|at| others[at] = 1);
            }
        }
    }
    Ok(mask(&starts, |start| start == 1))
}
