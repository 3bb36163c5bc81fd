//! Resolves names for the binder, checking rights as it goes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Volatility};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_base::exec::SecurityBarrier;
use skein_base::types::{Column, PgType};
use skein_catalog::{
    ColumnDef, Definition, FunctionDef, Name, ObjectName, Privilege, Table, ViewDef,
};
use skein_planner::binder::{self, BindContext, Binder, NameResolver, Parameters, Typed};
use skein_query::splice::MaterializedView;
use skein_storage::scan::SegmentTable;

use super::read_file::{READ_FILE, read_file};
use super::{archive, inline};
use crate::environment::namespace::{SearchScope, undefined_relation};
use crate::environment::{Environment, Relation, Rights, builtin};
use crate::{series, system};

/// The objects that a statement references, collected while it is bound.
#[derive(Default)]
pub struct References {
    /// The relations and functions that the statement itself names.
    pub(crate) direct: BTreeSet<ObjectName>,
    /// `direct`, plus everything that their definitions name, recursively.
    pub(crate) transitive: BTreeSet<ObjectName>,
    /// The stored tables that are scanned, directly or not.
    pub tables: Vec<Arc<Table>>,
}

/// Resolves the names of one text: a statement, or the body of a view or function.
pub(super) struct Resolver<'a> {
    environment: &'a Arc<Environment>,
    /// The role whose rights apply.
    user: &'a str,
    /// The role that runs the statement. A view does not pass on its owner's right to read files.
    caller: &'a str,
    /// The role whose rights called functions have: the caller, or a materialized view's owner.
    invoker: &'a str,
    scope: NameScope<'a>,
    /// The time zone in which a view was created, in which its literals are read.
    written_in: Option<Zone>,
    references: &'a RefCell<References>,
}

/// Whether the text is the user's statement or a stored body, and where its names are looked up.
enum NameScope<'a> {
    Statement { search_path: Vec<String> },
    Body(SearchScope<'a>),
}

impl<'a> Resolver<'a> {
    pub(super) fn new(
        environment: &'a Arc<Environment>,
        user: &'a str,
        references: &'a RefCell<References>,
    ) -> Self {
        let scope = NameScope::Statement { search_path: environment.search_path() };
        Self { environment, user, caller: user, invoker: user, scope, written_in: None, references }
    }

    /// The resolver for the body of the definition called `name`.
    fn for_body<'b>(
        &'b self,
        name: &Name,
        schemas: &'b [String],
        depends_on: &'b [ObjectName],
        user: &'b str,
    ) -> Resolver<'b> {
        let candidates = (!builtin::has_schema(&name.schema)).then_some(depends_on);
        let scope = NameScope::Body(SearchScope { schemas, candidates });
        Resolver { user, scope, written_in: None, ..*self }
    }

    fn search(&self) -> SearchScope<'_> {
        match &self.scope {
            NameScope::Statement { search_path } => {
                SearchScope { schemas: search_path, candidates: None }
            }
            NameScope::Body(search) => *search,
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
        let names = self.for_body(&view.name, &view.search_path, &view.depends_on, user);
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
        let names = self.for_body(&view.name, &view.search_path, &view.depends_on, user);
        let names = Resolver { references: &own_references, invoker: user, ..names };
        let zone = view.time_zone.as_deref().map_or(Ok(Zone::UTC), Zone::parse_setting)?;
        let no_parameters = Parameters { types: Vec::new(), values: Some(Vec::new()) };
        let context = BindContext::new(zone, self.environment.now, no_parameters);
        let binder = Binder::new(&names, &context);
        let rows = inline::view(view, &names, &binder)?;

        let References { transitive, tables, .. } = own_references.take();
        let referenced_sql =
            transitive.iter().map(|name| match self.environment.snapshot.definition(name) {
                Some(Definition::View(view)) => definition_text(view),
                Some(Definition::Function(function)) => format!("{function:?}"),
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
        let is_in_builtin =
            matches!(self.scope, NameScope::Body(SearchScope { candidates: None, .. }));
        let inherits_rights = is_in_builtin && builtin::has_schema(&function.name.schema);
        let user = if inherits_rights { self.user } else { self.invoker };
        self.for_body(&function.name, &function.search_path, &function.depends_on, user)
    }
}

/// The parts of a view's definition that decide its rows, as text.
fn definition_text(view: &ViewDef) -> String {
    let ViewDef { sql, columns, query_columns, time_zone, search_path, .. } = view;
    let archive = view.archive.as_ref().map_or("", |_| " with an archive");
    format!("{:?}{archive}", (sql, columns, query_columns, time_zone, search_path))
}

impl NameResolver for Resolver<'_> {
    fn relation(&self, name: &[String], binder: &Binder) -> Result<binder::Relation> {
        let found = self.environment.search_relation(self.search(), name)?;
        let relation = found.ok_or_else(|| undefined_relation(name))?;
        self.record_reference(relation.object(), &relation.name().schema)?;
        match &relation {
            Relation::Table(table) => {
                relation.require(Privilege::Select, &self.rights())?;
                self.references.borrow_mut().tables.push(table.clone());
                let reader = self.environment.services.reader.clone();
                let wanted = |column: &ColumnDef| binder.may_read(&column.name);
                let provider = Arc::new(SegmentTable::new(table.clone(), reader, wanted));
                let mut rows = binder.scan(&table.def.name.name, provider.clone())?;
                // Arrow's types do not tell a `varchar(n)` from text.
                for (index, column) in rows.columns.iter_mut().enumerate() {
                    column.ty = PgType::from(&provider.column(index).column_type);
                }
                Ok(rows)
            }
            Relation::View(view) => self.view(view, binder),
            Relation::System(table) => {
                binder.context().note_volatility(Volatility::Volatile);
                binder.scan(&table.name.name, table.provider(self.environment))
            }
        }
    }

    fn table_function(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<binder::Relation>> {
        match self.sql_function(name)? {
            Some(function) => {
                inline::table_function(&function, args, &self.for_function(&function), binder)
            }
            None if name == [READ_FILE] => {
                for user in [self.caller, self.user] {
                    Rights::of(user, &self.environment.auth_snapshot)
                        .require_superuser("read files")?;
                }
                read_file(args, &self.environment.services.files, binder).map(Some)
            }
            None => series::table_function(name, args, binder),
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

    fn object_id(&self, name: Typed, ty: PgType) -> Result<Expr> {
        Ok(system::object_id(self.environment, name, ty))
    }

    fn object_name(&self, id: Typed) -> Result<Expr> {
        Ok(system::object_name(self.environment, id))
    }

    fn definition_zone(&self) -> Option<Zone> {
        self.written_in
    }
}
