//! Syntax trees for the queries that the engine runs on a statement's behalf.
//!
//! The trees are built directly, not printed as SQL, so that no name is quoted and parsed again.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, SelectItem,
    TableFactor, Value,
};

/// A `SELECT` from at most one table or function.
#[derive(Default)]
pub struct Select {
    pub items: Vec<SelectItem>,
    pub from: Option<TableFactor>,
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
    pub limit: Option<u64>,
}

impl From<Select> for ast::Query {
    fn from(Select { items, from, filter, group_by, having, limit }: Select) -> Self {
        let from = from.map(|relation| ast::TableWithJoins { relation, joins: Vec::new() });
        let select = ast::Select {
            projection: items,
            from: from.into_iter().collect(),
            selection: filter,
            group_by: ast::GroupByExpr::Expressions(group_by, Vec::new()),
            having,
            select_token: AttachedToken::empty(),
            flavor: ast::SelectFlavor::Standard,
            optimizer_hints: Vec::new(),
            distinct: None,
            select_modifiers: None,
            top: None,
            top_before_distinct: false,
            exclude: None,
            into: None,
            lateral_views: Vec::new(),
            prewhere: None,
            connect_by: Vec::new(),
            cluster_by: Vec::new(),
            distribute_by: Vec::new(),
            sort_by: Vec::new(),
            named_window: Vec::new(),
            qualify: None,
            window_before_qualify: false,
            value_table_mode: None,
        };
        let limit_clause = limit.map(|rows| ast::LimitClause::LimitOffset {
            limit: Some(number(rows)),
            offset: None,
            limit_by: Vec::new(),
        });
        Self {
            body: Box::new(ast::SetExpr::Select(Box::new(select))),
            limit_clause,
            with: None,
            order_by: None,
            fetch: None,
            locks: Vec::new(),
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators: Vec::new(),
        }
    }
}

pub fn column(name: &str) -> Expr {
    Expr::Identifier(ident(name))
}

pub fn number(value: u64) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn null() -> Expr {
    Expr::value(Value::Null)
}

/// `count(*) > 1`
pub fn has_several_rows() -> Expr {
    let count =
        function(object_name(&["count"]), vec![FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
    Expr::BinaryOp { left: Box::new(count), op: BinaryOperator::Gt, right: Box::new(number(1)) }
}

pub fn call(name: &[impl AsRef<str>], args: Vec<Expr>) -> Expr {
    function(object_name(name), unnamed(args))
}

/// A table or view or, with `args`, a function in `FROM`.
pub fn relation(name: &[impl AsRef<str>], args: Option<Vec<Expr>>) -> TableFactor {
    TableFactor::Table {
        name: object_name(name),
        args: args.map(|args| ast::TableFunctionArgs { args: unnamed(args), settings: None }),
        alias: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

fn function(name: ObjectName, args: Vec<FunctionArg>) -> Expr {
    let args = ast::FunctionArgumentList { args, duplicate_treatment: None, clauses: Vec::new() };
    Expr::Function(ast::Function {
        name,
        args: ast::FunctionArguments::List(args),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn unnamed(args: Vec<Expr>) -> Vec<FunctionArg> {
    args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect()
}

pub fn object_name(name: &[impl AsRef<str>]) -> ObjectName {
    name.iter().map(|part| ident(part.as_ref())).collect::<Vec<_>>().into()
}

/// A quoted identifier, which keeps its case and is never a keyword.
pub fn ident(name: &str) -> Ident {
    Ident::with_quote('"', name)
}
