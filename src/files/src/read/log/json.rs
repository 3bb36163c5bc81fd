//! The logs in JSON of Caddy and Traefik. Their entries about other things than requests are passed over.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use skein_base::error::{Result, error};

use super::{truncated, without_nuls};
use crate::input::InputFile;
use crate::read::blocks::whole_lines;
use crate::read::json::no_object;
use crate::read::{Blocks, FileReader, RowError, TextRowsBuilder, text_schema};

/// Each column, with the places where an entry may have it.
const COLUMNS: [(&str, &[&str]); 13] = [
    ("method", &["/request/method", "/RequestMethod"]),
    ("target", &["/request/uri", "/RequestPath"]),
    ("protocol", &["/request/proto", "/RequestProtocol"]),
    ("ts", &["/ts", "/StartUTC"]),
    (
        "client",
        &["/request/client_ip", "/request/remote_ip", "/request/remote_addr", "/ClientHost"],
    ),
    ("remote_user", &["/user_id", "/ClientUsername"]),
    ("status", &["/status", "/DownstreamStatus"]),
    ("bytes", &["/size", "/DownstreamContentSize"]),
    ("referrer", &["/request/headers/Referer/0", "/request_Referer"]),
    ("user_agent", &["/request/headers/User-Agent/0", "/request_User-Agent"]),
    ("server_name", &["/request/host", "/RequestHost"]),
    ("http_x_forwarded_for", &["/request/headers/X-Forwarded-For/0", "/request_X-Forwarded-For"]),
    ("request_time", &["/duration", "/Duration"]),
];

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    let schema =
        text_schema(&COLUMNS.iter().map(|(name, _)| *name).chain(["request"]).collect_vec());
    reader.each_block(input, blocks, whole_lines, move |block, name| {
        let mut cells = TextRowsBuilder::new(Arc::clone(&schema));
        for (number, line) in block.lines() {
            match request(without_nuls(line)) {
                Ok(None) => {}
                Ok(Some(entry)) => {
                    cells.start_row(number);
                    let values =
                        COLUMNS.map(|(_, places)| text_at(&entry, places).unwrap_or_default());
                    values.iter().enumerate().for_each(|(at, value)| cells.set_text(at, value));
                    cells.set_text(COLUMNS.len(), values[..3].join(" ").trim());
                }
                Err(fault) => {
                    cells.start_row(number);
                    cells.reject(*fault);
                }
            }
        }
        super::finish(cells, name)
    })
}

pub(super) fn is_entry(line: &[u8]) -> bool {
    request(line).is_ok()
}

pub(super) fn is_whole(line: &[u8]) -> bool {
    serde_json::from_slice::<Value>(line).is_ok()
}

/// The entry on a line, if it is about a request.
fn request(line: &[u8]) -> Result<Option<Value>, Box<RowError>> {
    let entry: Value = serde_json::from_str(&String::from_utf8_lossy(line)).map_err(|cause| {
        match cause.is_eof() {
            true => truncated("is cut short"),
            false => Box::new(no_object(cause).into()),
        }
    })?;
    let logger = entry["logger"].as_str();
    if logger.is_none_or(|name| name.starts_with("http.log.access"))
        && text_at(&entry, COLUMNS[0].1).is_some()
    {
        Ok(Some(entry))
    } else if entry["level"].is_string() && entry["msg"].is_string() {
        Ok(None)
    } else {
        let advice =
            "paste the server's format into --log-format, or load its keys with --format jsonl";
        Err(Box::new(
            error!(BadCopyFileFormat, "is JSON, but not as Caddy or Traefik log it; {advice}")
                .into(),
        ))
    }
}

fn text_at(entry: &Value, places: &[&str]) -> Option<String> {
    let (place, value) = places.iter().find_map(|place| Some((*place, entry.pointer(place)?)))?;
    match (place, value) {
        ("/Duration", nanoseconds) => Some((nanoseconds.as_f64()? / 1e9).to_string()),
        ("/request/remote_addr", address) => {
            Some(address.as_str()?.parse::<SocketAddr>().ok()?.ip().to_string())
        }
        (_, Value::String(text)) => Some(text.clone()).filter(|text| text != "-"),
        (_, Value::Number(number)) => Some(number.to_string()),
        _ => None,
    }
}
