//! What the options of a `COPY` mean, given the name of its file.

use std::path::Path;

use datafusion::parquet::basic::{Compression, GzipLevel, ZstdLevel};
use skein_base::codec::{Zone, parse_bool};
use skein_base::copy::{CopyFormat, CopyOptions, CopySettings};
use skein_base::error::{Result, bail};

use crate::input::InputFile;
use crate::options::FileFormat;
use crate::{FileAccess, ReadOptions};

/// Extensions of formats that `COPY` does not write, so that a file of such a name would mislead.
const UNSUPPORTED_EXTENSIONS: [&str; 8] =
    [".zip", ".zst", ".bz2", ".xz", ".lz4", ".tar", ".tgz", ".xlsx"];

/// How `COPY FROM` reads its files.
pub enum ImportOptions {
    /// Matches columns by name, as `read_file` does.
    ByName(ReadOptions),
    /// Matches columns by position, as PostgreSQL does.
    ByPosition(CopyOptions),
}

impl ImportOptions {
    pub fn of(
        path: &str,
        mut settings: CopySettings,
        access: &FileAccess,
        zone: Zone,
    ) -> Result<Self> {
        let first = InputFile::matching(path, access)?.swap_remove(0);
        let (asked, named) = (settings.take_word("format"), FileFormat::of(&first.path));
        let (mut options, is_folder) = (ReadOptions::new(zone), first.is_folder()?);
        let is_postgres = matches!(asked.as_deref(), Some("text" | "csv" | "binary"))
            || asked.is_none() && named.is_none() && !is_folder;
        if !is_postgres && let Some(word) = settings.take_word("escape_formulas") {
            options.set("escape_formulas", &word)?;
        }
        match (asked.as_deref(), named) {
            (Some(format @ ("text" | "csv" | "binary")), _) => {
                settings.set_default("format", format)
            }
            (None, Some(FileFormat::Csv)) if !settings.is_empty() => {
                settings.set_default("format", "csv");
                // The user did not ask for a header, so check the first line instead of dropping it
                // unseen.
                settings.set_default("header", "match");
                let (escape_formulas, csv) =
                    (options.escape_formulas, settings.into_options(true)?);
                return Ok(Self::ByPosition(CopyOptions { escape_formulas, ..csv }));
            }
            (None, None) if !is_folder || !settings.is_empty() => {}
            (asked, _) => {
                asked.map(|format| options.set("format", format)).transpose()?;
                let header = settings.take_word("header").map(|word| parse_bool(&word));
                options.header_line = header.transpose()?.map(u64::from);
                for (given, option) in [("delimiter", "separator"), ("quotes", "quotes")] {
                    if let Some(value) = settings.take(given) {
                        options.set(option, &value.concat())?;
                    }
                }
                return settings.reject_remaining().map(|()| Self::ByName(options));
            }
        }
        settings.into_options(true).map(Self::ByPosition)
    }
}

/// How `COPY TO` writes its files.
pub struct ExportOptions {
    pub encoding: ExportEncoding,
    /// The columns whose values name a folder for each file.
    pub(super) partition_by: Vec<String>,
    pub(super) overwrite: bool,
    /// The name of the file in each of those folders.
    pub(super) file_name: String,
}

/// The format of an export's files: Parquet, or one of PostgreSQL's row formats.
pub enum ExportEncoding {
    Parquet(Compression),
    Rows { options: CopyOptions, gzip: bool },
}

impl ExportOptions {
    pub fn of(path: &str, mut settings: CopySettings) -> Result<Self> {
        let name = path.trim_end_matches('/').to_lowercase();
        let unzipped = name.trim_end_matches(".gz");
        if let Some(ending) = UNSUPPORTED_EXTENSIONS.into_iter().find(|end| unzipped.ends_with(end))
        {
            bail!(FeatureNotSupported, "COPY does not write {ending} files; try .csv.gz");
        }
        let partition_by = match settings.take("partition_by") {
            Some(columns) if columns.is_empty() => {
                bail!(SyntaxError, "PARTITION_BY needs a column")
            }
            columns => columns.unwrap_or_default(),
        };
        let overwrite =
            settings.take_word("overwrite").map_or(Ok(false), |word| parse_bool(&word))?;
        let compression = settings.take_word("compression");
        let asked = settings.take_word("format");
        let format = asked.as_deref().unwrap_or(match FileFormat::of(Path::new(&name)) {
            Some(FileFormat::Parquet) => "parquet",
            Some(FileFormat::Csv) => "csv",
            Some(FileFormat::Tsv) => "tsv",
            _ if partition_by.is_empty() => "text",
            _ => "csv",
        });
        let is_named_gzip = unzipped != name;
        let gzip = match (format, compression.as_deref()) {
            ("parquet", _) if is_named_gzip => {
                bail!(InvalidParameterValue, "Parquet compresses itself; leave out the .gz")
            }
            ("parquet", _) => false,
            (_, None) => is_named_gzip,
            (_, Some("gzip")) => true,
            (_, Some("none")) if !is_named_gzip => false,
            (_, Some(other)) => {
                bail!(InvalidParameterValue, "COPY compression {other} does not go with this file")
            }
        };
        let encoding = if format == "parquet" {
            settings.reject_remaining()?;
            ExportEncoding::Parquet(parquet_compression(compression.as_deref())?)
        } else {
            let is_postgres = asked.is_some() && format != "tsv" && partition_by.is_empty();
            if format == "tsv" || format == "csv" && asked.is_none() {
                settings.set_default("escape_formulas", "true");
            }
            ExportEncoding::Rows { options: row_options(format, settings, is_postgres)?, gzip }
        };
        let file_name = format!("data.{format}{}", if gzip { ".gz" } else { "" });
        Ok(Self { encoding, partition_by, overwrite, file_name })
    }
}

fn row_options(format: &str, mut settings: CopySettings, is_postgres: bool) -> Result<CopyOptions> {
    if format == "tsv" {
        settings.set_default("format", "csv");
        settings.set_default("delimiter", "\t");
    }
    settings.set_default("format", format);
    if !is_postgres && matches!(format, "csv" | "tsv") {
        settings.set_default("header", "true");
    }
    let options = settings.into_options(false)?;
    Ok(CopyOptions {
        is_portable_csv: !is_postgres && options.format == CopyFormat::Csv,
        ..options
    })
}

fn parquet_compression(name: Option<&str>) -> Result<Compression> {
    Ok(match name {
        None | Some("zstd") => Compression::ZSTD(ZstdLevel::default()),
        Some("snappy") => Compression::SNAPPY,
        Some("gzip") => Compression::GZIP(GzipLevel::default()),
        Some("none") => Compression::UNCOMPRESSED,
        Some(other) => bail!(InvalidParameterValue, "COPY compression \"{other}\" not recognized"),
    })
}
