//! The system columns `tableoid` and `ctid`.
//!
//! A `ctid` is a row's position in its table as one snapshot has it. Any write or merge may change
//! it, so only a query can read it, and no statement can change a row by it.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Volatility;
use skein_base::error::Result;
use skein_base::types::PgType;
use skein_catalog::{ALL_DAYS, Table};
use skein_planner::binder::{Binder, Coercion, NamedRelation, Typed};
use skein_storage::scan::SegmentNumbers;

use crate::blocking::wait_for;
use crate::environment::inventory::ROWS_PER_BLOCK;
use crate::environment::{Environment, Relation};

/// Puts `ctid` in the place of the row id that is the last column.
pub(super) fn with_ctid(
    mut named: NamedRelation,
    table: &Table,
    binder: &Binder,
) -> Result<NamedRelation> {
    binder.context().note_volatility(Volatility::Volatile);
    let Some(id) = named.rows.values().pop() else { return Ok(named) };
    let apply = |left, op, right: i64| binder.builtin(op, vec![left, Typed::from(right)]);
    let segments = wait_for(SegmentNumbers::new(table).within(ALL_DAYS))?;
    let starts = segments.iter().scan(0, |rows, (_, segment)| {
        Some(ScalarValue::from(std::mem::replace(rows, *rows + segment.rows as i64)))
    });
    let starts = ScalarValue::new_list_nullable(&Vec::from_iter(starts), &PgType::Int8.data_type());
    let starts = Typed::literal(ScalarValue::List(starts), PgType::Array(&PgType::Int8));
    let segment = apply(apply(id.clone(), "/", 1 << 32)?, "+", 1)?;
    let segment = binder.cast(segment, PgType::Int4, Coercion::Assignment)?;
    let start = binder.builtin("array element", vec![starts, segment])?;
    let position = binder.builtin("+", vec![start, apply(id, "%", 1 << 32)?])?;
    let block = apply(apply(position.clone(), "/", ROWS_PER_BLOCK as i64)?, "*", 1 << 16)?;
    let offset = apply(apply(position, "%", ROWS_PER_BLOCK as i64)?, "+", 1)?;
    let ctid = Typed { ty: PgType::Tid, ..binder.builtin("+", vec![block, offset])? };
    named.rows.columns.pop();
    append(named, "ctid", ctid, binder)
}

pub(super) fn with_table_oid(
    named: NamedRelation,
    relation: &Relation,
    environment: &Environment,
    binder: &Binder,
) -> Result<NamedRelation> {
    let oid = ScalarValue::from(environment.inventory().oid(&relation.object()));
    append(named, "tableoid", Typed::literal(oid, PgType::Oid), binder)
}

/// Adds a system column, unless the table has a column of its own by that name.
fn append(
    named: NamedRelation,
    name: &str,
    value: Typed,
    binder: &Binder,
) -> Result<NamedRelation> {
    let is_taken = named.rows.columns.iter().any(|column| column.name == name);
    let rows = binder.append(named.rows, if is_taken { "" } else { name }, value)?;
    Ok(NamedRelation { rows, system_columns: named.system_columns + 1, ..named })
}
