//! Makes the rows of a [`ProjectSet`], a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, UInt32Array,
    UInt32Builder,
};
use datafusion::arrow::compute::take;

use super::{ProjectSet, Set};
use crate::error::{Error, Result};

/// Gathers a set's values for one input row after another.
pub trait SetReader: Send {
    fn start(&mut self, row: usize) -> Result<()>;

    /// Gathers the row's next values, until there are `length` in all or the set ends.
    fn read_until(&mut self, length: usize) -> Result<()>;

    /// Gathers NULLs until there are `length` values in all.
    fn pad_until(&mut self, length: usize);

    fn length(&self) -> usize;

    fn take_values(&mut self) -> Result<ArrayRef>;
}

fn reader(set: &Set, input: &RecordBatch) -> Result<Box<dyn SetReader>> {
    let column = |name: &String| Ok(input.column(input.schema_ref().index_of(name)?).clone());
    let args: Vec<_> = set.arguments.iter().map(column).collect::<Result<_>>()?;
    match &set.function {
        Some(function) => function.reader(args),
        None => Ok(Box::new(ArrayReader {
            arrays: args[0].as_list().clone(),
            unread: 0..0,
            positions: UInt32Builder::new(),
        })),
    }
}

struct ArrayReader {
    arrays: ListArray,
    unread: Range<u32>,
    positions: UInt32Builder,
}

impl SetReader for ArrayReader {
    fn start(&mut self, row: usize) -> Result<()> {
        let [start, end] = [row, row + 1].map(|index| self.arrays.value_offsets()[index] as u32);
        self.unread = start..if self.arrays.is_valid(row) { end } else { start };
        Ok(())
    }

    fn read_until(&mut self, length: usize) -> Result<()> {
        let positions = self.unread.by_ref().take(length - self.positions.len());
        positions.for_each(|position| self.positions.append_value(position));
        Ok(())
    }

    fn pad_until(&mut self, length: usize) {
        (self.positions.len()..length).for_each(|_| self.positions.append_null());
    }

    fn length(&self) -> usize {
        self.positions.len()
    }

    fn take_values(&mut self) -> Result<ArrayRef> {
        Ok(take(self.arrays.values(), &self.positions.finish(), None)?)
    }
}

/// The output for one batch of input, in batches of at most `batch_size` rows.
pub(super) struct Expansion {
    node: Arc<ProjectSet>,
    input: RecordBatch,
    batch_size: usize,
    readers: Vec<Box<dyn SetReader>>,
    row: usize,
    /// The number of rows that `row` has given so far.
    given: i64,
    /// An error waits behind the rows that precede it, since a `LIMIT` may need no more.
    failure: Option<Error>,
}

impl Expansion {
    pub(super) fn new(
        node: Arc<ProjectSet>,
        input: RecordBatch,
        batch_size: usize,
    ) -> Result<Self> {
        let readers = node.sets.iter().map(|set| reader(set, &input)).collect::<Result<_>>()?;
        Ok(Self { node, input, batch_size, readers, row: 0, given: 0, failure: None })
    }

    /// Reads on in the sets of the current row, and returns how many whole rows the readers hold.
    fn read(&mut self, held: usize) -> usize {
        let (mut longest, mut limit) = (held, self.batch_size);
        for reader in &mut self.readers {
            let started = if self.given == 0 { reader.start(self.row) } else { Ok(()) };
            if let Err(error) = started.and_then(|()| reader.read_until(limit)) {
                (limit, self.failure) = (reader.length(), Some(error));
            }
            longest = longest.max(reader.length());
        }
        self.readers.iter_mut().for_each(|reader| reader.pad_until(longest));
        longest.min(limit)
    }

    fn next_batch(&mut self) -> Result<RecordBatch> {
        let (mut sources, mut ordinals) = (Vec::new(), Vec::new());
        while sources.len() < self.batch_size && self.row < self.input.num_rows() {
            let length = self.read(sources.len());
            let given = self.given + (length - sources.len()) as i64;
            if self.node.ordinality.is_some() {
                ordinals.extend(self.given + 1..=given);
            }
            sources.resize(length, self.row as u32);
            (self.row, self.given) = match self.failure {
                Some(_) => (self.input.num_rows(), 0),
                None if length == self.batch_size => (self.row, given),
                None => (self.row + 1, 0),
            };
        }
        let sources = UInt32Array::from(sources);
        let mut columns = Vec::new();
        for index in &self.node.kept {
            columns.push(take(self.input.column(*index), &sources, None)?);
        }
        for reader in &mut self.readers {
            columns.push(reader.take_values()?.slice(0, sources.len()));
        }
        if self.node.ordinality.is_some() {
            columns.push(Arc::new(Int64Array::from(ordinals)));
        }
        Ok(RecordBatch::try_new(self.node.schema.inner().clone(), columns)?)
    }
}

impl Iterator for Expansion {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.row < self.input.num_rows() {
            Some(self.next_batch())
        } else {
            self.failure.take().map(Err)
        }
    }
}
