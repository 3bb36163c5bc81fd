//! How reading or changing the catalog fails.

use std::sync::Arc;

use object_store::path::Path;

use crate::record::FORMAT;
use crate::{ObjectName, WriteFailure};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After any of these but `Unknown`, a commit has changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// The commit may or may not have happened, so its files must be kept.
    #[error("the store did not confirm the commit, which may or may not have happened: {0}")]
    Unknown(String),
    #[error("the store's file {path} is damaged: {reason}")]
    Damaged { path: Path, reason: String },
    #[error(
        "the store's file {path} has format version {found}, but this skein reads only up to \
         version {FORMAT}: upgrade skein"
    )]
    NewerFormat { path: Path, found: u32 },
    #[error("the store's file {path} could not be read")]
    Unreadable { path: Path, source: Arc<object_store::Error> },
    #[error(
        "the store lets a file be created twice, so commits could overwrite each other: skein \
         only reads it"
    )]
    NotExclusive,
    #[error("there is no store there")]
    NoStore,
    #[error("a backup's destination must be empty")]
    NotEmpty,
    #[error("{}", store_message(.0))]
    Store(#[source] Arc<object_store::Error>),
}

/// A store error's message, without the wrapping that a failed write needs to pass through
/// `ObjectStore`.
fn store_message(error: &object_store::Error) -> String {
    WriteFailure::within(error).map_or_else(|| error.to_string(), ToString::to_string)
}

impl Error {
    pub(crate) fn damaged(path: &Path, reason: impl Into<String>) -> Self {
        Self::Damaged { path: path.clone(), reason: reason.into() }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Store(Arc::new(error))
    }
}

/// Why a change cannot be made to a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("{0} already exists")]
    Exists(ObjectName),
    #[error("{0} does not exist")]
    Missing(ObjectName),
    /// An object, and one that depends on it.
    #[error("cannot drop or rename {} because {} depends on it", .0.0, .0.1)]
    InUse(Box<(ObjectName, ObjectName)>),
    #[error("{0} was changed by a concurrent transaction")]
    Altered(ObjectName),
    #[error("the table was dropped by a concurrent transaction")]
    TableDropped,
    /// Segments that the change read are gone, or new ones may hold its keys.
    #[error("could not serialize access due to concurrent update")]
    Rows,
    #[error("{0} was loaded by a concurrent transaction")]
    Load(String),
    #[error("the batch was stored by a concurrent transaction")]
    Batch,
    #[error("the transaction stalled for so long that its files were cleaned up")]
    Swept,
}
