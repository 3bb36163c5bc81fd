//! Rows that a statement sets aside to read again.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::datasource::TableType;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

use super::leaf::{Leaf, LeafExec};
use crate::error::Result;

/// Batches of one schema, in order.
#[derive(Default)]
pub(crate) struct Stash {
    batches: Vec<RecordBatch>,
    rows: usize,
}

impl Stash {
    pub(crate) fn push(&mut self, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.batches.push(batch);
    }

    pub(crate) fn batches(&self) -> BoxStream<'static, Result<RecordBatch>> {
        stream::iter(self.batches.clone()).map(Ok).boxed()
    }
}

/// A stash that a plan can read. It may be filled after the statement is bound.
#[derive(Clone)]
pub(crate) struct StashTable {
    schema: SchemaRef,
    stash: Arc<Mutex<Stash>>,
}

impl StashTable {
    pub(crate) fn new(schema: SchemaRef) -> Self {
        Self { schema, stash: Arc::default() }
    }

    pub(crate) fn push(&self, columns: Vec<ArrayRef>) -> Result<()> {
        self.stash.lock().push(RecordBatch::try_new(self.schema.clone(), columns)?);
        Ok(())
    }

    pub(crate) fn batches(&self) -> BoxStream<'static, Result<RecordBatch>> {
        self.stash.lock().batches()
    }
}

#[async_trait]
impl TableProvider for StashTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let all = || (0..self.schema.fields().len()).collect();
        let wanted = projection.cloned().unwrap_or_else(all);
        let schema = Arc::new(self.schema.project(&wanted)?);
        Ok(LeafExec::plan(StashScan { table: self.clone(), wanted, schema }))
    }
}

impl fmt::Debug for StashTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("StashTable")
    }
}

struct StashScan {
    table: StashTable,
    wanted: Vec<usize>,
    schema: SchemaRef,
}

impl Leaf for StashScan {
    const NAME: &str = "StashExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        1
    }

    fn rows(&self) -> usize {
        self.table.stash.lock().rows
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        Vec::new()
    }

    fn read(self: Arc<Self>, _: usize) -> BoxStream<'static, Result<RecordBatch>> {
        let batches = self.table.batches();
        batches.map(move |batch| Ok(batch?.project(&self.wanted)?)).boxed()
    }
}

impl fmt::Display for StashScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "columns={}", self.wanted.len())
    }
}
