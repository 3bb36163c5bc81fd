//! What a user can say about a load. Each option settles something that a file leaves open.

use std::path::Path;

use chrono::FixedOffset;
use clap::ValueEnum;
use encoding_rs::Encoding;

use super::read::LogFormat;
use crate::format::Zone;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Options {
    /// The format of the files, where their names do not tell
    #[arg(long, env = "SKEIN_FORMAT", ignore_case = true)]
    pub(super) format: Option<Format>,

    /// An Apache LogFormat or nginx log_format string [default: Combined or Common]
    #[arg(long, env = "SKEIN_LOG_FORMAT", value_name = "STRING", value_parser = LogFormat::parse)]
    pub(super) log_format: Option<LogFormat>,

    /// The encoding of text files, such as ISO-8859-1 or Shift_JIS [default: UTF-8]
    #[arg(long, env = "SKEIN_ENCODING", value_parser = encoding)]
    pub(super) encoding: Option<&'static Encoding>,

    /// The zone of times that name none
    #[arg(long, env = "SKEIN_TIME_ZONE", value_name = "ZONE", default_value = "UTC")]
    #[arg(allow_hyphen_values = true, value_parser = zone)]
    pub(super) time_zone: Zone,

    /// The character between fields, or "tab" [default: found from the first lines]
    #[arg(long, env = "SKEIN_SEPARATOR", value_name = "CHAR", value_parser = separator)]
    pub(super) separator: Option<u8>,

    /// The line that names the columns. Every line below it is then data, a totals row too
    #[arg(long, env = "SKEIN_HEADER_LINE", value_name = "LINE")]
    pub(super) header_line: Option<u64>,

    /// How to read dates such as 01/02/2024
    #[arg(long, env = "SKEIN_DATE_ORDER", value_name = "ORDER", ignore_case = true)]
    pub(super) date_order: Option<DateOrder>,

    /// How to read numbers such as 1,234
    #[arg(long, env = "SKEIN_DECIMAL_MARK", value_name = "MARK")]
    pub(super) decimal_mark: Option<DecimalMark>,

    /// Gives every row this value, as in metric=cpu. May be repeated
    #[arg(long, env = "SKEIN_SET", value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub(super) set: Vec<(String, String)>,

    /// Loads the good rows and lists the bad ones, instead of stopping at the first
    #[arg(long, env = "SKEIN_SKIP_BAD_ROWS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) skip_bad_rows: bool,

    /// Loads files even if the table has had them before
    #[arg(long, env = "SKEIN_FORCE", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) force: bool,
}

/// In the order in which they win in a folder that holds several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Format {
    #[value(aliases = ["adobe_feed", "adobe-feed", "feed"])]
    Adobe,
    #[value(aliases = ["access_log", "access-log", "combined", "common"])]
    Log,
    Parquet,
    Csv,
    Tsv,
    Opentsdb,
    #[value(aliases = ["json", "ndjson"])]
    Jsonl,
}

impl Format {
    /// The format that a file's name declares, looking past `.gz` and a log's rotation number.
    pub(super) fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz");
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("parquet" | "pq") => Some(Self::Parquet),
            Some("csv") => Some(Self::Csv),
            Some("tsv" | "tab") => Some(Self::Tsv),
            Some("jsonl" | "ndjson" | "json") => Some(Self::Jsonl),
            Some("tsdb" | "opentsdb") => Some(Self::Opentsdb),
            _ => {
                let unrotated =
                    name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
                let is_log = [".log", "_log", "-log"].iter().any(|end| unrotated.ends_with(end));
                let is_error_log = unrotated
                    .trim_end_matches("log")
                    .trim_end_matches(['.', '_', '-'])
                    .ends_with("error");
                (is_log && !is_error_log).then_some(Self::Log)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub(super) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub(super) enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let known = Encoding::for_label_no_replacement(label.replace("latin-", "latin").as_bytes());
    known.ok_or("not a known encoding; try UTF-8, ISO-8859-1, windows-1251, UTF-16LE or Shift_JIS")
}

/// An offset counts eastwards. In `UTC+2`, POSIX and most people disagree on the direction.
fn zone(name: &str) -> Result<Zone, &'static str> {
    let zone = match name.parse::<FixedOffset>() {
        Ok(offset) => Some(Zone::fixed(offset.local_minus_utc())),
        Err(_) => Zone::parse(name)
            .ok()
            .filter(|_| name.contains('/') || !name.contains(char::is_numeric)),
    };
    zone.ok_or("expected a name such as America/New_York, or an offset such as -05:00")
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character, or \"tab\""),
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (column, value) = text.split_once('=').ok_or("expected COLUMN=VALUE")?;
    Ok((column.into(), value.into()))
}
