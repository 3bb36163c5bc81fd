//! Which buffered rows are stored, and in what order.

use datafusion::arrow::array::{ArrayRef, UInt32Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use skein_base::error::Result;
use skein_catalog::{ColumnId, OnConflict, TableDef};

use super::buffer::BufferedColumn;
use super::{bounds, keys};
use crate::columnar::{self, arrange};

/// The rows of one buffer.
pub(super) struct BufferedRows<'a> {
    pub(super) def: &'a TableDef,
    pub(super) columns: &'a [BufferedColumn],
    pub(super) count: usize,
}

impl BufferedRows<'_> {
    /// The positions of the rows to store, in stored order. Of rows with the same primary key, the
    /// last stays.
    pub(super) fn order(&self) -> Result<UInt32Array> {
        let TableDef { cluster_by, order_by, primary_key, partition_by, .. } = self.def;
        let order = if cluster_by.is_empty() && order_by.is_empty() && self.came_in_time_order()? {
            (0..self.count as u32).collect()
        } else {
            let time = self.keys(partition_by.as_slice())?.pop();
            arrange(self.count, &self.keys(cluster_by)?, &self.keys(order_by)?, time.as_ref())?
        };
        if primary_key.is_empty() {
            return Ok(order.into());
        }

        let leading = order_by.get(..primary_key.len()).filter(|_| cluster_by.is_empty());
        let by_key = match leading {
            Some(leading) if primary_key.iter().all(|id| leading.contains(id)) => order.clone(),
            _ => arrange(self.count, &[], &self.keys(primary_key)?, None)?,
        };
        let superseded = self.superseded(&by_key)?;
        let kept = order.into_iter().filter(|row| !superseded[*row as usize]);
        Ok(UInt32Array::from_iter_values(kept))
    }

    fn came_in_time_order(&self) -> Result<bool> {
        let Some(times) = self.sortable(self.def.partition_by.as_slice())?.pop() else {
            return Ok(true);
        };
        Ok(bounds::as_integers(&times)?.is_some_and(|times| times.values().is_sorted()))
    }

    /// For each row, whether a later one has its key.
    fn superseded(&self, by_key: &[u32]) -> Result<Vec<bool>> {
        let same_key = self.equality(&self.def.primary_key)?;
        let mut superseded = vec![false; self.count];
        for repeats in by_key.chunk_by(|a, b| same_key(*a, *b)).filter(|rows| rows.len() > 1) {
            if self.def.on_conflict == OnConflict::Error {
                let key = self.sortable(&self.def.primary_key)?;
                return Err(keys::duplicate(self.def, &key, repeats[0] as usize));
            }
            let last = repeats.iter().max();
            repeats.iter().for_each(|row| superseded[*row as usize] = Some(row) != last);
        }
        Ok(superseded)
    }

    /// A test of whether two rows are equal in the columns `ids`.
    pub(super) fn equality(&self, ids: &[ColumnId]) -> Result<impl Fn(u32, u32) -> bool + use<>> {
        let mut comparators = Vec::new();
        for column in self.select(ids) {
            let values = column.comparable(self.count);
            comparators.push(make_comparator(&values, &values, SortOptions::default())?);
        }
        // Between neighbours in sorted order, the last column is the likeliest to differ.
        Ok(move |a, b| comparators.iter().rev().all(|order| order(a as usize, b as usize).is_eq()))
    }

    fn keys(&self, ids: &[ColumnId]) -> Result<Vec<columnar::Column>> {
        self.sortable(ids)?.iter().map(columnar::Column::encode).collect()
    }

    fn sortable(&self, ids: &[ColumnId]) -> Result<Vec<ArrayRef>> {
        self.select(ids).map(|column| column.sortable(self.count)).collect()
    }

    fn select(&self, ids: &[ColumnId]) -> impl Iterator<Item = &BufferedColumn> {
        ids.iter().filter_map(|id| self.def.position(*id)).map(|position| &self.columns[position])
    }
}
