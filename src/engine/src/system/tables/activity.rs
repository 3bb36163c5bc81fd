//! `pg_stat_activity`. A connection's activity is shown only to users who have its role's rights.

use chrono::DateTime;

use crate::activity::{Backend, State};
use crate::environment::inventory::Inventory;
use crate::environment::{DATABASE, Environment};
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
