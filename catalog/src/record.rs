//! The bytes of a log record or checkpoint: a seal, a header and the actions, a line of JSON each.
//!
//! ```text
//! {"format":2,"crc32":3735928559}
//! {"version":7,"id":"0198…","time":"2026-03-02T09:00:00Z","next_oid":16390}
//! {"remove_segment":{"table":"0198…","segment":"0198…"}}
//! ```
//!
//! The seal's checksum covers every byte after its line. The seal is all that later formats must
//! keep, so that this code can refuse them by name.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use object_store::ObjectStore;
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::action::Action;
use crate::checkpoint::MIN_LINES_PER_RECORD;
use crate::undo::Undo;
use crate::{Author, Commit, Error, HistoryWindow, Manifest, Result, Snapshot};

/// The format that this code writes, and the newest that it reads.
pub(crate) const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Seal {
    format: u32,
    #[serde(default)]
    crc32: u32,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    /// Makes every record's bytes unique, so that a writer can recognise its own.
    id: Uuid,
    time: DateTime<Utc>,
    next_oid: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    store: Option<Uuid>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    backup: bool,
    /// Format 1 has none, and no history reaches back past such a record.
    #[serde(default)]
    history: Option<HistoryWindow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    authors: Vec<Author>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    undo: Vec<Undo>,
}

/// What a record holds besides what its snapshot tells.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) actions: Vec<Action>,
    pub(crate) authors: Vec<Author>,
    pub(crate) undo: Vec<Undo>,
}

pub(crate) fn encode_checkpoint(snapshot: &Snapshot) -> Vec<u8> {
    encode(snapshot, Contents { actions: snapshot.actions(), ..Contents::default() })
}

/// The record that leads to `outcome`.
pub(crate) fn encode(outcome: &Snapshot, Contents { actions, authors, undo }: Contents) -> Vec<u8> {
    let header = Header {
        version: outcome.version,
        id: Uuid::new_v4(),
        time: outcome.time.unwrap_or_else(Utc::now),
        next_oid: outcome.next_oid,
        store: outcome.store_id,
        backup: outcome.is_backup,
        history: Some(outcome.history),
        authors,
        undo,
    };
    let mut body = Vec::new();
    write_line(&mut body, &header);
    actions.iter().for_each(|action| write_line(&mut body, action));

    let mut record = Vec::new();
    write_line(&mut record, &Seal { format: FORMAT, crc32: crc32fast::hash(&body) });
    record.append(&mut body);
    record
}

fn write_line(to: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *to, value).expect("stored types have only text and number keys");
    to.push(b'\n');
}

/// Replays onto `base` a record of `store` that should lead to `version`.
pub(crate) async fn replay(
    store: &Arc<dyn ObjectStore>,
    base: &Snapshot,
    version: u64,
    path: &Path,
    record: &[u8],
) -> Result<Snapshot> {
    let damaged = |reason: String| Error::damaged(path, reason);
    let (header, lines) = unseal(version, path, record)?;
    let mut actions = lines.map(parse).collect::<Result<Vec<Action>, _>>().map_err(damaged)?;
    if is_format_1(record) {
        actions.iter_mut().for_each(crate::format_1::migrate);
    }
    let mut removed = Vec::new();
    for action in &mut actions {
        match action {
            Action::AddManifest { manifest, .. } => {
                Arc::get_mut(manifest).expect("it was just parsed").store = Some(store.clone());
            }
            Action::RemoveManifest { table, day } if let Some(table) = base.table_by_id(*table) => {
                removed.extend(table.manifests(*day..=*day).cloned());
            }
            _ => {}
        }
    }
    Manifest::pin(removed).await?;

    let mut snapshot = base.clone();
    snapshot.version = version - 1;
    snapshot.log_lines += MIN_LINES_PER_RECORD.max(actions.len() as u64);
    for action in actions {
        let replayed = snapshot.replay(action);
        replayed.map_err(|_| damaged("it does not follow from the records before it".into()))?;
    }
    snapshot.version = version;
    snapshot.time = Some(header.time);
    snapshot.next_oid = header.next_oid;
    (snapshot.store_id, snapshot.is_backup) = (header.store, header.backup);
    match header.history {
        Some(history) => snapshot.history = history,
        None => snapshot.history.forget_before(version, header.time),
    }
    Ok(snapshot)
}

/// What the history needs of a record.
pub(crate) fn commit(version: u64, path: &Path, record: &[u8]) -> Result<Commit> {
    let (Header { time, authors, undo, .. }, _) = unseal(version, path, record)?;
    Ok(Commit { version, time, authors: authors.into(), undo })
}

/// Checks that the bytes are those that were written for `version`.
pub(crate) fn verify(version: u64, path: &Path, record: &[u8]) -> Result<()> {
    unseal(version, path, record).map(drop)
}

pub(crate) fn is_format_1(record: &[u8]) -> bool {
    let first = record.split(|byte| *byte == b'\n').next().unwrap_or_default();
    parse(first).is_ok_and(|seal: Seal| seal.format == 1)
}

/// The header, and the lines of the actions.
fn unseal<'a>(
    version: u64,
    path: &Path,
    record: &'a [u8],
) -> Result<(Header, impl Iterator<Item = &'a [u8]> + use<'a>)> {
    let damaged = |reason: String| Error::damaged(path, reason);
    let mut lines = record.split_inclusive(|byte| *byte == b'\n');
    let first = lines.next().ok_or_else(|| damaged("it is empty".into()))?;
    let seal: Seal = parse(first).map_err(damaged)?;
    if seal.format > FORMAT {
        return Err(Error::NewerFormat { path: path.clone(), found: seal.format });
    }
    if seal.format == 0 || seal.crc32 != crc32fast::hash(&record[first.len()..]) {
        return Err(damaged("its checksum does not match".into()));
    }
    let header: Header = parse(lines.next().unwrap_or_default()).map_err(damaged)?;
    if header.version != version {
        return Err(damaged(format!("it holds version {}", header.version)));
    }
    Ok((header, lines))
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    serde_json::from_slice(line).map_err(|error| error.to_string())
}
