//! Row ids, which identify a stored row within one snapshot of its table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use skein_base::error::Result;
use skein_catalog::{SegmentId, Table};

use crate::columnar::Positions;

/// A row's segment and its position there. A plan carries the pair as one `bigint`.
#[derive(Clone, Copy)]
pub struct RowId {
    /// The segment's index among the table's segments.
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

/// Adds ids to the batches of a scan.
pub(super) struct RowIdAppender {
    pub(super) schema: SchemaRef,
    /// The position of the id column in the schema.
    column: usize,
    indexes: HashMap<SegmentId, usize>,
}

impl RowIdAppender {
    /// Returns `None` if `schema` has no row id column.
    pub(super) fn new(table: &Table, schema: Schema) -> Option<Arc<Self>> {
        let column = schema.column_with_name(RowId::COLUMN)?.0;
        let indexes = table.segments().map(|segment| segment.id).zip(0..).collect();
        Some(Arc::new(Self { schema: Arc::new(schema), column, indexes }))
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
