//! What the text of a view or function comes to mean, given the tables as they are.
//!
//! Names, `*`, `NATURAL` and aliases by position all reach other columns when a table is altered.
//! Whichever it is, the optimised plan then reads other stored columns, or there is no plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::Column;
use skein_catalog::{ColumnId, Definition, FunctionDef, TableId, ViewDef};
use skein_planner::binder::Parameters;
use skein_planner::parser::Returns;
use skein_planner::parser::build::{self, Select};
use skein_storage::scan::SegmentTable;

use crate::environment::{Environment, SUPERUSER, function_definition};

#[derive(PartialEq)]
pub struct Meaning {
    columns: Vec<Column>,
    tables: BTreeSet<TableId>,
    /// What each scan reads. `None` if the plan fails on its constants alone.
    scans: Option<Vec<BTreeSet<ColumnId>>>,
}

impl Meaning {
    /// `None` unless the definition is a view or function that can be planned.
    pub fn of(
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
                Definition::Function(function) => binder.query(&call(function)?)?,
                _ => return Ok(None),
            };
            binder.finish(rows).map(Some)
        });
        let (query, reads) = planned.ok()?;
        let query = query?;
        let tables = reads.tables.iter().map(|table| table.def.id).collect();
        let scans = state.optimize(&query.plan).ok().and_then(|plan| scans(&plan));
        Some(Self { columns: query.columns, tables, scans })
    }

    pub fn reads(&self, table: TableId) -> bool {
        self.tables.contains(&table)
    }
}

/// A query that calls the function with a NULL for each argument.
fn call(function: &FunctionDef) -> Result<ast::Query> {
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
            let given = scan.projected_schema.fields().iter();
            let given = given.filter_map(|field| source.table.def.column(field.name()));
            let tested = source.columns_of(&scan.filters);
            let read: BTreeSet<_> = given.chain(&tested).map(|column| column.id).collect();
            scans.push(read);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).ok()?;
    Some(scans)
}
