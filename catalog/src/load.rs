//! The inputs that a table has loaded.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// What a table remembers of an input, so as not to load it twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The input's identity. A table has at most one load for each key.
    pub key: String,
    /// The input's name as the user gave it.
    pub source: String,
    pub loaded_at: DateTime<Utc>,
    pub rows: u64,
    /// How many bytes were read, and their digest, which recognise a file that has grown since.
    pub length: u64,
    pub digest: String,
    #[serde(default, skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
}

/// Hashes of parts of an input, by which another input is found to overlap it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// Hashes of the input's prefixes, from short to long.
    pub beginnings: Vec<u64>,
    /// Hashes of a few lines from anywhere in the input.
    pub samples: Vec<u64>,
    /// The digests of the earlier versions that this input has replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// A hash of where a file lay, by which it is recognised once its content has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<u64>,
    /// The id that is stored with the file's rows, if all of them have the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_id: Option<i64>,
    /// Where the file lay, which tells whether the same content elsewhere was moved or copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Whether another known file has since been found at `path`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overwritten: bool,
    /// The ids of other files whose rows this one has too, and therefore left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub borrowed: Vec<i64>,
    /// The id of the file's version before this one, if no flag said whether its rows should stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated: Option<i64>,
    /// For a log's first and last line, hashes of the time and of all the fields from it on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<[(u64, u64); 2]>,
}

impl Marks {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
