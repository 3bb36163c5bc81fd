//! The timestamp of an OpenTSDB point, in `/api/put` and in import files.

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
