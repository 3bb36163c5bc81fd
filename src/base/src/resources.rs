//! The memory and the threads that one engine or worker owns.

use std::sync::Arc;

use crate::admission::Admission;
use crate::memory::Budget;

#[derive(Clone)]
pub struct Resources {
    pub memory: Arc<Budget>,
    /// `None` unless the process serves several clients.
    pub admission: Option<Arc<Admission>>,
}

impl From<Arc<Budget>> for Resources {
    fn from(memory: Arc<Budget>) -> Self {
        Self { memory, admission: None }
    }
}
