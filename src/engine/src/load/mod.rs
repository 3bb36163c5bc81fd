//! Loads files into a table, all or nothing.
//!
//! ```text
//! sources ─identity─► what is new ─(files)─► columns ─convert─► rows ─loader─► commit
//! ```
//!
//! Nothing is visible before that commit, which also holds any new table or columns, the lookups,
//! and the record by which each source is known next time.

mod comparison;
mod convert;
mod digest;
mod follow;
mod hits;
mod identity;
mod loader;
mod options;
mod overlap;
mod page_views;
mod repeated_hits;
mod summary;
mod target;

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_catalog::{Change, Definition, Load, Name, Table};
use skein_files::content::TableContent;
use skein_files::find::{FileSource, Finder};
use skein_files::input::InputFile;
use skein_files::options::FileFormat;
use skein_files::pipeline::{PendingSource, ReadPlan};
use skein_files::read::Purpose;
use skein_files::values::{Constant, ConstantSource};
use tokio::task::spawn_blocking;

pub use follow::{Event, Follower};
pub use options::LoadOptions;
pub(crate) use summary::Summary;

use crate::session::Engine;
use identity::{LoadHistory, SourceIdentity};
use loader::Loader;

#[cfg(any(fuzzing, test))]
pub(crate) use overlap::assert_growth_is_known;

/// Loads the files under `paths` into the table `name`, in one commit. `progress` counts the bytes
/// of the files as they are stored.
pub async fn load(
    engine: &Arc<Engine>,
    name: Name,
    paths: Vec<PathBuf>,
    options: LoadOptions,
    progress: ProgressBar,
) -> Result<Summary> {
    let paths = InputFile::of_arguments(&paths)?;
    load_inputs(engine, name, paths, options, progress).await
}

async fn load_inputs(
    engine: &Arc<Engine>,
    name: Name,
    paths: Vec<InputFile>,
    options: LoadOptions,
    progress: ProgressBar,
) -> Result<Summary> {
    let snapshot = engine.catalog().snapshot().await?;
    // A built-in table that was dropped is made again, since the named queries read it.
    let (existing, restored) = match snapshot.table(&name) {
        Some(table) => (Some(Arc::clone(table)), None),
        None => {
            let builtin = engine.builtin_table(&name).await?.map(Arc::new);
            (builtin.clone().map(|def| Arc::new(Table::new(def))), builtin)
        }
    };
    let mut summary = Summary::default();
    summary.table = if name.schema == "public" { name.name.clone() } else { name.to_string() };
    let (LoadPlan { pending, identities, corrected, amended }, mut summary) = {
        let (existing, options) = (existing.clone(), options.clone());
        let find = move || {
            let plan = plan_load(existing.as_deref(), paths, &options, &mut summary)?;
            Ok::<_, Error>((plan, summary))
        };
        spawn_blocking(find).await??
    };
    if !pending.is_empty() || !corrected.is_empty() || !amended.is_empty() {
        let preconditions =
            existing.iter().flat_map(|table| load_preconditions(table, &pending)).collect();
        let inputs = ReadPlan {
            pending: pending.into(),
            options: Arc::new(options.reading.clone()),
            table: existing.map(|table| Arc::clone(&table.def)),
            purpose: Purpose::Load,
            progress,
        };
        let mut loader = Loader::begin(engine, &options, &mut summary).await?;
        loader
            .stage(restored.into_iter().map(Definition::Table).map(Change::Create).collect())
            .await?;
        loader.stage(preconditions).await?;
        let table = target::prepare(&mut loader, name, &inputs).await?;
        loader.remove_corrected(table.id, corrected).await?;
        let amend = |(old, load)| Change::RecordLoad { table: table.id, load, replaces: Some(old) };
        loader.stage(amended.into_iter().map(amend).collect()).await?;
        loader.add_rows(table, inputs, &identities).await?;
        identities.iter().try_for_each(SourceIdentity::check_unchanged)?;
        loader.commit().await?;
    }
    Ok(summary)
}

/// Preconditions that fail the commit if another load of the same files commits first, because
/// which lines are new was decided from the earlier loads.
fn load_preconditions(table: &Table, pending: &[PendingSource]) -> Vec<Change> {
    let counts = table.loads().counts_by(|load| load.source.as_str());
    let files = pending.iter().filter_map(|pending| match &pending.source {
        FileSource::File(input, _) if !input.is_copied() => Some(&*input.name),
        _ => None,
    });
    let require = |source: &str| {
        let count = counts.get(source).copied().unwrap_or(0);
        Change::RequireLoads { table: table.def.id, source: source.into(), count }
    };
    files.map(require).collect()
}

struct LoadPlan {
    /// The sources that have rows to load, and the identity of each.
    pending: Vec<PendingSource>,
    identities: Vec<SourceIdentity>,
    /// The earlier loads of files that have been corrected since, whose rows go.
    corrected: Vec<Arc<Load>>,
    /// The records of files that have moved or been overwritten, as they were and as they become.
    amended: Vec<(Arc<Load>, Arc<Load>)>,
}

fn plan_load(
    table: Option<&Table>,
    paths: Vec<InputFile>,
    options: &LoadOptions,
    summary: &mut Summary,
) -> Result<LoadPlan> {
    let content = TableContent::of(table.map(|table| &*table.def));
    let asked = options.reading.asked_format();
    let mut found = Finder::find(paths, asked, content)?;
    found.skipped.0.iter().for_each(|(file, why)| summary.skip_file(file, why));
    // Shorter logs and named deliveries go first: a log is recognised within a longer one, and an
    // unnamed delivery by its named copy.
    found.sources.sort_by_cached_key(|source| match source {
        FileSource::File(input, FileFormat::Log) => input.size(),
        FileSource::File(..) => 0,
        FileSource::Delivery(delivery) => delivery.period.is_none().into(),
    });

    let mut history = LoadHistory::of(table, options, summary);
    let (mut pending, mut identities, mut corrected) = (Vec::new(), Vec::new(), Vec::new());
    for source in found.sources.iter().filter(|_| options.replace) {
        corrected.extend(history.forget_corrected(source, &constants(source, content, options))?);
    }
    for mut source in found.sources {
        let constants = constants(&source, content, options);
        let Some((identity, extent)) = history.identify(&source, &constants)? else { continue };
        if let FileSource::Delivery(delivery) = &mut source {
            delivery.open(table.map(|table| &*table.def))?;
        }
        pending.push(PendingSource { source, constants, extent });
        identities.push(identity);
    }
    Ok(LoadPlan { pending, identities, corrected, amended: history.amended })
}

/// The values of `--set`, those of a file's partition folders and, for a series whose name is only
/// in its file's, that name.
fn constants(source: &FileSource, content: TableContent, options: &LoadOptions) -> Vec<Constant> {
    let given =
        |(column, value)| Constant { column, value: Some(value), source: ConstantSource::Option };
    let mut constants = options.set.iter().cloned().map(given).collect_vec();
    if let FileSource::File(input, format) = source {
        let is_named = constants.iter().any(|constant| constant.column == "metric");
        constants.extend(Constant::of_folders(input));
        if content == TableContent::Metrics && !is_named {
            constants.extend(Constant::of_file_name(input, *format));
        }
    }
    constants
}
