//! `skein load`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use skein_base::error::Result;
use skein_base::memory::Budget;
use skein_catalog::Name;
use skein_engine::load::{self, Event, Follower, LoadOptions};
use skein_engine::session::Engine;
use tokio::signal::unix::{SignalKind, signal};

use super::StoreArgs;

/// Long enough that a server on the same store does the upkeep first.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// hits, metrics, access_log or any other table. A missing one is created from the files
    #[arg(value_parser = table_name)]
    table: Name,

    /// Files, folders, archives or their URLs, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Keeps running, and loads each file that arrives in these folders once
    #[arg(long, env = "SKEIN_FOLLOW", conflicts_with = "force")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    follow: bool,

    /// With --follow, how long a file must stay unchanged before it is loaded
    #[arg(long, env = "SKEIN_SETTLE", value_name = "SECONDS", default_value = "2")]
    #[arg(value_parser = super::serve::seconds)]
    settle: Duration,

    #[command(flatten)]
    options: LoadOptions,
}

pub(super) async fn run(args: Args, memory: Arc<Budget>) -> Result<()> {
    let engine = args.store.open(memory).await?;
    if args.follow {
        let outcome = follow(&engine, args).await;
        engine.close().await;
        return outcome;
    }
    let progress = progress_bar();
    let loaded = load::load(&engine, args.table, args.paths, args.options, progress.clone()).await;
    progress.finish_and_clear();
    engine.close().await;
    let summary = loaded?;
    summary.warnings().for_each(|warning| eprintln!("{warning}"));
    super::print(format_args!("{summary}\n")).map(drop)
}

/// Runs until SIGINT or SIGTERM. A load that is under way then is left for the next start.
async fn follow(engine: &Arc<Engine>, args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let Args { table, paths, options, settle, .. } = args;
    let follower = Follower::new(Arc::clone(engine), table, &paths, options, settle)?;
    let _upkeep = engine.start_upkeep(UPKEEP_INTERVAL);
    tokio::select! {
        () = follower.run(report) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

/// Prints a follower's event. Write errors are ignored, so that loading goes on if nobody reads the
/// output.
fn report(event: Event) {
    let warn = |warning: String| _ = writeln!(io::stderr(), "{warning}");
    match event {
        Event::Loaded { files, summary } => {
            summary.warnings().for_each(warn);
            let more = match files.len() - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            super::print(format_args!("{}{more}: {summary}\n", files[0].display())).ok();
        }
        Event::Skipped { file } => warn(format!("skipped {file}: another format; see --format")),
        Event::Failed(error) => warn(format!("error: {error}")),
    }
}

/// A progress bar that is drawn only on a terminal.
fn progress_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_bar} {bytes} of {total_bytes}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// As in SQL, a name is folded to lower case unless it is quoted.
fn table_name(text: &str) -> Result<Name, &'static str> {
    let identifier =
        |part: &str| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) if !quoted.is_empty() => Ok(quoted.to_owned()),
            _ if !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                Ok(part.to_lowercase())
            }
            _ => Err("not a table's name; the table comes first, as in: skein load hits PATH"),
        };
    let (schema, name) = text.split_once('.').unwrap_or(("public", text));
    Ok(Name::new(identifier(schema)?, identifier(name)?))
}
