//! Bounds what compressed input unpacks to, so that a small file cannot fill a disk or hold a core.
//!
//! Deflate reaches about 1,030 to 1. One short line repeated for ever stays below half of that.

use std::cell::Cell;
use std::io::{self, BufRead, Read};
use std::rc::Rc;

use skein_base::error::{Error, error};

const MAX_RATIO: u64 = 500;
/// Any file may unpack to this much.
const FREE_MIB: u64 = 64;

/// The most that so many stored bytes may unpack to.
pub(super) fn allowance(stored: u64) -> u64 {
    stored.saturating_mul(MAX_RATIO).max(FREE_MIB << 20)
}

pub(super) fn excess() -> Error {
    error!(
        ProgramLimitExceeded,
        "unpacks to more than {MAX_RATIO} times its size; if that is right, unpack it first"
    )
}

/// Compares the bytes that go into a decompressor with those that come out.
#[derive(Clone, Default)]
pub(super) struct Meter(Rc<Counts>);

#[derive(Default)]
struct Counts {
    stored: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Meter {
    pub(super) fn count_stored(&self, bytes: u64) {
        self.0.stored.update(|stored| stored.saturating_add(bytes));
    }

    /// Refuses so many more unpacked bytes, if they are too many.
    pub(super) fn foresee(&self, bytes: u64) -> io::Result<()> {
        if self.0.unpacked.get().saturating_add(bytes) > allowance(self.0.stored.get()) {
            return Err(io::Error::other(excess()));
        }
        Ok(())
    }

    pub(super) fn stored<R>(&self, bytes: R) -> Stored<R> {
        Stored(bytes, self.clone())
    }

    pub(super) fn unpacked<R>(&self, bytes: R) -> Unpacked<R> {
        Unpacked(bytes, self.clone())
    }
}

pub(super) struct Stored<R>(R, Meter);

impl<R: Read> Read for Stored<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.count_stored(*length as u64))
    }
}

impl<R: BufRead> BufRead for Stored<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.1.count_stored(length as u64);
        self.0.consume(length);
    }
}

pub(super) struct Unpacked<R>(R, Meter);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.foresee(length as u64)?;
        self.1.0.unpacked.update(|unpacked| unpacked + length as u64);
        Ok(length)
    }
}
