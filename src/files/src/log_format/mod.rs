//! Apache's and nginx's format strings, as fields with the text that ends each.
//!
//! Apache's directives are first translated to nginx's variables, so there is one grammar.

mod time;

use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

pub(super) use time::LogTime;
use time::{COMMON_PATTERN, TimeField};

/// The variable that stands for one of Apache's `%{...}t` fields.
const APACHE_TIME: &str = "apache_time";

const COMMON: &str = r#"%h %l %u %t "%r" %>s %b"#;
const COMBINED: &str = r#"%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i""#;

/// Combined in nginx's terms, and what follows it in the `main` of nginx's packages and in Traefik's log.
const NGINX_COMBINED: &str = r#"$remote_addr $_ $remote_user [$time_local] "$request" $status $bytes_sent "$http_referer" "$http_user_agent""#;
const EXTENSIONS: [&str; 2] = [
    r#""$http_x_forwarded_for""#,
    r#"$request_count "$router" "$service_url" ${request_time_ms}ms"#,
];

/// A string in a server's configuration.
const QUOTED: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;

static STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(QUOTED).expect("the pattern is valid"));
/// A whole directive of nginx or Apache, or nginx's strings alone.
static CONFIGURATION: LazyLock<Regex> = LazyLock::new(|| {
    let nginx = format!(r"log_format\s+\S+\s+(?:escape=\w+\s+)?(?:(?:{QUOTED})\s*)+;?");
    let pattern = format!(r"^\s*(?:{nginx}|LogFormat\s+(?:{QUOTED})\s*\S*|(?:'[^']*'\s*)+;?)\s*$");
    Regex::new(&pattern).expect("the pattern is valid")
});
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%[<>!,0-9]*(?:\{([^}]*)\})?[<>]?([A-Za-z%])").expect("the pattern is valid")
});
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\{(\w+)\}|(\w+))").expect("the pattern is valid"));

#[derive(Clone, Debug)]
pub struct LogFormat {
    pub(super) prefix: String,
    pub(super) fields: Vec<LogField>,
}

#[derive(Clone, Debug)]
pub(super) struct LogField {
    /// `None` for a field that is not kept.
    pub(super) column: Option<String>,
    /// Empty if the field runs to the end of the line.
    pub(super) terminator: String,
    /// How to read the field as part of a time. `None` also for a usual time that stands alone.
    pub(super) time: Option<TimeField>,
}

impl LogField {
    pub(super) fn is(&self, column: &str) -> bool {
        self.column.as_deref() == Some(column)
    }

    /// Whether a time's pattern tells where the field ends.
    pub(super) fn has_pattern(&self) -> bool {
        self.time.as_ref().is_some_and(TimeField::is_pattern)
    }

    /// Whether `value` is plausible for this field, which catches a line of another format.
    pub(super) fn fits(&self, value: &[u8]) -> bool {
        match self.column.as_deref() {
            Some("status" | "bytes") => value == b"-" || value.iter().all(u8::is_ascii_digit),
            // A user name may hold spaces, and so would swallow any field that the format leaves
            // out.
            Some("remote_user") => !value.starts_with(b"- ") && !value.ends_with(b" -"),
            _ => true,
        }
    }
}

impl LogFormat {
    /// The formats to try when none is given.
    pub(super) fn defaults() -> Vec<Self> {
        [COMBINED, COMMON].into_iter().flat_map(Self::parse).collect()
    }

    /// The usual formats that go on after Combined.
    pub(super) fn extensions() -> Vec<Self> {
        EXTENSIONS
            .iter()
            .flat_map(|more| Self::parse(&format!("{NGINX_COMBINED} {more}")))
            .collect()
    }

    /// Parses a format string of either server, also as it stands in their configuration, or `common`,
    /// `combined` or `vhost_combined`.
    pub fn parse(text: &str) -> Result<Self, String> {
        if !CONFIGURATION.is_match(text) {
            return Self::parse_string(text);
        }
        let strings =
            STRING.find_iter(text).map(|string| &text[string.start() + 1..string.end() - 1]);
        // Quotes that part fields belong to the lines.
        Self::parse_string(&String::from_iter(strings))
            .or_else(|why| if text.starts_with('\'') { Self::parse_string(text) } else { Err(why) })
    }

    fn parse_string(text: &str) -> Result<Self, String> {
        let text = match text {
            "common" => COMMON.into(),
            "combined" => COMBINED.into(),
            "vhost_combined" => format!("%v:%p {COMBINED}"),
            // Undo the escapes of a string that was copied from a configuration file.
            text => text.replace("\\\"", "\"").replace("\\t", "\t"),
        };
        let mut times = Vec::new();
        let text = if VARIABLE.is_match(&text) { text } else { apache_to_nginx(&text, &mut times) };
        let mut between = VARIABLE.split(text.trim_end());
        let prefix = between.next().unwrap_or_default().into();
        let has_pattern = !times.is_empty();
        let (mut fields, mut times, mut ends) = (Vec::<LogField>::new(), times.into_iter(), 0);
        for (variable, terminator) in VARIABLE.captures_iter(&text).zip(between) {
            let name = variable.get(1).or(variable.get(2)).map_or("", |name| name.as_str());
            if fields.last().is_some_and(|field| {
                field.terminator.is_empty() && !(has_pattern && field.has_pattern())
            }) {
                return Err(format!("nothing parts the field {name} from the one before it"));
            }
            let argument = (name == APACHE_TIME).then(|| times.next()).flatten();
            let (column, time) = match argument.as_deref() {
                Some(argument) if let Some(argument) = argument.strip_prefix("end:") => {
                    ends += 1;
                    let number = if ends == 1 { String::new() } else { format!("_{ends}") };
                    (Some(format!("time_end{number}")), Some(TimeField::of_apache(argument)?))
                }
                Some(argument) => (Some("ts".into()), Some(TimeField::of_apache(argument)?)),
                None => (column_of(name), TimeField::of_nginx(name)),
            };
            let is_kept =
                |column: &String| time.is_some() || !fields.iter().any(|field| field.is(column));
            let column = column.filter(is_kept);
            fields.push(LogField { column, terminator: terminator.into(), time });
        }
        let starts = fields.iter().filter(|field| field.is("ts")).count();
        for field in fields.iter_mut().filter(|field| field.time.is_some()) {
            match starts {
                // The end of a request is its time only where the start is not logged.
                0 => field.column = Some("ts".into()),
                1 if !has_pattern => field.time = None,
                _ => {}
            }
        }
        let format = Self { prefix, fields };
        if !format.columns().any(|column| column == "ts") {
            return Err("it has no time: expected %t, $time_local, $time_iso8601 or $msec".into());
        }
        Ok(format)
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|field| field.column.as_deref()).unique()
    }
}

/// Also adds the argument of each `%{...}t` to `times`.
fn apache_to_nginx(apache: &str, times: &mut Vec<String>) -> String {
    let apache = apache.replace("%U%q", "${request_uri}");
    let translated = DIRECTIVE.replace_all(&apache, |directive: &Captures| {
        let argument = directive.get(1).map(|name| name.as_str().to_lowercase());
        let argument = argument.map(|name| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let name = match (&directive[2], argument) {
            ("%", _) => return "%".into(),
            ("t", argument) => {
                let written = directive.get(1).map_or("", |argument| argument.as_str());
                match argument.as_deref() {
                    None | Some("" | "begin") => return "[${time_local}]".into(),
                    Some("end") => {
                        times.push(format!("end:{COMMON_PATTERN}"));
                        return format!("[${{{APACHE_TIME}}}]");
                    }
                    Some(_) => times.push(written.trim_start_matches("begin:").into()),
                }
                APACHE_TIME.into()
            }
            ("i", Some(header)) => format!("http_{header}"),
            ("o", Some(header)) => format!("sent_http_{header}"),
            ("C", Some(cookie)) => format!("cookie_{cookie}"),
            ("T", Some(unit)) => format!("request_time_{unit}"),
            ("e" | "n" | "x", Some(name)) => name,
            (letter, _) => variable_of(letter).into(),
        };
        format!("${{{name}}}")
    });
    translated.into_owned()
}

fn variable_of(directive: &str) -> &'static str {
    match directive {
        "h" | "a" => "remote_addr",
        "u" => "remote_user",
        "r" => "request",
        "m" => "request_method",
        "U" => "uri",
        "q" => "query_string",
        "H" => "server_protocol",
        "s" => "status",
        "b" | "B" | "O" => "bytes_sent",
        "I" => "request_length",
        "v" | "V" => "server_name",
        "A" => "server_addr",
        "p" => "server_port",
        "T" => "request_time",
        "D" => "request_time_us",
        "f" => "request_filename",
        "L" => "request_id",
        "P" => "pid",
        _ => "_",
    }
}

fn column_of(variable: &str) -> Option<String> {
    let column = match variable {
        "_" => return None,
        "remote_addr" => "client",
        "time_local" | "time_iso8601" | "msec" => "ts",
        "request_method" => "method",
        "request_uri" | "uri" => "target",
        "server_protocol" => "protocol",
        "body_bytes_sent" | "bytes_sent" => "bytes",
        "http_referer" | "http_referrer" => "referrer",
        "http_user_agent" => "user_agent",
        other => other,
    };
    Some(column.to_lowercase())
}
