//! The options for reading files. Each decides something that a file leaves open.

use std::path::Path;

use chrono::FixedOffset;
use clap::ValueEnum;
use encoding_rs::Encoding;
use itertools::Itertools;
use skein_base::codec::{Zone, parse_bool, parse_integer};
use skein_base::error::{bail, error};

use super::compression::unpacked_name;
use super::log_format::LogFormat;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "reading")]
pub struct ReadOptions {
    /// The format of the files, where their names do not tell
    #[arg(long, env = "SKEIN_FORMAT", ignore_case = true)]
    pub format: Option<FileFormat>,

    /// An Apache LogFormat or nginx log_format string [default: found from the first lines]
    #[arg(long, env = "SKEIN_LOG_FORMAT", value_name = "STRING", value_parser = LogFormat::parse)]
    pub log_format: Option<LogFormat>,

    /// The encoding of text files, such as ISO-8859-1 or Shift_JIS [default: UTF-8]
    #[arg(long, env = "SKEIN_ENCODING", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,

    /// The zone of times that name none
    #[arg(long, env = "SKEIN_TIME_ZONE", value_name = "ZONE", default_value = "UTC")]
    #[arg(allow_hyphen_values = true, value_parser = zone)]
    pub time_zone: Zone,

    /// The character between fields, or "tab" [default: found from the first lines]
    #[arg(long, env = "SKEIN_SEPARATOR", value_name = "CHAR", value_parser = separator)]
    pub separator: Option<u8>,

    /// Whether double quotes enclose fields or are text [default: they enclose, or in TSV are found out]
    #[arg(long, env = "SKEIN_QUOTES", value_name = "ROLE", ignore_case = true)]
    pub quotes: Option<Quotes>,

    /// The line that names the columns, or 0 for none. Every line below it is then data, a totals row too
    #[arg(long, env = "SKEIN_HEADER_LINE", value_name = "LINE")]
    pub(crate) header_line: Option<u64>,

    /// The sheet of a workbook [default: the first that has cells]
    #[arg(long, env = "SKEIN_SHEET", value_name = "NAME")]
    pub(crate) sheet: Option<String>,

    /// How to read dates such as 01/02/2024
    #[arg(long, env = "SKEIN_DATE_ORDER", value_name = "ORDER", ignore_case = true)]
    pub(crate) date_order: Option<DateOrder>,

    /// How to read numbers such as 1,234
    #[arg(long, env = "SKEIN_DECIMAL_MARK", value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,

    /// Whether to drop the apostrophe with which skein's own CSV escapes a formula
    #[arg(long, env = "SKEIN_ESCAPE_FORMULAS", value_name = "BOOL", default_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) escape_formulas: bool,

    /// Loads the good rows and lists the bad ones, instead of stopping at the first
    #[arg(long, env = "SKEIN_SKIP_BAD_ROWS", value_parser = clap::builder::BoolishValueParser::new())]
    pub skip_bad_rows: bool,
}

impl ReadOptions {
    pub fn new(time_zone: Zone) -> Self {
        Self {
            format: None,
            log_format: None,
            encoding: None,
            time_zone,
            separator: None,
            quotes: None,
            header_line: None,
            sheet: None,
            date_order: None,
            decimal_mark: None,
            escape_formulas: true,
            skip_bad_rows: false,
        }
    }

    /// Sets an option by its name in `read_file`.
    pub fn set(&mut self, name: &str, value: &str) -> skein_base::error::Result<()> {
        let invalid = |why: &str| error!(InvalidParameterValue, "{name} => '{value}': {why}");
        let unlisted = |why: String| invalid(&why);
        match name {
            "format" => self.format = Some(one_of(value).map_err(unlisted)?),
            "log_format" => self.log_format = Some(LogFormat::parse(value).map_err(unlisted)?),
            "encoding" => self.encoding = Some(encoding(value).map_err(invalid)?),
            "time_zone" => self.time_zone = zone(value).map_err(invalid)?,
            "separator" => self.separator = Some(separator(value).map_err(invalid)?),
            "quotes" => self.quotes = Some(one_of(value).map_err(unlisted)?),
            "header_line" => self.header_line = Some(parse_integer::<u32>(value)?.into()),
            "sheet" => self.sheet = Some(value.into()),
            "date_order" => self.date_order = Some(one_of(value).map_err(unlisted)?),
            "decimal_mark" => self.decimal_mark = Some(one_of(value).map_err(unlisted)?),
            "escape_formulas" => self.escape_formulas = parse_bool(value)?,
            "skip_bad_rows" => self.skip_bad_rows = parse_bool(value)?,
            _ => bail!(UndefinedFunction, "read_file has no option \"{name}\""),
        }
        Ok(())
    }

    /// Whether the first line of CSV or TSV is no row.
    pub fn has_header(&self) -> bool {
        self.header_line != Some(0)
    }

    /// The format that the user gave, or implied by giving a log format.
    pub fn asked_format(&self) -> Option<FileFormat> {
        self.format.or(self.log_format.as_ref().map(|_| FileFormat::Log))
    }
}

fn one_of<T: ValueEnum>(value: &str) -> Result<T, String> {
    T::from_str(value, true).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        format!("expected one of {}", known.map(|name| name.get_name().to_owned()).join(", "))
    })
}

/// The formats, in order of precedence for a folder that holds several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum FileFormat {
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
    Influx,
    Xlsx,
}

impl FileFormat {
    /// Whether a file is lines of text.
    pub fn is_text(self) -> bool {
        !matches!(self, Self::Parquet | Self::Xlsx)
    }

    /// The format that a file's name declares, looking past a compressor's and a log's rotation number.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let name = unpacked_name(&name);
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("parquet" | "pq") => Some(Self::Parquet),
            Some("csv") => Some(Self::Csv),
            Some("tsv" | "tab") => Some(Self::Tsv),
            Some("jsonl" | "ndjson" | "json") => Some(Self::Jsonl),
            Some("lp" | "influx") => Some(Self::Influx),
            Some("xlsx" | "xlsm" | "xls") => Some(Self::Xlsx),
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
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Quotes {
    Enclose,
    Text,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let known = Encoding::for_label_no_replacement(label.replace("latin-", "latin").as_bytes());
    known.ok_or("not a known encoding; try UTF-8, ISO-8859-1, windows-1251, UTF-16LE or Shift_JIS")
}

/// Parses a zone name, or an offset east of UTC. `UTC+2` is refused, since POSIX and most people
/// disagree on its direction.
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
