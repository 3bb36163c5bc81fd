//! Whether a table has had a source before.
//!
//! A file is known by a digest of its unzipped content and of the values that the load adds to it. A
//! file whose beginning has the digest of an earlier load has grown. A delivery is known by its suite
//! and period, and its digest only tells whether it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::Arc;

use chrono::Utc;
use indicatif::ProgressBar;
use skein_catalog::{Load, Table};
use xxhash_rust::xxh3::Xxh3;

use super::find::Source;
use super::input::Input;
use super::shape::Constant;
use crate::error::Result;

/// The bytes of a file's content to load. What is appended meanwhile is left for the next load.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) end: u64,
}

pub(super) struct Identity {
    /// The record to commit, once its rows are counted.
    pub(super) record: Load,
    pub(super) extent: Extent,
    /// The record that the table has under the same key.
    pub(super) earlier: Option<Arc<Load>>,
}

impl Identity {
    pub(super) fn is_loaded(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.digest == self.record.digest)
    }
}

/// A table's loads by key, including those of the load under way.
pub(super) struct History(BTreeMap<String, Arc<Load>>);

impl History {
    pub(super) fn of(table: Option<&Table>) -> Self {
        let loads = table.into_iter().flat_map(Table::loads);
        Self(loads.map(|load| (load.key.clone(), Arc::clone(load))).collect())
    }

    pub(super) fn keys(&self) -> BTreeSet<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    pub(super) fn identify(&mut self, source: &Source, constants: &[Constant]) -> Result<Identity> {
        let mut digest = Digest::default();
        for Constant { column, value, .. } in constants {
            digest.hasher.update(format!("{column}={value}\0").as_bytes());
        }
        let (mut start, mut period) = (0, None);
        match source {
            Source::File(input, _) => start = self.read_file(input, &mut digest)?,
            Source::Delivery(delivery) => {
                period = delivery.period.as_ref();
                for input in delivery.parts.iter().chain(&delivery.companions) {
                    digest.add(input, input.open()?)?;
                }
            }
        }
        let record = Load {
            key: period.map_or_else(|| digest.text(), String::clone),
            source: source.name().into(),
            loaded_at: Utc::now(),
            rows: 0,
            length: digest.length,
            digest: digest.text(),
        };
        let earlier = self.0.insert(record.key.clone(), Arc::new(record.clone()));
        Ok(Identity { extent: Extent { start, end: digest.length }, record, earlier })
    }

    /// Digests a file, and returns the length of its longest beginning that has been loaded.
    fn read_file(&self, input: &Input, digest: &mut Digest) -> Result<u64> {
        let mut content = input.content(&ProgressBar::hidden())?;
        let mut loaded = 0;
        for length in self.0.values().map(|load| load.length).collect::<BTreeSet<_>>() {
            digest.add(input, content.by_ref().take(length - digest.length))?;
            if digest.length < length {
                return Ok(loaded);
            } else if self.0.contains_key(&digest.text()) {
                loaded = length;
            }
        }
        digest.add(input, content).map(|()| loaded)
    }
}

#[derive(Default)]
struct Digest {
    hasher: Xxh3,
    length: u64,
}

impl Digest {
    fn add(&mut self, input: &Input, bytes: impl Read) -> Result<()> {
        let added = each_chunk(bytes, |chunk| {
            self.hasher.update(chunk);
            self.length += chunk.len() as u64;
        });
        added.map_err(|error| input.damaged(error))
    }

    fn text(&self) -> String {
        format!("xxh128:{:032x}", self.hasher.digest128())
    }
}

pub(super) fn each_chunk(mut bytes: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 128 << 10];
    loop {
        match bytes.read(&mut buffer)? {
            0 => return Ok(()),
            length => visit(&buffer[..length]),
        }
    }
}
