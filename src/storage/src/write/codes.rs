//! The codes of a buffered text column.
//!
//! A NULL costs one bit. A wide table is mostly NULL, and at four bytes for each its buffers would
//! fill early and leave every query many small segments to merge.

use datafusion::arrow::array::{NullBufferBuilder, UInt32Array};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};

use crate::columnar::NULL_CODE;

pub(super) struct CodesBuilder {
    present: Vec<u32>,
    valid: NullBufferBuilder,
}

impl CodesBuilder {
    pub(super) fn nulls(rows: usize) -> Self {
        let mut valid = NullBufferBuilder::new(0);
        if rows > 0 {
            valid.append_n_nulls(rows);
        }
        Self { present: Vec::new(), valid }
    }

    pub(super) fn push(&mut self, code: Option<u32>) {
        self.valid.append(code.is_some());
        self.present.extend(code);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.present) + self.valid.len() / 8
    }

    pub(super) fn finish(mut self) -> Codes {
        Codes { present: self.present.into(), valid: self.valid.finish() }
    }
}

pub(super) struct Codes {
    present: ScalarBuffer<u32>,
    /// Which rows have a code in `present`, or `None` if all do.
    valid: Option<NullBuffer>,
}

impl Codes {
    /// A code for every row, with [`NULL_CODE`] among them.
    pub(super) fn by_row(&self) -> UInt32Array {
        let Some(valid) = &self.valid else { return UInt32Array::new(self.present.clone(), None) };
        let mut codes = vec![NULL_CODE; valid.len()];
        valid.valid_indices().zip(self.present.iter()).for_each(|(row, code)| codes[row] = *code);
        codes.into()
    }
}

/// Takes a code for every row, which may be [`NULL_CODE`].
impl From<UInt32Array> for Codes {
    fn from(codes: UInt32Array) -> Self {
        Self { present: codes.values().clone(), valid: None }
    }
}
