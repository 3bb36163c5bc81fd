//! Answers the binder's questions about names, checking rights as it goes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Volatility};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_base::types::{Column, PgType};
use skein_catalog::{
    ColumnDef, Definition, FunctionDef, Name, ObjectName, Privilege, Table, ViewDef,
};
use skein_planner::binder::{self, BindContext, Binder, NameResolver, Parameters, Typed};
use skein_query::splice::MaterializedView;
use skein_storage::scan::SegmentTable;

use super::inline;
use super::read_file::{READ_FILE, read_file};
use crate::environment::namespace::{Search, no_relation};
use crate::environment::{Environment, Relation, Rights, shipped};
use crate::{series, system};

/// What a statement turned out to read.
#[derive(Default)]
pub struct Reads {
    /// The relations and functions that it names itself.
    pub named: BTreeSet<ObjectName>,
    /// Those, and the ones that their definitions name in turn.
    pub reached: BTreeSet<ObjectName>,
    pub tables: Vec<Arc<Table>>,
}

/// Resolves the names of one text: a statement, or the body of a view or function.
pub(super) struct Resolver<'a> {
    environment: &'a Arc<Environment>,
    /// Whose rights apply.
    user: &'a str,
    /// Who runs the statement. A view does not lend its owner's right to read files.
    caller: &'a str,
    /// Whose rights the functions that it calls have: the caller's, or a materialized view's owner's.
    invoker: &'a str,
    place: Place<'a>,
    written_in: Option<Zone>,
    reads: &'a RefCell<Reads>,
}

enum Place<'a> {
    Statement { search_path: Vec<String> },
    Body(Search<'a>),
}

impl<'a> Resolver<'a> {
    pub(super) fn new(
        environment: &'a Arc<Environment>,
        user: &'a str,
        reads: &'a RefCell<Reads>,
    ) -> Self {
        let place = Place::Statement { search_path: environment.search_path() };
        Self { environment, user, caller: user, invoker: user, place, written_in: None, reads }
    }

    /// The resolver for the body of the definition called `name`.
    fn within<'b>(
        &'b self,
        name: &Name,
        schemas: &'b [String],
        depends_on: &'b [ObjectName],
        user: &'b str,
    ) -> Resolver<'b> {
        let among = (!shipped::has_schema(&name.schema)).then_some(depends_on);
        let place = Place::Body(Search { schemas, among });
        Resolver { user, place, written_in: None, ..*self }
    }

    fn search(&self) -> Search<'_> {
        match &self.place {
            Place::Statement { search_path } => Search { schemas: search_path, among: None },
            Place::Body(search) => *search,
        }
    }

    fn rights(&self) -> Rights<'_> {
        Rights::of(self.user, &self.environment.authority)
    }

    /// Records a use of an object. A schema is checked only where the user wrote the name.
    fn reach(&self, object: ObjectName, schema: &str) -> Result<()> {
        let mut reads = self.reads.borrow_mut();
        if let Place::Statement { .. } = self.place {
            self.rights().require_on_schema(Privilege::Usage, schema)?;
            reads.named.insert(object.clone());
        }
        reads.reached.insert(object);
        Ok(())
    }

    /// A view reads with its owner's rights. One that ships with skein is also open to those who
    /// have no grant on it, and then reads with their own.
    pub(super) fn view(&self, view: &Arc<ViewDef>, binder: &Binder) -> Result<binder::Relation> {
        let user = match Relation::View(view.clone()).require(Privilege::Select, &self.rights()) {
            Ok(()) => &view.owner,
            Err(_) if shipped::has_schema(&view.name.schema) => self.user,
            Err(denied) => return Err(denied),
        };
        if view.materialized {
            let (materialized, columns) = self.materialized(view, user)?;
            binder.context().note(materialized.volatility);
            let scan = binder.scan(&view.name.name, Arc::new(materialized))?;
            return Ok(binder::Relation { columns, ..scan });
        }
        let names = self.within(&view.name, &view.search_path, &view.depends_on, user);
        let written_in = view.time_zone.as_deref().map(Zone::parse_setting).transpose()?;
        inline::view(view, &Resolver { written_in, ..names }, binder)
    }

    /// Plans a materialized view apart from the statement, and in the time zone that it was made
    /// in, so that it has the same groups for everyone.
    pub(super) fn materialized(
        &self,
        view: &ViewDef,
        user: &str,
    ) -> Result<(MaterializedView, Vec<Column>)> {
        let own_reads = RefCell::default();
        let names = self.within(&view.name, &view.search_path, &view.depends_on, user);
        let names = Resolver { reads: &own_reads, invoker: user, ..names };
        let zone = view.time_zone.as_deref().map_or(Ok(Zone::UTC), Zone::parse_setting)?;
        let no_parameters = Parameters { types: Vec::new(), values: Some(Vec::new()) };
        let context = BindContext::new(zone, self.environment.now, no_parameters);
        let binder = Binder::new(&names, &context);
        let rows = inline::view(view, &names, &binder)?;

        let Reads { reached, tables, .. } = own_reads.take();
        let reached_sql =
            reached.iter().map(|name| match self.environment.snapshot.definition(name) {
                Some(Definition::View(view)) => meaning(view),
                Some(Definition::Function(function)) => format!("{function:?}"),
                _ => name.to_string(),
            });
        // Names that the statement's own binder never makes.
        let names = rows.columns.iter().map(|column| format!("{}#", column.name));
        let outputs =
            rows.values().into_iter().zip(names).map(|(value, name)| value.expr.alias(name));
        let materialized = MaterializedView {
            definition: reached_sql.chain([meaning(view)]).join("\n"),
            body: LogicalPlanBuilder::from(rows.plan.clone()).project(outputs)?.build()?,
            volatility: context.volatility(),
            use_cache: self.environment.settings.result_cache,
        };
        let mut reads = self.reads.borrow_mut();
        reads.reached.extend(reached);
        reads.tables.extend(tables);
        Ok((materialized, rows.columns))
    }

    fn sql_function(&self, name: &[String]) -> Result<Option<Arc<FunctionDef>>> {
        let found = self.environment.search_function(self.search(), name)?;
        if let Some(function) = &found {
            self.reach(ObjectName::Function(function.name.clone()), &function.name.schema)?;
        }
        Ok(found)
    }

    /// A function reads with its caller's rights even inside a view, since its owner may replace
    /// it. Only what ships with skein, which nobody can replace, hands its rights on.
    fn calling<'b>(&'b self, function: &'b FunctionDef) -> Resolver<'b> {
        let is_in_shipped = matches!(self.place, Place::Body(Search { among: None, .. }));
        let is_lent = is_in_shipped && shipped::has_schema(&function.name.schema);
        let user = if is_lent { self.user } else { self.invoker };
        self.within(&function.name, &function.search_path, &function.depends_on, user)
    }
}

/// As much of a view's definition as decides its rows.
fn meaning(view: &ViewDef) -> String {
    let ViewDef { sql, columns, query_columns, time_zone, search_path, .. } = view;
    format!("{:?}", (sql, columns, query_columns, time_zone, search_path))
}

impl NameResolver for Resolver<'_> {
    fn relation(&self, name: &[String], binder: &Binder) -> Result<binder::Relation> {
        let found = self.environment.search_relation(self.search(), name)?;
        let relation = found.ok_or_else(|| no_relation(name))?;
        self.reach(relation.object(), &relation.name().schema)?;
        match &relation {
            Relation::Table(table) => {
                relation.require(Privilege::Select, &self.rights())?;
                self.reads.borrow_mut().tables.push(table.clone());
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
                binder.context().note(Volatility::Volatile);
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
                inline::table_function(&function, args, &self.calling(&function), binder)
            }
            None if name == [READ_FILE] => {
                for user in [self.caller, self.user] {
                    Rights::of(user, &self.environment.authority)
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
        inline::scalar_function(&function, given, &self.calling(&function), binder).map(Some)
    }

    fn named_call(
        &self,
        name: &[String],
        args: &[ast::FunctionArg],
        binder: &Binder,
    ) -> Result<Option<Typed>> {
        let Some(function) = self.sql_function(name)? else { return Ok(None) };
        let given = inline::given(args, binder)?;
        inline::scalar_function(&function, given, &self.calling(&function), binder).map(Some)
    }

    fn object_id(&self, name: Typed, ty: PgType) -> Result<Expr> {
        Ok(system::object_id(self.environment, name, ty))
    }

    fn object_name(&self, id: Typed) -> Result<Expr> {
        Ok(system::object_name(self.environment, id))
    }

    fn written_in(&self) -> Option<Zone> {
        self.written_in
    }
}
