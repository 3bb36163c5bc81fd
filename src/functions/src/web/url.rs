//! The parts of a URL as browsers and logs record it: absolute, without its scheme, or a bare path.
//!
//! Recorded URLs are often cut short or unescaped, so they are split, not validated.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use percent_encoding::percent_decode_str;

const ASSETS: &str = "css js mjs map json xml rss atom txt webmanifest wasm swf woff woff2 otf ttf eot png \
    jpg jpeg gif svg ico webp avif bmp mp3 mp4 webm ogg ogv pdf zip gz tgz bz2 xz jar deb rpm exe dmg";

struct Url<'a> {
    scheme: Option<&'a str>,
    authority: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    fn split(url: &'a str) -> Self {
        let (url, _fragment) = cut(url.trim(), '#');
        let (url, query) = cut(url, '?');
        let (start, rest) = url.split_at(url.find('/').unwrap_or(url.len()));
        let (scheme, url) = match (start.strip_suffix(':'), rest.strip_prefix("//")) {
            (Some(scheme), Some(rest)) => (Some(scheme), rest),
            _ => (None, url),
        };
        let (authority, path) = url.split_at(url.find('/').unwrap_or(url.len()));
        Self { scheme, authority, path, query }
    }

    fn host(&self) -> Option<Cow<'a, str>> {
        let address = self.authority.rsplit('@').next()?;
        let host = match address.strip_prefix('[') {
            Some(ipv6) => cut(ipv6, ']').0,
            None => cut(address, ':').0.trim_end_matches('.'),
        };
        // Without a scheme, only a dot tells a host from a word such as "direct".
        let is_host = self.scheme.is_some() || host.contains('.');
        if !is_host || host.is_empty() || host.contains(' ') {
            None
        } else if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            Some(host.to_ascii_lowercase().into())
        } else {
            Some(host.into())
        }
    }
}

fn cut(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

pub fn host(url: &str) -> Option<Cow<'_, str>> {
    Url::split(url).host()
}

/// The registrable domain, by the Public Suffix List. Addresses and apps have none.
pub fn domain(url: &str) -> Option<Cow<'_, str>> {
    let url = Url::split(url);
    let host = url.host()?;
    if url.scheme.is_some_and(|scheme| scheme.ends_with("-app")) || host.parse::<Ipv4Addr>().is_ok()
    {
        return None;
    }
    match host {
        Cow::Borrowed(host) => psl::domain_str(host).map(Cow::Borrowed),
        Cow::Owned(host) => psl::domain_str(&host).map(|domain| domain.to_owned().into()),
    }
}

pub fn path(url: &str) -> &str {
    match Url::split(url).path {
        "" => "/",
        path => path,
    }
}

/// Whether a path ends as that of a style sheet, script, image, font, feed or download does.
pub fn is_asset(path: &str) -> bool {
    let is_listed = |ending: &str| {
        ASSETS.split_ascii_whitespace().any(|asset| asset.eq_ignore_ascii_case(ending))
    };
    path.rsplit_once('.').is_some_and(|(_, ending)| is_listed(ending))
}

/// The parameters of a query that tell a campaign. The others may be private.
pub fn campaign_query(url: &str) -> String {
    let pairs = Url::split(url).query.split('&');
    let kept = pairs.filter(|pair| pair.starts_with("utm_") || pair.starts_with("ref="));
    kept.enumerate().flat_map(|(index, pair)| [if index == 0 { "?" } else { "&" }, pair]).collect()
}

/// The first value of a query parameter, decoded as a form's is.
pub(super) fn parameter(url: &str, name: &str) -> Option<String> {
    let mut pairs = Url::split(url).query.split('&').map(|pair| cut(pair, '='));
    pairs.find(|(key, _)| !key.is_empty() && decode(key) == name).map(|(_, value)| decode(value))
}

/// Decodes form-encoded text. Percent escapes stay as written if they do not decode to valid text.
fn decode(text: &str) -> String {
    let text = text.replace('+', " ");
    match percent_decode_str(&text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => decoded.into_owned(),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domains_are_registrable() {
        for (url, expected) in [
            ("https://news.bbc.co.uk/a?b=http://c.org/", Some("bbc.co.uk")),
            ("HTTP://user:pw@WWW.Google.DE.:8080", Some("google.de")),
            ("t.co/x", Some("t.co")),
            ("https://co.uk/", None),
            ("http://192.0.2.1/", None),
            ("http://[2001:db8::1]/", None),
            ("http://localhost:3000/", None),
            ("android-app://com.google.android.gm/", None),
            ("/index.html", None),
            ("::hash::0", None),
            ("", None),
        ] {
            assert_eq!(domain(url).as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn paths_and_parameters_leave_out_the_rest() {
        assert_eq!(
            ["https://a.org", "/b/c?d#e", "https://a.org/b#c?d"].map(path),
            ["/", "/b/c", "/b"]
        );
        let url = "/s?qq=1&q=red+caf%C3%A9&q=2&flag&old=%E9#top";
        let values = ["q", "flag", "old", "top"].map(|name| parameter(url, name));
        assert_eq!(
            values.each_ref().map(Option::as_deref),
            [Some("red café"), Some(""), Some("%E9"), None]
        );
    }
}
