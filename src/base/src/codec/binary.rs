//! The parts of the binary forms that are more than a big-endian number.

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{DAY, is_infinite};
use crate::error::{Error, Result, bail, error};
use crate::types::PgType;

/// Days from Arrow's epoch, 1970, to PostgreSQL's, 2000.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY;

pub(super) const JSONB_VERSION: u8 = 1;

/// The unread part of a value.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    pub(super) fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub(super) fn finish(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}

pub(super) fn malformed() -> Error {
    error!(InvalidBinaryRepresentation, "incorrect binary data format")
}

pub(super) fn exact<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| malformed())
}

fn out_of_range(ty: PgType) -> Error {
    error!(DatetimeFieldOverflow, "{} out of range", ty.name())
}

pub(super) fn read_date(bytes: &[u8]) -> Result<i32> {
    match i32::from_be_bytes(exact(bytes)?) {
        infinite @ (i32::MIN | i32::MAX) => Ok(infinite),
        days => days.checked_add(EPOCH_DAYS).ok_or_else(|| out_of_range(PgType::Date)),
    }
}

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    let days = if days == i32::MAX { days } else { days.saturating_sub(EPOCH_DAYS) };
    out.extend_from_slice(&days.to_be_bytes());
}

pub(super) fn read_time(bytes: &[u8]) -> Result<i64> {
    let micros = i64::from_be_bytes(exact(bytes)?);
    if (0..=DAY).contains(&micros) { Ok(micros) } else { Err(out_of_range(PgType::Time)) }
}

pub(super) fn read_timestamp(bytes: &[u8]) -> Result<i64> {
    match i64::from_be_bytes(exact(bytes)?) {
        micros if is_infinite(micros) => Ok(micros),
        micros => micros.checked_add(EPOCH_MICROS).ok_or_else(|| out_of_range(PgType::Timestamp)),
    }
}

pub(super) fn write_timestamp(micros: i64, out: &mut Vec<u8>) {
    let micros = if micros == i64::MAX { micros } else { micros.saturating_sub(EPOCH_MICROS) };
    out.extend_from_slice(&micros.to_be_bytes());
}

pub(super) fn read_interval(bytes: &[u8]) -> Result<IntervalMonthDayNano> {
    let mut reader = Reader(bytes);
    let nanos = i64::from_be_bytes(reader.take()?).checked_mul(1000);
    let days = i32::from_be_bytes(reader.take()?);
    let months = i32::from_be_bytes(reader.take()?);
    reader.finish()?;
    let nanos = nanos.ok_or_else(|| out_of_range(PgType::Interval))?;
    Ok(IntervalMonthDayNano::new(months, days, nanos))
}

pub(super) fn write_interval(interval: IntervalMonthDayNano, out: &mut Vec<u8>) {
    out.extend_from_slice(&(interval.nanoseconds / 1000).to_be_bytes());
    out.extend_from_slice(&interval.days.to_be_bytes());
    out.extend_from_slice(&interval.months.to_be_bytes());
}

/// The elements of an array of at most one dimension.
pub(super) fn read_array(bytes: &[u8], element: PgType) -> Result<Vec<Option<&[u8]>>> {
    let mut reader = Reader(bytes);
    let dimensions = u32::from_be_bytes(reader.take()?);
    let _has_nulls: [u8; 4] = reader.take()?;
    let oid = u32::from_be_bytes(reader.take()?);
    let same_form = |sent: PgType| sent == element || sent.is_string() && element.is_string();
    if !PgType::from_oid(oid).is_some_and(same_form) {
        bail!(DatatypeMismatch, "binary data has array element type {oid} instead of {element}");
    }
    let count = match dimensions {
        0 => 0,
        1 => (u32::from_be_bytes(reader.take()?), reader.take::<4>()?).0,
        _ => bail!(FeatureNotSupported, "arrays of more than one dimension are not supported"),
    };
    let mut elements = Vec::new();
    for _ in 0..count {
        elements.push(match i32::from_be_bytes(reader.take()?) {
            -1 => None,
            length => Some(reader.0.split_off(..length as usize).ok_or_else(malformed)?),
        });
    }
    reader.finish().map(|()| elements)
}

/// Writes the header that precedes the elements of an array.
pub(super) fn write_array_header(ty: PgType, count: usize, has_nulls: bool, out: &mut Vec<u8>) {
    let element = ty.element().map_or(0, PgType::oid);
    let first_index = u32::from(matches!(ty, PgType::Array(_)));
    let header = [u32::from(count > 0), has_nulls.into(), element, count as u32, first_index];
    let header = if count > 0 { &header[..] } else { &header[..3] };
    out.extend(header.iter().flat_map(|word| word.to_be_bytes()));
}
