//! Stores the events that sites send, each under the rights of its site's role.
//!
//! While some requests are being committed, the next gather. A commit requires that the table has not
//! changed since its visits were formed. If another writer was first, it is tried again under the table's
//! lock. If it fails for its rows, its requests are halved until the failure is one request's own.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use itertools::Itertools;
use skein_base::error::{Error, Result, SqlState, bail, error};
use skein_catalog::{Change, Definition, ExclusiveLock, Name, Privilege, RoleDef, Snapshot, Table};
use skein_ingest::Event;
use skein_storage::write::{MAX_INLINE_ROWS, TableWriter};
use tokio::sync::{mpsc, oneshot};

use super::{FormedVisits, GeoIp, SiteEvent, columns, form_visits, new_rows, rewrite};
use crate::environment::SUPERUSER;
use crate::resolve::RowCheck;
use crate::salts::Salts;
use crate::session::Engine;
use crate::settings::WRITE_KEY;

const TABLE: [&str; 2] = ["public", "hits"];
const MAX_EVENTS_PER_COMMIT: usize = 20_000;

/// Under the lock, only a change of definitions or a merge can make a commit lose again.
const MAX_ATTEMPTS: usize = 10;

/// A handle to the task that stores events. The task ends with the last handle.
#[derive(Clone)]
pub struct Collector(mpsc::UnboundedSender<Request>);

struct Request {
    write_key: String,
    events: Vec<Event>,
    reply: oneshot::Sender<Result<()>>,
}

impl Collector {
    pub fn start(engine: Arc<Engine>, geoip: Option<GeoIp>) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let salts = Salts::new(engine.store().clone());
        tokio::spawn(Committer { engine, geoip, salts, sites: None }.run(queue));
        Self(requests)
    }

    /// Stores all the events, durably, or none. The caller bounds how many wait.
    pub async fn store(&self, write_key: String, events: Vec<Event>) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.0.send(Request { write_key, events, reply }).ok();
        outcome.await.map_err(|_| error!(InternalError, "the commit was interrupted"))?
    }
}

struct Committer {
    engine: Arc<Engine>,
    geoip: Option<GeoIp>,
    salts: Salts,
    /// The role of each key, as of some definitions.
    sites: Option<(u64, HashMap<String, Arc<RoleDef>>)>,
}

impl Committer {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Request>) {
        while let Some(first) = queue.recv().await {
            let (mut count, mut requests) = (first.events.len(), vec![first]);
            while count < MAX_EVENTS_PER_COMMIT
                && let Ok(next) = queue.try_recv()
            {
                count += next.events.len();
                requests.push(next);
            }
            // A panic fails these requests alone.
            AssertUnwindSafe(Box::pin(self.answer(requests))).catch_unwind().await.ok();
        }
    }

    async fn answer(&mut self, requests: Vec<Request>) {
        let snapshot = self.engine.catalog().snapshot().await.map_err(Error::from);
        let mut known = Vec::new();
        for request in requests {
            match snapshot.clone().and_then(|snapshot| self.site(&snapshot, &request.write_key)) {
                Ok(site) => known.push((site, request)),
                Err(error) => drop(request.reply.send(Err(error))),
            }
        }
        known.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
        let mut groups = Vec::from_iter((!known.is_empty()).then_some(known));
        while let Some(mut group) = groups.pop() {
            match self.commit(&group).await {
                Err(error) if group.len() > 1 && may_be_of_one_request(&error) => {
                    groups.extend([group.split_off(group.len() / 2), group]);
                }
                outcome => {
                    for (_, Request { events, reply, .. }) in group {
                        self.engine.counters.lock().rows_refused +=
                            outcome.as_ref().map_or(events.len() as u64, |()| 0);
                        reply.send(outcome.clone()).ok();
                    }
                }
            }
        }
    }

    fn site(&mut self, snapshot: &Snapshot, write_key: &str) -> Result<Arc<RoleDef>> {
        self.sites.take_if(|(id, _)| *id != snapshot.definitions_id());
        let (_, sites) = self.sites.get_or_insert_with(|| {
            let roles = snapshot.definitions().filter_map(|(_, definition)| match definition {
                Definition::Role(role) => {
                    Some((role.settings.get(WRITE_KEY)?.clone(), role.clone()))
                }
                _ => None,
            });
            (snapshot.definitions_id(), roles.collect())
        });
        let site = sites.get(write_key).filter(|_| !write_key.is_empty()).cloned();
        site.ok_or_else(|| error!(InvalidAuthorizationSpecification, "no site has this write key"))
    }

    async fn commit(&mut self, requests: &[(Arc<RoleDef>, Request)]) -> Result<()> {
        let (catalog, mut lock) = (self.engine.catalog().clone(), None::<ExclusiveLock>);
        let _writing = catalog.begin_write();
        for _ in 0..MAX_ATTEMPTS {
            let snapshot = catalog.snapshot().await?;
            let Some(table) = snapshot.table(&Name::new(TABLE[0], TABLE[1])) else {
                bail!(UndefinedTable, "there is no table {}", TABLE.join("."));
            };
            match Box::pin(self.attempt((&snapshot, table), requests, lock.as_ref())).await {
                Err(error)
                    if error.locked_table().is_some()
                        || error.state == SqlState::SerializationFailure =>
                {
                    if !lock.as_ref().is_some_and(ExclusiveLock::is_held) {
                        lock = Some(catalog.lock(table.def.id).await?);
                    }
                }
                outcome => return outcome,
            }
        }
        bail!(SerializationFailure, "other writers keep changing the table")
    }

    async fn attempt(
        &mut self,
        (snapshot, table): (&Snapshot, &Table),
        requests: &[(Arc<RoleDef>, Request)],
        lock: Option<&ExclusiveLock>,
    ) -> Result<()> {
        let (engine, began) = (self.engine.clone(), Instant::now());
        let sites = requests
            .iter()
            .map(|(site, _)| site)
            .dedup_by(|one, other| one.name == other.name)
            .collect_vec();
        let mut environments = Vec::new();
        for site in &sites {
            let environment =
                engine.session_of(site, &[], snapshot)?.environment_for_write("INSERT").await?;
            if environment.table(&TABLE.map(String::from), Privilege::Insert)?.def != table.def {
                bail!(SerializationFailure, "the table has been altered");
            }
            environments.push(environment);
        }
        let events = requests.iter().flat_map(|(site, request)| {
            request.events.iter().map(|event| SiteEvent { site: Some(&site.name), event })
        });
        let events = events.collect_vec();
        let FormedVisits { hits, changed } =
            form_visits(&engine, table, &mut self.salts, &events).await?;
        if hits.is_empty() {
            // Another process may have stored them, and not yet synced.
            return Ok(engine.catalog().make_durable().await?);
        }
        let (mut batches, mut rest) = (Vec::new(), &*hits);
        for (site, environment) in sites.iter().zip(&environments) {
            let own;
            (own, rest) =
                rest.split_at(rest.partition_point(|hit| hit.of.site == Some(&site.name)));
            let builder = environment.row_builder(&table.def, columns(&table.def)?).await?;
            let rows = new_rows(own, &builder, self.geoip.as_ref())?;
            if let Some(policies) =
                RowCheck::new(environment, &table.def, Privilege::Insert, false)?
            {
                engine.check_rows(&policies, &rows).await?;
            }
            batches.push(rows);
        }
        let mut changes =
            vec![Change::RequireRows { table: table.def.id, rows_id: table.rows_id() }];
        changes.extend(lock.map(ExclusiveLock::unlock));
        changes.extend(rewrite(&engine, (snapshot, table), changed).await?);
        let mut writer =
            TableWriter::new(engine.storage(), table.def.clone()).inline(MAX_INLINE_ROWS);
        for rows in batches {
            writer.write(rows).await?;
        }
        changes.extend(writer.finish(snapshot).await?.changes);
        changes.push(Change::Author(
            sites.iter().exactly_one().map_or(SUPERUSER, |site| &site.name).into(),
        ));
        engine.commit(changes).await?;
        let mut counters = engine.counters.lock();
        counters.commits.add(began.elapsed());
        counters.rows_taken += hits.len() as u64;
        Ok(())
    }
}

fn may_be_of_one_request(error: &Error) -> bool {
    matches!(&error.state.code()[..2], "0A" | "22" | "23" | "25" | "28" | "42" | "54" | "55")
}
