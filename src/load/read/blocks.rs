//! Cuts a stream of text into blocks of whole records that can be parsed apart.

use std::io::Read;

use crate::error::{Result, bail};

const BLOCK_BYTES: usize = 8 << 20;
const MAX_RECORD_BYTES: usize = 16 << 20;

pub(in crate::load) struct Block {
    pub(in crate::load) bytes: Vec<u8>,
    pub(in crate::load) first_line: u64,
    pub(super) is_last: bool,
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

pub(in crate::load) struct Blocks<R> {
    text: R,
    pending: Vec<u8>,
    /// The line on which `pending` starts.
    line: u64,
    ended: bool,
    lines_end_in_cr: bool,
}

impl<R: Read> Blocks<R> {
    pub(in crate::load) fn new(text: R) -> Result<Self> {
        let mut blocks =
            Self { text, pending: Vec::new(), line: 1, ended: false, lines_end_in_cr: false };
        blocks.fill()?;
        Ok(blocks)
    }

    /// For text that people edit, whose lines may end in CR alone.
    pub(super) fn with_any_line_ends(text: R) -> Result<Self> {
        let mut blocks = Self::new(text)?;
        blocks.lines_end_in_cr = !blocks.pending.trim_ascii_end().contains(&b'\n');
        blocks.mend_line_ends(0);
        Ok(blocks)
    }

    pub(super) fn starting_at_line(self, line: u64) -> Self {
        Self { line, ..self }
    }

    /// What has been read and not yet handed out.
    pub(in crate::load) fn head(&self) -> &[u8] {
        &self.pending
    }

    /// Takes the first `length` bytes of the head.
    pub(super) fn take(&mut self, length: usize) -> Block {
        let rest = self.pending.split_off(length);
        let bytes = std::mem::replace(&mut self.pending, rest);
        let first_line = self.line;
        self.line += memchr::memchr_iter(b'\n', &bytes).count() as u64;
        Block { bytes, first_line, is_last: self.ended && self.pending.is_empty() }
    }

    pub(super) fn next(&mut self, whole: impl Fn(&[u8]) -> usize) -> Result<Option<Block>> {
        loop {
            if self.pending.len() < BLOCK_BYTES / 2 {
                self.fill()?;
            }
            match if self.ended { self.pending.len() } else { whole(&self.pending) } {
                0 if self.ended => return Ok(None),
                0 if self.pending.len() >= MAX_RECORD_BYTES => bail!(
                    ProgramLimitExceeded,
                    "line {} starts a record of more than {} MiB; is a quote left open?",
                    self.line,
                    MAX_RECORD_BYTES >> 20
                ),
                0 => self.fill()?,
                length => return Ok(Some(self.take(length))),
            }
        }
    }

    fn fill(&mut self) -> Result<()> {
        if !self.ended {
            let start = self.pending.len();
            self.pending.reserve_exact(BLOCK_BYTES);
            let read = (&mut self.text).take(BLOCK_BYTES as u64).read_to_end(&mut self.pending)?;
            self.ended = read < BLOCK_BYTES;
            self.mend_line_ends(start);
        }
        Ok(())
    }

    fn mend_line_ends(&mut self, start: usize) {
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
        let mut blocks = Blocks::new(text.as_bytes()).unwrap();
        let mut seen = Vec::new();
        while let Some(block) = blocks.next(whole_lines).unwrap() {
            seen.extend(block.lines().map(|(number, line)| (number, line.len())));
        }
        assert_eq!(seen, (1..=20).map(|number| (number, 999_999)).collect::<Vec<_>>());
    }

    #[test]
    fn an_endless_record_is_refused() {
        let refusal = Blocks::new(std::io::repeat(b'x')).unwrap().next(whole_lines).err().unwrap();
        assert!(refusal.message.contains("more than 16 MiB"), "{refusal}");
    }
}
