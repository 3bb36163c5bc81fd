//! Disk space that is set aside, so that a full disk can still be given room.
//!
//! Deleting rows takes a record, and often a segment written again. The reserve is a few files
//! of zeros, which such a write removes one by one until it fits. Any other write is
//! refused unless the reserve is whole, and so cannot take the space that was released.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use crate::permissions::Permissions;

const FOLDER: &str = "reserve";
const PIECES: u64 = 16;

/// While a disk has this much free, only room for records is set aside.
const AMPLE_BYTES: u64 = 4 << 30;
const RECORD_BYTES: u64 = 1 << 20;
/// On any other disk, this much is set aside besides room for the largest file.
const BASE_BYTES: u64 = 4 << 20;
/// A disk that cannot take a file of this size counts as full.
const MIN_FREE_BYTES: u64 = 64 << 10;

/// A put option: how much of the reserve the write may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Priority {
    /// None of it, and if the write finds no room, the disk does not count as full for that.
    Optional,
    /// None of it.
    #[default]
    Normal,
    /// Most of it, for a file that lets a larger one be deleted.
    Replacement,
    /// All of it, for the small files without which nothing can be deleted.
    Essential,
}

#[derive(Debug)]
pub(crate) struct Reserve {
    root: PathBuf,
    permissions: Permissions,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The size of the largest file that may have to be written again.
    largest: u64,
    /// The size of the largest write that has found no room since there last was enough.
    refused: Option<u64>,
}

/// The bytes of a disk.
#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total: u64,
    pub free: u64,
}

impl DiskSpace {
    /// That of the disk with this folder, if its file system tells.
    pub(crate) fn of(folder: &Path) -> Option<Self> {
        let disk = statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Some(Self { total: bytes(disk.f_blocks), free: bytes(disk.f_bavail) })
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Reserve {
    pub(crate) fn new(root: PathBuf, permissions: Permissions) -> Self {
        Self { root, permissions, state: Mutex::default() }
    }

    /// Notes that the store has a file of this size.
    pub(crate) fn cover(&self, bytes: u64) {
        let mut state = self.state.lock();
        state.largest = state.largest.max(bytes);
    }

    /// Runs a write of `bytes`, which must leave nothing behind if it fails.
    pub(crate) fn admit<T>(
        &self,
        bytes: u64,
        priority: Priority,
        write: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        let filled = self.fill(&self.state.lock());
        let mut outcome = match filled {
            Err(error) if is_out_of_space(&error) && priority <= Priority::Normal => Err(error),
            _ => write(),
        };
        let is_refused = |outcome: &io::Result<T>| outcome.as_ref().is_err_and(is_out_of_space);
        // The lock keeps other writes from filling the reserve again with what is released.
        let mut state = self.state.lock();
        if is_refused(&outcome) && priority > Priority::Optional {
            state.refused = state.refused.max(Some(bytes));
        }
        // There are more rounds than pieces, since another process may take what is released.
        for _ in 0..4 * PIECES {
            if is_refused(&outcome) && self.release(priority) {
                outcome = write();
            }
        }
        if outcome.is_ok() && bytes > state.largest {
            state.largest = bytes;
            self.fill(&state).ok();
        }
        outcome
    }

    /// Whether ordinary writes would be refused. `scratch` is a free name for a trial file.
    pub(crate) fn is_disk_full(&self, scratch: &Path) -> bool {
        let mut state = self.state.lock();
        let mut outcome = self.fill(&state);
        if state.refused.is_some() || self.space().1 < AMPLE_BYTES {
            // A write that could never fit must not keep an emptied disk from counting as free.
            let refused = state.refused.unwrap_or(0).min(self.space().0 / 4);
            outcome = outcome.and_then(|()| self.allocate(scratch, refused.max(MIN_FREE_BYTES)));
            fs::remove_file(scratch).ok();
        }
        let is_full = outcome.as_ref().is_err_and(is_out_of_space);
        state.refused = state.refused.filter(|_| is_full);
        is_full
    }

    /// Pieces are filled upwards and released downwards, so the last one stands for all.
    fn fill(&self, state: &State) -> io::Result<()> {
        let bytes = self.wanted_bytes(state) / PIECES;
        if fs::metadata(self.piece(PIECES - 1)).is_ok_and(|last| last.len() >= bytes) {
            return Ok(());
        }
        self.permissions.create_folder(&self.root.join(FOLDER))?;
        (0..PIECES).try_for_each(|number| self.allocate(&self.piece(number), bytes))
    }

    /// Removes one piece, unless there is none left that a write of this priority may use.
    fn release(&self, priority: Priority) -> bool {
        let kept = match priority {
            Priority::Optional | Priority::Normal => PIECES,
            Priority::Replacement => PIECES / 4,
            Priority::Essential => 0,
        };
        (kept..PIECES).rev().any(|number| fs::remove_file(self.piece(number)).is_ok())
    }

    fn wanted_bytes(&self, state: &State) -> u64 {
        match self.space() {
            (_, AMPLE_BYTES..) => RECORD_BYTES,
            (total, _) => (BASE_BYTES + state.largest / 2 * 3).min(total / 4),
        }
    }

    /// The disk's size and its free bytes. A file system that does not tell counts as ample.
    fn space(&self) -> (u64, u64) {
        DiskSpace::of(&self.root).map_or((u64::MAX, u64::MAX), |disk| (disk.total, disk.free))
    }

    fn piece(&self, number: u64) -> PathBuf {
        self.root.join(format!("{FOLDER}/{number:02}.ballast"))
    }

    /// Makes a file take at least `bytes` of the disk.
    fn allocate(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let file = self.permissions.open_or_create(path)?;
        match fallocate(&file, FallocateFlags::empty(), 0, bytes) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => write_zeros(file, bytes),
            outcome => Ok(outcome?),
        }
    }
}

fn write_zeros(mut file: File, length: u64) -> io::Result<()> {
    let missing = length.saturating_sub(file.seek(SeekFrom::End(0))?);
    io::copy(&mut io::repeat(0).take(missing), &mut file).map(drop)
}
