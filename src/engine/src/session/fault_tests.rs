//! Fault injection: fails each store request of a write or a round of upkeep, one at a time.
//!
//! After any fault, with or without a power cut, the store reopens undamaged in the old state or
//! the new, the client has been told nothing untrue, and a retry ends in the new state.

#[path = "../../../../catalog/tests/catalog/faulty.rs"]
#[expect(dead_code, reason = "the catalog's tests use the rest")]
pub(super) mod faulty;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use skein_base::error::{Result, SqlState};
use skein_base::memory::{Budget, Limits};
use skein_catalog::Catalog;
use skein_planner::parser;

use super::{Engine, EngineConfig, Outcome};
use crate::environment::SUPERUSER;
use faulty::{FAULTS, Fault, FaultyStore};

/// A setup script that leaves two checkpoints, inline rows, a marked row, a day to merge, and a day to
/// expire into a view's archive.
const SETUP: &str = "
    DROP TABLE hits, metrics, access_log CASCADE;
    CREATE TABLE t (ts date, id int, n bigint, PRIMARY KEY (ts, id)) PARTITION BY RANGE (ts)
    WITH (on_conflict = 'replace', retention = '1000 years');
    CREATE MATERIALIZED VIEW v WITH (retention = '2000 years') AS SELECT id, sum(n)::bigint AS n FROM t GROUP BY 1;
    INSERT INTO t VALUES ('2026-03-01', 1, 0), ('2026-03-01', 2, 2);
    VACUUM;
    INSERT INTO t VALUES ('2026-03-01', 3, 0);
    VACUUM;
    INSERT INTO t VALUES ('2026-03-01', 1, 1), ('2026-03-01', 3, 3), ('0900-01-01', 4, 4)";
const OLD_VALUES: &[i64] = &[1, 2, 3, 4];

pub(super) async fn open(store: Arc<dyn ObjectStore>) -> Arc<Engine> {
    let memory = Budget::start(Limits::default()).unwrap();
    let catalog = Catalog::open(store).await.unwrap();
    Engine::open(catalog, None, memory.into(), EngineConfig::default()).await.unwrap()
}

/// Runs `sql` and returns the first column of all its results, sorted.
pub(super) async fn run(engine: &Arc<Engine>, sql: &str) -> Result<Vec<i64>> {
    let (mut session, mut values) = (engine.connect(SUPERUSER), Vec::new());
    for statement in parser::parse(sql)? {
        let outcome = session.execute(&statement, &[], Vec::new()).await?;
        let Outcome::Rows { mut stream, .. } = outcome else { continue };
        while let Some(batch) = stream.try_next().await? {
            values.extend(batch.column(0).as_primitive::<Int64Type>().values());
        }
    }
    values.sort_unstable();
    Ok(values)
}

async fn values_after_reopen(files: Arc<InMemory>) -> Vec<i64> {
    let problems = skein_catalog::check(files.clone()).await.unwrap().problems;
    assert!(problems.is_empty(), "{problems:?}");
    let engine = open(files).await;
    let rows = run(&engine, "SELECT n FROM v").await.unwrap();
    engine.close().await;
    rows
}

/// Fails each store request of `sql`. Returns their number, and the SQLSTATEs that the client saw.
async fn fail_each_step(sql: &str, new: &[i64]) -> (usize, BTreeSet<&'static str>) {
    let before = Arc::new(InMemory::new());
    let engine = open(before.clone()).await;
    run(&engine, SETUP).await.unwrap();
    engine.close().await;

    let mut sqlstates = BTreeSet::new();
    for step in 0.. {
        let permanent = FAULTS.map(|fault| (fault, step..usize::MAX));
        let transient = [Fault::Refused, Fault::ReplyLost].map(|fault| (fault, step..step + 1));
        for (fault, failing) in permanent.into_iter().chain(transient) {
            let store = FaultyStore::from_arrow(&before);
            let engine = open(store.clone()).await;
            store.fail(failing.clone(), fault);
            let outcome = run(&engine, sql).await;
            if store.clear_faults() <= step {
                return (step, sqlstates);
            }

            let case = format!("{fault:?} at {failing:?} gave {outcome:?}");
            let state = outcome.err().map(|error| error.state);
            sqlstates.extend(state.map(SqlState::code));
            // Upkeep is several commits, so it may fail after its change.
            let may_be_either =
                state == Some(SqlState::StatementCompletionUnknown) || sql == "VACUUM";
            for files in [store.files.fork().into(), store.after_power_cut().await] {
                let found = values_after_reopen(files).await;
                let is_truthful = match state {
                    None => found == new,
                    Some(_) => found == OLD_VALUES || may_be_either && found == new,
                };
                assert!(is_truthful, "{case}, and left {found:?}");
            }

            run(&engine, sql).await.expect(&case);
            assert_eq!(values_after_reopen(store.after_power_cut().await).await, new, "{case}");
            run(&engine, "VACUUM").await.expect(&case);
            let latest = engine.catalog().snapshot().await.unwrap();
            engine.catalog().clear_history(&latest).await.expect(&case);
            run(&engine, "VACUUM").await.expect(&case);
            let files: Vec<_> = store.list(Some(&"data".into())).try_collect().await.unwrap();
            let live = engine.catalog().snapshot().await.unwrap().totals().segments as usize;
            assert_eq!(files.len(), live, "{case}");
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_batch_that_fails_at_any_step_is_stored_once_by_its_retry() {
    let batch = "BEGIN; SET LOCAL skein.batch_id = 'b';
                 INSERT INTO t VALUES ('2026-03-01', 2, 20), ('2026-03-02', 5, 5);
                 UPDATE t SET n = n + 100 WHERE id = 3; COMMIT";
    let (steps, sqlstates) = fail_each_step(batch, &[1, 4, 5, 20, 103]).await;
    assert!(steps > 8, "{steps}");
    assert_eq!(sqlstates, ["40003", "53100", "58030"].into());
}

#[tokio::test]
async fn upkeep_that_fails_at_any_step_loses_nothing() {
    let (steps, sqlstates) = fail_each_step("VACUUM", OLD_VALUES).await;
    assert!(steps > 25, "{steps}");
    assert_eq!(sqlstates, ["40003", "53100", "58030"].into());
}

#[tokio::test]
async fn a_restore_that_fails_at_any_step_happens_whole_or_not_at_all() {
    let (steps, sqlstates) = fail_each_step("RESTORE TABLE t AS OF 5", &[0, 2]).await;
    assert!(steps > 8, "{steps}");
    assert_eq!(sqlstates, ["40003", "53100", "58030"].into());
}
