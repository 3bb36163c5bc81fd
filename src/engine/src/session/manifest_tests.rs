//! A large catalog: statements and upkeep read only the manifests that they need, and answer as they
//! would without any.

use std::sync::Arc;

use chrono::NaiveDate;
use object_store::memory::InMemory;
use skein_catalog::{
    Bound, Bounds, Change, Insert, Name, Segment, SegmentId, SegmentLocation, TableDef,
};
use skein_storage::write::CompactionEffort;

use super::fault_tests::faulty::FaultyStore;
use super::fault_tests::{open, run};
use super::upkeep::Upkeep;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A large segment that has no file, on a day counted from 1970.
fn entry(table: &TableDef, number: i32) -> Arc<Segment> {
    let (id, day) = (SegmentId::fresh(), NaiveDate::from_epoch_days(number));
    let time = Bound::Integer(i64::from(number) * MICROS_PER_DAY);
    let bounds = Bounds { range: Some((time.clone(), time)), nulls: 0 };
    Arc::new(Segment {
        id,
        file: SegmentLocation::Path(id.path(table.id, day)),
        day,
        rows: 4 << 20,
        bytes: 1 << 20,
        text_bytes: 0,
        checksum: 0,
        footer_checksum: None,
        origin: None,
        bounds: [(table.partition_by.unwrap(), bounds)].into(),
        deleted: Default::default(),
    })
}

/// A closed store whose table `t` has two rows on 2026-03-01, and 10,000 entries in 1970.
async fn large_store(definitions: &str) -> Arc<FaultyStore> {
    let store = Arc::new(FaultyStore::default());
    let engine = open(store.clone()).await;
    let create =
        "CREATE TABLE t (ts timestamptz, n bigint, PRIMARY KEY (ts, n)) PARTITION BY RANGE (ts)";
    let insert = "INSERT INTO t VALUES ('2026-03-01 10:00Z', 1), ('2026-03-01 11:00Z', 2)";
    run(&engine, &format!("{create}; {definitions}; {insert}; VACUUM")).await.unwrap();
    let latest = engine.catalog().snapshot().await.unwrap();
    let def = &latest.table(&Name::new("public", "t")).unwrap().def;
    let entries = (0..10_000).map(|number| entry(def, number / 500)).collect();
    let insert = Insert::new(def.id, entries, latest.version());
    engine.catalog().commit(vec![Change::Insert(insert)]).await.unwrap();
    engine.close().await;
    store
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_reads_the_manifests_of_its_days() {
    let view = "CREATE MATERIALIZED VIEW v AS \
                SELECT date_trunc('day', ts) AS day, sum(n)::bigint AS n FROM t GROUP BY 1";
    let before = large_store(view).await;
    let day = "ts >= '2026-03-01' AND ts < '2026-03-02'";
    let cases: [(&str, &[i64], usize); 10] = [
        ("SELECT count(*) FROM skein.table_options WHERE table_name = 't'", &[1], 0),
        ("SELECT pg_relation_size('t') / (1 << 20)", &[10_000], 0),
        ("INSERT INTO t VALUES ('2026-03-02', 3)", &[], 0),
        ("INSERT INTO t VALUES ('2026-03-01', 3)", &[], 1),
        (&format!("SELECT n FROM t WHERE {day}"), &[1, 2], 1),
        (&format!("SELECT count(DISTINCT n) FROM t WHERE {day}"), &[2], 1),
        ("SELECT n FROM t WHERE ts IN ('2026-03-01 10:00Z', '2026-03-05')", &[1], 1),
        ("SELECT n FROM v WHERE day = '2026-03-01'", &[3], 1),
        // A manifest's file is checked once more before the commit that removes it.
        (&format!("UPDATE t SET n = n + 10 WHERE {day} RETURNING n"), &[11, 12], 2),
        (&format!("DELETE FROM t WHERE {day} AND n = 2 RETURNING n"), &[2], 2),
    ];
    for (sql, answer, reads) in cases {
        let store = FaultyStore::from_arrow(&before.files);
        assert_eq!(run(&open(store.clone()).await, sql).await.expect(sql), answer, "{sql}");
        assert_eq!(store.take_reads(["manifests"]), [reads], "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_upkeep_reads_no_manifest_but_in_a_sweep_which_grows_rarer() {
    let store = large_store("SELECT 1 WHERE false").await;
    let engine = open(store.clone()).await;
    let (mut upkeep, mut sweeps) = (Upkeep::new(&engine, None, CompactionEffort::Background), 0);
    store.take_reads([]);
    for round in 1..=45 {
        upkeep.run_round(round).await;
        let [manifests, listings] = store.take_reads(["manifests", "data"]);
        assert!(manifests == 0 || listings == 1, "round {round}");
        sweeps += listings;
    }
    assert_eq!(sweeps, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn upkeep_merges_segments_that_are_in_a_manifest() {
    let store = Arc::new(InMemory::new());
    let engine = open(store.clone()).await;
    let days = "INSERT INTO t SELECT date '2026-01-01' + n % 64 FROM generate_series(1, 1024) n";
    let create = "CREATE TABLE t (day date) PARTITION BY RANGE (day)";
    let same_day = ["INSERT INTO t VALUES ('2026-01-09')"; 7].join(";");
    run(&engine, &format!("{create}; {days}; {same_day}")).await.unwrap();
    engine.catalog().checkpoint().await.unwrap();

    let engine = open(store).await;
    let count = "SELECT count(*) FROM skein.segments WHERE day = '2026-01-09'";
    assert_eq!(run(&engine, count).await.unwrap(), [8]);
    Upkeep::new(&engine, None, CompactionEffort::Background).run_round(1).await;
    assert_eq!(run(&engine, count).await.unwrap(), [1]);
}

/// One engine keeps all segments in the log. The other is opened anew from a checkpoint for each
/// statement.
#[tokio::test(flavor = "multi_thread")]
async fn statements_answer_from_unread_manifests_as_they_do_from_the_log() {
    let script = [
        "CREATE TABLE t (day date, id bigint UNIQUE, n bigint) PARTITION BY RANGE (day)",
        "INSERT INTO t SELECT date '2020-01-01' + i % 70, i, i FROM generate_series(1, 1100) i",
        "CREATE MATERIALIZED VIEW v AS SELECT day, sum(n)::bigint AS n FROM t GROUP BY 1",
        "INSERT INTO t VALUES ('2020-02-01', 2000, 1), ('2019-01-01', 2001, 1)",
        "INSERT INTO t VALUES ('2021-01-01', 7, 1)",
        "SELECT count(DISTINCT ctid) FROM t",
        "UPDATE t SET n = -n WHERE day = '2020-02-01' RETURNING id",
        "INSERT INTO t VALUES ('2020-01-05', 2002, 1); UPDATE t SET day = day + 40 WHERE id % 50 = 2 RETURNING id",
        "DELETE FROM t WHERE day BETWEEN '2020-03-01' AND '2020-03-03' AND id > 100 RETURNING id",
        "INSERT INTO t VALUES ('2020-01-08', 7, 0) ON CONFLICT (id) DO UPDATE SET n = 70 RETURNING n",
        "SELECT n FROM v WHERE day < '2020-01-05' OR day = '2020-02-01'",
        "SELECT rows FROM skein.partitions WHERE table_name = 't'",
        "SET skein.as_of = {2}; SELECT n FROM t",
        "SET skein.as_of = {7}; SELECT n FROM t",
        "RESTORE TABLE t AS OF {3}",
        "DROP MATERIALIZED VIEW v; ALTER TABLE t DROP COLUMN id",
        "SET skein.as_of = {14}; SELECT id FROM t",
        "DROP TABLE t; RESTORE TABLE t AS OF {9}",
        "TRUNCATE t",
    ];
    let mut outcomes = [Vec::new(), Vec::new()];
    for (has_manifests, outcomes) in [false, true].into_iter().zip(&mut outcomes) {
        let (store, mut versions) = (Arc::new(FaultyStore::default()), Vec::new());
        let mut engine = open(store.clone()).await;
        for sql in script {
            let fill = |sql: String, (at, version): (usize, &u64)| {
                sql.replace(&format!("{{{at}}}"), &version.to_string())
            };
            let sql = versions.iter().enumerate().fold(sql.to_owned(), fill);
            for sql in [&sql, "SELECT n * 1000 + (day - date '2019-01-01') FROM t"] {
                if has_manifests {
                    engine.catalog().checkpoint().await.unwrap();
                    engine.close().await;
                    engine = open(store.clone()).await;
                }
                outcomes.push(run(&engine, sql).await.map_err(|error| error.state.code()));
            }
            versions.push(engine.catalog().snapshot().await.unwrap().version());
        }
        assert_eq!(store.take_reads(["manifests"]) != [0], has_manifests);
    }
    assert_eq!(outcomes[0], outcomes[1]);
    let failures: Vec<_> = outcomes[0].iter().filter_map(|own| own.as_ref().err()).collect();
    assert_eq!(failures, [&"23505"]);
}
