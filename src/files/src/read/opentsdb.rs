//! OpenTSDB's import lines: `metric timestamp value key=value …`, with or without a leading `put`.

use std::io::Read;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat};
use skein_base::codec::OpenTsdbLine;
use skein_base::error::{Result, bail};

use super::blocks::whole_lines;
use super::cells::utf8;
use super::{Blocks, FileReader, TextRowsBuilder, text_schema};
use crate::input::InputFile;

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    let schema = text_schema(&["metric", "ts", "value", "tags"]);
    reader.each_block(input, blocks, whole_lines, move |block, name| {
        let mut cells = TextRowsBuilder::new(Arc::clone(&schema));
        for (line, text) in block.lines() {
            cells.start_row(line);
            if let Err(error) = add_point(text, &mut cells) {
                cells.reject(error);
            }
        }
        cells.finish(name)
    })
}

fn add_point(line: &[u8], cells: &mut TextRowsBuilder) -> Result<()> {
    let Some(OpenTsdbLine { metric, milliseconds, value, tags }) =
        OpenTsdbLine::parse(utf8(line)?)?
    else {
        bail!(
            BadCopyFileFormat,
            "is not \"metric timestamp value key=value …\"; for another format, give --format"
        );
    };
    // Thirteen digits of milliseconds are all on the calendar.
    let instant = DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
    cells.set(0, metric.as_bytes());
    cells.set(1, instant.to_rfc3339_opts(SecondsFormat::Millis, true).as_bytes());
    cells.set(2, value.as_bytes());
    cells.set(3, &serde_json::to_vec(&tags).map_err(std::io::Error::from)?);
    Ok(())
}
