//! What the splice cache computes and what it spares, as `EXPLAIN ANALYZE` and `skein.cache` tell it.

use futures::future::join_all;
use tokio_postgres::Client;

use crate::harness::{Server, rows};

/// A hit every ten minutes for five days from `start`, three to a visit.
pub(crate) async fn filled(start: &str) -> (Server, Client) {
    let server = Server::start();
    let client = server.connect().await;
    let insert = format!(
        "INSERT INTO hits (ts, post_visid_high, post_pagename, visit_referrer)
         SELECT {start} + n * interval '10 minutes', (n / 3)::text, 'page ' || n % 7, 'https://t.co/'
         FROM generate_series(0, 719) AS n"
    );
    rows(&client, &insert).await;
    rows(&client, "VACUUM").await;
    (server, client)
}

pub(crate) const MARCH: &str = "timestamptz '2024-03-01'";

/// How many slices the query pruned, took from the cache and computed.
pub(crate) async fn slices(client: &Client, query: &str) -> [u32; 3] {
    let plan = rows(client, &format!("EXPLAIN ANALYZE {query}")).await.join("\n");
    assert!(plan.contains("SpliceExec") && !plan.contains("ScanExec"), "{plan}");
    ["slices_pruned", "slices_cached", "slices_computed"].map(|name| counted(&plan, name))
}

/// The sum of a counter over a plan.
pub(crate) fn counted(plan: &str, name: &str) -> u32 {
    let counts = plan.split([' ', ',', '[', ']', '\n']).filter_map(|word| word.split_once('='));
    counts.filter(|count| count.0 == name).map(|count| count.1.parse::<u32>().unwrap()).sum()
}

async fn usage(client: &Client, kind: &str, column: &str) -> u64 {
    rows(client, &format!("SELECT {column} FROM skein.cache WHERE kind = '{kind}'")).await[0]
        .parse()
        .unwrap()
}

#[tokio::test]
async fn only_new_rows_are_computed() {
    let (_server, client) = filled(MARCH).await;
    let query = "SELECT browser, count(*), max(page) FROM hits GROUP BY 1";
    assert_eq!(slices(&client, query).await, [0, 0, 5]);
    assert_eq!(slices(&client, query).await, [0, 5, 0]);
    rows(&client, "INSERT INTO hits (ts) VALUES ('2024-03-02 12:00')").await;
    assert_eq!(slices(&client, query).await, [0, 5, 1]);

    rows(&client, "SET skein.result_cache = off").await;
    assert_eq!(slices(&client, query).await, [0, 0, 6]);
}

#[tokio::test]
async fn spelling_does_not_change_the_key() {
    let (_server, client) = filled(MARCH).await;
    slices(
        &client,
        "SELECT page, count(*) FROM hits WHERE page <> 'page 1' AND page LIKE 'p%' GROUP BY page",
    )
    .await;
    let respelled =
        "SELECT p, count(*) AS n FROM (SELECT page AS p FROM hits h WHERE page LIKE 'p%') s
                     WHERE p <> 'page 1' GROUP BY 1 ORDER BY n LIMIT 1";
    assert_eq!(slices(&client, respelled).await, [0, 5, 0]);
}

#[tokio::test]
async fn a_sliding_range_computes_only_its_ragged_ends() {
    let (_server, client) = filled(MARCH).await;
    let query = |minute| {
        format!("SELECT * FROM top_pages('2024-03-02 09:{minute}', '2024-03-04 15:{minute}')")
    };
    assert_eq!(slices(&client, &query(15)).await, [2, 0, 7]);
    assert_eq!(slices(&client, &query(35)).await, [2, 5, 2]);
}

#[tokio::test]
async fn a_top_list_that_is_both_filtered_by_and_joined_is_computed_once() {
    let (_server, client) = filled(MARCH).await;
    rows(&client, "SET skein.result_cache = off").await;
    // Five days for the pages, and five for their browsers.
    assert_eq!(slices(&client, "SELECT * FROM top_pages_by_browser").await, [0, 0, 10]);
}

#[tokio::test]
async fn visits_are_distinguished_without_their_keys() {
    let server = Server::start();
    let client = server.connect().await;
    // Five to a visit, so that one runs over each midnight.
    let insert = format!(
        "INSERT INTO hits (ts, post_visid_high, post_visid_low, post_pagename)
         SELECT {MARCH} + n * interval '10 minutes', (n / 10)::text, (n / 5 % 2)::text, 'p' || n % 2
         FROM generate_series(0, 719) AS n; SET skein.result_cache = off"
    );
    rows(&client, &insert).await;
    let visit = "post_visid_high, post_visid_low, visit_num, visit_start_time_gmt";
    let steps =
        format!("lag(post_pagename) OVER (PARTITION BY {visit} ORDER BY visit_page_num, ts) AS p");
    for (inner, expected) in [
        (format!("DISTINCT {visit}, post_pagename AS p"), "144"),
        (format!("post_pagename, {steps}"), "288"),
    ] {
        let query = format!("SELECT count(*) FROM (SELECT {inner} FROM hits) v WHERE p = 'p0'");
        rows(&client, &query).await;
        let before = usage(&client, "column", "hits + misses").await;
        assert_eq!(rows(&client, &query).await, [expected]);
        // The page of each day, and nothing for the seams.
        assert_eq!(usage(&client, "column", "hits + misses").await - before, 5, "{query}");
    }
}

#[tokio::test]
async fn a_visit_that_goes_on_spares_the_earlier_hours_of_its_day() {
    let (_server, client) = filled(MARCH).await;
    rows(&client, "DELETE FROM hits WHERE ts >= '2024-03-05 15:05'").await;
    rows(&client, "VACUUM").await;
    let query = "SELECT * FROM top_referring_domains('2024-03-05', '2024-03-06')";
    let mut counts = Vec::new();
    for (visitor, time) in [(222, "15:05"), (221, "15:06")] {
        let hit = format!(
            "INSERT INTO hits (ts, post_visid_high, visit_referrer)
             VALUES ('2024-03-05 {time}', '{visitor}', 'https://t.co/')"
        );
        rows(&client, &hit).await;
        counts = slices(&client, query).await.into();
    }
    // Kept: up to noon, from then to 14:00, and the first new hit. New: the rest, the hit, the seam.
    assert_eq!(counts, [4, 3, 3]);
    assert_eq!(rows(&client, query).await, ["t.co|31"]);
}

#[tokio::test]
async fn the_last_24_hours_hit() {
    let (_server, client) = filled("now() - interval '5 days'").await;
    for name in ["pageviews", "top_referring_domains", "top_pages_by_previous_top_pages"] {
        let query = format!("SELECT * FROM {name}(now() - interval '24 hours', now())");
        slices(&client, &query).await;
        let [pruned, cached, _] = slices(&client, &query).await;
        assert!(pruned >= 3 && cached > 0, "{name}: {pruned} pruned, {cached} cached");
    }
}

#[tokio::test]
async fn the_same_text_follows_the_clock() {
    let (_server, client) = filled(MARCH).await;
    let query = "SELECT count(*) FROM hits WHERE ts BETWEEN now() - interval '1 hour' AND now()";
    rows(&client, "INSERT INTO hits (ts) VALUES (now() + interval '2 seconds')").await;
    rows(&client, query).await;
    rows(&client, "SELECT pg_sleep(2)").await;
    assert_eq!(rows(&client, query).await, ["1"]);
}

#[tokio::test]
async fn a_funnel_is_kept() {
    let (_server, client) = filled(MARCH).await;
    let query = "SELECT browser, funnel_depth(ts, length(page) - 5, interval '1 hour') FROM hits GROUP BY 1";
    slices(&client, query).await;
    assert_eq!(slices(&client, query).await[2], 0);
}

#[tokio::test]
async fn what_depends_on_the_instant_is_not_kept() {
    let (_server, client) = filled(MARCH).await;
    rows(&client, "SELECT max(now() + interval '1 microsecond' - ts), min(now() - ts) FROM hits")
        .await;
    assert_eq!(
        usage(&client, "slice", "entries").await + usage(&client, "answer", "entries").await,
        0
    );
}

#[tokio::test]
async fn a_filter_on_day_prunes_in_any_time_zone() {
    let (_server, client) = filled(MARCH).await;
    assert_eq!(slices(&client, "SELECT count(*) FROM hits WHERE day >= '2024-03-04'").await[0], 3);
    assert_eq!(slices(&client, "SELECT * FROM pages_by_day WHERE day = '2024-03-03'").await[0], 4);
    rows(&client, "SET TIME ZONE 'America/New_York'").await;
    assert_eq!(slices(&client, "SELECT * FROM pageviews WHERE day = '2024-03-03'").await[0], 3);
}

#[tokio::test]
async fn an_answer_stands_until_a_partition_that_it_read_changes() {
    let (_server, client) = filled(MARCH).await;
    let query = "SELECT * FROM pageviews('2024-03-02', '2024-03-03')";
    assert_eq!(rows(&client, query).await, ["2024-03-02|144"]);
    rows(&client, "INSERT INTO hits (ts, post_pagename) VALUES ('2024-03-04', 'elsewhere')").await;
    assert_eq!(rows(&client, query).await, ["2024-03-02|144"]);
    assert_eq!(usage(&client, "answer", "hits").await, 1);

    rows(&client, "BEGIN; INSERT INTO hits (ts, post_pagename) VALUES ('2024-03-02', 'late')")
        .await;
    assert_eq!(rows(&client, query).await, ["2024-03-02|145"]);
    rows(&client, "ROLLBACK").await;
    assert_eq!(rows(&client, query).await, ["2024-03-02|144"]);
}

#[tokio::test]
async fn concurrent_identical_queries_compute_each_slice_once() {
    let (server, client) = filled(MARCH).await;
    let clients = join_all((0..8).map(|_| server.connect())).await;
    let counts =
        join_all(clients.iter().map(|client| slices(client, "SELECT * FROM top_pages"))).await;
    assert_eq!(counts.iter().map(|[_, _, computed]| computed).sum::<u32>(), 5);
    assert_eq!(usage(&client, "slice", "misses").await, 5);
}

#[tokio::test]
async fn an_unreadable_segment_fails_the_query_and_leaves_no_gap() {
    let (server, client) = filled(MARCH).await;
    let path =
        rows(&client, "SELECT path FROM skein.segments WHERE day = '2024-03-03'").await.remove(0);
    let (file, aside) = (server.store().join(&path), server.store().join("aside"));
    let query = "SELECT count(page) FROM hits WHERE page LIKE 'p%'";
    std::fs::rename(&file, &aside).unwrap();
    let error = client.simple_query(query).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains(&path), "{error:?}");
    std::fs::rename(&aside, &file).unwrap();
    assert_eq!(rows(&client, query).await, ["720"]);
}

/// Ten days of a thousand rows, five to a session, and no order or key declared.
async fn untuned() -> (Server, Client) {
    let server = Server::start();
    let client = server.connect().await;
    let fill = format!(
        "CREATE TABLE t (ts timestamptz, session bigint, page text) PARTITION BY RANGE (ts);
         INSERT INTO t SELECT {MARCH} + n * interval '86.4 seconds', n / 5, 'p' || n % 7
         FROM generate_series(0, 9999) AS n"
    );
    rows(&client, &fill).await;
    (server, client)
}

#[tokio::test]
async fn a_count_by_key_recomputes_only_the_keys_that_changed() {
    let (_server, client) = untuned().await;
    let work = async |since: &str| {
        let query =
            format!("SELECT page, count(DISTINCT session) FROM t WHERE ts >= '{since}' GROUP BY 1");
        let plan = rows(&client, &format!("EXPLAIN ANALYZE {query}")).await.join("\n");
        ["rows_computed", "rows_updated"].map(|name| counted(&plan, name))
    };
    assert_eq!(work("2024-03-01").await, [10_000, 0]);
    // Seven rows leave the range, from two sessions.
    assert_eq!(work("2024-03-01 00:10").await, [0, 10]);
    rows(&client, "INSERT INTO t VALUES ('2024-03-09', 77, 'late')").await;
    assert_eq!(work("2024-03-01 00:10").await, [0, 6]);
    assert_eq!(work("2024-03-08").await, [3001, 0]);
}

#[tokio::test]
async fn a_moving_threshold_computes_only_the_slices_beside_it() {
    let (_server, client) = untuned().await;
    let query = |minute| {
        format!(
            "SELECT page, count(*) FILTER (WHERE ts >= '2024-03-05 09:{minute}') FROM t GROUP BY 1"
        )
    };
    assert_eq!(slices(&client, &query(15)).await, [0, 0, 15]);
    assert_eq!(slices(&client, &query(35)).await, [0, 13, 2]);
}

#[tokio::test]
async fn a_join_is_kept_until_the_small_table_changes() {
    let (_server, client) = untuned().await;
    rows(&client, "CREATE TABLE names AS SELECT 'p1' AS page, 'one' AS name").await;
    let query = "SELECT name, count(*) FROM t JOIN names USING (page) GROUP BY 1";
    assert_eq!(slices(&client, query).await, [0, 0, 10]);
    assert_eq!(slices(&client, query).await, [0, 10, 0]);
    rows(&client, "UPDATE names SET name = 'uno'").await;
    assert_eq!(slices(&client, query).await, [0, 0, 10]);
    assert_eq!(rows(&client, query).await, ["uno|1429"]);
}

#[tokio::test]
async fn the_latest_rows_are_read_from_the_last_day_alone() {
    let (_server, client) = untuned().await;
    assert_eq!(
        rows(&client, "SELECT session, page FROM t ORDER BY ts DESC LIMIT 1").await,
        ["1999|p3"]
    );
    assert_eq!(usage(&client, "column", "misses").await, 3);
}

#[tokio::test]
async fn the_largest_rows_of_each_whole_day_are_kept() {
    let (_server, client) = untuned().await;
    let largest = async |since: &str| {
        let query =
            format!("SELECT session FROM t WHERE ts >= '{since}' ORDER BY -session LIMIT 1");
        (rows(&client, &query).await, usage(&client, "slice", "hits").await)
    };
    assert_eq!(largest("2024-03-01 01:00").await, (vec!["1999".into()], 0));
    assert_eq!(largest("2024-03-01 02:00").await, (vec!["1999".into()], 9));
    rows(&client, "DELETE FROM t WHERE session = 1999").await;
    assert_eq!(largest("2024-03-01 02:00").await, (vec!["1998".into()], 17));
}
