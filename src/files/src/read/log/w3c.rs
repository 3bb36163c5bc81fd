//! W3C's extended log format, which IIS and CloudFront write. A log names its own fields, and may name
//! others further down. Its times are in UTC.

use std::borrow::Cow;
use std::io::Read;
use std::sync::LazyLock;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use regex::Regex;
use skein_base::error::{Result, bail};

use super::{truncated, without_nuls};
use crate::input::InputFile;
use crate::read::blocks::whole_lines;
use crate::read::{Blocks, FileReader, TextRowsBuilder, text_schema};
use crate::values::identifier;

/// How the line begins that names the fields.
pub const FIELDS: &[u8] = b"#Fields:";

/// The columns that are put together from several fields.
const ASSEMBLED: [&str; 3] = ["ts", "target", "request"];

static SPACED_VALUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"]|"")*"(?: |$)|[^ ]+"#).expect("the pattern is valid"));

pub(super) fn has_every_field(line: &[u8], header: &[u8]) -> bool {
    values(&String::from_utf8_lossy(line)).len() >= names(header).len()
}

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    reader.each_block(input, blocks.with_headers(FIELDS), whole_lines, |block, name| {
        let mut cells = TextRowsBuilder::new(text_schema(&ASSEMBLED));
        let mut header = Header::parse(&block.header, &mut cells)?;
        for (number, line) in block.lines() {
            match without_nuls(line) {
                line if line.starts_with(FIELDS) => {
                    header = Header::parse(line, &mut cells).map_err(|error| error.at(&name))?
                }
                [] | [b'#', ..] => {}
                line => {
                    cells.start_row(number);
                    let added = header.add(&String::from_utf8_lossy(line), &mut cells);
                    added.unwrap_or_else(|error| cells.reject(error));
                }
            }
        }
        super::finish(cells, name)
    })
}

/// Each field's name, with its column if it has one of its own.
struct Header(Vec<(String, Option<usize>)>);

impl Header {
    fn parse(line: &[u8], cells: &mut TextRowsBuilder) -> Result<Self> {
        let mut fields = Vec::<(String, _)>::new();
        for name in names(line) {
            let column = column_of(&name).map(|column| cells.column(&column)).transpose()?;
            let is_new = |at: &usize| {
                *at >= ASSEMBLED.len() && fields.iter().all(|(_, other)| *other != Some(*at))
            };
            fields.push((name, column.filter(is_new)));
        }
        Ok(Self(fields))
    }

    fn add(&self, line: &str, cells: &mut TextRowsBuilder) -> Result<()> {
        let (values, named) = (values(line), self.0.len());
        if named == 0 {
            bail!(
                BadCopyFileFormat,
                "no #Fields line above it names its fields; give --log-format"
            );
        } else if values.len() > named {
            bail!(
                BadCopyFileFormat,
                "#Fields names {named} fields, but this line has {}",
                values.len()
            );
        } else if values.len() < named {
            cells.reject(*truncated("is cut short"));
            return Ok(());
        }
        let fields = || self.0.iter().zip(&values).filter(|(_, value)| **value != "-");
        let get = |wanted: &str| {
            fields().find(|((name, _), _)| name == wanted).map(|(_, value)| &**value)
        };
        let Some((date, time)) = get("date").zip(get("time")) else {
            bail!(BadCopyFileFormat, "lacks the field date or time");
        };
        let target = [get("cs-uri-stem").or(get("cs-uri")), get("cs-uri-query")]
            .into_iter()
            .flatten()
            .join("?");
        // CloudFront, which parts fields with tabs, escapes what is already escaped.
        let target = if line.contains('\t') { target.replace("%25", "%") } else { target };
        let request =
            [get("cs-method"), Some(&target), get("cs-version").or(get("cs-protocol-version"))];
        cells.set_text(0, &format!("{date}T{time}Z"));
        cells.set_text(1, &target);
        cells.set_text(2, request.into_iter().flatten().join(" ").trim());
        for ((name, column), value) in fields() {
            let value = match &**name {
                // Older logs of CloudFront have it escaped twice.
                "cs(user-agent)" if line.contains('\t') => {
                    percent_decode_str(value).decode_utf8_lossy().replace("%20", " ").into()
                }
                "cs(user-agent)" if !value.contains(' ') => value.replace('+', " ").into(),
                _ => Cow::from(&**value),
            };
            column.inspect(|column| cells.set_text(*column, &value));
        }
        Ok(())
    }
}

fn names(header: &[u8]) -> Vec<String> {
    let names = String::from_utf8_lossy(header.strip_prefix(FIELDS).unwrap_or_default());
    names.split_whitespace().map(str::to_lowercase).collect()
}

fn values(line: &str) -> Vec<Cow<'_, str>> {
    if line.contains('\t') {
        return line.split('\t').map(Cow::from).collect();
    }
    let values = SPACED_VALUE.find_iter(line).map(|value| value.as_str().trim_end());
    let unquoted =
        values.map(|value| match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => quoted.replace("\"\"", "\"").into(),
            None => value.into(),
        });
    unquoted.collect()
}

fn column_of(field: &str) -> Option<String> {
    let column = match field {
        "date" | "time" | "cs-uri" | "cs-uri-stem" | "cs-uri-query" => return None,
        "c-ip" => "client",
        "cs-username" => "remote_user",
        "cs-method" => "method",
        "cs-version" | "cs-protocol-version" => "protocol",
        "sc-status" => "status",
        "sc-bytes" => "bytes",
        "cs(referer)" | "cs(referrer)" => "referrer",
        "cs(user-agent)" => "user_agent",
        "cs-host" | "x-host-header" => "server_name",
        "x-forwarded-for" | "cs(x-forwarded-for)" => "http_x_forwarded_for",
        other => return Some(identifier(other)),
    };
    Some(column.into())
}
