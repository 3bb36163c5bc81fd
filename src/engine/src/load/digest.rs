//! The digest by which a source is known: of the values that a load adds, and then of its content.

use std::io::Read;

use skein_base::error::Result;
use skein_files::input::{InputFile, each_chunk};
use skein_files::values::Constant;
use xxhash_rust::xxh3::Xxh3;

#[derive(Clone, Default)]
pub(super) struct Digest {
    hasher: Xxh3,
    pub(super) length: u64,
    /// The last byte of the content so far.
    pub(super) last: u8,
}

impl Digest {
    pub(super) fn of_constants<'a>(constants: impl IntoIterator<Item = &'a Constant>) -> Self {
        let mut seed = Self::default();
        for Constant { column, value, .. } in constants {
            let value = value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
            seed.hasher.update(format!("{column}{value}\0").as_bytes());
        }
        seed
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.last = bytes.last().copied().unwrap_or(self.last);
    }

    pub(super) fn add(&mut self, input: &InputFile, bytes: impl Read) -> Result<()> {
        each_chunk(bytes, |chunk| self.update(chunk)).map_err(|error| input.damaged(error))
    }

    pub(super) fn short(&self) -> u64 {
        self.hasher.digest()
    }

    pub(super) fn text(&self) -> String {
        format!("xxh128:{:032x}", self.hasher.digest128())
    }
}
