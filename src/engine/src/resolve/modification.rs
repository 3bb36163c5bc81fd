//! What each clause of an `UPDATE`, `DELETE`, `MERGE` or `ON CONFLICT` does to a table's columns.
//!
//! An update reads only the columns that it assigns and those needed to compute and check them, so
//! the others are never decoded. It reads the whole row only if the row may have to move, or for
//! `RETURNING` and policies.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::exec::SpillTable;
use skein_catalog::{ColumnDef, ColumnId, Identity, Index, Privilege, Table, TableDef};
use skein_planner::binder::{
    self, Action, AssignedValue, Binder, BoundModify, BoundQuery, Modify, ModifyInput,
    ModifyOperands,
};
use skein_planner::parser;
use skein_storage::scan::SegmentTable;

use super::resolver::{Resolver, typed_scan};
use super::row_builder::{NullPolicy, RowBuilder, draft_schema, generated_error};
use super::row_security::Policies;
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
    pub(crate) matched_by: Vec<Vec<ColumnId>>,
    /// The unique indexes by which `ON CONFLICT` finds rows.
    pub(crate) arbiters: Vec<Index>,
    /// Whether the statement reads the table's columns, and so needs the rights of a query.
    pub(crate) reads_table: bool,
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

    pub(crate) fn bind(resolver: &Resolver, statement: &Modify, binder: &Binder) -> Result<Self> {
        // Whether the policies for SELECT apply depends on whether the statement reads a column.
        let bound = Self::bind_as(resolver, statement, true, binder)?;
        match bound.reads_table || resolver.policies(&bound.table.def)?.is_none() {
            true => Ok(bound),
            false => Self::bind_as(resolver, statement, false, binder),
        }
    }

    fn bind_as(
        resolver: &Resolver,
        statement: &Modify,
        may_read: bool,
        binder: &Binder,
    ) -> Result<Self> {
        let environment = resolver.environment;
        let table = Self::table(environment, statement)?;
        let (def, policies) = (&*table.def, resolver.policies(&table.def)?);
        let clause_binder = ClauseBinder {
            table: def,
            binder,
            has_returning: statement.returning.is_some(),
            is_restricted: policies.is_some(),
            is_altering: environment.altered_table.is_some(),
        };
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

        let memory = environment.services.reader.memory();
        let (proposed, (arbiters, names_key)) = match statement.input {
            ModifyInput::Proposed(insert) => {
                (Some(SpillTable::new(draft_schema(def), memory)), arbiters(def, insert)?)
            }
            _ => Default::default(),
        };
        let scan = |provider| typed_scan(def, Arc::new(provider), binder);
        let reader = || environment.services.reader.clone();
        let (mut stored, mut guards) =
            (scan(SegmentTable::with_row_ids(table.clone(), reader()))?, vec![None; effects.len()]);
        if let Some(policies) = &policies {
            (stored, guards) =
                restricted(stored, policies, statement, may_read, &arbiters, def, binder)?;
        }
        let rescans = arbiters
            .iter()
            .skip(1)
            .map(|_| scan(SegmentTable::new(table.clone(), reader(), |_| true)));
        let operands = ModifyOperands {
            memory,
            table: def,
            stored,
            guards,
            arbiters: &arbiters,
            rescans: rescans.try_collect()?,
            proposed: proposed
                .clone()
                .map(|rows| typed_scan(def, Arc::new(rows), binder))
                .transpose()?,
            values,
        };
        let BoundModify { changes, returning, reads_table, matched_by } =
            binder.modify(statement, operands)?;
        let reads_table = reads_table || names_key;
        if reads_table {
            Relation::Table(table.clone()).require(Privilege::Select, &environment.rights())?;
        }
        let returning = match returning {
            Some(returning) => Some((returning.changed, binder.finish(returning.rows)?)),
            None => None,
        };
        let changes = binder.finish(changes)?;
        Ok(Self { changes, table, proposed, effects, matched_by, arbiters, reads_table, returning })
    }
}

/// The stored rows that a restricted role's statement meets, and its [`ModifyOperands::guards`].
///
/// `UPDATE` and `DELETE` pass over the rows that they may not change. To `MERGE` and `ON CONFLICT`,
/// which would otherwise insert in their place, such a row is an error.
fn restricted(
    mut rows: binder::Relation,
    policies: &Policies,
    statement: &Modify,
    may_read: bool,
    arbiters: &[Index],
    table: &TableDef,
    binder: &Binder,
) -> Result<(binder::Relation, Vec<Option<usize>>)> {
    let commands = statement.clauses.iter().map(|when| match when.action {
        Action::Update(_) => Some(Privilege::Update),
        Action::Delete => Some(Privilege::Delete),
        _ => None,
    });
    let (select, mut guards) = (Vec::from_iter(may_read.then_some(Privilege::Select)), Vec::new());
    match statement.input {
        ModifyInput::Joined { .. } => {
            let all = commands.flatten().chain(select).collect_vec();
            return Ok((policies.visible_rows(rows, &all, binder)?, vec![None]));
        }
        ModifyInput::Merged { .. } => rows = policies.visible_rows(rows, &select, binder)?,
        ModifyInput::Proposed(_) => {}
    }
    for command in commands {
        guards.push(command.map(|_| guards.iter().flatten().count()));
        if let Some(command) = command {
            rows = policies.tested_rows(rows, &[&select[..], &[command]].concat(), binder)?;
        }
    }
    if let (ModifyInput::Proposed(_), [key]) = (statement.input, arbiters)
        && guards.iter().any(Option::is_some)
    {
        let key = key.columns();
        rows = binder
            .masked(rows, |at| table.columns.get(at).is_some_and(|own| !key.contains(&own.id)))?;
    }
    Ok((policies.barrier(rows), guards))
}

/// The unique indexes by which `ON CONFLICT` finds rows, and whether the statement names one.
fn arbiters(table: &TableDef, insert: &ast::Insert) -> Result<(Vec<Index>, bool)> {
    let Some(ast::OnInsert::OnConflict(conflict)) = &insert.on else {
        return Ok(Default::default());
    };
    let mut unique = table.all_indexes().filter(|index| index.is_unique).map(Cow::into_owned);
    let named = match &conflict.conflict_target {
        None => return Ok((unique.collect(), false)),
        Some(ast::ConflictTarget::OnConstraint(name)) => {
            let (name, table) = (parser::qualified_name(name)?.join("."), &table.name.name);
            unique.find(|index| index.name == name && index.constraint.is_some()).ok_or_else(|| {
                error!(
                    UndefinedObject,
                    "constraint \"{name}\" for table \"{table}\" does not exist"
                )
            })
        }
        Some(ast::ConflictTarget::Columns(names)) => {
            let id = |name| Ok(table.columns[column_index(table, &parser::identifier(name))?].id);
            let named: BTreeSet<_> = names.iter().map(id).collect::<Result<_>>()?;
            unique.find(|index| named == index.columns().into_iter().collect()).ok_or_else(|| {
                error!(
                    InvalidColumnReference,
                    "there is no unique or exclusion constraint matching the ON CONFLICT specification"
                )
            })
        }
    };
    Ok((vec![named?], true))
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
    /// Whether policies check each new row, which must then be whole.
    is_restricted: bool,
    /// Whether this is `ALTER TABLE` at work, which may write any column.
    is_altering: bool,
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
        let given: ColumnValues =
            given.filter(|(_, value)| !matches!(value, AssignedValue::Default)).collect();
        let mut columns = given.iter().map(|(index, _)| &self.table.columns[*index]);
        match columns.find(|column| column.identity == Some(Identity::Always)) {
            Some(column) => Err(generated_error(&column.name)),
            None => Ok(given),
        }
    }

    fn update<'v>(
        &self,
        assignments: &[(String, AssignedValue<'v>)],
    ) -> Result<(RowOperation, ColumnValues<'v>, RowBuilder)> {
        let TableDef { columns, checks, .. } = self.table;
        let (values, mut needed) = self.new_values(assignments)?;
        let changed =
            values.iter().positions(|value| !matches!(value, AssignedValue::Old)).collect_vec();
        let keys =
            self.table.all_indexes().filter(|index| index.is_unique).flat_map(|own| own.columns());
        let layout_columns = keys.chain(self.table.layout().concat()).collect_vec();
        let moves = changed.is_empty()
            || changed.iter().any(|index| layout_columns.contains(&columns[*index].id));

        let mut narrow = TableDef { checks: Vec::new(), ..self.table.clone() };
        for check in checks {
            let columns_read = self.columns_read(&check.sql)?;
            if columns_read.iter().any(|index| changed.contains(index)) {
                narrow.checks.push(check.clone());
                needed.extend(columns_read);
            }
        }
        needed.extend(&changed);
        if moves || self.has_returning || self.is_restricted {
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
            let is_drawn = columns[index].identity == Some(Identity::Always) && !self.is_altering;
            if (columns[index].generated.is_some() || is_drawn)
                && !matches!(value, AssignedValue::Default)
            {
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
