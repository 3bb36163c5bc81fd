//! What a user agent says about its sender.
//!
//! woothee's rules do the parsing. This module adds the browser variants that woothee does not
//! know, and maps its names to skein's.

use woothee::parser::Parser;

const UNKNOWN: &str = "Other";
const FAMILIES: [&str; 6] = ["Chrome", "Safari", "Firefox", "Edge", "Opera", "Internet Explorer"];

/// Browser variants that would otherwise be taken for the browser whose engine they use.
const VARIANTS: [(&str, &str); 8] = [
    ("OPR/", "Opera"),
    ("OPX/", "Opera"),
    ("OPT/", "Opera"),
    ("OPiOS/", "Opera"),
    (" Coast/", "Opera"),
    (" MMS/", "Opera"),
    ("Opera Mini", "Opera"),
    ("Opera Mobi", "Opera"),
];

pub(super) fn browser(agent: &str) -> &'static str {
    if let Some(family) = FAMILIES.iter().find(|name| name.eq_ignore_ascii_case(agent.trim())) {
        return family;
    }
    let parsed = Parser::new().parse(agent).unwrap_or_default();
    if parsed.category == "crawler" {
        return UNKNOWN;
    }
    if let Some((_, family)) = VARIANTS.iter().find(|(token, _)| agent.contains(token)) {
        return family;
    }
    match parsed.name {
        "SamsungBrowser" => "Samsung Internet",
        "Vivaldi" => "Vivaldi",
        "Yandex Browser" => "Yandex Browser",
        "Webview" | "UNKNOWN" | "" if agent.contains("Chrome/") => "Chrome",
        "Safari" if agent.contains("HeadlessChrome") => "Chrome",
        // Android's old built-in browser also identifies itself as Safari.
        "Safari" if parsed.os == "Android" => UNKNOWN,
        "Webview" => "Safari",
        name => FAMILIES.into_iter().find(|family| *family == name).unwrap_or(UNKNOWN),
    }
}

pub(super) fn system(agent: &str) -> &'static str {
    match Parser::new().parse(agent).unwrap_or_default().os {
        "Windows Phone OS" => "Windows Phone",
        name if name.starts_with("Windows") => "Windows",
        "Mac OSX" | "Mac OS Classic" => "macOS",
        "iOS" if agent.contains("x86_64") || agent.contains("i386") => "macOS",
        "iPhone" | "iPad" | "iPod" | "iOS" => "iOS",
        "Android" => "Android",
        "ChromeOS" => "ChromeOS",
        "Linux" => "Linux",
        "BSD" => "BSD",
        _ => UNKNOWN,
    }
}

pub(super) fn device(agent: &str) -> &'static str {
    match system(agent) {
        "iOS" if agent.contains("iPad") => "Tablet",
        // Android's browsers say "Mobile" on phones alone.
        "Android" if !agent.contains("Mobi") => "Tablet",
        "iOS" | "Android" | "Windows Phone" => "Phone",
        UNKNOWN => UNKNOWN,
        _ => "Desktop",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::web::bot::is_bot;

    const WINDOWS: &str = "Mozilla/5.0 (Windows NT 10.0; Win64; x64)";
    const MAC: &str = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7)";
    const ANDROID: &str = "Mozilla/5.0 (Linux; Android 10; K)";
    const IPHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X)";
    const BLINK: &str = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0";
    const WEBKIT: &str = "AppleWebKit/605.1.15 (KHTML, like Gecko)";

    #[test]
    fn current_releases_get_their_family_and_system() {
        let ios = |token| format!("{IPHONE} {WEBKIT} {token} Mobile/15E148 Safari/604.1");
        let gecko =
            |platform| format!("Mozilla/5.0 ({platform}; rv:143.0) Gecko/20100101 Firefox/143.0");
        for (agent, family, os) in [
            (format!("{WINDOWS} {BLINK} Safari/537.36"), "Chrome", "Windows"),
            (format!("{ANDROID} {BLINK} Mobile Safari/537.36"), "Chrome", "Android"),
            (
                format!("Mozilla/5.0 (X11; CrOS x86_64 14541.0.0) {BLINK} Safari/537.36"),
                "Chrome",
                "ChromeOS",
            ),
            (ios("CriOS/140.0.7339.122"), "Chrome", "iOS"),
            (format!("{MAC} {WEBKIT} Version/26.0 Safari/605.1.15"), "Safari", "macOS"),
            (ios("Version/26.0"), "Safari", "iOS"),
            (gecko("X11; Linux x86_64"), "Firefox", "Linux"),
            (gecko("Android 16; Mobile"), "Firefox", "Android"),
            (ios("FxiOS/143.0"), "Firefox", "iOS"),
            (format!("{MAC} {BLINK} Safari/537.36 Edg/140.0.0.0"), "Edge", "macOS"),
            (format!("{ANDROID} {BLINK} Mobile Safari/537.36 EdgA/140.0.0.0"), "Edge", "Android"),
            (ios("Version/18.0 EdgiOS/140.3485.94"), "Edge", "iOS"),
            (format!("{WINDOWS} {BLINK} Safari/537.36 OPR/122.0.0.0"), "Opera", "Windows"),
            (format!("{ANDROID} {BLINK} Mobile Safari/537.36 OPX/3.0"), "Opera", "Android"),
            (ios("Version/18.6 OPT/6.1.0"), "Opera", "iOS"),
            (
                "Mozilla/5.0 (Windows NT 10.0; Trident/7.0; rv:11.0) like Gecko".into(),
                "Internet Explorer",
                "Windows",
            ),
            (
                format!("{ANDROID} SamsungBrowser/28.0 {BLINK} Mobile Safari/537.36"),
                "Samsung Internet",
                "Android",
            ),
        ] {
            assert_eq!(
                (browser(&agent), system(&agent), is_bot(&agent)),
                (family, os, false),
                "{agent}"
            );
        }
    }

    #[test]
    fn a_bare_name_is_its_family() {
        assert_eq!(FAMILIES.map(browser), FAMILIES);
        assert_eq!(["", "-", "Reader/1.0"].map(browser), [UNKNOWN; 3]);
    }

    #[test]
    fn a_crawler_has_no_family() {
        let googlebot =
            format!("{ANDROID} {BLINK} Mobile Safari/537.36 (compatible; Googlebot/2.1)");
        assert_eq!(browser(&googlebot), UNKNOWN);
    }
}
