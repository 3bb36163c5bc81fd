//! `pg_stat_activity` and `pg_stat_statements`. What a role does is shown only to users who have its
//! rights.

use std::sync::Arc;

use chrono::DateTime;

use crate::activity::{Backend, State};
use crate::environment::inventory::Inventory;
use crate::environment::{DATABASE, Environment};
use crate::statements::Entry;
use crate::system::table::{Row, row};

pub(super) fn connections(inventory: &Inventory, environment: &Environment) -> Vec<Row> {
    let rights = environment.rights();
    let backends = environment.services.activity.backends();
    backends
        .iter()
        .map(|backend| connection(backend, rights.acts_as(&backend.user), inventory))
        .collect()
}

fn connection(backend: &Backend, is_shown: bool, inventory: &Inventory) -> Row {
    let status = backend.status.lock().clone();
    let mut row = row! {
        datname: DATABASE,
        pid: backend.pid,
        usesysid: inventory.role_oid(&backend.user),
        usename: backend.user,
        application_name: status.application,
    };
    let time = |micros: Option<i64>| micros.and_then(DateTime::from_timestamp_micros);
    row.extend(match is_shown {
        false => row! { query: "<insufficient privilege>" },
        true => row! {
            client_addr: backend.client.ip().to_string(),
            client_port: i32::from(backend.client.port()),
            backend_start: time(Some(backend.started)),
            xact_start: time(status.transaction_began),
            query_start: time(status.query_began),
            state_change: time(status.state_changed),
            state: match status.state {
                State::Idle => "idle",
                State::Active => "active",
                State::InTransaction => "idle in transaction",
                State::InFailedTransaction => "idle in transaction (aborted)",
            },
            query: status.query,
        },
    });
    row
}

pub(super) fn statements(inventory: &Inventory, environment: &Arc<Environment>) -> Vec<Row> {
    let (rights, may_see_cache) = (environment.rights(), environment.may_see_cache());
    let row = |((user, shape), entry): (&(String, u64), &Entry)| {
        let calls = entry.calls as f64;
        row! {
            userid: inventory.role_oid(user),
            queryid: shape.cast_signed(),
            query: entry.query,
            calls: entry.calls,
            total_exec_time: entry.total,
            min_exec_time: entry.min,
            max_exec_time: entry.max,
            mean_exec_time: entry.mean(),
            stddev_exec_time: (entry.spread / calls).sqrt(),
            rows: entry.rows,
            cache_share: may_see_cache.then_some(entry.cached / calls),
        }
    };
    let entries = environment.services.statements.0.lock();
    entries.iter().filter(|((user, _), _)| rights.acts_as(user)).map(row).collect()
}
