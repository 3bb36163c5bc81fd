//! Many groups' states, kept with a hash table of their keys.
//!
//! To merge other states with them, only the others are hashed and looked up. The groups' own states
//! are copied in order, which costs a small part of hashing them.

use std::sync::OnceLock;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::logical_expr::EmitTo;
use futures::{Stream, TryStreamExt};
use itertools::Itertools;
use skein_base::error::{Result, error};
use skein_base::memory::checkpoint;

use super::CHUNK_ROWS;
use super::aggregate::{Aggregation, StateMerger};
use super::codes::NULL_CODE;
use super::lookup::{KEY_TABLE_ROW_BYTES, KeyTable};

pub struct IndexedStates {
    /// Keys and states, with each group once. The keys are [exact](super::is_exact_key).
    columns: Vec<ArrayRef>,
    table: OnceLock<Result<KeyTable>>,
}

impl IndexedStates {
    pub fn new(columns: Vec<ArrayRef>) -> Self {
        Self { columns, table: OnceLock::new() }
    }

    pub fn groups(&self) -> usize {
        self.columns[0].len()
    }

    pub fn bytes(&self) -> usize {
        let columns = self.columns.iter().map(|column| column.get_array_memory_size());
        columns.sum::<usize>() + KEY_TABLE_ROW_BYTES * self.groups()
    }

    /// The keys and values of these states merged with `others`, which have the schema `states`:
    /// first the groups that are here, and then those that only the others have.
    pub async fn finish(
        &self,
        aggregation: &Aggregation,
        states: &Schema,
        mut others: impl Stream<Item = Result<RecordBatch>> + Unpin,
    ) -> Result<[Vec<ArrayRef>; 2]> {
        let ((keys, own), len) = (self.columns.split_at(aggregation.keys.len()), self.groups());
        let table = self.table.get_or_init(|| KeyTable::new(keys.to_vec(), true));
        let table = table.as_ref().map_err(Clone::clone)?;
        let mut merger = StateMerger::new(aggregation)?;
        for start in (0..len).step_by(CHUNK_ROWS) {
            let groups = (start..len.min(start + CHUNK_ROWS)).collect_vec();
            let own = own.iter().map(|state| state.slice(start, groups.len())).collect_vec();
            merger.add(&own, &groups, start + groups.len())?;
            checkpoint().await;
        }

        let new_keys = aggregation.group_values(states)?;
        let mut new_keys = new_keys.ok_or_else(|| error!(InternalError, "states have no keys"))?;
        while let Some(batch) = others.try_next().await? {
            let (keys, states) = batch.columns().split_at(keys.len());
            let found = table.find(keys, NULL_CODE)?;
            let missing = (0..found.len() as u32).filter(|&row| found[row as usize] == NULL_CODE);
            let (missing, mut new) = (UInt32Array::from_iter_values(missing), Vec::new());
            new_keys.intern(&take_arrays(keys, &missing, None)?, &mut new)?;
            let mut groups = found.into_iter().map(|group| group as usize).collect_vec();
            missing
                .values()
                .iter()
                .zip(new)
                .for_each(|(&row, new)| groups[row as usize] = len + new);
            merger.add(states, &groups, len + new_keys.len())?;
            checkpoint().await;
        }

        let values = merger.evaluate()?;
        let with_values = |keys: Vec<ArrayRef>, start: usize| {
            let len = keys[0].len();
            keys.into_iter().chain(values.iter().map(|own| own.slice(start, len))).collect()
        };
        Ok([with_values(keys.to_vec(), 0), with_values(new_keys.emit(EmitTo::All)?, len)])
    }
}
