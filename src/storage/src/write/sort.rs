//! Which buffered rows are stored, and in what order.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, take};
use skein_base::codec::normalize;
use skein_base::error::Result;
use skein_catalog::{ColumnId, OnConflict, TableDef};

use super::buffer::BufferedColumn;
use super::{bounds, keys};
use crate::columnar::{self, arrange};

/// Whether rows must be checked for a repeated primary key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyCheck {
    Needed,
    /// The rows come from the table's segments, and a rewrite must keep every one.
    Done,
}

/// The rows of one buffer.
pub(super) struct BufferedRows<'a> {
    pub(super) def: &'a TableDef,
    pub(super) columns: &'a [BufferedColumn],
    pub(super) count: usize,
}

impl BufferedRows<'_> {
    /// The positions of the rows to store, in stored order. Of rows with the same primary key, the
    /// last stays.
    pub(super) fn order(&self, keys: KeyCheck) -> Result<UInt32Array> {
        let TableDef { cluster_by, order_by, primary_key, partition_by, .. } = self.def;
        let order = if cluster_by.is_empty() && order_by.is_empty() && self.came_in_time_order()? {
            (0..self.count as u32).collect()
        } else {
            let time = self.keys(partition_by.as_slice())?.pop();
            arrange(self.count, &self.keys(cluster_by)?, &self.keys(order_by)?, time.as_ref())?
        };
        if primary_key.is_empty() || keys == KeyCheck::Done {
            return Ok(order.into());
        }

        let leading = order_by.get(..primary_key.len()).filter(|_| cluster_by.is_empty());
        let by_key = |key: &[ArrayRef]| {
            let key = key.iter().map(columnar::Column::encode).collect::<Result<Vec<_>>>()?;
            arrange(self.count, &[], &key, None)
        };
        let superseded = match (self.respelled_key()?, leading) {
            (Some(key), _) => self.superseded(&by_key(&key)?, equality(&key)?)?,
            (None, Some(leading)) if primary_key.iter().all(|id| leading.contains(id)) => {
                self.superseded(&order, self.equality(primary_key)?)?
            }
            (None, _) => self
                .superseded(&by_key(&self.sortable(primary_key)?)?, self.equality(primary_key)?)?,
        };
        let kept = order.into_iter().filter(|row| !superseded[*row as usize]);
        Ok(UInt32Array::from_iter_values(kept))
    }

    fn came_in_time_order(&self) -> Result<bool> {
        let Some(times) = self.sortable(self.def.partition_by.as_slice())?.pop() else {
            return Ok(true);
        };
        Ok(bounds::as_integers(&times)?.is_some_and(|times| times.values().is_sorted()))
    }

    /// The primary key in its normal form, if that respells any text. Equal keys may then have
    /// different codes, as the `jsonb` numbers `1` and `1.0` do.
    fn respelled_key(&self) -> Result<Option<Vec<ArrayRef>>> {
        let (mut key, mut is_respelled) = (self.sortable(&self.def.primary_key)?, false);
        let positions = self.def.primary_key.iter().filter_map(|id| self.def.position(*id));
        for (column, position) in key.iter_mut().zip(positions) {
            let Some(texts) = column.as_any_dictionary_opt() else { continue };
            let normal =
                normalize(texts.values(), (&self.def.columns[position].column_type).into());
            if !Arc::ptr_eq(&normal, texts.values()) {
                (*column, is_respelled) = (take(&normal, texts.keys(), None)?, true);
            }
        }
        Ok(is_respelled.then_some(key))
    }

    /// For each row, whether a later one has its key.
    fn superseded(&self, by_key: &[u32], same_key: impl Fn(u32, u32) -> bool) -> Result<Vec<bool>> {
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
        equality(&Vec::from_iter(self.select(ids).map(|column| column.comparable(self.count))))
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

fn equality(columns: &[ArrayRef]) -> Result<impl Fn(u32, u32) -> bool + use<>> {
    let comparators = columns.iter().map(|c| make_comparator(c, c, SortOptions::default()));
    let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
    // Between neighbours in sorted order, the last column is the likeliest to differ.
    Ok(move |a, b| comparators.iter().rev().all(|order| order(a as usize, b as usize).is_eq()))
}
