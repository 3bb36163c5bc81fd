//! Damaged files are named, by queries and by `skein check`; `skein backup` is the way back.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use tokio_postgres::Client;
use walkdir::WalkDir;

use crate::harness::{Server, rows, skein};
use crate::upkeep::files;

const TOTALS: &str = "SELECT sum(n), max(name) FROM t";

/// All that a command printed, as an error if it failed.
pub(crate) fn run(store: &Path, args: &[&str]) -> Result<String, String> {
    let output = skein().args(args).arg("--data").arg(store).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

/// Three days of one segment each.
async fn filled() -> (Server, Client) {
    let server = Server::start_with(|serve| serve.env("SKEIN_LOG", "off"));
    let client = server.connect().await;
    let fill = "CREATE TABLE t (ts date, n int, name text) PARTITION BY RANGE (ts);
                INSERT INTO t SELECT date '2026-03-01' + n::int % 3, n, 'n' || n
                FROM generate_series(1, 30) AS n";
    rows(&client, fill).await;
    rows(&client, "VACUUM").await;
    (server, client)
}

fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

fn flip(file: &Path, at: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_query_names_a_damaged_segment_and_caches_nothing_of_it() {
    let (server, client) = filled().await;
    let file = files(&server, "data").remove(1);
    let whole = fs::read(&file).unwrap();
    let refused = async || {
        let error = client.batch_execute(TOTALS).await.unwrap_err();
        let message = error.as_db_error().unwrap().message();
        assert!(message.contains(name(&file)), "{message}");
        assert!(!message.contains(server.store().to_str().unwrap()), "{message}");
    };
    fs::remove_file(&file).unwrap();
    refused().await;
    for length in [0, 4, whole.len() / 2, whole.len() - 1] {
        fs::write(&file, &whole[..length]).unwrap();
        refused().await;
    }
    // The footer first, since a sound one is kept. Then the columns that the query reads.
    let length = u32::from_le_bytes(whole[whole.len() - 8..][..4].try_into().unwrap()) as usize;
    let footer = whole.len() - 8 - length;
    for at in (footer..whole.len()).step_by(37).chain((footer - 60..footer).step_by(5)) {
        fs::write(&file, &whole).unwrap();
        flip(&file, at);
        refused().await;
    }
    fs::write(&file, &whole).unwrap();
    assert_eq!(rows(&client, TOTALS).await, ["465|n9"]);
}

#[tokio::test]
async fn a_damaged_segment_is_not_merged_and_holds_up_no_other_day() {
    let (server, client) = filled().await;
    let file = files(&server, "data").remove(0);
    rows(&client, "INSERT INTO t VALUES ('2026-03-01', 0), ('2026-03-02', 0)").await;
    flip(&file, 10);
    let error = client.batch_execute("VACUUM").await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains(name(&file)));
    assert_eq!(rows(&client, "SELECT segments FROM skein.partitions").await, ["2", "1", "1"]);
}

#[tokio::test]
async fn check_names_every_damaged_file() {
    let (server, _) = filled().await;
    let check = || run(server.store(), &["check"]);
    assert!(check().unwrap().contains("4 tables, 3 segments, 30 rows"));

    let (segments, old_record) = (files(&server, "data"), files(&server, "log").remove(0));
    flip(&segments[0], 10);
    fs::remove_file(&segments[2]).unwrap();
    flip(&old_record, 100);
    let printed = check().unwrap_err();
    for expected in [name(&segments[0]), name(&segments[2]), name(&old_record), "3 problems"] {
        assert!(printed.contains(expected), "no {expected} in {printed}");
    }
}

#[tokio::test]
async fn an_emptied_record_stops_every_command_by_name() {
    let (mut server, client) = filled().await;
    rows(&client, "INSERT INTO t VALUES ('2026-03-01', 0)").await;
    server.terminate();
    let newest = files(&server, "log").pop().unwrap();
    fs::write(&newest, "").unwrap();
    let commands =
        [&["serve", "--listen", "127.0.0.1:0"][..], &["sql", "-c", "SELECT 1"], &["check"]];
    for command in commands {
        let printed = run(server.store(), command).unwrap_err();
        assert_eq!(printed.matches(&format!("{} is damaged", name(&newest))).count(), 1);
    }
}

#[tokio::test]
async fn a_log_that_has_lost_commits_stops_every_command_and_keeps_their_segments() {
    for loses_only_the_end in [false, true] {
        let (mut server, client) = filled().await;
        rows(&client, "INSERT INTO t SELECT '2026-03-09', n FROM generate_series(0, 1000) n").await;
        server.terminate();
        match loses_only_the_end {
            true => fs::remove_file(files(&server, "log").pop().unwrap()).unwrap(),
            false => fs::remove_dir_all(server.store().join("log")).unwrap(),
        }
        for command in [&["sql", "-c", "VACUUM"][..], &["check"]] {
            assert!(run(server.store(), command).unwrap_err().contains("it is missing"));
        }
        assert_eq!(files(&server, "data").len(), 4);
    }
}

#[tokio::test]
async fn a_backup_keeps_its_expired_days_until_a_tables_owner_sets_retention_again() {
    let (source, backup) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let fill = |table| {
        format!(
            "CREATE TABLE {table} (ts date) PARTITION BY RANGE (ts) WITH (retention = '7 days');
             INSERT INTO {table} VALUES ('2001-01-01'), ('2999-01-01')"
        )
    };
    run(source.path(), &["sql", "-c", &fill("a"), "-c", &fill("b")]).unwrap();
    run(source.path(), &["backup", backup.path().to_str().unwrap()]).unwrap();
    let warned = run(backup.path(), &["sql", "-c", "VACUUM FULL"]).unwrap();
    assert!(warned.contains("ALTER TABLE public.a SET (retention = '7 days')"), "{warned}");

    let mut server = Server::on(backup, |serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.001"));
    let counts = "SELECT count(*) FROM a; SELECT count(*) FROM b";
    for (statement, kept) in [
        ("ALTER TABLE a ADD COLUMN n int", ["2", "2"]),
        ("ALTER TABLE a SET (retention = '7 days')", ["1", "2"]),
    ] {
        rows(&server.connect().await, statement).await;
        server.restart();
        let client = server.connect().await;
        rows(&client, "VACUUM").await;
        assert_eq!(rows(&client, counts).await, kept);
    }
}

#[test]
fn new_stores_and_backups_are_closed_to_other_users_until_their_owner_opens_them() {
    let folder = TempDir::new().unwrap();
    let (store, backup) = (folder.path().join("store"), folder.path().join("backup"));
    let fill = "CREATE TABLE t (n int); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t;
                INSERT INTO t VALUES (1)";
    run(&store, &["sql", "-c", fill, "-c", "VACUUM"]).unwrap();
    run(&store, &["backup", backup.to_str().unwrap()]).unwrap();
    let others = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o077;
    for entry in WalkDir::new(folder.path()).min_depth(1).into_iter().map(Result::unwrap) {
        assert_eq!(others(entry.path()), 0, "{entry:?}");
    }

    fs::set_permissions(store.join("log"), fs::Permissions::from_mode(0o750)).unwrap();
    run(&store, &["sql", "-c", "INSERT INTO t VALUES (2)"]).unwrap();
    let newest = fs::read_dir(store.join("log")).unwrap().map(|file| file.unwrap().path()).max();
    let by_umask = folder.path().join("plain");
    fs::write(&by_umask, "").unwrap();
    assert_eq!(others(&newest.unwrap()), others(&by_umask) & 0o040);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_busy_store_is_one_snapshot() {
    let server = Server::start_with(|serve| serve.env("SKEIN_UPKEEP_INTERVAL", "0.005"));
    let (client, folder) = (server.connect().await, TempDir::new().unwrap());
    rows(&client, "CREATE TABLE credit (n int); CREATE TABLE debit (n int)").await;
    let transfer = "INSERT INTO credit VALUES (1); INSERT INTO debit VALUES (1)";
    rows(&client, transfer).await;
    let busy = tokio::spawn(async move { while client.batch_execute(transfer).await.is_ok() {} });

    let counts = "SELECT sum(n) = (SELECT sum(n) FROM debit) AS even FROM credit";
    for copy in ["first", "second", "third"].map(|name| folder.path().join(name)) {
        run(server.store(), &["backup", copy.to_str().unwrap()]).unwrap();
        run(server.store(), &["check"]).unwrap();
        run(&copy, &["check"]).unwrap();
        let go_on = ["sql", "--csv", "-c", transfer, "-c", "VACUUM", "-c", counts];
        assert_eq!(run(&copy, &go_on).unwrap(), "even\nt\n");
    }
    assert!(!busy.is_finished());
}

#[tokio::test]
async fn a_backup_overwrites_nothing_and_never_passes_for_whole_when_it_is_not() {
    let ((server, _), folder) = (filled().await, TempDir::new().unwrap());
    let refusal =
        |from: &Path, to: &Path| run(from, &["backup", to.to_str().unwrap()]).unwrap_err();
    let (missing, copy) = (folder.path().join("missing"), folder.path().join("copy"));
    assert!(refusal(&missing, &copy).contains("no store"));
    assert!(run(folder.path(), &["check"]).unwrap_err().contains("no store"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    assert!(refusal(server.store(), &server.store().join("data/copy")).contains("inside"));

    run(server.store(), &["backup", copy.to_str().unwrap()]).unwrap();
    assert!(refusal(&copy, server.store()).contains("has been written to"));
    fs::remove_dir_all(copy.join("checkpoints")).unwrap();
    assert!(run(&copy, &["sql", "-c", "SELECT 1"]).unwrap_err().contains("is missing"));

    let damaged = files(&server, "data").remove(2);
    flip(&damaged, 10);
    assert!(refusal(server.store(), &missing).contains(name(&damaged)));
}
