//! The clients of buckets, each configured by its cloud's environment variables.
//!
//! A value that cannot go into a request is refused by the name of its variable, since
//! `object_store` would panic on it or quote it.

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey};
use url::Url;

use super::timeouts::TimedConnector;
use super::{MAX_RETRIES, RETRY_TIMEOUT};
use crate::error::{Result, bail, error};

pub(super) fn s3(url: &str) -> Result<AmazonS3> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint, Token};
    let mut client = AmazonS3Builder::from_env().with_url(url);
    let value = |key| client.get_config_value(&key);
    check(value(AccessKeyId), "AWS_ACCESS_KEY_ID", KEY)?;
    check(value(Token), "AWS_SESSION_TOKEN", KEY)?;
    check(value(Region), "AWS_REGION or AWS_DEFAULT_REGION", NAME)?;
    check(value(Endpoint), "AWS_ENDPOINT_URL", ENDPOINT)?;
    check(value(S3Endpoint), "AWS_ENDPOINT_URL_S3", ENDPOINT)?;
    if value(S3Endpoint).or(value(Endpoint)).is_some_and(|endpoint| is_plain_http(&endpoint)) {
        client = client.with_allow_http(true);
    }
    Ok(client
        .with_retry(retry())
        .with_http_connector(TimedConnector::new("AWS_TIMEOUT"))
        .build()?)
}

pub(super) fn azure(url: &str) -> Result<MicrosoftAzure> {
    use AzureConfigKey::{AccessKey, AccountName, Endpoint, Token};
    let mut client = MicrosoftAzureBuilder::from_env().with_url(url);
    let value = |key| client.get_config_value(&key);
    if value(AccountName).is_none() && !url.contains('@') {
        bail!(InvalidParameterValue, "AZURE_STORAGE_ACCOUNT_NAME is not set");
    }
    check(value(AccountName), "AZURE_STORAGE_ACCOUNT_NAME", NAME)?;
    check(value(AccessKey), "AZURE_STORAGE_ACCOUNT_KEY", KEY)?;
    check(value(Token), "AZURE_STORAGE_TOKEN", KEY)?;
    check(value(Endpoint), "AZURE_STORAGE_ENDPOINT", ENDPOINT)?;
    if let Some(endpoint) = value(Endpoint) {
        client = client.with_endpoint(endpoint.trim_end_matches('/').into());
        client = client.with_allow_http(is_plain_http(&endpoint));
    }
    let connector = TimedConnector::new("AZURE_TIMEOUT");
    Ok(client.with_retry(retry()).with_http_connector(connector).build()?)
}

pub(super) fn google(url: &str) -> Result<GoogleCloudStorage> {
    use GoogleConfigKey::{ApplicationCredentials, BaseUrl, ServiceAccount, ServiceAccountKey};
    let client = GoogleCloudStorageBuilder::from_env().with_url(url);
    let value = |key| client.get_config_value(&key);
    check(value(ApplicationCredentials), "GOOGLE_APPLICATION_CREDENTIALS", FILE)?;
    check(value(ServiceAccount), "GOOGLE_SERVICE_ACCOUNT", FILE)?;
    check(value(BaseUrl), "GOOGLE_BASE_URL", ENDPOINT)?;
    let has_inline_key = value(ServiceAccountKey).is_some();
    let connector = TimedConnector::new("GOOGLE_TIMEOUT");
    client.with_retry(retry()).with_http_connector(connector).build().map_err(|cause| {
        match has_inline_key {
            // The parser's error may quote the key.
            true => error!(
                InvalidParameterValue,
                "GOOGLE_SERVICE_ACCOUNT_KEY is not a service account's key as JSON, or is not the \
                 only key"
            ),
            false => cause.into(),
        }
    })
}

fn retry() -> RetryConfig {
    RetryConfig { max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT, ..Default::default() }
}

/// An explicit `http://` endpoint allows plain HTTP, as in the clouds' own tools.
fn is_plain_http(endpoint: &str) -> bool {
    endpoint.starts_with("http://")
}

/// What a value must be, and what to say of one that is not.
type Rule = (fn(&str) -> bool, &'static str);

const KEY: Rule = (
    |text| text.bytes().all(|byte| byte.is_ascii_graphic()),
    "has a space, a line break or another character that no key has",
);
const NAME: Rule = (
    |text| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
    "is not a name",
);
const FILE: Rule = (|text| std::path::Path::new(text).exists(), "is not the path of a file");
const ENDPOINT: Rule = (
    |text| {
        let is_web = is_plain_http(text) || text.starts_with("https://");
        let is_bare = !text.contains(['@', '?', '#']);
        is_web && is_bare && Url::parse(text).is_ok() && text.parse::<http::Uri>().is_ok()
    },
    "is not of the form http://HOST:PORT or https://HOST",
);

fn check(value: Option<String>, variable: &str, (is_valid, problem): Rule) -> Result<()> {
    if value.is_some_and(|value| !is_valid(&value)) {
        bail!(InvalidParameterValue, "{variable} {problem}");
    }
    Ok(())
}
