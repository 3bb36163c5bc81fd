//! Columns side by side, and a choice of their rows.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::column::Column;
use super::concat::Concatenation;
use super::expression::{BoundExpr, Predicate};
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
        let arrays = self.columns.iter().map(|column| column.take_compact(rows));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    pub fn into_batch(self) -> Result<RecordBatch> {
        self.batch(&Positions::Range(0..self.len))
    }

    pub fn select(&self, rows: &Positions) -> Result<Self> {
        let columns =
            self.columns.iter().map(|column| column.select(rows)).collect::<Result<_>>()?;
        Ok(Self { schema: self.schema.clone(), columns, len: rows.len() })
    }

    /// The columns at `positions`, under `schema`.
    pub fn project(&self, positions: &[usize], schema: &SchemaRef) -> Self {
        let columns = positions.iter().map(|&at| self.columns[at].clone()).collect();
        Self { schema: schema.clone(), columns, len: self.len }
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

    /// The selected rows of several frames with the same schema.
    pub fn concat(parts: Vec<Self>, schema: &SchemaRef) -> Result<Self> {
        let mut parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        if parts.len() == 1 {
            return Ok(parts.swap_remove(0));
        }
        let frames = parts.iter().map(|part| part.frame.select(&part.positions()));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = frames.iter().map(|frame| Positions::Range(0..frame.len)).collect();
        let columns = schema.fields().iter().enumerate().map(|(index, field)| {
            let parts = frames.iter().map(|frame| (frame.columns[index].clone(), frame.len));
            Concatenation::new(parts.collect(), field.data_type(), usize::MAX)?.column(&rows)
        });
        let (columns, len) = (columns.collect::<Result<_>>()?, frames.iter().map(|f| f.len).sum());
        Ok(Self::all(Frame { schema: schema.clone(), columns, len }))
    }

    /// The selected rows in a frame of their own, whose dictionaries hold no other row's value.
    pub fn isolated(&self) -> Result<Self> {
        let rows = self.positions();
        let columns = self.frame.columns.iter().map(|column| column.isolate(&rows));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Self::all(Frame { schema: self.frame.schema.clone(), columns, len: rows.len() }))
    }

    pub fn len(&self) -> usize {
        self.chunks.iter().map(Positions::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.iter().all(Positions::is_empty)
    }

    /// All the selected rows as one chunk.
    pub fn positions(&self) -> Positions {
        Positions::concat(&self.chunks)
    }

    /// A column of the selected rows for each expression.
    pub fn evaluate(&self, exprs: &[PhysicalExprRef]) -> Result<Vec<Column>> {
        let rows = self.positions();
        exprs
            .iter()
            .map(|expr| BoundExpr::new(expr, &self.frame, rows.len())?.select(&rows))
            .collect()
    }

    /// Keeps the rows that pass. A later condition never sees a row that an earlier one dropped.
    pub async fn filter(&mut self, condition: &PhysicalExprRef) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let predicate = Predicate::new(condition, &self.frame, self.len())?;
        for rows in &mut self.chunks {
            predicate.retain(rows)?;
            // Yields, so that a cancellation or another query can run.
            checkpoint().await;
        }
        self.chunks = Positions::coalesce(std::mem::take(&mut self.chunks));
        Ok(())
    }

    /// Like [`Self::filter`], if the condition can be decided for every value of one dictionary.
    /// Otherwise returns false. It cannot fail for a row, so it may come before any other.
    pub(crate) fn filter_by_codes(&mut self, condition: &PhysicalExprRef) -> Result<bool> {
        let predicate = Predicate::new(condition, &self.frame, usize::MAX)?;
        if !predicate.may_fail() {
            self.chunks.iter_mut().try_for_each(|rows| predicate.retain(rows))?;
            self.chunks = Positions::coalesce(std::mem::take(&mut self.chunks));
        }
        Ok(!predicate.may_fail())
    }

    /// Like [`Self::filter`], and evaluates the condition for no value that only other rows hold.
    pub async fn filter_isolated(&mut self, condition: &PhysicalExprRef) -> Result<()> {
        let (rows, mut isolated) = (self.positions(), self.isolated()?);
        isolated.filter(condition).await?;
        let original = |chunk: &Positions| chunk.iter().map(|at| rows.get(at as usize)).collect();
        self.chunks = isolated.chunks.iter().map(original).map(Positions::List).collect();
        Ok(())
    }
}
