//! What is known of a remote store's folders. An answer, once given, stays the same.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use skein_base::error::{Result, SqlState, bail};

use super::wait;
use crate::metadata::Metadata;

/// The names in a folder. A bucket lets one name be both a file and a folder, which is `Special`.
pub(super) type Entries = BTreeMap<String, Metadata>;

pub(super) struct Listings {
    pub(super) store: Arc<dyn ObjectStore>,
    is_bucket: bool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    folders: HashMap<Path, Arc<Entries>>,
    /// The paths that were looked up while their folders had not been listed.
    paths: HashMap<Path, Option<Metadata>>,
    listed_recursively: HashSet<Path>,
}

impl Known {
    fn metadata(&self, path: &Path) -> Option<Option<Metadata>> {
        let listed = || Some(self.folders.get(&path.parent()?)?.get(path.filename()?).copied());
        self.paths.get(path).copied().or_else(listed)
    }
}

impl Listings {
    pub(super) fn new(store: Arc<dyn ObjectStore>, is_bucket: bool) -> Self {
        Self { store, is_bucket, known: Mutex::default() }
    }

    pub(super) fn metadata(&self, path: &Path) -> Result<Option<Metadata>> {
        let known = self.known.lock().metadata(path);
        let found = match known {
            Some(known) => known,
            None => {
                let found = self.look_up(path)?;
                *self.known.lock().paths.entry(path.clone()).or_insert(found)
            }
        };
        if matches!(found, Some(Metadata::Special)) {
            bail!(WrongObjectType, "is both a file and a folder");
        }
        Ok(found)
    }

    fn look_up(&self, path: &Path) -> Result<Option<Metadata>> {
        let (store, wanted) = (Arc::clone(&self.store), path.clone());
        let object = wait(async move {
            match store.head(&wanted).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found.map(Some),
            }
        });
        let is_denied = object.as_ref().is_err_and(|e| e.state == SqlState::InsufficientPrivilege);
        // Keys that may read `feeds/*` are refused `feeds` itself.
        let may_be_folder = is_denied
            || object.as_ref().is_ok_and(|found| found.as_ref().is_none_or(|file| file.size == 0));
        if may_be_folder && !self.entries(path)?.is_empty() {
            return Ok(Some(Metadata::Folder));
        }
        Ok(object?.map(|file| Metadata::File((&file).into())))
    }

    pub(super) fn entries(&self, folder: &Path) -> Result<Arc<Entries>> {
        {
            let known = self.known.lock();
            if let Some(entries) = known.folders.get(folder) {
                return Ok(Arc::clone(entries));
            } else if matches!(known.metadata(folder), Some(None | Some(Metadata::File(_)))) {
                return Ok(Arc::default());
            }
        }
        let (store, prefix) = (Arc::clone(&self.store), folder.clone());
        let listed = wait(async move { store.list_with_delimiter(Some(&prefix)).await })?;
        let mut entries = Entries::new();
        for file in listed.objects.iter().filter(|file| self.is_file_in(folder, file)) {
            add(&mut entries, &file.location, Metadata::File(file.into()));
        }
        listed.common_prefixes.iter().for_each(|path| add(&mut entries, path, Metadata::Folder));
        Ok(Arc::clone(self.known.lock().folders.entry(folder.clone()).or_insert(entries.into())))
    }

    pub(super) fn list_recursively(&self, root: &Path) -> Result<()> {
        let mut ancestors = std::iter::successors(Some(root.clone()), Path::parent);
        if ancestors.any(|folder| self.known.lock().listed_recursively.contains(&folder)) {
            return Ok(());
        }
        let (store, prefix) = (Arc::clone(&self.store), root.clone());
        let files: Vec<_> = match wait(async move { store.list(Some(&prefix)).try_collect().await })
        {
            // What is refused or oddly named may lie in a folder that is not needed. Each is then
            // listed by itself, and gives its own error.
            Err(_) => return Ok(()),
            Ok(listed) => listed,
        };
        let mut folders = HashMap::from([(root.clone(), Entries::new())]);
        for file in files.iter().filter(|file| self.is_file_in(root, file)) {
            let (mut path, mut entry) = (file.location.clone(), Metadata::File(file.into()));
            while let Some(folder) = path.parent().filter(|_| path != *root) {
                add(folders.entry(folder.clone()).or_default(), &path, entry);
                (path, entry) = (folder, Metadata::Folder);
            }
        }
        let mut known = self.known.lock();
        for (folder, entries) in folders {
            known.folders.entry(folder).or_insert(entries.into());
        }
        known.listed_recursively.insert(root.clone());
        Ok(())
    }

    /// In a bucket, consoles and Hadoop stand an empty object in for a folder, which is listed
    /// without its slash.
    fn is_file_in(&self, folder: &Path, object: &ObjectMeta) -> bool {
        let is_marker = self.is_bucket && object.size == 0 && object.location.extension().is_none();
        object.location != *folder && !is_marker
    }
}

fn add(entries: &mut Entries, path: &Path, new: Metadata) {
    let entry = entries.entry(path.filename().unwrap_or_default().into()).or_insert(new);
    *entry = match (*entry, new) {
        (Metadata::File(file), Metadata::Folder) | (Metadata::Folder, Metadata::File(file)) => {
            if file.length == 0 {
                Metadata::Folder
            } else {
                Metadata::Special
            }
        }
        (old, _) => old,
    };
}
