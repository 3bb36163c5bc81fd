//! Who and where the session is, and its settings.

use skein_base::error::Result;
use skein_base::types::PgType::{Array, Bool, Int4, Name, Oid, Text, Timestamptz, Void};

use super::{Call, Function, function, give};
use crate::environment::DATABASE;
use crate::settings::{SERVER_VERSION, Scope};

pub(super) const FUNCTIONS: &[Function] = &[
    function("current_catalog", &[], Name, |_| give(DATABASE)),
    function("current_database", &[], Name, |_| give(DATABASE)),
    function("current_role", &[], Name, current_user),
    function("current_schema", &[], Name, |call| give(call.environment.search_path().first())),
    function("current_schemas", &[Bool], Array(&Name), current_schemas),
    function("current_setting", &[Text, Bool], Text, current_setting).optional(1),
    function("current_user", &[], Name, current_user),
    function("getdatabaseencoding", &[], Name, |_| give("UTF8")),
    // No statement can take an advisory lock, so there are none to release.
    function("pg_advisory_unlock_all", &[], Void, |_| give("")),
    function("pg_backend_pid", &[], Int4, |call| give(call.environment.connection.pid)),
    function("pg_client_encoding", &[], Name, |call| {
        give(call.environment.settings.client_encoding.as_str())
    }),
    function("pg_is_in_recovery", &[], Bool, |_| give(false)),
    function("pg_is_other_temp_schema", &[Oid], Bool, |_| give(false)),
    function("pg_my_temp_schema", &[], Oid, |_| give(0)),
    function("pg_postmaster_start_time", &[], Timestamptz, |call| {
        give(call.environment.services.started)
    }),
    function("session_user", &[], Name, |call| {
        give(call.environment.settings.session_user.as_str())
    }),
    function("set_config", &[Text, Text, Bool], Text, set_config).taking_nulls().volatile(),
    function("user", &[], Name, current_user),
    function("version", &[], Text, version),
];

fn current_user(call: &Call) -> Result<Option<String>> {
    give(call.environment.user())
}

fn version(_: &Call) -> Result<Option<String>> {
    use std::env::consts::{ARCH, OS};
    let skein = env!("CARGO_PKG_VERSION");
    give(format!("PostgreSQL {SERVER_VERSION} (skein {skein}) on {ARCH}-{OS}, {}-bit", usize::BITS))
}

fn current_schemas(call: &Call) -> Result<Option<String>> {
    let mut schemas = call.environment.search_path();
    if call.is_true(0) && !schemas.iter().any(|schema| schema == "pg_catalog") {
        schemas.insert(0, "pg_catalog".into());
    }
    give(schemas)
}

fn current_setting(call: &Call) -> Result<Option<String>> {
    match call.environment.connection.settings.lock().current().get(call.text(0)) {
        Err(_) if call.is_true(1) => Ok(None),
        found => give(found?.1),
    }
}

fn set_config(call: &Call) -> Result<Option<String>> {
    let (connection, name) = (&call.environment.connection, call.text(0));
    let scope = if call.is_true(2) { Scope::Transaction } else { Scope::Session };
    connection.set(name, call.optional(1), scope, &call.environment.authority)?;
    give(connection.settings.lock().current().get(name)?.1)
}
