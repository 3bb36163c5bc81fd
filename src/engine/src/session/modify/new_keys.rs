//! The keys that an `INSERT ... ON CONFLICT` has met among its own rows.

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use skein_base::error::Result;
use skein_base::types;
use skein_catalog::TableDef;
use skein_planner::binder::{Input, Modify};

pub(super) struct NewKeys {
    /// Where the key's columns stand in a row.
    places: Vec<usize>,
    seen: Box<dyn GroupValues>,
}

impl NewKeys {
    /// `None` unless the statement has `ON CONFLICT` and the table a key.
    pub(super) fn for_conflicts(statement: &Modify, table: &TableDef) -> Result<Option<Self>> {
        let places: Vec<_> =
            table.primary_key.iter().filter_map(|id| table.position(*id)).collect();
        let is_upsert = matches!(statement.input, Input::Proposed(insert) if insert.on.is_some());
        if places.is_empty() || !is_upsert {
            return Ok(None);
        }
        let key = types::table_schema(table).project(&places)?;
        Ok(Some(Self { places, seen: new_group_values(key.into(), &GroupOrdering::None)? }))
    }

    /// The rows whose key no earlier row had.
    pub(super) fn firsts(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (known, mut numbers) = (self.seen.len(), Vec::new());
        self.seen.intern(rows.project(&self.places)?.columns(), &mut numbers)?;
        let mut unmet = vec![true; self.seen.len() - known];
        let is_first = |number: &usize| {
            number.checked_sub(known).is_some_and(|new| std::mem::take(&mut unmet[new]))
        };
        let firsts = BooleanArray::from(numbers.iter().map(is_first).collect::<Vec<_>>());
        Ok(filter_record_batch(rows, &firsts)?)
    }
}
