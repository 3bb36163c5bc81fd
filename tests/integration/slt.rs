//! Runs every file under `slt/` through the wire, each on a new server: in three states of the cache,
//! and on a cluster.
//!
//! Values are compared as the text that was sent, with `NULL` and `(empty)` spelled out. An error
//! reads `SQLSTATE: message`. `SLT=part` picks the files whose path contains `part`, and
//! `SLT_UPDATE=1` makes the cold run write its answers into them.
//!
//! A file can say `onlyif` or `skipif` with `off`, `cold`, `warm` or `cluster`. After `control
//! substitution on`, it has the binary as `$SKEIN` and the server's store as `$STORE`.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType, Record, Runner, default_column_validator,
    default_normalizer, default_validator,
};
use tokio_postgres::{Client, SimpleQueryMessage};
use walkdir::WalkDir;

use crate::harness::{Server, connect};
use crate::hazards::Capped;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// No stored result is used.
    Off,
    /// Each query runs once.
    Cold,
    /// Each query runs again, to be answered whole, and then respelled, to be spliced from slices.
    Warm,
    /// As `Cold`, on a front end that sends all it can to three workers.
    Cluster,
}

#[tokio::test]
async fn off() {
    run_all(Mode::Off, "off").await;
}

#[tokio::test]
async fn cold() {
    run_all(Mode::Cold, "cold").await;
}

#[tokio::test]
async fn warm() {
    run_all(Mode::Warm, "warm").await;
}

#[tokio::test]
async fn cluster() {
    run_all(Mode::Cluster, "cluster").await;
}

async fn run_all(mode: Mode, label: &str) {
    let mut failures = Vec::new();
    for file in files() {
        failures.extend(run_file(&file, mode, label).await);
    }
    assert!(failures.is_empty(), "{}\n{} records failed", failures.join("\n"), failures.len());
}

fn files() -> Vec<PathBuf> {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let files: Vec<_> = (WalkDir::new("slt").sort_by_file_name().into_iter())
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "slt"))
        .filter(|path| path.to_string_lossy().contains(&wanted))
        .collect();
    assert!(!files.is_empty(), "no file under slt/ matches SLT={wanted}");
    files
}

/// Gives a report of each record that failed.
async fn run_file(file: &Path, mode: Mode, label: &str) -> Vec<String> {
    let (cluster, capped);
    let server: &Server = if mode == Mode::Cluster {
        cluster = Server::cluster::<3>();
        &cluster.0
    } else {
        capped = Capped::start();
        &capped
    };
    let mut config = server.config();
    match mode {
        Mode::Off => config.options("-c skein.result_cache=off"),
        Mode::Cluster => config.options("-c skein.distribute=always"),
        Mode::Cold | Mode::Warm => &mut config,
    };
    let mut runner = Runner::new(|| async { Ok(Database(connect(&config).await?)) });
    runner.add_label(label);
    runner.set_var("SKEIN".into(), env!("CARGO_BIN_EXE_skein").into());
    runner.set_var("STORE".into(), server.store().display().to_string());
    if std::env::var_os("SLT_UPDATE").is_some() {
        if mode == Mode::Cold {
            let (rows, columns) = (default_validator, default_column_validator);
            runner.update_test_file(file, " ", rows, default_normalizer, columns).await.unwrap();
        }
        return Vec::new();
    }
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(file).unwrap() {
        let repeats = if mode == Mode::Warm { repeats(&record) } else { Vec::new() };
        for record in [record].into_iter().chain(repeats) {
            if let Err(failure) = runner.run_async(record).await {
                failures.push(failure.display(false).to_string());
                break;
            }
        }
    }
    failures
}

/// A `query` record that only reads, as it is and with a comment after its first word.
fn repeats(record: &Record<DefaultColumnType>) -> Vec<Record<DefaultColumnType>> {
    let mut respelled = record.clone();
    if let Record::Query { sql, .. } = &mut respelled
        && let Some((verb, rest)) = sql.split_once(char::is_whitespace)
        && ["select", "with", "values"].contains(&verb.trim_matches('(').to_lowercase().as_str())
    {
        *sql = format!("{verb} /* again */ {rest}");
        return vec![record.clone(), respelled];
    }
    Vec::new()
}

struct Database(Client);

#[derive(Debug, thiserror::Error)]
#[error("{state}: {message}")]
struct Failure {
    state: String,
    message: String,
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(sent) => Self { state: sent.code().code().into(), message: sent.message().into() },
            None => panic!("the connection failed: {error:?}"),
        }
    }
}

#[async_trait]
impl AsyncDB for Database {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let (mut types, mut rows, mut count) = (None, Vec::new(), 0);
        for message in self.0.simple_query(sql).await? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    types = Some(vec![DefaultColumnType::Text; columns.len()]);
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|at| show(row.get(at))).collect());
                }
                SimpleQueryMessage::CommandComplete(affected) => count = affected,
                _ => {}
            }
        }
        Ok(types.map_or(DBOutput::StatementComplete(count), |types| DBOutput::Rows { types, rows }))
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "skein"
    }

    fn error_sql_state(error: &Failure) -> Option<String> {
        Some(error.state.clone())
    }
}

fn show(value: Option<&str>) -> String {
    match value {
        None => "NULL".into(),
        Some("") => "(empty)".into(),
        Some(text) => text.into(),
    }
}
