//! Packs: the history of many versions in one file, at a few bytes a commit.
//!
//! `history/<first>-<last>.json.zst` holds what the headers of those records did. Upkeep adds to the
//! newest pack and cuts the oldest by writing new ones. Several processes may do so at once: a pack
//! is deleted only if a single other one has all of it that is still kept, and ends or begins later.

use std::collections::HashMap;
use std::io::Write;
use std::pin::pin;
use std::sync::Arc;

use chrono::DateTime;
use futures::TryStreamExt;
use itertools::izip;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::files::Files;
use crate::undo::Undo;
use crate::{Author, Catalog, Commit, Error, Priority, Result};

const FOLDER: &str = "history";

/// A pack is written again whenever it grows, so it ends at this many commits or undo entries.
const MAX_COMMITS: usize = 50_000;
const MAX_UNDO_ENTRIES: usize = 5_000;

/// In this order, a pack that can stand in for another is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pack {
    last: u64,
    first: u64,
}

/// The commits by column, which compresses several times better than by row.
#[derive(Default, Serialize, Deserialize)]
struct Columns {
    /// Each time in microseconds after the one before, and the first after 1970.
    gaps: Vec<i64>,
    /// For each commit, a position in `distinct_authors`.
    authors: Vec<usize>,
    distinct_authors: Vec<Arc<[Author]>>,
    /// The commits that have undo entries, by version.
    undo: Vec<(u64, Vec<Undo>)>,
}

impl Pack {
    fn path(self) -> Path {
        format!("{FOLDER}/{:020}-{:020}.json.zst", self.first, self.last).into()
    }

    pub(crate) async fn list(files: &Files) -> Result<Vec<Self>> {
        let of_file = |path: &Path| {
            let (first, last) = path.filename()?.strip_suffix(".json.zst")?.split_once('-')?;
            let pack = Self { first: first.parse().ok()?, last: last.parse().ok()? };
            (pack.path() == *path).then_some(pack)
        };
        let paths = files.paths_after(FOLDER, FOLDER.into()).await?;
        let mut packs: Vec<_> = paths.iter().filter_map(of_file).collect();
        packs.sort_unstable();
        Ok(packs)
    }

    /// Of the packs that hold this version, the one that reaches furthest.
    pub(crate) fn holding(packs: &[Self], version: u64) -> Option<Self> {
        packs.iter().copied().filter(|pack| (pack.first..=pack.last).contains(&version)).max()
    }

    /// `None` if the file is gone.
    pub(crate) async fn read(self, files: &Files) -> Result<Option<Vec<Commit>>> {
        let Some(bytes) = files.read(&self.path()).await? else { return Ok(None) };
        let decoded = spawn_blocking(move || self.decode(&bytes)).await;
        let decoded = decoded.map_err(object_store::Error::from)?;
        decoded.map(Some).ok_or_else(|| Error::damaged(&self.path(), "it is cut short or altered"))
    }

    fn decode(self, bytes: &[u8]) -> Option<Vec<Commit>> {
        let columns: Columns = serde_json::from_slice(&zstd::decode_all(bytes).ok()?).ok()?;
        let (mut undo, mut micros) = (HashMap::<_, _>::from_iter(columns.undo), 0_i64);
        let rows = izip!(self.first..=self.last, columns.gaps, columns.authors);
        let commits = rows.map(|(version, gap, authors)| {
            micros = micros.checked_add(gap)?;
            Some(Commit {
                version,
                time: DateTime::from_timestamp_micros(micros)?,
                authors: columns.distinct_authors.get(authors)?.clone(),
                undo: undo.remove(&version).unwrap_or_default(),
            })
        });
        let commits: Vec<_> = commits.collect::<Option<_>>()?;
        (commits.last()?.version == self.last).then_some(commits)
    }

    async fn write(self, files: &Files, commits: Vec<Commit>) -> Result<()> {
        let bytes = spawn_blocking(|| encode(commits).expect("memory takes any bytes")).await;
        let bytes = bytes.map_err(object_store::Error::from)?;
        files.put(&self.path(), bytes, Priority::Replacement).await
    }
}

fn encode(commits: Vec<Commit>) -> std::io::Result<Vec<u8>> {
    let (mut columns, mut positions, mut before) = (Columns::default(), HashMap::new(), 0);
    for Commit { version, time, authors, undo } in commits {
        columns.gaps.push(time.timestamp_micros() - before);
        before = time.timestamp_micros();
        columns.authors.push(*positions.entry(authors).or_insert_with_key(|authors| {
            columns.distinct_authors.push(authors.clone());
            columns.distinct_authors.len() - 1
        }));
        columns.undo.extend((!undo.is_empty()).then_some((version, undo)));
    }
    let mut compressor = zstd::Encoder::new(Vec::new(), 0)?;
    compressor.include_checksum(true)?;
    compressor.write_all(&serde_json::to_vec(&columns)?)?;
    compressor.finish()
}

impl Catalog {
    /// Packs the history up to version `last`, and deletes what is no longer kept of it. A later
    /// record must exist, or a power cut could take one whose commit is in a pack.
    pub(crate) async fn pack_history(&self, last: u64) -> Result<()> {
        let (latest, files) = (self.snapshot().await?, self.files());
        let (oldest, mut packs) = (latest.history.oldest, Pack::list(files).await?);
        let (mut packed, mut newest) = (oldest, None);
        while let Some(pack) = Pack::holding(&packs, packed + 1) {
            (packed, newest) = (pack.last, Some(pack));
        }
        if packed < last {
            let after = newest.map_or(oldest, |pack| oldest.max(pack.first - 1));
            packs.extend(self.write_packs(after, last, &packs).await?);
        }
        if let Some(cut) = Pack::holding(&packs, oldest + 1).filter(|pack| pack.first <= oldest) {
            packs.extend(self.write_packs(oldest, cut.last, &packs).await?);
        }
        let is_needless = |pack: &&Pack| {
            let first_kept = pack.first.max(oldest + 1);
            pack.last <= oldest
                || packs.iter().any(|other| other > *pack && other.first <= first_kept)
        };
        files.delete(packs.iter().filter(is_needless).map(|pack| pack.path()).collect()).await
    }

    /// Writes the commits after `after` and up to `last` into packs, unless those are `known`.
    async fn write_packs(&self, after: u64, last: u64, known: &[Pack]) -> Result<Vec<Pack>> {
        let (mut written, mut pending, mut entries) = (Vec::new(), Vec::<Commit>::new(), 0);
        let mut batches = pin!(self.commits(after, last));
        while let Some(commits) = batches.try_next().await? {
            for commit in commits {
                let version = commit.version;
                entries += pending.push_mut(commit).undo.len();
                if pending.len() == MAX_COMMITS || entries >= MAX_UNDO_ENTRIES || version == last {
                    let pack = Pack { first: pending[0].version, last: version };
                    let full = std::mem::take(&mut pending);
                    entries = 0;
                    if !known.contains(&pack) {
                        written.push_mut(pack).write(self.files(), full).await?;
                    }
                }
            }
        }
        Ok(written)
    }
}
