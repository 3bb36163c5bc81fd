//! How reading or changing the catalog fails.

use std::sync::Arc;

use chrono::NaiveDate;
use object_store::path::Path;

use crate::record::FORMAT;
use crate::{HistoryWindow, Name, ObjectName, TableId, WriteFailure};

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
    #[error("the store's file {path} could not be read: {}", cause_of(.source))]
    Unreadable { path: Path, source: Arc<object_store::Error> },
    #[error(
        "the store lets a file be created twice, so commits could overwrite each other: skein \
         only reads it"
    )]
    NotExclusive,
    #[error("there is no store there")]
    NoStore,
    #[error("a backup's destination must be empty or an earlier backup of the store: {0}")]
    NotABackup(&'static str),
    #[error("the backup has no snapshot of version {0}")]
    NoSnapshot(u64),
    #[error("that moment is no longer kept: the oldest is {0}")]
    Forgotten(HistoryWindow),
    #[error("that moment has not come yet: the latest version is {0}")]
    Future(u64),
    #[error("{}", store_message(.0))]
    Store(#[source] Arc<object_store::Error>),
}

/// What was asked of the store, and why that failed.
fn store_message(error: &object_store::Error) -> String {
    if let Some(failure) = WriteFailure::within(error) {
        return failure.to_string();
    }
    let (request, cause) = (without_secrets(&error.to_string()), cause_of(error));
    if request.contains(&cause) { request } else { format!("{request}: {cause}") }
}

/// The innermost cause of a store's error, which names no path or address of the server's.
pub fn cause_of(error: &object_store::Error) -> String {
    let outermost: &dyn std::error::Error = error;
    let causes = std::iter::successors(Some(outermost), |error| error.source());
    without_secrets(&causes.last().unwrap_or(outermost).to_string())
}

/// Drops the query of a request's URL, where Azure's shared access signature lies.
fn without_secrets(text: &str) -> String {
    let bare = |word: &str| {
        word.split_once('?').filter(|_| word.starts_with("http")).map(|(url, _)| url.to_owned())
    };
    let text = without_xml(text);
    text.split_whitespace()
        .map(|word| bare(word).unwrap_or(word.into()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Keeps only the code and message of a bucket's error, whose rest may quote keys and signatures.
fn without_xml(text: &str) -> String {
    let Some((before, body)) = text.split_once('<') else { return text.into() };
    let element = |name: &str| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let parts = [
        Some(before.trim_end_matches([':', ' ', '\u{feff}'])),
        element("Code"),
        element("Message"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
}

impl Error {
    pub(crate) fn unknown(cause: impl Into<Self>) -> Self {
        Self::Unknown(cause.into().to_string())
    }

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
    #[error("the table is locked by a concurrent transaction")]
    Locked(TableId),
    #[error("nextval: sequence \"{}\" has reached its last value", .0.name)]
    Exhausted(Name),
    /// The view, and the day.
    #[error(
        "{1} has expired and materialized view \"{name}\" keeps its groups, so new rows for it could \
         be counted twice",
        name = .0.name
    )]
    Archived(Name, NaiveDate),
}
