//! The binder's public interface.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::sqlparser::ast;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};
use skein_base::memory::Budget;
use skein_base::types::{Column, PgType};

use super::context::RELATION_COST;
use super::decorrelate::outer_columns;
use super::grouping::Clause;
use super::query::WithScope;
use super::referenced_names::ReferencedNames;
use super::scope::Scope;
use super::{BindContext, Coercion, Typed, nodes};

/// A plan, with the SQL name and type of each of its columns.
#[derive(Clone, Debug)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
}

impl Relation {
    /// Each column, as an expression over the plan.
    pub fn values(&self) -> Vec<Typed> {
        let columns = nodes::columns(&self.plan).into_iter().zip(&self.columns);
        columns.map(|(expr, column)| Typed { expr, ty: column.ty }).collect()
    }
}

/// A table or view that a name stands for.
pub struct NamedRelation {
    pub rows: Relation,
    /// How many of the last columns are system columns, such as `ctid`, which `*` leaves out.
    pub system_columns: usize,
    /// The names of the primary key's columns.
    pub key: Vec<String>,
}

impl From<Relation> for NamedRelation {
    fn from(rows: Relation) -> Self {
        Self { rows, system_columns: 0, key: Vec::new() }
    }
}

/// What a query wants of a relation besides its columns.
#[derive(Clone, Copy, Default)]
pub struct RelationUse {
    pub reads_system_columns: bool,
    /// Set by `FOR UPDATE` and its kin, to whether the lock is waited for.
    pub lock: Option<bool>,
}

/// A fully bound query, ready to be optimised.
#[derive(Clone, Debug)]
pub struct BoundQuery {
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
    pub parameters: Vec<PgType>,
    pub volatility: Volatility,
}

/// Resolves the objects that a statement may name. A name is given as its parts, case-folded.
pub trait NameResolver {
    fn relation(
        &self,
        name: &[String],
        usage: RelationUse,
        binder: &Binder,
    ) -> Result<NamedRelation>;

    /// The budget for rows that a plan sets aside.
    fn memory(&self) -> &Arc<Budget>;

    /// Resolves a function in FROM. Takes precedence over the built-in set-returning functions.
    fn table_function(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<Relation>>;

    /// Resolves a scalar function. Takes precedence over the built-in ones.
    fn function(&self, name: &[String], args: &[Typed], binder: &Binder) -> Result<Option<Typed>>;

    /// Resolves a scalar function call that has named arguments.
    fn named_call(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<Typed>>;

    /// Casts text to `regclass` or another object identifier type.
    fn object_id(&self, name: Typed, ty: PgType) -> Result<Expr>;

    /// Casts `regclass` or another object identifier type to text.
    fn object_name(&self, id: Typed) -> Result<Expr>;

    /// The time zone for literals in a stored definition. `None` means the session's.
    fn definition_zone(&self) -> Option<Zone>;
}

/// Binds syntax at one point of a statement, and knows everything that a name there can refer to.
#[derive(Clone, Copy)]
pub struct Binder<'a> {
    pub(super) resolver: &'a dyn NameResolver,
    pub(super) context: &'a BindContext,
    pub(super) scope: Option<&'a Scope<'a>>,
    pub(super) with: Option<&'a WithScope<'a>>,
    /// The arguments of the view or function being expanded. `$1` is then the first of them.
    pub(super) arguments: Option<&'a [(String, Typed)]>,
    /// The name of the function being expanded, which may qualify its arguments' names.
    pub(super) function: &'a str,
    /// In a FROM clause, the names that its SELECT references. `None` means any column may be read.
    pub(super) referenced: Option<&'a ReferencedNames>,
    /// In a FROM clause, whether its SELECT names a system column.
    pub(super) reads_system_columns: bool,
    /// The query's `FOR UPDATE` clauses.
    pub(super) locks: &'a [ast::LockClause],
}

impl<'a> Binder<'a> {
    pub fn new(resolver: &'a dyn NameResolver, context: &'a BindContext) -> Self {
        Self {
            resolver,
            context,
            scope: None,
            with: None,
            arguments: None,
            function: "",
            referenced: None,
            reads_system_columns: false,
            locks: &[],
        }
    }

    pub fn context(&self) -> &'a BindContext {
        self.context
    }

    /// Whether the query may read this column of the table being resolved. If not, the resolver can
    /// leave the column out.
    pub fn may_read(&self, column: &str) -> bool {
        self.referenced.is_none_or(|referenced| referenced.contains(column))
    }

    /// A binder with the same resolver and another context, for something that must not depend on
    /// this statement.
    pub fn with_context<'b>(&'b self, context: &'b BindContext) -> Binder<'b> {
        Binder::new(self.resolver, context)
    }

    pub(super) fn with_scope<'b>(&'b self, scope: &'b Scope<'b>) -> Binder<'b> {
        Binder { scope: Some(scope), ..*self }
    }

    /// Scans a whole table. The columns' types come from [`PgType::of`].
    pub fn scan(&self, table: &str, provider: Arc<dyn TableProvider>) -> Result<Relation> {
        self.context.charge(RELATION_COST)?;
        let mut scan_names = self.context.scan_names.borrow_mut();
        let is_taken = scan_names.iter().any(|name| name == table);
        let name = if is_taken { self.context.fresh_name(table) } else { table.to_owned() };
        scan_names.push(name.clone());
        let source = provider_as_source(provider);
        let plan = LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()?;
        let columns = columns_of(&plan);
        let fields = plan.schema().fields().iter().zip(&columns);
        if fields.clone().all(|(field, column)| *field.data_type() == column.ty.data_type()) {
            return Ok(Relation { plan, columns });
        }
        self.adopt(plan)
    }

    /// Wraps a plan built outside the binder, giving it unique column names and canonical Arrow
    /// types.
    pub fn adopt(&self, plan: LogicalPlan) -> Result<Relation> {
        let columns = columns_of(&plan);
        let fields = nodes::columns(&plan).into_iter().zip(plan.schema().fields()).zip(&columns);
        let exprs = fields.map(|((expr, field), Column { name, ty })| {
            let fits = ty.has_records() || *field.data_type() == ty.data_type();
            let expr = if fits { expr } else { cast(expr, ty.data_type()) };
            expr.alias(self.context.fresh_name(name))
        });
        Ok(Relation { plan: nodes::project(plan.clone(), exprs.collect())?, columns })
    }

    pub fn query(&self, query: &ast::Query) -> Result<Relation> {
        let mut relation = self.query_for(query, &[])?;
        for column in relation.columns.iter_mut().filter(|column| column.ty == PgType::Unknown) {
            column.ty = PgType::Text;
        }
        Ok(relation)
    }

    /// Binds a query that must give the same rows wherever in the plan it is put.
    pub fn repeatable_query(&self, query: &ast::Query) -> Result<Relation> {
        let calls = self.context.volatile_calls.get();
        let relation = self.query(query)?;
        if self.context.volatile_calls.get() > calls || !outer_columns(&relation.plan).is_empty() {
            bail!(
                FeatureNotSupported,
                "a table argument cannot be volatile or read an outer query"
            );
        }
        Ok(relation)
    }

    /// Binds a query and casts its leading columns to `targets`, as an assignment would.
    pub fn query_as(&self, query: &ast::Query, targets: &[PgType]) -> Result<Relation> {
        let relation = self.query_for(query, targets)?;
        let mut columns = relation.columns.clone();
        columns.iter_mut().zip(targets).for_each(|(column, ty)| column.ty = *ty);
        self.cast_for_table(relation, &columns)
    }

    /// Renames each column and casts it as an assignment would.
    pub fn cast_columns(&self, relation: Relation, columns: &[Column]) -> Result<Relation> {
        self.cast_each(relation, columns, |value, ty| self.cast(value, ty, Coercion::Assignment))
    }

    /// As [`Self::cast_columns`], to exactly the types of a table's columns.
    pub fn cast_for_table(&self, relation: Relation, columns: &[Column]) -> Result<Relation> {
        self.cast_each(relation, columns, |value, ty| self.cast_for_column(value, ty))
    }

    fn cast_each(
        &self,
        relation: Relation,
        columns: &[Column],
        cast: impl Fn(Typed, PgType) -> Result<Typed>,
    ) -> Result<Relation> {
        let (given, wanted) = (relation.columns.len(), columns.len());
        if given != wanted {
            bail!(DatatypeMismatch, "the query returns {given} columns, not {wanted}");
        }
        let outputs = relation
            .values()
            .into_iter()
            .zip(columns)
            .map(|(value, column)| Ok((column.name.clone(), cast(value, column.ty)?)));
        let outputs = outputs.collect::<Result<_>>()?;
        self.project(relation.plan, outputs)
    }

    /// Binds the query of a view or function, which sees its arguments and nothing else of the
    /// caller's.
    pub fn body(
        &self,
        query: &ast::Query,
        resolver: &dyn NameResolver,
        function: &str,
        arguments: &[(String, Typed)],
    ) -> Result<Relation> {
        self.in_definition(resolver, function, arguments, |binder| binder.query(query))
    }

    /// Binds a scalar function's query, and returns its first value.
    pub fn scalar_body(
        &self,
        query: &ast::Query,
        resolver: &dyn NameResolver,
        function: &str,
        arguments: &[(String, Typed)],
    ) -> Result<Typed> {
        let value =
            self.in_definition(resolver, function, arguments, |binder| binder.first_value(query))?;
        Ok(Typed { expr: self.as_local(value.expr)?, ..value })
    }

    /// Binds an expression that is part of a definition, such as a parameter's default.
    pub fn expression_in(&self, expr: &ast::Expr, resolver: &dyn NameResolver) -> Result<Typed> {
        self.in_definition(resolver, "", &[], |binder| binder.expression(expr))
    }

    pub(super) fn in_definition<T>(
        &self,
        resolver: &dyn NameResolver,
        function: &str,
        arguments: &[(String, Typed)],
        plan: impl FnOnce(Binder) -> Result<T>,
    ) -> Result<T> {
        let arguments = arguments.iter().map(|(name, value)| {
            if value.expr.is_volatile() {
                bail!(FeatureNotSupported, "a SQL function cannot take a volatile argument");
            }
            Ok((name.clone(), self.as_outer(value.clone())?))
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        plan(Binder {
            arguments: Some(&arguments),
            function,
            ..Binder::new(resolver, self.context)
        })
    }

    /// Binds an expression over one row of `schema`, such as a default or a generated column.
    pub fn row_expression(&self, expr: &ast::Expr, schema: &Schema) -> Result<Typed> {
        let scope = Scope::of_row(schema);
        let value = self.with_scope(&scope).expression(expr)?;
        Clause::Row("a column's expression").check(&value.expr)?;
        if nodes::contains(&value.expr, |e| matches!(e, Expr::ScalarSubquery(_))) {
            bail!(FeatureNotSupported, "cannot use a subquery in a column's expression");
        }
        Ok(value)
    }

    /// The value of an expression that reads no row.
    pub fn constant(&self, value: &Typed) -> Result<ScalarValue> {
        if value.ty == PgType::Unknown {
            return self.constant(&self.resolve_unknown(value.clone())?);
        }
        if let Some(literal) = value.as_literal() {
            return Ok(literal.clone());
        }
        if !nodes::is_constant(&value.expr) {
            bail!(FeatureNotSupported, "only a constant is supported here, not {}", value.expr);
        }
        let schema = Arc::new(Schema::empty());
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::clone(&schema), vec![], &options)?;
        let array = physical(&value.expr, &schema)?.evaluate(&row)?.into_array(1)?;
        Ok(ScalarValue::try_from_array(&array, 0)?)
    }

    /// Completes a statement's result. Columns of `regclass` and similar types become text.
    pub fn finish(&self, mut relation: Relation) -> Result<BoundQuery> {
        let is_name = |ty: PgType| ty.element().unwrap_or(ty).is_object_name();
        if relation.columns.iter().any(|column| is_name(column.ty)) {
            let mut columns = relation.columns.clone();
            for column in columns.iter_mut().filter(|column| is_name(column.ty)) {
                column.ty = if column.ty.is_object_name() { PgType::Text } else { TEXT_ARRAY };
            }
            relation = self.cast_columns(relation, &columns)?;
        }
        let Relation { plan, columns } = relation;
        let (parameters, volatility) = (self.context.parameters(), self.context.volatility());
        Ok(BoundQuery { plan, columns, parameters, volatility })
    }
}

pub(super) const TEXT_ARRAY: PgType = PgType::Array(&PgType::Text);

fn columns_of(plan: &LogicalPlan) -> Vec<Column> {
    let fields = plan.schema().fields().iter();
    fields.map(|field| Column { name: field.name().clone(), ty: PgType::of(field) }).collect()
}

/// Compiles an expression from [`Binder::row_expression`].
pub fn physical(expr: &Expr, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = Arc::new(DFSchema::try_from(schema.clone())?);
    let simplifier =
        ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(&schema)).build());
    let expr = simplifier.simplify(simplifier.coerce(expr.clone(), &schema)?)?;
    Ok(create_physical_expr(&expr, &schema, &ExecutionProps::new(), &Default::default())?)
}
