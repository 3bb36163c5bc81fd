//! Time limits for the requests to a bucket.
//!
//! `object_store` gives a request one time limit, body included, which is either too short for a
//! large file or too long to leave time for a retry. Here a request is timed by its progress, and
//! `object_store` repeats one that stalls, a download from where it stopped.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body::{Body, Frame};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, SpawnedReqwestConnector,
};
use skein_catalog::PutAttempts;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep, timeout};

/// How long a read waits for the start of its answer. Each timeout doubles this until an answer is
/// prompt again, so that a store which is merely slow still answers.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOUBLINGS: u32 = 3;

/// How long a write may take, besides the time to send its body at the lowest rate.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_UPLOAD_BYTES_PER_SECOND: u32 = 128 << 10;

/// A download must bring this many bytes in each such time.
const MIN_PROGRESS_BYTES: usize = 64 << 10;
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(10);

/// S3 may take this long to end its answer to a write, while it joins the parts of a large upload.
const WRITE_ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct TimedConnector {
    connector: SpawnedReqwestConnector,
    /// Whether the user has set `object_store`'s own limit, which then applies too.
    has_timeout: bool,
}

impl TimedConnector {
    pub(super) fn new(timeout_variable: &str) -> Self {
        // Connections are shared, so none may live on the threads of heavy queries.
        let connector = SpawnedReqwestConnector::new(Handle::current());
        Self { connector, has_timeout: std::env::var_os(timeout_variable).is_some() }
    }
}

impl HttpConnector for TimedConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options = match self.has_timeout {
            true => options.clone(),
            false => options.clone().with_timeout_disabled(),
        };
        let (client, doublings) = (self.connector.connect(&options)?, AtomicU32::new(0));
        Ok(HttpClient::new(TimedClient { client, doublings }))
    }
}

#[derive(Debug)]
struct TimedClient {
    client: HttpClient,
    /// How often [`READ_TIMEOUT`] is doubled at present.
    doublings: AtomicU32,
}

#[async_trait]
impl HttpService for TimedClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (response, limit) = match request.method().is_safe() {
            true => (self.read(request).await, PROGRESS_TIMEOUT),
            false => (self.write(request).await, WRITE_ANSWER_TIMEOUT),
        };
        Ok(response?.map(|body| TimedBody::wrap(body, limit)))
    }
}

impl TimedClient {
    async fn read(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (doublings, began) = (self.doublings.load(Ordering::Relaxed), Instant::now());
        let limit = READ_TIMEOUT * (1 << doublings);
        let Ok(response) = timeout(limit, self.client.execute(request)).await else {
            self.doublings.fetch_max(MAX_DOUBLINGS.min(doublings + 1), Ordering::Relaxed);
            return Err(timed_out("no answer", limit));
        };
        if began.elapsed() < READ_TIMEOUT {
            self.doublings.store(0, Ordering::Relaxed);
        }
        response
    }

    async fn write(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let attempts = request.extensions().get::<PutAttempts>().cloned();
        let bytes = request.body().content_length() as u64;
        let limit = WRITE_TIMEOUT + Duration::from_secs(bytes) / MIN_UPLOAD_BYTES_PER_SECOND;
        let response = timeout(limit, self.client.execute(request)).await;
        let response = response.unwrap_or_else(|_| Err(timed_out("no answer", limit)));
        if let Some(attempts) = attempts {
            attempts.record(match &response {
                Ok(response) => response.status().is_client_error() && response.status() != 408,
                Err(error) => error.kind() == HttpErrorKind::Connect,
            });
        }
        response
    }
}

/// A body that fails if it comes too slowly.
struct TimedBody {
    body: HttpResponseBody,
    /// The bytes that must come before `deadline`.
    due: usize,
    limit: Duration,
    deadline: Pin<Box<Sleep>>,
}

impl TimedBody {
    fn wrap(body: HttpResponseBody, limit: Duration) -> HttpResponseBody {
        let deadline = Box::pin(sleep(limit));
        HttpResponseBody::new(Self { body, due: MIN_PROGRESS_BYTES, limit, deadline })
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            ready!(self.deadline.as_mut().poll(context));
            return Poll::Ready(Some(Err(timed_out("too little data", self.limit))));
        };
        if let Some(Ok(frame)) = &frame {
            self.due = self.due.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        }
        if self.due == 0 {
            self.due = MIN_PROGRESS_BYTES;
            let deadline = Instant::now() + self.limit;
            self.deadline.as_mut().reset(deadline);
        }
        Poll::Ready(frame)
    }
}

fn timed_out(what: &str, limit: Duration) -> HttpError {
    let message = format!("timed out: the store sent {what} in {} s", limit.as_secs());
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(ErrorKind::TimedOut, message))
}
