//! What one connection does, or once was allowed to do, reaches no other.

use super::Capped;
use crate::harness::{connect, failure, rows};

#[tokio::test]
async fn settings_and_prepared_names_belong_to_one_connection() {
    let server = Capped::start();
    let (tokyo, other) = (server.connect().await, server.connect().await);
    let midnight = "PREPARE midnight AS SELECT '2026-01-01 00:00Z'::timestamptz::text";
    rows(&tokyo, &format!("SET TIME ZONE 'Asia/Tokyo'; {midnight}")).await;
    assert_eq!(failure(&other, "EXECUTE midnight").await, "26000");
    rows(&other, midnight).await;
    assert_eq!(rows(&tokyo, "EXECUTE midnight").await, ["2026-01-01 09:00:00+09"]);
    assert_eq!(rows(&other, "EXECUTE midnight").await, ["2026-01-01 00:00:00+00"]);
}

#[tokio::test]
async fn a_setting_that_would_do_nothing_or_reach_the_engine_is_refused() {
    let server = Capped::start();
    let client = server.connect().await;
    for (sql, state) in [
        ("SET TIME ZONE 'Mars/Base'", "22023"),
        ("SET no_such_setting = 1", "42704"),
        ("SET datafusion.runtime.memory_limit = '1K'", "42704"),
        ("SELECT set_config('datafusion.execution.batch_size', '1', false)", "42704"),
    ] {
        assert_eq!(failure(&client, sql).await, state, "{sql}");
    }
}

#[tokio::test]
async fn a_session_gains_nothing_from_a_new_role_of_an_old_name() {
    let server = Capped::start();
    let admin = server.connect().await;
    let roles = "CREATE ROLE staff; CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN IN ROLE staff";
    rows(&admin, roles).await;
    let log_in = async |user| connect(server.config().user(user)).await.unwrap();
    let (ann, bob) = (log_in("ann").await, log_in("bob").await);
    rows(&bob, "SET ROLE staff").await;
    rows(&admin, "DROP ROLE ann, staff").await;
    rows(&admin, "CREATE ROLE ann LOGIN SUPERUSER; CREATE ROLE staff SUPERUSER").await;

    let read = "SELECT count(*) FROM hits";
    assert_eq!(rows(&log_in("ann").await, read).await, ["0"]);
    for sql in [read, "CREATE TABLE t (n int)", "ALTER ROLE ann PASSWORD 'mine'"] {
        assert_eq!(failure(&ann, sql).await, "28000", "{sql}");
        assert_eq!(failure(&bob, sql).await, "42501", "{sql}");
    }
    rows(&bob, "RESET ROLE").await;
    assert_eq!(rows(&bob, "SELECT current_user").await, ["bob"]);
}
