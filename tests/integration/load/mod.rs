//! `skein load` and `skein sql`, run as a user runs them.

mod adobe;
mod copy;
mod corrections;
mod demo;
mod digits;
mod exports;
mod files;
mod folders;
mod follow;
mod formulas;
mod journeys;
mod limits;
mod logs;
mod metrics;
mod page_views;
mod parquet;
mod read_file;
mod servers;

use std::fs;
use std::io::Write;
use std::process::Stdio;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::harness::skein;

/// A working directory with the default store in it.
struct Workdir(TempDir);

impl Workdir {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// All that the command printed, as an error if it failed.
    fn run(&self, args: &[&str], input: &[u8]) -> Result<String, String> {
        let mut command = skein();
        command.current_dir(self.0.path()).args(args);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(!printed.contains("panicked"), "{printed}");
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    /// `args` are parted by spaces.
    fn try_load(&self, args: &str) -> Result<String, String> {
        self.run(&["load"].into_iter().chain(args.split(' ')).collect::<Vec<_>>(), b"")
    }

    #[track_caller]
    fn load(&self, args: &str, says: &[&str]) {
        assert_says(&self.try_load(args).unwrap(), says);
    }

    #[track_caller]
    fn refuses(&self, args: &str, says: &[&str]) {
        assert_says(&self.try_load(args).unwrap_err(), says);
    }

    #[track_caller]
    fn fails(&self, sql: &str, says: &[&str]) {
        assert_says(&self.run(&["sql", "-c", sql], b"").unwrap_err(), says);
    }

    /// The result as lines of CSV, without the header.
    #[track_caller]
    fn sql(&self, sql: &str) -> Vec<String> {
        self.run(&["sql", "--csv", "-c", sql], b"")
            .unwrap()
            .lines()
            .skip(1)
            .map(Into::into)
            .collect()
    }
}

#[track_caller]
fn assert_says(printed: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(printed.contains(phrase), "no \"{phrase}\" in: {printed}");
    }
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn sql_prints_as_psql_does_and_stops_at_an_error() {
    let workdir = Workdir::new();
    let query = "SELECT * FROM (VALUES ('日本', 1), (E'a\\nb', 200), ('', NULL)) AS t (name, n)";
    let table =
        " name |  n\n------+-----\n 日本 |   1\n a   +| 200\n b    |\n      |\n(3 rows)\n\n";
    assert_eq!(workdir.run(&["sql"], query.as_bytes()).unwrap(), table);
    assert_eq!(
        workdir.run(&["sql", "--csv", "-c", query], b"").unwrap(),
        "name,n\n日本,1\n\"a\nb\",200\n\"\",\n"
    );

    workdir.write(
        "job.sql",
        "CREATE TABLE t (n int); INSERT INTO t VALUES (1); SELECT 1 / 0; INSERT INTO t VALUES (2)",
    );
    assert_says(
        &workdir.run(&["sql", "-f", "job.sql"], b"").unwrap_err(),
        &["INSERT 0 1", "division by zero"],
    );
    assert_eq!(workdir.sql("SELECT n FROM t"), ["1"]);
}
