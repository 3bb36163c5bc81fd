//! Apache's and nginx's format strings, as fields with the text that ends each.
//!
//! Apache's directives are first translated to nginx's variables, so there is one grammar.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const COMMON: &str = r#"%h %l %u %t "%r" %>s %b"#;
const COMBINED: &str = r#"%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i""#;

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
}

impl LogField {
    pub(super) fn is(&self, column: &str) -> bool {
        self.column.as_deref() == Some(column)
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

    /// Parses a format string of either server, or `common`, `combined` or `vhost_combined`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = match text {
            "common" => COMMON.into(),
            "combined" => COMBINED.into(),
            "vhost_combined" => format!("%v:%p {COMBINED}"),
            // Undo the escapes of a string that was copied from a configuration file.
            text => text.replace("\\\"", "\"").replace("\\t", "\t"),
        };
        let text = if VARIABLE.is_match(&text) { text } else { apache_to_nginx(&text) };
        let mut between = VARIABLE.split(text.trim_end());
        let prefix = between.next().unwrap_or_default().into();
        let mut fields: Vec<LogField> = Vec::new();
        for (variable, terminator) in VARIABLE.captures_iter(&text).zip(between) {
            let name = variable.get(1).or(variable.get(2)).map_or("", |name| name.as_str());
            if fields.last().is_some_and(|field| field.terminator.is_empty()) {
                return Err(format!("nothing parts the field {name} from the one before it"));
            }
            let is_new =
                |column: &String| fields.iter().all(|field| field.column.as_ref() != Some(column));
            fields.push(LogField {
                column: column_of(name).filter(is_new),
                terminator: terminator.into(),
            });
        }
        let format = Self { prefix, fields };
        if !format.columns().any(|column| column == "ts") {
            return Err("it has no time: expected %t, $time_local, $time_iso8601 or $msec".into());
        }
        Ok(format)
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|field| field.column.as_deref())
    }
}

fn apache_to_nginx(apache: &str) -> String {
    let apache = apache.replace("%U%q", "${request_uri}");
    let translated = DIRECTIVE.replace_all(&apache, |directive: &Captures| {
        let argument = directive.get(1).map(|name| name.as_str().to_lowercase());
        let argument = argument.map(|name| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let name = match (&directive[2], argument) {
            ("%", _) => return "%".into(),
            ("t", None) => return "[${time_local}]".into(),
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
        "t" => "time_local",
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
