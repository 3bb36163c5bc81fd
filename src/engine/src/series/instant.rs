//! OpenTSDB's ways of writing a time.

use chrono::{NaiveDate, NaiveTime};
use skein_base::codec::Zone;
use skein_functions::series::time::duration;

/// Parses the start or end of a range, as microseconds since the epoch.
pub fn instant(text: &str, now: i64, zone: Zone) -> Option<i64> {
    let number = |digits: &str| digits.parse::<u64>().ok().and_then(|n| i64::try_from(n).ok());
    if let Some(ago) = text.strip_suffix("-ago") {
        return Some(now - duration(ago)?);
    }
    match text.split_once('.') {
        _ if text == "now" => Some(now),
        _ if text.contains('/') => wall_time(text).map(|local| zone.to_utc(local)),
        Some((seconds, fraction)) if seconds.len() <= 10 && fraction.len() == 3 => {
            Some(number(seconds)? * 1_000_000 + number(fraction)? * 1000)
        }
        Some(_) => None,
        None => number(text)?.checked_mul(if text.len() <= 10 { 1_000_000 } else { 1000 }),
    }
}

fn wall_time(text: &str) -> Option<i64> {
    let (date, time) = text.split_once(['-', ' ']).unwrap_or((text, "00:00"));
    let format = if time.matches(':').count() == 2 { "%H:%M:%S" } else { "%H:%M" };
    // `%Y` would take the 10 of 10/03/24 for a year.
    let date =
        NaiveDate::parse_from_str(date, "%Y/%m/%d").ok().filter(|_| date.find('/') == Some(4))?;
    Some(date.and_time(NaiveTime::parse_from_str(time, format).ok()?).and_utc().timestamp_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_time_is_read() {
        let read = |text| instant(text, 7_200_000_000, Zone::parse("Europe/Berlin").unwrap());
        for (text, milliseconds) in [
            ("1700000000", 1_700_000_000_000),
            ("17000000001", 17_000_000_001),
            ("1700000000.250", 1_700_000_000_250),
            ("90m-ago", 1_800_000),
            ("1970/01/02", 82_800_000),
            ("1970/01/01-01:01", 60_000),
            ("1970/01/01 01:01:01", 61_000),
        ] {
            assert_eq!(read(text), Some(milliseconds * 1000), "{text}");
        }
        for text in ["", "1700000000.25", "-5", "0m-ago", "10/03/24", "99999999999999999999"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
