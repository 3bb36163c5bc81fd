//! One delivery: verifying it and reading it.

use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use indicatif::ProgressBar;
use skein_base::error::{Result, bail, error};
use skein_catalog::TableDef;

use super::hits::HitColumns;
use super::lookups::Lookups;
use super::manifest::Manifest;
use super::{COLUMN_HEADERS, FileName, HIT_DATA, MAX_LIST_MIB, original_name, read_whole};
use crate::input::{InputFile, decode};
use crate::read::{FileReader, check_width};

/// How many bytes [`Delivery::first_hits`] returns at most.
const FIRST_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct Delivery {
    pub name: String,
    /// The suite and period, if the names of the files tell them.
    pub period: Option<String>,
    /// The files that hold hits, in order.
    pub parts: Vec<InputFile>,
    /// The archive of headers and lookups, or those files themselves. Empty if a part holds them.
    pub companions: Vec<InputFile>,
    pub(super) manifest: Option<Manifest>,
    /// The names of the columns. Empty until the delivery is opened.
    pub columns: Vec<String>,
}

impl Delivery {
    /// When the last of the delivery's files was written.
    pub fn modified(&self) -> Option<SystemTime> {
        let files = self.parts.iter().chain(&self.companions);
        files.filter_map(InputFile::stamp).map(|stamp| stamp.modified).max()
    }

    /// Compares the files with the manifest.
    fn verify(&self) -> Result<()> {
        for listed in self.manifest.iter().flat_map(|manifest| &manifest.files) {
            let mut files = self.parts.iter().chain(&self.companions);
            files
                .find(|file| original_name(&file.path) == listed.name)
                .map_or(Ok(()), |file| listed.verify(file))?;
        }
        Ok(())
    }

    /// Reads the names of the columns.
    pub fn open(&mut self, table: Option<&TableDef>) -> Result<()> {
        if !self.parts.is_empty() {
            self.columns = super::hits::column_names(&self.headers()?, table);
            check_width(self.columns.len()).map_err(|error| error.at(&self.name))?;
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
                headers = read_whole(input, decode(content, None), MAX_LIST_MIB)?;
                Ok(ControlFlow::Break(()))
            })?;
            if !headers.trim().is_empty() {
                return Ok(headers);
            }
        }
        Err(error!(
            IoError,
            "{}: no {COLUMN_HEADERS} names its columns; put its lookup_data archive beside it, \
             or give --format tsv if it has a header",
            self.name
        ))
    }

    /// The beginning of the hits, which is the same however they are packed and named.
    pub fn first_hits(&self) -> Result<Vec<u8>> {
        let mut hits = Vec::new();
        let Some(part) = self.parts.first() else { return Ok(hits) };
        each_file(part, &ProgressBar::hidden(), |input, content| {
            if !is_hits(part, &input.path) {
                return Ok(ControlFlow::Continue(()));
            }
            content.take(FIRST_BYTES).read_to_end(&mut hits).map_err(|e| input.damaged(e))?;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(hits)
    }

    /// Verifies the files, submits the jobs that parse the hits, and adds the lookups to `lookups`.
    pub fn read(&self, reader: &mut FileReader, lookups: &mut Lookups) -> Result<()> {
        self.verify()?;
        let columns = Arc::new(HitColumns::new(&self.columns, reader.table));
        let (encoding, progress) = (reader.options.encoding, reader.progress);
        for file in &self.companions {
            each_file(file, &ProgressBar::hidden(), |input, content| {
                lookups.add(input, content, encoding).map(ControlFlow::Continue)
            })?;
        }
        for part in &self.parts {
            let mut hit_files = 0;
            each_file(part, progress, |input, content| {
                if is_hits(part, &input.path) {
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
    pub fn check_count(&self, records: u64) -> Result<()> {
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

/// Whether `member` of `part` holds hits. A numbered archive has one such file, named as the
/// archive is.
fn is_hits(part: &InputFile, member: &Path) -> bool {
    !part.is_archive() || member.ends_with(HIT_DATA) || FileName::of(member).is_some()
}

/// Visits an archive's members, or any other file itself.
fn each_file(
    file: &InputFile,
    progress: &ProgressBar,
    mut visit: impl FnMut(&InputFile, &mut dyn Read) -> Result<ControlFlow<()>>,
) -> Result<()> {
    if file.is_archive() {
        file.each_member(progress, |path, member| visit(&file.join(path), member))
    } else {
        visit(file, &mut file.content(progress)?).map(drop)
    }
}
