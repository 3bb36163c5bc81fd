//! Giving codes to values.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, max, min, take};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt32Type};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use hashbrown::HashMap;
use skein_base::error::Result;

use super::codes::NULL_CODE;
use super::column::Column;
use super::positions::CHUNK_ROWS;

impl Column {
    /// Takes over the codes of a `UInt32` dictionary, whose values must be distinct and not NULL.
    /// Any other array is given codes if its values repeat enough to repay them.
    pub fn encode(array: &ArrayRef) -> Result<Self> {
        if let Some(dictionary) = array.as_dictionary_opt::<UInt32Type>() {
            let values = match dictionary.values().data_type() {
                DataType::Utf8 => cast(dictionary.values(), &DataType::Utf8View)?,
                _ => dictionary.values().clone(),
            };
            let codes = dictionary.keys().iter().map(|code| code.unwrap_or(NULL_CODE));
            return Self::coded_or_null(values, codes.collect());
        }
        let coded = Self::encode_up_to(array, (array.len() / 4).max(256))?;
        Ok(coded.unwrap_or_else(|| Self::plain(array.clone())))
    }

    /// `None` if there are more than `max_distinct` values, or their type cannot have codes.
    fn encode_up_to(array: &ArrayRef, max_distinct: usize) -> Result<Option<Self>> {
        let data_type = array.data_type();
        if !survives_grouping(data_type) {
            return Ok(None);
        }
        if data_type.is_signed_integer()
            || matches!(data_type, DataType::Timestamp(..) | DataType::Date32)
        {
            let integers = cast(array, &DataType::Int64)?;
            let numbered =
                IntegerDictionary::of(integers.as_primitive::<Int64Type>(), max_distinct);
            let Some(IntegerDictionary { first_rows, codes }) = numbered else { return Ok(None) };
            let values = take(array, &UInt32Array::from(first_rows), None)?;
            return Self::coded_or_null(values, codes).map(Some);
        }
        let (mut encoder, mut codes) = (Encoder::new(data_type)?, Vec::with_capacity(array.len()));
        for start in (0..array.len()).step_by(CHUNK_ROWS) {
            codes.extend(encoder.encode(&array.slice(start, CHUNK_ROWS.min(array.len() - start)))?);
            if encoder.len() > max_distinct {
                return Ok(None);
            }
        }
        Ok(Some(Self::coded(encoder.finish()?, codes)))
    }

    /// A column with codes however many values there are, if their type can have codes.
    pub(crate) fn encode_all(array: &ArrayRef) -> Result<Self> {
        Ok(Self::encode_up_to(array, usize::MAX)?.unwrap_or_else(|| Self::plain(array.clone())))
    }
}

/// Whether a value comes back from grouping as it went in. Floats may not: -0 groups with 0.
pub(super) fn survives_grouping(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
}

/// Integers numbered in the order that they first come.
pub(crate) struct IntegerDictionary {
    /// For each code, the first row that has it.
    pub(crate) first_rows: Vec<u32>,
    /// For each row its code, or [`NULL_CODE`].
    pub(crate) codes: Vec<u32>,
}

impl IntegerDictionary {
    /// `None` if there are more than `max_distinct` values.
    pub(crate) fn of(integers: &Int64Array, max_distinct: usize) -> Option<Self> {
        let values = integers.values();
        // Rows in order of time show at once that their times hardly repeat.
        let head = &values[..values.len().min(max_distinct.saturating_mul(9) / 8)];
        let rises = || head.iter().zip(head.iter().skip(1)).filter(|(a, b)| a < b).count();
        if integers.null_count() == 0 && head.is_sorted() && rises() >= max_distinct.max(1) {
            return None;
        }
        let (least, greatest) = min(integers).zip(max(integers)).unwrap_or_default();
        if greatest.abs_diff(least) <= integers.len() as u64 {
            let mut table = vec![NULL_CODE; greatest.abs_diff(least) as usize + 1];
            return Self::numbered(integers, max_distinct, |value, next| {
                let code = &mut table[(value - least) as usize];
                *code = next.min(*code);
                *code
            });
        }
        let mut table: HashMap<i64, u32, foldhash::fast::RandomState> = HashMap::default();
        Self::numbered(integers, max_distinct, |value, next| *table.entry(value).or_insert(next))
    }

    /// `code` is given the first value of each run, and the code that is due if that is new.
    fn numbered(
        integers: &Int64Array,
        max_distinct: usize,
        mut code: impl FnMut(i64, u32) -> u32,
    ) -> Option<Self> {
        let (mut first_rows, mut codes) = (Vec::new(), vec![NULL_CODE; integers.len()]);
        let (values, mut last) = (integers.values().as_ref(), None);
        let mut number = |row: usize| {
            let (value, next) = (values[row], first_rows.len() as u32);
            codes[row] = match last {
                Some((last_value, code)) if last_value == value => code,
                _ => last.insert((value, code(value, next))).1,
            };
            if codes[row] == next {
                first_rows.push(row as u32);
            }
            first_rows.len() <= max_distinct
        };
        let is_small = match integers.nulls() {
            Some(nulls) => nulls.valid_indices().all(&mut number),
            None => (0..values.len()).all(&mut number),
        };
        is_small.then_some(Self { first_rows, codes })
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
