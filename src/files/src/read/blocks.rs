//! Cuts a stream of text into blocks of whole records that can be parsed independently.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use skein_base::error::{Result, bail};

pub const MAX_RECORD_BYTES: usize = 16 << 20;

pub(crate) struct Block {
    pub bytes: Vec<u8>,
    pub first_line: u64,
    pub(super) is_first: bool,
    pub(super) is_last: bool,
    /// The lines of the file to leave out, because an earlier load took them.
    pub(super) loaded: Arc<[Range<u64>]>,
    /// The last [header](Blocks::with_headers) above the block.
    pub(super) header: Vec<u8>,
}

impl Block {
    /// The lines that are not blank, by number, without their line ends.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.bytes).chain([self.bytes.len()]);
        let lines = ends.map(move |end| &self.bytes[std::mem::replace(&mut start, end + 1)..end]);
        let trimmed = lines.map(<[u8]>::trim_ascii_end);
        (self.first_line..).zip(trimmed).filter(|(_, line)| !line.is_empty())
    }
}

/// How many leading bytes are whole lines.
pub(super) fn whole_lines(bytes: &[u8]) -> usize {
    memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1)
}

/// Reads a stream of text block by block.
pub struct Blocks<R> {
    text: R,
    block_bytes: usize,
    pending: Vec<u8>,
    /// The line on which `pending` starts.
    line: u64,
    loaded: Arc<[Range<u64>]>,
    is_first: bool,
    ended: bool,
    lines_end_in_cr: bool,
    header_prefix: Option<&'static [u8]>,
    header: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    pub(super) fn new(text: R, block_bytes: usize) -> io::Result<Self> {
        let (pending, loaded, ended, lines_end_in_cr) = Default::default();
        let mut blocks = Self {
            text,
            block_bytes,
            pending,
            line: 1,
            loaded,
            is_first: true,
            ended,
            lines_end_in_cr,
            header_prefix: None,
            header: Vec::new(),
        };
        blocks.fill()?;
        Ok(blocks)
    }

    /// Accepts lines that end in CR alone, as text that people edit may have.
    pub(super) fn accept_cr_line_ends(&mut self) {
        let head = self.pending.trim_ascii_end();
        self.lines_end_in_cr = !head.contains(&b'\n') && head.contains(&b'\r');
        self.normalize_line_ends(0);
    }

    /// Skips the blocks that hold only `loaded` lines, except the first, which shows the file's
    /// spelling.
    pub(super) fn without(self, loaded: Vec<Range<u64>>) -> Self {
        Self { loaded: loaded.into(), ..self }
    }

    /// For a format in which any line that starts with `prefix` names the fields of those below it.
    pub(super) fn with_headers(self, prefix: &'static [u8]) -> Self {
        Self { header_prefix: Some(prefix), ..self }
    }

    /// What has been read and not yet handed out.
    pub fn head(&self) -> &[u8] {
        &self.pending
    }

    /// Takes the first `length` bytes of the head.
    pub(super) fn take(&mut self, length: usize) -> Block {
        let rest = self.pending.split_off(length);
        let bytes = std::mem::replace(&mut self.pending, rest);
        let first_line = self.line;
        self.line += memchr::memchr_iter(b'\n', &bytes).count() as u64;
        let (is_first, is_last) = (self.is_first, self.ended && self.pending.is_empty());
        let header = self.header.clone();
        if let Some(prefix) = self.header_prefix {
            let mut lines = bytes.rsplit(|byte| *byte == b'\n');
            lines.find(|line| line.starts_with(prefix)).inspect(|line| self.header = line.to_vec());
        }
        Block { bytes, first_line, is_first, is_last, loaded: Arc::clone(&self.loaded), header }
    }

    /// The next block. `whole` says how many leading bytes are whole records.
    pub(super) fn next(&mut self, whole: impl Fn(&[u8]) -> usize) -> Result<Option<Block>> {
        loop {
            if self.pending.len() < self.block_bytes / 2 {
                self.fill()?;
            }
            match if self.ended { self.pending.len() } else { whole(&self.pending) } {
                0 if self.ended => return Ok(None),
                0 => self.read_more()?,
                length => {
                    let block = self.take(length);
                    let covers = |lines: &Range<u64>| {
                        lines.contains(&block.first_line) && lines.contains(&self.line)
                    };
                    if std::mem::take(&mut self.is_first) || !self.loaded.iter().any(covers) {
                        return Ok(Some(block));
                    }
                }
            }
        }
    }

    /// Reads until the head holds a whole line, so that a long header is not cut in two.
    pub(super) fn fill_first_line(&mut self) -> Result<()> {
        while !self.ended && whole_lines(&self.pending) == 0 {
            self.read_more()?;
        }
        Ok(())
    }

    /// Reads more of a record that has not ended.
    fn read_more(&mut self) -> Result<()> {
        if self.pending.len() >= MAX_RECORD_BYTES {
            bail!(
                ProgramLimitExceeded,
                "line {} starts a record of more than {} MiB; is a quote left open?",
                self.line,
                MAX_RECORD_BYTES >> 20
            );
        }
        Ok(self.fill()?)
    }

    fn fill(&mut self) -> io::Result<()> {
        if !self.ended {
            let start = self.pending.len();
            let wanted = self.block_bytes.min(MAX_RECORD_BYTES - start);
            self.pending.reserve_exact(wanted);
            let read = (&mut self.text).take(wanted as u64).read_to_end(&mut self.pending)?;
            self.ended = read < wanted;
            self.normalize_line_ends(start);
        }
        Ok(())
    }

    fn normalize_line_ends(&mut self, start: usize) {
        if self.lines_end_in_cr {
            self.pending[start..]
                .iter_mut()
                .filter(|byte| **byte == b'\r')
                .for_each(|byte| *byte = b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_keep_lines_whole_and_numbered() {
        let line = "x".repeat(999_999) + "\n";
        let text = line.repeat(20);
        let mut blocks = Blocks::new(text.as_bytes(), 8 << 20).unwrap();
        let mut seen = Vec::new();
        while let Some(block) = blocks.next(whole_lines).unwrap() {
            seen.extend(block.lines().map(|(number, line)| (number, line.len())));
        }
        assert_eq!(seen, (1..=20).map(|number| (number, 999_999)).collect::<Vec<_>>());
    }

    #[test]
    fn an_endless_record_is_refused() {
        let error =
            Blocks::new(io::repeat(b'x'), 8 << 20).unwrap().next(whole_lines).err().unwrap();
        assert!(error.message.contains("more than 16 MiB"), "{error}");
    }
}
