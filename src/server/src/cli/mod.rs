//! The command line: thin front ends on one engine. Every flag has a `SKEIN_*` variable.

mod daemon;
mod data;
mod demo;
mod load;
mod serve;
mod site;
mod sql;
mod store;
mod table;
mod worker;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use skein_base::error::Result;
use skein_base::memory::{BackgroundRuntime, Budget, Limits};

use data::StoreArgs;

/// An analytics database for web events and metric series, reached over the Postgres wire.
#[derive(Parser)]
#[command(name = "skein", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    limits: Limits,
}

#[derive(Subcommand)]
enum Command {
    /// Serves a throwaway store with a week of generated hits and metrics
    Demo(demo::Args),
    /// Serves a store over the Postgres wire
    Serve {
        #[command(flatten)]
        store: StoreArgs,
        #[command(flatten)]
        args: serve::Args,
        #[command(flatten)]
        workers: serve::Workers,
    },
    /// Reads a store for the servers that name it in --workers
    Worker(worker::Args),
    /// Loads files into a table, all or nothing
    Load(load::Args),
    /// Makes a site whose hits can be collected, and prints its script tag
    Site(site::Args),
    /// Runs SQL on a store, with no server
    Sql(sql::Args),
    /// Reads every file of a store, and names those that are damaged or missing
    Check(StoreArgs),
    /// Copies one snapshot of a store, which may be in use. Serving the copy restores it
    Backup(store::BackupArgs),
}

/// Runs the command that the process was given.
pub(crate) fn main() -> ExitCode {
    let Cli { command, limits } = Cli::parse();
    match Budget::start(limits).and_then(|memory| run(command, memory)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, memory: Arc<Budget>) -> Result<()> {
    let runtime = memory.runtime_builder("skein", || ()).build()?;
    let outcome = runtime.block_on(runtime.spawn(async move {
        match command {
            Command::Demo(args) => demo::run(args, memory).await,
            Command::Serve { store, args, workers } => {
                serve::run(store, args, workers, memory).await
            }
            Command::Worker(args) => worker::run(args, memory).await,
            Command::Load(args) => load::run(args, memory).await,
            Command::Site(args) => site::run(args, memory).await,
            Command::Sql(args) => sql::run(args, memory).await,
            Command::Check(store) => store::check(store).await,
            Command::Backup(args) => store::backup(args).await,
        }
    }));
    // A query that is stuck must not hold up the exit.
    drop(BackgroundRuntime::from(runtime));
    outcome?
}

/// Writes to standard output, and returns whether the pipe is still open: a reader such as `head`
/// may stop early, which is no error.
fn print(text: impl Display) -> Result<bool> {
    match write!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}
