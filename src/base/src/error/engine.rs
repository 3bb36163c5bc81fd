//! The SQLSTATE of a failure inside DataFusion or Arrow.
//!
//! Users' mistakes are mostly caught by our own planner and functions, whose errors pass through
//! unchanged. What is left is sorted by its kind, and by its text only where the kind says nothing.

use datafusion::arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Location;

use super::{Error, SqlState, error};

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut chain =
            std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        if let Some(ours) = chain.find_map(as_skein_error) {
            return ours.clone();
        }
        let (state, message) = classify(error.find_root());
        Self::new(state, message).caused_by(error)
    }
}

/// Finds our own error in `cause`. An I/O error is unwrapped, since it leaves what it wraps out of
/// its chain of sources.
fn as_skein_error<'a>(cause: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
    cause
        .downcast_ref()
        .or_else(|| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref())
}

fn classify(error: &DataFusionError) -> (SqlState, String) {
    let message = error.message().into_owned();
    let state = match error {
        DataFusionError::ArrowError(cause, _) => return classify_arrow(cause),
        DataFusionError::Execution(text) if text.contains("more than one row") => {
            let message = "more than one row returned by a subquery used as an expression";
            return (SqlState::CardinalityViolation, message.into());
        }
        DataFusionError::Execution(_) => SqlState::DataException,
        DataFusionError::NotImplemented(_) | DataFusionError::Plan(_) => {
            SqlState::FeatureNotSupported
        }
        DataFusionError::ResourcesExhausted(_) => SqlState::OutOfMemory,
        DataFusionError::SchemaError(cause, _) => match **cause {
            SchemaError::FieldNotFound { .. } => SqlState::UndefinedColumn,
            _ => SqlState::AmbiguousColumn,
        },
        DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => SqlState::IoError,
        DataFusionError::ParquetError(_) => SqlState::DataCorrupted,
        _ => SqlState::InternalError,
    };
    (state, message)
}

fn classify_arrow(error: &ArrowError) -> (SqlState, String) {
    let state = match error {
        ArrowError::DivideByZero => return (SqlState::DivisionByZero, "division by zero".into()),
        ArrowError::ArithmeticOverflow(_) => SqlState::NumericValueOutOfRange,
        ArrowError::CastError(_) | ArrowError::ParseError(_) => SqlState::InvalidTextRepresentation,
        ArrowError::NotYetImplemented(_) => SqlState::FeatureNotSupported,
        ArrowError::MemoryError(_) => SqlState::OutOfMemory,
        ArrowError::OffsetOverflowError(_) => SqlState::ProgramLimitExceeded,
        ArrowError::IoError(..) => SqlState::IoError,
        ArrowError::ComputeError(_) | ArrowError::InvalidArgumentError(_) => {
            SqlState::DataException
        }
        _ => SqlState::InternalError,
    };
    (state, error.to_string())
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::RecursionLimitExceeded => {
                error!(StatementTooComplex, "statement is nested too deeply")
            }
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                let message = message.replacen("Expected:", "expected", 1);
                let location = location_in(&message).unwrap_or(Location::empty());
                error!(SyntaxError, "syntax error: {message}").positioned(location)
            }
        }
    }
}

/// sqlparser has the place of an error only as the end of its message.
fn location_in(message: &str) -> Option<Location> {
    let (line, column) = message.rsplit_once(" at Line: ")?.1.split_once(", Column: ")?;
    Some(Location::new(line.parse().ok()?, column.parse().ok()?))
}
