//! One delivery: which files make it up, whether it is whole, and reading it.

use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;
use skein_catalog::TableDef;

use super::hits::Columns;
use super::lookups::{self, Lookups};
use super::manifest::Manifest;
use super::{
    COLUMN_HEADERS, FileName, Files, HIT_DATA, Id, UNFINISHED, is_companion, is_unfinished,
};
use crate::error::{Result, bail, error};
use crate::load::find;
use crate::load::input::{Input, decode};
use crate::load::read::Reader;

#[derive(Debug)]
pub(crate) struct Delivery {
    pub(in crate::load) name: String,
    /// The suite and period, if the names of the files tell them.
    pub(in crate::load) period: Option<String>,
    /// The files that hold hits, in order.
    pub(in crate::load) parts: Vec<Input>,
    /// The archive of headers and lookups, or those files themselves. None if a part holds them.
    pub(in crate::load) companions: Vec<Input>,
    manifest: Option<Manifest>,
    /// Empty until the delivery is opened.
    pub(in crate::load) columns: Vec<String>,
}

impl Files {
    /// The delivery, or none if it is still arriving. Adds the files that it leaves out to `skipped`.
    pub(in crate::load) fn assemble(
        self,
        skipped: &mut Vec<(String, &'static str)>,
    ) -> Result<Option<Delivery>> {
        let Self { id, mut inputs } = self;
        let Some(first) = inputs.first().cloned() else { return Ok(None) };
        if inputs.iter().any(is_unfinished) {
            skipped.extend(inputs.iter().map(|file| (file.name.to_string(), UNFINISHED)));
            return Ok(None);
        }
        let named =
            |file: &Input, test: fn(FileName) -> bool| FileName::of(&file.path).is_some_and(test);
        let markers: Vec<_> = inputs
            .extract_if(.., |file| {
                named(file, |name| name.extension == "txt" || name.extension == "fin")
            })
            .collect();
        let mut manifest = None;
        if let Some(file) = markers.iter().find(|file| named(file, |name| name.extension == "txt"))
        {
            let listing = Manifest::read(file)?;
            let unlisted = inputs.extract_if(.., |input| {
                !listing.files.iter().any(|listed| listed.name == input.file_name())
            });
            skipped.extend(unlisted.map(|input| (input.name.to_string(), "not in the manifest")));
            if let Some(absent) = listing
                .files
                .iter()
                .find(|listed| !inputs.iter().any(|input| input.file_name() == listed.name))
            {
                bail!(IoError, "{}: lists {}, which is missing", file.name, absent.name);
            }
            manifest = Some(listing);
        }
        let (mut companions, mut parts): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|file| named(file, |name| name.is_lookups));
        if parts.is_empty() && manifest.is_none() {
            skipped.extend(
                companions
                    .iter()
                    .chain(&markers)
                    .map(|file| (file.name.to_string(), "no hits have come for it")),
            );
            return Ok(None);
        }
        let folder = first.folder();
        if companions.is_empty() && folder.path.join(COLUMN_HEADERS).exists() {
            companions = find::list(&folder, 1)?;
            companions.retain(is_companion);
        }
        let (name, period) = match id {
            Id::Named { period, .. } => (folder.join(&period).name.to_string(), Some(period)),
            // An unpacked delivery often lies in a folder named after its archive.
            Id::Alone(_) if !first.is_archive() => {
                (first.name.to_string(), FileName::of(&folder.path).map(|name| name.period))
            }
            Id::Alone(_) => (first.name.to_string(), None),
        };
        put_in_order(&mut parts).map_err(|error| error.at(&name))?;
        Ok(Some(Delivery { name, period, parts, companions, manifest, columns: Vec::new() }))
    }
}

/// Sorts parts by number, and refuses a gap or two copies of the same hits.
fn put_in_order(parts: &mut [Input]) -> Result<()> {
    let number = |part: &Input| FileName::of(&part.path).and_then(|name| name.part).unwrap_or(1);
    parts.sort_by_key(number);
    if let Some([one, other]) =
        parts.array_windows().find(|[one, other]| number(one) == number(other))
    {
        bail!(
            BadCopyFileFormat,
            "{} and {} hold the same hits; remove one",
            one.file_name(),
            other.file_name()
        );
    }
    match (1..).zip(parts.iter()).find(|(expected, part)| number(part) != *expected) {
        Some((absent, _)) => bail!(IoError, "part {absent:02} is missing"),
        None => Ok(()),
    }
}

impl Delivery {
    /// Verifies the files against the manifest, and reads the names of the columns.
    pub(in crate::load) fn open(&mut self, table: Option<&TableDef>) -> Result<()> {
        for listed in self.manifest.iter().flat_map(|manifest| &manifest.files) {
            let mut files = self.parts.iter().chain(&self.companions);
            files
                .find(|file| file.file_name() == listed.name)
                .map_or(Ok(()), |file| listed.verify(file))?;
        }
        if !self.parts.is_empty() {
            self.columns = super::hits::column_names(&self.headers()?, table);
        }
        Ok(())
    }

    fn headers(&self) -> Result<String> {
        let mut headers = String::new();
        for file in
            self.parts.iter().filter(|part| part.is_archive()).take(1).chain(&self.companions)
        {
            each_file(file, &ProgressBar::hidden(), |input, content| {
                if !input.path.ends_with(COLUMN_HEADERS) {
                    return Ok(ControlFlow::Continue(()));
                }
                let mut text = decode(content, None).take(lookups::MAX_BYTES);
                text.read_to_string(&mut headers).map_err(|error| input.blame(error))?;
                Ok(ControlFlow::Break(()))
            })?;
            if !headers.trim().is_empty() {
                return Ok(headers);
            }
        }
        Err(error!(
            IoError,
            "{}: no {COLUMN_HEADERS} names its columns; put the delivery's lookup_data archive beside it, \
             or give --format tsv if it has a header",
            self.name
        ))
    }

    pub(in crate::load) fn read(&self, reader: &mut Reader, lookups: &mut Lookups) -> Result<()> {
        let columns = Arc::new(Columns::new(&self.columns, reader.table));
        let (encoding, progress) = (reader.options.encoding, reader.progress);
        for file in &self.companions {
            each_file(file, &ProgressBar::hidden(), |input, content| {
                lookups.add(input, content, encoding).map(ControlFlow::Continue)
            })?;
        }
        for part in &self.parts {
            // A numbered archive holds one file of hits, named as the archive is.
            let is_hits = |path: &Path| {
                !part.is_archive() || path.ends_with(HIT_DATA) || FileName::of(path).is_some()
            };
            let mut hit_files = 0;
            each_file(part, progress, |input, content| {
                if is_hits(&input.path) {
                    hit_files += 1;
                    super::hits::read(reader, input, decode(content, encoding), &columns)?;
                } else {
                    lookups.add(input, content, encoding)?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if hit_files != 1 {
                bail!(BadCopyFileFormat, "{}: holds {hit_files} files of hits, not one", part.name);
            }
        }
        Ok(())
    }

    /// Compares the number of hits read, good and bad, with the manifest's.
    pub(in crate::load) fn check_count(&self, records: u64) -> Result<()> {
        match self.manifest.as_ref().and_then(|manifest| manifest.records) {
            Some(promised) if promised != records => {
                bail!(
                    DataCorrupted,
                    "{}: holds {records} records, but its manifest says {promised}",
                    self.name
                )
            }
            _ => Ok(()),
        }
    }
}

/// Visits an archive's members, or any other file itself.
fn each_file(
    file: &Input,
    progress: &ProgressBar,
    mut visit: impl FnMut(&Input, &mut dyn Read) -> Result<ControlFlow<()>>,
) -> Result<()> {
    if file.is_archive() {
        file.members(progress, |path, member| visit(&file.join(path), member))
    } else {
        visit(file, &mut file.content(progress)?).map(drop)
    }
}
