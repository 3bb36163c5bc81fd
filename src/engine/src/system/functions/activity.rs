//! `pg_cancel_backend`, `pg_terminate_backend` and `pg_sleep`.

use std::time::{Duration, Instant};

use skein_base::codec::parse_float;
use skein_base::error::{Result, bail};
use skein_base::types::PgType::{Bool, Float8, Int4, Void};

use super::{Function, FunctionCall, function, text_result};
use crate::activity::Backend;
use crate::environment::Rights;

pub(super) const FUNCTIONS: &[Function] = &[
    function("pg_cancel_backend", &[Int4], Bool, |call| signal(call, Backend::cancel)).volatile(),
    function("pg_sleep", &[Float8], Void, sleep).volatile(),
    function("pg_terminate_backend", &[Int4], Bool, |call| signal(call, Backend::terminate))
        .volatile(),
];

/// How often `pg_sleep` checks whether its statement has been stopped.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(10);

fn signal(call: &FunctionCall, send: fn(&Backend)) -> Result<Option<String>> {
    let (environment, rights) = (call.environment, call.environment.rights());
    let found = call.text(0).parse().ok().and_then(|pid| environment.services.activity.find(pid));
    let Some(backend) = found else { return text_result(false) };
    let is_protected = Rights::of(&backend.user, &environment.auth_snapshot).superuser;
    if !rights.superuser && (is_protected || !rights.acts_as(&backend.user)) {
        bail!(InsufficientPrivilege, "permission denied to signal a connection of another role");
    }
    send(&backend);
    text_result(true)
}

/// `pg_sleep`. A function cannot yield to its connection, so it polls the connection's signals.
fn sleep(call: &FunctionCall) -> Result<Option<String>> {
    let environment = call.environment;
    let seconds = parse_float::<f64>(call.text(0))?.max(0.0);
    let length = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    let backend = environment.services.activity.find(environment.connection.pid);
    let began = Instant::now();
    tokio::task::block_in_place(|| {
        while let Some(left) = length.checked_sub(began.elapsed()) {
            backend.as_ref().map_or(Ok(()), |backend| backend.check())?;
            std::thread::sleep(left.min(SIGNAL_POLL_INTERVAL));
        }
        text_result("")
    })
}
