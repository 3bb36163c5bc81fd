//! Lists the files of a folder, and records the files that a load leaves out.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use skein_base::error::Result;
use walkdir::{DirEntry, WalkDir};

use super::hive;
use super::input::InputFile;
use super::managed::{self, Managed};
use super::options::FileFormat;

const IN_STORE: &str = "a skein store's own files";

/// Files left out, and why.
#[derive(Default)]
pub struct Skipped(pub Vec<(String, &'static str)>);

impl Skipped {
    pub fn add<'a>(&mut self, files: impl IntoIterator<Item = &'a InputFile>, why: &'static str) {
        self.0.extend(files.into_iter().map(|file| (file.name.to_string(), why)));
    }
}

/// Leaves out those of the `named` paths that lie in a store, and fails if one lies in the table of
/// a data lake. A file that is named alone is read wherever it lies.
pub fn without_managed(mut named: Vec<InputFile>, skipped: &mut Skipped) -> Result<Vec<InputFile>> {
    if matches!(&*named, [only] if only.depth == 0 && !only.path.is_dir()) {
        return Ok(named);
    }
    let (mut known, mut in_store) = (HashMap::new(), Vec::new());
    for input in std::mem::take(&mut named) {
        let is_folder = input.path.is_dir();
        let folder = if is_folder { input.path.clone() } else { input.folder().path };
        let is_data = is_folder || FileFormat::of(&input.path) == Some(FileFormat::Parquet);
        match *known.entry(folder).or_insert_with_key(|folder| Managed::around(folder)) {
            Some(Managed::Store) => in_store.push(input),
            Some(table) if is_data => return Err(input.add_context(table.refusal())),
            _ => named.push(input),
        }
    }
    skipped.add(&in_store, IN_STORE);
    match in_store.first().filter(|_| named.is_empty()) {
        Some(first) => Err(first.add_context(Managed::Store.refusal())),
        None => Ok(named),
    }
}

/// A folder's files in order of name, without stores, hidden files and markers such as `_SUCCESS`.
pub(crate) fn list(
    folder: &InputFile,
    depth: usize,
    skipped: &mut Skipped,
) -> Result<Vec<InputFile>> {
    walk(folder, depth, skipped).into_iter().collect()
}

/// Like [`list`], but gives an error for each entry that cannot be listed and goes on.
pub fn walk(folder: &InputFile, depth: usize, skipped: &mut Skipped) -> Vec<Result<InputFile>> {
    let root = Path::new(".").join(&folder.path);
    let walk = WalkDir::new(&root).max_depth(depth).follow_links(true).sort_by_file_name();
    let mut entries =
        walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry));
    let mut files = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                files.push(Err(folder.add_context(io::Error::from(error))));
                continue;
            }
        };
        let found = match entry.depth() {
            0 => folder.clone(),
            _ => folder.join(entry.path().strip_prefix(&root).unwrap_or(entry.path())),
        };
        let is_entered = entry.file_type().is_dir() && entry.depth() < depth;
        let access = entry.path_is_symlink().then(|| found.access.resolve(&found.path));
        if let Some(Err(error)) = access {
            files.push(Err(found.add_context(error)));
        } else if entry.file_type().is_file() {
            files.push(Ok(found));
        } else if is_entered {
            let is_store = entry.depth() > 0 && managed::is_store(entry.path());
            match is_store.then_some(Managed::Store).or_else(|| Managed::of(entry.path())) {
                Some(Managed::Store) => skipped.add([&found], IN_STORE),
                Some(table) => files.push(Err(found.add_context(table.refusal()))),
                None => continue,
            }
        }
        if is_entered {
            entries.skip_current_dir();
        }
    }
    files
}

/// A partition folder may start with an underscore, since its column may.
fn is_hidden(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_partition = entry.file_type().is_dir() && hive::parse(&name).is_some();
    name.starts_with('.') || name.starts_with("~$") || name.starts_with('_') && !is_partition
}
