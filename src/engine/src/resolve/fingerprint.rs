//! Detects whether altering a table changes the meaning of a view, function or policy.
//!
//! Column names, `*`, `NATURAL` and positional aliases can all resolve to other columns after an
//! `ALTER TABLE`. In each case the optimised plan then reads other stored columns, or planning
//! fails, so it is enough to compare fingerprints from before and after.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_base::types::Column;
use skein_catalog::{ColumnId, Conflict, Definition, FunctionDef, TableDef, TableId};
use skein_planner::binder::{Binder, Parameters, Relation};
use skein_planner::parser::Returns;
use skein_planner::parser::build::{self, Select};
use skein_storage::scan::SegmentTable;

use super::resolver::{Resolver, typed_scan};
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
    /// `None` unless the definition is a view, a function or a table with policies, and can be planned.
    pub(crate) fn of(
        definition: &Definition,
        environment: &Arc<Environment>,
        state: &SessionState,
    ) -> Option<Self> {
        let planned = environment.resolve(SUPERUSER, Parameters::default(), |names, binder| {
            let rows = match definition {
                Definition::View(view) => names.inlined(view, binder)?,
                Definition::Table(table) if !table.row_security.policies.is_empty() => {
                    policy_conditions(table, names, binder)?
                }
                Definition::Function(function) => binder.query(&call_with_nulls(function)?)?,
                _ => return Ok(None),
            };
            binder.finish(rows).map(Some)
        });
        let (query, references) = planned.ok()?;
        let query = query?;
        let tables = references.tables.iter().map(|table| table.def.id).collect();
        let scans = match definition {
            // The optimiser would drop what a setting of this session happens to decide.
            Definition::Table(_) => {
                Some(Vec::from_iter(columns_read(&query.plan).iter().map(|own| [own.1].into())))
            }
            _ => state.optimize(&query.plan).ok().and_then(|plan| scans(&plan)),
        };
        Some(Self { columns: query.columns, tables, scans })
    }

    pub(crate) fn reads(&self, table: TableId) -> bool {
        self.tables.contains(&table)
    }
}

/// The conditions of a table's policies together, as its one column.
fn policy_conditions(table: &TableDef, names: &Resolver, binder: &Binder) -> Result<Relation> {
    let Environment { snapshot, services, .. } = &**names.environment;
    let stored = snapshot.table_by_id(table.id).ok_or(Conflict::TableDropped)?;
    names.references.borrow_mut().tables.push(stored.clone());
    let scan = SegmentTable::new(stored.clone(), services.reader.clone(), |_| true);
    let (rows, mut conditions) = (typed_scan(table, Arc::new(scan), binder)?, Vec::new());
    for policy in &table.row_security.policies {
        for sql in policy.using.iter().chain(&policy.check) {
            conditions.push(names.policy_condition((table, policy, sql), &rows, false, binder)?);
        }
    }
    let all = conditions.into_iter().reduce(Expr::and).unwrap_or(lit(true));
    binder.append_test(Relation { columns: Vec::new(), ..rows }, all)
}

/// The stored columns that a plan's expressions name, in its order, and those that it passes on.
pub(super) fn columns_read(plan: &LogicalPlan) -> Vec<(TableId, ColumnId)> {
    let (mut tables, mut named) = (HashMap::new(), plan.schema().columns());
    let _never_fails = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(
                SegmentTable::of(scan).map(|own| (scan.table_name.clone(), own.table.def.clone())),
            );
        }
        // A projection that passes a column on does not read it.
        let is_read =
            |expr: &&Expr| !matches!((node, expr), (LogicalPlan::Projection(_), Expr::Column(_)));
        for expr in node.expressions().iter().filter(is_read) {
            expr.apply(|part| {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                    named.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    let stored = |column: &common::Column| {
        let table = tables.get(column.relation.as_ref()?)?;
        Some((table.id, table.column(&column.name)?.id))
    };
    named.iter().filter_map(stored).collect()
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
