//! Requests to remote stores, for code that blocks.
//!
//! Clients are configured by the process's environment, so the process has one for each bucket.
//! They run on threads of their own, which no caller can hold up by waiting.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use object_store::ObjectStore;
use parking_lot::Mutex;
use skein_base::error::{Error, Result, SqlState};
use skein_base::remote::RemoteUrl;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, block_in_place};

type Client = Arc<dyn ObjectStore>;

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    Ok(builder.worker_threads(2).thread_name("skein-remote").enable_all().build()?)
});
static CLIENTS: LazyLock<Mutex<HashMap<String, Client>>> = LazyLock::new(Mutex::default);

fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(Error::clone)
}

pub(super) fn of(url: &RemoteUrl) -> Result<Client> {
    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&url.root()) {
        return Ok(Arc::clone(client));
    }
    let _context = runtime()?.enter();
    Ok(Arc::clone(clients.entry(url.root()).or_insert(url.client()?)))
}

/// A request that is under way.
pub(super) struct Request<T>(JoinHandle<object_store::Result<T>>);

impl<T: Send + 'static> Request<T> {
    pub(super) fn start(
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<Self> {
        Ok(Self(runtime()?.spawn(request)))
    }

    pub(super) fn wait(self) -> Result<T> {
        let runtime = runtime()?;
        block_in_place(|| runtime.block_on(self.0))?.map_err(failure)
    }
}

/// Makes a request and waits for it. A refusal is `InsufficientPrivilege`.
pub(crate) fn wait<T: Send + 'static>(
    request: impl Future<Output = object_store::Result<T>> + Send + 'static,
) -> Result<T> {
    Request::start(request)?.wait()
}

fn failure(cause: object_store::Error) -> Error {
    let is_denied = matches!(cause, object_store::Error::PermissionDenied { .. });
    let error = Error::from(cause);
    // A listing's error has no kind.
    match is_denied || error.message.contains("403 Forbidden") {
        true => Error::new(SqlState::InsufficientPrivilege, error.message),
        false => error,
    }
}
