//! The OpenTSDB and Splicer routes.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Server, connect, rows};

const T: i64 = 1_772_442_000;

fn start() -> Server {
    Server::start_with(|command| command.args(["--http-listen", "127.0.0.1:0"]))
}

/// `request` is a method and a target; each of `headers` ends its own line.
pub(crate) fn send(server: &Server, request: &str, headers: &str, body: &[u8]) -> (u16, Value) {
    let mut socket = TcpStream::connect(server.http_address.unwrap()).unwrap();
    let length = body.len();
    let head = format!("{request} HTTP/1.0\r\nContent-Length: {length}\r\n{headers}\r\n");
    socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or(Value::Null))
}

fn get(server: &Server, target: &str) -> (u16, Value) {
    send(server, &format!("GET {target}"), "", b"")
}

fn post(server: &Server, target: &str, body: Value) -> (u16, Value) {
    send(server, &format!("POST {target}"), "", body.to_string().as_bytes())
}

fn point(cpu: u8, second: i64, value: i64) -> Value {
    let tags = json!({ "cpu": cpu.to_string(), "host": "a" });
    json!({ "metric": "proc.stat.cpu", "timestamp": T + second, "value": value, "tags": tags })
}

fn with_points() -> Server {
    let server = start();
    let points = [(0, 0, 0), (0, 60, 60), (0, 600, 1680), (1, 0, 100), (1, 60, 40), (1, 600, 40)];
    let points = points.map(|(cpu, second, value)| point(cpu, second, value));
    assert_eq!(post(&server, "/api/put", json!(points)).0, 204);
    server
}

#[test]
fn both_of_splicers_request_forms_work_on_points_that_outlived_a_crash() {
    let mut server = with_points();
    server.restart();

    let query = json!({ "metric": "proc.stat.cpu", "aggregator": "sum", "rate": true, "downsample": "10m-max" });
    let body = json!({ "start": T, "end": (T + 900) * 1000, "queries": [query], "globalAnnotations": true });
    let expected = json!([{
        "metric": "proc.stat.cpu", "tags": { "host": "a" }, "aggregateTags": ["cpu"],
        "dps": { (T + 600).to_string(): 2.6 },
    }]);
    assert_eq!(post(&server, "/splicer/api/query", body), (200, expected));

    let expression = "absolute(scale(sum:1m-avg:rate:proc.stat.cpu{cpu=*},-1))";
    let (_, found) = get(&server, &format!("/api/query/query?start={T}&x={expression}"));
    let dps = |first, second| json!({ (T + 60).to_string(): first, (T + 600).to_string(): second });
    assert_eq!([&found[0]["dps"], &found[1]["dps"]], [&dps(1.0, 3.0), &dps(1.0, 0.0)]);
    assert_eq!(
        (&found[1]["tags"]["cpu"], &found[1]["expression"]),
        (&json!("1"), &json!("proc.stat.cpu"))
    );
}

#[tokio::test]
async fn the_last_point_of_each_series_is_found_unless_the_series_has_ended() {
    let server = with_points();
    let found = |(status, points): (u16, Value)| {
        let points = points.as_array().unwrap().iter();
        (
            status,
            json!(Vec::from_iter(points.map(|p| [
                &p["tags"]["cpu"],
                &p["timestamp"],
                &p["value"]
            ]))),
        )
    };
    let time = (T + 600) * 1000;
    let both = get(&server, "/api/query/last?timeseries=proc.stat.cpu{host=a}&resolve=true");
    assert_eq!(found(both), (200, json!([["0", time, "1680"], ["1", time, "40"]])));

    let end = "INSERT INTO metrics SELECT max(ts) + '1 s', metric, tags, NULL FROM metrics \
               WHERE tags->>'cpu' = '0' GROUP BY metric, tags";
    rows(&server.connect().await, end).await;
    let body = |hours| json!({ "queries": [{ "metric": "proc.stat.cpu" }], "backScan": hours });
    assert_eq!(found(post(&server, "/api/query/last", body(0))), (200, json!([["1", time, "40"]])));
    assert_eq!(found(post(&server, "/api/query/last", body(1))), (200, json!([])));
    assert_eq!(get(&server, "/api/version").1["version"], "2.4.0");
}

#[test]
fn results_are_laid_out_as_asked() {
    let server = with_points();
    let filter = json!({ "type": "literal_or", "tagk": "cpu", "filter": "1", "groupBy": false });
    let query = |metric, downsample| json!({ "metric": metric, "aggregator": "max", "downsample": downsample, "filters": [filter], "tags": null });
    let queries = [
        query("nothing", ""),
        query("proc.stat.cpu", "30s-avg-nan"),
        query("proc.stat.cpu", "30s-avg-null"),
    ];
    let body = json!({ "start": T.to_string(), "end": T + 30, "queries": queries, "showQuery": true, "msResolution": true });
    let (_, found) = post(&server, "/api/query?arrays", body);
    for (index, gap) in [json!("NaN"), Value::Null].into_iter().enumerate() {
        assert_eq!(found[index]["dps"], json!([[T * 1000, 100.0], [T * 1000 + 30_000, gap]]));
        assert_eq!(found[index]["query"]["index"], index + 1);
    }

    // Of two points within a second, the later is that second's.
    let fine = [250, 750]
        .map(|ms| json!({ "metric": "fine", "timestamp": T * 1000 + ms, "value": ms.to_string() }));
    post(&server, "/api/put", json!(fine));
    let (_, found) = get(&server, "/api/query?start=2026/03/02&m=sum:fine");
    assert_eq!(found[0]["dps"], json!({ T.to_string(): 750.0 }));
}

#[test]
fn use_calendar_aligns_buckets_to_the_time_zone() {
    let server = with_points();
    let (utc_midnight, tokyo_midnight) = (T - 9 * 3600, T - 18 * 3600);
    let query = json!({ "metric": "proc.stat.cpu", "aggregator": "sum", "downsample": "1d-count" });
    for (use_calendar, midnight) in [(false, utc_midnight), (true, tokyo_midnight)] {
        let expected = json!({ midnight.to_string(): 6.0 });
        let body = json!({ "start": 1, "timezone": "Asia/Tokyo", "useCalendar": use_calendar, "queries": [query] });
        assert_eq!(post(&server, "/api/query", body).1[0]["dps"], expected);
        let target = "/api/query?start=1&tz=Asia/Tokyo&m=sum:1d-count:proc.stat.cpu&use_calendar";
        assert_eq!(get(&server, &format!("{target}={use_calendar}")).1[0]["dps"], expected);
    }
}

#[test]
fn what_skein_lacks_is_refused_unless_it_is_off() {
    let server = with_points();
    let status = |pointer: &str, field: &str, value: Value| {
        let mut body = json!({ "start": T, "queries": [{ "metric": "a", "aggregator": "sum" }] });
        body.pointer_mut(pointer).unwrap()[field] = value;
        let (status, answer) = post(&server, "/api/query", body);
        assert!(status == 200 || answer["error"]["message"].as_str().unwrap().contains(field));
        status
    };
    for (pointer, field, on, off) in [
        ("", "delete", json!(true), json!(false)),
        ("", "delete", json!("true"), Value::Null),
        ("", "showTSUIDs", json!(true), json!(false)),
        ("/queries/0", "tsuids", json!(["000001"]), json!([])),
        ("/queries/0", "percentiles", json!([99.9]), Value::Null),
    ] {
        assert_eq!([on, off].map(|value| status(pointer, field, value)), [400, 200], "{field}");
    }
    assert_eq!(status("", "unknown", json!(true)), 200);
    for parameter in ["delete", "method_override=delete", "tsuid=sum:01", "show_stats", "jsonp=f"] {
        assert_eq!(get(&server, &format!("/api/query?start=1&m=sum:a&{parameter}")).0, 400);
    }
    let body = json!({ "start": T, "queries": [{ "metric": "a", "aggregator": "sum" }] });
    assert_eq!(post(&server, "/api/query?end=1h-ago", body).0, 400);
}

#[test]
fn without_a_password_only_loopback_names_and_the_own_origin_are_served() {
    let open = start();
    let closed = Server::start_with(|command| {
        command.args(["--http-listen", "127.0.0.1:0"]).env("SKEIN_PASSWORD", "secret")
    });
    let login = format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode("skein:secret"));
    for (host, origin, status) in [
        ("localhost:4242", None, 200),
        ("127.0.0.1", None, 200),
        ("[::1]:4242", Some("http://[::1]:4242"), 200),
        ("LOCALHOST:4242", Some("http://localhost:4242"), 200),
        ("skein.example:4242", None, 403),
        ("skein.example:4242", Some("http://skein.example:4242"), 403),
        ("localhost.example", None, 403),
        ("127.0.0.1.example", None, 403),
        ("0.0.0.0:4242", None, 403),
        ("localhost:4242", Some("https://page.example"), 403),
        ("localhost:4242", Some("http://localhost:3000"), 403),
        ("localhost:4242", Some("null"), 403),
    ] {
        let origin = origin.map_or(String::new(), |origin| format!("Origin: {origin}\r\n"));
        let headers = format!("Host: {host}\r\n{origin}{login}");
        for request in ["GET /api/suggest?type=metrics", "GET /health", "POST /api/put?summary"] {
            let body = if request.starts_with("POST") { "[]" } else { "" };
            let found = [&open, &closed].map(|to| send(to, request, &headers, body.as_bytes()).0);
            assert_eq!(found, [status, 200], "{request} with {headers}");
        }
    }
}

#[test]
fn editors_get_their_lists() {
    let server = with_points();
    assert_eq!(
        get(&server, "/api/suggest?type=metrics&q=proc&max=1000").1,
        json!(["proc.stat.cpu"])
    );
    assert_eq!(get(&server, "/api/suggest?type=tagv&max=2").1, json!(["0", "1"]));
    assert_eq!(
        post(&server, "/api/suggest", json!({ "type": "tagk", "q": "h", "max": 5 })).1,
        json!(["host"])
    );
    assert_eq!(get(&server, "/api/aggregators").1.as_array().unwrap().len(), 32);
    assert_eq!(
        get(&server, "/splicer/api/config/filters").1["wildcard"]["examples"],
        "host=wildcard(web*)"
    );

    let (_, found) = get(&server, "/api/search/lookup?m=proc.stat.cpu{cpu=*,host=a}&limit=1");
    assert_eq!(
        (&found["totalResults"], found["results"].as_array().unwrap().len()),
        (&json!(2), 1)
    );
    assert_eq!(found["results"][0]["tags"], json!({ "cpu": "0", "host": "a" }));
    for (filters, total) in [("cpu=0,cpu=1", 2), ("*=1", 1), ("*=1,host=b", 0)] {
        let (_, found) = get(&server, &format!("/api/search/lookup?m=*{{{filters}}}"));
        assert_eq!(found["totalResults"], total, "{filters}");
    }
}

#[test]
fn bad_points_are_named_and_good_ones_stored() {
    let server = start();
    let spoil = |field: &str, value: Value| {
        let mut point = point(0, 0, 0);
        point[field] = value;
        point
    };
    let bad = [
        spoil("value", json!("many")),
        spoil("metric", json!("")),
        spoil("timestamp", json!(-1)),
        json!(7),
    ];
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    serde_json::to_writer(&mut packed, &[&bad[..], &[point(0, 0, 5)]].concat()).unwrap();
    let gzip = "Content-Encoding: gzip\r\n";
    let (status, summary) = send(&server, "POST /api/put?details", gzip, &packed.finish().unwrap());

    assert_eq!((status, &summary["success"], &summary["failed"]), (400, &json!(1), &json!(4)));
    assert_eq!(summary["errors"][1]["datapoint"], bad[1]);
    assert_eq!(
        get(&server, "/api/query?start=1&m=sum:proc.stat.cpu").1[0]["dps"][T.to_string()],
        5.0
    );
    assert_eq!(
        post(&server, "/api/put?summary", point(0, 0, 6)),
        (200, json!({ "success": 1, "failed": 0 }))
    );
}

#[test]
fn names_may_be_in_any_script() {
    let point =
        json!({ "metric": "हिन्दी", "timestamp": T, "value": 1, "tags": { "città": "東京" } });
    assert_eq!(post(&start(), "/api/put", point).0, 204);
}

#[test]
fn every_failure_is_json_with_its_status() {
    let server = start();
    for (request, headers, status, message) in [
        ("GET /api/query?m=sum:a", "", 400, "needs a start"),
        ("GET /api/query?start=1h-ago&m=sum:1m:a", "", 400, "at position 7"),
        ("GET /api/query?start=1h-ago&end=2h-ago&m=sum:a", "", 400, "later than its start"),
        ("POST /api/query", "", 400, "invalid request body"),
        ("GET /api/put", "", 405, "no GET"),
        ("GET /api/nothing", "", 404, "no GET /api/nothing"),
        ("POST /api/put", "Sec-Fetch-Site: cross-site\r\n", 403, "another site"),
    ] {
        let (found, body) = send(&server, request, headers, b"");
        assert_eq!((found, &body["error"]["code"]), (status, &json!(status)), "{request}");
        assert!(body["error"]["message"].as_str().unwrap().contains(message), "{body}");
    }
}

#[tokio::test]
async fn logins_and_rights_are_those_of_the_wire() {
    let server = Server::start_with(|command| {
        command.args(["--http-listen", "127.0.0.1:0"]).env("SKEIN_PASSWORD", "secret")
    });
    let admin = connect(server.config().password("secret")).await.unwrap();
    rows(&admin, "CREATE ROLE reader LOGIN PASSWORD 'a:b'; GRANT SELECT ON metrics TO reader")
        .await;
    let status = |request: &str, login: &str| {
        let header = format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login));
        let headers = if login.is_empty() { "" } else { &header };
        let body =
            if request.starts_with("POST") { point(0, 0, 1).to_string() } else { String::new() };
        send(&server, request, headers, body.as_bytes()).0
    };
    let (read, write) = ("GET /api/query?start=1&m=sum:1m-avg:proc.stat.cpu", "POST /api/put");
    let logins = ["", "skein:wrong", "nobody:secret", "reader:a:b", "skein:secret"];
    assert_eq!(logins.map(|login| status(write, login)), [401, 401, 401, 403, 204]);
    assert_eq!(logins.map(|login| status(read, login)), [401, 401, 401, 200, 200]);

    rows(&admin, "REVOKE SELECT ON metrics FROM reader").await;
    assert_eq!(
        [read, "GET /api/suggest?type=metrics"].map(|get| status(get, "reader:a:b")),
        [403; 2]
    );
}
