//! Web server access logs. Every kind gives the columns of `access_log`, and further ones under nginx's
//! names. Unless a format is given, a log's first line tells its kind.

mod escape;
mod formatted;
mod json;
mod w3c;

use std::io::Read;
use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;
use skein_base::error::{Result, error};

pub use formatted::time_and_rest;
pub use w3c::FIELDS as W3C_FIELDS;

use super::{Blocks, FileReader, FileRows, RowError, Severity, TextRowsBuilder};
use crate::ReadOptions;
use crate::input::InputFile;

/// A line such as `#Fields: date time`, with which a W3C log describes itself.
static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^#[A-Za-z-]+: ").expect("the pattern is valid"));

enum Kind {
    Formatted,
    Json,
    W3c,
}

impl Kind {
    fn of(first: &[u8], options: &ReadOptions) -> Self {
        match without_nuls(first).trim_ascii_start() {
            _ if options.log_format.is_some() => Self::Formatted,
            [b'{', ..] => Self::Json,
            first if first.starts_with(W3C_FIELDS) => Self::W3c,
            _ => Self::Formatted,
        }
    }
}

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    match Kind::of(first_line(blocks.head()), reader.options) {
        Kind::Formatted => formatted::read(blocks, reader, input),
        Kind::Json => json::read(blocks, reader, input),
        Kind::W3c => w3c::read(blocks, reader, input),
    }
}

/// Whether the text that begins with `head` is a log of a usual kind.
pub(crate) fn is_log(head: &[u8]) -> bool {
    let first = first_line(head);
    json::is_entry(first)
        || first.starts_with(W3C_FIELDS)
        || formatted::TIME_AND_REQUEST.is_match(first)
}

/// How complete a log's last line is, when no line end follows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLine {
    Whole,
    /// The line loads, but no terminator shows that its last field is complete.
    Unsure,
    Truncated,
}

impl LastLine {
    /// Judges the `last` line of a log by its `first`, or by the last that starts with [`W3C_FIELDS`].
    pub fn of(last: &[u8], first: &[u8], options: &ReadOptions) -> Self {
        let last = last.trim_ascii_end();
        match Kind::of(first, options) {
            Kind::Formatted => formatted::judge(last, first, options),
            Kind::Json if json::is_whole(last) => Self::Whole,
            Kind::W3c if w3c::has_every_field(last, first) => Self::Unsure,
            Kind::Json | Kind::W3c => Self::Truncated,
        }
    }
}

/// The line that names a W3C log's fields, or else the first.
fn first_line(text: &[u8]) -> &[u8] {
    let mut lines = text.trim_ascii_start().split(|byte| *byte == b'\n');
    let mut directives = lines.clone().take_while(|line| line.starts_with(b"#"));
    directives.find(|line| line.starts_with(W3C_FIELDS)).or(lines.next()).unwrap_or_default()
}

/// A log that is truncated while its server writes on begins with NULs.
fn without_nuls(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| **byte == 0).count()..]
}

fn truncated(what: &str) -> Box<RowError> {
    Box::new(RowError {
        severity: Severity::Truncated,
        ..error!(BadCopyFileFormat, "{what}").into()
    })
}

fn finish(cells: TextRowsBuilder, file: Arc<str>) -> Result<FileRows> {
    Ok(FileRows { is_log: true, ..cells.finish(file)? })
}
