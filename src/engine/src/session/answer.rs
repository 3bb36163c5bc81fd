//! The cache of whole answers: a query repeated over unchanged partitions is not even planned.
//!
//! The key holds everything that decides what the query means and who may run it. An answer is
//! reused only while the query would read exactly the same segments.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use skein_base::cache::{Cache, CacheKey, CacheKind};
use skein_base::codec::Zone;
use skein_base::types::{Column, PgType};
use skein_planner::binder::Parameters;
use skein_query::splice::ReadSet;
use skein_storage::columnar::compact;

use crate::environment::Environment;

/// A larger answer is an export, which is seldom asked for twice.
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AnswerKey {
    text: String,
    types: Vec<Option<PgType>>,
    values: Option<Vec<ScalarValue>>,
    zone: Zone,
    search_path: Vec<String>,
    user: String,
    definitions_id: u64,
    /// Changes with every grant, so an answer reaches only a user whose rights have been checked.
    rights_id: u64,
}

pub(super) struct Answer {
    pub(super) columns: Vec<Column>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    bytes: usize,
    read_set: ReadSet,
}

impl CacheKey for AnswerKey {
    type Value = Answer;
    const KIND: CacheKind = CacheKind::Answer;

    fn bytes(&self, answer: &Answer) -> usize {
        let values: usize = self.values.iter().flatten().map(ScalarValue::size).sum();
        self.text.len() + values + answer.bytes + answer.read_set.bytes()
    }
}

impl AnswerKey {
    pub(super) fn new(text: &str, parameters: &Parameters, environment: &Environment) -> Self {
        Self {
            text: text.to_owned(),
            types: parameters.types.clone(),
            values: parameters.values.clone(),
            zone: environment.settings.zone,
            search_path: environment.settings.search_path.clone(),
            user: environment.user().to_owned(),
            definitions_id: environment.snapshot.definitions_id(),
            rights_id: environment.auth_snapshot.definitions_id(),
        }
    }

    pub(super) async fn lookup(&self, environment: &Environment) -> Option<Arc<Answer>> {
        let is_current = |answer: &Answer| answer.read_set.is_unchanged_in(&environment.snapshot);
        environment.services.cache.get(self.clone(), is_current).await
    }

    /// Passes `rows` through, and caches them as the answer if the stream is read to its end.
    pub(super) fn record(
        self,
        cache: Arc<Cache>,
        columns: Vec<Column>,
        read_set: ReadSet,
        rows: SendableRecordBatchStream,
    ) -> SendableRecordBatchStream {
        let schema = rows.schema();
        let answer =
            Answer { columns, schema: schema.clone(), batches: Vec::new(), bytes: 0, read_set };
        let recorded =
            stream::try_unfold((rows, Some((self, answer, cache))), |(mut rows, pending)| async {
                let Some(batch) = rows.try_next().await? else {
                    if let Some((key, answer, cache)) = pending {
                        cache.insert(key, Arc::new(answer)).await;
                    }
                    return Ok(None);
                };
                let pending = pending.and_then(|(key, answer, cache)| {
                    Some((key, answer.with_batch(&batch)?, cache))
                });
                Ok(Some((batch, (rows, pending))))
            });
        Box::pin(RecordBatchStreamAdapter::new(schema, recorded))
    }
}

impl Answer {
    pub(super) fn rows(&self) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches.clone().into_iter().map(Ok));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }

    /// Appends a batch. Returns `None` once the answer is too large to cache.
    fn with_batch(mut self, batch: &RecordBatch) -> Option<Self> {
        let columns = batch.columns().iter().cloned().map(compact).collect();
        let batch = RecordBatch::try_new(batch.schema(), columns).ok()?;
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        (self.bytes <= MAX_ANSWER_BYTES).then_some(self)
    }
}
