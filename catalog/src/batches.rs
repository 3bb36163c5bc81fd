//! The names of the batches that a table has taken lately, so that a retry is known for one.

use std::sync::Arc;

use imbl::{OrdSet, Vector};

/// Part of the format: every process must forget a name at the same record.
const REMEMBERED: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Batches {
    pub(crate) oldest_first: Vector<Arc<str>>,
    names: OrdSet<Arc<str>>,
}

impl Batches {
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub(crate) fn add(&mut self, name: Arc<str>) {
        if self.names.insert(name.clone()).is_none() {
            self.oldest_first.push_back(name);
        }
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.names.remove(&oldest);
        }
    }
}
