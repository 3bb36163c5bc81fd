//! OpenTSDB's import lines: `metric timestamp value key=value …`, with or without a leading `put`.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat};
use skein_base::codec::parse_epoch_milliseconds;
use skein_base::error::{Result, bail, error};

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
    let mut words = utf8(line)?.split_ascii_whitespace().peekable();
    let is_command =
        words.clone().nth(1).is_some_and(|second| parse_epoch_milliseconds(second).is_none());
    words.next_if(|word| *word == "put" && is_command);
    let (Some(metric), Some(time), Some(value)) = (words.next(), words.next(), words.next()) else {
        bail!(
            BadCopyFileFormat,
            "is not \"metric timestamp value key=value …\"; for another format, give --format"
        );
    };
    let instant =
        parse_epoch_milliseconds(time).and_then(DateTime::from_timestamp_millis).ok_or_else(
            || error!(InvalidDatetimeFormat, "\"{time}\" is not Unix seconds or milliseconds"),
        )?;
    let mut tags = BTreeMap::new();
    for pair in words {
        match pair.split_once('=') {
            Some((key, value)) if !key.is_empty() && !value.is_empty() => {
                if tags.insert(key, value).is_some_and(|earlier| earlier != value) {
                    bail!(BadCopyFileFormat, "gives the tag \"{key}\" two values");
                }
            }
            _ => bail!(BadCopyFileFormat, "the tag \"{pair}\" is not key=value"),
        }
    }
    cells.set(0, metric.as_bytes());
    cells.set(1, instant.to_rfc3339_opts(SecondsFormat::Millis, true).as_bytes());
    cells.set(2, value.as_bytes());
    cells.set(3, &serde_json::to_vec(&tags).map_err(std::io::Error::from)?);
    Ok(())
}
