//! Every version opens the stores in `tests/stores`, whole, and goes on from them.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::damage::run;
use crate::harness::{Server, connect, failure, rows};
use crate::splice::slices;

const ORDERS: [&str; 4] = [
    "2026-03-01 10:00:00+00|1|wool|4.50|2|9.00|NULL",
    "2026-03-02 10:00:00+00|2|silk|20.00|1|20.00|NULL",
    "2026-03-01 11:00:00+00|3|flax|1.00|5|5.00|NULL",
    "2026-03-03 10:00:00+00|4|unknown|3.00|3|9.00|late",
];

const ANSWERS: &[(&str, &[&str])] = &[
    ("SELECT * FROM shop.orders ORDER BY id", &ORDERS),
    (
        "SELECT * FROM kinds ORDER BY id",
        &[
            r#"1|t|-7|1.5|0.1|äbc|\x00ff|1999-12-31|23:59:59.5|2026-03-01 10:00:00|{"a": null, "b": [1]}|{x,NULL}"#,
            "2|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL",
        ],
    ),
    ("SELECT * FROM cities ORDER BY people", &["Zürich|421878", "Washington, D.C.|689545"]),
    ("SELECT page, referrer_domain FROM hits ORDER BY ts", &["home|bbc.co.uk", "cart|NULL"]),
    ("SELECT pageviews FROM pageviews", &["2"]),
    ("SELECT value FROM metrics WHERE tags->>'host' = 'a'", &["0.5"]),
    ("SELECT id FROM shop.dearer_than(4) ORDER BY 1", &["1", "2"]),
    ("SELECT total FROM shop.daily ORDER BY day", &["14.00", "20.00", "9.00"]),
    ("SELECT obj_description('shop.orders'::regclass, 'pg_class')", &["What was sold"]),
    (
        "SELECT options FROM skein.table_options WHERE table_name ~ 'orders|passing'",
        &[r#"{partition_by=ts,"order_by=id, ts",on_conflict=replace,"retention=6000 months"}"#],
    ),
];

fn stores() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores"))
}

fn copy_of(name: &str) -> TempDir {
    let (from, to) = (stores().join(name), TempDir::new().unwrap());
    for entry in WalkDir::new(&from).min_depth(1).into_iter().map(Result::unwrap) {
        let copy = to.path().join(entry.path().strip_prefix(&from).unwrap());
        match entry.file_type().is_dir() {
            true => fs::create_dir(copy).unwrap(),
            false => drop(fs::copy(entry.path(), copy).unwrap()),
        }
    }
    to
}

async fn opens_whole(store: TempDir) {
    run(store.path(), &["check"]).unwrap();
    let again =
        run(store.path(), &["load", "cities", stores().join("cities.csv").to_str().unwrap()]);
    assert!(again.unwrap().contains("already loaded"));

    let server = Server::on(store, |serve| serve);
    let client = server.connect().await;
    for name in ["in the checkpoint", "in the log"] {
        let retry = format!(
            "SET LOCAL skein.batch_id = '{name}'; INSERT INTO shop.orders (ts, id) VALUES (now(), 9)"
        );
        rows(&client, &retry).await;
    }
    for (query, answer) in ANSWERS {
        assert_eq!(rows(&client, query).await, *answer, "{query}");
    }

    let ada = connect(server.config().user("ada").password("fixture")).await.unwrap();
    let hers = "SHOW timezone; SELECT count(*) FROM shop.products";
    assert_eq!(rows(&ada, hers).await, ["Asia/Tokyo", "4"]);
    assert_eq!(failure(&ada, "SELECT * FROM shop.daily").await, "42501");

    let order = |price| {
        format!(
            "INSERT INTO shop.orders (ts, id, price, quantity) VALUES ('2026-03-01 10:00Z', 1, {price}, 2)"
        )
    };
    assert_eq!(failure(&client, &order(-1)).await, "23514");
    assert_eq!(failure(&client, "INSERT INTO kinds (id) VALUES (1)").await, "23505");
    rows(&client, &order(50)).await;
    let points =
        "INSERT INTO metrics VALUES (now(), 'nan', '{}', 'NaN'), (now(), 'ended', '{}', NULL)";
    rows(&client, points).await;
    rows(&client, "INSERT INTO hits (ts, site, event_name) VALUES (now(), 'new', 'Click')").await;
    assert_eq!(
        rows(&client, "SELECT event_name, events FROM top_events(site => 'new')").await,
        ["Click|1"]
    );
    rows(&client, "VACUUM").await;
    assert_eq!(
        rows(&client, "SELECT total FROM shop.daily ORDER BY day LIMIT 1").await,
        ["105.00"]
    );
}

#[tokio::test]
async fn format_1_opens_from_its_newest_checkpoint() {
    opens_whole(copy_of("format-1")).await;
}

#[tokio::test]
async fn format_1_opens_from_the_checkpoint_before() {
    let store = copy_of("format-1");
    let checkpoints = fs::read_dir(store.path().join("checkpoints")).unwrap();
    fs::remove_file(checkpoints.map(|file| file.unwrap().path()).max().unwrap()).unwrap();
    opens_whole(store).await;
}

#[tokio::test]
async fn format_2_opens() {
    opens_whole(copy_of("format-2")).await;
}

#[tokio::test]
async fn format_2_has_its_sequences_keys_and_policies() {
    let server = Server::on(copy_of("format-2"), |serve| serve);
    let client = server.connect().await;
    assert_eq!(rows(&client, "INSERT INTO bookings (code) VALUES ('c') RETURNING id").await, ["3"]);
    assert_eq!(failure(&client, "INSERT INTO bookings (code) VALUES ('a')").await, "23505");
    let read = "CREATE TABLE later AS SELECT 7; SET ROLE tenant; SELECT * FROM codes, later";
    assert_eq!(rows(&client, read).await, ["1|a|1 mon 00:00:00.000002|10.0.0.1/8|7"]);
}

#[tokio::test]
async fn format_2_has_its_manifests() {
    let store = copy_of("format-2");
    let days = ["sql", "-c", "SELECT count(*) || ' sum to ' || sum(n) FROM days"];
    assert!(run(store.path(), &days).unwrap().contains("65 sum to 2116"));
    fs::remove_dir_all(store.path().join("manifests")).unwrap();
    assert!(run(store.path(), &days).unwrap_err().contains(".json.zst is damaged: it is missing"));
}

#[tokio::test]
async fn format_2_has_its_archives_and_its_history() {
    let server = Server::on(copy_of("format-2"), |serve| serve);
    let client = server.connect().await;
    let pages = [
        "cart|1|1|NULL|NULL|-2|-2|2001-01-01 11:00:00+00|3.00|NULL",
        "home|3|2|30|26|2|0.5|2001-01-02 11:00:00+00|3.25|t",
    ];
    assert_eq!(rows(&client, "SELECT * FROM pages ORDER BY 1").await, pages);
    assert_eq!(rows(&client, "SELECT count(*) FROM visits").await, ["0"]);

    let mut sums = Vec::new();
    let versions = "SELECT version FROM skein.commits WHERE 'notes' = ANY (tables) ORDER BY 1";
    for version in rows(&client, versions).await {
        rows(&client, &format!("SET skein.as_of = {version}")).await;
        sums.extend(rows(&client, "SELECT sum(n) FROM notes").await);
    }
    assert_eq!(sums, ["NULL", "3", "10", "9", "7", "12"]);
}

/// If the answers differ, raise `STATE_FORMAT`. Then, or if the states are no longer found, run
/// `tests/stores/write-states`.
#[tokio::test]
async fn stored_states_are_used_and_give_what_the_rows_give() {
    let server = Server::on(copy_of("states"), |serve| serve);
    let (stored, computed) = (server.connect().await, server.connect().await);
    rows(&computed, "SET skein.result_cache = off").await;
    for view in ["exact", "floats", "keys"] {
        let query = format!("SELECT * FROM {view} ORDER BY k");
        assert_eq!(slices(&stored, &query).await, [0, 2, 0], "{view} is read from its states");
        assert_eq!(rows(&stored, &query).await, rows(&computed, &query).await, "{view}");
    }
}
