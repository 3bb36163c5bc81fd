//! The collector: Segment's API in, hits out.

use std::process::Command;

use chrono::{DateTime, Utc};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::harness::{Server, failure, rows, skein};
use crate::http::send;

const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0";

fn collecting(serve: &mut Command) -> &mut Command {
    serve.args(["--collect-listen", "127.0.0.1:0"])
}

async fn start(flags: &[&str]) -> (Server, Client) {
    let server = Server::start_with(|serve| collecting(serve).args(flags));
    let client = server.connect().await;
    for site in ["shop", "blog"] {
        let create = format!(
            "CREATE ROLE {site}; GRANT INSERT ON hits TO {site}; ALTER ROLE {site} SET skein.write_key = '{site}-key'"
        );
        rows(&client, &create).await;
    }
    (server, client)
}

fn post(server: &Server, route: &str, headers: &str, mut body: Value) -> (u16, Value) {
    body.as_object_mut().unwrap().entry("writeKey").or_insert("shop-key".into());
    send(server, &format!("POST /v1/{route}"), headers, body.to_string().as_bytes())
}

#[track_caller]
fn batch(server: &Server, calls: &[Value]) {
    assert_eq!(
        post(server, "batch", "", json!({ "batch": calls })),
        (200, json!({ "success": true }))
    );
}

/// Some minutes after 22:00 three days ago.
fn at(minutes: i64) -> String {
    let midnight = (Utc::now().timestamp() / 86_400 - 2) * 86_400;
    DateTime::from_timestamp(midnight + 60 * (minutes - 120), 0).unwrap().to_rfc3339()
}

#[tokio::test]
async fn visits_are_those_of_sql_in_whatever_order_and_wherever_events_arrive() {
    let (mut server, client) = start(&[]).await;
    let (other, mut random) = (server.beside_with(collecting), StdRng::seed_from_u64(21));
    let mut calls = Vec::new();
    for person in 0..6 {
        let mut minute = 0;
        for step in 0..25 {
            minute += [1, 7, 29, 30, 31, 45, 700][random.random_range(0..7)];
            let referrer = format!("https://r{step}.example/");
            calls.push(json!({
                "type": "page", "name": format!("{person}"), "messageId": format!("{person}-{step}"),
                "anonymousId": (person % 2 == 0).then_some(person), "timestamp": at(minute),
                "properties": { "referrer": referrer }, "context": { "ip": format!("192.0.2.{person}") },
            }));
        }
    }
    calls.extend(calls[..40].to_vec());
    calls.shuffle(&mut random);
    for (round, calls) in calls.chunks(20).enumerate() {
        std::thread::scope(|threads| {
            for (calls, server) in calls.chunks(5).zip([&server, &other].into_iter().cycle()) {
                threads.spawn(move || batch(server, calls));
            }
        });
        match round {
            3 => server.restart(),
            5 => drop(rows(&other.connect().await, "VACUUM hits").await),
            _ => {}
        }
    }
    drop(client);

    // A visitor without an id is another on each day on which a visit begins.
    let compare = "
        WITH cut AS (
            SELECT *, session_number(ts, '30 minutes') OVER (PARTITION BY page ORDER BY ts) AS n FROM hits
        ), visit AS (
            SELECT *, min(ts) OVER w AS began, row_number() OVER w AS place,
                   first_value(properties->>'referrer') OVER w AS came_from
            FROM cut WINDOW w AS (PARTITION BY page, n ORDER BY ts)
        ), person AS (
            SELECT *, page || CASE WHEN page::int % 2 = 1 THEN began::date::text ELSE '' END AS who FROM visit
        ), expected AS (
            SELECT *, n - min(n) OVER w + 1 AS number, first_value(came_from) OVER w AS first_came_from
            FROM person WINDOW w AS (PARTITION BY who ORDER BY ts)
        )
        SELECT count(*), count(*) FILTER (WHERE
                   (visit_num, visit_page_num, to_timestamp(visit_start_time_gmt), visit_referrer, first_hit_referrer)
                   = (number, place, began, came_from, first_came_from)),
               count(DISTINCT who) = count(DISTINCT post_visid_low)
               AND count(DISTINCT who) = count(DISTINCT who || post_visid_low)
        FROM expected";
    assert_eq!(rows(&server.connect().await, compare).await, ["150|150|t"]);
}

#[tokio::test]
async fn calls_become_page_views_events_and_orders_of_their_site() {
    let (server, client) = start(&[]).await;
    let url = "https://shop.example/?utm_source=news&utm_medium=email&utm_campaign=spring";
    let products = json!([{ "name": "Mug; blue, ^large", "price": 12.5, "quantity": 2 }]);
    let order = json!({ "order_id": 7, "revenue": "20.10", "products": products });
    let mut calls = [
        json!({ "type": "page", "properties": { "url": url, "referrer": "https://www.shop.example/old" } }),
        json!({ "type": "identify", "userId": 42, "traits": { "plan": "pro" } }),
        json!({ "type": "page", "name": "Cart" }),
        json!({ "type": "track", "event": "Order Completed", "properties": order, "messageId": "m" }),
        json!({ "type": "page", "name": "Robots", "context": { "userAgent": "Googlebot/2.1" } }),
    ];
    for call in &mut calls {
        (call["anonymousId"], call["timestamp"]) = ("a".into(), at(0).into());
    }
    batch(&server, &calls);
    let blog =
        json!({ "writeKey": "blog-key", "anonymousId": "a", "event": "Like", "messageId": "m" });
    assert_eq!(post(&server, "track", &format!("User-Agent: {FIREFOX}\r\n"), blog).0, 200);

    for (query, expected) in [
        (
            "SELECT visits, visitors, pageviews, bounces, orders, units, revenue FROM traffic(site => 'shop')",
            &["1|1|2|0|1|2|20.1000"][..],
        ),
        ("SELECT page, previous_page FROM top_pages_by_previous_top_pages", &["Cart|/"]),
        (
            "SELECT product, price FROM hit_products ORDER BY 1",
            &["Mug; blue, ^large|25.0000", "NULL|-4.9000"],
        ),
        ("SELECT * FROM top_campaigns", &["spring|news|email|1|20.1000"]),
        ("SELECT count(*) FROM top_referring_domains", &["0"]),
        ("SELECT * FROM top_devices(site => 'blog')", &["Desktop|Linux|Firefox|1"]),
        ("SELECT * FROM visitors_now", &["1"]),
        (
            "SELECT user_id, properties FROM hits WHERE NOT reportable ORDER BY 1",
            &[r#"42|{"plan": "pro"}"#, "NULL|NULL"],
        ),
        ("SELECT count(DISTINCT post_visid_low) FROM hits", &["2"]),
    ] {
        assert_eq!(rows(&client, query).await, expected, "{query}");
    }
}

#[tokio::test]
async fn a_sale_counts_once_whatever_library_sends_it() {
    let (server, client) = start(&[]).await;
    for (event, order, revenue, agent) in [
        ("Checkout Started", 1, json!(25), "curl/8.5.0"),
        ("Order Completed", 1, json!(25), "GuzzleHttp/7"),
        ("Order Completed", 1, json!(25), "GuzzleHttp/7"),
        ("Order Refunded", 1, json!(25), "reqwest/0.11"),
        ("Upgraded", 2, json!("1,200.50"), "Faraday v2.7"),
        ("Upgraded", 3, json!(7), "Googlebot/2.1"),
        ("Company Sized", 4, json!("1M-10M"), "analytics-node"),
    ] {
        let call = json!({ "userId": "u", "event": event, "properties": { "order_id": order, "revenue": revenue } });
        assert_eq!(post(&server, "track", &format!("User-Agent: {agent}\r\n"), call).0, 200);
    }
    assert_eq!(
        rows(&client, "SELECT count(*), count(revenue), sum(revenue) FROM hits WHERE reportable")
            .await,
        ["6|2|1225.5000"]
    );
}

#[tokio::test]
async fn a_key_adds_its_sites_hits_and_does_nothing_else() {
    let (server, client) = start(&[]).await;
    let page = |key: &str| json!({ "writeKey": key, "name": "/" });
    assert_eq!(post(&server, "page", "", page("guess")).0, 401);
    assert_eq!(send(&server, "POST /v1/page", "", br#"{"name": "/"}"#).0, 401);
    let login = "Authorization: Basic c2hvcC1rZXk6\r\n";
    assert_eq!(send(&server, "POST /v1/page", login, br#"{"name": "/"}"#).0, 200);
    for request in ["GET /", "GET /metrics", "GET /health", "POST /api/put", "POST /v1/metrics"] {
        assert_eq!(send(&server, request, "", b"").0, 404, "{request}");
    }
    assert_eq!(send(&server, "GET /v1/page", "", b"").0, 405);
    assert_eq!(failure(&client, "ALTER ROLE blog SET skein.write_key = 'shop-key'").await, "23505");

    let restrict = "REVOKE INSERT ON hits FROM blog; ALTER TABLE hits ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY own ON hits USING (site = current_user AND page <> '/admin')";
    rows(&client, restrict).await;
    assert_eq!(post(&server, "page", "", page("blog-key")).0, 403);
    assert_eq!(post(&server, "page", "", json!({ "name": "/admin" })).0, 403);
    assert_eq!(post(&server, "page", "", page("shop-key")).0, 200);
    assert_eq!(
        rows(&client, "SELECT site, visit_page_num FROM hits ORDER BY 2").await,
        ["shop|1", "shop|2"]
    );
}

#[tokio::test]
async fn a_bad_call_is_named_and_the_others_are_stored() {
    let (server, client) = start(&[]).await;
    let track = |more: Value| {
        let mut call = json!({ "type": "track", "event": "e" });
        call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        call
    };
    for (call, says) in [
        (track(json!({ "timestamp": "+56000-01-01T00:00:00Z" })), "ten years"),
        (track(json!({ "timestamp": 1_709_294_400_000_i64 })), "\"timestamp\""),
        (track(json!({ "event": "a\0" })), "NUL"),
        (track(json!({ "properties": { "revenue": 1e300 } })), "\"revenue\""),
        (
            track(
                json!({ "properties": { "revenue": 1, "products": [{ "price": 1e11, "quantity": 1e11 }] } }),
            ),
            "trillion",
        ),
        (track(json!({ "properties": { "long": "x".repeat(40_000) } })), "32 KiB"),
        (track(json!({ "type": "dance" })), "\"type\""),
        (json!(7), "no object"),
    ] {
        let (status, answer) =
            post(&server, "batch", "", json!({ "batch": [track(json!({})), call] }));
        let message = answer["message"].as_str().unwrap();
        assert!(
            status == 400 && message.contains("call 2") && message.contains(says),
            "{status} {message}"
        );
    }
    assert_eq!(send(&server, "POST /v1/batch", "", b"{").0, 400);
    assert_eq!(post(&server, "batch", "", json!({ "batch": vec![0; 3000] })).0, 413);
    assert_eq!(rows(&client, "SELECT count(*), count(DISTINCT ts) FROM hits").await, ["8|8"]);
}

#[tokio::test]
async fn only_a_trusted_proxy_names_the_address_by_which_visitors_and_rates_are_counted() {
    let from = |address| format!("X-Forwarded-For: 198.51.100.1, {address}\r\n");
    let calls = json!({ "batch": vec![json!({ "type": "page", "name": "/" }); 9] });
    for (proxy, statuses, visitors) in
        [("127.0.0.0/8", [200, 200, 429], "2"), ("10.0.0.1", [200, 429, 429], "1")]
    {
        let (server, client) = start(&["--collect-rate", "1", "--trusted-proxy", proxy]).await;
        let answers = ["192.0.2.1", "192.0.2.2", "192.0.2.1"]
            .map(|address| post(&server, "batch", &from(address), calls.clone()).0);
        assert_eq!(answers, statuses);
        assert_eq!(
            rows(&client, "SELECT count(DISTINCT post_visid_low) FROM hits").await,
            [visitors]
        );
        assert_eq!(
            rows(
                &client,
                "SELECT count(*) FROM hits WHERE to_jsonb(hits)::text ~ '192\\.0|127\\.0'"
            )
            .await,
            ["0"]
        );
    }
}

#[tokio::test]
async fn one_command_makes_a_site_and_gives_the_same_tag_again() {
    let server = Server::start_with(collecting);
    let tag = || {
        let made = skein()
            .args(["site", "my\"site.example", "--url", "https://s.example/x/", "--data"])
            .arg(server.store())
            .output();
        String::from_utf8(made.unwrap().stdout).unwrap()
    };
    let first = tag();
    let key = first
        .strip_prefix(r#"<script defer src="https://s.example/x/skein.js" data-key=""#)
        .unwrap();
    assert_eq!(post(&server, "page", "", json!({ "writeKey": key[..24], "name": "/" })).0, 200);
    assert_eq!(rows(&server.connect().await, "SELECT site FROM hits").await, ["my\"site.example"]);
    assert_eq!(tag(), first);
}
