//! Decides whether a table has already loaded a source, or part of it.
//!
//! A file is known by a digest of its unzipped content and of the values that the load adds to it.
//! A file whose beginning has the digest of an earlier load has grown. One that has neither stayed
//! nor grown since it was loaded from the same path has been corrected, or overwritten with other
//! rows, and only the user knows which. A known file that turns up at another path, and is gone
//! from its own, has moved.
//!
//! A delivery is known by its suite and period or, where its name tells neither, by its first hits.
//! A delivery's digest only tells whether it has changed.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use chrono::Utc;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_catalog::{Load, Marks, OnConflict, Table};
use skein_files::Extent;
use skein_files::adobe::Delivery;
use skein_files::find::FileSource;
use skein_files::input::{FileStamp, InputFile};
use skein_files::options::FileFormat;
use skein_files::values::{Constant, ConstantSource};

use super::comparison::{Comparison, Loads};
use super::digest::Digest;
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
                    || self.may_grow
                        && now.identity == before.identity
                        && now.length > before.length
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
    loads: Loads,
    in_this_load: BTreeSet<String>,
    /// Changes to the records of earlier loads, in order, each as it was and as it becomes.
    pub(super) amended: Vec<(Arc<Load>, Arc<Load>)>,
    /// Whether a row that is loaded twice is stored once, since it replaces itself by its key.
    replaces_by_key: bool,
    options: &'a LoadOptions,
    summary: &'a mut Summary,
}

impl<'a> LoadHistory<'a> {
    pub(super) fn of(
        table: Option<&Table>,
        options: &'a LoadOptions,
        summary: &'a mut Summary,
    ) -> Self {
        let replaces_by_key = table.is_some_and(|t| t.def.on_conflict == OnConflict::Replace);
        let loads = table.into_iter().flat_map(Table::loads);
        let loads = loads.map(|load| (load.key.clone(), Arc::clone(load))).collect();
        Self {
            loads,
            in_this_load: BTreeSet::new(),
            amended: Vec::new(),
            replaces_by_key,
            options,
            summary,
        }
    }

    /// For `--replace`: forgets the earlier versions of `source` if it has been corrected, and
    /// returns them. Call it for all sources before any is identified, since one file may now hold
    /// what another held.
    pub(super) fn forget_corrected(
        &mut self,
        source: &FileSource,
        constants: &[Constant],
    ) -> Result<Vec<Arc<Load>>> {
        let FileSource::File(input, format) = source else { return Ok(Vec::new()) };
        let Some(previous) = self.previous(input, constants) else { return Ok(Vec::new()) };
        let found = self.compare((input, *format), constants, &self.loads)?;
        let mut ids = Vec::new();
        if found.corrects(&previous) || self.options.force && found.continues(&previous) {
            let Some(id) = previous.marks.load_id else {
                bail!(
                    ObjectNotInPrerequisiteState,
                    "{}: its earlier rows cannot be told from others, since some came from another \
                     file or from skein 0.1.0; delete them, and load it alone with --force",
                    input.name
                );
            };
            ids.push(id);
            ids.extend(
                self.restored(&found, previous.marks.path).and_then(|load| load.marks.load_id),
            );
        }
        if found.continues(&previous) {
            ids.extend(previous.marks.outdated);
        }
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let is_version = |load: &Load| load.marks.load_id.is_some_and(|id| ids.contains(&id));
        let borrows = |load: &Load| load.marks.borrowed.iter().any(|id| ids.contains(id));
        if let Some(other) = self.loads.values().find(|load| borrows(load) && !is_version(load)) {
            bail!(
                ObjectNotInPrerequisiteState,
                "{}: its earlier rows cannot be replaced, since {} has them too; delete any that \
                 are wrong, and load it with --append",
                input.name,
                other.source
            );
        }
        Ok(self.loads.extract_if(.., |_, load| is_version(load)).map(|(_, load)| load).collect())
    }

    /// The earlier version that the file at `path` has gone back to, if later versions may have
    /// replaced its rows by their keys.
    fn restored(&self, found: &Comparison, path: Option<u64>) -> Option<&Arc<Load>> {
        let known = self.loads.get(&found.digest.text());
        known.filter(|known| self.replaces_by_key && known.marks.path == path)
    }

    /// A source's identity and the part of it to load, or `None` if nothing is new.
    pub(super) fn identify(
        &mut self,
        source: &FileSource,
        constants: &[Constant],
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let stamp = |input: &InputFile| Some((input.clone(), input.stamp()?));
        let stamps = source.inputs().iter().filter_map(stamp).collect();
        let may_grow = matches!(source, FileSource::File(_, FileFormat::Log));
        let found = match source {
            FileSource::File(input, format) => self.file((input, *format), constants)?,
            FileSource::Delivery(delivery) => {
                self.delivery(delivery, Digest::of_constants(constants))?
            }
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
    /// has the same content and it is not to be loaded `again`.
    fn identity(
        &self,
        key: String,
        source: &str,
        digest: &Digest,
        marks: Marks,
        again: bool,
    ) -> Option<SourceIdentity> {
        let earlier = self.loads.get(&key).cloned();
        let is_loaded = earlier.as_ref().is_some_and(|earlier| earlier.digest == digest.text());
        if self.in_this_load.contains(&key) || is_loaded && !again {
            return None;
        }
        let (source, length, digest) = (source.into(), digest.length, digest.text());
        let record = Load { key, source, loaded_at: Utc::now(), rows: 0, length, digest, marks };
        let (origin, superseded, stamps, may_grow) = Default::default();
        Some(SourceIdentity { record, earlier, origin, superseded, stamps, may_grow })
    }

    fn file(
        &mut self,
        file @ (input, _): (&InputFile, FileFormat),
        constants: &[Constant],
    ) -> Result<Option<(SourceIdentity, Extent)>> {
        let LoadOptions { force, append, replace, .. } = *self.options;
        let none = Loads::new();
        let found = self.compare(file, constants, if force { &none } else { &self.loads })?;
        let (previous, path) = (self.previous(input, constants), path_mark(input, constants));
        let continued = previous.as_deref().filter(|previous| found.continues(previous));
        let corrected = previous.as_deref().filter(|previous| found.corrects(previous));
        let undecided = corrected.filter(|_| !(force || append || replace));
        let load_id = match continued {
            Some(previous) => previous.marks.load_id,
            None if found.has_loaded_rows => None,
            None => path.map(|path| (path ^ found.digest.short()).cast_signed()),
        };
        let outdated = match continued {
            Some(previous) => previous.marks.outdated,
            None => undecided.and_then(|previous| previous.marks.load_id),
        };
        let marks = Marks {
            path,
            load_id,
            outdated,
            location: location(input),
            borrowed: found.borrowed.iter().copied().filter(|id| Some(*id) != load_id).collect(),
            ..found.marks.clone()
        };
        let again = force || corrected.is_some() && self.restored(&found, path).is_some();
        let identity = self.identity(found.digest.text(), &input.name, &found.digest, marks, again);
        if undecided.is_some() {
            if !self.replaces_by_key || identity.is_none() {
                bail!(
                    ObjectNotInPrerequisiteState,
                    "{}: has changed since it was loaded; --replace swaps its earlier rows for the \
                     new ones, and --append keeps both",
                    input.name
                );
            }
            self.summary.note(format!(
                "{}: has changed; earlier rows whose keys it now lacks stay, unless you load it \
                 again with --replace",
                input.name
            ));
        }
        let Some(identity) = identity else {
            if continued.is_none() {
                self.record_path(&found.digest.text(), input, constants);
            }
            return Ok(None);
        };
        found.refusal.map_or(Ok(()), Err)?;
        found.notes.into_iter().for_each(|note| self.summary.note(note));
        Ok(Some((identity, found.extent)))
    }

    /// Records that `input` now holds the known content `key`: what was loaded from its path is no
    /// longer there, and unless it is a copy, a later change to it corrects the rows of `key`.
    fn record_path(&mut self, key: &str, input: &InputFile, constants: &[Constant]) {
        let Some(path) = path_mark(input, constants) else { return };
        for load in self.loads_from(input, constants).cloned().collect_vec() {
            self.amend(load, |marks| marks.is_overwritten = true);
        }
        let Some(known) = self.loads.get(key) else { return };
        let Some(old) = known.marks.location.as_deref() else { return };
        let neighbours = self.loads.values().filter(|load| load.marks.path == known.marks.path);
        let (versions, others): (Vec<_>, Vec<_>) =
            neighbours.cloned().partition(|load| load.marks.load_id == known.marks.load_id);
        let is_later = |load: &Arc<Load>| load.loaded_at > known.loaded_at;
        let has_left = known.marks.is_overwritten
            || others.iter().any(|load| is_later(load) && !load.marks.is_overwritten)
            || input.is_vacant(old);
        if has_left && !versions.iter().any(is_later) {
            for load in versions {
                self.amend(load, |marks| {
                    (marks.path, marks.location) = (Some(path), location(input));
                    (marks.is_overwritten, marks.outdated) = (false, None);
                });
            }
        }
    }

    fn amend(&mut self, old: Arc<Load>, change: impl FnOnce(&mut Marks)) {
        if !self.in_this_load.contains(&old.key) {
            let mut new = Arc::clone(&old);
            change(&mut Arc::make_mut(&mut new).marks);
            self.loads.insert(new.key.clone(), Arc::clone(&new));
            self.amended.push((old, new));
        }
    }

    /// The latest load from where `input` lies.
    fn previous(&self, input: &InputFile, constants: &[Constant]) -> Option<Arc<Load>> {
        self.loads_from(input, constants).max_by_key(|load| load.loaded_at).cloned()
    }

    fn loads_from(
        &self,
        input: &InputFile,
        constants: &[Constant],
    ) -> impl Iterator<Item = &Arc<Load>> {
        let path = path_mark(input, constants);
        // 0.1.0 kept only the name.
        let is_same_path = move |load: &&Arc<Load>| match load.marks.path {
            Some(_) => load.marks.path == path,
            None => path.is_some() && load.source == *input.name && self.options.set.is_empty(),
        };
        self.loads.values().filter(is_same_path).filter(|load| !load.marks.is_overwritten)
    }

    /// Compares a file with `loads`: under `constants` or, if that finds nothing, under those that
    /// an earlier load may have added instead.
    fn compare(
        &self,
        file: (&InputFile, FileFormat),
        constants: &[Constant],
        loads: &Loads,
    ) -> Result<Comparison> {
        let under = |seed| Comparison::of(file, seed, loads, self.options);
        let is_known = |found: &Comparison| {
            !found.extent.loaded.is_empty() || loads.contains_key(&found.digest.text())
        };
        let found = under(Digest::of_constants(constants))?;
        if !is_known(&found) {
            for former in former_constants(file, constants, loads) {
                let earlier = under(Digest::of_constants(&former))?;
                if is_known(&earlier) {
                    return Ok(earlier);
                }
            }
        }
        Ok(found)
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
        Ok(self.identity(key, &delivery.name, &digest, marks, self.options.force).map(|identity| {
            let superseded = identity.earlier.as_ref().or(self.loads.get(&unnamed)).cloned();
            let origin = Some(identity.record.key.clone());
            (SourceIdentity { origin, superseded, ..identity }, Extent::WHOLE)
        }))
    }
}

fn location(input: &InputFile) -> Option<String> {
    input.location()?.into_os_string().into_string().ok()
}

/// A hash of where a file lies and of the values of `--set`. `None` for a pipe.
fn path_mark(input: &InputFile, constants: &[Constant]) -> Option<u64> {
    let given = constants.iter().filter(|constant| constant.source == ConstantSource::Option);
    let mut digest = Digest::of_constants(given);
    digest.update(input.location()?.as_os_str().as_bytes());
    Some(digest.short())
}

/// The other constants under which `loads` may know a file. Each costs one more read of the file,
/// so only those are listed that some load gives a reason for.
fn former_constants(
    (input, format): (&InputFile, FileFormat),
    constants: &[Constant],
    loads: &Loads,
) -> Vec<Vec<Constant>> {
    let without = |constants: &[Constant], source| {
        constants.iter().filter(|constant| constant.source != source).cloned().collect_vec()
    };
    let mut formers = vec![constants.to_vec()];
    // A file's name is its metric only while the table has the key of a table of metrics.
    if let Some(metric) = Constant::of_file_name(input, format)
        && loads.values().any(|load| metric.value.iter().any(|stem| load.source.contains(stem)))
    {
        let unnamed = without(constants, ConstantSource::FileName);
        let is_named = unnamed.len() < constants.len();
        formers.push(if is_named { unnamed } else { [constants, &[metric]].concat() });
    }
    // A log may have been rotated into its folders, and 0.1.0 took no values from any.
    let folders = Constant::of_folders(input);
    let is_unpartitioned = |load: &Arc<Load>| {
        let earlier = || InputFile::new(load.source.as_ref(), &input.access);
        format == FileFormat::Log
            || load.marks.path.is_none() && Constant::of_folders(&earlier()) == folders
    };
    if !folders.is_empty() && loads.values().any(is_unpartitioned) {
        formers.extend(formers.iter().map(|c| without(c, ConstantSource::Folder)).collect_vec());
    }
    formers.split_off(1)
}
