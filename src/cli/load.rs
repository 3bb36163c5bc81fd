//! `skein load`.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use skein_catalog::Name;

use super::StoreArgs;
use crate::error::Result;
use crate::load::{self, Options};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// hits, metrics, access_log or any other table. A missing one is created from the files
    #[arg(value_parser = table_name)]
    table: Name,

    /// Files, folders or archives, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    options: Options,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let engine = args.store.open().await?;
    let progress = progress_bar();
    let loaded = load::load(&engine, args.table, args.paths, args.options, progress.clone()).await;
    progress.finish_and_clear();
    engine.close().await;
    let summary = loaded?;
    summary.warnings().for_each(|warning| eprintln!("{warning}"));
    super::print(format_args!("{summary}\n")).map(drop)
}

/// Drawn only on a terminal.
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
