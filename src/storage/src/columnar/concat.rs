//! One column from the rows of several, each of which has a dictionary of its own.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use skein_base::error::Result;

use super::codes::{Code, Codes};
use super::column::Column;
use super::encode::{Encoder, survives_grouping};
use super::positions::Positions;

/// Some columns, whose rows can be joined in any combination without hashing a value again.
pub(super) struct Concatenation {
    parts: Vec<Column>,
    data_type: DataType,
    /// The values of all parts, and for each part its codes' positions there. `None` if the result
    /// is to be plain.
    dictionary: Option<(ArrayRef, Vec<Vec<u32>>)>,
}

impl Concatenation {
    /// Takes each column with its length. The result has codes if most rows have, and the
    /// dictionaries together have no more than `max_values`.
    pub(super) fn new(
        parts: Vec<(Column, usize)>,
        data_type: &DataType,
        max_values: usize,
    ) -> Result<Self> {
        let (mut coded_rows, mut plain_rows, mut values) = (0, 0, 0);
        for (column, len) in &parts {
            *if column.codes.is_some() { &mut coded_rows } else { &mut plain_rows } += len;
            values += column.values.len().min(*len);
        }
        let data_type = data_type.clone();
        if coded_rows <= plain_rows || values > max_values || !survives_grouping(&data_type) {
            let parts = parts.into_iter().map(|(column, _)| column).collect();
            return Ok(Self { parts, data_type, dictionary: None });
        }

        let first = parts[0].0.values.clone();
        if parts
            .iter()
            .all(|(column, _)| column.codes.is_some() && Arc::ptr_eq(&column.values, &first))
        {
            let positions = vec![(0..first.len() as u32).collect(); parts.len()];
            let parts = parts.into_iter().map(|(column, _)| column).collect();
            return Ok(Self { parts, data_type, dictionary: Some((first, positions)) });
        }
        let mut encoder = Encoder::new(&data_type)?;
        let (mut coded, mut positions) = (Vec::new(), Vec::new());
        for (mut column, len) in parts {
            if column.codes.is_none() {
                column.codes = Some(Codes::U32((0..len as u32).collect()));
            } else if column.values.len() > len / 2 {
                // Few of the values may be in use.
                column = column.isolate(&Positions::Range(0..len))?;
            }
            positions.push(encoder.encode(&column.values)?);
            coded.push(column);
        }
        Ok(Self { parts: coded, data_type, dictionary: Some((encoder.finish()?, positions)) })
    }

    /// The given rows of each part, in order.
    pub(super) fn column(&self, rows: &[Positions]) -> Result<Column> {
        let Some((values, positions)) = &self.dictionary else {
            let arrays = self.parts.iter().zip(rows).map(|(part, rows)| part.take(rows));
            return concatenated(&arrays.collect::<Result<Vec<_>>>()?, &self.data_type)
                .map(Column::plain);
        };
        let codes = match values.len() {
            1 => Codes::Same,
            ..=0x100 => self.codes::<u8>(positions, rows),
            0x101..=0x1_0000 => self.codes::<u16>(positions, rows),
            _ => self.codes::<u32>(positions, rows),
        };
        Ok(Column { values: values.clone(), codes: Some(codes) })
    }

    fn codes<C: Code>(&self, positions: &[Vec<u32>], rows: &[Positions]) -> Codes {
        let mut all = Vec::with_capacity(rows.iter().map(Positions::len).sum());
        for ((part, positions), rows) in self.parts.iter().zip(positions).zip(rows) {
            let (codes, positions) = (part.codes.as_ref().unwrap_or(&Codes::Same), &positions[..]);
            codes.extend(&mut all, rows, move |code| C::narrow(positions[code as usize]));
        }
        C::wrap(all.into())
    }
}

pub(super) fn concatenated(arrays: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    match arrays {
        [] => Ok(new_empty_array(data_type)),
        _ => Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
    }
}
