//! The loops that gain most from instructions which not every processor has.
//!
//! Each is compiled for several instruction sets, and the best that the running processor has is
//! called. Plain x86-64 cannot compare 64-bit lanes, multiply 32-bit ones or count bits.

use datafusion::arrow::buffer::BooleanBuffer;
use fearless_simd::{Level, dispatch};

/// A bit for each item, set if it passes `test`.
pub(super) fn mask<T: Copy>(items: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    let mut words = vec![0; items.len().div_ceil(64)];
    dispatch!(Level::new(), _ => fill_mask(items, &test, &mut words));
    BooleanBuffer::new(words.into(), 0, items.len())
}

/// Testing into bytes and then packing those vectorises, where setting bits does not.
#[inline(always)]
fn fill_mask<T: Copy>(items: &[T], test: &impl Fn(T) -> bool, words: &mut [u64]) {
    /// Multiplying by this gathers the low bits of eight bytes in the top one.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    for (items, words) in items.chunks(1024).zip(words.chunks_mut(16)) {
        let mut flags = [0_u8; 1024];
        for (flag, &item) in flags.iter_mut().zip(items) {
            *flag = u8::from(test(item));
        }
        for (word, flags) in words.iter_mut().zip(flags.as_chunks::<64>().0) {
            let mut bytes = [0; 8];
            for (byte, flags) in bytes.iter_mut().zip(flags.as_chunks::<8>().0) {
                *byte = (u64::from_le_bytes(*flags).wrapping_mul(GATHER) >> 56) as u8;
            }
            *word = u64::from_ne_bytes(bytes);
        }
    }
}

/// The position of each bit that is set, counted from `first`.
pub(super) fn set_positions(mask: &BooleanBuffer, count: usize, first: u32) -> Vec<u32> {
    let mut positions = vec![0; count + 64];
    dispatch!(Level::new(), _ => fill_positions(mask, first, &mut positions));
    positions.truncate(count);
    positions
}

/// Takes bits eight at a time, past the last that is set, so that few branches are mispredicted.
#[inline(always)]
fn fill_positions(mask: &BooleanBuffer, mut first: u32, positions: &mut [u32]) {
    let mut filled = 0;
    for mut word in mask.bit_chunks().iter_padded() {
        let count = word.count_ones() as usize;
        for eight in positions[filled..filled + count.next_multiple_of(8)].as_chunks_mut::<8>().0 {
            for position in eight {
                *position = first + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
        }
        (filled, first) = (filled + count, first + 64);
    }
}

/// Appends a digit to each number.
pub(super) fn push_digits(numbers: &mut [u32], base: u32, digits: &[u32]) {
    dispatch!(Level::new(), _ => for (number, digit) in numbers.iter_mut().zip(digits) {
        *number = *number * base + digit;
    });
}

/// For each of `limits`, how many of `rows` are below it. Both are in ascending order, and no row
/// reaches the last limit.
pub(super) fn count_below(rows: &[u32], limits: &[u32]) -> Vec<u32> {
    let mut words = vec![0_u64; limits.last().map_or(0, |&last| last as usize / 64 + 1)];
    let mut counts = vec![0; limits.len()];
    dispatch!(Level::new(), _ => fill_counts(rows, limits, &mut words, &mut counts));
    counts
}

#[inline(always)]
fn fill_counts(rows: &[u32], limits: &[u32], words: &mut [u64], counts: &mut [u32]) {
    // The word is kept in a register, since reading back what was just stored is slow.
    let (mut word, mut last) = (0, 0);
    for &row in rows {
        word = std::hint::select_unpredictable(row / 64 == last, word, 0) | 1 << (row % 64);
        last = row / 64;
        words[last as usize] = word;
    }
    let (mut before_word, mut total) = (vec![0; words.len()], 0);
    for (before, word) in before_word.iter_mut().zip(&*words) {
        (*before, total) = (total, total + word.count_ones());
    }
    for (count, &limit) in counts.iter_mut().zip(limits) {
        let word = limit as usize / 64;
        *count = before_word[word] + (words[word] & ((1 << (limit % 64)) - 1)).count_ones();
    }
}
