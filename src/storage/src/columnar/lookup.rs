//! Joining rows to a table in which each key finds one row at most.
//!
//! No row is ever repeated, so a join only drops rows and adds columns. A key that has codes is
//! looked up once for each of its values, and with no hashing at all if both sides share a
//! dictionary.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_expr::PhysicalExprRef;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::codes::NULL_CODE;
use super::column::{Column, position_of_null};
use super::encode::survives_grouping;
use super::expression::BoundExpr;
use super::frame::Selection;
use super::order::Equality;
use super::positions::Positions;
use super::simd::mask;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Semi,
    Anti,
}

/// Whether values of this type are equal only if their bits are, as a key's must be here.
pub fn is_exact_key(data_type: &DataType) -> bool {
    survives_grouping(data_type)
}

/// The right side of a join. Of rows with equal keys, one is found.
pub struct LookupTable {
    keys: Vec<Column>,
    /// Each has one more row than the keys, of NULL, for the rows that find none.
    values: Vec<Column>,
    len: usize,
    matches_null: bool,
    by_hash: OnceLock<Result<KeyTable>>,
}

impl LookupTable {
    /// `matches_null` says whether NULL equals NULL.
    pub fn new(
        keys: Vec<Column>,
        values: Vec<Column>,
        len: usize,
        matches_null: bool,
    ) -> Result<Self> {
        let with_null_row = |column: Column| match column.codes {
            Some(_) => column.select_or_null((0..len as u32).chain([NULL_CODE]).collect()),
            None => Column::encode(&concat(&[
                &column.values,
                &new_null_array(column.values.data_type(), 1),
            ])?),
        };
        let values = values.into_iter().map(with_null_row).collect::<Result<_>>()?;
        Ok(Self { keys, values, len, matches_null, by_hash: OnceLock::new() })
    }

    pub fn bytes(&self) -> usize {
        self.keys.iter().chain(&self.values).map(Column::bytes).sum::<usize>()
            + KEY_TABLE_ROW_BYTES * self.len
    }

    /// Whether no two rows have the same key.
    pub fn is_unique(&self) -> Result<bool> {
        Ok(self.by_hash()?.is_unique)
    }

    /// The rows of `input` that the join keeps, and for those the table's values.
    pub async fn join(
        &self,
        input: &Selection,
        keys: &[PhysicalExprRef],
        kind: JoinKind,
    ) -> Result<(Positions, Vec<Column>)> {
        let keys = keys.iter().map(|key| BoundExpr::new(key, &input.frame, input.len()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let by_code = match keys[..] {
            [ref key] if let Some((codes, results)) = key.lookup() => {
                self.find_each_value(results, input.len())?.map(|found| (codes, found))
            }
            _ => None,
        };
        let (missing, mut kept, mut matches) = (self.len as u32, Vec::new(), Vec::new());
        for rows in &input.chunks {
            let mut found = match &by_code {
                Some((codes, found)) => codes.map(rows, |code| found[code as usize]),
                None => {
                    let keys = keys.iter().map(|key| key.evaluate(rows));
                    self.by_hash()?.find(&keys.collect::<Result<Vec<_>>>()?, missing)?
                }
            };
            if kind == JoinKind::Left {
                kept.push(rows.clone());
                matches.append(&mut found);
            } else {
                let keeps_missing = kind == JoinKind::Anti;
                let is_kept = mask(&found, move |row| (row == missing) == keeps_missing);
                kept.push(rows.filter(&is_kept));
                if !self.values.is_empty() {
                    Positions::List(found).filter(&is_kept).append_to(&mut matches);
                }
            }
            checkpoint().await;
        }
        let matches = Positions::List(matches);
        let values = self.values.iter().map(|column| column.select(&matches));
        Ok((Positions::concat(&kept), values.collect::<Result<_>>()?))
    }

    /// The row for each value of a dictionary, unless it is less work to look up so many `rows`.
    fn find_each_value(&self, values: &ArrayRef, rows: usize) -> Result<Option<Vec<u32>>> {
        let missing = self.len as u32;
        if let [Column { values: own, codes: Some(codes) }] = &self.keys[..]
            && Arc::ptr_eq(own, values)
        {
            let mut found = vec![missing; values.len()];
            let codes = codes.map(&Positions::Range(0..self.len), |code| code);
            codes.iter().zip(0..).for_each(|(&code, row)| found[code as usize] = row);
            if let Some(null) = position_of_null(values).filter(|_| !self.matches_null) {
                found[null] = missing;
            }
            return Ok(Some(found));
        }
        let find = || self.by_hash()?.find(std::slice::from_ref(values), missing);
        (values.len() <= rows).then(find).transpose()
    }

    fn by_hash(&self) -> Result<&KeyTable> {
        let build = || {
            let keys = self.keys.iter().map(|key| key.take(&Positions::Range(0..self.len)));
            KeyTable::new(keys.collect::<Result<_>>()?, self.matches_null)
        };
        self.by_hash.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

/// At most so many bytes a row go to a [`KeyTable`].
pub(super) const KEY_TABLE_ROW_BYTES: usize = 18;

/// A hash table of the rows of some arrays.
pub(super) struct KeyTable {
    keys: Vec<ArrayRef>,
    /// Each row with the low half of its hash, which spares most comparisons of values.
    rows: HashTable<(u32, u32)>,
    is_unique: bool,
}

impl KeyTable {
    pub(super) fn new(keys: Vec<ArrayRef>, has_nulls: bool) -> Result<Self> {
        let (hashes, equalities) = (hashes(&keys)?, equalities(&keys, &keys)?);
        let (mut rows, mut is_unique) = (HashTable::with_capacity(hashes.len()), true);
        for (row, &hash) in hashes.iter().enumerate() {
            if !has_nulls && keys.iter().any(|key| key.is_null(row)) {
                continue;
            }
            match rows.find(hash, |entry| matches(&equalities, entry, hash, row)) {
                Some(_) => is_unique = false,
                None => {
                    rows.insert_unique(hash, (hash as u32, row as u32), |&(_, row)| {
                        hashes[row as usize]
                    });
                }
            }
        }
        Ok(Self { keys, rows, is_unique })
    }

    pub(super) fn find(&self, keys: &[ArrayRef], missing: u32) -> Result<Vec<u32>> {
        let equalities = equalities(&self.keys, keys)?;
        // Hashes and values are compared in loops of their own, in which the cache misses overlap.
        let hashes = hashes(keys)?;
        let row_of = |entry: Option<&(u32, u32)>| entry.map_or(missing, |&(_, row)| row);
        let guess = |&hash: &u64| row_of(self.rows.find(hash, |entry| entry.0 == hash as u32));
        let mut found: Vec<u32> = hashes.iter().map(guess).collect();
        for (row, (found, &hash)) in found.iter_mut().zip(&hashes).enumerate() {
            if *found != missing && !matches(&equalities, &(hash as u32, *found), hash, row) {
                *found =
                    row_of(self.rows.find(hash, |entry| matches(&equalities, entry, hash, row)));
            }
        }
        Ok(found)
    }
}

#[inline]
fn matches(equalities: &[Equality], entry: &(u32, u32), hash: u64, row: usize) -> bool {
    entry.0 == hash as u32
        && equalities.iter().all(|equality| equality.holds(entry.1 as usize, row))
}

fn equalities(left: &[ArrayRef], right: &[ArrayRef]) -> Result<Vec<Equality>> {
    left.iter().zip(right).map(|(left, right)| Equality::new(left, right)).collect()
}

/// A hash of each row, which is the same for equal rows of any arrays.
pub(crate) fn hashes(keys: &[ArrayRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; keys.first().map_or(0, |key| key.len())];
    create_hashes(keys, &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}
