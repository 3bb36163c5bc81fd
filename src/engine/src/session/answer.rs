//! Whole answers: a statement that is repeated over unchanged partitions is not even planned.
//!
//! An answer is kept under all that decides what the statement means and who may run it, and is
//! given again only while the statement would read the very same segments.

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
const LARGEST_ANSWER: usize = 16 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AnswerKey {
    text: String,
    types: Vec<Option<PgType>>,
    values: Option<Vec<ScalarValue>>,
    zone: Zone,
    search_path: Vec<String>,
    user: String,
    definitions: u64,
    /// Changes with every grant, so an answer reaches only a user whose rights have been checked.
    rights: u64,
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
            definitions: environment.snapshot.definitions_id(),
            rights: environment.authority.definitions_id(),
        }
    }

    pub(super) async fn answer(&self, environment: &Environment) -> Option<Arc<Answer>> {
        let is_current = |answer: &Answer| answer.read_set.is_unchanged_in(&environment.snapshot);
        environment.services.cache.get(self.clone(), is_current).await
    }

    /// Passes `rows` on, and keeps them as the answer if they come to their end.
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
            stream::try_unfold((rows, Some((self, answer, cache))), |(mut rows, kept)| async {
                let Some(batch) = rows.try_next().await? else {
                    if let Some((key, answer, cache)) = kept {
                        cache.insert(key, Arc::new(answer)).await;
                    }
                    return Ok(None);
                };
                let kept =
                    kept.and_then(|(key, answer, cache)| Some((key, answer.with(&batch)?, cache)));
                Ok(Some((batch, (rows, kept))))
            });
        Box::pin(RecordBatchStreamAdapter::new(schema, recorded))
    }
}

impl Answer {
    pub(super) fn rows(&self) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches.clone().into_iter().map(Ok));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }

    /// `None` once it is too large to keep.
    fn with(mut self, batch: &RecordBatch) -> Option<Self> {
        let columns = batch.columns().iter().cloned().map(compact).collect();
        let batch = RecordBatch::try_new(batch.schema(), columns).ok()?;
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        (self.bytes <= LARGEST_ANSWER).then_some(self)
    }
}
