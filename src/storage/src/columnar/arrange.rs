//! The order of rows in a segment.
//!
//! The rows of a key group (a visit, say) lie together, in `order_by` order, and key groups lie in
//! the order of their earliest times. So a visit is read in one piece and an hour in few.

use datafusion::arrow::compute::{SortOptions, cast, rank};
use datafusion::arrow::datatypes::DataType;
use skein_base::error::Result;

use super::column::Column;
use super::expression::BoundExpr;
use super::groups::Groups;
use super::positions::Positions;

/// The positions of `len` rows in stored order: ascending, NULLs last, and ties in input order.
/// With neither a cluster key nor `order_by`, rows are ordered by `time`.
pub(crate) fn arrange(
    len: usize,
    cluster_by: &[Column],
    order_by: &[Column],
    time: Option<&Column>,
) -> Result<Vec<u32>> {
    let mut keys = order_by.iter().map(|column| ranks(column, len)).collect::<Result<Vec<_>>>()?;
    if keys.is_empty() {
        keys.extend(time.map(|time| ranks(time, len)).transpose()?);
    }
    if !cluster_by.is_empty() {
        keys.insert(0, key_group_ranks(cluster_by, time, len)?);
    }
    // Each sort is stable, so the most significant key is sorted last.
    Ok(keys
        .iter()
        .rev()
        .fold((0..len as u32).collect(), |rows, key| counting_sort(&Positions::List(rows), key)))
}

/// For each row a small integer that sorts as its value does.
fn ranks(column: &Column, len: usize) -> Result<Vec<u32>> {
    if column.is_constant() {
        return Ok(Vec::new());
    }
    // Arrow cannot rank views.
    let values = match column.values.data_type() {
        DataType::Utf8View => cast(&column.values, &DataType::LargeUtf8)?,
        _ => column.values.clone(),
    };
    let ranks = rank(&values, Some(SortOptions { descending: false, nulls_first: false }))?;
    Ok(match &column.codes {
        Some(codes) => codes.map(&Positions::Range(0..len), |code| ranks[code as usize]),
        None => ranks,
    })
}

/// For each row, the rank of its key group.
fn key_group_ranks(cluster_by: &[Column], time: Option<&Column>, len: usize) -> Result<Vec<u32>> {
    let keys: Vec<BoundExpr> = cluster_by.iter().cloned().map(BoundExpr::Column).collect();
    let mut groups = Groups::new(&keys, &[Positions::Range(0..len)])?;
    let Some(assigned) = groups.assign(&Positions::Range(0..len))? else { return Ok(Vec::new()) };
    let Some(time) = time else { return Ok(assigned) };

    let mut earliest = vec![u32::MAX; groups.len()];
    for (&group, time) in assigned.iter().zip(ranks(time, len)?) {
        earliest[group as usize] = earliest[group as usize].min(time);
    }
    let mut in_order: Vec<u32> = (0..groups.len() as u32).collect();
    in_order.sort_by_key(|&group| earliest[group as usize]);
    let mut group_ranks = vec![0; groups.len()];
    for (group_rank, group) in in_order.into_iter().enumerate() {
        group_ranks[group as usize] = group_rank as u32;
    }
    Ok(assigned.iter().map(|&group| group_ranks[group as usize]).collect())
}

/// A stable counting sort of `rows` by their `key`. An empty key is the same for all.
pub(super) fn counting_sort(rows: &Positions, key: &[u32]) -> Vec<u32> {
    let Some(&greatest) = key.iter().max() else { return rows.iter().collect() };
    let mut next = vec![0_u32; greatest as usize + 1];
    key.iter().for_each(|&value| next[value as usize] += 1);
    let mut before = 0;
    for slot in &mut next {
        before += std::mem::replace(slot, before);
    }
    let mut sorted = vec![0; rows.len()];
    for row in rows.iter() {
        let slot = &mut next[key[row as usize] as usize];
        sorted[*slot as usize] = row;
        *slot += 1;
    }
    sorted
}
