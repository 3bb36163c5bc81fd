//! What the planner must know of a cluster, to shape fragments that its workers can share.

use serde::{Deserialize, Serialize};

/// Reading fewer rows than this takes less time than asking a worker does.
const MIN_ROWS_TO_SEND: usize = 1_000_000;

/// The values of `skein.distribute` that use workers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// Sends only what reads many rows. The front end does the work itself if no worker can.
    Auto,
    /// Sends every read of a table, and fails if no worker answers. A worker then reads only its
    /// own segments, so no fragment joins or is divided by key.
    Always,
}

impl Mode {
    /// Whether reading so many rows is for the workers.
    pub(crate) fn sends(self, rows: usize) -> bool {
        self == Self::Always || rows >= MIN_ROWS_TO_SEND
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Distribution {
    pub mode: Mode,
    /// The lowest of the workers' memory limits.
    pub memory_limit: usize,
}
