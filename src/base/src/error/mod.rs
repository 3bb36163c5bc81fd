//! The one error type. An error is what a client will be told: a SQLSTATE and a message.

mod engine;
mod sqlstate;
mod storage;

use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::Location;

pub use sqlstate::SqlState;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Cloneable, because everyone who waits for one piece of work gets its failure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub state: SqlState,
    pub message: String,
    pub position: Option<Position>,
    #[source]
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// A place in the SQL that the client sent. Both count from 1, the column in characters.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// Builds an [`Error`]: `error!(UndefinedTable, "relation \"{name}\" does not exist")`.
#[macro_export]
#[doc(hidden)]
macro_rules! __error {
    ($state:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::SqlState::$state, format!($($message)+))
    };
}

/// Returns an [`Error`] from a function whose result holds ours or DataFusion's.
#[macro_export]
#[doc(hidden)]
macro_rules! __bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+).into())
    };
}

#[doc(inline)]
pub use {__bail as bail, __error as error};

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), position: None, cause: None }
    }

    /// Keeps the underlying error for the log.
    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    /// Says where in the SQL the error lies, unless that is known already.
    pub fn positioned(self, at: Location) -> Self {
        let position = Position { line: at.line as u32, column: at.column as u32 };
        Self { position: self.position.or((at.line > 0).then_some(position)), ..self }
    }

    /// Prefixes the message with where the error happened, such as a file and line.
    pub fn at(self, location: impl std::fmt::Display) -> Self {
        Self { message: format!("{location}: {}", self.message), ..self }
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
