//! Lists the files of a folder, and records the files that a load leaves out.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use skein_base::error::{Result, bail};

use super::hive;
use super::input::InputFile;
use super::managed::{self, Managed};
use super::metadata::Metadata;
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
    if matches!(&*named, [only] if only.depth == 0 && !only.is_folder()?) {
        return Ok(named);
    }
    let (mut known, mut in_store) = (HashMap::new(), Vec::new());
    for input in std::mem::take(&mut named) {
        let is_folder = input.is_folder()?;
        let folder = if is_folder { input.clone() } else { input.folder() };
        let is_data = is_folder || FileFormat::of(&input.path) == Some(FileFormat::Parquet);
        let managed = match known.entry(folder.path.clone()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(Managed::around(&folder)?),
        };
        match managed {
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
    let mut walk = Walk { files: Vec::new(), skipped, open: Vec::new() };
    let listed = if depth > 1 { folder.list_recursively() } else { Ok(()) };
    if let Err(error) = listed.and_then(|()| walk.enter(folder, depth)) {
        walk.files.push(Err(error));
    }
    walk.files
}

struct Walk<'a> {
    files: Vec<Result<InputFile>>,
    skipped: &'a mut Skipped,
    /// Where the folders lie that are being walked, to which a link must not lead back.
    open: Vec<Option<PathBuf>>,
}

impl Walk<'_> {
    fn enter(&mut self, folder: &InputFile, depth: usize) -> Result<()> {
        let is_store = !self.open.is_empty() && managed::is_store(folder)?;
        match if is_store { Some(Managed::Store) } else { Managed::of(folder)? } {
            Some(Managed::Store) => self.skipped.add([folder], IN_STORE),
            Some(table) => return Err(folder.add_context(table.refusal())),
            None => {
                let (children, location) = (folder.children()?, folder.location());
                if location.is_some() && self.open.contains(&location) {
                    bail!(IoError, "{}: is a link to a folder above it", folder.name);
                }
                self.open.push(location);
                for child in children {
                    if let Err(error) = self.visit(child, depth - 1) {
                        self.files.push(Err(error));
                    }
                }
                self.open.pop();
            }
        }
        Ok(())
    }

    fn visit(&mut self, entry: InputFile, depth: usize) -> Result<()> {
        if is_hidden(&entry)? {
            return Ok(());
        }
        let is_link = !entry.is_remote() && entry.path.is_symlink();
        if is_link {
            entry.access.resolve(&entry.path).map_err(|error| entry.add_context(error))?;
        }
        match entry.metadata()? {
            Some(Metadata::File(_)) => self.files.push(Ok(entry)),
            Some(Metadata::Folder) if depth > 0 => self.enter(&entry, depth)?,
            None if is_link => bail!(IoError, "{}: is a link that leads nowhere", entry.name),
            _ => {}
        }
        Ok(())
    }
}

/// A partition folder may start with an underscore, since its column may.
fn is_hidden(entry: &InputFile) -> Result<bool> {
    let name = entry.file_name();
    Ok(name.starts_with('.')
        || name.starts_with("~$")
        || name.starts_with('_') && !(hive::parse(&name).is_some() && entry.is_folder()?))
}
