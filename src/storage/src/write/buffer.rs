//! One day's rows, held compactly until they make a segment.
//!
//! Text is hashed once, on arrival, and from then on is a code: sorting, comparing keys and
//! encoding all work on the codes. A column that has only ever been NULL takes no room.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, StringViewArray, StringViewBuilder, UInt32Array,
    new_null_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::DataType;
use hashbrown::HashTable;
use rayon::prelude::*;
use skein_base::codec;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;

use super::codes::{Codes, CodesBuilder};
use super::columns_per_thread;
use crate::columnar::NULL_CODE;

/// A column's distinct texts become one Parquet page, whose size is a signed 32-bit number.
const MAX_DICTIONARY_BYTES: usize = 1536 << 20;

pub(super) struct WriteBuffer {
    rows: usize,
    bytes: usize,
    columns: Vec<ColumnBuffer>,
}

impl WriteBuffer {
    pub(super) fn new(columns: usize) -> Self {
        Self { rows: 0, bytes: 0, columns: (0..columns).map(|_| ColumnBuffer::Null).collect() }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.columns.len() * size_of::<ColumnBuffer>()
    }

    /// Copies some rows of a batch, so that the batch itself can be freed.
    pub(super) fn append(&mut self, batch: &[ArrayRef], rows: &UInt32Array) -> Result<()> {
        let columns = self.columns.par_iter_mut().zip(batch);
        self.bytes += columns
            .with_min_len(columns_per_thread(rows.len()))
            .map(|(column, values)| column.append(self.rows, values, rows))
            .sum::<Result<usize>>()?;
        self.rows += rows.len();
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<BufferedColumn>> {
        let columns = self.columns.into_par_iter().with_min_len(columns_per_thread(self.rows));
        columns.map(ColumnBuffer::finish).collect()
    }
}

enum ColumnBuffer {
    Null,
    Text(Box<Dictionary>, Box<CodesBuilder>),
    Other(Vec<ArrayRef>),
}

impl ColumnBuffer {
    /// Adds `rows` of `values` after the `existing_rows`, and returns by how many bytes the column
    /// grew.
    fn append(
        &mut self,
        existing_rows: usize,
        values: &ArrayRef,
        rows: &UInt32Array,
    ) -> Result<usize> {
        match self {
            Self::Null if values.null_count() == values.len() => Ok(0),
            Self::Null => {
                let (started, bytes) = Self::nulls(values.data_type(), existing_rows);
                *self = started;
                Ok(bytes + self.append(existing_rows, values, rows)?)
            }
            Self::Text(dictionary, codes) => {
                let before = dictionary.bytes() + codes.bytes();
                dictionary.encode(values.as_string_view(), rows.values(), codes)?;
                Ok(dictionary.bytes() + codes.bytes() - before)
            }
            Self::Other(chunks) => {
                Ok(chunks.push_mut(take(values, rows, None)?).get_array_memory_size())
            }
        }
    }

    fn nulls(data_type: &DataType, rows: usize) -> (Self, usize) {
        if *data_type == DataType::Utf8View {
            let codes = CodesBuilder::nulls(rows);
            let bytes = size_of::<(Dictionary, CodesBuilder)>() + codes.bytes();
            return (Self::Text(Box::default(), codes.into()), bytes);
        }
        let nulls = new_null_array(data_type, rows);
        let bytes = nulls.get_array_memory_size();
        (Self::Other(vec![nulls]), bytes)
    }

    fn finish(self) -> Result<BufferedColumn> {
        Ok(match self {
            Self::Null => BufferedColumn::Null,
            Self::Text(dictionary, codes) => {
                BufferedColumn::Text { values: dictionary.finish()?, codes: codes.finish() }
            }
            Self::Other(chunks) => BufferedColumn::Other(concat(
                &chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            )?),
        })
    }
}

/// A buffered column, in input order.
pub(super) enum BufferedColumn {
    Null,
    /// `values` are distinct.
    Text {
        values: StringViewArray,
        codes: Codes,
    },
    Other(ArrayRef),
}

impl BufferedColumn {
    /// An array that sorts as the column does.
    pub(super) fn sortable(&self, rows: usize) -> Result<ArrayRef> {
        let Self::Text { values, codes } = self else { return Ok(self.comparable(rows)) };
        let codes = codes.by_row();
        let keys = if codes.values().contains(&NULL_CODE) {
            let valid: NullBuffer = codes.values().iter().map(|code| *code != NULL_CODE).collect();
            let keys = codes.values().iter().map(|&code| if code == NULL_CODE { 0 } else { code });
            UInt32Array::new(keys.collect(), Some(valid))
        } else {
            codes
        };
        Ok(Arc::new(DictionaryArray::try_new(keys, Arc::new(values.clone()))?))
    }

    /// An array whose rows are equal where the column's are.
    pub(super) fn comparable(&self, rows: usize) -> ArrayRef {
        match self {
            Self::Null => Arc::new(UInt32Array::from(vec![0; rows])),
            Self::Text { codes, .. } => Arc::new(codes.by_row()),
            Self::Other(values) => codec::normalize(values, PgType::from_arrow(values.data_type())),
        }
    }
}

/// Distinct texts, numbered in order of arrival.
#[derive(Default)]
struct Dictionary {
    text: Vec<u8>,
    ends: Vec<u32>,
    entries: HashTable<DictionaryEntry>,
    hasher: foldhash::fast::RandomState,
}

/// A hash table entry. It holds all that a look-up needs but the text, to avoid cache misses.
struct DictionaryEntry {
    hash: u32,
    code: u32,
    start: u32,
    end: u32,
}

impl Dictionary {
    fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.ends) + self.entries.allocation_size()
    }

    fn encode(
        &mut self,
        values: &StringViewArray,
        rows: &[u32],
        codes: &mut CodesBuilder,
    ) -> Result<()> {
        // Equal views are equal texts, and consecutive rows often repeat one.
        let mut last = None;
        for row in rows.iter().map(|row| *row as usize) {
            let view = values.views()[row];
            codes.push(match last {
                _ if values.is_null(row) => None,
                Some((last_view, code)) if last_view == view => Some(code),
                _ => Some(last.insert((view, self.code(values.value(row).as_bytes())?)).1),
            });
        }
        Ok(())
    }

    fn code(&mut self, value: &[u8]) -> Result<u32> {
        // The table takes its slot from the low bits and its tag from the high ones.
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hash = self.hasher.hash_one(value) as u32;
        let text = |entry: &DictionaryEntry| &self.text[entry.start as usize..entry.end as usize];
        if let Some(entry) = self.entries.find(widen(hash), |entry| text(entry) == value) {
            return Ok(entry.code);
        }
        if self.text.len() + value.len() > MAX_DICTIONARY_BYTES {
            bail!(
                ProgramLimitExceeded,
                "the texts of one batch of rows exceed 1.5 GB in one column"
            );
        }
        let (code, start) = (self.ends.len() as u32, self.text.len() as u32);
        self.text.extend_from_slice(value);
        let end = *self.ends.push_mut(self.text.len() as u32);
        self.entries.insert_unique(widen(hash), DictionaryEntry { hash, code, start, end }, |e| {
            widen(e.hash)
        });
        Ok(code)
    }

    fn finish(self) -> Result<StringViewArray> {
        let mut values = StringViewBuilder::with_capacity(self.ends.len());
        let block = values.append_block(self.text.into());
        let mut start = 0;
        for end in self.ends {
            values.try_append_view(block, start, end - start)?;
            start = end;
        }
        Ok(values.finish())
    }
}
