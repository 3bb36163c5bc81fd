//! Aggregate states as the cache keeps them, and merging them within a bound.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::error::Result;

/// As in DataFusion.
const MAX_BATCH_ROWS: usize = 8192;

/// Group keys and aggregate states. Columns go by position, since their names carry one query's
/// aliases.
#[derive(Default)]
pub(super) struct States(pub(super) Vec<Vec<ArrayRef>>);

pub(super) type StatesStream = BoxStream<'static, Result<Arc<States>>>;

impl States {
    pub(super) fn new(batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self(batches.into_iter().map(|batch| batch.into_parts().1).collect())
    }

    /// The columns that `schema` has, in batches small enough that merging one takes little more
    /// memory.
    pub(super) fn batches(&self, schema: &SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
        self.0.iter().flat_map(move |columns| {
            let len = columns.first().map_or(0, |column| column.len());
            (0..len).step_by(MAX_BATCH_ROWS).map(move |start| {
                let rows = MAX_BATCH_ROWS.min(len - start);
                let columns = columns.iter().take(schema.fields().len());
                let columns = columns.map(|column| column.slice(start, rows));
                Ok(RecordBatch::try_new(schema.clone(), columns.collect())?)
            })
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}

pub(super) fn batches_of(states: &[Arc<States>], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    states.iter().flat_map(|states| states.batches(schema)).collect()
}

/// The batches of a stream of states, for a plan to merge.
pub(super) fn batch_stream(
    states: impl Future<Output = Result<StatesStream>> + Send + 'static,
    schema: SchemaRef,
) -> BoxStream<'static, Result<RecordBatch>> {
    let batches = move |states: Arc<States>| stream::iter(states.batches(&schema).collect_vec());
    stream::once(states).try_flatten().map_ok(batches).try_flatten().boxed()
}

pub(super) enum Merged {
    Whole(Arc<States>),
    /// The states are too large to merge here, where nothing can spill. This yields them all.
    TooLarge(StatesStream),
}

impl Merged {
    /// Merges `pending` with `merge`, as often as it takes to hold no more than about `max_bytes`.
    pub(super) async fn of<F: Future<Output = Result<States>>>(
        mut pending: StatesStream,
        max_bytes: usize,
        merge: impl Fn(Vec<Arc<States>>) -> F,
    ) -> Result<Self> {
        let (mut buffered, mut bytes) = (Vec::new(), 0);
        while let Some(states) = pending.try_next().await? {
            bytes += buffered.push_mut(states).bytes();
            if bytes > max_bytes {
                buffered = vec![Arc::new(merge(buffered).await?)];
                bytes = buffered[0].bytes();
                if bytes > max_bytes / 4 * 3 {
                    return Ok(Self::TooLarge(
                        stream::iter(buffered).map(Ok).chain(pending).boxed(),
                    ));
                }
            }
        }
        Ok(Self::Whole(Arc::new(merge(buffered).await?)))
    }

    pub(super) fn whole(&self) -> Option<Arc<States>> {
        if let Self::Whole(states) = self { Some(states.clone()) } else { None }
    }

    pub(super) fn into_stream(self) -> StatesStream {
        match self {
            Self::Whole(states) => stream::iter([Ok(states)]).boxed(),
            Self::TooLarge(states) => states,
        }
    }
}
