//! OpenTSDB's points, as `/api/put`, `put` lines and import files spell them.

use std::collections::BTreeMap;

use crate::error::{Result, bail, error};

/// `metric timestamp value key=value …`, with or without a leading `put`.
pub struct OpenTsdbLine<'a> {
    pub metric: &'a str,
    pub milliseconds: i64,
    pub value: &'a str,
    pub tags: BTreeMap<&'a str, &'a str>,
}

impl<'a> OpenTsdbLine<'a> {
    /// `None` if the line has too few words.
    pub fn parse(line: &'a str) -> Result<Option<Self>> {
        let mut words = line.split_ascii_whitespace().peekable();
        let is_command =
            words.clone().nth(1).is_some_and(|second| parse_epoch_milliseconds(second).is_none());
        words.next_if(|word| *word == "put" && is_command);
        let (Some(metric), Some(time), Some(value)) = (words.next(), words.next(), words.next())
        else {
            return Ok(None);
        };
        let milliseconds = parse_epoch_milliseconds(time).ok_or_else(|| {
            error!(InvalidDatetimeFormat, "\"{time}\" is not Unix seconds or milliseconds")
        })?;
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
        Ok(Some(Self { metric, milliseconds, value, tags }))
    }
}

/// Parses a point's timestamp to milliseconds. Below 2^32 it counts seconds, which may have three
/// decimals, and otherwise milliseconds.
pub fn parse_epoch_milliseconds(text: &str) -> Option<i64> {
    let number =
        |digits: &str| digits.parse::<u64>().ok().filter(|_| digits.len() <= 13).map(|n| n as i64);
    match text.split_once('.') {
        Some((seconds, fraction)) if fraction.len() == 3 => {
            Some(number(seconds).filter(|seconds| *seconds < 1 << 32)? * 1000 + number(fraction)?)
        }
        Some(_) => None,
        None => number(text).map(|time| if time < 1 << 32 { time * 1000 } else { time }),
    }
}
