//! Work that is larger than memory spills and finishes, or fails alone.

use futures::future::join_all;
use tempfile::TempDir;
use tokio_postgres::Client;

use super::{Capped, message};
use crate::harness::{Server, failure, rows, skein};

/// So many rows of about a kilobyte, whose `k` is `n` but for a few NULLs.
fn wide(count: u32) -> String {
    format!(
        "(SELECT n, nullif(n, n / 1000 * 1000) AS k, n || repeat('x', 1000) AS pad
          FROM generate_series(1, {count}) n)"
    )
}

/// Whether an operator of this name spills when the query runs.
async fn spills(client: &Client, operator: &str, query: &str) -> bool {
    let plan = rows(client, &format!("EXPLAIN ANALYZE {query}")).await;
    assert!(plan.iter().any(|line| line.contains(operator)), "{plan:#?}");
    plan.iter().any(|line| line.contains(operator) && line.contains("spilled_bytes"))
}

#[tokio::test]
async fn a_sort_larger_than_memory_finishes() {
    let server = Capped::start();
    let client = server.connect().await;
    let query = format!("SELECT n, pad FROM {} t ORDER BY -n OFFSET 349998", wide(350_000));
    let found = rows(&client, &query).await;
    assert_eq!(found, [2, 1].map(|n| format!("{n}|{n}{}", "x".repeat(1000))));
}

#[tokio::test]
async fn an_aggregate_larger_than_memory_finishes() {
    let server = Capped::start();
    let client = server.connect().await;
    let groups = format!("SELECT pad, sum(n) AS n FROM {} t GROUP BY 1", wide(200_000));
    let query = format!("SELECT count(*), sum(n) FROM ({groups}) g");
    assert_eq!(rows(&client, &query).await, ["200000|20000100000"]);
}

#[tokio::test]
async fn a_join_spills_only_if_it_must_and_gives_the_same_rows() {
    let (capped, roomy) =
        (Capped::start(), Server::start_with(|serve| serve.args(["--memory-limit", "4GB"])));
    let (capped, roomy) = (capped.connect().await, roomy.connect().await);
    let (a, b) = (wide(110_000), wide(120_000));
    let sums = "count(*), sum(a.n), sum(b.n), sum(octet_length(a.pad) + octet_length(b.pad))";
    let queries = [
        format!("SELECT {sums} FROM {a} a JOIN {b} b ON b.k = a.k + 20000"),
        format!("SELECT {sums} FROM {a} a FULL JOIN {b} b ON b.k = a.k / 2 AND a.n % 3 > b.n % 2"),
    ];
    for query in &queries {
        assert_eq!(rows(&capped, query).await, rows(&roomy, query).await, "{query}");
    }
    assert!(spills(&capped, "HashJoinExec", &queries[0]).await);
    assert!(!spills(&roomy, "HashJoinExec", &queries[0]).await);
}

#[tokio::test]
async fn spill_space_is_limited_and_given_back() {
    let directory = TempDir::new().unwrap();
    let server = Capped::start_with(|serve| {
        serve.args(["--spill-limit", "200MB", "--spill-dir"]).arg(directory.path())
    });
    let client = server.connect().await;
    let sort = |count| format!("SELECT * FROM {} t ORDER BY -n", wide(count));
    assert_eq!(
        message(&client, &sort(10_000_000)).await,
        "53100 out of spill space: the limit is 200.0 MB (--spill-limit)"
    );
    assert!(spills(&client, "SortExec", &sort(120_000)).await);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_function_cannot_fill_memory() {
    let server = Capped::start();
    let client = server.connect().await;
    for sql in [
        "SELECT repeat('x', 2000000000)",
        "SELECT repeat('x', 400000000)",
        "SELECT lpad('x', 2000000000)",
        "SELECT repeat(n::text, 500000) FROM generate_series(1, 8192) n",
        "SELECT array_to_string(string_to_array(repeat('x,', 50000), ','), repeat('y', 40000))",
        "SELECT array_replace(string_to_array(repeat('x', 50000), NULL), 'x', repeat('y', 40000))",
        "SELECT string_to_array(repeat('x', 20000000), NULL)",
        "SELECT regexp_replace(repeat('x', 50000), 'x', repeat('y', 40000), 'g')",
        "SELECT ('[' || repeat('1,', 15000000) || '1]')::jsonb",
        "SELECT json_array_length(('[' || repeat('1,', 15000000) || '1]')::json)",
        &format!("SELECT concat_ws(repeat('x', 5000000){})", ", 1".repeat(99)),
    ] {
        assert_eq!(failure(&client, sql).await, "54000", "{sql}");
    }
}

#[tokio::test]
async fn what_cannot_spill_fails_and_names_the_limit() {
    let server = Capped::start();
    let client = server.connect().await;
    let endless = wide(2_000_000_000);
    for sql in [
        format!("SELECT pad, sum(n) OVER () FROM {endless} t"),
        format!("SELECT pad, sum(n) OVER () FROM {} t", wide(150_000)),
        format!("SELECT array_agg(pad) FROM {endless} t"),
    ] {
        let message = message(&client, &sql).await;
        assert!(message.starts_with("53200") && message.contains("--memory-limit"), "{message}");
    }
}

#[tokio::test]
async fn memory_that_nobody_reserved_fails_the_query_that_took_it() {
    let server = Capped::start();
    let (older, newer) = (server.connect().await, server.connect().await);
    rows(
        &older,
        "BEGIN; DECLARE c CURSOR FOR SELECT * FROM generate_series(1, 100000) ORDER BY 1; MOVE 1 c",
    )
    .await;
    // Such a window keeps the rows that it looks ahead to, and reserves nothing for them.
    let sql = format!("SELECT lead(pad, 1000000000) OVER () FROM {} t", wide(2_000_000_000));
    assert_eq!(
        message(&newer, &sql).await,
        "53200 out of memory: this query took the most of the memory limit of 400.0 MB \
         (--memory-limit)"
    );
    assert_eq!(rows(&older, "MOVE 50000 c; FETCH 1 c").await, ["50002"]);
}

#[tokio::test]
async fn distinct_text_in_many_groups_takes_little_memory() {
    let server = Capped::start();
    let client = server.connect().await;
    let visits = "SELECT n AS visitor, 'p' || n % 50 AS page FROM generate_series(1, 100000) n";
    rows(&client, &format!("CREATE TABLE t AS {visits}")).await;
    for source in ["t", &format!("({visits}) t")] {
        let groups =
            format!("SELECT count(DISTINCT page), count(*) FROM {source} GROUP BY visitor");
        assert_eq!(rows(&client, &format!("{groups} ORDER BY 1 DESC LIMIT 1")).await, ["1|1"]);
    }
}

#[tokio::test]
async fn an_ordered_aggregate_takes_little_memory() {
    let server = Capped::start();
    let client = server.connect().await;
    let lists =
        "SELECT array_agg(n ORDER BY -n) AS list FROM generate_series(1, 600000) n GROUP BY n % 3";
    let query = format!("SELECT list[2], cardinality(list) FROM ({lists}) l ORDER BY 1 LIMIT 1");
    assert_eq!(rows(&client, &query).await, ["599995|200000"]);
}

#[tokio::test]
async fn keys_that_do_not_fit_together_are_taken_in_passes() {
    let server = Capped::start();
    let client = server.connect().await;
    let fill = "CREATE TABLE t (ts timestamptz, id bigint) PARTITION BY RANGE (ts);
        INSERT INTO t SELECT to_timestamp(n), n % 5000000 FROM generate_series(1, 5500000) n";
    rows(&client, fill).await;
    assert_eq!(
        rows(&client, "SELECT count(DISTINCT id), count(*) FROM t").await,
        ["5000000|5500000"]
    );
}

#[tokio::test]
async fn wide_keys_are_taken_in_passes() {
    let server = Capped::start();
    let client = server.connect().await;
    let fill = "CREATE TABLE t (ts timestamptz, url text) PARTITION BY RANGE (ts);
        INSERT INTO t SELECT to_timestamp(n * 15), n || repeat('x', 1000) FROM generate_series(1, 400000) n";
    rows(&client, fill).await;
    assert_eq!(rows(&client, "SELECT count(DISTINCT url) FROM t").await, ["400000"]);
}

#[tokio::test]
async fn queries_by_key_share_the_memory() {
    let server = &Capped::start();
    let fill = "CREATE TABLE t (ts timestamptz, url text) PARTITION BY RANGE (ts);
        INSERT INTO t SELECT to_timestamp(n * 60), n || repeat('x', 1000) FROM generate_series(0, 399999) n";
    rows(&server.connect().await, fill).await;
    // The keys of any one quarter fit in memory, and those of all four do not.
    let count = async |quarter: u32| {
        let [since, until] = [quarter, quarter + 1].map(|quarter| quarter * 100_000 * 60);
        let range = format!("ts >= to_timestamp({since}) AND ts < to_timestamp({until})");
        let query = format!("SELECT count(DISTINCT url) FROM t WHERE {range}");
        rows(&server.connect().await, &query).await
    };
    assert_eq!(join_all((0..4).map(count)).await, [["100000"]; 4]);
}

#[tokio::test]
async fn a_key_that_is_frequent_on_some_days_only_is_not_divided_by() {
    let server = Server::start_with(|serve| serve.env("SKEIN_MEMORY_LIMIT", "200MB"));
    let client = server.connect().await;
    for frequent in ["NULL", "7"] {
        // The first day is the largest, and has no frequent key.
        let fill = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (ts timestamptz, id bigint) PARTITION BY RANGE (ts);
             INSERT INTO t SELECT to_timestamp(n / 2), n FROM generate_series(1, 172000) n;
             INSERT INTO t SELECT to_timestamp(86400 + n), {frequent} FROM generate_series(1, 1400000) n"
        );
        rows(&client, &fill).await;
        let query = "EXPLAIN SELECT max(n) FROM (SELECT count(*) AS n FROM t GROUP BY id) g";
        let plan = rows(&client, query).await.join("\n");
        assert!(plan.contains("SpliceExec") && !plan.contains("key=id"), "{plan}");
    }
}

#[tokio::test]
async fn a_slice_stops_allocating_when_its_query_fails() {
    let server = Capped::start();
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t AS SELECT n, n::text AS s FROM generate_series(1, 300000) n")
        .await;
    // Over a gigabyte of states, in a single slice.
    let sql = "SELECT n, max(s || repeat('x', 4000)) FROM t GROUP BY 1 ORDER BY 2 LIMIT 1";
    assert_eq!(failure(&client, sql).await, "53200");
}

#[tokio::test]
async fn writes_fit_the_limit_and_caches_yield_to_queries() {
    let server = Capped::start();
    let client = server.connect().await;
    let cached = async || -> u64 {
        rows(&client, "SELECT sum(bytes) FROM skein.cache").await[0].parse().unwrap()
    };
    rows(&client, "CREATE TABLE t (n bigint, k bigint, pad text)").await;
    rows(&client, &format!("INSERT INTO t SELECT * FROM {} t", wide(250_000))).await;
    rows(&client, "SET skein.result_cache = off").await;
    let scan = "SELECT count(*) FROM t WHERE pad LIKE '1%' AND n < 40000";
    // The cache keeps nothing large until the allocator has given back what the write took.
    let mut before = 0;
    for _ in 0..10 {
        assert_eq!(rows(&client, scan).await, ["11111"]);
        before = cached().await;
        if before > 30_000_000 {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    let oversized = format!("SELECT pad, sum(n) OVER () FROM {} t", wide(2_000_000_000));
    assert_eq!(failure(&client, &oversized).await, "53200");
    let after = cached().await;
    assert!(before > 30_000_000 && after < 20_000_000, "{before} bytes, then {after}");
}

#[test]
fn a_limit_that_cannot_work_is_refused() {
    let directory = TempDir::new().unwrap();
    for (flags, cause) in [
        ("--memory-limit 2", "at least 200.0 MB"),
        ("--memory-limit lots", "not a size"),
        ("--spill-dir missing", "missing: cannot spill"),
    ] {
        let mut sql = skein();
        sql.current_dir(&directory).args(["sql", "-c", "SELECT 1"]).args(flags.split(' '));
        let output = sql.output().unwrap();
        assert!(!output.status.success(), "{flags}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}
