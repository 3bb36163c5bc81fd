//! `UPDATE`, `DELETE`, `MERGE` and `INSERT ... ON CONFLICT`, each expressed as a `MERGE`.

use datafusion::sql::sqlparser::ast::{self, MergeAction, MergeClauseKind};
use skein_base::error::{Result, bail};

use crate::binder::row::{RowItem, row_items};
use crate::parser::{identifier, is_do_nothing, qualified_name};

/// A statement that changes stored rows, or looks at them to decide what it adds.
pub struct Modify<'a> {
    pub verb: &'static str,
    pub table: Vec<String>,
    pub input: ModifyInput<'a>,
    /// The WHEN clauses. Each row follows the first that applies to it.
    pub clauses: Vec<WhenClause<'a>>,
    pub returning: Option<&'a [ast::SelectItem]>,
    pub(super) with: Option<&'a ast::With>,
    /// What the statement calls the table.
    pub(super) alias: String,
}

/// What the table's rows are matched with.
#[derive(Clone, Copy)]
pub enum ModifyInput<'a> {
    /// `FROM` or `USING`, and `WHERE`.
    Joined {
        from: &'a [ast::TableWithJoins],
        condition: Option<&'a ast::Expr>,
    },
    Merged {
        source: &'a ast::TableFactor,
        on: &'a ast::Expr,
    },
    /// The completed rows of an `INSERT`, matched by primary key if it has `ON CONFLICT`.
    Proposed(&'a ast::Insert),
}

pub struct WhenClause<'a> {
    pub rows: MatchKind,
    pub action: Action<'a>,
    pub(super) condition: Option<&'a ast::Expr>,
}

/// Which sides of the join a row is on.
#[derive(Clone, Copy, PartialEq)]
pub enum MatchKind {
    Both,
    SourceOnly,
    TargetOnly,
}

pub enum Action<'a> {
    Nothing,
    Delete,
    Update(Vec<(String, AssignedValue<'a>)>),
    /// With no names, the values are for the table's first columns.
    Insert(Vec<String>, Vec<AssignedValue<'a>>),
    InsertProposed,
}

/// The value assigned to a column.
#[derive(Clone, Copy)]
pub enum AssignedValue<'a> {
    Default,
    Expression(&'a ast::Expr),
    /// One of the `width` columns of a subquery.
    Field {
        query: &'a ast::Query,
        index: usize,
        width: usize,
    },
    /// The column's current value.
    Old,
    Proposed,
}

/// Whether the expression is the keyword `DEFAULT`.
pub fn is_default(value: &ast::Expr) -> bool {
    matches!(value, ast::Expr::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

impl<'a> From<&'a ast::Expr> for AssignedValue<'a> {
    fn from(expr: &'a ast::Expr) -> Self {
        if is_default(expr) { Self::Default } else { Self::Expression(expr) }
    }
}

impl<'a> Modify<'a> {
    /// Returns `None` for a statement that needs no stored rows, such as an `INSERT` that only
    /// appends.
    pub fn of(statement: &'a ast::Statement) -> Result<Option<Self>> {
        use ast::SetExpr::{Delete, Merge, Update};
        Ok(Some(match statement {
            ast::Statement::Update(update) => Self::update(update)?,
            ast::Statement::Delete(delete) => Self::delete(delete)?,
            ast::Statement::Merge(merge) => Self::merge(merge)?,
            ast::Statement::Insert(insert) if insert.on.is_some() || insert.returning.is_some() => {
                Self::insert(insert)?
            }
            ast::Statement::Query(query)
                if let Update(inner) | Delete(inner) | Merge(inner) = &*query.body =>
            {
                let with = query.with.as_ref();
                return Ok(Self::of(inner)?.map(|modify| Self { with, ..modify }));
            }
            _ => return Ok(None),
        }))
    }

    /// `UPDATE table SET column = value`, for every row. With no assignment it only stores them anew.
    pub fn update_all(
        table: &'a ast::TableFactor,
        assignments: Vec<(String, AssignedValue<'a>)>,
    ) -> Result<Self> {
        let input = ModifyInput::Joined { from: &[], condition: None };
        let action = Action::Update(assignments);
        Self::new("UPDATE", table, input, vec![WhenClause::always(MatchKind::Both, action)], None)
    }

    fn update(update: &'a ast::Update) -> Result<Self> {
        let from = match &update.from {
            None => &[][..],
            Some(ast::UpdateTableFromKind::AfterSet(from)) => from,
            Some(_) => bail!(SyntaxError, "syntax error at or near \"FROM\""),
        };
        refuse_limit(&update.order_by, &update.limit, "UPDATE")?;
        if update.or.is_some() || update.output.is_some() || !update.table.joins.is_empty() {
            bail!(SyntaxError, "UPDATE takes one table, then SET; others go in FROM");
        }
        let input = ModifyInput::Joined { from, condition: update.selection.as_ref() };
        let clauses = vec![WhenClause::always(MatchKind::Both, assignments(&update.assignments)?)];
        Self::new("UPDATE", &update.table.relation, input, clauses, update.returning.as_deref())
    }

    fn delete(delete: &'a ast::Delete) -> Result<Self> {
        refuse_limit(&delete.order_by, &delete.limit, "DELETE")?;
        let target = match &delete.from {
            ast::FromTable::WithFromKeyword(tables)
                if let [table] = &tables[..]
                    && table.joins.is_empty()
                    && delete.tables.is_empty()
                    && delete.output.is_none() =>
            {
                &table.relation
            }
            _ => bail!(SyntaxError, "DELETE takes FROM and one table; others go in USING"),
        };
        let from = delete.using.as_deref().unwrap_or_default();
        let input = ModifyInput::Joined { from, condition: delete.selection.as_ref() };
        let clauses = vec![WhenClause::always(MatchKind::Both, Action::Delete)];
        Self::new("DELETE", target, input, clauses, delete.returning.as_deref())
    }

    fn merge(merge: &'a ast::Merge) -> Result<Self> {
        let clauses = merge.clauses.iter().map(WhenClause::of).collect::<Result<Vec<_>>>()?;
        if clauses.is_empty() {
            bail!(SyntaxError, "MERGE needs a WHEN clause");
        }
        for (index, clause) in clauses.iter().enumerate() {
            let takes_all =
                |when: &WhenClause| when.rows == clause.rows && when.condition.is_none();
            if clauses[..index].iter().any(takes_all) {
                bail!(
                    SyntaxError,
                    "unreachable WHEN clause specified after unconditional WHEN clause"
                );
            }
        }
        let returning = match &merge.output {
            None => None,
            Some(ast::OutputClause::Returning { select_items, .. }) => Some(&select_items[..]),
            Some(_) => bail!(SyntaxError, "syntax error at or near \"OUTPUT\""),
        };
        let input = ModifyInput::Merged { source: &merge.source, on: &merge.on };
        Self::new("MERGE", &merge.table, input, clauses, returning)
    }

    fn insert(insert: &'a ast::Insert) -> Result<Self> {
        let mut clauses = vec![WhenClause::always(MatchKind::SourceOnly, Action::InsertProposed)];
        match &insert.on {
            None => {}
            Some(ast::OnInsert::OnConflict(conflict)) => match &conflict.action {
                ast::OnConflictAction::DoNothing => {}
                _ if conflict.conflict_target.is_none() => bail!(
                    SyntaxError,
                    "ON CONFLICT DO UPDATE requires inference specification or constraint name"
                ),
                ast::OnConflictAction::DoUpdate(update) => clauses.push(WhenClause {
                    rows: MatchKind::Both,
                    condition: update.selection.as_ref(),
                    action: assignments(&update.assignments)?,
                }),
            },
            Some(_) => bail!(SyntaxError, "syntax error at or near \"DUPLICATE\""),
        }
        let ast::TableObject::TableName(name) = &insert.table else {
            bail!(SyntaxError, "INSERT needs the name of a table");
        };
        let table = qualified_name(name)?;
        let alias = insert.table_alias.as_ref().map(|alias| identifier(&alias.alias));
        Ok(Self {
            verb: "INSERT",
            alias: alias.or(table.last().cloned()).unwrap_or_default(),
            table,
            // The parser has moved a leading WITH clause into the source query.
            with: insert.source.as_ref().and_then(|source| source.with.as_ref()),
            input: ModifyInput::Proposed(insert),
            clauses,
            returning: insert.returning.as_deref(),
        })
    }

    fn new(
        verb: &'static str,
        target: &ast::TableFactor,
        input: ModifyInput<'a>,
        clauses: Vec<WhenClause<'a>>,
        returning: Option<&'a [ast::SelectItem]>,
    ) -> Result<Self> {
        let (table, alias) = match target {
            ast::TableFactor::Table { name, alias, args: None, sample: None, .. }
                if alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) =>
            {
                (qualified_name(name)?, alias.as_ref().map(|alias| identifier(&alias.name)))
            }
            _ => bail!(SyntaxError, "{verb} needs the name of a table, not {target}"),
        };
        let alias = alias.or(table.last().cloned()).unwrap_or_default();
        Ok(Self { verb, table, alias, with: None, input, clauses, returning })
    }

    /// Whether any clause changes rows of this kind.
    pub fn acts_on(&self, rows: MatchKind) -> bool {
        self.clauses.iter().any(|when| when.rows == rows && !matches!(when.action, Action::Nothing))
    }
}

impl<'a> WhenClause<'a> {
    fn always(rows: MatchKind, action: Action<'a>) -> Self {
        Self { rows, condition: None, action }
    }

    fn of(clause: &'a ast::MergeClause) -> Result<Self> {
        let rows = match clause.clause_kind {
            MergeClauseKind::Matched => MatchKind::Both,
            MergeClauseKind::NotMatchedBySource => MatchKind::TargetOnly,
            _ => MatchKind::SourceOnly,
        };
        let action = match &clause.action {
            action if is_do_nothing(action) => Action::Nothing,
            MergeAction::Delete { .. } => Action::Delete,
            MergeAction::Update(ast::MergeUpdateExpr {
                assignments: list,
                update_predicate: None,
                delete_predicate: None,
                ..
            }) => assignments(list)?,
            MergeAction::Insert(ast::MergeInsertExpr {
                columns,
                kind: ast::MergeInsertKind::Values(values),
                insert_predicate: None,
                ..
            }) if let [row] = &values.rows[..] => Action::Insert(
                columns.iter().map(column_name).collect::<Result<_>>()?,
                row.content.iter().map(AssignedValue::from).collect(),
            ),
            other => bail!(SyntaxError, "a WHEN clause cannot say {other}"),
        };
        Ok(Self { rows, condition: clause.predicate.as_ref(), action })
    }
}

fn refuse_limit(order: &[ast::OrderByExpr], limit: &Option<ast::Expr>, verb: &str) -> Result<()> {
    if !order.is_empty() || limit.is_some() {
        bail!(SyntaxError, "{verb} takes no ORDER BY or LIMIT: choose the rows with a subquery");
    }
    Ok(())
}

fn column_name(name: &ast::ObjectName) -> Result<String> {
    Ok(qualified_name(name)?.join("."))
}

fn assignments(list: &[ast::Assignment]) -> Result<Action<'_>> {
    let mut pairs = Vec::new();
    for ast::Assignment { target, value } in list {
        let names = match target {
            ast::AssignmentTarget::Tuple(names) => names,
            ast::AssignmentTarget::ColumnName(name) => {
                pairs.push((column_name(name)?, value.into()));
                continue;
            }
        };
        let width = names.len();
        let values: Vec<AssignedValue> = match (value, row_items(value)) {
            (ast::Expr::Subquery(query), _) => {
                (0..width).map(|index| AssignedValue::Field { query, index, width }).collect()
            }
            (_, Some(items)) => {
                let value = |item| match item {
                    RowItem::Value(value) => Ok(AssignedValue::from(value)),
                    RowItem::Columns(table) => {
                        bail!(FeatureNotSupported, "name the columns of {table} in a SET clause")
                    }
                };
                items.into_iter().map(value).collect::<Result<_>>()?
            }
            _ => bail!(
                FeatureNotSupported,
                "source for a multiple-column UPDATE item must be a sub-SELECT or ROW() expression"
            ),
        };
        if values.len() != width {
            bail!(SyntaxError, "number of columns does not match number of values");
        }
        for (name, value) in names.iter().zip(values) {
            pairs.push((column_name(name)?, value));
        }
    }
    Ok(Action::Update(pairs))
}
