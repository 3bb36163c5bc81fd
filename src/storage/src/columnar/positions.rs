//! Positions of rows in a frame.

use std::ops::Range;

use datafusion::arrow::buffer::BooleanBuffer;

/// Rows handled at a time: few enough that their codes stay in the processor's nearest cache.
pub const CHUNK_ROWS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Positions {
    Range(Range<usize>),
    List(Vec<u32>),
}

impl Positions {
    pub fn chunks(range: Range<usize>) -> impl Iterator<Item = Self> {
        let end = range.end;
        range.step_by(CHUNK_ROWS).map(move |start| Self::Range(start..end.min(start + CHUNK_ROWS)))
    }

    /// The same rows with small chunks joined, since each chunk has a fixed cost.
    pub fn coalesce(chunks: impl IntoIterator<Item = Self>) -> Vec<Self> {
        const SMALL: usize = CHUNK_ROWS / 4;
        let mut joined: Vec<Self> = Vec::new();
        for chunk in chunks {
            match joined.last_mut() {
                Some(Self::List(last)) if chunk.len() < SMALL && last.len() < CHUNK_ROWS => {
                    chunk.append_to(last)
                }
                _ if chunk.len() < SMALL => joined.push(Self::concat(&[chunk])),
                _ => joined.push(chunk),
            }
        }
        joined
    }

    pub fn concat(chunks: &[Self]) -> Self {
        let mut all = Vec::with_capacity(chunks.iter().map(Self::len).sum());
        chunks.iter().for_each(|chunk| chunk.append_to(&mut all));
        Self::List(all)
    }

    fn append_to(&self, list: &mut Vec<u32>) {
        match self {
            Self::Range(range) => list.extend(range.start as u32..range.end as u32),
            Self::List(rows) => list.extend_from_slice(rows),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, position: usize) -> u32 {
        match self {
            Self::Range(range) => (range.start + position) as u32,
            Self::List(rows) => rows[position],
        }
    }

    /// From the first row to the last.
    pub fn span(&self) -> Range<usize> {
        match self {
            Self::Range(range) => range.clone(),
            Self::List(rows) => match (rows.first(), rows.last()) {
                (Some(&first), Some(&last)) => first as usize..last as usize + 1,
                _ => 0..0,
            },
        }
    }

    /// The rows whose bit is set.
    pub fn filter(&self, mask: &BooleanBuffer) -> Self {
        let passing = mask.count_set_bits();
        if passing == self.len() {
            return self.clone();
        }
        let mut positions = mask.set_indices_u32();
        // Counting the items out lets the vector be filled without a capacity check for each.
        let positions = (0..passing).map(|_| positions.next().unwrap_or(0));
        Self::List(match self {
            Self::Range(range) => positions.map(|at| range.start as u32 + at).collect(),
            Self::List(rows) => positions.map(|at| rows[at as usize]).collect(),
        })
    }

    /// `f` of each of these rows' items.
    pub(super) fn map<T: Copy, U>(&self, items: &[T], f: impl Fn(T) -> U) -> Vec<U> {
        match self {
            Self::Range(range) => items[range.clone()].iter().map(|&item| f(item)).collect(),
            Self::List(rows) => rows.iter().map(|&row| f(items[row as usize])).collect(),
        }
    }
}

/// Packs flags into bits. Comparing into bytes and then packing vectorises; setting bits does not.
pub(super) fn pack(mut flags: Vec<u8>) -> BooleanBuffer {
    /// Multiplying by this gathers the low bits of eight bytes in the top one.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let len = flags.len();
    flags.resize(len.next_multiple_of(8), 0);
    let (words, _) = flags.as_chunks::<8>();
    let bytes =
        words.iter().map(|word| (u64::from_le_bytes(*word).wrapping_mul(GATHER) >> 56) as u8);
    BooleanBuffer::new(bytes.collect::<Vec<u8>>().into(), 0, len)
}
