//! From the paths that a user gave to the sources to load.
//!
//! A file that is named always loads. Of a folder, or an archive, only one format does, and every
//! file left out is listed with the reason.

mod unpack;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use walkdir::{DirEntry, WalkDir};

use super::FileAccess;
use super::adobe::{self, Delivery};
use super::input::Input;
use super::options::FileFormat;
use unpack::Room;

const MAX_NESTED_ARCHIVES: usize = 3;

#[derive(Debug)]
pub enum Source {
    File(Input, FileFormat),
    Delivery(Box<Delivery>),
}

impl Source {
    /// The files that hold its rows.
    pub fn inputs(&self) -> &[Input] {
        match self {
            Self::File(input, _) => std::slice::from_ref(input),
            Self::Delivery(delivery) => &delivery.parts,
        }
    }

    pub fn size(&self) -> u64 {
        self.inputs().iter().map(Input::size).sum()
    }
}

/// Files left out, and why.
#[derive(Default)]
pub struct Skipped(pub Vec<(String, &'static str)>);

impl Skipped {
    pub fn add<'a>(&mut self, files: impl IntoIterator<Item = &'a Input>, why: &'static str) {
        self.0.extend(files.into_iter().map(|file| (file.name.to_string(), why)));
    }
}

pub struct Finder {
    asked: Option<FileFormat>,
    /// The format of a file whose name declares none.
    usual: FileFormat,
    /// The deliveries of files named so far, and the contents of their folders.
    named: HashSet<adobe::Id>,
    listings: HashMap<PathBuf, Vec<Input>>,
    pub sources: Vec<Source>,
    pub skipped: Skipped,
}

impl Finder {
    pub fn find(
        paths: &[PathBuf],
        asked: Option<FileFormat>,
        usual: FileFormat,
        access: &FileAccess,
    ) -> Result<Self> {
        let usual = asked.unwrap_or(usual);
        let (named, listings, sources, skipped) = Default::default();
        let mut finder = Self { asked, usual, named, listings, sources, skipped };
        for path in paths {
            let first = finder.sources.len();
            finder.add_path(Input::new(path, access))?;
            // In whole seconds, so that names decide among files that were copied together.
            finder.keep_one_of_each_delivery(first, |delivery| {
                delivery.modified().map(|time| DateTime::<Utc>::from(time).timestamp())
            });
        }
        finder.keep_one_of_each_delivery(0, |_| ());
        Ok(finder)
    }

    fn add_path(&mut self, input: Input) -> Result<()> {
        if input.path == Path::new("-") {
            return self.add_file(unpack::spool(io::stdin().lock(), "standard input", "-")?);
        }
        let metadata = input.path.metadata().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => input.blame(error!(UndefinedFile, "no such file or folder")),
            _ => input.blame(error),
        })?;
        if metadata.is_dir() {
            self.add_folder(&input, None)
        } else if metadata.is_file() {
            self.add_file(input)
        } else {
            self.add_file(unpack::spool(input.open()?, &input.name, &input.file_name())?)
        }
    }

    fn add_file(&mut self, input: Input) -> Result<()> {
        if adobe::is_unfinished(&input) {
            self.skipped.add([&input], adobe::UNFINISHED);
        } else if let Some(id) = self.delivery_of(&input)? {
            self.add_named_delivery(id, input)?;
        } else if let Some(hits) = adobe::hits_beside(&input).filter(|_| self.takes_feeds()) {
            self.add_file(hits)?;
        } else if input.is_archive() {
            let mut room = Room::of(&input);
            self.add_folder(&room.unpack(&input)?, Some(&mut room))?;
        } else {
            let format = self.asked.or(FileFormat::of(&input.path)).unwrap_or(self.usual);
            self.sources.push(Source::File(input, format));
        }
        Ok(())
    }

    fn takes_feeds(&self) -> bool {
        self.asked.is_none_or(|format| format == FileFormat::Adobe)
    }

    fn delivery_of(&self, file: &Input) -> Result<Option<adobe::Id>> {
        if self.takes_feeds() { adobe::belongs_to(file, self.asked.is_some()) } else { Ok(None) }
    }

    /// One file of a delivery stands for all of it: alone, it would replace the rest.
    fn add_named_delivery(&mut self, id: adobe::Id, named: Input) -> Result<()> {
        if !self.named.insert(id.clone()) {
            return Ok(());
        }
        let adobe::Id::Named { folder, period } = &id else {
            return self.add_delivery(adobe::Files { id, inputs: vec![named] });
        };
        if !self.listings.contains_key(folder) {
            self.listings.insert(folder.clone(), list(&named.folder(), 1)?);
        }
        let mut inputs = Vec::new();
        for file in self.listings[folder].iter().filter(|file| file.name.contains(period)) {
            if self.delivery_of(file)?.as_ref() == Some(&id) {
                inputs.push(file.clone());
            }
        }
        self.add_delivery(adobe::Files { id, inputs })
    }

    fn add_delivery(&mut self, files: adobe::Files) -> Result<()> {
        let delivery = files.assemble(&mut self.skipped)?;
        self.sources.extend(delivery.map(|delivery| Source::Delivery(Box::new(delivery))));
        Ok(())
    }

    fn add_folder(&mut self, folder: &Input, room: Option<&mut Room>) -> Result<()> {
        let (mut deliveries, mut others) = (Vec::new(), Vec::new());
        self.sort_out(folder, room, &mut deliveries, &mut others)?;
        if deliveries.is_empty() {
            return self.add_one_format(folder, others);
        }
        let beside =
            others.iter().filter(|file| !deliveries.iter().any(|files| files.has_lookup(file)));
        self.skipped.add(beside, "not part of a delivery");
        deliveries.into_iter().try_for_each(|files| self.add_delivery(files))
    }

    /// Parts a folder's files into deliveries and the rest, opening archives on the way.
    /// `room` is that of the archive that the folder came from.
    fn sort_out(
        &mut self,
        folder: &Input,
        mut room: Option<&mut Room>,
        deliveries: &mut Vec<adobe::Files>,
        others: &mut Vec<Input>,
    ) -> Result<()> {
        for file in list(folder, usize::MAX)? {
            if let Some(id) = self.delivery_of(&file)? {
                match deliveries.iter_mut().rfind(|files| files.id == id) {
                    Some(files) => files.inputs.push(file),
                    None => deliveries.push(adobe::Files { id, inputs: vec![file] }),
                }
            } else if adobe::is_unfinished(&file) {
                self.skipped.add([&file], adobe::UNFINISHED);
            } else if file.is_archive() {
                let mut own = Room::of(&file);
                let (is_nested, room) = (room.is_some(), room.as_deref_mut().unwrap_or(&mut own));
                room.depth += usize::from(is_nested);
                if room.depth == MAX_NESTED_ARCHIVES {
                    let (name, most) = (&file.name, MAX_NESTED_ARCHIVES);
                    bail!(ProgramLimitExceeded, "{name}: archives nest more than {most} deep");
                }
                self.sort_out(&room.unpack(&file)?, Some(room), deliveries, others)?;
                room.depth -= usize::from(is_nested);
            } else {
                others.push(file);
            }
        }
        Ok(())
    }

    fn add_one_format(&mut self, folder: &Input, files: Vec<Input>) -> Result<()> {
        let declared: BTreeSet<_> =
            files.iter().filter_map(|file| FileFormat::of(&file.path)).collect();
        let chosen = match self.asked {
            Some(asked) => declared.get(&asked).copied(),
            None => declared.first().copied(),
        };
        let before = self.sources.len();
        for file in files {
            if FileFormat::of(&file.path) == chosen && self.usual != FileFormat::Adobe {
                self.sources.push(Source::File(file, chosen.unwrap_or(self.usual)));
            } else {
                self.skipped.add([&file], "another format");
            }
        }
        let waiting = self.skipped.0.iter().any(|(_, why)| *why == adobe::UNFINISHED);
        if self.sources.len() == before && !waiting {
            bail!(IoError, "{}: holds no files to load", folder.name);
        }
        Ok(())
    }

    /// Among the sources from `first` on, the version that ranks highest stays, or of equals the last.
    fn keep_one_of_each_delivery<R: Ord>(&mut self, first: usize, rank: impl Fn(&Delivery) -> R) {
        let sources = self.sources.split_off(first);
        let versions = sources.iter().enumerate().filter_map(|(place, source)| match source {
            Source::Delivery(delivery) => Some((delivery.period.clone()?, (rank(delivery), place))),
            Source::File(..) => None,
        });
        let best = versions.into_grouping_map().max();
        for (place, source) in sources.into_iter().enumerate() {
            match &source {
                Source::Delivery(delivery)
                    if delivery.period.as_ref().is_some_and(|period| best[period].1 != place) =>
                {
                    let why = "the same delivery comes again later";
                    self.skipped.0.push((delivery.name.clone(), why));
                }
                _ => self.sources.push(source),
            }
        }
    }
}

/// A folder's files by name, without hidden ones and markers such as `_SUCCESS`.
pub fn list(folder: &Input, depth: usize) -> Result<Vec<Input>> {
    walk(folder, depth).collect()
}

/// The same, going on past what cannot be listed.
pub fn walk(folder: &Input, depth: usize) -> impl Iterator<Item = Result<Input>> {
    let root = Path::new(".").join(&folder.path);
    let walk =
        WalkDir::new(&root).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
    let entries = walk.into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with(['.', '_'])
    });
    let file = move |entry: Result<DirEntry, walkdir::Error>| {
        let entry = entry.map_err(|error| folder.blame(io::Error::from(error)))?;
        let found = folder.join(entry.path().strip_prefix(&root).unwrap_or(entry.path()));
        if entry.path_is_symlink() {
            found.access.resolve(&found.path).map_err(|error| found.blame(error))?;
        }
        Ok(entry.file_type().is_file().then_some(found))
    };
    entries.map(file).filter_map(Result::transpose)
}
