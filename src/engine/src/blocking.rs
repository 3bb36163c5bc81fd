//! Waiting from code that cannot await, as the binder cannot.

use std::pin::pin;

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

/// The outcome of work that is mostly ready at once, such as finding segments in cached manifests.
pub(crate) fn wait_for<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let ready = work.as_mut().now_or_never();
    ready.unwrap_or_else(|| block_in_place(|| Handle::current().block_on(work)))
}
