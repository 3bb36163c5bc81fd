//! Columns side by side, and a choice of their rows.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::column::{Column, compact};
use super::expression::Predicate;
use super::positions::Positions;

/// [`Column`]s of one length under a schema, as a record batch is for arrays.
#[derive(Clone, Debug)]
pub struct Frame {
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
    pub len: usize,
}

impl Frame {
    /// The rows as a batch that shares no dictionary with this frame.
    pub fn batch(&self, rows: &Positions) -> Result<RecordBatch> {
        let arrays = self.columns.iter().map(|column| column.take(rows).map(compact));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    pub fn select(&self, rows: &Positions) -> Result<Self> {
        let columns =
            self.columns.iter().map(|column| column.select(rows)).collect::<Result<_>>()?;
        Ok(Self { schema: self.schema.clone(), columns, len: rows.len() })
    }
}

/// Some rows of a frame, in order and in chunks. Filtering copies no column.
pub struct Selection {
    pub frame: Frame,
    pub chunks: Vec<Positions>,
}

impl Selection {
    pub fn all(frame: Frame) -> Self {
        Self { chunks: Positions::chunks(0..frame.len).collect(), frame }
    }

    /// One frame of the selected rows of several with the same schema.
    pub fn concat(parts: &[Self], schema: SchemaRef) -> Result<Frame> {
        let rows: Vec<Positions> =
            parts.iter().map(|part| Positions::concat(&part.chunks)).collect();
        let columns = schema.fields().iter().enumerate().map(|(index, field)| {
            let columns = parts.iter().map(|part| &part.frame.columns[index]);
            Column::concat(&columns.zip(&rows).collect::<Vec<_>>(), field.data_type())
        });
        let columns = columns.collect::<Result<_>>()?;
        Ok(Frame { schema, columns, len: rows.iter().map(Positions::len).sum() })
    }

    /// The selected rows in a frame of their own, whose dictionaries hold no other row's value.
    pub fn isolated(self) -> Result<Self> {
        if self.chunks.is_empty() {
            return Ok(self);
        }
        let rows = Positions::concat(&self.chunks);
        let columns = self.frame.columns.iter().map(|column| column.isolate(&rows));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Self::all(Frame { schema: self.frame.schema, columns, len: rows.len() }))
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.iter().map(Positions::len).sum()
    }

    /// Keeps the rows that pass. A later condition never sees a row that an earlier one dropped.
    pub async fn filter(&mut self, condition: &PhysicalExprRef) -> Result<()> {
        let predicate = Predicate::new(condition, &self.frame, self.len())?;
        for rows in &mut self.chunks {
            predicate.retain(rows)?;
            // Yields, so that a cancellation or another query can run.
            checkpoint().await;
        }
        self.chunks.retain(|rows| !rows.is_empty());
        Ok(())
    }
}
