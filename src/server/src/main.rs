//! The `skein` binary: the command line, the Postgres wire and HTTP, each a thin layer on one engine.
//!
//! `docs/architecture.md` follows a query and a write from here down to Parquet.

mod cli;
mod http;
mod listener;
mod wire;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::main()
}
