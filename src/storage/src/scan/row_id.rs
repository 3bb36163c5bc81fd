//! Row ids, which identify a stored row within one snapshot of its table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use skein_base::error::{Result, error};
use skein_catalog::{ALL_DAYS, Days, Manifest, Segment, SegmentId, Table};

use crate::columnar::Positions;

/// A row's segment and its position there. A plan carries the pair as one `bigint`.
#[derive(Clone, Copy)]
pub struct RowId {
    /// One of the table's [`SegmentNumbers`].
    pub segment: usize,
    pub row: u32,
}

impl From<i64> for RowId {
    fn from(id: i64) -> Self {
        Self { segment: (id >> 32) as usize, row: id as u32 }
    }
}

impl From<RowId> for i64 {
    fn from(RowId { segment, row }: RowId) -> Self {
        (segment as Self) << 32 | Self::from(row)
    }
}

impl RowId {
    const COLUMN: &str = "skein.row_id#";

    pub(super) fn field() -> Field {
        Field::new(Self::COLUMN, DataType::Int64, false)
    }

    pub(super) fn is_read_by(expr: &Expr) -> bool {
        expr.column_refs().iter().any(|column| column.name == Self::COLUMN)
    }
}

/// Numbers a table's segments from 0: those of each manifest in turn, and then the logged ones. So a
/// number is found without reading the manifests before it.
pub struct SegmentNumbers {
    /// Each with the number of its first segment.
    manifests: Vec<(usize, Arc<Manifest>)>,
    first_logged: usize,
    logged: Vec<Arc<Segment>>,
}

impl SegmentNumbers {
    pub fn new(table: &Table) -> Self {
        let (mut manifests, mut next) = (Vec::new(), 0);
        for manifest in table.manifests(ALL_DAYS) {
            manifests.push((next, manifest.clone()));
            next += manifest.totals.segments as usize;
        }
        let logged = table.logged(ALL_DAYS).map(|entry| entry.segment.clone()).collect();
        Self { manifests, first_logged: next, logged }
    }

    /// The segments of some days, by rising number.
    pub async fn within(&self, days: Days) -> Result<Vec<(usize, Arc<Segment>)>> {
        let mut numbered = Vec::new();
        for (first, manifest) in &self.manifests {
            if manifest.days().start() <= days.end() && days.start() <= manifest.days().end() {
                let entries = manifest.entries().await?;
                numbered.extend((*first..).zip(entries.iter().map(|entry| entry.segment.clone())));
            }
        }
        numbered.extend((self.first_logged..).zip(self.logged.iter().cloned()));
        numbered.retain(|(_, segment)| days.contains(&segment.day));
        Ok(numbered)
    }

    pub(crate) async fn segment(&self, number: usize) -> Result<Arc<Segment>> {
        let found = match number.checked_sub(self.first_logged) {
            Some(at) => self.logged.get(at).cloned(),
            None => {
                let after = self.manifests.partition_point(|(first, _)| *first <= number);
                let (first, manifest) = &self.manifests[after - 1];
                manifest.entries().await?.get(number - first).map(|entry| entry.segment.clone())
            }
        };
        found.ok_or_else(|| error!(InternalError, "a row id of no segment"))
    }
}

/// Adds ids to the batches of a scan.
pub(super) struct RowIdAppender {
    pub(super) schema: SchemaRef,
    /// The position of the id column in the schema.
    column: usize,
    indexes: HashMap<SegmentId, usize>,
}

impl RowIdAppender {
    /// For a scan within `days`. Returns `None` if `schema` has no row id column.
    pub(super) async fn new(
        table: &Table,
        days: Days,
        schema: Schema,
    ) -> Result<Option<Arc<Self>>> {
        let Some((column, _)) = schema.column_with_name(RowId::COLUMN) else { return Ok(None) };
        let numbered = SegmentNumbers::new(table).within(days).await?;
        let indexes = numbered.iter().map(|(number, segment)| (segment.id, *number)).collect();
        Ok(Some(Arc::new(Self { schema: Arc::new(schema), column, indexes })))
    }

    pub(super) fn add(
        &self,
        batch: RecordBatch,
        of: SegmentId,
        rows: &Positions,
    ) -> Result<RecordBatch> {
        let first = (self.indexes[&of] as i64) << 32;
        let ids = (0..rows.len()).map(|at| first | i64::from(rows.get(at)));
        let (_, mut columns, _) = batch.into_parts();
        columns.insert(self.column, Arc::new(Int64Array::from_iter_values(ids)));
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
