//! The client of an S3 bucket.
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
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, SpawnedReqwestConnector,
};
use object_store::{ClientOptions, RetryConfig};
use skein_base::error::{Result, bail};
use skein_catalog::PutAttempts;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tonic::transport::Uri;
use url::Url;

/// No retry begins later than this. `object_store`'s three minutes are too long to keep a client
/// waiting for an error.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRIES: usize = 6;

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

/// A client configured by the `AWS_*` variables.
pub(crate) fn client(bucket: &str) -> Result<AmazonS3> {
    let client = AmazonS3Builder::from_env().with_bucket_name(bucket);
    check_variables(&client)?;
    let endpoint = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|k| client.get_config_value(k));
    let client = match endpoint {
        // An explicit `http://` endpoint allows plain HTTP, as in AWS's own tools.
        Some(endpoint) if endpoint.starts_with("http://") => client.with_allow_http(true),
        _ => client,
    };
    let retry = RetryConfig {
        max_retries: MAX_RETRIES,
        retry_timeout: RETRY_TIMEOUT,
        ..Default::default()
    };
    // Connections are shared, so none may live on the threads of heavy queries.
    let connector = TimedConnector(SpawnedReqwestConnector::new(Handle::current()));
    Ok(client.with_retry(retry).with_http_connector(connector).build()?)
}

#[derive(Debug)]
struct TimedConnector(SpawnedReqwestConnector);

impl HttpConnector for TimedConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options = match std::env::var_os("AWS_TIMEOUT") {
            Some(_) => options.clone(),
            None => options.clone().with_timeout_disabled(),
        };
        let (client, doublings) = (self.0.connect(&options)?, AtomicU32::new(0));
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
        let response = match request.method().is_safe() {
            true => self.read(request).await,
            false => self.write(request).await,
        };
        Ok(response?.map(TimedBody::wrap))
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
    deadline: Pin<Box<Sleep>>,
}

impl TimedBody {
    fn wrap(body: HttpResponseBody) -> HttpResponseBody {
        let deadline = Box::pin(sleep(PROGRESS_TIMEOUT));
        HttpResponseBody::new(Self { body, due: MIN_PROGRESS_BYTES, deadline })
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
            return Poll::Ready(Some(Err(timed_out("too little data", PROGRESS_TIMEOUT))));
        };
        if let Some(Ok(frame)) = &frame {
            self.due = self.due.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        }
        if self.due == 0 {
            self.due = MIN_PROGRESS_BYTES;
            self.deadline.as_mut().reset(Instant::now() + PROGRESS_TIMEOUT);
        }
        Poll::Ready(frame)
    }
}

fn timed_out(what: &str, limit: Duration) -> HttpError {
    let message = format!("timed out: the store sent {what} in {} s", limit.as_secs());
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(ErrorKind::TimedOut, message))
}

/// Refuses values that cannot go into a request, on which `object_store` would panic.
fn check_variables(client: &AmazonS3Builder) -> Result<()> {
    let is_word: fn(&str) -> bool = |text| text.bytes().all(|byte| byte.is_ascii_graphic());
    let is_url = |text: &str| {
        let is_web = ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme));
        is_web && Url::parse(text).is_ok() && text.parse::<Uri>().is_ok()
    };
    let is_region =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let word = (is_word, "has a space, a line break or another character that no key has");
    let url = (is_url as _, "is not of the form http://HOST:PORT or https://HOST");
    let region = (is_region as _, "is not the name of a region");
    for (key, variable, (is_valid, problem)) in [
        (Key::AccessKeyId, "AWS_ACCESS_KEY_ID", word),
        (Key::Token, "AWS_SESSION_TOKEN", word),
        (Key::Region, "AWS_REGION or AWS_DEFAULT_REGION", region),
        (Key::Endpoint, "AWS_ENDPOINT_URL", url),
        (Key::S3Endpoint, "AWS_ENDPOINT_URL_S3", url),
    ] {
        if client.get_config_value(&key).is_some_and(|value| !is_valid(&value)) {
            bail!(InvalidParameterValue, "{variable} {problem}");
        }
    }
    Ok(())
}
