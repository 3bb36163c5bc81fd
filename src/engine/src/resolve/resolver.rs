//! Resolves names for the binder, checking rights as it goes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Volatility, lit};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};
use skein_base::exec::SecurityBarrier;
use skein_base::memory::Budget;
use skein_base::types::{Column, PgType};
use skein_catalog::{
    ColumnDef, Constraint, Definition, FunctionDef, Name, ObjectName, Privilege, Table, TableDef,
    TableId, ViewDef,
};
use skein_planner::binder::{
    self, BindContext, Binder, NameResolver, NamedRelation, Parameters, RelationUse, Typed,
};
use skein_query::splice::MaterializedView;
use skein_storage::scan::SegmentTable;

use super::read_file::{READ_FILE, read_file};
use super::table_argument::TableArgument;
use super::{archive, inline, sequence, system_columns};
use crate::environment::namespace::{SearchScope, undefined_relation};
use crate::environment::parsed::function_definition;
use crate::environment::{Environment, Relation, Rights, builtin};
use crate::identifiers::{qualified, split_names};
use crate::{series, system};

/// The objects that a statement references, collected while it is bound.
#[derive(Default)]
pub struct References {
    /// The relations and functions that the statement itself names.
    pub(crate) direct: BTreeSet<ObjectName>,
    /// The relations that its `regclass` literals name.
    pub(crate) literals: BTreeSet<ObjectName>,
    /// `direct`, plus everything that their definitions name, recursively.
    pub(crate) transitive: BTreeSet<ObjectName>,
    /// The stored tables that are scanned, directly or not.
    pub tables: Vec<Arc<Table>>,
    /// For each scan that row-level security restricts, the names of the policies that apply.
    pub(crate) policies: Vec<(TableId, Vec<String>)>,
    /// The tables that `FOR UPDATE` locks, each with whether its lock is waited for.
    pub(crate) locked: Vec<(TableId, bool)>,
    /// The tables whose policies are being bound.
    pub(super) in_policies: Vec<TableId>,
}

impl References {
    /// Fails if `FOR UPDATE` names a table other than the one that the statement changes.
    pub(crate) fn require_no_locks(&self, changed: Option<TableId>) -> Result<()> {
        if self.locked.iter().any(|(table, _)| Some(*table) != changed) {
            bail!(FeatureNotSupported, "FOR UPDATE and FOR SHARE apply only to a SELECT statement");
        }
        Ok(())
    }
}

/// Resolves the names of one text: a statement, or the body of a view or function.
pub(crate) struct Resolver<'a> {
    pub(super) environment: &'a Arc<Environment>,
    /// The role whose rights apply.
    pub(super) user: &'a str,
    /// The role whose policies apply.
    pub(super) subject: &'a str,
    /// The role that runs the statement. A view does not pass on its owner's right to read files.
    pub(super) caller: &'a str,
    /// The role whose rights called functions have: the caller, or a materialized view's owner.
    pub(super) invoker: &'a str,
    pub(super) scope: NameScope<'a>,
    /// The time zone in which a view was created, in which its literals are read.
    pub(super) written_in: Option<Zone>,
    pub(super) references: &'a RefCell<References>,
    /// In a function's body, those of its call and then those of the calls around it.
    pub(super) table_arguments: &'a [&'a TableArgument<'a>],
}

/// Whether the text is the user's statement or a stored body, and where its names are looked up.
pub(super) enum NameScope<'a> {
    Statement { search_path: Vec<String> },
    Body { search: SearchScope<'a>, is_builtin: bool },
}

impl<'a> Resolver<'a> {
    pub(super) fn new(
        environment: &'a Arc<Environment>,
        user: &'a str,
        references: &'a RefCell<References>,
    ) -> Self {
        let scope = NameScope::Statement { search_path: environment.lookup_path() };
        Self {
            environment,
            user,
            subject: user,
            caller: user,
            invoker: user,
            scope,
            written_in: None,
            references,
            table_arguments: &[],
        }
    }

    /// The resolver for a stored body.
    pub(super) fn for_body<'b>(&'b self, search: SearchScope<'b>, user: &'b str) -> Resolver<'b> {
        let scope = NameScope::Body { search, is_builtin: false };
        Resolver { user, subject: user, scope, written_in: None, table_arguments: &[], ..*self }
    }

    /// The resolver for the body of a view or function called `name`. A built-in body may read with
    /// its owner's rights, but never lifts its reader's policies.
    fn for_named<'b>(
        &'b self,
        name: &Name,
        search: SearchScope<'b>,
        user: &'b str,
    ) -> Resolver<'b> {
        if !builtin::has_schema(&name.schema) {
            return self.for_body(search, user);
        }
        let scope = NameScope::Body { search, is_builtin: true };
        Resolver { user, scope, written_in: None, table_arguments: &[], ..*self }
    }

    fn search(&self) -> SearchScope<'_> {
        match &self.scope {
            NameScope::Statement { search_path } => SearchScope::of_path(search_path),
            NameScope::Body { search, .. } => *search,
        }
    }

    fn rights(&self) -> Rights<'_> {
        Rights::of(self.user, &self.environment.auth_snapshot)
    }

    /// Records a reference. `USAGE` on the schema is checked only where the user wrote the name.
    fn record_reference(&self, object: ObjectName, schema: &str) -> Result<()> {
        let mut references = self.references.borrow_mut();
        if let NameScope::Statement { .. } = self.scope {
            self.rights().require_on_schema(Privilege::Usage, schema)?;
            references.direct.insert(object.clone());
        }
        references.transitive.insert(object);
        Ok(())
    }

    /// Scans a table, with only the rows that its policies show.
    fn table(
        &self,
        table: &Arc<Table>,
        usage: RelationUse,
        binder: &Binder,
    ) -> Result<NamedRelation> {
        let (def, relation) = (&*table.def, Relation::Table(table.clone()));
        let mut commands = vec![Privilege::Select];
        if let Some(waits) = usage.lock {
            commands.push(Privilege::Update);
            binder.context().note_volatility(Volatility::Volatile);
            self.references.borrow_mut().locked.push((def.id, waits));
        }
        commands.iter().try_for_each(|command| relation.require(*command, &self.rights()))?;
        self.references.borrow_mut().tables.push(table.clone());

        let (reader, policies) = (self.environment.services.reader.clone(), self.policies(def)?);
        let wanted = |column: &ColumnDef| {
            binder.may_read(&column.name)
                || policies.as_ref().is_some_and(|own| own.may_read(&column.name))
        };
        let provider = Arc::new(match usage.reads_system_columns {
            true => SegmentTable::with_row_ids(table.clone(), reader),
            false => SegmentTable::new(table.clone(), reader, wanted),
        });
        let mut rows = typed_scan(def, provider, binder)?;
        if let Some(policies) = policies {
            rows = policies.visible_rows(rows, &commands, binder)?;
        }
        let key = def.all_indexes().find(|index| index.constraint == Some(Constraint::PrimaryKey));
        let key = key.into_iter().flat_map(|key| key.columns()).filter_map(|id| def.position(id));
        let key = key.map(|at| def.columns[at].name.clone()).collect();
        let rows = NamedRelation { rows, system_columns: 0, key };
        if !usage.reads_system_columns {
            return Ok(rows);
        }
        let rows = system_columns::with_ctid(rows, table, binder)?;
        system_columns::with_table_oid(rows, &relation, self.environment, binder)
    }

    /// Plans a view as if it were not materialized.
    pub(super) fn inlined(&self, view: &ViewDef, binder: &Binder) -> Result<binder::Relation> {
        self.view(&Arc::new(ViewDef { materialized: false, ..view.clone() }), binder)
    }

    /// Plans a view, under a security barrier unless the user may read all its tables.
    pub(super) fn view(&self, view: &Arc<ViewDef>, binder: &Binder) -> Result<binder::Relation> {
        let earlier = self.references.borrow().tables.len();
        let rows = self.view_body(view, binder)?;
        let tables = &self.references.borrow().tables[earlier..];
        let hides_from = |role| {
            let rights = Rights::of(role, &self.environment.auth_snapshot);
            !tables.iter().all(|table| rights.may_read(&table.def))
        };
        if !hides_from(self.user) {
            return Ok(rows);
        }
        let (view, input) = (view.name.name.clone(), Arc::new(rows.plan));
        let barrier = SecurityBarrier { view, input, hides_from_caller: hides_from(self.caller) };
        Ok(binder::Relation { plan: barrier.into(), ..rows })
    }

    /// A view reads with its owner's rights. A built-in view is also open to a user who has no
    /// grant on it, and then reads with that user's rights.
    fn view_body(&self, view: &Arc<ViewDef>, binder: &Binder) -> Result<binder::Relation> {
        let user = match Relation::View(view.clone()).require(Privilege::Select, &self.rights()) {
            Ok(()) if view.security_invoker => self.invoker,
            Ok(()) => &view.owner,
            Err(_) if builtin::has_schema(&view.name.schema) => self.user,
            Err(denied) => return Err(denied),
        };
        if view.materialized {
            let (materialized, columns) = self.materialized(view, user)?;
            binder.context().note_volatility(materialized.volatility);
            let scan = binder.scan(&view.name.name, Arc::new(materialized))?;
            return Ok(binder::Relation { columns, ..scan });
        }
        let names = self.for_named(&view.name, SearchScope::of_view(view), user);
        let written_in = view.time_zone.as_deref().map(Zone::parse_setting).transpose()?;
        inline::view(view, &Resolver { written_in, ..names }, binder)
    }

    /// Plans a materialized view separately from the statement, and in the time zone that it was
    /// created in, so that it has the same groups for everyone.
    pub(super) fn materialized(
        &self,
        view: &ViewDef,
        user: &str,
    ) -> Result<(MaterializedView, Vec<Column>)> {
        let own_references = RefCell::default();
        let names = self.for_body(SearchScope::of_view(view), user);
        let names = Resolver { references: &own_references, invoker: user, ..names };
        let zone = view.time_zone.as_deref().map_or(Ok(Zone::UTC), Zone::parse_setting)?;
        let no_parameters = Parameters { types: Vec::new(), values: Some(Vec::new()) };
        let context = BindContext::new(zone, self.environment.now, no_parameters);
        let binder = Binder::new(&names, &context);
        let rows = inline::view(view, &names, &binder)?;

        let References { transitive, tables, policies, .. } = own_references.take();
        if !policies.is_empty() && context.volatility() == Volatility::Volatile {
            bail!(
                FeatureNotSupported,
                "materialized view {} has an owner whose policies depend on the session, so its rows would too",
                view.name
            );
        }
        let referenced_sql =
            transitive.iter().map(|name| match self.environment.snapshot.definition(name) {
                Some(Definition::View(view)) => definition_text(view),
                Some(Definition::Function(function)) => format!("{function:?}"),
                Some(Definition::Table(table)) if !policies.is_empty() => {
                    format!("{name}{policies:?}{:?}", table.row_security)
                }
                _ => name.to_string(),
            });
        // The `#` suffix gives names that the statement's own binder never generates.
        let names = rows.columns.iter().map(|column| format!("{}#", column.name));
        let outputs =
            rows.values().into_iter().zip(names).map(|(value, name)| value.expr.alias(name));
        let mut body = LogicalPlanBuilder::from(rows.plan.clone()).project(outputs)?.build()?;
        let mut archived = None;
        if let Some(def) = &view.archive {
            let Environment { snapshot, services, .. } = &**self.environment;
            let scan = |table: &Arc<Table>| {
                SegmentTable::new(table.clone(), services.reader.clone(), |_| true)
            };
            let partial;
            (body, partial) =
                archive::with_archive(body, snapshot.table_by_id(def.id).map(scan), &binder)?;
            archived = Some(partial);
        }
        let materialized = MaterializedView {
            definition: referenced_sql.chain([definition_text(view)]).join("\n"),
            body,
            archived,
            volatility: context.volatility(),
            use_cache: self.environment.settings.result_cache,
        };
        let mut references = self.references.borrow_mut();
        references.transitive.extend(transitive);
        references.tables.extend(tables);
        references.policies.extend(policies);
        Ok((materialized, rows.columns))
    }

    fn sql_function(&self, name: &[String]) -> Result<Option<Arc<FunctionDef>>> {
        let found = self.environment.search_function(self.search(), name)?;
        if let Some(function) = &found {
            self.record_reference(
                ObjectName::Function(function.name.clone()),
                &function.name.schema,
            )?;
        }
        Ok(found)
    }

    /// The resolver for a function's body. A function reads with its caller's rights even inside a
    /// view, since its owner may replace it. Only a built-in function called from a built-in body
    /// inherits that body's rights, since nobody can replace either.
    fn for_function<'b>(&'b self, function: &'b FunctionDef) -> Resolver<'b> {
        let is_in_builtin = matches!(self.scope, NameScope::Body { is_builtin: true, .. });
        let inherits_rights = is_in_builtin && builtin::has_schema(&function.name.schema);
        let user = if inherits_rights { self.user } else { self.invoker };
        let names = self.for_named(&function.name, SearchScope::of_function(function), user);
        let subject = if inherits_rights { self.subject } else { self.invoker };
        Resolver { subject, table_arguments: self.table_arguments, ..names }
    }

    /// Inlines a call in `FROM`. Returns `None` if the function is scalar.
    fn table_call(
        &self,
        function: &FunctionDef,
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<binder::Relation>> {
        let (tables, values) = TableArgument::split(args, &*function_definition(function)?, binder);
        let all: Vec<_> = tables.iter().chain(self.table_arguments.iter().copied()).collect();
        let names = Resolver { table_arguments: &all, ..self.for_function(function) };
        let Some(rows) = inline::table_function(function, &values, &names, binder)? else {
            return Ok(None);
        };
        tables.iter().try_for_each(|table| table.require_read(&function.name.name))?;
        Ok(Some(rows))
    }
}

/// Scans a table, or rows like its own. Arrow's types do not tell a `varchar(n)` from text.
pub(super) fn typed_scan(
    table: &TableDef,
    provider: Arc<dyn TableProvider>,
    binder: &Binder,
) -> Result<binder::Relation> {
    let mut rows = binder.scan(&table.name.name, provider)?;
    // The rows have some or all of the table's columns, in the table's order.
    let mut stored = table.columns.iter();
    for column in &mut rows.columns {
        if let Some(own) = stored.find(|own| own.name == column.name) {
            column.ty = PgType::from(&own.column_type);
        }
    }
    Ok(rows)
}

/// The parts of a view's definition that decide its rows, as text.
fn definition_text(view: &ViewDef) -> String {
    let ViewDef { sql, columns, query_columns, time_zone, search_path, .. } = view;
    let archive = view.archive.as_ref().map_or("", |_| " with an archive");
    format!("{:?}{archive}", (sql, columns, query_columns, time_zone, search_path))
}

impl NameResolver for Resolver<'_> {
    fn relation(
        &self,
        name: &[String],
        usage: RelationUse,
        binder: &Binder,
    ) -> Result<NamedRelation> {
        if let Some(rows) = self.table_arguments.iter().find_map(|own| own.rows_of(name)) {
            return Ok(rows?.into());
        }
        let found = self.environment.search_relation(self.search(), name)?;
        let relation = found.ok_or_else(|| undefined_relation(name))?;
        self.record_reference(relation.object(), &relation.name().schema)?;
        if usage.lock.is_some() && !matches!(relation, Relation::Table(_)) {
            bail!(FeatureNotSupported, "FOR UPDATE and FOR SHARE apply only to tables");
        }
        match &relation {
            Relation::Table(table) => self.table(table, usage, binder),
            Relation::View(view) => Ok(self.view(view, binder)?.into()),
            Relation::Sequence(sequence) => {
                relation.require(Privilege::Select, &self.rights())?;
                Ok(sequence::state(sequence, &self.environment.snapshot, binder)?.into())
            }
            Relation::System(table) => {
                binder.context().note_volatility(Volatility::Volatile);
                let rows = binder.scan(&table.name.name, table.provider(self.environment))?;
                match usage.reads_system_columns {
                    true => system_columns::with_table_oid(
                        rows.into(),
                        &relation,
                        self.environment,
                        binder,
                    ),
                    false => Ok(rows.into()),
                }
            }
        }
    }

    fn memory(&self) -> &Arc<Budget> {
        self.environment.services.reader.memory()
    }

    fn table_function(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<binder::Relation>> {
        match self.sql_function(name)? {
            Some(function) => self.table_call(&function, args, binder),
            None if name == [READ_FILE] => {
                for user in [self.caller, self.user] {
                    Rights::of(user, &self.environment.auth_snapshot)
                        .require_superuser("read files")?;
                }
                read_file(args, &self.environment.services.files, binder).map(Some)
            }
            None => series::table_function(name, args, series::Sources { binder, resolver: self }),
        }
    }

    fn function(&self, name: &[String], args: &[Typed], binder: &Binder) -> Result<Option<Typed>> {
        if let Some(value) = system::call(self.environment, name, args, binder)? {
            return Ok(Some(value));
        }
        let Some(function) = self.sql_function(name)? else { return Ok(None) };
        let given = args.iter().map(|arg| (None, arg.clone())).collect();
        inline::scalar_function(&function, given, &self.for_function(&function), binder).map(Some)
    }

    fn named_call(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<Typed>> {
        let Some(function) = self.sql_function(name)? else { return Ok(None) };
        let given = inline::bind_arguments(args, binder)?;
        inline::scalar_function(&function, given, &self.for_function(&function), binder).map(Some)
    }

    /// A `regclass` literal is resolved as a name in `FROM` is, and so follows its relation.
    fn object_id(&self, mut name: Typed, ty: PgType) -> Result<Expr> {
        let text = name.as_literal().and_then(|literal| literal.try_as_str().flatten());
        if let Some(parts) =
            text.filter(|_| ty == PgType::Regclass).and_then(|text| split_names(text, '.'))
            && let Ok(Some(relation)) = self.environment.search_relation(self.search(), &parts)
        {
            name.expr = lit(ScalarValue::Utf8View(Some(qualified(relation.name()))));
            if let NameScope::Statement { .. } = self.scope {
                self.references.borrow_mut().literals.insert(relation.object());
            }
        }
        Ok(system::object_id(self.environment, name, ty))
    }

    fn object_name(&self, id: Typed) -> Result<Expr> {
        Ok(system::object_name(self.environment, id))
    }

    fn definition_zone(&self) -> Option<Zone> {
        self.written_in
    }
}
