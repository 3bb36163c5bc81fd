//! The version that all nodes must agree on, since one computes the states that another merges.

use crate::splice::state_store::state_version;

pub(super) fn version() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), state_version())
}

/// What a worker answers to a health check, in the one field that the protocol has.
pub(super) fn greeting(memory_limit: usize) -> String {
    format!("{} with {memory_limit} bytes", version())
}

/// The memory limit in a greeting, if that is of this version.
pub(super) fn memory_limit(greeting: &str) -> Option<usize> {
    greeting.strip_prefix(&version())?.strip_prefix(" with ")?.strip_suffix(" bytes")?.parse().ok()
}
