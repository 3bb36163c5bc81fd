//! Where a store is: a directory, or a prefix in an S3 bucket.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::SpawnedReqwestConnector;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use skein_base::error::{Error, Result, bail, error};
use skein_catalog::{Error as CatalogError, LocalStore};
use tokio::runtime::Handle;
use tonic::transport::Uri;
use url::Url;

/// `object_store`'s default of three minutes is too long to keep a client waiting for an error.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRIES: usize = 6;

#[derive(Clone)]
pub enum Location {
    Directory(PathBuf),
    S3 { bucket: String, prefix: object_store::path::Path },
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            None => Ok(Self::Directory(text.into())),
            Some(("file", directory)) => Ok(Self::Directory(directory.into())),
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                match object_store::path::Path::parse(prefix) {
                    Ok(prefix) if !bucket.is_empty() && bucket.chars().all(is_plain) => {
                        Ok(Self::S3 { bucket: bucket.into(), prefix })
                    }
                    _ => bail!(InvalidParameterValue, "not of the form s3://BUCKET/PREFIX"),
                }
            }
            Some((scheme, _)) => bail!(
                FeatureNotSupported,
                "a store is a directory or s3://BUCKET/PREFIX; {scheme}:// is not supported"
            ),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::S3 { .. })
    }

    /// Opens the store, and creates its directory if that is missing.
    pub fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let opened: Result<Arc<dyn ObjectStore>> = match self {
            Self::Directory(file) if file.is_file() => {
                Err(error!(InvalidParameterValue, "a store is a directory, and this is a file"))
            }
            Self::Directory(directory) => {
                LocalStore::open(directory).map(|store| Arc::new(store) as _).map_err(Error::from)
            }
            Self::S3 { bucket, prefix } => {
                s3(bucket).map(|bucket| Arc::new(PrefixStore::new(bucket, prefix.clone())) as _)
            }
        };
        opened.map_err(|error| error.at(self))
    }

    /// Fails if the directory is missing, so that a read-only command does not create a mistyped
    /// one.
    pub fn require_existing(&self) -> Result<&Self> {
        match self {
            Self::Directory(directory) if !directory.is_dir() => {
                Err(Error::from(CatalogError::NoStore).at(self))
            }
            _ => Ok(self),
        }
    }

    /// Fails unless the store can be listed. Otherwise a worker would learn of a wrong key or
    /// bucket only from its first task.
    pub async fn require_reachable(&self) -> Result<()> {
        let listed = self.require_existing()?.open()?.list_with_delimiter(None).await;
        listed.map(drop).map_err(|error| Error::from(error).at(self))
    }

    pub fn is_within(&self, outer: &Self) -> bool {
        match (self, outer) {
            (Self::Directory(inner), Self::Directory(outer)) => {
                let inner = std::path::absolute(inner).unwrap_or_default();
                let nearest = inner.ancestors().find_map(|folder| folder.canonicalize().ok());
                let both = nearest.zip(Path::canonicalize(outer).ok());
                both.is_some_and(|(inner, outer)| inner.starts_with(outer))
            }
            (Self::S3 { bucket, prefix }, Self::S3 { bucket: other, prefix: outer }) => {
                bucket == other && prefix.prefix_matches(outer)
            }
            _ => false,
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Directory(directory) => directory.display().fmt(f),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

/// An S3 client configured by the `AWS_*` variables.
fn s3(bucket: &str) -> Result<AmazonS3> {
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
    let connector = SpawnedReqwestConnector::new(Handle::current());
    Ok(client.with_retry(retry).with_http_connector(connector).build()?)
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
