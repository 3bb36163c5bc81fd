//! The statements that skein runs. Whatever is not listed here is refused.

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_planner::binder::{Modify, Parameters};
use skein_planner::parser::{AccessCommand, Command, Statement, StatementKind, TransactionCommand};

use super::{Description, Outcome, Session, TransactionStatus, explain};

impl Session {
    pub(super) async fn run(
        &mut self,
        statement: &Statement,
        parameters: Parameters,
    ) -> Result<Outcome> {
        self.check_allowed_in_transaction(statement)?;
        self.transaction();
        let text = &statement.text;
        let sql = match &statement.kind {
            StatementKind::Sql(sql) => &**sql,
            // Client commands act on state that only the front end has, so it runs them itself.
            StatementKind::Client(_) => return unsupported(text),
            StatementKind::Command(command) => return self.command(command).await,
            StatementKind::CreateFunction(create) => {
                return self.create_function(create, text).await;
            }
        };
        if let Some(statement) = Modify::of(sql)? {
            return Ok(Box::pin(self.modify(&statement, parameters)).await?.outcome);
        }
        match sql {
            ast::Statement::Query(query) => self.query(query, text, parameters).await,
            ast::Statement::Insert(insert) => self.insert(insert, parameters).await,
            ast::Statement::Truncate(truncate) => self.truncate(truncate).await,
            ast::Statement::Explain { .. } => self.explain(sql, parameters).await,
            ast::Statement::CreateTable(create) if let Some(source) = &create.query => {
                self.create_table_as(create, source, parameters).await
            }
            ast::Statement::CreateTable(create) => Box::pin(self.create_table(create)).await,
            ast::Statement::CreateView(create) => Box::pin(self.create_view(create, text)).await,
            ast::Statement::CreateSchema {
                schema_name,
                if_not_exists,
                with: None,
                options: None,
                default_collate_spec: None,
                clone: None,
            } => self.create_schema(schema_name, *if_not_exists).await,
            ast::Statement::CreateIndex(create) => Box::pin(self.create_index(create)).await,
            ast::Statement::DropFunction(drop) => self.drop_functions(drop).await,
            _ => unsupported(text),
        }
    }

    async fn command(&mut self, command: &Command) -> Result<Outcome> {
        match command {
            Command::Set { assignments, local } => self.set(assignments, *local).await,
            Command::Reset(name) => self.reset(name.as_deref()).await,
            Command::Show(name) => self.show(name.as_deref()),
            Command::DiscardAll => self.discard_all().await,
            Command::Refresh(name) => self.refresh(name).await,
            Command::DiscardTemporary => self.discard_temporary().await,
            Command::ImportSnapshot(id) => self.import_snapshot(id),
            Command::Analyze(tables) => self.analyze(tables).await,
            Command::Lock { tables, blocks_writers, waits } => {
                self.lock_tables(tables, *blocks_writers, *waits).await
            }
            Command::CreateSequence { name, is_temporary, if_not_exists, options } => {
                self.create_sequence(name, *is_temporary, *if_not_exists, options).await
            }
            Command::Drop { kind, names, if_exists, cascade } => {
                self.drop_objects(*kind, names, *if_exists, *cascade).await
            }
            Command::Restore { table, moment } => Box::pin(self.restore(table, moment)).await,
            Command::Vacuum { full, tables } => self.vacuum(*full, tables).await,
            Command::NoOp { tag } => Ok(Outcome::done(tag)),
            Command::Transaction(command) => self.transaction_command(command).await,
            Command::Comment { target, name, text } => self.comment(*target, name, text).await,
            Command::Alter(alter) => Box::pin(self.alter(alter)).await,
            Command::Copy(copy) => Box::pin(self.copy(copy)).await,
            Command::Access(access) => match access {
                AccessCommand::CreateRole { name, options } => {
                    self.create_role(name, options).await
                }
                AccessCommand::AlterRole { name, options } => self.alter_role(name, options).await,
                AccessCommand::DropRoles { names, if_exists } => {
                    self.drop_roles(names, *if_exists).await
                }
                AccessCommand::Membership { grant, groups, members } => {
                    self.change_membership(*grant, groups, members).await
                }
                AccessCommand::Privileges { grant, privileges, on, roles } => {
                    self.change_privileges(*grant, privileges, on, roles).await
                }
            },
            Command::Unsupported(what) => bail!(FeatureNotSupported, "{what} is not supported"),
        }
    }

    pub(super) async fn describe_statement(
        &mut self,
        statement: &Statement,
        parameters: Parameters,
    ) -> Result<Description> {
        self.check_allowed_in_transaction(statement)?;
        let declared = parameters.types.iter().map(|ty| ty.unwrap_or(PgType::Text)).collect();
        match (&statement.kind, statement.sql()) {
            (StatementKind::Command(Command::Show(name)), _) => {
                let columns = Some(self.show_columns(name.as_deref())?);
                Ok(Description { parameters: declared, columns })
            }
            (_, Some(ast::Statement::Explain { statement, .. })) => {
                let inner = self.describe_sql(statement, parameters).await?;
                let parameters = inner.map_or(declared, |inner| inner.parameters);
                Ok(Description { parameters, columns: Some(explain::columns()) })
            }
            (_, sql) => {
                let described = match sql {
                    Some(sql) => self.describe_sql(sql, parameters).await?,
                    None => None,
                };
                Ok(described.unwrap_or(Description { parameters: declared, columns: None }))
            }
        }
    }

    /// `None` for a statement that uses no parameters and returns no rows.
    async fn describe_sql(
        &mut self,
        sql: &ast::Statement,
        parameters: Parameters,
    ) -> Result<Option<Description>> {
        if let Some(statement) = Modify::of(sql)? {
            return self.describe_modify(&statement, parameters).await.map(Some);
        }
        Ok(Some(match sql {
            ast::Statement::Query(query) => {
                let (planned, _) = self.environment().await?.plan_select(query, parameters)?;
                Description { parameters: planned.parameters, columns: Some(planned.columns) }
            }
            ast::Statement::Insert(insert) => self.describe_insert(insert, parameters).await?,
            ast::Statement::CreateTable(ast::CreateTable { query: Some(source), .. }) => {
                self.describe_create_as(source, parameters).await?
            }
            _ => return Ok(None),
        }))
    }

    /// A failed transaction accepts only statements that end it or roll back to a savepoint.
    fn check_allowed_in_transaction(&self, statement: &Statement) -> Result<()> {
        use TransactionCommand::{End, RollbackTo};
        let recovers = matches!(
            statement.kind,
            StatementKind::Command(Command::Transaction(End { .. } | RollbackTo(_)))
        );
        if recovers && self.transaction_status() == TransactionStatus::Failed {
            return Ok(());
        }
        self.check_usable()
    }
}

/// Fails with "not supported", naming the statement by its first words.
pub(super) fn unsupported<T>(text: &str) -> Result<T> {
    let mut words = text.split_whitespace().map(str::to_uppercase);
    let verb = words.next().unwrap_or_default();
    let has_object = matches!(verb.as_str(), "CREATE" | "ALTER" | "DROP");
    let kind = [Some(verb), words.next().filter(|_| has_object)].into_iter().flatten().join(" ");
    bail!(FeatureNotSupported, "{kind} is not supported")
}
