//! What a task's rows and errors look like between nodes.
//!
//! datafusion-distributed ends a stream without an error if the task that feeds it dies, as when its
//! worker shuts down. So a stream ends with a marker row, and one that lacks it counts as lost. The
//! library also passes errors on as text, so a task's errors are written to be read back.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result as PlanResult};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::error::{Error, Result, SqlState, error};

use super::connections::root_cause;

const ERROR_PREFIX: &str = "skein";

/// Bounds an error message, which goes into an HTTP/2 header and may quote a value of any length.
const MAX_MESSAGE_CHARS: usize = 2000;

/// The schema in which rows of `schema` are sent. In the marker, all but the last column are NULL.
pub(super) fn marked_schema(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    let is_marker = Field::new("is_marker", DataType::Boolean, false);
    Arc::new(Schema::new(fields.chain([is_marker]).collect_vec()))
}

pub(super) fn unmarked(rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, len) = rows.into_parts();
    columns.push(Arc::new(BooleanArray::from(BooleanBuffer::new_unset(len))));
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

pub(super) fn marker(schema: &SchemaRef) -> Result<RecordBatch> {
    let null = |field: &FieldRef| new_null_array(field.data_type(), 1);
    let mut columns = schema.fields().iter().map(null).collect_vec();
    columns.pop();
    columns.push(Arc::new(BooleanArray::from(vec![true])) as ArrayRef);
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

/// The rows that `worker` sends, up to its marker. Each error is a [`TaskError`].
pub(super) fn received(
    rows: BoxStream<'static, PlanResult<RecordBatch>>,
    worker: SocketAddr,
) -> BoxStream<'static, PlanResult<RecordBatch>> {
    let next = |mut rows: BoxStream<'static, PlanResult<RecordBatch>>| async {
        let cut_short = || DataFusionError::External("it stopped before the end".into());
        let (schema, mut columns, len) = rows.try_next().await?.ok_or_else(cut_short)?.into_parts();
        if columns.pop().is_some_and(|last| last.as_boolean_opt().is_some_and(|own| own.has_true()))
        {
            // A stream that is dropped unread is reset, and HTTP/2 limits how many may be.
            rows.next().await;
            return Ok(None);
        }
        let schema = Arc::new(Schema::new(&schema.fields()[..columns.len()]));
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        Ok(Some((RecordBatch::try_new_with_options(schema, columns, &options)?, rows)))
    };
    stream::try_unfold(rows, next)
        .map_err(move |error| TaskError::decode(&error, worker).into())
        .boxed()
}

/// An error, with the worker that it arose on.
#[derive(Clone, Debug)]
pub(super) struct TaskError {
    pub(super) worker: SocketAddr,
    pub(super) error: Error,
}

impl TaskError {
    pub(super) fn find(error: &DataFusionError) -> Option<&Self> {
        let DataFusionError::External(cause) = error.find_root() else { return None };
        cause.downcast_ref()
    }

    /// Whether other workers may do better. A store that one cannot read may be in reach of them.
    pub(super) fn is_loss(&self) -> bool {
        matches!(self.error.state, SqlState::SystemError | SqlState::IoError)
    }

    /// A task's error in a form that survives as text. It may be one that an earlier stage sent.
    pub(super) fn encode(error: DataFusionError) -> Error {
        let (worker, error) = match Self::find(&error) {
            Some(relayed) => (relayed.worker.to_string(), relayed.error.clone()),
            None => (String::new(), error.into()),
        };
        let message: String = error.message.chars().take(MAX_MESSAGE_CHARS).collect();
        Error::new(error.state, format!("{ERROR_PREFIX}|{worker}|{}|{message}", error.state.code()))
    }

    /// The error that `sender` encoded. Any other means that it is lost.
    pub(super) fn decode(error: &DataFusionError, sender: SocketAddr) -> Self {
        let text = match error.find_root() {
            DataFusionError::External(cause) => root_cause(&**cause),
            other => other.to_string(),
        };
        let Some((worker, error)) = text.splitn(4, '|').collect_tuple().and_then(|parts| {
            let (ERROR_PREFIX, worker, code, message) = parts else { return None };
            Some((worker.parse(), Error::new(SqlState::of_code(code)?, message)))
        }) else {
            return Self {
                worker: sender,
                error: error!(SystemError, "worker {sender} was lost: {text}"),
            };
        };
        match worker {
            Ok(worker) => Self { worker, error },
            // These classes are the machine's fault and not the statement's.
            Err(_) if ["53", "58", "XX"].contains(&&error.state.code()[..2]) => {
                Self { worker: sender, error: error.at(format_args!("worker {sender}")) }
            }
            Err(_) => Self { worker: sender, error },
        }
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for TaskError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.error)
    }
}

impl From<TaskError> for DataFusionError {
    fn from(error: TaskError) -> Self {
        Self::External(Box::new(error))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    fn worker(port: u16) -> SocketAddr {
        SocketAddr::from(([127, 0, 0, 1], port))
    }

    #[tokio::test]
    async fn a_stream_is_complete_only_with_its_marker() {
        let rows =
            RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7])) as _)]).unwrap();
        let schema = marked_schema(&rows.schema());
        let sent = [unmarked(rows.clone(), &schema).unwrap(), marker(&schema).unwrap()];
        let receive = |sent: &[RecordBatch]| {
            received(stream::iter(sent.to_vec()).map(Ok).boxed(), worker(1)).try_collect::<Vec<_>>()
        };
        let whole = receive(&sent).await.unwrap();
        assert_eq!(whole.iter().map(RecordBatch::columns).collect_vec(), [rows.columns()]);
        let cut_short = receive(&sent[..1]).await.unwrap_err();
        assert!(TaskError::find(&cut_short).unwrap().is_loss());
    }

    #[test]
    fn an_error_keeps_its_code_and_its_worker_from_stage_to_stage() {
        let send = |error: DataFusionError, sender| {
            let text = TaskError::encode(error).message;
            TaskError::decode(&DataFusionError::External(text.into()), worker(sender))
        };
        let relayed = send(send(error!(IoError, "a|b").into(), 1).into(), 2);
        assert_eq!((relayed.worker, relayed.error.state), (worker(1), SqlState::IoError));
        assert_eq!(relayed.error.message, "worker 127.0.0.1:1: a|b");
    }
}
