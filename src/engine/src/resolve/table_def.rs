//! From `CREATE TABLE` to a table's definition. A clause that skein would not honour is refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{self, ColumnOption, TableConstraint};
use skein_base::error::{Result, bail, error};
use skein_base::types::{Column, PgType};
use skein_catalog::{
    Check, ColumnDef, ColumnId, ColumnType, Constraint, Identity, Index, Name, ObjectName,
    OnCommit, OnConflict, Privilege, SequenceDef, TableDef, is_temporary_schema,
};
use skein_planner::binder::{Binder, Parameters};
use skein_planner::parser::{self, SequenceOption};

use super::row_builder::{NullPolicy, RowBuilder, draft_schema};
use super::sequence::define_sequence;
use super::table_options::is_options_constraint;
use crate::environment::stored_sql::{map_sequences, next_value};
use crate::environment::{Environment, Relation, parsed};
use crate::identifiers::qualified;

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 1600;

/// A table's definition while a statement builds or changes it.
pub(crate) struct TableDraft<'a> {
    pub(super) environment: &'a Arc<Environment>,
    pub(crate) table: TableDef,
    /// The new sequences of its serial and identity columns.
    pub(crate) sequences: Vec<SequenceDef>,
    /// The comments that `LIKE` has copied, by column.
    pub(crate) comments: Vec<(String, String)>,
    /// Whether the table may say that it replaces rows before it has a key.
    pub(super) awaits_key: bool,
}

pub(crate) fn define_table<'a>(
    environment: &'a Arc<Environment>,
    name: Name,
    create: &ast::CreateTable,
) -> Result<TableDraft<'a>> {
    let mut draft = TableDraft::of(environment, TableDef::new(name, environment.user()));
    for column in &create.columns {
        match parser::like_clause(column) {
            Some((source, included)) => draft.add_like(source, included)?,
            None => draft.add_column(column)?,
        }
    }
    draft.with_clauses(create)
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
    let mut draft = TableDraft::of(environment, TableDef::new(name, environment.user()));
    for (index, column) in columns.iter().enumerate() {
        let name = create.columns.get(index).map(|given| parser::identifier(&given.name));
        draft.new_column(name.unwrap_or(column.name.clone()), column_type(column.ty)?)?;
    }
    Ok(draft.with_clauses(create)?.table)
}

/// The stored type for a declared one. Refuses a modifier that the column would not enforce.
pub(super) fn declared_type(declared: &ast::DataType) -> Result<ColumnType> {
    if let ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(element, _)) = declared
        && (parser::pg_type(element)?.modifier() != -1 || parser::precision(element).is_some())
    {
        bail!(FeatureNotSupported, "a column cannot be of type {declared}");
    }
    column_type(parser::pg_type(declared)?)
}

/// The integer type that `serial` or one of its kin stands for.
fn serial_type(declared: &ast::DataType) -> Option<ColumnType> {
    let ast::DataType::Custom(name, _) = declared else { return None };
    match parser::qualified_name(name).ok()?.join(".").as_str() {
        "smallserial" | "serial2" => Some(ColumnType::Smallint),
        "serial" | "serial4" => Some(ColumnType::Integer),
        "bigserial" | "serial8" => Some(ColumnType::Bigint),
        _ => None,
    }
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
        PgType::Interval => ColumnType::Interval,
        PgType::Inet => ColumnType::Inet,
        PgType::Cidr => ColumnType::Cidr,
        PgType::Json => ColumnType::Json,
        PgType::Jsonb => ColumnType::Jsonb,
        PgType::Uuid => ColumnType::Uuid,
        PgType::Array(element) => ColumnType::Array(Box::new(column_type(*element)?)),
        _ => bail!(FeatureNotSupported, "a column cannot be of type {ty}"),
    })
}

pub(super) fn column_named<'a>(table: &'a TableDef, name: &str) -> Result<&'a ColumnDef> {
    table.column(name).ok_or_else(|| error!(UndefinedColumn, "column \"{name}\" does not exist"))
}

impl<'a> TableDraft<'a> {
    pub(super) fn of(environment: &'a Arc<Environment>, table: TableDef) -> Self {
        let awaits_key = table.on_conflict == OnConflict::Replace && table.primary_key.is_empty();
        Self { environment, table, sequences: Vec::new(), comments: Vec::new(), awaits_key }
    }

    /// Applies the constraints, partitioning and options that follow the columns.
    fn with_clauses(mut self, create: &ast::CreateTable) -> Result<Self> {
        create.constraints.iter().try_for_each(|constraint| self.add_constraint(constraint))?;
        if let Some(clause) = &create.partition_by {
            self.set_partitioning(clause)?;
        }
        if let ast::CreateTableOptions::With(options) = &create.table_options {
            self.set_options(options)?;
        }
        self.table.on_commit = match create.on_commit {
            Some(_) if !is_temporary_schema(&self.table.name.schema) => {
                bail!(InvalidTableDefinition, "ON COMMIT can only be used on temporary tables")
            }
            Some(ast::OnCommit::DeleteRows) => Some(OnCommit::DeleteRows),
            Some(ast::OnCommit::Drop) => Some(OnCommit::Drop),
            _ => None,
        };
        self.finish()
    }

    /// Validates the definition, and works out what it depends on.
    pub(super) fn finish(mut self) -> Result<Self> {
        self.place_primary_key()?;
        self.check_layout()?;
        let policies = self.table.row_security.policies.iter();
        let mut used: BTreeSet<_> = policies.flat_map(|policy| policy.depends_on.clone()).collect();
        used.remove(&ObjectName::Relation(self.table.name.clone()));
        for default in self.table.columns.iter_mut().filter_map(|column| column.default.as_mut()) {
            *default = map_sequences(default, |parts| {
                let mut new = self.sequences.iter().map(|sequence| &sequence.name);
                let name = match new.find(|new| parts == [&*new.schema, &*new.name]) {
                    Some(new) => new.clone(),
                    None => match self.environment.relation(parts)? {
                        Relation::Sequence(sequence) => sequence.name.clone(),
                        other => {
                            bail!(WrongObjectType, "\"{}\" is not a sequence", other.name().name)
                        }
                    },
                };
                used.insert(ObjectName::Relation(name.clone()));
                Ok(qualified(&name))
            })?;
        }
        self.table.depends_on = used.into_iter().collect();
        check_expressions(self.environment, &self.table).map(|()| self)
    }

    fn new_column(&mut self, name: String, ty: ColumnType) -> Result<&mut ColumnDef> {
        if self.table.column(&name).is_some() {
            bail!(DuplicateColumn, "column \"{name}\" specified more than once");
        }
        if self.table.columns.len() >= MAX_COLUMNS {
            bail!(TooManyColumns, "tables can have at most {MAX_COLUMNS} columns");
        }
        Ok(self.table.add_column(name, ty))
    }

    pub(super) fn add_column(&mut self, column: &ast::ColumnDef) -> Result<()> {
        let (name, serial) = (parser::identifier(&column.name), serial_type(&column.data_type));
        let ty = serial.clone().map_or_else(|| declared_type(&column.data_type), Ok)?;
        let at = self.table.columns.len();
        let added = self.new_column(name.clone(), ty)?;
        added.precision = parser::precision(&column.data_type);
        let (id, mut values) = (added.id, usize::from(serial.is_some()));
        if serial.is_some() {
            self.add_sequence(at, None, &[])?;
        }
        for ast::ColumnOptionDef { name: called, option } in &column.options {
            let added = &mut self.table.columns[at];
            match option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => added.not_null = true,
                ColumnOption::Default(expr) => {
                    (added.default, values) = (Some(parsed::expression_text(expr)?), values + 1);
                }
                ColumnOption::Generated {
                    generation_expr: Some(expr),
                    generation_expr_mode: Some(ast::GeneratedExpressionMode::Stored),
                    ..
                } => (added.generated, values) = (Some(parsed::expression_text(expr)?), values + 1),
                _ if let Some((kind, options)) = parser::identity_of(option)? => {
                    self.add_sequence(at, Some(kind), &options)?;
                    values += 1;
                }
                ColumnOption::PrimaryKey(key) => {
                    self.add_primary_key(vec![id], key, called.as_ref())?
                }
                ColumnOption::Unique(key) => self.add_unique(&[id], key, called.as_ref())?,
                ColumnOption::Check(check) => {
                    self.add_check(check, called.as_ref(), &format!("{name}_check"))?
                }
                other => bail!(FeatureNotSupported, "the column option {other} is not supported"),
            }
        }
        let is_nullable = column.options.iter().any(|own| own.option == ColumnOption::Null);
        if values > 1 || is_nullable && self.table.columns[at].not_null {
            bail!(SyntaxError, "conflicting declarations for column \"{name}\"");
        }
        Ok(())
    }

    /// Makes a column draw from a new sequence of its own.
    pub(super) fn add_sequence(
        &mut self,
        at: usize,
        identity: Option<Identity>,
        options: &[SequenceOption],
    ) -> Result<()> {
        let given = options.iter().find_map(|option| match option {
            SequenceOption::Name(name) => name.last().cloned(),
            _ => None,
        });
        let ColumnDef { id, column_type, .. } = self.table.columns[at].clone();
        let name = Name::new(&self.table.name.schema, self.relation_name(given, &[id], "seq")?);
        let sequence = define_sequence(self.environment, name, column_type, options)?;
        let column = &mut self.table.columns[at];
        (column.default, column.identity, column.not_null) =
            (Some(next_value(&sequence.name)), identity, true);
        let (owner, owned_by) = (self.table.owner.clone(), Some((self.table.id, id)));
        self.sequences.push(SequenceDef { owner, owned_by, ..sequence });
        Ok(())
    }

    /// `LIKE`: the columns of a table or view, and what else of it is `included`.
    fn add_like(&mut self, source: &ast::ObjectName, included: &[String]) -> Result<()> {
        let (environment, includes) =
            (self.environment, |what| included.iter().any(|own| own == what));
        let relation = environment.relation(&parser::qualified_name(source)?)?;
        relation.require(Privilege::Select, &environment.rights())?;
        let source = match &relation {
            Relation::Table(table) => &table.def,
            Relation::View(view) => {
                let mut columns = environment.view_columns(view)?.0.into_iter();
                return columns
                    .try_for_each(|own| self.new_column(own.name, column_type(own.ty)?).map(drop));
            }
            _ => bail!(WrongObjectType, "LIKE takes a table or a view"),
        };
        let first = self.table.columns.len();
        for (old, at) in source.columns.iter().zip(first..) {
            let new = self.new_column(old.name.clone(), old.column_type.clone())?;
            (new.not_null, new.precision) = (old.not_null, old.precision);
            new.default =
                old.default.clone().filter(|_| includes("defaults") && old.identity.is_none());
            new.generated = old.generated.clone().filter(|_| includes("generated"));
            let mut sequences = environment.snapshot.sequences_of(source.id);
            if let Some(own) = sequences.find(|own| own.owned_by == Some((source.id, old.id)))
                && old.identity.is_some()
                && includes("identity")
            {
                use SequenceOption::{Cycle, Increment, Max, Min, Start};
                let options = [
                    Increment(own.increment),
                    Min(Some(own.min)),
                    Max(Some(own.max)),
                    Start(own.start),
                    Cycle(own.cycles),
                ];
                self.add_sequence(at, old.identity, &options)?;
            }
            let comment = environment
                .comment(&relation.object(), Some(&old.name))
                .filter(|_| includes("comments"));
            self.comments.extend(comment.map(|text| (old.name.clone(), text.into())));
        }
        self.table.checks.extend(source.checks.iter().filter(|_| includes("constraints")).cloned());
        let ids = Vec::from_iter(self.table.columns[first..].iter().map(|column| column.id));
        for index in source.all_indexes().filter(|_| includes("indexes")) {
            let mut index = index.into_owned();
            index.map_columns(|id| source.position(id).map_or(id, |at| ids[at]));
            index.name = match index.constraint {
                Some(Constraint::PrimaryKey) => self.relation_name(None, &[], "pkey")?,
                Some(Constraint::Unique) => self.relation_name(None, &index.columns(), "key")?,
                None => self.relation_name(None, &index.columns(), "idx")?,
            };
            self.table.indexes.push(index);
        }
        Ok(())
    }

    pub(super) fn add_constraint(&mut self, constraint: &TableConstraint) -> Result<()> {
        match constraint {
            TableConstraint::PrimaryKey(key) => {
                self.add_primary_key(self.key_columns(&key.columns)?, key, None)
            }
            TableConstraint::Unique(key) => {
                self.add_unique(&self.key_columns(&key.columns)?, key, None)
            }
            TableConstraint::Check(check) if is_options_constraint(check) => {
                self.import_options(&check.expr)
            }
            TableConstraint::Check(check) => self.add_check(check, None, "check"),
            _ => bail!(FeatureNotSupported, "the constraint {constraint} is not supported"),
        }
    }

    /// Adds a `CHECK`. An unnamed one is called after its table, with `suffix` and a number if needed.
    fn add_check(
        &mut self,
        check: &ast::CheckConstraint,
        name: Option<&ast::Ident>,
        suffix: &str,
    ) -> Result<()> {
        if check.enforced == Some(false) {
            bail!(FeatureNotSupported, "a constraint is always enforced");
        }
        let table = &mut self.table;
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

    pub(super) fn set_not_null(&mut self, columns: &[ColumnId]) {
        let named = self.table.columns.iter_mut().filter(|own| columns.contains(&own.id));
        named.for_each(|column| column.not_null = true);
    }
}

/// Checks that defaults, generated columns, checks and indexes can be computed, and that they use no
/// table, view or SQL function.
fn check_expressions(environment: &Arc<Environment>, table: &TableDef) -> Result<()> {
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
        check_indexes(table, binder)?;
        RowBuilder::new(table, &[], NullPolicy::Kept, binder)
    })?;
    match references.direct.first() {
        Some(object) => {
            bail!(FeatureNotSupported, "a check constraint or an index cannot use {object}")
        }
        None => Ok(()),
    }
}

fn check_indexes(table: &TableDef, binder: &Binder) -> Result<()> {
    let (mut indexes, draft) = (table.indexes.clone(), draft_schema(table));
    let mut expressions = indexes.iter_mut().flat_map(Index::expressions);
    expressions
        .try_for_each(|sql| binder.row_expression(&*parsed::expression(sql)?, &draft).map(drop))
}
