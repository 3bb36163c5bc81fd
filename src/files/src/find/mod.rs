//! Turns the paths that a user gave into the sources to load.
//!
//! A file that is named always loads. Of the files in a folder or an archive, only those of one
//! format do, and every file left out is listed with the reason.

mod format;
mod unpack;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};

pub use super::listing::{Skipped, walk, without_managed};

use super::adobe::{self, Delivery};
use super::content::TableContent;
use super::input::InputFile;
use super::listing::list;
use super::metadata::Metadata;
use super::options::FileFormat;
use unpack::UnpackBudget;

const MAX_NESTED_ARCHIVES: usize = 3;

/// A unit of loading: one file, or one Adobe delivery.
#[derive(Debug)]
pub enum FileSource {
    File(InputFile, FileFormat),
    Delivery(Box<Delivery>),
}

impl FileSource {
    /// The files that hold the source's rows.
    pub fn inputs(&self) -> &[InputFile] {
        match self {
            Self::File(input, _) => std::slice::from_ref(input),
            Self::Delivery(delivery) => &delivery.parts,
        }
    }

    pub fn size(&self) -> u64 {
        self.inputs().iter().map(InputFile::size).sum()
    }
}

/// The sources found under some paths, and the files that were left out.
pub struct Finder {
    asked: Option<FileFormat>,
    content: TableContent,
    /// The deliveries that the files named so far belong to.
    named: HashSet<adobe::DeliveryId>,
    /// The files in each of those deliveries' folders, so that a folder is listed once.
    listings: HashMap<PathBuf, Vec<InputFile>>,
    pub sources: Vec<FileSource>,
    pub skipped: Skipped,
}

impl Finder {
    /// Searches `paths`. `asked` is the format that the user gave, and `content` what the table holds.
    pub fn find(
        paths: Vec<InputFile>,
        asked: Option<FileFormat>,
        content: TableContent,
    ) -> Result<Self> {
        let (named, listings, sources, skipped) = Default::default();
        let mut finder = Self { asked, content, named, listings, sources, skipped };
        for path in without_managed(paths, &mut finder.skipped)? {
            let first = finder.sources.len();
            finder.add_path(path)?;
            // Rank by whole seconds, so that names decide among files that were copied together.
            finder.keep_one_of_each_delivery(first, |delivery| {
                delivery.modified().map(|time| DateTime::<Utc>::from(time).timestamp())
            });
        }
        finder.keep_one_of_each_delivery(0, |_| ());
        Ok(finder)
    }

    fn add_path(&mut self, input: InputFile) -> Result<()> {
        if input.path == Path::new("-") {
            return self.add_file(unpack::spool(io::stdin().lock(), "standard input", "-")?);
        }
        match input.metadata()? {
            Some(Metadata::Folder) => self.add_folder(&input, None),
            Some(Metadata::File(_)) => self.add_file(input),
            Some(Metadata::Special) => {
                self.add_file(unpack::spool(input.open()?, &input.name, &input.file_name())?)
            }
            None => Err(input.add_context(error!(UndefinedFile, "no such file or folder"))),
        }
    }

    fn add_file(&mut self, input: InputFile) -> Result<()> {
        if adobe::is_unfinished(&input) {
            self.skipped.add([&input], adobe::UNFINISHED);
        } else if let Some(id) = self.delivery_of(&input)? {
            self.add_named_delivery(id, input)?;
        } else if let Some(hits) = adobe::hits_beside(&input)?.filter(|_| self.accepts_feeds()) {
            self.add_file(hits)?;
        } else if input.is_archive() {
            let mut budget = UnpackBudget::of(&input);
            self.add_folder(&budget.unpack(&input)?, Some(&mut budget))?;
        } else {
            let format = self.asked.or(FileFormat::of(&input.path));
            self.add_source(input, format)?;
        }
        Ok(())
    }

    /// `format` is `None` if neither the user nor the name tells it, as for the files of Hive.
    fn add_source(&mut self, input: InputFile, format: Option<FileFormat>) -> Result<()> {
        let format = self.asked.map_or_else(|| format::of(self.content, &input, format), Ok)?;
        self.sources.push(FileSource::File(input, format));
        Ok(())
    }

    fn accepts_feeds(&self) -> bool {
        self.asked.is_none_or(|format| format == FileFormat::Adobe)
    }

    fn delivery_of(&self, file: &InputFile) -> Result<Option<adobe::DeliveryId>> {
        if self.accepts_feeds() { adobe::belongs_to(file, self.asked.is_some()) } else { Ok(None) }
    }

    /// Adds the whole delivery that `named` belongs to. Loaded alone, one file would replace the
    /// rest.
    fn add_named_delivery(&mut self, id: adobe::DeliveryId, named: InputFile) -> Result<()> {
        if !self.named.insert(id.clone()) {
            return Ok(());
        }
        let adobe::DeliveryId::Named { folder, period } = &id else {
            return self.add_delivery(adobe::DeliveryFiles { id, inputs: vec![named] });
        };
        if !self.listings.contains_key(folder) {
            self.listings.insert(folder.clone(), list(&named.folder(), 1, &mut self.skipped)?);
        }
        let mut inputs = Vec::new();
        for file in self.listings[folder].iter().filter(|file| file.name.contains(period)) {
            if self.delivery_of(file)?.as_ref() == Some(&id) {
                inputs.push(file.clone());
            }
        }
        self.add_delivery(adobe::DeliveryFiles { id, inputs })
    }

    fn add_delivery(&mut self, files: adobe::DeliveryFiles) -> Result<()> {
        let delivery = files.assemble(&mut self.skipped)?;
        self.sources.extend(delivery.map(|delivery| FileSource::Delivery(Box::new(delivery))));
        Ok(())
    }

    fn add_folder(&mut self, folder: &InputFile, budget: Option<&mut UnpackBudget>) -> Result<()> {
        let (mut deliveries, mut others) = (Vec::new(), Vec::new());
        self.classify(folder, budget, &mut deliveries, &mut others)?;
        if deliveries.is_empty() {
            return self.add_one_format(folder, others);
        }
        let beside =
            others.iter().filter(|file| !deliveries.iter().any(|files| files.has_lookup(file)));
        self.skipped.add(beside, "not part of a delivery");
        deliveries.into_iter().try_for_each(|files| self.add_delivery(files))
    }

    /// Divides a folder's files into deliveries and the rest, unpacking archives on the way.
    /// `budget` is that of the archive that the folder came from, if any.
    fn classify(
        &mut self,
        folder: &InputFile,
        mut budget: Option<&mut UnpackBudget>,
        deliveries: &mut Vec<adobe::DeliveryFiles>,
        others: &mut Vec<InputFile>,
    ) -> Result<()> {
        for file in list(folder, usize::MAX, &mut self.skipped)? {
            if let Some(id) = self.delivery_of(&file)? {
                match deliveries.iter_mut().rfind(|files| files.id == id) {
                    Some(files) => files.inputs.push(file),
                    None => deliveries.push(adobe::DeliveryFiles { id, inputs: vec![file] }),
                }
            } else if adobe::is_unfinished(&file) {
                self.skipped.add([&file], adobe::UNFINISHED);
            } else if file.is_archive() {
                let mut own = UnpackBudget::of(&file);
                let (is_nested, budget) =
                    (budget.is_some(), budget.as_deref_mut().unwrap_or(&mut own));
                budget.depth += usize::from(is_nested);
                if budget.depth == MAX_NESTED_ARCHIVES {
                    let (name, max) = (&file.name, MAX_NESTED_ARCHIVES);
                    bail!(ProgramLimitExceeded, "{name}: archives nest more than {max} deep");
                }
                self.classify(&budget.unpack(&file)?, Some(budget), deliveries, others)?;
                budget.depth -= usize::from(is_nested);
            } else {
                others.push(file);
            }
        }
        Ok(())
    }

    fn add_one_format(&mut self, folder: &InputFile, files: Vec<InputFile>) -> Result<()> {
        let declared: BTreeSet<_> =
            files.iter().filter_map(|file| FileFormat::of(&file.path)).collect();
        let chosen = match self.asked {
            Some(asked) => declared.get(&asked).copied(),
            None => declared.first().copied(),
        };
        let before = self.sources.len();
        let has_several = files.len() > 1;
        for file in files {
            let has_header = matches!(chosen, Some(FileFormat::Csv | FileFormat::Tsv));
            if FileFormat::of(&file.path) != chosen || self.asked == Some(FileFormat::Adobe) {
                self.skipped.add([&file], "another format");
            } else if has_header && has_several && file.is_empty()? {
                self.skipped.add([&file], "empty");
            } else {
                self.add_source(file, chosen)?;
            }
        }
        let waiting = self.skipped.0.iter().any(|(_, why)| *why == adobe::UNFINISHED);
        if self.sources.len() == before && !waiting {
            bail!(IoError, "{}: holds no files to load", folder.name);
        }
        Ok(())
    }

    /// Keeps one version of each delivery among the sources from index `first` on: the one that
    /// ranks highest, or of equals the last.
    fn keep_one_of_each_delivery<R: Ord>(&mut self, first: usize, rank: impl Fn(&Delivery) -> R) {
        let sources = self.sources.split_off(first);
        let versions = sources.iter().enumerate().filter_map(|(index, source)| match source {
            FileSource::Delivery(delivery) => {
                Some((delivery.period.clone()?, (rank(delivery), index)))
            }
            FileSource::File(..) => None,
        });
        let best = versions.into_grouping_map().max();
        for (index, source) in sources.into_iter().enumerate() {
            match &source {
                FileSource::Delivery(delivery)
                    if delivery.period.as_ref().is_some_and(|period| best[period].1 != index) =>
                {
                    let why = "the same delivery comes again later";
                    self.skipped.0.push((delivery.name.clone(), why));
                }
                _ => self.sources.push(source),
            }
        }
    }
}
