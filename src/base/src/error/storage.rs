//! The SQLSTATEs of failures in the catalog and the store.

use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use skein_catalog::{Conflict, ObjectName, TableId, is_out_of_space};

use super::{Error, SqlState};

impl Error {
    /// The table whose lock has kept a commit from happening, if that is why it failed.
    pub fn locked_table(&self) -> Option<TableId> {
        match self.cause.as_deref()?.downcast_ref() {
            Some(&Conflict::Locked(table)) => Some(table),
            _ => None,
        }
    }
}

impl From<Conflict> for Error {
    fn from(conflict: Conflict) -> Self {
        let state = match &conflict {
            Conflict::Exists(ObjectName::Role(_) | ObjectName::Defaults(_)) => {
                SqlState::DuplicateObject
            }
            Conflict::Exists(ObjectName::Schema(_)) => SqlState::DuplicateSchema,
            Conflict::Exists(ObjectName::Relation(_)) => SqlState::DuplicateTable,
            Conflict::Exists(ObjectName::Function(_)) => SqlState::DuplicateFunction,
            Conflict::Missing(ObjectName::Role(_) | ObjectName::Defaults(_)) => {
                SqlState::UndefinedObject
            }
            Conflict::Missing(ObjectName::Schema(_)) => SqlState::InvalidSchemaName,
            Conflict::Missing(ObjectName::Relation(_)) => SqlState::UndefinedTable,
            Conflict::Missing(ObjectName::Function(_)) => SqlState::UndefinedFunction,
            Conflict::InUse(_) => SqlState::DependentObjectsStillExist,
            Conflict::Altered(_)
            | Conflict::TableDropped
            | Conflict::Rows
            | Conflict::Load(_)
            | Conflict::Batch
            | Conflict::Swept => SqlState::SerializationFailure,
            Conflict::Exhausted(_) => SqlState::SequenceGeneratorLimitExceeded,
            Conflict::Locked(_) => SqlState::LockNotAvailable,
            Conflict::Archived(..) => SqlState::ObjectNotInPrerequisiteState,
        };
        Self::new(state, conflict.to_string()).caused_by(conflict)
    }
}

impl From<skein_catalog::Error> for Error {
    fn from(error: skein_catalog::Error) -> Self {
        use skein_catalog::Error::*;
        let state = match &error {
            Conflict(conflict) => return conflict.clone().into(),
            Unknown(_) => SqlState::StatementCompletionUnknown,
            Damaged { .. } => SqlState::DataCorrupted,
            NewerFormat { .. } | NotExclusive => SqlState::FeatureNotSupported,
            Store(cause) if is_disk_full(cause) => SqlState::DiskFull,
            Store(_) | Unreadable { .. } | NoStore | NotABackup(_) => SqlState::IoError,
            Forgotten(_) | Future(_) | NoSnapshot(_) => SqlState::InvalidParameterValue,
        };
        let failure = Self::new(state, error.to_string());
        match error {
            // A store's own error may hold a signature, which its message leaves out.
            Store(source) | Unreadable { source, .. } => {
                failure.caused_by(std::io::Error::other(Store(source).to_string()))
            }
            error => failure.caused_by(error),
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        skein_catalog::Error::from(error).into()
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        DataFusionError::from(error).into()
    }
}

fn is_disk_full(error: &object_store::Error) -> bool {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(is_out_of_space)
}
