//! The one error type. An error is what a client will be told: a SQLSTATE and a message.

mod engine;
mod sqlstate;
mod storage;

use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

pub(crate) use sqlstate::SqlState;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Cloneable, because everyone who waits for one piece of work gets its failure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub(crate) state: SqlState,
    pub(crate) message: String,
    #[source]
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Builds an [`Error`]: `error!(UndefinedTable, "relation \"{name}\" does not exist")`.
macro_rules! error {
    ($state:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::SqlState::$state, format!($($message)+))
    };
}

/// Returns an [`Error`] from a function whose result holds ours or DataFusion's.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+).into())
    };
}

pub(crate) use {bail, error};

impl Error {
    pub(crate) fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), cause: None }
    }

    /// Keeps the underlying error for the log.
    pub(crate) fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    /// Says where it happened, such as a file and line.
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        Self::new(SqlState::IoError, error.to_string()).caused_by(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(SqlState::InternalError, error.to_string()).caused_by(error)
    }
}
