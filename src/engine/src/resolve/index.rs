//! From `CREATE INDEX`, `PRIMARY KEY` and `UNIQUE` to a table's indexes.

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_catalog::{
    ColumnId, Conflict, Constraint, Index, IndexKey, IndexValue, Name, ObjectName, OnConflict,
};
use skein_planner::parser::{self, identifier};

use super::table_def::{TableDraft, column_named};
use crate::environment::inventory::INDEX_METHODS;
use crate::environment::parsed;

/// PostgreSQL's longest name, in bytes.
const MAX_NAME_BYTES: usize = 63;

impl TableDraft<'_> {
    fn is_taken(&self, name: &str) -> bool {
        self.table.name.name == name
            || self.table.all_indexes().any(|index| index.name == name)
            || self.sequences.iter().any(|sequence| sequence.name.name == name)
            || self.environment.is_taken(&Name::new(&self.table.name.schema, name))
    }

    /// The `given` name, if it is free, or else one made of the table's, the columns' and `suffix`.
    pub(super) fn relation_name(
        &self,
        given: Option<String>,
        columns: &[ColumnId],
        suffix: &str,
    ) -> Result<String> {
        let table = &self.table;
        if let Some(name) = given {
            if self.is_taken(&name) {
                return Err(Conflict::Exists(ObjectName::Relation(Name::new(
                    &table.name.schema,
                    name,
                )))
                .into());
            }
            return Ok(name);
        }
        let names = columns.iter().filter_map(|id| Some(&table.columns[table.position(*id)?].name));
        let stem = [&table.name.name].into_iter().chain(names).join("_");
        let numbered = |number: u32| {
            let suffix =
                if number == 0 { format!("_{suffix}") } else { format!("_{suffix}{number}") };
            format!("{}{suffix}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - suffix.len())])
        };
        Ok((0..).map(numbered).find(|name| !self.is_taken(name)).unwrap_or_default())
    }

    pub(super) fn key_columns(&self, keys: &[ast::IndexColumn]) -> Result<Vec<ColumnId>> {
        let column = |key: &ast::IndexColumn| match &key.column.expr {
            ast::Expr::Identifier(name) => Ok(column_named(&self.table, &identifier(name))?.id),
            other => bail!(FeatureNotSupported, "a key must be a column, not {other}"),
        };
        keys.iter().map(column).collect()
    }

    pub(super) fn add_primary_key(
        &mut self,
        columns: Vec<ColumnId>,
        clause: &ast::PrimaryKeyConstraint,
        name: Option<&ast::Ident>,
    ) -> Result<()> {
        check_key(&columns, clause.characteristics)?;
        if self.table.all_indexes().any(|index| index.constraint == Some(Constraint::PrimaryKey)) {
            bail!(InvalidTableDefinition, "multiple primary keys are not allowed");
        }
        let name =
            self.relation_name(name.or(clause.name.as_ref()).map(identifier), &[], "pkey")?;
        self.set_not_null(&columns);
        self.table.primary_key = columns;
        self.table.key_name = Some(name).filter(|name| *name != self.table.key_constraint());
        Ok(())
    }

    pub(super) fn add_unique(
        &mut self,
        columns: &[ColumnId],
        clause: &ast::UniqueConstraint,
        name: Option<&ast::Ident>,
    ) -> Result<()> {
        check_key(columns, clause.characteristics)?;
        let name =
            self.relation_name(name.or(clause.name.as_ref()).map(identifier), columns, "key")?;
        let nulls_are_equal = clause.nulls_distinct == ast::NullsDistinctOption::NotDistinct;
        self.table.indexes.push(Index {
            nulls_are_equal,
            ..Index::of_constraint(name, Constraint::Unique, columns)
        });
        Ok(())
    }

    pub(super) fn add_index(&mut self, create: &ast::CreateIndex) -> Result<()> {
        let method =
            create.using.as_ref().map_or("btree".into(), |own| own.to_string().to_lowercase());
        if !INDEX_METHODS.iter().any(|(known, _)| *known == method) {
            bail!(UndefinedObject, "access method \"{method}\" does not exist");
        }
        let included =
            create.include.iter().map(|name| Ok(column_named(&self.table, &identifier(name))?.id));
        let mut index = Index {
            name: String::new(),
            method,
            keys: create.columns.iter().map(|key| self.index_key(key)).try_collect()?,
            is_unique: create.unique,
            nulls_are_equal: create.nulls_distinct == Some(false),
            constraint: None,
            include: included.collect::<Result<_>>()?,
            predicate: create.predicate.as_ref().map(parsed::expression_text).transpose()?,
        };
        if index.is_unique
            && (index.predicate.is_some() || index.columns().len() < index.keys.len())
        {
            bail!(
                FeatureNotSupported,
                "a unique index takes only columns, and no WHERE: index a generated column instead"
            );
        } else if !create.with.is_empty() {
            bail!(FeatureNotSupported, "an index has no storage parameters");
        }
        let given = create.name.as_ref().map(parser::qualified_name).transpose()?;
        index.name =
            self.relation_name(given.map(|name| name.join(".")), &index.columns(), "idx")?;
        self.table.indexes.push(index);
        Ok(())
    }

    fn index_key(
        &self,
        ast::IndexColumn { column, operator_class }: &ast::IndexColumn,
    ) -> Result<IndexKey> {
        let value = match &column.expr {
            ast::Expr::Identifier(name) => {
                IndexValue::Column(column_named(&self.table, &identifier(name))?.id)
            }
            other => IndexValue::Expression(parsed::expression_text(other)?),
        };
        let ast::OrderByOptions { asc, nulls_first } = column.options;
        let is_descending = asc == Some(false);
        let nulls = nulls_first.filter(|first| *first != is_descending);
        let options = [
            operator_class.as_ref().map(ToString::to_string),
            is_descending.then(|| "DESC".into()),
            nulls.map(|first| if first { "NULLS FIRST" } else { "NULLS LAST" }.into()),
        ];
        Ok(IndexKey { value, options: options.into_iter().flatten().join(" ") })
    }

    /// A primary key is checked within each day if it can be, and otherwise as any unique index is.
    pub(super) fn place_primary_key(&mut self) -> Result<()> {
        let table = &mut self.table;
        let is_primary = |index: &mut Index| index.constraint == Some(Constraint::PrimaryKey);
        if let Some(key) = table.indexes.extract_if(.., is_primary).next() {
            (table.primary_key, table.key_name) = (key.columns(), Some(key.name));
        }
        if !table.primary_key.is_empty()
            && table.partition_by.is_some_and(|day| !table.primary_key.contains(&day))
        {
            if table.on_conflict == OnConflict::Replace {
                bail!(
                    FeatureNotSupported,
                    "on_conflict = 'replace' needs a primary key that includes the partition column"
                );
            }
            let key = Index::of_constraint(
                table.key_constraint(),
                Constraint::PrimaryKey,
                &table.primary_key,
            );
            (table.primary_key, table.key_name) = (Vec::new(), None);
            table.indexes.insert(0, key);
        }
        Ok(())
    }
}

fn check_key(columns: &[ColumnId], timing: Option<ast::ConstraintCharacteristics>) -> Result<()> {
    if timing.is_some_and(|timing| {
        timing != ast::ConstraintCharacteristics { deferrable: Some(false), ..Default::default() }
    }) {
        bail!(FeatureNotSupported, "a key cannot be deferred");
    } else if !columns.iter().all_unique() {
        bail!(DuplicateColumn, "a column appears twice in the key");
    }
    Ok(())
}
