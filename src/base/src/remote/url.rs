//! The URLs of remote stores.
//!
//! A path is taken literally, as `aws s3` and `hdfs dfs` take it: nothing is percent-decoded or
//! resolved, so two URLs are compared segment by segment. A URL that is refused may hold a secret,
//! so no error here quotes it.

use std::fmt;

use object_store::path::Path;
use percent_encoding::percent_decode_str;

use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    S3,
    Azure,
    Google,
    Hdfs,
}

#[derive(Clone, Debug)]
pub struct RemoteUrl {
    pub(super) service: Service,
    /// A bucket, a container, `CONTAINER@ACCOUNT.dfs.core.windows.net`, or a NameNode.
    authority: String,
    pub path: Path,
}

impl RemoteUrl {
    /// `None` if `text` has no scheme, and so is a local path.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some((scheme, rest)) = split_scheme(text) else { return Ok(None) };
        let (service, form) = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => (Service::S3, "s3://BUCKET/PATH"),
            "az" | "abfs" | "abfss" => (Service::Azure, "az://CONTAINER/PATH"),
            "gs" => (Service::Google, "gs://BUCKET/PATH"),
            "hdfs" => (Service::Hdfs, "hdfs://HOST:PORT/PATH"),
            _ => bail!(
                FeatureNotSupported,
                "{scheme}:// is not supported; a URL begins with s3://, az://, gs:// or hdfs://"
            ),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if !service.takes(authority) || has_signature(path) {
            bail!(
                InvalidParameterValue,
                "the URL is not of the form {form}; credentials belong in environment variables"
            );
        }
        match Path::parse(path) {
            Ok(parsed) if !path.starts_with('/') && !may_lead_up(path) => {
                Ok(Some(Self { service, authority: authority.into(), path: parsed }))
            }
            _ => bail!(
                InvalidParameterValue,
                "a URL's path cannot have \".\", \"..\", \"//\" or a control character"
            ),
        }
    }

    pub fn is_url(text: &str) -> bool {
        split_scheme(text).is_some()
    }

    /// The URL of the bucket or file system.
    pub fn root(&self) -> String {
        let scheme = match self.service {
            Service::S3 => "s3",
            Service::Azure if self.authority.contains('@') => "abfss",
            Service::Azure => "az",
            Service::Google => "gs",
            Service::Hdfs => "hdfs",
        };
        format!("{scheme}://{}", self.authority)
    }

    /// Whether this lies in a bucket, which has no real folders and shows no unfinished file.
    pub fn is_bucket(&self) -> bool {
        self.service != Service::Hdfs
    }

    /// Another path in the same bucket or file system.
    pub fn with_path(&self, path: Path) -> Self {
        Self { service: self.service, authority: self.authority.clone(), path }
    }

    /// Whether this is `outer` or lies below it.
    pub fn is_within(&self, outer: &Self) -> bool {
        (self.service, &self.authority) == (outer.service, &outer.authority)
            && self.path.prefix_matches(&outer.path)
    }
}

impl fmt::Display for RemoteUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.root(), self.path)
    }
}

impl Service {
    fn takes(self, authority: &str) -> bool {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let is_label = |name: &str| is_name(name) && !name.contains('.');
        match (self, authority.split_once('@'), authority.split_once(':')) {
            (Self::Azure, Some((container, host)), _) => {
                let account = host.strip_suffix(".dfs.core.windows.net");
                is_label(container) && account.is_some_and(is_label)
            }
            (Self::Azure, None, _) => is_label(authority),
            (Self::Hdfs, _, Some((host, port))) => is_name(host) && port.parse::<u16>().is_ok(),
            // Hadoop's configuration then names the file system.
            (Self::Hdfs, ..) if authority.is_empty() => true,
            _ => is_name(authority),
        }
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let is_scheme =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
    text.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// Whether the URL is a signed one. Any other `?` is a wildcard.
fn has_signature(path: &str) -> bool {
    let query = path.split_once('?').map_or(String::new(), |(_, query)| query.to_lowercase());
    query.contains("sig=") || query.contains("signature=")
}

/// Whether a server or proxy that decodes the path again, or takes `\` for `/`, would find a `..`.
fn may_lead_up(path: &str) -> bool {
    percent_decode_str(path).decode_utf8_lossy().split(['/', '\\']).any(|part| part.trim() == "..")
}

#[cfg(test)]
mod tests {
    use super::RemoteUrl;

    fn url(text: &str) -> RemoteUrl {
        RemoteUrl::parse(text).unwrap().unwrap()
    }

    #[test]
    fn a_url_has_one_spelling() {
        for (written, shown) in [
            ("S3A://b/a b/%2F/", "s3://b/a b/%2F"),
            ("gs://b", "gs://b/"),
            ("abfs://c/x?.csv", "az://c/x?.csv"),
            ("az://c@a.dfs.core.windows.net/x", "abfss://c@a.dfs.core.windows.net/x"),
            ("hdfs://nn:8020/x", "hdfs://nn:8020/x"),
            ("hdfs:///x", "hdfs:///x"),
        ] {
            assert_eq!(url(written).to_string(), shown);
        }
        assert!(RemoteUrl::parse("logs/s3://b").unwrap().is_none());
    }

    #[test]
    fn a_refused_url_is_not_quoted() {
        for text in [
            "s3://key:hidden@b/x",
            "s3://key:hidden/more@b/x",
            "hdfs://user:hidden@nn:8020/x",
            "hdfs://nn:99999/hidden",
            "az://c/x?sv=1&sig=hidden",
            "az://c@hidden.example/x",
            "https://b/x?sig=hidden",
            "s3:///hidden",
            "s3://../hidden",
            "s3://b//hidden",
            "s3://b/a/../hidden",
            "s3://b/a/%2e%2E/hidden",
            "s3://b/a/..%2fhidden",
            "az://c/a/..\\hidden",
            "gs://b/a\n/hidden",
        ] {
            assert!(!RemoteUrl::parse(text).unwrap_err().message.contains("hidden"), "{text}");
        }
    }

    #[test]
    fn a_prefix_is_whole_segments_of_one_bucket() {
        let outer = url("s3://b/feeds");
        assert!(url("s3://b/feeds/x").is_within(&outer) && outer.is_within(&url("s3://b")));
        for other in ["s3://b/feeds2/x", "s3://b/feeds%2Fx", "s3://b2/feeds/x", "gs://b/feeds/x"] {
            assert!(!url(other).is_within(&outer), "{other}");
        }
    }
}
