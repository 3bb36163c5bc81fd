//! The binder's signatures, until it is here.
#![allow(unused_variables)]

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::sql::sqlparser::ast;

use super::Column;
use crate::error::{Result, bail};
use crate::format::Zone;
use crate::pg_type::PgType;

#[derive(Clone)]
pub(crate) struct Typed {
    pub(crate) expr: Expr,
    pub(crate) ty: PgType,
}
pub(crate) struct Relation {
    pub(crate) plan: LogicalPlan,
    pub(crate) columns: Vec<Column>,
}
pub(crate) struct Query {
    pub(crate) plan: LogicalPlan,
    pub(crate) columns: Vec<Column>,
    pub(crate) parameters: Vec<PgType>,
    pub(crate) volatility: Volatility,
}
#[derive(Clone, Default)]
pub(crate) struct Parameters {
    pub(crate) types: Vec<Option<PgType>>,
    pub(crate) values: Option<Vec<ScalarValue>>,
}
#[derive(Clone, Copy)]
pub(crate) enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}
pub(crate) trait Names {
    fn relation(&self, name: &[String], planner: &Planner) -> Result<Relation>;
    fn table_function(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        planner: &Planner,
    ) -> Result<Option<Relation>>;
    fn function(&self, name: &[String], args: &[Typed], planner: &Planner)
    -> Result<Option<Typed>>;
    fn object_id(&self, name: Typed, ty: PgType) -> Result<Expr>;
    fn object_name(&self, id: Typed) -> Result<Expr>;
}
pub(crate) struct Context;
impl Context {
    pub(crate) fn new(zone: Zone, now: i64, parameters: Parameters) -> Self {
        Self
    }
    pub(crate) fn note(&self, volatility: Volatility) {}
    pub(crate) fn volatility(&self) -> Volatility {
        Volatility::Volatile
    }
}
fn pending<T>() -> Result<T> {
    bail!(FeatureNotSupported, "queries are not supported yet")
}
pub(crate) struct Planner<'a>(&'a dyn Names, &'a Context);
impl<'a> Planner<'a> {
    pub(crate) fn new(names: &'a dyn Names, context: &'a Context) -> Self {
        Self(names, context)
    }
    pub(crate) fn context(&self) -> &Context {
        self.1
    }
    pub(crate) fn scan(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<Relation> {
        pending()
    }
    pub(crate) fn adopt(&self, plan: LogicalPlan) -> Result<Relation> {
        pending()
    }
    pub(crate) fn query(&self, query: &ast::Query) -> Result<Relation> {
        pending()
    }
    pub(crate) fn query_as(&self, query: &ast::Query, types: &[PgType]) -> Result<Relation> {
        pending()
    }
    pub(crate) fn body(
        &self,
        query: &ast::Query,
        names: &dyn Names,
        args: &[(String, Typed)],
    ) -> Result<Relation> {
        pending()
    }
    pub(crate) fn scalar_body(
        &self,
        query: &ast::Query,
        names: &dyn Names,
        args: &[(String, Typed)],
    ) -> Result<Typed> {
        pending()
    }
    pub(crate) fn expression(&self, expr: &ast::Expr) -> Result<Typed> {
        pending()
    }
    pub(crate) fn expression_in(&self, expr: &ast::Expr, names: &dyn Names) -> Result<Typed> {
        pending()
    }
    pub(crate) fn row_expression(&self, expr: &ast::Expr, schema: &Schema) -> Result<Typed> {
        pending()
    }
    pub(crate) fn cast(&self, value: Typed, ty: PgType, coercion: Coercion) -> Result<Typed> {
        pending()
    }
    pub(crate) fn cast_columns(&self, relation: Relation, columns: &[Column]) -> Result<Relation> {
        pending()
    }
    pub(crate) fn finish(&self, relation: Relation) -> Result<Query> {
        pending()
    }
}
pub(crate) fn physical(expr: &Expr, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    pending()
}
pub(crate) fn is_castable(from: PgType, to: PgType, coercion: Coercion) -> bool {
    false
}
pub(crate) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
