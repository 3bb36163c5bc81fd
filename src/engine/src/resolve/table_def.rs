//! From `CREATE TABLE` to a table's definition. A clause that skein would not honour is refused.

use std::sync::Arc;

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{self, ColumnOption, TableConstraint};
use itertools::Itertools;
use skein_base::codec::parse_interval;
use skein_base::error::{Result, bail, error};
use skein_base::types::{Column, PgType};
use skein_catalog::{
    Check, ColumnDef, ColumnId, ColumnType, Name, OnConflict, Retention, TableDef,
};
use skein_planner::binder::Parameters;
use skein_planner::parser;

use super::row_builder::{NullPolicy, RowBuilder, draft_schema};
use crate::environment::{Environment, parsed};
use crate::identifiers::split_names;

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 1600;

pub(crate) fn define_table(
    environment: &Arc<Environment>,
    name: Name,
    create: &ast::CreateTable,
) -> Result<TableDef> {
    refuse_other_clauses(create)?;
    let mut table = TableDef::new(name, environment.user());
    for column in &create.columns {
        add_column(&mut table, column)?;
    }
    apply_table_clauses(environment, table, create)
}

/// The table of `CREATE TABLE ... AS`, from the query's `columns`. The statement may rename the
/// leading ones.
pub(crate) fn define_table_as(
    environment: &Arc<Environment>,
    name: Name,
    create: &ast::CreateTable,
    columns: &[Column],
) -> Result<TableDef> {
    if create.columns.len() > columns.len() {
        bail!(SyntaxError, "too many column names were specified");
    }
    refuse_other_clauses(&ast::CreateTable { query: None, ..create.clone() })?;
    let mut table = TableDef::new(name, environment.user());
    for (index, column) in columns.iter().enumerate() {
        let name = create.columns.get(index).map(|given| parser::identifier(&given.name));
        new_column(&mut table, name.unwrap_or(column.name.clone()), column_type(column.ty)?)?;
    }
    apply_table_clauses(environment, table, create)
}

/// Applies the constraints, partitioning and options that follow the columns, and validates all.
fn apply_table_clauses(
    environment: &Arc<Environment>,
    mut table: TableDef,
    create: &ast::CreateTable,
) -> Result<TableDef> {
    create.constraints.iter().try_for_each(|constraint| add_constraint(&mut table, constraint))?;
    if let Some(clause) = &create.partition_by {
        set_partitioning(&mut table, clause)?;
    }
    if let ast::CreateTableOptions::With(options) = &create.table_options {
        options.iter().try_for_each(|option| set_option(&mut table, option))?;
    }
    check_layout(&table)?;
    check_expressions(environment, &table)?;
    Ok(table)
}

fn refuse_other_clauses(create: &ast::CreateTable) -> Result<()> {
    if create.temporary {
        bail!(FeatureNotSupported, "temporary tables are not supported");
    }
    let options = match &create.table_options {
        with @ ast::CreateTableOptions::With(_) => with.clone(),
        _ => ast::CreateTableOptions::None,
    };
    let understood = CreateTableBuilder::new(create.name.clone())
        .if_not_exists(create.if_not_exists)
        .columns(create.columns.clone())
        .constraints(create.constraints.clone())
        .partition_by(create.partition_by.clone())
        .table_options(options)
        .build();
    if understood != *create {
        bail!(
            FeatureNotSupported,
            "CREATE TABLE supports only columns, PRIMARY KEY, CHECK, PARTITION BY RANGE and WITH (...)"
        );
    }
    Ok(())
}

/// The stored type for a declared one. Refuses a modifier that the column would not enforce.
fn declared_type(declared: &ast::DataType) -> Result<ColumnType> {
    let is_enforced = match declared {
        ast::DataType::Time(Some(digits), _) | ast::DataType::Timestamp(Some(digits), _) => {
            *digits >= 6
        }
        ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(element, _)) => {
            declared_type(element)?;
            parser::pg_type(element)?.modifier() == -1
        }
        ast::DataType::Custom(name, _) => !name.to_string().to_ascii_lowercase().contains("serial"),
        _ => true,
    };
    if !is_enforced {
        bail!(FeatureNotSupported, "a column cannot be of type {declared}");
    }
    column_type(parser::pg_type(declared)?)
}

/// The type as which a table stores values of `ty`. Fails if no column can hold them.
pub(crate) fn column_type(ty: PgType) -> Result<ColumnType> {
    Ok(match ty {
        PgType::Bool => ColumnType::Boolean,
        PgType::Int2 => ColumnType::Smallint,
        PgType::Int4 => ColumnType::Integer,
        PgType::Int8 => ColumnType::Bigint,
        PgType::Float4 => ColumnType::Real,
        PgType::Float8 => ColumnType::Double,
        PgType::Numeric(Some((precision, scale))) => ColumnType::Numeric { precision, scale },
        PgType::Numeric(None) => ColumnType::UnconstrainedNumeric,
        PgType::Text | PgType::Name | PgType::Unknown => ColumnType::Text,
        PgType::Varchar(length) => ColumnType::Varchar { length },
        PgType::Bpchar(length) => ColumnType::Char { length },
        PgType::Bytea => ColumnType::Bytea,
        PgType::Date => ColumnType::Date,
        PgType::Time => ColumnType::Time,
        PgType::Timestamp => ColumnType::Timestamp,
        PgType::Timestamptz => ColumnType::Timestamptz,
        PgType::Json => ColumnType::Json,
        PgType::Jsonb => ColumnType::Jsonb,
        PgType::Uuid => ColumnType::Uuid,
        PgType::Array(element) => ColumnType::Array(Box::new(column_type(*element)?)),
        _ => bail!(FeatureNotSupported, "a column cannot be of type {ty}"),
    })
}

fn new_column(table: &mut TableDef, name: String, ty: ColumnType) -> Result<&mut ColumnDef> {
    if table.column(&name).is_some() {
        bail!(DuplicateColumn, "column \"{name}\" specified more than once");
    }
    if table.columns.len() >= MAX_COLUMNS {
        bail!(TooManyColumns, "tables can have at most {MAX_COLUMNS} columns");
    }
    Ok(table.add_column(name, ty))
}

pub(super) fn add_column(table: &mut TableDef, column: &ast::ColumnDef) -> Result<()> {
    let name = parser::identifier(&column.name);
    let added = new_column(table, name, declared_type(&column.data_type)?)?;
    let (mut keys, mut checks) = (Vec::new(), Vec::new());
    for option in &column.options {
        match &option.option {
            ColumnOption::Null => {}
            ColumnOption::NotNull => added.not_null = true,
            ColumnOption::Default(expr) => added.default = Some(parsed::expression_text(expr)?),
            ColumnOption::Generated {
                generation_expr: Some(expr),
                generation_expr_mode: Some(ast::GeneratedExpressionMode::Stored),
                ..
            } => added.generated = Some(parsed::expression_text(expr)?),
            ColumnOption::PrimaryKey(key) => keys.push((added.id, key, option.name.as_ref())),
            ColumnOption::Check(check) => checks.push((check, option.name.as_ref())),
            other => bail!(FeatureNotSupported, "the column option {other} is not supported"),
        }
    }
    let count =
        |is: fn(&ColumnOption) -> bool| column.options.iter().filter(|o| is(&o.option)).count();
    if count(|option| matches!(option, ColumnOption::Default(_) | ColumnOption::Generated { .. }))
        > 1
        || (added.not_null && count(|option| *option == ColumnOption::Null) > 0)
    {
        bail!(SyntaxError, "conflicting declarations for column \"{}\"", added.name);
    }
    let suffix = format!("{}_check", added.name);
    checks.into_iter().try_for_each(|(check, name)| add_check(table, check, name, &suffix))?;
    keys.into_iter().try_for_each(|(id, key, name)| set_key(table, vec![id], key, name))
}

pub(super) fn add_constraint(table: &mut TableDef, constraint: &TableConstraint) -> Result<()> {
    match constraint {
        TableConstraint::PrimaryKey(key) => {
            let columns = key.columns.iter().map(|key| column_of(table, &key.column.expr));
            let columns = columns.collect::<Result<_>>()?;
            set_key(table, columns, key, None)
        }
        TableConstraint::Check(check) => add_check(table, check, None, "check"),
        _ => bail!(FeatureNotSupported, "the constraint {constraint} is not supported"),
    }
}

/// Adds a `CHECK`. An unnamed one is called after its table, with `suffix` and a number if needed.
fn add_check(
    table: &mut TableDef,
    check: &ast::CheckConstraint,
    name: Option<&ast::Ident>,
    suffix: &str,
) -> Result<()> {
    if check.enforced == Some(false) {
        bail!(FeatureNotSupported, "a constraint is always enforced");
    }
    let is_taken = |name: &String| table.checks.iter().any(|other| other.name == *name);
    let stem = format!("{}_{suffix}", table.name.name);
    let mut numbered = (1..).map(|number| format!("{stem}{number}"));
    let name = match name.or(check.name.as_ref()).map(parser::identifier) {
        Some(name) if is_taken(&name) => {
            bail!(DuplicateObject, "check constraint \"{name}\" already exists")
        }
        Some(name) => name,
        None if is_taken(&stem) => numbered.find(|name| !is_taken(name)).unwrap_or_default(),
        None => stem.clone(),
    };
    table.checks.push(Check { name, sql: parsed::expression_text(&check.expr)? });
    Ok(())
}

fn column_named<'a>(table: &'a TableDef, name: &str) -> Result<&'a ColumnDef> {
    table.column(name).ok_or_else(|| error!(UndefinedColumn, "column \"{name}\" does not exist"))
}

fn column_of(table: &TableDef, expr: &ast::Expr) -> Result<ColumnId> {
    let ast::Expr::Identifier(name) = expr else {
        bail!(FeatureNotSupported, "a key must be a column, not {expr}");
    };
    Ok(column_named(table, &parser::identifier(name))?.id)
}

fn set_not_null(table: &mut TableDef, columns: &[ColumnId]) {
    table.columns.iter_mut().filter(|c| columns.contains(&c.id)).for_each(|c| c.not_null = true);
}

fn set_key(
    table: &mut TableDef,
    columns: Vec<ColumnId>,
    clause: &ast::PrimaryKeyConstraint,
    name: Option<&ast::Ident>,
) -> Result<()> {
    if clause.characteristics.is_some() {
        bail!(FeatureNotSupported, "a primary key cannot be deferred");
    }
    if !table.primary_key.is_empty() {
        bail!(InvalidTableDefinition, "multiple primary keys are not allowed");
    }
    if !columns.iter().all_unique() {
        bail!(DuplicateColumn, "a column appears twice in the primary key");
    }
    set_not_null(table, &columns);
    table.primary_key = columns;
    table.key_name = name.or(clause.name.as_ref()).map(parser::identifier);
    Ok(())
}

fn set_partitioning(table: &mut TableDef, clause: &ast::Expr) -> Result<()> {
    let key = match clause {
        ast::Expr::Function(ast::Function {
            name,
            args: ast::FunctionArguments::List(list),
            ..
        }) if parser::qualified_name(name)? == ["range"] => list.args.as_slice(),
        _ => &[],
    };
    let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(key))] = key else {
        bail!(FeatureNotSupported, "tables are partitioned only BY RANGE of one time column");
    };
    let id = column_of(table, key)?;
    let is_time = |column: &ColumnDef| {
        matches!(
            column.column_type,
            ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz
        )
    };
    if !table.columns.iter().any(|column| column.id == id && is_time(column)) {
        bail!(FeatureNotSupported, "the partition column {key} must be a date or a timestamp");
    }
    set_not_null(table, &[id]);
    table.partition_by = Some(id);
    Ok(())
}

pub(super) fn set_option(table: &mut TableDef, option: &ast::SqlOption) -> Result<()> {
    let ast::SqlOption::KeyValue { key, value } = option else {
        bail!(InvalidParameterValue, "the table option {option} needs a value");
    };
    let key = parser::identifier(key);
    let invalid = || error!(InvalidParameterValue, "invalid value for option \"{key}\": {value}");
    let text = match value {
        ast::Expr::Value(literal) => literal.value.clone().into_string().ok_or_else(invalid),
        ast::Expr::Identifier(word) => Ok(word.to_string()),
        _ => Err(invalid()),
    };
    let columns = |text: String| -> Result<Vec<ColumnId>> {
        let names = split_names(&text, ',').filter(|names| names.iter().all_unique());
        names.ok_or_else(invalid)?.iter().map(|name| Ok(column_named(table, name)?.id)).collect()
    };
    match key.as_str() {
        "order_by" => table.order_by = columns(text?)?,
        "cluster_by" => table.cluster_by = columns(text?)?,
        "retention" => table.retention = Some(retention(&text?)?),
        "on_conflict" => {
            table.on_conflict = match text?.as_str() {
                "error" => OnConflict::Error,
                "replace" => OnConflict::Replace,
                _ => return Err(invalid()),
            }
        }
        _ => bail!(FeatureNotSupported, "the table option \"{key}\" is not supported"),
    }
    Ok(())
}

/// The period that a materialized view's options give, which is the only option that it has.
pub(crate) fn view_retention(options: &[ast::SqlOption]) -> Result<Option<Retention>> {
    let mut archive = TableDef::new(Name::new("", ""), "");
    for option in options {
        match option {
            ast::SqlOption::KeyValue { key, .. } if parser::identifier(key) == "retention" => {
                set_option(&mut archive, option)?
            }
            _ => bail!(FeatureNotSupported, "the view option {option} is not supported"),
        }
    }
    Ok(archive.retention)
}

fn retention(text: &str) -> Result<Retention> {
    const DAY: i64 = 86_400_000_000_000;
    let whole_days = parse_interval(text).ok().filter(|time| time.nanoseconds % DAY == 0);
    let period = whole_days.and_then(|time| {
        let days = i64::from(time.days) + time.nanoseconds / DAY;
        Some(Retention::new(time.months.try_into().ok()?, days.try_into().ok()?))
    });
    period.filter(|period| period.months > 0 || period.days > 0).ok_or_else(|| {
        error!(
            InvalidParameterValue,
            "retention must be one or more whole days, such as '90 days' or '13 months', not '{text}'"
        )
    })
}

pub(super) fn check_layout(table: &TableDef) -> Result<()> {
    if table.retention.is_some() && table.partition_by.is_none() {
        bail!(InvalidTableDefinition, "retention drops whole days, so it needs PARTITION BY RANGE");
    }
    if table.columns.is_empty() {
        bail!(FeatureNotSupported, "a table must have a column");
    }
    let keys = [&table.primary_key, &table.cluster_by, &table.order_by];
    for column in table.columns.iter().filter(|c| keys.iter().any(|key| key.contains(&c.id))) {
        if matches!(column.column_type, ColumnType::Array(_) | ColumnType::Json) {
            bail!(
                FeatureNotSupported,
                "rows cannot be keyed or sorted by the array or json column \"{}\"",
                column.name
            );
        }
    }
    if table.primary_key.is_empty() {
        if table.on_conflict == OnConflict::Replace {
            bail!(InvalidTableDefinition, "on_conflict = 'replace' needs a primary key");
        }
    } else if table.partition_by.is_some_and(|column| !table.primary_key.contains(&column)) {
        bail!(FeatureNotSupported, "the primary key must include the partition column");
    }
    Ok(())
}

/// Checks that defaults, generated columns and checks can be computed, and that they reference no
/// object that could be dropped.
pub(super) fn check_expressions(environment: &Arc<Environment>, table: &TableDef) -> Result<()> {
    let draft = draft_schema(table);
    for column in &table.columns {
        let Some(sql) = column.generated.as_ref().or(column.default.as_ref()) else { continue };
        let ((value, volatility), references) =
            environment.plan(Parameters::default(), |binder| {
                let value = binder.row_expression(&*parsed::expression(sql)?, &draft)?;
                Ok((value, binder.context().volatility()))
            })?;
        let name = &column.name;
        if value.expr.column_refs().iter().any(|read| read.name == *name) {
            bail!(InvalidTableDefinition, "the value of column \"{name}\" reads itself");
        }
        if let Some(object) = references.direct.first() {
            bail!(FeatureNotSupported, "the value of column \"{name}\" cannot use {object}");
        }
        if column.generated.is_some() && volatility != Volatility::Immutable {
            bail!(InvalidObjectDefinition, "generation expression is not immutable");
        }
    }
    let (_, references) = environment.plan(Parameters::default(), |binder| {
        RowBuilder::new(table, &[], NullPolicy::Kept, binder)
    })?;
    match references.direct.first() {
        Some(object) => bail!(FeatureNotSupported, "a check constraint cannot use {object}"),
        None => Ok(()),
    }
}
