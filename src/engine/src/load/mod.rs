//! Loads files into a table, all or nothing.
//!
//! ```text
//! sources ─identity─► what is new ─(files)─► columns ─convert─► rows ─loader─► commit
//! ```
//!
//! Nothing is visible before that commit, which also holds any new table or columns, the lookups,
//! and the record by which each source is known next time.

mod content;
mod convert;
mod follow;
mod hits;
mod identity;
mod loader;
mod options;
mod overlap;
mod summary;
mod target;

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_catalog::{Change, Definition, Name, Table};
use skein_files::find::{FileSource, Finder};
use skein_files::options::FileFormat;
use skein_files::pipeline::{PendingSource, ReadPlan};
use skein_files::read::Purpose;
use skein_files::values::Constant;
use skein_files::{FileAccess, adobe};
use tokio::task::spawn_blocking;

pub use follow::{Event, Follower};
pub use options::LoadOptions;
pub(crate) use summary::Summary;

use crate::session::Engine;
use content::TableContent;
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
    let (pending, identities, mut summary) = {
        let (existing, options) = (existing.clone(), options.clone());
        let find = move || {
            let (pending, identities) =
                find_pending(existing.as_deref(), &paths, &options, &mut summary)?;
            Ok::<_, Error>((pending, identities, summary))
        };
        spawn_blocking(find).await??
    };
    if !pending.is_empty() {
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

/// Finds the sources under `paths` that have rows to load, and the identity of each.
fn find_pending(
    table: Option<&Table>,
    paths: &[PathBuf],
    options: &LoadOptions,
    summary: &mut Summary,
) -> Result<(Vec<PendingSource>, Vec<SourceIdentity>)> {
    let content = TableContent::of(table.map(|table| &*table.def));
    let asked = options.reading.asked_format();
    let mut found = Finder::find(paths, asked, content.default_format(), &FileAccess::Anywhere)?;
    found.skipped.0.iter().for_each(|(file, why)| summary.skip_file(file, why));
    // Shorter logs and named deliveries go first: a log is recognised within a longer one, and an
    // unnamed delivery by its named copy.
    found.sources.sort_by_cached_key(|source| match source {
        FileSource::File(input, FileFormat::Log) => input.size(),
        FileSource::File(..) => 0,
        FileSource::Delivery(delivery) => delivery.period.is_none().into(),
    });

    let mut history = LoadHistory::of(table, options, summary);
    let (mut pending, mut identities) = (Vec::new(), Vec::new());
    for mut source in found.sources {
        let is_metrics = content == TableContent::Metrics;
        let [constants, former] =
            [is_metrics, !is_metrics].map(|is| constants(&source, is, options));
        let former = Some(former).filter(|former| former.len() != constants.len());
        let found = history.identify(&source, &constants, former.as_deref())?;
        let Some((identity, extent)) = found else { continue };
        if let FileSource::Delivery(delivery) = &mut source {
            delivery.open(table.map(|table| &*table.def))?;
        }
        pending.push(PendingSource { source, constants, extent });
        identities.push(identity);
    }
    if pending.iter().any(|pending| matches!(pending.source, FileSource::Delivery(_))) {
        let warnings: Vec<_> = adobe::overlaps(&history.keys()).collect();
        warnings.into_iter().for_each(|warning| summary.note(warning));
    }
    Ok((pending, identities))
}

/// The values of `--set` and, for a series whose name is only in its file's, that name.
fn constants(source: &FileSource, is_metrics: bool, options: &LoadOptions) -> Vec<Constant> {
    let given = options.set.iter().cloned();
    let mut constants: Vec<_> =
        given.map(|(column, value)| Constant { column, value, overrides: true }).collect();
    if let FileSource::File(input, FileFormat::Csv | FileFormat::Tsv) = source
        && is_metrics
        && !constants.iter().any(|constant| constant.column == "metric")
        && let Some(value) = input.stem()
    {
        constants.push(Constant { column: "metric".into(), value, overrides: false });
    }
    constants
}
