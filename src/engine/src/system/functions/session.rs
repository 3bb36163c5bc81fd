//! Who and where the session is, and its settings.

use std::sync::Arc;

use skein_base::error::Result;
use skein_base::types::PgType::{Array, Bool, Int4, Name, Oid, Text, Timestamptz, Void};

use super::{Function, FunctionCall, function, text_result};
use crate::environment::DATABASE;
use crate::environment::namespace::searched_schemas;
use crate::settings::{SERVER_VERSION, Scope};

pub(super) const FUNCTIONS: &[Function] = &[
    function("current_catalog", &[], Name, |_| text_result(DATABASE)),
    function("current_database", &[], Name, |_| text_result(DATABASE)),
    function("current_role", &[], Name, current_user),
    function("current_schema", &[], Name, |call| {
        text_result(call.environment.search_path().first())
    }),
    function("current_schemas", &[Bool], Array(&Name), current_schemas),
    function("current_setting", &[Text, Bool], Text, current_setting).optional(1),
    function("current_user", &[], Name, current_user),
    function("getdatabaseencoding", &[], Name, |_| text_result("UTF8")),
    // No statement can take an advisory lock, so there are none to release.
    function("pg_advisory_unlock_all", &[], Void, |_| text_result("")),
    function("pg_backend_pid", &[], Int4, |call| text_result(call.environment.connection.pid)),
    function("pg_client_encoding", &[], Name, |call| {
        text_result(call.environment.settings.client_encoding.as_str())
    }),
    function("pg_is_in_recovery", &[], Bool, |_| text_result(false)),
    function("pg_is_other_temp_schema", &[Oid], Bool, |_| text_result(false)),
    function("pg_my_temp_schema", &[], Oid, |call| {
        text_result(call.inventory.schema_oid(&call.environment.connection.temporary_schema))
    }),
    function("pg_export_snapshot", &[], Text, export_snapshot).volatile(),
    function("pg_stat_statements_reset", &[], Void, reset_statements).volatile(),
    function("pg_postmaster_start_time", &[], Timestamptz, |call| {
        text_result(call.environment.services.started)
    }),
    function("session_user", &[], Name, |call| {
        text_result(call.environment.settings.session_user.as_str())
    }),
    function("set_config", &[Text, Text, Bool], Text, set_config).non_strict().volatile(),
    function("user", &[], Name, current_user),
    function("version", &[], Text, version),
];

fn current_user(call: &FunctionCall) -> Result<Option<String>> {
    text_result(call.environment.user())
}

fn version(_: &FunctionCall) -> Result<Option<String>> {
    use std::env::consts::{ARCH, OS};
    let skein = env!("CARGO_PKG_VERSION");
    text_result(format!(
        "PostgreSQL {SERVER_VERSION} (skein {skein}) on {ARCH}-{OS}, {}-bit",
        usize::BITS
    ))
}

fn current_schemas(call: &FunctionCall) -> Result<Option<String>> {
    match call.is_true(0) {
        true => text_result(searched_schemas(&call.environment.lookup_path()).collect::<Vec<_>>()),
        false => text_result(call.environment.search_path()),
    }
}

fn export_snapshot(call: &FunctionCall) -> Result<Option<String>> {
    let (id, mut exported) =
        (format!("{:032X}", rand::random::<u128>()), call.environment.services.exported.lock());
    exported.retain(|_, snapshot| snapshot.strong_count() > 0);
    exported.insert(id.clone(), Arc::downgrade(&call.environment.committed));
    text_result(id)
}

fn reset_statements(call: &FunctionCall) -> Result<Option<String>> {
    call.environment.rights().require_superuser("reset the statistics of statements")?;
    call.environment.services.statements.0.lock().clear();
    text_result("")
}

fn current_setting(call: &FunctionCall) -> Result<Option<String>> {
    match call.environment.connection.settings.lock().current().get(call.text(0)) {
        Err(_) if call.is_true(1) => Ok(None),
        found => text_result(found?.1),
    }
}

fn set_config(call: &FunctionCall) -> Result<Option<String>> {
    let (connection, name) = (&call.environment.connection, call.text(0));
    let scope = if call.is_true(2) { Scope::Transaction } else { Scope::Session };
    connection.set(name, call.optional(1), scope, &call.environment.auth_snapshot)?;
    text_result(connection.settings.lock().current().get(name)?.1)
}
