//! Bloom filters on indexed columns, which spare a lookup the segments that lack its values.
//!
//! Like a zone map, a filter follows from its column and is built when first needed. It takes about
//! a byte for each distinct value, and so stays in the cache long after the column has left it.

use std::slice;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::parquet::bloom_filter::Sbbf;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_base::types::data_type;
use skein_catalog::{ColumnDef, ColumnId, Segment, SegmentId, TableDef};

use super::reader::SegmentReader;

const FALSE_POSITIVE_RATE: f64 = 0.01;

/// A smaller segment is as quick to read as to filter.
const MIN_ROWS: u64 = 1000;

/// A condition that an indexed column has one of some values.
#[derive(Clone)]
pub(super) struct IndexLookup {
    column: ColumnDef,
    hashes: Vec<u64>,
}

impl IndexLookup {
    pub(super) fn of(condition: &Expr, table: &TableDef) -> Option<Self> {
        let (column, values) = alternatives(condition)?;
        let column = table.column(column)?;
        let values = ScalarValue::iter_to_array(values.into_iter().cloned()).ok()?;
        // A float equals values with other bits.
        let is_exact = *values.data_type() == data_type(&column.column_type)
            && !values.data_type().is_floating();
        table.indexes.iter().find(|index| is_exact && index.columns().contains(&column.id))?;
        Some(Self { column: column.clone(), hashes: hashes(&values).ok()? })
    }

    /// False only if no row of the segment passes.
    pub(super) async fn may_pass(&self, reader: &SegmentReader, segment: &Segment) -> Result<bool> {
        if segment.rows < MIN_ROWS {
            return Ok(true);
        }
        let build = async {
            let frame = reader.frame(segment, slice::from_ref(&self.column)).await?;
            let hashes = hashes(&frame.columns[0].values)?;
            let mut filter = Sbbf::new_with_ndv_fpp(hashes.len() as u64, FALSE_POSITIVE_RATE)?;
            hashes.iter().for_each(|hash| filter.insert(hash));
            Ok(filter)
        };
        let filter =
            reader.cache.get_or_compute(FilterKey(segment.id, self.column.id), build).await?;
        Ok(self.hashes.iter().any(|hash| filter.check(hash)))
    }
}

/// The column and the constants of `column = a`, `column IN (a, b)` or an OR of those.
fn alternatives(condition: &Expr) -> Option<(&str, Vec<&ScalarValue>)> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            Some((&left.try_as_col()?.name, vec![right.as_literal()?]))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let ((column, first), (other, second)) = (alternatives(left)?, alternatives(right)?);
            (column == other).then(|| (column, [first, second].concat()))
        }
        Expr::InList(InList { expr, list, negated: false }) => Some((
            &expr.try_as_col()?.name,
            list.iter().map(Expr::as_literal).collect::<Option<_>>()?,
        )),
        _ => None,
    }
}

fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}

#[derive(PartialEq, Eq, Hash)]
struct FilterKey(SegmentId, ColumnId);

impl CacheKey for FilterKey {
    type Value = Sbbf;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, filter: &Sbbf) -> usize {
        filter.num_blocks() * 32
    }
}
