//! Telling a put that was refused from one that may have landed.
//!
//! A client repeats a request by itself and reports only the last failure. A refusal there proves
//! nothing if an earlier attempt timed out.

use std::sync::Arc;

use parking_lot::Mutex;

/// A put option, in which a store's HTTP client notes how each attempt ended.
#[derive(Clone, Debug, Default)]
pub struct PutAttempts(Arc<Mutex<Option<bool>>>);

impl PutAttempts {
    /// `is_refused` means that the attempt is certain to have stored nothing.
    pub fn record(&self, is_refused: bool) {
        let mut all_refused = self.0.lock();
        *all_refused = Some(all_refused.unwrap_or(true) && is_refused);
    }

    /// False also if the store notes nothing.
    pub(crate) fn were_all_refused(&self) -> bool {
        *self.0.lock() == Some(true)
    }
}
