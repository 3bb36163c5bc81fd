//! Spill space: one file without a name, lent out in blocks.
//!
//! However many runs and buckets are spilled they cost one descriptor, and not even `kill -9` leaves
//! anything behind. The file is closed, and its space returned, whenever no block is in use.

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

const BLOCK: u64 = 256 << 10;

pub(super) struct Space {
    directory: PathBuf,
    limit: ByteSize,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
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
    tempfile::tempfile_in(directory).map_err(failed)
}

fn failed(cause: io::Error) -> Error {
    let is_full = cause.kind() == io::ErrorKind::StorageFull;
    let state = if is_full { SqlState::DiskFull } else { SqlState::IoError };
    Error::new(state, format!("cannot spill to disk (--spill-dir): {}", cause.kind()))
        .caused_by(cause)
}

impl Space {
    pub(super) fn new(directory: PathBuf, limit: ByteSize) -> Self {
        Self { directory, limit, blocks: Mutex::default() }
    }

    pub(super) fn used(&self) -> u64 {
        self.blocks.lock().used()
    }

    fn lend(&self) -> Result<Block> {
        let mut blocks = self.blocks.lock();
        if blocks.free.is_empty() && blocks.end + BLOCK > self.limit.0 {
            let limit = self.limit.display().si();
            bail!(DiskFull, "out of spill space: the limit is {limit} (--spill-limit)");
        }
        let file = match &blocks.file {
            Some(file) => file.clone(),
            None => blocks.file.insert(Arc::new(create_in(&self.directory)?)).clone(),
        };
        let offset = blocks.free.pop().unwrap_or(blocks.end);
        blocks.end = blocks.end.max(offset + BLOCK);
        Ok(Block { file, offset })
    }

    fn take_back(&self, lent: &[Block]) {
        let mut blocks = self.blocks.lock();
        blocks.free.extend(lent.iter().rev().map(|block| block.offset));
        if blocks.used() == 0 {
            *blocks = Blocks::default();
        }
    }
}

impl Blocks {
    fn used(&self) -> u64 {
        self.end - self.free.len() as u64 * BLOCK
    }
}

pub(super) struct Files(pub(super) Arc<Space>);

impl TempFileFactory for Files {
    fn create_temp_file(&self, _: &str) -> PlanResult<Arc<dyn SpillFile>> {
        let chain = Chain { space: self.0.clone(), written: Mutex::default() };
        Ok(Arc::new(Spill(Arc::new(chain))))
    }
}

/// What DataFusion takes for a file. It may be read while it is still being written.
struct Spill(Arc<Chain>);

struct Chain {
    space: Arc<Space>,
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    blocks: Vec<Block>,
    len: u64,
}

impl Chain {
    /// Appends as much as fits in the last block.
    fn append(&self, bytes: &[u8]) -> Result<usize> {
        let mut written = self.written.lock();
        let (index, within) = ((written.len / BLOCK) as usize, written.len % BLOCK);
        if index == written.blocks.len() {
            written.blocks.push(self.space.lend()?);
        }
        let (block, len) = (&written.blocks[index], bytes.len().min((BLOCK - within) as usize));
        block.file.write_all_at(&bytes[..len], block.offset + within).map_err(failed)?;
        written.len += len as u64;
        Ok(len)
    }

    /// Reads from `position` to the end of its block.
    fn read(&self, position: u64) -> Result<Option<Bytes>> {
        let (written, within) = (self.written.lock(), position % BLOCK);
        let len @ 1.. = (written.len - position).min(BLOCK - within) else { return Ok(None) };
        let block = written.blocks[(position / BLOCK) as usize].clone();
        drop(written);
        let mut bytes = vec![0; len as usize];
        block.file.read_exact_at(&mut bytes, block.offset + within).map_err(failed)?;
        Ok(Some(bytes.into()))
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.space.take_back(&self.written.get_mut().blocks);
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.written.lock().len)
    }

    fn read_stream(&self) -> PlanResult<Pin<Box<dyn Stream<Item = PlanResult<Bytes>> + Send>>> {
        let next = async |(chain, position): (Arc<Chain>, u64)| {
            let Some(bytes) = chain.read(position)? else { return Ok(None) };
            let end = position + bytes.len() as u64;
            Ok(Some((bytes, (chain, end))))
        };
        Ok(Box::pin(stream::try_unfold((self.0.clone(), 0), next)))
    }

    fn open_writer(&self) -> PlanResult<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer(BufWriter::with_capacity(32 << 10, Self(self.0.clone())))))
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Writer(BufWriter<Spill>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> PlanResult<()> {
        Ok(self.flush()?)
    }
}
