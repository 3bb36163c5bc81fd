//! `skein load --follow`, beside a server on the same store.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;
use tokio_postgres::Client;

use super::adobe::zip;
use super::{Workdir, gzip};
use crate::harness::{Server, rows, skein};

const DEADLINE: Duration = Duration::from_secs(60);

/// Dropping it is `kill -9`.
struct Follower(Child);

impl Follower {
    /// Follows `in`, and prints to `report`.
    fn start(workdir: &Workdir, server: &Server, table: &str, settle: &str) -> Self {
        fs::create_dir_all(workdir.0.path().join("in")).unwrap();
        let report = workdir.append("report", "");
        let mut command = skein();
        command.args(["load", table, "--follow", "in", "--settle", settle, "--data"]);
        command.arg(server.store()).current_dir(workdir.0.path());
        Self(command.stdout(report.try_clone().unwrap()).stderr(report).spawn().unwrap())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().unwrap();
    }
}

impl Workdir {
    fn append(&self, name: &str, content: impl AsRef<[u8]>) -> File {
        let path = self.0.path().join(name);
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(content.as_ref()).unwrap();
        file
    }

    fn report(&self) -> String {
        fs::read_to_string(self.0.path().join("report")).unwrap()
    }

    async fn until_reported(&self, phrase: &str) {
        let start = Instant::now();
        while !self.report().contains(phrase) {
            assert!(start.elapsed() < DEADLINE, "no \"{phrase}\" in: {}", self.report());
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn until(&self, client: &Client, sql: &str, expected: &[&str]) {
        let start = Instant::now();
        while let found = rows(client, sql).await
            && found != expected
        {
            assert!(start.elapsed() < DEADLINE, "{sql}: {found:?}\n{}", self.report());
            sleep(Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test]
async fn bad_and_unfinished_files_hold_up_no_others() {
    let (workdir, server) = (Workdir::new(), Server::start());
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int)").await;
    let all = "SELECT n FROM t ORDER BY 1";
    let zipped = gzip("n\n3\n");
    workdir.write("in/a.csv", "n\n1\n");
    workdir.write("in/bad.csv", "n\n2\ntwo\n");
    workdir.write("in/cut.csv.gz", &zipped[..zipped.len() - 6]);
    workdir.write("in/half.csv", "n\n4");
    workdir.write("in/later/e.csv.tmp", "n\n5\n");
    workdir.write("in/notes", "n\n6\n");
    workdir.write("in/z.jsonl", "{\"n\": 7}\n");
    std::os::unix::fs::symlink("absent", workdir.0.path().join("in/link.csv")).unwrap();
    let mut follower = Follower::start(&workdir, &server, "t", "0.5");
    workdir.until(&client, all, &["1", "7"]).await;
    workdir.append("in/half.csv", "4\n");
    for phrase in ["in/bad.csv, line 3", "in/cut.csv.gz: is cut short", "skipped in/notes"] {
        workdir.until_reported(phrase).await;
    }

    workdir.append("in/cut.csv.gz", &zipped[zipped.len() - 6..]);
    workdir.append("in/a.csv", "8\n");
    let later = workdir.0.path().join("in/later");
    fs::rename(later.join("e.csv.tmp"), later.join("e.csv")).unwrap();
    workdir.until(&client, all, &["1", "3", "5", "7", "8", "44"]).await;
    assert_eq!(workdir.report().matches("in/bad.csv, line 3").count(), 1);
    workdir.write("in/bad.csv", "n\n2\n");
    workdir.until(&client, all, &["1", "2", "3", "5", "7", "8", "44"]).await;

    let stop = format!("kill -TERM {}", follower.0.id());
    assert!(Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    assert!(follower.0.wait().unwrap().success());
    workdir.refuses("t --follow absent", &["absent"]);
}

#[tokio::test]
async fn each_file_is_taken_once_whoever_is_killed() {
    let (workdir, server) = (Workdir::new(), Server::start());
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int)").await;
    let mut random = StdRng::seed_from_u64(1);
    let two = || [(); 2].map(|()| Follower::start(&workdir, &server, "t", "0.01"));
    for round in 0..8 {
        let _followers = two();
        for n in round * 5..round * 5 + 5 {
            workdir.write("next", format!("n\n{n}\n"));
            let path = |name: &str| workdir.0.path().join(name);
            fs::rename(path("next"), path(&format!("in/{n}.csv"))).unwrap();
            sleep(Duration::from_millis(random.random_range(0..100))).await;
        }
    }
    // The newest file is offered last.
    workdir.write("in/last.csv", "n\n40\n");
    let _followers = two();
    workdir.until(&client, "SELECT count(DISTINCT n) FROM t", &["41"]).await;
    assert_eq!(rows(&client, "SELECT count(*) FROM t").await, ["41"]);
}

#[tokio::test]
async fn a_log_that_never_rests_is_loaded_as_it_grows() {
    let (workdir, server) = (Workdir::new(), Server::start());
    let client = server.connect().await;
    let _follower = Follower::start(&workdir, &server, "access_log", "0.1");
    let (start, mut lines) = (Instant::now(), 0);
    let count = "SELECT count(*), min(bytes) FROM access_log";
    while lines == 0 || rows(&client, count).await == ["0|NULL"] {
        assert!(start.elapsed() < DEADLINE, "{}", workdir.report());
        // It always stops inside a size, where a Common line looks whole.
        let rest = if lines == 0 { "" } else { "00\n" };
        let line = format!("::1 - - [01/Mar/2024:12:00:00 +0000] \"GET /{lines} HTTP/1.1\" 200 5");
        workdir.append("in/access.log", rest.to_owned() + &line);
        lines += 1;
        sleep(Duration::from_millis(20)).await;
    }
    workdir.append("in/access.log", "00\n");
    fs::rename(workdir.0.path().join("in/access.log"), workdir.0.path().join("in/access.log.1"))
        .unwrap();
    workdir.until(&client, count, &[&format!("{lines}|500")]).await;
}

#[tokio::test]
async fn two_loads_of_a_file_that_grows_between_them_double_no_row() {
    let (workdir, server) = (Workdir::new(), Server::start());
    let client = server.connect().await;
    rows(&client, "CREATE TABLE t (n int)").await;
    workdir.write("a.csv", "n\n1\n");
    assert!(
        Command::new("mkfifo").arg(workdir.0.path().join("gate.csv")).status().unwrap().success()
    );
    let load = |files: &[&str]| {
        let mut command = skein();
        command.args(["load", "t", "--data"]).arg(server.store()).args(files);
        command.current_dir(workdir.0.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    // It has its snapshot once it opens the pipe, and then waits there.
    let slow = load(&["gate.csv", "a.csv"]);
    let mut gate = File::create(workdir.0.path().join("gate.csv")).unwrap();
    assert!(load(&["a.csv"]).wait_with_output().unwrap().status.success());
    workdir.append("a.csv", "2\n");
    gate.write_all(b"n\n3\n").unwrap();
    drop(gate);
    let refusal = String::from_utf8(slow.wait_with_output().unwrap().stderr).unwrap();
    assert!(refusal.contains("a.csv was loaded by a concurrent"), "{refusal}");
    assert!(load(&["a.csv"]).wait_with_output().unwrap().status.success());
    assert_eq!(rows(&client, "SELECT n FROM t ORDER BY 1").await, ["1", "2"]);
}

#[tokio::test]
async fn a_delivery_that_was_replaced_does_not_come_back() {
    let (workdir, server) = (Workdir::new(), Server::start());
    let client = server.connect().await;
    let deliver = |path: &str, hit: &str| {
        let headers = ("column_headers.tsv", &b"hit_time_gmt\tpost_pagename\n"[..]);
        workdir.write(path, zip(&[headers, ("hit_data.tsv", hit.as_bytes())]));
    };
    deliver("in/shop_2024-03-01.zip", "1\told\n");
    let yesterday = std::time::SystemTime::now() - Duration::from_secs(86_400);
    workdir.append("in/shop_2024-03-01.zip", "").set_modified(yesterday).unwrap();
    let follower = Follower::start(&workdir, &server, "hits", "0.05");
    workdir.until(&client, "SELECT page FROM hits", &["old"]).await;
    deliver("in/resent/shop_2024-03-01.zip", "1\tnew\n");
    workdir.until(&client, "SELECT page FROM hits", &["new"]).await;
    drop(follower);

    // In a folder the newer files win, whatever their names.
    workdir.load("hits in", &["Loaded 1 row"]);
    assert_eq!(workdir.sql("SELECT page FROM hits"), ["new"]);

    fs::remove_dir_all(workdir.0.path().join("in/resent")).unwrap();
    deliver("in/shop_2024-03-02.zip", "90000\tnext\n");
    let _follower = Follower::start(&workdir, &server, "hits", "0.05");
    workdir.until(&client, "SELECT page FROM hits ORDER BY ts", &["new", "next"]).await;
}

#[tokio::test]
async fn a_follower_leaves_its_store_alone_and_replaces_if_told() {
    let workdir = Workdir::new();
    let start = |flags: &[&str]| {
        let (mut command, report) = (skein(), workdir.append("report", ""));
        command.args(["load", "t", "--follow", "in", "--settle", "0.05", "--data", "in/store"]);
        command.args(flags).current_dir(workdir.0.path());
        Follower(command.stdout(report.try_clone().unwrap()).stderr(report).spawn().unwrap())
    };
    workdir.write("in/a.csv", "n\n1\n2\n");
    let follower = start(&[]);
    workdir.until_reported("in/a.csv: Created").await;
    // Files are loaded oldest first, so the store's own would come before this one.
    workdir.write("in/k=1/b.csv", "n\n4\n");
    workdir.until_reported("in/k=1/b.csv: Loaded").await;
    workdir.write("in/a.csv", "n\n1\n30\n");
    workdir.until_reported("--replace").await;
    drop(follower);

    let _follower = start(&["--replace"]);
    workdir.until_reported("Replaced 2 rows").await;
    let sum = ["sql", "--csv", "--data", "in/store", "-c", "SELECT sum(n) FROM t"];
    assert_eq!(workdir.run(&sum, b"").unwrap(), "sum\n35\n");
    assert!(!workdir.report().contains("in/store"), "{}", workdir.report());
}
