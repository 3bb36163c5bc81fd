//! The primary keys that an `INSERT ... ON CONFLICT` has seen among its own rows.

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use skein_base::codec::normalize;
use skein_base::error::Result;
use skein_base::types::{self, PgType};
use skein_catalog::TableDef;
use skein_planner::binder::{Modify, ModifyInput};

pub(super) struct NewKeys {
    /// The index in a row, and the type, of each of the key's columns.
    columns: Vec<(usize, PgType)>,
    seen: Box<dyn GroupValues>,
}

impl NewKeys {
    /// `None` unless the statement has `ON CONFLICT` and the table has a primary key.
    pub(super) fn for_conflicts(statement: &Modify, table: &TableDef) -> Result<Option<Self>> {
        let indices: Vec<_> =
            table.primary_key.iter().filter_map(|id| table.position(*id)).collect();
        let is_upsert =
            matches!(statement.input, ModifyInput::Proposed(insert) if insert.on.is_some());
        if indices.is_empty() || !is_upsert {
            return Ok(None);
        }
        let key = types::table_schema(table).project(&indices)?;
        let columns =
            indices.into_iter().zip(key.fields().iter().map(|field| PgType::of(field))).collect();
        Ok(Some(Self { columns, seen: new_group_values(key.into(), &GroupOrdering::None)? }))
    }

    /// The rows whose key no earlier row had.
    pub(super) fn first_occurrences(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (known, mut groups) = (self.seen.len(), Vec::new());
        let key = self.columns.iter().map(|(index, ty)| normalize(rows.column(*index), *ty));
        self.seen.intern(&Vec::from_iter(key), &mut groups)?;
        let mut is_unseen = vec![true; self.seen.len() - known];
        let is_first = |group: &usize| {
            group.checked_sub(known).is_some_and(|new| std::mem::take(&mut is_unseen[new]))
        };
        let first_occurrences = BooleanArray::from(groups.iter().map(is_first).collect::<Vec<_>>());
        Ok(filter_record_batch(rows, &first_occurrences)?)
    }
}
