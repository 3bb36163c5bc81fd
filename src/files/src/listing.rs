//! Lists the files of a folder, and records the files that a load leaves out.

use std::io;
use std::path::Path;

use skein_base::error::Result;
use walkdir::{DirEntry, WalkDir};

use super::input::InputFile;

/// Files left out, and why.
#[derive(Default)]
pub struct Skipped(pub Vec<(String, &'static str)>);

impl Skipped {
    pub fn add<'a>(&mut self, files: impl IntoIterator<Item = &'a InputFile>, why: &'static str) {
        self.0.extend(files.into_iter().map(|file| (file.name.to_string(), why)));
    }
}

/// A folder's files in order of name, without hidden ones and markers such as `_SUCCESS`.
pub fn list(folder: &InputFile, depth: usize) -> Result<Vec<InputFile>> {
    walk(folder, depth).collect()
}

/// Like [`list`], but yields an error for each entry that cannot be listed and goes on.
pub fn walk(folder: &InputFile, depth: usize) -> impl Iterator<Item = Result<InputFile>> {
    let root = Path::new(".").join(&folder.path);
    let walk =
        WalkDir::new(&root).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
    let entries = walk.into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with(['.', '_'])
    });
    let file = move |entry: Result<DirEntry, walkdir::Error>| {
        let entry = entry.map_err(|error| folder.add_context(io::Error::from(error)))?;
        let found = folder.join(entry.path().strip_prefix(&root).unwrap_or(entry.path()));
        if entry.path_is_symlink() {
            found.access.resolve(&found.path).map_err(|error| found.add_context(error))?;
        }
        Ok(entry.file_type().is_file().then_some(found))
    };
    entries.map(file).filter_map(Result::transpose)
}
