//! A column as distinct values and a code per row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, NullArray, UInt32Array, new_null_array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use skein_base::error::Result;

use super::positions::Positions;

/// Row `i` holds `values[codes[i]]`, or `values[i]` if there are no codes. Where there are codes,
/// the values are distinct and NULL is one of them like any other, so equal codes mean equal
/// values.
#[derive(Clone, Debug)]
pub struct Column {
    pub(super) values: ArrayRef,
    pub(super) codes: Option<Codes>,
}

/// A code for each row, as narrow as the number of values allows: a scan is bound by the bytes that
/// it reads.
#[derive(Clone, Debug)]
pub(super) enum Codes {
    /// Every row holds the one value.
    Same,
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
}

impl Codes {
    fn new(codes: Vec<u32>, distinct: usize) -> Self {
        match distinct {
            1 => Self::Same,
            ..=0x100 => Self::U8(codes.iter().map(|&code| code as u8).collect()),
            0x101..=0x1_0000 => Self::U16(codes.iter().map(|&code| code as u16).collect()),
            _ => Self::U32(codes.into()),
        }
    }

    /// `f` of each row's code.
    pub(super) fn map<U: Clone>(&self, rows: &Positions, f: impl Fn(u32) -> U) -> Vec<U> {
        match self {
            Self::Same => vec![f(0); rows.len()],
            Self::U8(codes) => rows.map(codes, |code| f(code.into())),
            Self::U16(codes) => rows.map(codes, |code| f(code.into())),
            Self::U32(codes) => rows.map(codes, f),
        }
    }

    fn select(&self, rows: &Positions) -> Self {
        match self {
            Self::Same => Self::Same,
            Self::U8(codes) => Self::U8(rows.map(codes, |code| code).into()),
            Self::U16(codes) => Self::U16(rows.map(codes, |code| code).into()),
            Self::U32(codes) => Self::U32(rows.map(codes, |code| code).into()),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Same => 0,
            Self::U8(codes) => codes.inner().capacity(),
            Self::U16(codes) => codes.inner().capacity(),
            Self::U32(codes) => codes.inner().capacity(),
        }
    }
}

impl Column {
    pub fn plain(values: ArrayRef) -> Self {
        Self { values, codes: None }
    }

    /// Any number of rows that all hold the one element of `value`.
    pub fn constant(value: ArrayRef) -> Self {
        Self { values: value, codes: Some(Codes::Same) }
    }

    /// Codes below `distinct` that stand for no values: rows can be grouped by them, and no more.
    pub fn labels(codes: Vec<u32>, distinct: usize) -> Self {
        Self { values: Arc::new(NullArray::new(distinct)), codes: Some(Codes::U32(codes.into())) }
    }

    fn coded(values: ArrayRef, codes: Vec<u32>) -> Self {
        Self { codes: Some(Codes::new(codes, values.len())), values }
    }

    /// Takes over the codes of a `UInt32` dictionary, whose values must be distinct and not NULL.
    /// Any other array is given codes if its values repeat enough to repay them.
    pub fn encode(array: &ArrayRef) -> Result<Self> {
        if let Some(dictionary) = array.as_dictionary_opt::<UInt32Type>() {
            let values = match dictionary.values().data_type() {
                DataType::Utf8 => cast(dictionary.values(), &DataType::Utf8View)?,
                _ => dictionary.values().clone(),
            };
            return Self::with_nulls(values, dictionary.keys());
        }
        if !survives_grouping(array.data_type()) {
            return Ok(Self::plain(array.clone()));
        }
        let mut encoder = Encoder::new(array.data_type())?;
        let mut codes = Vec::with_capacity(array.len());
        let plain = Self::plain(array.clone());
        for rows in Positions::chunks(0..array.len()) {
            codes.extend(encoder.encode(&plain.take(&rows)?)?);
            if encoder.len() > (array.len() / 4).max(256) {
                return Ok(plain);
            }
        }
        Ok(Self::coded(encoder.finish()?, codes))
    }

    /// Gives NULL `codes` a code of their own.
    fn with_nulls(values: ArrayRef, codes: &UInt32Array) -> Result<Self> {
        let Some(nulls) = codes.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(Self::coded(values, codes.values().to_vec()));
        };
        let (values, null) = including_null(values)?;
        let mut all = vec![null; codes.len()];
        nulls.valid_indices().for_each(|row| all[row] = codes.value(row));
        Ok(Self::coded(values, all))
    }

    /// One column of the given rows of several.
    pub fn concat(parts: &[(&Self, &Positions)], data_type: &DataType) -> Result<Self> {
        if !survives_grouping(data_type) {
            let arrays = parts.iter().map(|(column, rows)| column.take(rows));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            return Ok(Self::plain(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?));
        }
        let mut encoder = Encoder::new(data_type)?;
        let mut all = Vec::new();
        for (column, rows) in parts {
            match &column.codes {
                Some(codes) if column.values.len() <= rows.len() => {
                    let recoded = encoder.encode(&column.values)?;
                    all.extend(codes.map(rows, |code| recoded[code as usize]));
                }
                _ => all.extend(encoder.encode(&column.take(rows)?)?),
            }
        }
        Ok(Self::coded(encoder.finish()?, all))
    }

    pub fn data_type(&self) -> &DataType {
        self.values.data_type()
    }

    pub fn bytes(&self) -> usize {
        self.values.get_array_memory_size() + self.codes.as_ref().map_or(0, Codes::bytes)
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

    /// The rows as a column that shares this column's dictionary, if it has one.
    pub fn select(&self, rows: &Positions) -> Result<Self> {
        Ok(match &self.codes {
            Some(codes) => Self { values: self.values.clone(), codes: Some(codes.select(rows)) },
            None => Self::plain(self.take(rows)?),
        })
    }

    /// Like [`Self::select`], with a dictionary of only the values that these rows hold.
    pub(super) fn isolate(&self, rows: &Positions) -> Result<Self> {
        let Some(codes) = &self.codes else { return self.select(rows) };
        let mut codes = codes.map(rows, |code| code);
        let mut is_held = vec![false; self.values.len()];
        codes.iter().for_each(|&code| is_held[code as usize] = true);
        let held: Vec<u32> =
            (0..).zip(is_held).filter_map(|(code, is)| is.then_some(code)).collect();
        let mut recoded = vec![0; self.values.len()];
        (0..).zip(&held).for_each(|(new, &old)| recoded[old as usize] = new);
        codes.iter_mut().for_each(|code| *code = recoded[*code as usize]);
        Ok(Self::coded(take(&self.values, &UInt32Array::from(held), None)?, codes))
    }

    /// Like [`Self::select`], with NULL where a row is NULL.
    pub(super) fn select_or_null(&self, rows: &UInt32Array) -> Result<Self> {
        let Some(codes) = &self.codes else {
            return Ok(Self::plain(take(&self.values, rows, None)?));
        };
        let codes = codes.map(&Positions::List(rows.values().to_vec()), |code| code);
        Self::with_nulls(
            self.values.clone(),
            &UInt32Array::new(codes.into(), rows.nulls().cloned()),
        )
    }
}

/// Whether a value comes back from grouping as it went in. Floats may not: -0 groups with 0.
fn survives_grouping(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
}

/// The values, with NULL added if need be, and the position of NULL.
fn including_null(values: ArrayRef) -> Result<(ArrayRef, u32)> {
    let nulls = values.logical_nulls();
    match nulls.and_then(|nulls| nulls.iter().position(|valid| !valid)) {
        Some(null) => Ok((values, null as u32)),
        None => {
            Ok((concat(&[&values, &new_null_array(values.data_type(), 1)])?, values.len() as u32))
        }
    }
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

/// Numbers values in the order that it meets them, with DataFusion's idea of which are equal.
pub(super) struct Encoder {
    distinct: Box<dyn GroupValues>,
    data_type: DataType,
}

impl Encoder {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![Field::new("", data_type.clone(), true)]));
        Ok(Self {
            distinct: new_group_values(schema, &GroupOrdering::None)?,
            data_type: data_type.clone(),
        })
    }

    pub(super) fn encode(&mut self, values: &ArrayRef) -> Result<Vec<u32>> {
        let mut codes = Vec::with_capacity(values.len());
        self.distinct.intern(std::slice::from_ref(values), &mut codes)?;
        Ok(codes.iter().map(|&code| code as u32).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.distinct.len()
    }

    pub(super) fn finish(mut self) -> Result<ArrayRef> {
        if self.distinct.is_empty() {
            return Ok(new_null_array(&self.data_type, 1));
        }
        Ok(self.distinct.emit(EmitTo::All)?.swap_remove(0))
    }
}
