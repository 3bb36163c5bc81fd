//! Bounds the size that compressed input unpacks to, so that a small file cannot fill a disk or
//! occupy a core.
//!
//! Deflate reaches about 1,030 to 1. One short line repeated for ever stays below half of that.

use std::cell::Cell;
use std::io::{self, BufRead, Read};
use std::rc::Rc;

use skein_base::error::{Error, error};

const MAX_RATIO: u64 = 500;
/// Any file may unpack to this many MiB, whatever its ratio.
const MIN_LIMIT_MIB: u64 = 64;

/// The most bytes that `stored` compressed bytes may unpack to.
pub(super) fn max_unpacked_bytes(stored: u64) -> u64 {
    stored.saturating_mul(MAX_RATIO).max(MIN_LIMIT_MIB << 20)
}

pub(super) fn limit_error() -> Error {
    error!(
        ProgramLimitExceeded,
        "unpacks to more than {MAX_RATIO} times its size; if that is right, unpack it first"
    )
}

/// Compares the bytes that go into a decompressor with those that come out.
#[derive(Clone, Default)]
pub(super) struct RatioMeter(Rc<ByteCounts>);

#[derive(Default)]
struct ByteCounts {
    stored: Cell<u64>,
    unpacked: Cell<u64>,
}

impl RatioMeter {
    pub(super) fn count_stored(&self, bytes: u64) {
        self.0.stored.update(|stored| stored.saturating_add(bytes));
    }

    /// Fails if unpacking `bytes` more would exceed the limit.
    pub(super) fn check_limit(&self, bytes: u64) -> io::Result<()> {
        if self.0.unpacked.get().saturating_add(bytes) > max_unpacked_bytes(self.0.stored.get()) {
            return Err(io::Error::other(limit_error()));
        }
        Ok(())
    }

    pub(super) fn stored<R>(&self, bytes: R) -> StoredReader<R> {
        StoredReader(bytes, self.clone())
    }

    pub(super) fn unpacked<R>(&self, bytes: R) -> UnpackedReader<R> {
        UnpackedReader(bytes, self.clone())
    }
}

/// Counts the bytes that a decompressor reads.
pub(super) struct StoredReader<R>(R, RatioMeter);

impl<R: Read> Read for StoredReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.count_stored(*length as u64))
    }
}

impl<R: BufRead> BufRead for StoredReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.1.count_stored(length as u64);
        self.0.consume(length);
    }
}

/// Counts the bytes that a decompressor yields, and fails once they exceed the limit.
pub(super) struct UnpackedReader<R>(R, RatioMeter);

impl<R: Read> Read for UnpackedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.check_limit(length as u64)?;
        self.1.0.unpacked.update(|unpacked| unpacked + length as u64);
        Ok(length)
    }
}
