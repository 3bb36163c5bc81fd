//! Rows that a statement sets aside to read again, on disk if memory is short.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::datasource::TableType;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlan, SpillManager};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::leaf::{Leaf, LeafExec};
use super::projected;
use crate::error::Result;
use crate::memory::Budget;

/// Batches of one schema, in order. The buffer's owner reserves their memory.
#[derive(Default)]
pub struct SpillBuffer {
    spilled: Vec<(SpillManager, Arc<dyn SpillFile>)>,
    in_memory: Vec<RecordBatch>,
    counter: RecordBatchMemoryCounter,
    rows: usize,
}

impl SpillBuffer {
    /// Returns the number of bytes by which the buffer grew.
    pub fn push(&mut self, batch: RecordBatch) -> usize {
        self.rows += batch.num_rows();
        self.counter.count_batch(self.in_memory.push_mut(batch))
    }

    pub fn bytes(&self) -> usize {
        self.counter.memory_usage()
    }

    pub fn spill(&mut self, memory: &Budget) -> Result<()> {
        let Some(first) = self.in_memory.first() else { return Ok(()) };
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let spills = SpillManager::new(memory.runtime_env(), metrics, first.schema());
        let file = spills.spill_record_batch_and_finish(&self.in_memory, "rows set aside")?;
        self.spilled.extend(file.map(|file| (spills, file)));
        (self.in_memory, self.counter) = Default::default();
        Ok(())
    }

    pub fn batches(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let spilled = stream::iter(self.spilled.clone())
            .map(|(spills, file)| spills.read_spill_as_stream_unbuffered(file, None));
        spilled.try_flatten().err_into().chain(stream::iter(self.in_memory.clone()).map(Ok)).boxed()
    }
}

/// A [`SpillBuffer`] as a table that a plan can read. It may be filled after the statement is
/// bound.
#[derive(Clone)]
pub struct SpillTable {
    schema: SchemaRef,
    buffer: Arc<Mutex<SpillBuffer>>,
    reserved: Arc<MemoryReservation>,
    memory: Arc<Budget>,
}

impl SpillTable {
    pub fn new(schema: SchemaRef, memory: &Arc<Budget>) -> Self {
        let reserved = Arc::new(memory.reserve_spillable("rows set aside"));
        Self { schema, buffer: Arc::default(), reserved, memory: memory.clone() }
    }

    pub fn push(&self, columns: Vec<ArrayRef>) -> Result<()> {
        self.push_batch(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    pub fn push_batch(&self, batch: RecordBatch) -> Result<()> {
        let mut buffer = self.buffer.lock();
        let bytes = buffer.push(batch);
        if self.reserved.try_grow(bytes).is_err() {
            buffer.spill(&self.memory)?;
            self.reserved.free();
        }
        Ok(())
    }

    pub fn batches(&self) -> BoxStream<'static, Result<RecordBatch>> {
        self.buffer.lock().batches()
    }
}

#[async_trait]
impl TableProvider for SpillTable {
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
        let projection = projected(projection, &self.schema);
        let schema = Arc::new(self.schema.project(&projection)?);
        Ok(LeafExec::plan(SpillTableScan { table: self.clone(), projection, schema }))
    }
}

impl fmt::Debug for SpillTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SpillTable")
    }
}

struct SpillTableScan {
    table: SpillTable,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl Leaf for SpillTableScan {
    const NAME: &str = "SpillTableExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> usize {
        self.table.buffer.lock().rows
    }

    fn read(self: Arc<Self>, _: usize, _: &TaskContext) -> BoxStream<'static, Result<RecordBatch>> {
        let batches = self.table.batches();
        batches.map(move |batch| Ok(batch?.project(&self.projection)?)).boxed()
    }
}

impl fmt::Display for SpillTableScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "columns={}", self.projection.len())
    }
}
