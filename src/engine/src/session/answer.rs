//! The cache of whole answers: a query repeated over unchanged partitions is not even planned.
//!
//! An answer is reused only while the query would read exactly the same segments. After any change
//! of a definition or a grant the query is bound again, which checks its rights, and keeps its answer
//! if its names still mean the same.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::codec::Zone;
use skein_base::types::{Column, PgType};
use skein_catalog::{Definition, ObjectName, TableId};
use skein_planner::binder::Parameters;
use skein_query::splice::ReadSet;
use skein_storage::columnar::compact;

use crate::environment::Environment;
use crate::resolve::References;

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
    row_security: bool,
}

/// What a query's names were bound to.
#[derive(PartialEq)]
pub(super) struct Meaning {
    definitions: Vec<(ObjectName, Option<Definition>)>,
    policies: Vec<(TableId, Vec<String>)>,
}

/// While this stays the same, so do a query's meaning and its user's rights.
#[derive(PartialEq)]
struct CatalogState {
    definitions_id: u64,
    rights_id: u64,
    temporary_schema: Option<String>,
}

impl Meaning {
    pub(super) fn of(environment: &Environment, references: &References) -> Self {
        let defined =
            |name: &ObjectName| (name.clone(), environment.snapshot.definition(name).cloned());
        Self {
            definitions: references.transitive.iter().map(defined).collect(),
            policies: references.policies.clone(),
        }
    }
}

impl CatalogState {
    fn of(environment: &Environment) -> Self {
        Self {
            definitions_id: environment.snapshot.definitions_id(),
            rights_id: environment.auth_snapshot.definitions_id(),
            temporary_schema: environment.temporary_schema().cloned(),
        }
    }
}

pub(super) struct Answer {
    pub(super) columns: Vec<Column>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    bytes: usize,
    read_set: ReadSet,
    meaning: Meaning,
    /// The state in which the query was last found to have that meaning.
    checked_in: Mutex<CatalogState>,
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
            row_security: environment.settings.row_security,
        }
    }

    /// The answer, if its rows are current. It must still be [checked](Answer::check).
    pub(super) async fn lookup(&self, environment: &Environment) -> Option<Arc<Answer>> {
        let is_current = |answer: &Answer| answer.read_set.is_unchanged_in(&environment.snapshot);
        environment.services.cache.get(self.clone(), is_current).await
    }

    /// Passes `rows` through, and caches them as the answer if the stream is read to its end.
    pub(super) fn record(
        self,
        environment: &Environment,
        columns: Vec<Column>,
        (meaning, read_set): (Meaning, ReadSet),
        rows: SendableRecordBatchStream,
    ) -> SendableRecordBatchStream {
        let (schema, cache) = (rows.schema(), environment.services.cache.clone());
        let checked_in = CatalogState::of(environment).into();
        let answer = Answer {
            columns,
            schema: schema.clone(),
            batches: Vec::new(),
            bytes: 0,
            read_set,
            meaning,
            checked_in,
        };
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
    pub(super) fn is_checked_for(&self, environment: &Environment) -> bool {
        *self.checked_in.lock() == CatalogState::of(environment)
    }

    /// Whether this answers a query that has just been bound with this `meaning`.
    pub(super) fn check(&self, environment: &Environment, meaning: &Meaning) -> bool {
        if self.meaning == *meaning {
            *self.checked_in.lock() = CatalogState::of(environment);
        }
        self.meaning == *meaning
    }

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
