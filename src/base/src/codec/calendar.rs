//! Writes dates and times. The extreme values of each type stand for `infinity` and `-infinity`.

use super::Zone;

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// The Julian day of 1970-01-01.
pub(super) const JULIAN_1970: i64 = 2_440_588;

pub(super) fn is_infinite(micros: i64) -> bool {
    micros == i64::MAX || micros == i64::MIN
}

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    match days {
        i32::MAX => out.extend_from_slice(b"infinity"),
        i32::MIN => out.extend_from_slice(b"-infinity"),
        _ => {
            let era = write_day(days.into(), out);
            out.extend_from_slice(era);
        }
    }
}

/// Writes a `timestamp` or, given a zone, a `timestamptz`.
pub(super) fn write_timestamp(micros: i64, zone: Option<Zone>, out: &mut Vec<u8>) {
    if is_infinite(micros) {
        return out.extend_from_slice(if micros < 0 { b"-infinity" } else { b"infinity" });
    }
    let offset = zone.map(|zone| zone.offset_at(micros));
    let local = micros.saturating_add(i64::from(offset.unwrap_or(0)) * SECOND);
    let era = write_day(local.div_euclid(DAY), out);
    out.push(b' ');
    write_time(local.rem_euclid(DAY), out);
    if let Some(offset) = offset {
        write_offset(offset, out);
    }
    out.extend_from_slice(era);
}

/// Writes the magnitude of a time of day or of a duration, whose hours may pass 24.
pub(super) fn write_time(micros: i64, out: &mut Vec<u8>) {
    let seconds = (micros / SECOND).abs();
    write_padded(seconds / 3600, 2, out);
    out.push(b':');
    out.extend_from_slice(&two_digits(seconds / 60 % 60));
    out.push(b':');
    out.extend_from_slice(&two_digits(seconds % 60));
    if micros % SECOND != 0 {
        out.push(b'.');
        write_padded((micros % SECOND).abs(), 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(super) fn write_offset(seconds_east: i32, out: &mut Vec<u8>) {
    out.push(if seconds_east < 0 { b'-' } else { b'+' });
    let seconds = i64::from(seconds_east).abs();
    write_padded(seconds / 3600, 2, out);
    if seconds % 3600 != 0 {
        out.push(b':');
        out.extend_from_slice(&two_digits(seconds / 60 % 60));
    }
    if seconds % 60 != 0 {
        out.push(b':');
        out.extend_from_slice(&two_digits(seconds % 60));
    }
}

/// Writes a date and returns its era suffix, which goes after any time and offset.
fn write_day(days: i64, out: &mut Vec<u8>) -> &'static [u8] {
    let (year, month, day) = civil(days);
    write_padded(if year > 0 { year } else { 1 - year }, 4, out);
    out.push(b'-');
    out.extend_from_slice(&two_digits(month));
    out.push(b'-');
    out.extend_from_slice(&two_digits(day));
    if year > 0 { b"" } else { b" BC" }
}

/// The year, month and day of a date. Unlike chrono's, this conversion is defined for every value
/// that a column can hold. It counts in 400-year cycles whose years begin in March, which puts the
/// leap day last.
fn civil(days_since_1970: i64) -> (i64, i64, i64) {
    const CYCLE: i64 = 146_097;
    let days = days_since_1970 + 719_468;
    let of_cycle = days.rem_euclid(CYCLE);
    let year = (of_cycle - of_cycle / 1460 + of_cycle / 36_524 - of_cycle / (CYCLE - 1)) / 365;
    let of_year = of_cycle - (365 * year + year / 4 - year / 100);
    let month = (5 * of_year + 2) / 153;
    let day = of_year - (153 * month + 2) / 5 + 1;
    (days.div_euclid(CYCLE) * 400 + year + i64::from(month >= 10), (month + 2) % 12 + 1, day)
}

fn two_digits(value: i64) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

fn write_padded(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits.as_bytes());
}
