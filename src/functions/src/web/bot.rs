//! Whether a user agent is a program that acts on its own.
//!
//! Crawlerdex, as the `iscrawl` crate bundles it, lists the known ones. Most others say what they
//! are. The crate's own `is_crawler` is not used: it takes every app for a crawler, and caches its
//! answers by the address of the text.

use std::sync::LazyLock;

use regex::Regex;

/// Robots that give their trade or an address to complain to, HTTP libraries and health checks.
static SAYS_SO: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ix-u)
        bot\b | bot[_\d] | crawl | spider | scrap(er|y) | archiver | fetcher | monitor | \bfeed
        | preview | headless | \brss | https?:// | \w@[\w-]+\.[a-z]
        | ^(curl|wget|python|java|go-http|libwww|ruby|php|node|undici|postman|apache-http)
        | health[-_\s]?(check|probe) | \bprobe\b | \buptime | load[-_\s]?balancer
        | analy[sz]er | checker | screenshot | botocore | ^(envoy/hc|prometheus|gatus|alwayson)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What a robot says that reads pages itself, and no HTTP library does.
static READS_PAGES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)^mozilla|bot\b|bot[_\d]|crawl|spider|scrap|preview|headless|\+https?://")
        .expect("the pattern is valid")
});

/// The model of a phone, and the details that Facebook's apps add. Any word may turn up in them.
static DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"Android [0-9.]+;( [a-z]{2}[-_][A-Za-z]{2};)? [^;)]*|\[FB[^\]]*|(?i)cubot";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Entries of the list that are, or are added to, programs which people read with.
const READERS: [&str; 19] = [
    "Airmail",
    "Canary%20Mail",
    "FDM ",
    "LieBaoFast",
    "MacOutlook/",
    "Mail/",
    "Microsoft Office",
    "Microsoft Outlook",
    "Notion/",
    "Outlook-Express",
    "Outlook-iOS",
    "PeoplePal",
    "Pinterest/",
    "Polymail",
    "QQDownload",
    "Slack_SSB",
    "VLC",
    "Zoom.Mac",
    "ownCloud",
];

/// A name that is no longer than this may be part of another word by chance.
const SHORT_NAME_BYTES: usize = 6;

/// Whether an agent is an SDK or an HTTP library, which passes on what others have done.
pub fn is_client_library(agent: &str) -> bool {
    !READS_PAGES.is_match(agent) && (agent.contains("analytics") || is_bot(agent))
}

pub fn is_bot(agent: &str) -> bool {
    let agent = DEVICE.replace_all(agent, "");
    SAYS_SO.is_match(&agent) || is_listed(&agent)
}

fn is_listed(mut agent: &str) -> bool {
    while let Some(entry) = iscrawl::crawler_info(agent) {
        // An entry is a regular expression, but nearly always a plain name.
        let name = entry.pattern.split('[').next().unwrap_or_default().replace('\\', "");
        let found = agent.split_once(&name).filter(|_| !name.is_empty());
        let Some((before, after)) = found else { return true };
        let is_in_a_word = before.ends_with(char::is_alphanumeric)
            || name.ends_with(char::is_alphabetic) && after.starts_with(char::is_alphabetic);
        let is_by_chance = is_in_a_word && name.len() <= SHORT_NAME_BYTES;
        if !is_by_chance && !READERS.contains(&name.as_str()) {
            return true;
        }
        agent = after;
    }
    false
}
