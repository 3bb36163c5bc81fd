//! Brings together the rows of many segments that share a key.
//!
//! A partition holds all the rows whose keys' hashes lie in one range. Its key is a column of dense
//! codes that never decrease, so whatever groups or joins by the key indexes arrays. A key's rows
//! come in the order of their parts, and within a part as they did there.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use itertools::Itertools;
use skein_base::error::Result;

use super::codes::Codes;
use super::column::Column;
use super::concat::{Concatenation, concatenated};
use super::frame::Frame;
use super::key_index::{HashRange, KeyIndex, KeyedRows};
use super::order::Equality;
use super::positions::{Positions, run_numbers};

/// The rows of one or more inputs, whose keys have one type.
#[derive(Default)]
pub struct Partitioner {
    inputs: Vec<Input>,
}

struct Input {
    schema: SchemaRef,
    indexes: Vec<KeyIndex>,
    /// `None` for the key.
    columns: Vec<Option<Concatenation>>,
}

impl Partitioner {
    /// Adds an input. The column at `key` of its parts is not read, and is made from their indexes.
    pub fn add(&mut self, parts: Vec<KeyedRows>, schema: &SchemaRef, key: usize) -> Result<()> {
        let rows: usize = parts.iter().map(|part| part.frame.len).sum();
        let column = |(at, field): (usize, &FieldRef)| {
            let parts = parts.iter().map(|part| (part.frame.columns[at].clone(), part.frame.len));
            // A larger dictionary would cost each partition more than its rows do.
            let max_values = (rows / 8).max(1 << 18);
            (at != key).then(|| Concatenation::new(parts.collect(), field.data_type(), max_values))
        };
        let columns = schema.fields().iter().enumerate().map(column).map(Option::transpose);
        let columns = columns.collect::<Result<_>>()?;
        let indexes = parts.into_iter().map(|part| part.index).collect();
        self.inputs.push(Input { schema: schema.clone(), indexes, columns });
        Ok(())
    }

    /// A frame for each input. Their keys share one dictionary.
    pub fn partition(&self, range: HashRange) -> Result<Vec<Frame>> {
        let indexes = self.inputs.iter().flat_map(|input| &input.indexes);
        let entries = indexes.clone().map(|index| index.entries_in(range)).collect_vec();
        let (mut hashes, mut keys) = (Vec::new(), Vec::new());
        for (index, entries) in indexes.zip(&entries) {
            hashes.extend_from_slice(&index.hashes[entries.clone()]);
            keys.push(index.keys.slice(entries.start, entries.len()));
        }
        let key_type = self.inputs[0].key_type();
        let (dictionary, codes) = number(&hashes, concatenated(&keys, key_type)?)?;

        let (mut entries, mut codes) = (entries.into_iter(), codes.as_slice());
        let frames = self.inputs.iter().map(|input| {
            let (mut lengths, mut rows) = (Vec::new(), Vec::new());
            for (index, entries) in input.indexes.iter().zip(entries.by_ref()) {
                let starts = &index.starts[entries.start..=entries.end];
                lengths.extend(starts.iter().zip(&starts[1..]).map(|(start, end)| end - start));
                rows.push(Positions::Range(starts[0] as usize..starts[entries.len()] as usize));
            }
            let own;
            (own, codes) = codes.split_at(lengths.len());
            input.frame(&rows, &lengths, own, &dictionary)
        });
        frames.collect()
    }
}

impl Input {
    fn key_type(&self) -> &DataType {
        self.schema.field(self.columns.iter().position(Option::is_none).unwrap_or(0)).data_type()
    }

    /// Sorts the `rows` of the parts by key. They make up entries of these `lengths` and `codes`.
    fn frame(
        &self,
        rows: &[Positions],
        lengths: &[u32],
        codes: &[u32],
        dictionary: &ArrayRef,
    ) -> Result<Frame> {
        let mut next = vec![0; dictionary.len() + 1];
        codes.iter().zip(lengths).for_each(|(&code, length)| next[code as usize] += length);
        let mut len = 0;
        next.iter_mut().for_each(|place| len += std::mem::replace(place, len));
        let keys = run_numbers(&next);

        let mut sources = Vec::new();
        if self.columns.iter().flatten().count() > 0 && !codes.is_sorted() {
            // Each entry's rows move by one offset. It is noted where they will start, with the
            // lowest bit set, and then carried on to the rows that follow.
            let (mut offsets, mut source) = (vec![0_u64; len as usize], 0_u32);
            for (&code, &length) in codes.iter().zip(lengths) {
                let place = &mut next[code as usize];
                offsets[*place as usize] = u64::from(source.wrapping_sub(*place)) << 1 | 1;
                (*place, source) = (*place + length, source + length);
            }
            let mut offset = 0;
            sources.extend(offsets.iter().zip(0_u32..).map(|(&noted, row)| {
                offset = if noted == 0 { offset } else { (noted >> 1) as u32 };
                row.wrapping_add(offset)
            }));
        }
        let sources = match sources.is_empty() {
            true => Positions::Range(0..len as usize),
            false => Positions::List(sources),
        };
        let key = Column { values: dictionary.clone(), codes: Some(Codes::U32(keys.into())) };
        let columns = self.columns.iter().map(|column| match column {
            Some(parts) => parts.column(rows)?.select(&sources),
            None => Ok(key.clone()),
        });
        let columns = columns.collect::<Result<_>>()?;
        Ok(Frame { schema: self.schema.clone(), columns, len: len as usize })
    }
}

/// The distinct `keys`, and the position among them of each.
///
/// Whether a key is new cannot be predicted, which makes an ordinary hash table slow. Here each slot
/// goes to the first key that hashes to it, and the few that then find another try again.
fn number(hashes: &[u32], keys: ArrayRef) -> Result<(ArrayRef, Vec<u32>)> {
    let (equality, mut firsts) = (Equality::new(&keys, &keys)?, vec![0; hashes.len()]);
    let (mut pending, mut factor): (Vec<u32>, u32) = ((0..hashes.len() as u32).collect(), 1);
    while !pending.is_empty() {
        let mut slots = vec![0; pending.len() * 2];
        let size = slots.len() as u64;
        factor = factor.wrapping_mul(0x9E37_79B1);
        let slot = |entry: u32| {
            ((u64::from(hashes[entry as usize].wrapping_mul(factor)) * size) >> 32) as usize
        };
        pending.iter().rev().for_each(|&entry| slots[slot(entry)] = entry);
        let mut failed = 0;
        for at in 0..pending.len() {
            let (entry, first) = (pending[at] as usize, slots[slot(pending[at])] as usize);
            let is_same = match &equality {
                Equality::Integers(keys, _) => keys[first] == keys[entry],
                other => {
                    first == entry || hashes[first] == hashes[entry] && other.holds(first, entry)
                }
            };
            (firsts[entry], pending[failed]) = (first as u32, entry as u32);
            failed += usize::from(!is_same);
        }
        pending.truncate(failed);
    }

    // Each entry's first is no later than itself, and so has its code by the time that is read.
    let (mut codes, mut distinct, mut count) =
        (vec![0; hashes.len()], vec![0; hashes.len() + 1], 0);
    for (entry, first) in firsts.into_iter().enumerate() {
        (codes[entry], distinct[count]) = (count as u32, entry as u32);
        codes[entry] = codes[first as usize];
        count += usize::from(first as usize == entry);
    }
    distinct.truncate(count);
    Ok((Column::plain(keys).take(&Positions::List(distinct))?, codes))
}
