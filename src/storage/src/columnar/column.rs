//! A column as distinct values and a code per row.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, NullArray, UInt32Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use skein_base::error::Result;

use super::codes::{Code, Codes, NULL_CODE, with_codes};
use super::positions::Positions;

/// Row `i` holds `values[codes[i]]`, or `values[i]` if there are no codes. Where there are codes,
/// the values are distinct and NULL is one of them like any other, so equal codes mean equal
/// values. There may be values that no row holds.
#[derive(Clone, Debug)]
pub struct Column {
    pub(crate) values: ArrayRef,
    pub(crate) codes: Option<Codes>,
}

impl Column {
    pub fn plain(values: ArrayRef) -> Self {
        Self { values, codes: None }
    }

    /// Any number of rows that all hold the one element of `value`.
    pub fn constant(value: ArrayRef) -> Self {
        Self { values: value, codes: Some(Codes::Same) }
    }

    /// Stands in for a column that nothing reads.
    pub fn blank() -> Self {
        Self::constant(Arc::new(NullArray::new(1)))
    }

    /// Codes below `distinct` that stand for no values: rows can be grouped by them, and no more.
    pub(crate) fn labels(codes: Vec<u32>, distinct: usize) -> Self {
        Self { values: Arc::new(NullArray::new(distinct)), codes: Some(Codes::U32(codes.into())) }
    }

    pub(crate) fn coded(values: ArrayRef, codes: Vec<u32>) -> Self {
        Self { codes: Some(Codes::new(codes, values.len())), values }
    }

    /// Like [`Self::coded`], where some `codes` may be [`NULL_CODE`].
    pub(super) fn coded_or_null(values: ArrayRef, mut codes: Vec<u32>) -> Result<Self> {
        if !values.is_empty() && !codes.contains(&NULL_CODE) {
            return Ok(Self::coded(values, codes));
        }
        let (values, null) = including_null(values)?;
        codes.iter_mut().for_each(|code| *code = if *code == NULL_CODE { null } else { *code });
        Ok(Self::coded(values, codes))
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self.codes, Some(Codes::Same))
    }

    pub fn bytes(&self) -> usize {
        self.values.get_array_memory_size() + self.codes.as_ref().map_or(0, Codes::bytes)
    }

    /// The same `len` rows, without the values and text that they do not hold if those are much.
    pub(super) fn compacted(&self, len: usize) -> Result<Self> {
        match &self.codes {
            None => Ok(Self::plain(compact(self.values.clone()))),
            Some(codes) if self.is_constant() || self.bytes() <= 2 * codes.bytes() => {
                Ok(self.clone())
            }
            Some(_) => self.isolate(&Positions::Range(0..len)),
        }
    }

    /// The rows' values as an ordinary array.
    pub fn take(&self, rows: &Positions) -> Result<ArrayRef> {
        let positions = match (&self.codes, rows) {
            (None, Positions::Range(range)) => {
                return Ok(self.values.slice(range.start, range.len()));
            }
            (None, Positions::List(rows)) => rows.clone(),
            (Some(codes), _) => codes.map(rows, |code| code),
        };
        Ok(take(&self.values, &UInt32Array::from(positions), None)?)
    }

    /// Like [`Self::take`], and shares no text with the column. A text that neighbouring rows repeat
    /// is copied once.
    pub(super) fn take_compact(&self, rows: &Positions) -> Result<ArrayRef> {
        let Some(codes) =
            self.codes.as_ref().filter(|_| self.values.as_string_view_opt().is_some())
        else {
            return self.take(rows).map(compact);
        };
        let codes = codes.map(rows, |code| code);
        let changes = codes.iter().zip(codes.iter().skip(1)).filter(|(a, b)| a != b).count();
        if changes * 4 >= codes.len() {
            return Ok(compact(take(&self.values, &UInt32Array::from(codes), None)?));
        }
        let (mut distinct, mut runs) = (Vec::new(), Vec::with_capacity(codes.len()));
        for run in codes.chunk_by(PartialEq::eq) {
            runs.resize(runs.len() + run.len(), distinct.len() as u32);
            distinct.push(run[0]);
        }
        let distinct = compact(take(&self.values, &UInt32Array::from(distinct), None)?);
        Ok(take(&distinct, &UInt32Array::from(runs), None)?)
    }

    /// The rows as a column that shares this column's dictionary, if it has one.
    pub fn select(&self, rows: &Positions) -> Result<Self> {
        Ok(match &self.codes {
            Some(codes) => Self { values: self.values.clone(), codes: Some(codes.select(rows)) },
            None => Self::plain(self.take(rows)?),
        })
    }

    /// Like [`Self::select`], for the rows that another column's `codes` name in its `rows`.
    pub(crate) fn select_by(&self, codes: &Codes, rows: &Positions) -> Result<Self> {
        self.select(&Positions::List(codes.map(rows, |code| code)))
    }

    /// Like [`Self::select`], with a dictionary of only the values that these rows hold.
    pub(crate) fn isolate(&self, rows: &Positions) -> Result<Self> {
        let Some(codes) = &self.codes else { return self.select(rows) };
        let mut codes = codes.map(rows, |code| code);
        let (mut recoded, mut held) = (vec![NULL_CODE; self.values.len()], Vec::new());
        for code in &mut codes {
            let new = &mut recoded[*code as usize];
            if *new == NULL_CODE {
                *new = held.len() as u32;
                held.push(*code);
            }
            *code = *new;
        }
        Self::coded_or_null(compact(take(&self.values, &UInt32Array::from(held), None)?), codes)
    }

    /// Like [`Self::select`], with NULL for each row that is [`NULL_CODE`].
    pub(super) fn select_or_null(&self, rows: Vec<u32>) -> Result<Self> {
        let Some(codes) = &self.codes else {
            let rows = rows.iter().map(|&row| (row != NULL_CODE).then_some(row));
            return Ok(Self::plain(take(&self.values, &rows.collect::<UInt32Array>(), None)?));
        };
        let (values, null) = including_null(self.values.clone())?;
        let pick = |code: Option<u32>| code.unwrap_or(null);
        let picked = with_codes!(
            codes,
            codes => rows.iter().map(|&row| pick(codes.get(row as usize).map(|&code| code.widen()))).collect(),
            rows.iter().map(|&row| pick((row != NULL_CODE).then_some(0))).collect()
        );
        Ok(Self::coded(values, picked))
    }

    /// Which of the rows of a column of times, without NULLs, have `start <= time < end`.
    pub fn is_between(&self, rows: &Positions, start: i64, end: i64) -> BooleanBuffer {
        let times = self.values.as_primitive::<TimestampMicrosecondType>().values().as_ref();
        let length = end.max(start).abs_diff(start);
        let test = move |time: i64| (time.wrapping_sub(start) as u64) < length;
        match &self.codes {
            Some(codes) => codes.mask(rows, move |code| test(times[code as usize])),
            None => rows.mask(times, test),
        }
    }

    pub(crate) fn times(&self) -> Times<'_> {
        let values = self.values.as_primitive::<TimestampMicrosecondType>().values();
        Times { values, codes: self.codes.as_ref() }
    }
}

/// A column of times without NULLs, read a row at a time.
pub(crate) struct Times<'a> {
    values: &'a [i64],
    codes: Option<&'a Codes>,
}

impl Times<'_> {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> i64 {
        self.values[self.codes.map_or(row, |codes| codes.get(row) as usize)]
    }

    /// The first of some `rows` in order of time that is not before `time`, or their end.
    pub(crate) fn first_since(&self, mut rows: Range<usize>, time: i64) -> usize {
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            if self.get(middle) < time { rows.start = middle + 1 } else { rows.end = middle }
        }
        rows.start
    }
}

/// The values, with NULL added if need be, and the position of NULL.
pub(super) fn including_null(values: ArrayRef) -> Result<(ArrayRef, u32)> {
    match position_of_null(&values) {
        Some(null) => Ok((values, null as u32)),
        None => {
            Ok((concat(&[&values, &new_null_array(values.data_type(), 1)])?, values.len() as u32))
        }
    }
}

pub(super) fn position_of_null(values: &ArrayRef) -> Option<usize> {
    (!values.logical_nulls()?.inner()).set_indices().next()
}

/// Copies text out of the dictionary that it was taken from, which would otherwise be kept alive
/// and be counted in full against memory limits for every batch.
pub fn compact(array: ArrayRef) -> ArrayRef {
    match array.as_string_view_opt() {
        Some(text)
            if text.get_buffer_memory_size()
                > 2 * text.total_buffer_bytes_used() + 32 * text.len() =>
        {
            Arc::new(text.gc())
        }
        _ => array,
    }
}
