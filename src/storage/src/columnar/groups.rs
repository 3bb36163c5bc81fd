//! Numbering the groups of rows.
//!
//! Each key gives a row a small integer, and the keys of a row are the digits of one number. That
//! number indexes an array if there are few enough of them, and is hashed if not. Keys too many for
//! 64 bits are taken in levels: the group number from one level is the first digit of the next.

use hashbrown::HashMap;
use skein_base::error::Result;

use super::column::{Codes, Encoder};
use super::expression::BoundExpr;
use super::positions::Positions;

const UNSEEN: u32 = u32::MAX;

/// Groups are numbered from 0 in the order that their first rows come.
pub(super) struct Groups<'a> {
    levels: Vec<Level<'a>>,
    first_rows: Vec<u32>,
}

impl<'a> Groups<'a> {
    /// `rows` is the total number of rows that will be assigned.
    pub(super) fn new(keys: &'a [BoundExpr], rows: usize) -> Result<Self> {
        let mut levels = Vec::new();
        let (mut digits, mut numbers) = (Vec::new(), 1_u64);
        for key in keys {
            let digit = Digit::new(key, rows)?;
            if digit.base == 1 {
                continue;
            }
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
}

impl<'a> Level<'a> {
    fn new(digits: Vec<Digit<'a>>, numbers: u64, rows: usize) -> Self {
        // Clearing a slot costs about a twentieth of hashing a row.
        let table = match numbers <= (rows as u64 * 16).min(1 << 22) {
            true => GroupTable::Dense(vec![UNSEEN; numbers as usize]),
            false => GroupTable::Hashed(HashMap::default()),
        };
        Self { digits, table, first_rows: Vec::new() }
    }

    fn assign(&mut self, rows: &Positions, earlier: Option<Vec<u32>>) -> Result<Vec<u32>> {
        let Self { digits, table, first_rows } = self;
        let mut new_group = |position| {
            first_rows.push(rows.get(position));
            first_rows.len() as u32 - 1
        };
        let (mut groups, digits) = match earlier {
            Some(groups) => (groups, &mut digits[..]),
            None => (digits[0].values(rows)?, &mut digits[1..]),
        };
        match table {
            GroupTable::Dense(table) => {
                for digit in digits {
                    let base = digit.base as u32;
                    let values = digit.values(rows)?;
                    groups.iter_mut().zip(values).for_each(|(n, value)| *n = *n * base + value);
                }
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
