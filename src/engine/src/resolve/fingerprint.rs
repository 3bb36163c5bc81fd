//! Detects whether altering a table changes the meaning of a view or function.
//!
//! Column names, `*`, `NATURAL` and positional aliases can all resolve to other columns after an
//! `ALTER TABLE`. In each case the optimised plan then reads other stored columns, or planning
//! fails, so it is enough to compare fingerprints from before and after.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_base::types::Column;
use skein_catalog::{ColumnId, Definition, FunctionDef, TableId, ViewDef};
use skein_planner::binder::Parameters;
use skein_planner::parser::Returns;
use skein_planner::parser::build::{self, Select};
use skein_storage::scan::SegmentTable;

use crate::environment::{Environment, SUPERUSER, function_definition};

/// The result columns of a view or function, and the tables and stored columns that it reads.
#[derive(PartialEq)]
pub(crate) struct PlanFingerprint {
    columns: Vec<Column>,
    tables: BTreeSet<TableId>,
    /// The columns that each scan reads. `None` if optimising fails on the plan's constants alone.
    scans: Option<Vec<BTreeSet<ColumnId>>>,
}

impl PlanFingerprint {
    /// `None` unless the definition is a view or function that can be planned.
    pub(crate) fn of(
        definition: &Definition,
        environment: &Arc<Environment>,
        state: &SessionState,
    ) -> Option<Self> {
        let planned = environment.resolve(SUPERUSER, Parameters::default(), |names, binder| {
            let rows = match definition {
                Definition::View(view) => {
                    let inlined = ViewDef { materialized: false, ..ViewDef::clone(view) };
                    names.view(&Arc::new(inlined), binder)?
                }
                Definition::Function(function) => binder.query(&call_with_nulls(function)?)?,
                _ => return Ok(None),
            };
            binder.finish(rows).map(Some)
        });
        let (query, references) = planned.ok()?;
        let query = query?;
        let tables = references.tables.iter().map(|table| table.def.id).collect();
        let scans = state.optimize(&query.plan).ok().and_then(|plan| scans(&plan));
        Some(Self { columns: query.columns, tables, scans })
    }

    pub(crate) fn reads(&self, table: TableId) -> bool {
        self.tables.contains(&table)
    }
}

/// A query that calls the function with a NULL for each argument.
fn call_with_nulls(function: &FunctionDef) -> Result<ast::Query> {
    let definition = function_definition(function)?;
    let name = [&function.name.schema, &function.name.name];
    let args = vec![build::null(); definition.parameters.len()];
    let (item, from) = match definition.returns {
        Returns::Table(_) => (
            ast::SelectItem::Wildcard(Default::default()),
            Some(build::relation(&name, Some(args))),
        ),
        Returns::Scalar(_) => (ast::SelectItem::UnnamedExpr(build::call(&name, args)), None),
    };
    Ok(Select { items: vec![item], from, ..Select::default() }.into())
}

fn scans(plan: &LogicalPlan) -> Option<Vec<BTreeSet<ColumnId>>> {
    let mut scans = Vec::new();
    let visit = |node: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(source) = SegmentTable::of(scan)
        {
            let projected = scan.projected_schema.fields().iter();
            let projected = projected.filter_map(|field| source.table.def.column(field.name()));
            let filtered = source.columns_of(&scan.filters);
            let read: BTreeSet<_> = projected.chain(&filtered).map(|column| column.id).collect();
            scans.push(read);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).ok()?;
    Some(scans)
}
