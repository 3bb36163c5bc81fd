//! Tells a file's format from its name, its beginning and the table that it is for.

use skein_base::error::Result;

use crate::content::TableContent;
use crate::input::InputFile;
use crate::options::FileFormat;
use crate::read::{is_line_protocol, is_log};

/// The format of a file for a table of this `content`, whose name has `declared` one or none.
pub(super) fn of(
    content: TableContent,
    file: &InputFile,
    declared: Option<FileFormat>,
) -> Result<FileFormat> {
    let takes_logs = matches!(content, TableContent::AccessLog | TableContent::Hits);
    match declared {
        Some(FileFormat::Jsonl) if takes_logs && is_log(&file.head()?) => {
            return Ok(FileFormat::Log);
        }
        Some(declared) => return Ok(declared),
        None if file.is_parquet()? => return Ok(FileFormat::Parquet),
        None => {}
    }
    let head = file.head()?;
    Ok(match (content, head.trim_ascii_start()) {
        (_, [b'P', b'K', 3, 4, ..]) => FileFormat::Xlsx,
        (TableContent::AccessLog, _) => FileFormat::Log,
        (TableContent::Hits, _) if is_log(&head) => FileFormat::Log,
        (_, [b'{', b'"' | b'\n' | b'\r', ..] | [b'[', b'{' | b'\n' | b'\r', ..]) => {
            FileFormat::Jsonl
        }
        (TableContent::Metrics, _) if is_line_protocol(&head) => FileFormat::Influx,
        (TableContent::Metrics, _) => FileFormat::Opentsdb,
        (TableContent::Hits | TableContent::Other, _) => FileFormat::Csv,
    })
}
