//! Numbering the groups of rows.
//!
//! Each key gives a row a small integer, and the keys of a row are the digits of one number. That
//! number indexes an array if there are few enough of them, and is hashed if not. Keys too many for
//! 64 bits are taken in levels: the group number from one level is the first digit of the next.
//!
//! If the rows are sorted by a key, its groups are complete once it changes. That key is then no digit,
//! and an array for the other keys serves each of its values in turn.

use std::hint::select_unpredictable;

use hashbrown::HashMap;
use skein_base::error::Result;

use super::codes::Codes;
use super::encode::Encoder;
use super::expression::BoundExpr;
use super::positions::Positions;
use super::simd::push_digits;

const UNSEEN: u32 = u32::MAX;

/// The most slots of an array, beyond which it would fall out of the processor's caches.
const MAX_SLOTS: u64 = 1 << 22;

/// Groups are numbered from 0 in the order that their first rows come.
pub(super) struct Groups<'a> {
    levels: Vec<Level<'a>>,
    first_rows: Vec<u32>,
}

impl<'a> Groups<'a> {
    /// `chunks` are all the rows that will be assigned, in that order.
    pub(super) fn new(keys: &'a [BoundExpr], chunks: &[Positions]) -> Result<Self> {
        let rows = chunks.iter().map(Positions::len).sum();
        let all = keys.iter().map(|key| Digit::new(key, rows));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        all.retain(|digit| digit.base > 1);
        if let Some(level) = Level::sorted(&mut all, chunks, rows) {
            return Ok(Self { levels: vec![level], first_rows: Vec::new() });
        }

        let mut levels = Vec::new();
        let (mut digits, mut numbers) = (Vec::new(), 1_u64);
        for digit in all {
            if numbers.checked_mul(digit.base).is_none() {
                levels.push(Level::new(std::mem::take(&mut digits), numbers, rows));
                // A frame has under 2^32 rows, so a group number and any one digit fit.
                numbers = rows.max(1) as u64;
            }
            numbers *= digit.base;
            digits.push(digit);
        }
        if !digits.is_empty() {
            levels.push(Level::new(digits, numbers, rows));
        }
        Ok(Self { levels, first_rows: Vec::new() })
    }

    /// The group of each row, or `None` if every row of the frame is in group 0.
    pub(super) fn assign(&mut self, rows: &Positions) -> Result<Option<Vec<u32>>> {
        let mut groups = None;
        for level in &mut self.levels {
            groups = Some(level.assign(rows, groups)?);
        }
        if self.levels.is_empty() && self.first_rows.is_empty() && !rows.is_empty() {
            self.first_rows.push(rows.get(0));
        }
        Ok(groups)
    }

    pub(super) fn len(&self) -> usize {
        self.levels.last().map_or(&self.first_rows, |level| &level.first_rows).len()
    }

    /// The first row of each group, from which its key values can be read.
    pub(super) fn into_first_rows(mut self) -> Positions {
        Positions::List(self.levels.pop().map_or(self.first_rows, |level| level.first_rows))
    }
}

struct Level<'a> {
    digits: Vec<Digit<'a>>,
    table: GroupTable,
    first_rows: Vec<u32>,
}

enum GroupTable {
    Dense(Vec<u32>),
    Hashed(HashMap<u64, u32, foldhash::fast::RandomState>),
    Sorted(SortedTable),
}

/// The groups of rows that are sorted by one key.
struct SortedTable {
    key: Codes,
    /// For the other keys' number, the last group that had it, counted from 1.
    slots: Vec<u32>,
    /// The sorted key's code in the last row, and how many groups came before that code.
    code: u32,
    earlier_groups: u32,
}

impl SortedTable {
    /// Replaces each of the other keys' `numbers` with its group.
    fn assign(&mut self, rows: &Positions, numbers: &mut [u32], first_rows: &mut Vec<u32>) {
        let (slots, known) = (self.slots.as_mut_slice(), first_rows.len() as u32);
        let (mut last_code, mut earlier, mut groups) = (self.code, self.earlier_groups, known);
        let mut firsts = vec![0; numbers.len()];
        // Without a branch, since which rows start a group cannot be predicted.
        for ((number, code), at) in numbers.iter_mut().zip(self.key.map(rows, |code| code)).zip(0..)
        {
            earlier = select_unpredictable(code == last_code, earlier, groups);
            last_code = code;
            let slot = &mut slots[*number as usize];
            let is_new = *slot <= earlier;
            firsts[(groups - known) as usize] = at;
            groups += u32::from(is_new);
            *slot = select_unpredictable(is_new, groups, *slot);
            *number = *slot - 1;
        }
        (self.code, self.earlier_groups) = (last_code, earlier);
        first_rows.extend(firsts[..(groups - known) as usize].iter().map(|&at| rows.get(at)));
    }
}

impl<'a> Level<'a> {
    fn new(digits: Vec<Digit<'a>>, numbers: u64, rows: usize) -> Self {
        let table = match is_dense(numbers, rows) {
            true => GroupTable::Dense(vec![UNSEEN; numbers as usize]),
            false => GroupTable::Hashed(HashMap::default()),
        };
        Self { digits, table, first_rows: Vec::new() }
    }

    /// Takes all `digits`, if the rows may have many groups and are sorted by one of them.
    fn sorted(digits: &mut Vec<Digit<'a>>, chunks: &[Positions], rows: usize) -> Option<Self> {
        let all =
            digits.iter().try_fold(1_u64, |numbers, digit| numbers.checked_mul(digit.base))?;
        let (at, key, numbers) = digits.iter().enumerate().find_map(|(at, digit)| {
            let (DigitSource::Codes(key), numbers) = (&digit.source, all / digit.base) else {
                return None;
            };
            (all > rows as u64 / 64 && numbers <= MAX_SLOTS && key.is_sorted(chunks))
                .then_some((at, *key, numbers))
        })?;
        digits.remove(at);
        let slots = vec![0; numbers as usize];
        let table = SortedTable { key: key.clone(), slots, code: 0, earlier_groups: 0 };
        let (digits, table) = (std::mem::take(digits), GroupTable::Sorted(table));
        Some(Self { digits, table, first_rows: Vec::new() })
    }

    fn assign(&mut self, rows: &Positions, earlier: Option<Vec<u32>>) -> Result<Vec<u32>> {
        let Self { digits, table, first_rows } = self;
        let (mut groups, digits) = match (earlier, digits.as_mut_slice()) {
            (Some(groups), digits) => (groups, digits),
            (None, [first, others @ ..]) => (first.values(rows)?, others),
            (None, none) => (vec![0; rows.len()], none),
        };
        if !matches!(table, GroupTable::Hashed(_)) {
            for digit in &mut *digits {
                push_digits(&mut groups, digit.base as u32, &digit.values(rows)?);
            }
        }
        let mut new_group = |position| {
            first_rows.push(rows.get(position));
            first_rows.len() as u32 - 1
        };
        match table {
            GroupTable::Sorted(table) => table.assign(rows, &mut groups, first_rows),
            GroupTable::Dense(table) => {
                let table = table.as_mut_slice();
                for (position, group) in groups.iter_mut().enumerate() {
                    let slot = &mut table[*group as usize];
                    if *slot == UNSEEN {
                        *slot = new_group(position);
                    }
                    *group = *slot;
                }
            }
            GroupTable::Hashed(table) => {
                let mut numbers: Vec<u64> = groups.iter().map(|&n| n.into()).collect();
                for digit in digits {
                    let base = digit.base;
                    let values = digit.values(rows)?;
                    numbers
                        .iter_mut()
                        .zip(values)
                        .for_each(|(n, value)| *n = *n * base + u64::from(value));
                }
                assign_by_ranges(&numbers, &mut groups, |position, number| {
                    *table.entry(number).or_insert_with(|| new_group(position))
                });
            }
        }
        Ok(groups)
    }
}

/// Whether an array of so many slots beats a hash table. Clearing a slot costs about a twentieth of
/// hashing a row.
fn is_dense(slots: u64, rows: usize) -> bool {
    slots <= (rows as u64 * 16).min(MAX_SLOTS)
}

/// Sets `groups` to `find` of each number, called once for each range of equal numbers: stored
/// order puts equal keys together. Ranges are found without a branch, since their ends cannot be
/// predicted.
fn assign_by_ranges(numbers: &[u64], groups: &mut [u32], mut find: impl FnMut(usize, u64) -> u32) {
    let Some(first) = numbers.first() else { return };
    let mut starts = vec![0; numbers.len() + 1];
    let (mut ranges, mut previous) = (0, !first);
    for (position, (&number, range)) in numbers.iter().zip(&mut *groups).enumerate() {
        starts[ranges] = position as u32;
        ranges += usize::from(number != previous);
        *range = ranges as u32 - 1;
        previous = number;
    }
    for start in &mut starts[..ranges] {
        *start = find(*start as usize, numbers[*start as usize]);
    }
    groups.iter_mut().for_each(|range| *range = starts[*range as usize]);
}

/// One key as integers below `base`, equal where the key's values are.
struct Digit<'a> {
    base: u64,
    source: DigitSource<'a>,
}

enum DigitSource<'a> {
    Codes(&'a Codes),
    /// Many codes may give one result, as the seconds of a day give one of 24 hours.
    Recoded(&'a Codes, Vec<u32>),
    Encoded(&'a BoundExpr, Option<Encoder>),
}

impl<'a> Digit<'a> {
    fn new(key: &'a BoundExpr, rows: usize) -> Result<Self> {
        let (base, source) = match (key, key.lookup()) {
            (BoundExpr::Column(_), Some((codes, values))) => {
                (values.len(), DigitSource::Codes(codes))
            }
            (_, Some((codes, results))) => {
                let mut encoder = Encoder::new(results.data_type())?;
                let recoded = encoder.encode(results)?;
                (encoder.len(), DigitSource::Recoded(codes, recoded))
            }
            (_, None) => (rows.max(2), DigitSource::Encoded(key, None)),
        };
        Ok(Self { base: base as u64, source })
    }

    fn values(&mut self, rows: &Positions) -> Result<Vec<u32>> {
        match &mut self.source {
            DigitSource::Codes(codes) => Ok(codes.map(rows, |code| code)),
            DigitSource::Recoded(codes, recoded) => {
                let recoded = recoded.as_slice();
                Ok(codes.map(rows, move |code| recoded[code as usize]))
            }
            DigitSource::Encoded(key, encoder) => {
                let values = key.evaluate(rows)?;
                match encoder {
                    Some(encoder) => encoder.encode(&values),
                    None => encoder.insert(Encoder::new(values.data_type())?).encode(&values),
                }
            }
        }
    }
}
