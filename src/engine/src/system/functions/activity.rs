//! Stopping other connections, and pausing one's own.

use std::time::{Duration, Instant};

use skein_base::codec::parse_float;
use skein_base::error::{Result, bail};
use skein_base::types::PgType::{Bool, Float8, Int4, Void};

use super::{Call, Function, function, give};
use crate::activity::Backend;
use crate::environment::Rights;

pub(super) const FUNCTIONS: &[Function] = &[
    function("pg_cancel_backend", &[Int4], Bool, |call| signal(call, Backend::cancel)).volatile(),
    function("pg_sleep", &[Float8], Void, sleep).volatile(),
    function("pg_terminate_backend", &[Int4], Bool, |call| signal(call, Backend::terminate))
        .volatile(),
];

/// How often a sleeper looks whether its statement has been stopped.
const NAP: Duration = Duration::from_millis(10);

fn signal(call: &Call, send: fn(&Backend)) -> Result<Option<String>> {
    let (environment, rights) = (call.environment, call.environment.rights());
    let found = call.text(0).parse().ok().and_then(|pid| environment.services.activity.find(pid));
    let Some(backend) = found else { return give(false) };
    let is_protected = Rights::of(&backend.user, &environment.authority).superuser;
    if !rights.superuser && (is_protected || !rights.acts_as(&backend.user)) {
        bail!(InsufficientPrivilege, "permission denied to signal a connection of another role");
    }
    send(&backend);
    give(true)
}

/// A function cannot yield to its connection, so this one watches for the connection's signals.
fn sleep(call: &Call) -> Result<Option<String>> {
    let environment = call.environment;
    let seconds = parse_float::<f64>(call.text(0))?.max(0.0);
    let length = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    let backend = environment.services.activity.find(environment.connection.pid);
    let began = Instant::now();
    tokio::task::block_in_place(|| {
        while let Some(left) = length.checked_sub(began.elapsed()) {
            backend.as_ref().map_or(Ok(()), |backend| backend.check())?;
            std::thread::sleep(left.min(NAP));
        }
        give("")
    })
}
