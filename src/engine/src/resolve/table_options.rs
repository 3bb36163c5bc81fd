//! The options of tables and views, and `PARTITION BY`.

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::codec::{parse_bool, parse_interval};
use skein_base::error::{Result, bail, error};
use skein_catalog::{Check, ColumnId, ColumnType, OnConflict, Retention};
use skein_planner::parser;

use super::modification::column_index;
use super::table_def::{TableDraft, column_named};
use crate::environment::portable::{self, Entry, OPTIONS_CONSTRAINT};
use crate::identifiers::split_names;

impl TableDraft<'_> {
    pub(super) fn set_partitioning(&mut self, clause: &ast::Expr) -> Result<()> {
        let key = match clause {
            ast::Expr::Function(ast::Function {
                name,
                args: ast::FunctionArguments::List(list),
                ..
            }) if parser::qualified_name(name)? == ["range"] => list.args.as_slice(),
            _ => &[],
        };
        let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Identifier(key)))] =
            key
        else {
            bail!(FeatureNotSupported, "tables are partitioned only BY RANGE of one time column");
        };
        self.partition_by(column_named(&self.table, &parser::identifier(key))?.id);
        Ok(())
    }

    fn partition_by(&mut self, column: ColumnId) {
        self.set_not_null(&[column]);
        self.table.partition_by = Some(column);
    }

    pub(super) fn set_options(&mut self, options: &[ast::SqlOption]) -> Result<()> {
        options
            .iter()
            .map(key_and_value)
            .try_for_each(|option| option.and_then(|(key, value)| self.set_option(&key, &value)))
    }

    fn set_option(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid =
            || error!(InvalidParameterValue, "invalid value for option \"{key}\": '{value}'");
        let columns = || -> Result<Vec<ColumnId>> {
            let names = split_names(value, ',').filter(|names| names.iter().all_unique());
            names
                .ok_or_else(invalid)?
                .iter()
                .map(|name| Ok(column_named(&self.table, name)?.id))
                .collect()
        };
        match (key, value) {
            ("partition_by", _) => {
                let column = columns()?.into_iter().exactly_one().map_err(|_| invalid())?;
                self.partition_by(column);
            }
            ("order_by", _) => self.table.order_by = columns()?,
            ("cluster_by", _) => self.table.cluster_by = columns()?,
            ("retention", _) => self.table.retention = Some(retention(value)?),
            ("on_conflict", "error") => self.table.on_conflict = OnConflict::Error,
            ("on_conflict", "replace") => self.table.on_conflict = OnConflict::Replace,
            ("on_conflict", _) => return Err(invalid()),
            _ => bail!(FeatureNotSupported, "the table option \"{key}\" is not supported"),
        }
        Ok(())
    }

    pub(super) fn reset_option(&mut self, name: &str) -> Result<()> {
        let table = &mut self.table;
        match name {
            "partition_by" => table.partition_by = None,
            "order_by" => table.order_by.clear(),
            "cluster_by" => table.cluster_by.clear(),
            "retention" => table.retention = None,
            "on_conflict" => table.on_conflict = OnConflict::Error,
            _ => bail!(FeatureNotSupported, "the table option \"{name}\" is not supported"),
        }
        Ok(())
    }

    /// Takes what the catalog shows as the [options constraint](portable).
    pub(super) fn import_options(&mut self, condition: &ast::Expr) -> Result<()> {
        // A dump adds the primary key after the rows.
        self.awaits_key = true;
        for Entry { key, name, value } in portable::entries(condition) {
            let column = || column_index(&self.table, &name);
            match key.as_str() {
                "generated" => column().map(|at| self.table.columns[at].generated = Some(value))?,
                "default" => column().map(|at| self.table.columns[at].default = Some(value))?,
                "check" => self.table.checks.push(Check { name, sql: value }),
                _ => self.set_option(&key, &value)?,
            }
        }
        Ok(())
    }

    pub(super) fn check_layout(&self) -> Result<()> {
        let table = &self.table;
        if table.retention.is_some() && table.partition_by.is_none() {
            bail!(
                InvalidTableDefinition,
                "retention drops whole days, so it needs PARTITION BY RANGE"
            );
        } else if table.columns.is_empty() {
            bail!(FeatureNotSupported, "a table must have a column");
        } else if table.on_conflict == OnConflict::Replace
            && table.primary_key.is_empty()
            && !self.awaits_key
        {
            bail!(InvalidTableDefinition, "on_conflict = 'replace' needs a primary key");
        }
        let unique =
            table.all_indexes().filter(|index| index.is_unique).flat_map(|index| index.columns());
        let keys = unique.chain(table.layout().concat()).collect_vec();
        for column in table.columns.iter().filter(|column| keys.contains(&column.id)) {
            use ColumnType::{Array, Date, Json, Timestamp, Timestamptz};
            let (name, ty) = (&column.name, &column.column_type);
            if table.partition_by == Some(column.id)
                && !matches!(ty, Date | Timestamp | Timestamptz)
            {
                bail!(
                    FeatureNotSupported,
                    "the partition column {name} must be a date or a timestamp"
                );
            } else if matches!(ty, Array(_) | Json) {
                bail!(
                    FeatureNotSupported,
                    "rows cannot be keyed or sorted by the array or json column \"{name}\""
                );
            }
        }
        Ok(())
    }
}

pub(super) fn is_options_constraint(check: &ast::CheckConstraint) -> bool {
    check.name.as_ref().is_some_and(|name| parser::identifier(name) == OPTIONS_CONSTRAINT)
}

/// Whether the statement has that constraint, as those of a dump do.
pub(crate) fn has_options_constraint(create: &ast::CreateTable) -> bool {
    let mut constraints = create.constraints.iter();
    constraints.any(
        |own| matches!(own, ast::TableConstraint::Check(check) if is_options_constraint(check)),
    )
}

fn key_and_value(option: &ast::SqlOption) -> Result<(String, String)> {
    match option {
        ast::SqlOption::Ident(key) => Ok((parser::identifier(key), "on".into())),
        ast::SqlOption::KeyValue { key, value } => {
            let text = if let ast::Expr::Value(literal) = value {
                literal.value.clone().into_string()
            } else {
                None
            };
            Ok((parser::identifier(key), text.unwrap_or_else(|| value.to_string())))
        }
        _ => bail!(InvalidParameterValue, "the option {option} needs a value"),
    }
}

#[derive(Default)]
pub(crate) struct ViewOptions {
    pub(crate) retention: Option<Retention>,
    pub(crate) security_invoker: Option<bool>,
}

pub(crate) fn view_options(
    options: &[ast::SqlOption],
    is_materialized: bool,
) -> Result<ViewOptions> {
    let mut given = ViewOptions::default();
    for option in options {
        let (key, value) = key_and_value(option)?;
        match (key.as_str(), is_materialized) {
            ("retention", true) => given.retention = Some(retention(&value)?),
            ("security_invoker", false) => given.security_invoker = Some(parse_bool(&value)?),
            // Every view is one.
            ("security_barrier", false) => drop(parse_bool(&value)?),
            _ => bail!(FeatureNotSupported, "the view option {key} is not supported"),
        }
    }
    Ok(given)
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
