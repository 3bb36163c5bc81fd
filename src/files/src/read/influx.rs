//! InfluxDB's line protocol, as `influx_inspect export` writes it. A field is the metric
//! `measurement_field`, as it is over HTTP.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines};
use skein_base::error::{Result, error};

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
        for (number, line) in block.lines().filter(|(_, line)| holds_points(line)) {
            match parse(line) {
                Ok((parsed, time)) => add_fields(&parsed, time, number, &mut cells),
                Err(error) => {
                    cells.start_row(number);
                    cells.reject(error);
                }
            }
        }
        cells.finish(name)
    })
}

/// Whether the text that begins with `head` is in the line protocol.
pub(crate) fn is_line_protocol(head: &[u8]) -> bool {
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.find(|line| holds_points(line)).is_some_and(|line| parse(line).is_ok())
}

fn holds_points(line: &[u8]) -> bool {
    !(line.is_empty() || line.starts_with(b"#") || line.starts_with(b"CREATE DATABASE "))
}

fn parse(line: &[u8]) -> Result<(ParsedLine<'_>, i64)> {
    let parsed = parse_lines(utf8(line)?).next().and_then(Result::ok);
    parsed.and_then(|parsed| parsed.timestamp.map(|time| (parsed, time))).ok_or_else(|| {
        error!(BadCopyFileFormat, "is not \"measurement,tag=value field=value timestamp\"")
    })
}

fn add_fields(line: &ParsedLine, time: i64, number: u64, cells: &mut TextRowsBuilder) {
    let tags =
        line.series.tag_set.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
    let tags = serde_json::json!(tags.collect::<BTreeMap<_, _>>()).to_string();
    for (field, value) in &line.field_set {
        cells.start_row(number);
        let value = match value {
            FieldValue::F64(value) => value.to_string(),
            FieldValue::I64(value) => value.to_string(),
            FieldValue::U64(value) => value.to_string(),
            FieldValue::Boolean(value) => u8::from(*value).to_string(),
            FieldValue::String(_) => {
                cells.reject(error!(
                    DatatypeMismatch,
                    "the field {} is text, which no metric holds",
                    field.as_str()
                ));
                continue;
            }
        };
        cells.set_text(0, &format!("{}_{}", line.series.measurement.as_str(), field.as_str()));
        cells.set_text(1, &time.to_string());
        cells.set_text(2, &value);
        cells.set_text(3, &tags);
    }
}
