//! Loads files into a table, all or nothing.
//!
//! ```text
//! paths ─find─► sources ─identity─► new sources ─read─► columns ─shape─► rows ─stage─► commit
//! ```
//!
//! Nothing is visible before that commit, which also holds any new table or columns, the lookups, and
//! the record by which each source is known next time.

mod adobe;
mod find;
mod identity;
mod input;
mod options;
mod pipeline;
mod read;
mod shape;
mod stage;
mod summary;
mod target;

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use skein_catalog::{Change, Definition, Name, Table};
use tokio::task::spawn_blocking;

pub(crate) use options::Options;
pub(crate) use summary::Summary;

use crate::error::Result;
use crate::session::Engine;
use find::{Finder, Source};
use identity::{History, Identity};
use options::Format;
use pipeline::Inputs;
use shape::Constant;
use stage::Stage;

/// A source that is to be loaded.
struct Pending {
    source: Source,
    constants: Vec<Constant>,
    identity: Identity,
}

/// `progress` counts the bytes of the files as they are stored.
pub(crate) async fn load(
    engine: &Arc<Engine>,
    name: Name,
    paths: Vec<PathBuf>,
    options: Options,
    progress: ProgressBar,
) -> Result<Summary> {
    let snapshot = engine.catalog().snapshot().await?;
    // A shipped table that was dropped comes back as shipped, since the named queries read it.
    let (existing, restored) = match snapshot.table(&name) {
        Some(table) => (Some(Arc::clone(table)), None),
        None => {
            let shipped = engine.shipped_table(&name).await?.map(Arc::new);
            (shipped.clone().map(|def| Arc::new(Table::new(def))), shipped)
        }
    };
    let options = Arc::new(options);
    let (pending, mut summary) = {
        let (name, existing, options) = (name.clone(), existing.clone(), Arc::clone(&options));
        spawn_blocking(move || pending(&name, existing.as_deref(), &paths, &options)).await??
    };
    if !pending.is_empty() {
        let table = existing.map(|table| Arc::clone(&table.def));
        let inputs = Inputs { pending: pending.into(), options, table, progress };
        let mut stage = Stage::new(engine, &snapshot, &mut summary);
        stage.add(restored.into_iter().map(Definition::Table).map(Change::Create).collect())?;
        let table = target::prepare(&mut stage, name, &inputs).await?;
        stage.add_rows(table, inputs).await?;
        stage.commit().await?;
    }
    Ok(summary)
}

fn pending(
    name: &Name,
    table: Option<&Table>,
    paths: &[PathBuf],
    options: &Options,
) -> Result<(Vec<Pending>, Summary)> {
    let mut summary = Summary::default();
    summary.table = if name.schema == "public" { name.name.clone() } else { name.to_string() };
    let format = options.format.or(options.log_format.as_ref().map(|_| Format::Log));
    let found = Finder::find(paths, format, &name.name)?;
    found.skipped.0.iter().for_each(|(file, why)| summary.skip_file(file, why));

    let mut history = History::of(table);
    let mut pending: Vec<Pending> = Vec::new();
    for mut source in found.sources {
        let constants = constants(&source, name, options);
        let mut identity = history.identify(&source, &constants)?;
        let is_twice = pending.iter().any(|other| other.identity.record.key == identity.record.key);
        if identity.is_loaded() && (is_twice || !options.force) {
            summary.already_loaded += 1;
            continue;
        }
        let is_log = matches!(source, Source::File(_, Format::Log));
        if identity.extent.start > 0 && !is_log && !options.force {
            let name = source.name();
            summary.note(format!(
                "{name} begins with a file loaded earlier, whose rows it brings again"
            ));
        }
        if options.force || !is_log {
            identity.extent.start = 0;
        }
        if let Source::Delivery(delivery) = &mut source {
            delivery.open(table.map(|table| &*table.def))?;
        }
        pending.push(Pending { source, constants, identity });
    }
    if pending.iter().any(|pending| matches!(pending.source, Source::Delivery(_))) {
        adobe::overlaps(&history.keys()).for_each(|warning| summary.note(warning));
    }
    Ok((pending, summary))
}

/// The values of `--set` and, for a series whose name is only in its file's, that name.
fn constants(source: &Source, table: &Name, options: &Options) -> Vec<Constant> {
    let given = options.set.iter().cloned();
    let mut constants: Vec<_> =
        given.map(|(column, value)| Constant { column, value, overrides: true }).collect();
    if let Source::File(input, Format::Csv | Format::Tsv) = source
        && table.name == "metrics"
        && !constants.iter().any(|constant| constant.column == "metric")
        && let Some(value) = input.stem()
    {
        constants.push(Constant { column: "metric".into(), value, overrides: false });
    }
    constants
}
