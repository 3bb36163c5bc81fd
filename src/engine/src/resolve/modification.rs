//! What each clause of an `UPDATE`, `DELETE`, `MERGE` or `ON CONFLICT` does to a table's columns.
//!
//! An update is given only the columns that it assigns and those that must be read to complete and
//! check them, so the others are never decoded. It takes the whole row only if that may have to move,
//! or is to be returned.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::exec::SpillTable;
use skein_base::types::PgType;
use skein_catalog::{ColumnDef, ColumnId, Privilege, Table, TableDef};
use skein_planner::binder::{
    Action, Binder, BoundModify, BoundQuery, Input, Modify, Operands, Value,
};
use skein_planner::parser;
use skein_storage::scan::SegmentTable;

use super::row_builder::{Nulls, RowBuilder, draft_schema};
use crate::environment::{Environment, Relation, parsed};

/// A statement that changes rows, bound to its table.
pub struct Modification {
    pub table: Arc<Table>,
    /// To be filled with the completed rows of an `INSERT`.
    pub proposed: Option<SpillTable>,
    /// As [`Modified::changes`] has them.
    pub changes: BoundQuery,
    /// One for each clause.
    pub effects: Vec<Effect>,
    /// As [`Modified::matched_by`].
    pub matched_by: Option<Vec<ColumnId>>,
    /// Where the changed rows go, and the query over them.
    pub returning: Option<(SpillTable, BoundQuery)>,
}

pub struct Effect {
    pub deed: Deed,
    /// Its values among the columns of the changes.
    pub values: Range<usize>,
    /// What makes new rows of them, unless they are the rows already.
    pub row_builder: Option<RowBuilder>,
}

pub enum Deed {
    Nothing,
    Insert,
    Delete,
    /// In place. Has the columns that change, and where each stands in a completed row.
    Update(Vec<ColumnId>, Vec<usize>),
    /// An update that may change a row's key, day or place in the order.
    Replace,
}

type Values<'a> = Vec<(usize, Value<'a>)>;

impl Modification {
    /// The statement's table, if the user may do all that the statement could do to it.
    pub fn table(environment: &Environment, statement: &Modify) -> Result<Arc<Table>> {
        let privilege = |action: &Action| match action {
            Action::Nothing => Privilege::Select,
            Action::Delete => Privilege::Delete,
            Action::Update(_) => Privilege::Update,
            Action::Insert(..) | Action::InsertProposed => Privilege::Insert,
        };
        let mut allowed = statement.clauses.iter().map(|when| privilege(&when.action));
        let table = allowed
            .try_fold(None, |_, needed| environment.table(&statement.table, needed).map(Some));
        table?.ok_or_else(|| error!(InternalError, "the statement has no clause"))
    }

    pub fn bind(environment: &Environment, statement: &Modify, binder: &Binder) -> Result<Self> {
        let table = Self::table(environment, statement)?;
        let def = &*table.def;
        let rows = Rows { table: def, binder, are_returned: statement.returning.is_some() };
        let (mut effects, mut values, mut next) = (Vec::new(), Vec::new(), 2);
        for when in &statement.clauses {
            let (deed, needed, row_builder) = rows.effect(&when.action)?;
            effects.push(Effect { deed, values: next..next + needed.len(), row_builder });
            next += needed.len();
            values.push(needed);
        }

        let scan = |name, provider| {
            let mut rows = binder.scan(name, provider)?;
            // Arrow's types do not tell a `varchar(n)` from text.
            for (column, stored) in rows.columns.iter_mut().zip(&def.columns) {
                column.ty = PgType::from(&stored.column_type);
            }
            Ok::<_, skein_base::error::Error>(rows)
        };
        let memory = environment.services.reader.memory();
        let (proposed, names_key) = match statement.input {
            Input::Proposed(insert) => {
                (Some(SpillTable::new(draft_schema(def), memory)), names_key(def, insert)?)
            }
            _ => (None, false),
        };
        let reader = environment.services.reader.clone();
        let operands = Operands {
            memory,
            table: def,
            stored: scan(
                &def.name.name,
                Arc::new(SegmentTable::with_row_ids(table.clone(), reader)),
            )?,
            proposed: proposed.clone().map(|rows| scan("excluded", Arc::new(rows))).transpose()?,
            values,
        };
        let BoundModify { changes, returning, reads_table, matched_by } =
            binder.modify(statement, operands)?;
        if reads_table || names_key {
            Relation::Table(table.clone()).require(Privilege::Select, &environment.rights())?;
        }
        let returning = match returning {
            Some(returning) => Some((returning.changed, binder.finish(returning.rows)?)),
            None => None,
        };
        Ok(Self {
            changes: binder.finish(changes)?,
            table,
            proposed,
            effects,
            matched_by,
            returning,
        })
    }
}

/// Whether `ON CONFLICT` names a constraint, which can only be the primary key.
fn names_key(table: &TableDef, insert: &ast::Insert) -> Result<bool> {
    let Some(ast::OnInsert::OnConflict(conflict)) = &insert.on else { return Ok(false) };
    match &conflict.conflict_target {
        None => return Ok(false),
        Some(ast::ConflictTarget::OnConstraint(name)) => {
            let name = parser::qualified_name(name)?.join(".");
            if table.primary_key.is_empty() || name != table.key_constraint() {
                let table = &table.name.name;
                bail!(
                    UndefinedObject,
                    "constraint \"{name}\" for table \"{table}\" does not exist"
                );
            }
        }
        Some(ast::ConflictTarget::Columns(names)) => {
            let id = |name| Ok(table.columns[place_of(table, &parser::identifier(name))?].id);
            let named: BTreeSet<_> = names.iter().map(id).collect::<Result<_>>()?;
            if named != table.primary_key.iter().copied().collect() {
                bail!(
                    InvalidColumnReference,
                    "there is no unique or exclusion constraint matching the ON CONFLICT \
                     specification"
                );
            }
        }
    }
    Ok(true)
}

pub fn place_of(table: &TableDef, name: &str) -> Result<usize> {
    let relation = &table.name.name;
    table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
        error!(UndefinedColumn, "column \"{name}\" of relation \"{relation}\" does not exist")
    })
}

/// The rows of the table that a statement changes.
struct Rows<'a> {
    table: &'a TableDef,
    binder: &'a Binder<'a>,
    are_returned: bool,
}

impl Rows<'_> {
    fn effect<'v>(&self, action: &Action<'v>) -> Result<(Deed, Values<'v>, Option<RowBuilder>)> {
        let whole = |value| (0..self.table.columns.len()).map(|place| (place, value)).collect();
        Ok(match action {
            Action::Nothing => (Deed::Nothing, Vec::new(), None),
            Action::Delete if self.are_returned => (Deed::Delete, whole(Value::Old), None),
            Action::Delete => (Deed::Delete, Vec::new(), None),
            Action::InsertProposed => (Deed::Insert, whole(Value::Proposed), None),
            Action::Insert(names, values) => {
                let given = self.inserted(names, values)?;
                let row_builder = self.row_builder(self.table, &given)?;
                (Deed::Insert, given, Some(row_builder))
            }
            Action::Update(assignments) => {
                let (deed, needed, row_builder) = self.update(assignments)?;
                (deed, needed, Some(row_builder))
            }
        })
    }

    fn inserted<'v>(&self, names: &[String], values: &[Value<'v>]) -> Result<Values<'v>> {
        if let Some(name) = names.iter().duplicates().next() {
            bail!(DuplicateColumn, "column \"{name}\" specified more than once");
        }
        let places: Vec<usize> = match names {
            [] => (0..self.table.columns.len()).take(values.len()).collect(),
            _ => names.iter().map(|name| place_of(self.table, name)).try_collect()?,
        };
        if values.len() > places.len() {
            bail!(SyntaxError, "INSERT has more expressions than target columns");
        } else if values.len() < places.len() {
            bail!(SyntaxError, "INSERT has more target columns than expressions");
        }
        let given = places.into_iter().zip(values.iter().copied());
        Ok(given.filter(|(_, value)| !matches!(value, Value::Default)).collect())
    }

    fn update<'v>(
        &self,
        assignments: &[(String, Value<'v>)],
    ) -> Result<(Deed, Values<'v>, RowBuilder)> {
        let TableDef { columns, checks, primary_key, partition_by, cluster_by, order_by, .. } =
            self.table;
        let (values, mut needed) = self.new_values(assignments)?;
        let changed = values.iter().positions(|value| !matches!(value, Value::Old)).collect_vec();
        let placing = [primary_key, partition_by.as_slice(), cluster_by, order_by].concat();
        let moves = changed.iter().any(|place| placing.contains(&columns[*place].id));

        let mut narrow = TableDef { checks: Vec::new(), ..self.table.clone() };
        for check in checks {
            let reads = self.reads(&check.sql)?;
            if reads.iter().any(|place| changed.contains(place)) {
                narrow.checks.push(check.clone());
                needed.extend(reads);
            }
        }
        needed.extend(&changed);
        if moves || self.are_returned {
            needed.extend(0..columns.len());
        }
        let needed = Vec::from_iter(needed);
        let column = |place: &usize| match values[*place] {
            Value::Old => ColumnDef { generated: None, ..columns[*place].clone() },
            _ => columns[*place].clone(),
        };
        narrow.columns = needed.iter().map(column).collect();

        let given = needed.iter().map(|place| (*place, values[*place]));
        let given: Values = given.filter(|(_, value)| !matches!(value, Value::Default)).collect();
        let row_builder = self.row_builder(&narrow, &given)?;
        let deed = match moves {
            true => Deed::Replace,
            false => Deed::Update(
                changed.iter().map(|place| columns[*place].id).collect(),
                needed.iter().positions(|place| changed.contains(place)).collect(),
            ),
        };
        Ok((deed, given, row_builder))
    }

    /// What each column gets, and the columns that are read to compute those that get `DEFAULT`.
    /// A generated column does if it reads one that changes.
    fn new_values<'v>(
        &self,
        assignments: &[(String, Value<'v>)],
    ) -> Result<(Vec<Value<'v>>, BTreeSet<usize>)> {
        let columns = &self.table.columns;
        let mut values = vec![Value::Old; columns.len()];
        for (name, value) in assignments {
            let place = place_of(self.table, name)?;
            if !matches!(values[place], Value::Old) {
                bail!(SyntaxError, "multiple assignments to same column \"{name}\"");
            }
            if columns[place].generated.is_some() && !matches!(value, Value::Default) {
                bail!(GeneratedAlways, "column \"{name}\" can only be updated to DEFAULT");
            }
            values[place] = *value;
        }
        let mut computed = Vec::new();
        for (place, column) in columns.iter().enumerate() {
            let default =
                column.default.as_ref().filter(|_| matches!(values[place], Value::Default));
            if let Some(sql) = column.generated.as_ref().or(default) {
                computed.push((place, self.reads(sql)?));
            }
        }
        let is_old = |values: &[Value], place: &usize| matches!(values[*place], Value::Old);
        while let Some((stale, _)) = computed.iter().find(|(place, reads)| {
            is_old(&values, place) && !reads.iter().all(|read| is_old(&values, read))
        }) {
            values[*stale] = Value::Default;
        }
        computed.retain(|(place, _)| !is_old(&values, place));
        Ok((values, computed.into_iter().flat_map(|(_, reads)| reads).collect()))
    }

    /// The places of the columns that one of the table's expressions reads.
    fn reads(&self, sql: &str) -> Result<Vec<usize>> {
        let row = draft_schema(self.table);
        let value = self.binder.row_expression(&*parsed::expression(sql)?, &row)?;
        value.expr.column_refs().iter().map(|read| place_of(self.table, &read.name)).collect()
    }

    /// Completes rows of `shape`, which has some or all of the table's columns.
    fn row_builder(&self, shape: &TableDef, given: &Values) -> Result<RowBuilder> {
        let supplied = given.iter().map(|(place, _)| self.table.columns[*place].id).collect_vec();
        RowBuilder::new(shape, &supplied, Nulls::Kept, self.binder)
    }
}
