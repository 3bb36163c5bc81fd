//! What each clause of an `UPDATE`, `DELETE`, `MERGE` or `ON CONFLICT` does to a table's columns.
//!
//! An update reads only the columns that it assigns and those needed to compute and check them, so
//! the others are never decoded. It reads the whole row only if the row may have to move, or for
//! `RETURNING`.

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
    Action, AssignedValue, Binder, BoundModify, BoundQuery, Modify, ModifyInput, ModifyOperands,
};
use skein_planner::parser;
use skein_storage::scan::SegmentTable;

use super::row_builder::{NullPolicy, RowBuilder, draft_schema};
use crate::environment::{Environment, Relation, parsed};

/// A statement that changes rows, bound to its table.
pub(crate) struct Modification {
    pub table: Arc<Table>,
    /// The buffer that the executor fills with the whole rows of an `INSERT`.
    pub(crate) proposed: Option<SpillTable>,
    /// The query that lists the changes. See [`BoundModify::changes`] for its columns.
    pub(crate) changes: BoundQuery,
    /// The effect of each clause, in order.
    pub(crate) effects: Vec<ClauseEffect>,
    /// See [`BoundModify::matched_by`].
    pub(crate) matched_by: Option<Vec<ColumnId>>,
    /// For `RETURNING`: the buffer for the changed rows, and the query over it.
    pub returning: Option<(SpillTable, BoundQuery)>,
}

/// What one clause does to the rows that it applies to.
pub(crate) struct ClauseEffect {
    pub(crate) operation: RowOperation,
    /// The columns of [`Modification::changes`] that hold this clause's values.
    pub values: Range<usize>,
    /// Builds new rows from those values. `None` if the values need no completing.
    pub(crate) row_builder: Option<RowBuilder>,
}

pub(crate) enum RowOperation {
    Nothing,
    Insert,
    Delete,
    /// An in-place update: the columns that change, and the index of each in a built row.
    Update(Vec<ColumnId>, Vec<usize>),
    /// An update that may change a row's key, day or position in the sort order.
    Replace,
}

/// Values, each with the index of its column in the table.
type ColumnValues<'a> = Vec<(usize, AssignedValue<'a>)>;

impl Modification {
    /// The statement's table. Fails unless the user has the privilege for every clause.
    pub(crate) fn table(environment: &Environment, statement: &Modify) -> Result<Arc<Table>> {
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

    pub(crate) fn bind(
        environment: &Environment,
        statement: &Modify,
        binder: &Binder,
    ) -> Result<Self> {
        let table = Self::table(environment, statement)?;
        let def = &*table.def;
        let clause_binder =
            ClauseBinder { table: def, binder, has_returning: statement.returning.is_some() };
        let (mut effects, mut values, mut next) = (Vec::new(), Vec::new(), 2);
        for when in &statement.clauses {
            let (operation, needed, row_builder) = clause_binder.effect(&when.action)?;
            effects.push(ClauseEffect {
                operation,
                values: next..next + needed.len(),
                row_builder,
            });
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
            ModifyInput::Proposed(insert) => {
                (Some(SpillTable::new(draft_schema(def), memory)), names_key(def, insert)?)
            }
            _ => (None, false),
        };
        let reader = environment.services.reader.clone();
        let operands = ModifyOperands {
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
            let id = |name| Ok(table.columns[column_index(table, &parser::identifier(name))?].id);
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

/// The index of the column `name` in the table.
pub(crate) fn column_index(table: &TableDef, name: &str) -> Result<usize> {
    let relation = &table.name.name;
    table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
        error!(UndefinedColumn, "column \"{name}\" of relation \"{relation}\" does not exist")
    })
}

/// Works out the values and the row builder that each clause needs.
struct ClauseBinder<'a> {
    table: &'a TableDef,
    binder: &'a Binder<'a>,
    has_returning: bool,
}

impl ClauseBinder<'_> {
    fn effect<'v>(
        &self,
        action: &Action<'v>,
    ) -> Result<(RowOperation, ColumnValues<'v>, Option<RowBuilder>)> {
        let whole = |value| (0..self.table.columns.len()).map(|index| (index, value)).collect();
        Ok(match action {
            Action::Nothing => (RowOperation::Nothing, Vec::new(), None),
            Action::Delete if self.has_returning => {
                (RowOperation::Delete, whole(AssignedValue::Old), None)
            }
            Action::Delete => (RowOperation::Delete, Vec::new(), None),
            Action::InsertProposed => (RowOperation::Insert, whole(AssignedValue::Proposed), None),
            Action::Insert(names, values) => {
                let given = self.insert_values(names, values)?;
                let row_builder = self.row_builder(self.table, &given)?;
                (RowOperation::Insert, given, Some(row_builder))
            }
            Action::Update(assignments) => {
                let (operation, needed, row_builder) = self.update(assignments)?;
                (operation, needed, Some(row_builder))
            }
        })
    }

    fn insert_values<'v>(
        &self,
        names: &[String],
        values: &[AssignedValue<'v>],
    ) -> Result<ColumnValues<'v>> {
        if let Some(name) = names.iter().duplicates().next() {
            bail!(DuplicateColumn, "column \"{name}\" specified more than once");
        }
        let indices: Vec<usize> = match names {
            [] => (0..self.table.columns.len()).take(values.len()).collect(),
            _ => names.iter().map(|name| column_index(self.table, name)).try_collect()?,
        };
        if values.len() > indices.len() {
            bail!(SyntaxError, "INSERT has more expressions than target columns");
        } else if values.len() < indices.len() {
            bail!(SyntaxError, "INSERT has more target columns than expressions");
        }
        let given = indices.into_iter().zip(values.iter().copied());
        Ok(given.filter(|(_, value)| !matches!(value, AssignedValue::Default)).collect())
    }

    fn update<'v>(
        &self,
        assignments: &[(String, AssignedValue<'v>)],
    ) -> Result<(RowOperation, ColumnValues<'v>, RowBuilder)> {
        let TableDef { columns, checks, primary_key, partition_by, cluster_by, order_by, .. } =
            self.table;
        let (values, mut needed) = self.new_values(assignments)?;
        let changed =
            values.iter().positions(|value| !matches!(value, AssignedValue::Old)).collect_vec();
        let layout_columns = [primary_key, partition_by.as_slice(), cluster_by, order_by].concat();
        let moves = changed.iter().any(|index| layout_columns.contains(&columns[*index].id));

        let mut narrow = TableDef { checks: Vec::new(), ..self.table.clone() };
        for check in checks {
            let columns_read = self.columns_read(&check.sql)?;
            if columns_read.iter().any(|index| changed.contains(index)) {
                narrow.checks.push(check.clone());
                needed.extend(columns_read);
            }
        }
        needed.extend(&changed);
        if moves || self.has_returning {
            needed.extend(0..columns.len());
        }
        let needed = Vec::from_iter(needed);
        let column = |index: &usize| match values[*index] {
            AssignedValue::Old => ColumnDef { generated: None, ..columns[*index].clone() },
            _ => columns[*index].clone(),
        };
        narrow.columns = needed.iter().map(column).collect();

        let given = needed.iter().map(|index| (*index, values[*index]));
        let given: ColumnValues =
            given.filter(|(_, value)| !matches!(value, AssignedValue::Default)).collect();
        let row_builder = self.row_builder(&narrow, &given)?;
        let operation = match moves {
            true => RowOperation::Replace,
            false => RowOperation::Update(
                changed.iter().map(|index| columns[*index].id).collect(),
                needed.iter().positions(|index| changed.contains(index)).collect(),
            ),
        };
        Ok((operation, given, row_builder))
    }

    /// The new value of each column, and the columns needed to compute those that get `DEFAULT`. A
    /// generated column gets `DEFAULT` if it reads a column that changes.
    fn new_values<'v>(
        &self,
        assignments: &[(String, AssignedValue<'v>)],
    ) -> Result<(Vec<AssignedValue<'v>>, BTreeSet<usize>)> {
        let columns = &self.table.columns;
        let mut values = vec![AssignedValue::Old; columns.len()];
        for (name, value) in assignments {
            let index = column_index(self.table, name)?;
            if !matches!(values[index], AssignedValue::Old) {
                bail!(SyntaxError, "multiple assignments to same column \"{name}\"");
            }
            if columns[index].generated.is_some() && !matches!(value, AssignedValue::Default) {
                bail!(GeneratedAlways, "column \"{name}\" can only be updated to DEFAULT");
            }
            values[index] = *value;
        }
        let mut computed = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let default =
                column.default.as_ref().filter(|_| matches!(values[index], AssignedValue::Default));
            if let Some(sql) = column.generated.as_ref().or(default) {
                computed.push((index, self.columns_read(sql)?));
            }
        }
        let is_old =
            |values: &[AssignedValue], index: &usize| matches!(values[*index], AssignedValue::Old);
        while let Some((stale, _)) = computed.iter().find(|(index, columns_read)| {
            is_old(&values, index) && !columns_read.iter().all(|read| is_old(&values, read))
        }) {
            values[*stale] = AssignedValue::Default;
        }
        computed.retain(|(index, _)| !is_old(&values, index));
        Ok((values, computed.into_iter().flat_map(|(_, columns_read)| columns_read).collect()))
    }

    /// The indices of the columns that a default, generation expression or check reads.
    fn columns_read(&self, sql: &str) -> Result<Vec<usize>> {
        let row = draft_schema(self.table);
        let value = self.binder.row_expression(&*parsed::expression(sql)?, &row)?;
        value.expr.column_refs().iter().map(|read| column_index(self.table, &read.name)).collect()
    }

    /// A row builder for `projection`, which has some or all of the table's columns.
    fn row_builder(&self, projection: &TableDef, given: &ColumnValues) -> Result<RowBuilder> {
        let supplied = given.iter().map(|(index, _)| self.table.columns[*index].id).collect_vec();
        RowBuilder::new(projection, &supplied, NullPolicy::Kept, self.binder)
    }
}
