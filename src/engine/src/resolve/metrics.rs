//! What series need to know of `public.metrics` besides its rows.

use std::cell::RefCell;
use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::logical_expr::Volatility;
use skein_base::error::Result;
use skein_catalog::{Definition, Name, ObjectName, Privilege, Table};
use skein_planner::binder::{BindContext, Binder};
use skein_storage::scan::{SegmentTable, TimeRange};

use super::resolver::{NameScope, References, Resolver};
use crate::environment::{Environment, Relation, Rights};
use crate::series::{Archive, CacheScope, SeriesResolver};

impl Resolver<'_> {
    fn metrics(&self) -> Option<&Arc<Table>> {
        self.environment.snapshot.table(&Name::new("public", "metrics"))
    }
}

impl SeriesResolver for Resolver<'_> {
    fn archives(&self, since: NaiveDate, binder: &Binder) -> Result<Vec<Archive>> {
        let (snapshot, mut archives) = (&self.environment.snapshot, Vec::new());
        let rights = |role| Rights::of(role, &self.environment.auth_snapshot);
        // An archive has the groups of rows that a policy would hide.
        let metrics = self.metrics().filter(|own| !rights(self.subject).is_restricted(&own.def));
        for table in metrics.into_iter().flat_map(|own| snapshot.archives_of(own.def.id)) {
            let name = ObjectName::Relation(table.def.name.clone());
            let Some(Definition::View(view)) = snapshot.definition(&name) else { continue };
            if table.days().is_none_or(|days| *days.end() < Some(since))
                || !Relation::View(view.clone()).allows(Privilege::Select, &rights(self.user))
            {
                continue;
            }
            let Some(query) = self.materialized(view, &view.owner)?.0.archived else { continue };
            self.references.borrow_mut().transitive.insert(name);
            let scan =
                SegmentTable::new(table.clone(), self.environment.services.reader.clone(), |_| {
                    true
                });
            let rows = binder.scan(&view.name.name, Arc::new(scan))?;
            archives.push(Archive { table: table.clone(), rows, query });
        }
        Ok(archives)
    }

    fn cache_scope(&self, binder: &Binder) -> Result<Option<CacheScope>> {
        let Environment { snapshot, auth_snapshot, settings, services, now, .. } =
            &**self.environment;
        // The plan of a stored body must not depend on what is cached.
        let may_cache = settings.result_cache && matches!(self.scope, NameScope::Statement { .. });
        let is_by_ts =
            |table: &&Arc<Table>| TimeRange::column(&table.def).is_some_and(|own| own.name == "ts");
        let Some(table) = self.metrics().filter(is_by_ts).filter(|_| may_cache) else {
            return Ok(None);
        };

        // Bound by itself, the table shows what its policies read.
        let (references, context) =
            (RefCell::default(), BindContext::new(binder.context().zone, *now, Default::default()));
        let alone = Resolver {
            references: &references,
            scope: NameScope::Statement { search_path: Vec::new() },
            ..*self
        };
        Binder::new(&alone, &context).relation(&["public".into(), "metrics".into()])?;
        let References { tables, policies, .. } = references.take();
        let others = tables[1..].iter().chain(snapshot.archives_of(table.def.id));
        let reader = (
            [snapshot, auth_snapshot].map(|own| own.definitions_id()),
            (self.user, self.subject, self.environment.user()),
            (!policies.is_empty()).then_some((settings.zone, &settings.search_path)),
            others.map(|other| other.data_id()).collect::<Vec<_>>(),
        );
        let scope = CacheScope {
            cache: services.cache.clone(),
            table: table.clone(),
            reader: format!("{reader:?}"),
        };
        Ok((context.volatility() == Volatility::Immutable).then_some(scope))
    }
}
