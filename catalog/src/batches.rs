//! The names of the batches that a table has taken lately, so that a retried batch is recognised.

use std::sync::Arc;

use imbl::{OrdSet, Vector};

/// How many names a table remembers. This is part of the format: every process must forget a name
/// at the same record.
const MAX_BATCH_NAMES: usize = 100_000;

/// A batch's name, and the version that stored it.
pub(crate) type Batch = (Arc<str>, u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct BatchNames {
    pub(crate) oldest_first: Vector<Batch>,
    names: OrdSet<Arc<str>>,
}

impl BatchNames {
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub(crate) fn add(&mut self, name: Arc<str>, version: u64) {
        if self.names.insert(name.clone()).is_none() {
            self.oldest_first.push_back((name, version));
        }
        if self.oldest_first.len() > MAX_BATCH_NAMES
            && let Some((oldest, _)) = self.oldest_first.pop_front()
        {
            self.names.remove(&oldest);
        }
    }
}
