//! Spill space: one file without a name, allocated in blocks.
//!
//! Any number of spill files together cost one descriptor, and not even `kill -9` leaves anything
//! behind. The file is closed, and its space returned, whenever no block is in use.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use parking_lot::Mutex;

use crate::error::{Error, Result, SqlState, bail};

const BLOCK_BYTES: u64 = 256 << 10;

pub(super) struct SpillSpace {
    directory: PathBuf,
    limit: ByteSize,
    blocks: Mutex<BlockAllocator>,
}

#[derive(Default)]
struct BlockAllocator {
    file: Option<Arc<File>>,
    /// Where the file ends.
    end: u64,
    /// The offsets of the blocks that have been given back.
    free: Vec<u64>,
}

#[derive(Clone)]
struct Block {
    file: Arc<File>,
    offset: u64,
}

pub(super) fn create_in(directory: &Path) -> Result<File> {
    tempfile::tempfile_in(directory).map_err(spill_error)
}

fn spill_error(cause: io::Error) -> Error {
    let is_full = cause.kind() == io::ErrorKind::StorageFull;
    let state = if is_full { SqlState::DiskFull } else { SqlState::IoError };
    Error::new(state, format!("cannot spill to disk (--spill-dir): {}", cause.kind()))
        .caused_by(cause)
}

impl SpillSpace {
    pub(super) fn new(directory: PathBuf, limit: ByteSize) -> Self {
        Self { directory, limit, blocks: Mutex::default() }
    }

    pub(super) fn used(&self) -> u64 {
        self.blocks.lock().used()
    }

    fn allocate(&self) -> Result<Block> {
        let mut blocks = self.blocks.lock();
        if blocks.free.is_empty() && blocks.end + BLOCK_BYTES > self.limit.0 {
            let limit = self.limit.display().si();
            bail!(DiskFull, "out of spill space: the limit is {limit} (--spill-limit)");
        }
        let file = match &blocks.file {
            Some(file) => file.clone(),
            None => blocks.file.insert(Arc::new(create_in(&self.directory)?)).clone(),
        };
        let offset = blocks.free.pop().unwrap_or(blocks.end);
        blocks.end = blocks.end.max(offset + BLOCK_BYTES);
        Ok(Block { file, offset })
    }

    fn release(&self, released: &[Block]) {
        let mut blocks = self.blocks.lock();
        blocks.free.extend(released.iter().rev().map(|block| block.offset));
        if blocks.used() == 0 {
            *blocks = BlockAllocator::default();
        }
    }
}

impl BlockAllocator {
    fn used(&self) -> u64 {
        self.end - self.free.len() as u64 * BLOCK_BYTES
    }
}

pub(super) struct SpillFileFactory(pub(super) Arc<SpillSpace>);

impl TempFileFactory for SpillFileFactory {
    fn create_temp_file(&self, _: &str) -> PlanResult<Arc<dyn SpillFile>> {
        let file = VirtualFileState { space: self.0.clone(), written: Mutex::default() };
        Ok(Arc::new(VirtualFile(Arc::new(file))))
    }
}

/// One of DataFusion's spill files: a list of blocks of the shared file. It may be read while it is
/// still being written.
struct VirtualFile(Arc<VirtualFileState>);

struct VirtualFileState {
    space: Arc<SpillSpace>,
    written: Mutex<WrittenBlocks>,
}

#[derive(Default)]
struct WrittenBlocks {
    blocks: Vec<Block>,
    len: u64,
}

impl VirtualFileState {
    /// Appends as much as fits in the last block.
    fn append(&self, bytes: &[u8]) -> Result<usize> {
        let mut written = self.written.lock();
        let (index, within) = ((written.len / BLOCK_BYTES) as usize, written.len % BLOCK_BYTES);
        if index == written.blocks.len() {
            written.blocks.push(self.space.allocate()?);
        }
        let (block, len) =
            (&written.blocks[index], bytes.len().min((BLOCK_BYTES - within) as usize));
        block.file.write_all_at(&bytes[..len], block.offset + within).map_err(spill_error)?;
        written.len += len as u64;
        Ok(len)
    }

    /// Reads from `position` to the end of its block.
    fn read(&self, position: u64) -> Result<Option<Bytes>> {
        let (written, within) = (self.written.lock(), position % BLOCK_BYTES);
        let len @ 1.. = (written.len - position).min(BLOCK_BYTES - within) else { return Ok(None) };
        let block = written.blocks[(position / BLOCK_BYTES) as usize].clone();
        drop(written);
        let mut bytes = vec![0; len as usize];
        block.file.read_exact_at(&mut bytes, block.offset + within).map_err(spill_error)?;
        Ok(Some(bytes.into()))
    }
}

impl Drop for VirtualFileState {
    fn drop(&mut self) {
        self.space.release(&self.written.get_mut().blocks);
    }
}

impl SpillFile for VirtualFile {
    fn size(&self) -> Option<u64> {
        Some(self.0.written.lock().len)
    }

    fn read_stream(&self) -> PlanResult<Pin<Box<dyn Stream<Item = PlanResult<Bytes>> + Send>>> {
        let next = async |(file, position): (Arc<VirtualFileState>, u64)| {
            let Some(bytes) = file.read(position)? else { return Ok(None) };
            let end = position + bytes.len() as u64;
            Ok(Some((bytes, (file, end))))
        };
        Ok(Box::pin(stream::try_unfold((self.0.clone(), 0), next)))
    }

    fn open_writer(&self) -> PlanResult<Box<dyn SpillWriter>> {
        Ok(Box::new(VirtualFileWriter(BufWriter::with_capacity(32 << 10, Self(self.0.clone())))))
    }
}

impl Write for VirtualFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct VirtualFileWriter(BufWriter<VirtualFile>);

impl Write for VirtualFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for VirtualFileWriter {
    fn finish(&mut self) -> PlanResult<()> {
        Ok(self.flush()?)
    }
}
