//! Decides whether a table has already loaded a source, or part of it.
//!
//! A file is known by a digest of its unzipped content and of the values that the load adds to it.
//! A file whose beginning has the digest of an earlier load has grown. A delivery is known by its
//! suite and period or, where its name tells neither, by its first hits. A delivery's digest only
//! tells whether it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use chrono::Utc;
use indicatif::ProgressBar;
use skein_base::error::{Result, bail};
use skein_catalog::{Load, Marks, Table};
use skein_files::Extent;
use skein_files::adobe::Delivery;
use skein_files::find::FileSource;
use skein_files::input::{FileStamp, InputFile, each_chunk};
use skein_files::options::FileFormat;
use skein_files::read::{LastLine, count_lines};
use skein_files::values::Constant;
use xxhash_rust::xxh3::Xxh3;

use super::overlap::Overlap;
use super::{LoadOptions, Summary};

pub(super) struct SourceIdentity {
    /// The load record to commit, once the source's rows are counted.
    pub(super) record: Load,
    /// The record that the table has under the same key.
    pub(super) earlier: Option<Arc<Load>>,
    /// The origin to mark the source's rows with, if a later load may replace them.
    pub(super) origin: Option<String>,
    /// The earlier delivery whose rows this source replaces.
    pub(super) superseded: Option<Arc<Load>>,
    /// The source's files, with their stamps from before the first read.
    stamps: Vec<(InputFile, FileStamp)>,
    may_grow: bool,
}

impl SourceIdentity {
    /// Fails if a file changed during the load. A file is read once for its digest and again for
    /// its rows, and both reads must see the same content.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        for (input, before) in &self.stamps {
            let is_same = |now: FileStamp| {
                now == *before
                    || self.may_grow && now.inode == before.inode && now.length > before.length
            };
            if !input.stamp().is_none_or(is_same) {
                bail!(SerializationFailure, "{}: changed while it was being loaded", input.name);
            }
        }
        Ok(())
    }
}

/// A table's loads by key, including the sources of the current load.
pub(super) struct LoadHistory<'a> {
    loads: BTreeMap<String, Arc<Load>>,
    in_this_load: BTreeSet<String>,
    options: &'a LoadOptions,
    summary: &'a mut Summary,
}

impl<'a> LoadHistory<'a> {
    pub(super) fn of(
        table: Option<&Table>,
        options: &'a LoadOptions,
        summary: &'a mut Summary,
    ) -> Self {
        let loads = table.into_iter().flat_map(Table::loads);
        let loads = loads.map(|load| (load.key.clone(), Arc::clone(load))).collect();
        Self { loads, in_this_load: BTreeSet::new(), options, summary }
    }

    pub(super) fn keys(&self) -> BTreeSet<&str> {
        self.loads.keys().map(String::as_str).collect()
    }

    /// A source's identity and the part of it to load, or `None` if nothing is new.
    ///
    /// `former` are the constants that an earlier load may have added to the same file, when the table
    /// had another definition or name. The file is known under those too.
    pub(super) fn identify(
        &mut self,
        source: &FileSource,
        constants: &[Constant],
        former: Option<&[Constant]>,
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let seed = Digest::of_constants(constants);
        let stamp = |input: &InputFile| Some((input.clone(), input.stamp()?));
        let stamps = source.inputs().iter().filter_map(stamp).collect();
        let may_grow = matches!(source, FileSource::File(_, FileFormat::Log));
        let found = match source {
            FileSource::File(input, FileFormat::Log) => self.log(input, &seed)?,
            FileSource::File(input, _) => self.file_under_either(input, seed, former)?,
            FileSource::Delivery(delivery) => self.delivery(delivery, seed)?,
        };
        match &found {
            Some((SourceIdentity { record, .. }, _)) => {
                self.in_this_load.insert(record.key.clone());
                self.loads.insert(record.key.clone(), Arc::new(record.clone()));
            }
            None => self.summary.already_loaded += 1,
        }
        Ok(found
            .map(|(identity, extent)| (SourceIdentity { stamps, may_grow, ..identity }, extent)))
    }

    /// The identity of a source to load. `None` if this load already has the key, or if the table
    /// has the same content and `--force` is not set.
    fn identity(
        &self,
        key: String,
        source: &str,
        digest: &Digest,
        marks: Marks,
    ) -> Option<SourceIdentity> {
        let earlier = self.loads.get(&key).cloned();
        let is_loaded = earlier.as_ref().is_some_and(|earlier| earlier.digest == digest.text());
        if self.in_this_load.contains(&key) || is_loaded && !self.options.force {
            return None;
        }
        let (source, length, digest) = (source.into(), digest.length, digest.text());
        let record = Load { key, source, loaded_at: Utc::now(), rows: 0, length, digest, marks };
        let (origin, superseded, stamps, may_grow) = Default::default();
        Some(SourceIdentity { record, earlier, origin, superseded, stamps, may_grow })
    }

    /// The earlier loads whose rows must not be loaded again. Empty with `--force`.
    fn loads_to_skip(&self) -> impl Iterator<Item = &Load> {
        self.loads.values().map(Arc::as_ref).filter(|_| !self.options.force)
    }

    fn file_under_either(
        &mut self,
        input: &InputFile,
        seed: Digest,
        former: Option<&[Constant]>,
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let is_all_new = |found: &Option<(_, Extent)>| {
            found.as_ref().is_some_and(|(_, extent)| extent.loaded.is_empty())
        };
        let found = self.file(input, seed)?;
        // The file is read a second time only if one of its name was loaded before.
        if let Some((former, stem)) = former.zip(input.stem())
            && is_all_new(&found)
            && self.loads_to_skip().any(|load| load.source.contains(&stem))
        {
            let earlier = self.file(input, Digest::of_constants(former))?;
            if !is_all_new(&earlier) {
                return Ok(earlier);
            }
        }
        Ok(found)
    }

    fn file(
        &mut self,
        input: &InputFile,
        mut digest: Digest,
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let mut content = BufReader::new(input.content(&ProgressBar::hidden())?);
        let (mut grown, mut cut) = (None, None);
        for length in self.loads_to_skip().map(|load| load.length).collect::<BTreeSet<_>>() {
            digest.add(input, content.by_ref().take(length - digest.length))?;
            let Some(next) = content.fill_buf().map_err(|e| input.damaged(e))?.first() else {
                break;
            };
            match self.loads.get(&digest.text()) {
                // In UTF-16 a line's last byte may be zero.
                Some(load) if b"\n\r\0".contains(&digest.last) || b"\n\r".contains(next) => {
                    (grown, cut) = (Some(load), None);
                }
                Some(load) if *load.source == *input.name => cut = Some(load),
                _ => {}
            }
        }
        digest.add(input, content)?;
        let Some(identity) = self.identity(digest.text(), &input.name, &digest, Marks::default())
        else {
            return Ok(None);
        };
        let (name, mut loaded) = (&input.name, Vec::new());
        if let Some(Load { length, .. }) = cut.map(Arc::as_ref) {
            let line = count_lines(input, *length, &self.options.reading)?;
            bail!(
                DataCorrupted,
                "{name}: line {line} was only half written when the file was loaded; \
                 delete the file's rows and load it with --force"
            );
        } else if let Some(Load { length, source, .. }) = grown.map(Arc::as_ref) {
            let lines = count_lines(input, *length, &self.options.reading)?;
            loaded.push(1..lines + 1);
            self.summary.note(format!("{name}: left out lines 1 to {lines}, loaded as {source}"));
        }
        Ok(Some((identity, Extent { length: digest.length, loaded })))
    }

    fn log(
        &mut self,
        input: &InputFile,
        seed: &Digest,
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let content = BufReader::with_capacity(128 << 10, input.content(&ProgressBar::hidden())?);
        let loads: Vec<_> = self.loads_to_skip().collect();
        let Overlap { digest, marks, length, ending, loaded, older_copy_of, shared } =
            Overlap::find(content, seed, &loads, self.options)
                .map_err(|error| input.damaged(error))?;
        let (name, mut notes) = (&input.name, Vec::new());
        let Some(identity) = self.identity(digest.text(), name, &digest, marks) else {
            return Ok(None);
        };
        if let Some((line, Load { source, .. })) = shared {
            bail!(
                UniqueViolation,
                "{name}: line {line} and those near it were loaded as part of {source}; \
                 cut them out, or load this file alone with --force"
            );
        }
        if let Some(Load { source, .. }) = older_copy_of {
            notes.push(format!("{name}: left out lines that are an older copy of {source}"));
        }
        if ending == LastLine::Unsure {
            notes.push(format!("{name}: no line end shows that its last field is whole"));
        }
        notes.into_iter().for_each(|note| self.summary.note(note));
        Ok(Some((identity, Extent { length, loaded })))
    }

    fn delivery(
        &self,
        delivery: &Delivery,
        seed: Digest,
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let (mut digest, mut first_hits) = (seed.clone(), seed);
        for input in delivery.parts.iter().chain(&delivery.companions) {
            digest.add(input, input.open()?)?;
        }
        first_hits.update(&delivery.first_hits()?);
        let beginnings = Vec::from_iter((first_hits.length > 0).then(|| first_hits.short()));
        let unnamed = format!("hits:{}", first_hits.text());
        let key = delivery.period.clone().unwrap_or_else(|| {
            let is_same_delivery = |load: &&Arc<Load>| {
                !beginnings.is_empty() && load.marks.beginnings == beginnings && load.key != unnamed
            };
            self.loads.values().find(is_same_delivery).map_or(&unnamed, |named| &named.key).clone()
        });
        // A copy never replaces the delivery that came under its own name.
        if delivery.period.is_none() && key != unnamed && !self.options.force {
            return Ok(None);
        }
        let mut replaced = Vec::new();
        if let Some(current) = self.loads.get(&key) {
            replaced.clone_from(&current.marks.replaced);
            // A follower is offered every file again when it starts, the outdated ones too.
            if self.options.is_following
                && replaced.contains(&digest.text())
                && delivery.modified() < Some(current.loaded_at.into())
            {
                return Ok(None);
            }
            replaced.push(current.digest.clone());
            replaced.retain(|version| *version != digest.text());
        }
        let marks = Marks { beginnings, replaced, ..Marks::default() };
        Ok(self.identity(key, &delivery.name, &digest, marks).map(|identity| {
            let superseded = identity.earlier.as_ref().or(self.loads.get(&unnamed)).cloned();
            let origin = Some(identity.record.key.clone());
            (SourceIdentity { origin, superseded, ..identity }, Extent::WHOLE)
        }))
    }
}

#[derive(Clone, Default)]
pub(super) struct Digest {
    hasher: Xxh3,
    pub(super) length: u64,
    last: u8,
}

impl Digest {
    fn of_constants(constants: &[Constant]) -> Self {
        let mut seed = Self::default();
        for Constant { column, value, .. } in constants {
            seed.hasher.update(format!("{column}={value}\0").as_bytes());
        }
        seed
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.last = bytes.last().copied().unwrap_or(self.last);
    }

    fn add(&mut self, input: &InputFile, bytes: impl Read) -> Result<()> {
        each_chunk(bytes, |chunk| self.update(chunk)).map_err(|error| input.damaged(error))
    }

    pub(super) fn short(&self) -> u64 {
        self.hasher.digest()
    }

    pub(super) fn text(&self) -> String {
        format!("xxh128:{:032x}", self.hasher.digest128())
    }
}
