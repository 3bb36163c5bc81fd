//! What one connection does, or once was allowed to do, reaches no other.

use itertools::Itertools;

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

#[tokio::test]
async fn a_dashboard_behind_a_security_barrier_is_pruned_and_cached() {
    let server = Capped::start();
    let admin = server.connect().await;
    let setup = "CREATE TABLE t (ts timestamptz, site text, n text) PARTITION BY RANGE (ts);
        INSERT INTO t SELECT timestamptz '2024-01-01' + day * interval '1 day', site, n
        FROM generate_series(0, 9) AS day, (VALUES ('north', '1'), ('south', 'x')) AS v (site, n);
        CREATE TABLE access AS SELECT 'ann' AS who, 'north' AS site;
        CREATE VIEW own AS SELECT * FROM t
            WHERE site IN (SELECT site FROM access WHERE who = current_user);
        CREATE VIEW daily AS SELECT ts::date AS day, count(*) FROM own GROUP BY 1;
        CREATE ROLE ann LOGIN; GRANT SELECT ON own, daily TO ann";
    rows(&admin, setup).await;
    let ann = connect(server.config().user("ann")).await.unwrap();
    let slices = "SELECT hits, misses FROM skein.cache WHERE kind = 'slice'";

    let panel = "SELECT sum(n::int) FROM own WHERE n::int > 0 AND ts >= '2024-01-09'";
    assert_eq!(rows(&ann, panel).await, ["2"]);
    assert_eq!(rows(&admin, slices).await, ["0|2"]);
    assert_eq!(rows(&ann, panel).await, ["2"]);
    assert_eq!(rows(&admin, slices).await, ["2|2"]);
    assert_eq!(rows(&ann, "SELECT count FROM daily WHERE day = '2024-01-03'").await, ["1"]);
    assert_eq!(rows(&admin, slices).await, ["2|3"]);

    assert!(rows(&ann, slices).await.is_empty());
    rows(&admin, "CREATE ROLE watcher LOGIN").await;
    let watcher = connect(server.config().user("watcher")).await.unwrap();
    assert_eq!(rows(&watcher, slices).await, ["2|3"]);

    // A scan is pruned too: it decodes the two columns of one more day.
    let columns = async || -> u32 {
        let decoded = "SELECT misses FROM skein.cache WHERE kind = 'column'";
        rows(&admin, decoded).await[0].parse().unwrap()
    };
    let before = columns().await;
    assert_eq!(rows(&ann, "SELECT n FROM own WHERE ts < '2024-01-02'").await, ["1"]);
    assert_eq!(columns().await, before + 2);
}

#[tokio::test]
async fn no_expression_is_evaluated_for_a_dictionary_value_that_a_view_hides() {
    let server = Capped::start();
    let client = server.connect().await;
    let setup = "CREATE TABLE t AS SELECT n <= 900 AS is_hidden,
            CASE WHEN n <= 900 THEN 'secret' || n ELSE '' END AS word FROM generate_series(1, 9000) n;
        CREATE VIEW shown AS SELECT word FROM t WHERE NOT is_hidden;
        CREATE ROLE ann; GRANT SELECT ON shown TO ann; SET ROLE ann";
    rows(&client, setup).await;
    // This takes no time on an empty word, and would hash 30 GB for the hidden ones.
    let mut hashes = (0..400).map(|n| format!("md5(repeat(word, {}))", 10_000 + n));
    let slow = format!("length(concat({}))", hashes.join(", "));
    let sql = format!("SELECT max({slow}) FROM shown WHERE {slow} > 0");
    assert_eq!(rows(&client, &sql).await, ["12800"]);
}
