//! Reads one version of an object by ranges, so that memory does not grow with its size.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};
use skein_base::error::{Result, error};

use super::client::Request;
use crate::metadata::FileStamp;

/// Many reads want only a file's beginning, so requests start small and grow.
const FIRST_REQUEST_BYTES: u64 = 128 << 10;
const MAX_REQUEST_BYTES: u64 = 8 << 20;
/// A gap that is cheaper to download than to skip with another request.
const MAX_GAP_BYTES: u64 = 512 << 10;
const CONCURRENT_REQUESTS: usize = 4;

pub(crate) struct Object {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    pub(super) stamp: FileStamp,
}

/// A range that has been asked for. It comes as `None` if the object has changed.
pub(super) struct Download(Request<Option<Bytes>>);

impl Download {
    pub(super) fn wait(self) -> Result<Bytes> {
        self.0
            .wait()?
            .ok_or_else(|| error!(SerializationFailure, "changed while it was being read"))
    }
}

impl Object {
    pub(super) fn download(&self, range: Range<u64>) -> Result<Download> {
        let (store, path, listed) = (Arc::clone(&self.store), self.path.clone(), self.stamp);
        let request = Request::start(async move {
            // Stores refuse any range of an empty object.
            let asked = (listed.length > 0).then(|| range.clone());
            let found = store.get_opts(&path, GetOptions::new().with_range(asked)).await?;
            // A listing and a header give the time with different precision.
            if (FileStamp { modified: listed.modified, ..(&found.meta).into() }) != listed {
                return Ok(None);
            }
            let bytes = found.bytes().await?;
            Ok(Some(bytes).filter(|bytes| bytes.len() as u64 == range.end - range.start))
        });
        request.map(Download)
    }

    /// A sparse temporary file of the object's length, which has its bytes in `ranges`.
    pub(crate) fn sparse_copy(&self, ranges: Vec<Range<u64>>) -> Result<File> {
        let copy = tempfile::tempfile()?;
        copy.set_len(self.stamp.length)?;
        let sorted = ranges.into_iter().sorted_by_key(|range| range.start);
        let merged = sorted.coalesce(|a, b| match b.start <= a.end.saturating_add(MAX_GAP_BYTES) {
            true => Ok(a.start..a.end.max(b.end)),
            false => Err((a, b)),
        });
        let pieces = merged.flat_map(|range| {
            let end = range.end.min(self.stamp.length);
            let starts = (range.start..end).step_by(MAX_REQUEST_BYTES as usize);
            starts.map(move |start| start..end.min(start + MAX_REQUEST_BYTES))
        });
        for group in pieces.collect_vec().chunks(CONCURRENT_REQUESTS) {
            let downloads: Vec<_> = group.iter().map(|r| self.download(r.clone())).try_collect()?;
            for (range, download) in group.iter().zip(downloads) {
                copy.write_all_at(&download.wait()?, range.start)?;
            }
        }
        Ok(copy)
    }
}

pub(crate) struct ObjectReader {
    object: Object,
    position: u64,
    /// The bytes that were downloaded last, and their offset.
    buffer: Bytes,
    start: u64,
    /// The bytes after the buffer, once the object is being read straight through.
    next: Option<Download>,
}

impl ObjectReader {
    pub(crate) fn new(object: Object) -> Self {
        Self { object, position: 0, buffer: Bytes::new(), start: 0, next: None }
    }

    fn buffered(&self) -> Range<u64> {
        self.start..self.start + self.buffer.len() as u64
    }

    fn fill(&mut self) -> Result<()> {
        let is_sequential = self.position == self.buffered().end;
        let grown = if is_sequential { self.buffer.len() as u64 * 8 } else { 0 };
        let (bytes, length) = (grown.clamp(FIRST_REQUEST_BYTES, MAX_REQUEST_BYTES), self.length());
        let download = match self.next.take().filter(|_| is_sequential) {
            Some(next) => next,
            None => self.object.download(self.position..length.min(self.position + bytes))?,
        };
        (self.buffer, self.start) = (download.wait()?, self.position);
        let end = self.buffered().end;
        if bytes == MAX_REQUEST_BYTES && end < length {
            self.next = Some(self.object.download(end..length.min(end + bytes))?);
        }
        Ok(())
    }

    fn length(&self) -> u64 {
        self.object.stamp.length
    }
}

impl Read for ObjectReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.length() {
            return Ok(0);
        } else if !self.buffered().contains(&self.position) {
            self.fill().map_err(io::Error::other)?;
        }
        let count = (&self.buffer[(self.position - self.start) as usize..]).read(into)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for ObjectReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.length().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
