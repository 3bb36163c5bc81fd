//! The files found for one delivery, and whether they make a whole one.

use super::manifest::Manifest;
use super::{COLUMN_HEADERS, Delivery, FileName, Id, UNFINISHED, is_companion, is_unfinished};
use crate::error::{Result, bail};
use crate::load::find::{self, Skipped};
use crate::load::input::Input;

pub(in crate::load) struct Files {
    pub(in crate::load) id: Id,
    pub(in crate::load) inputs: Vec<Input>,
}

impl Files {
    /// Whether `file` holds headers or a lookup that lie unpacked beside this delivery's hits.
    pub(in crate::load) fn has_lookup(&self, file: &Input) -> bool {
        is_companion(file)
            && self.inputs.iter().any(|input| input.path.parent() == file.path.parent())
    }

    /// The delivery, or none if it is still arriving.
    pub(in crate::load) fn assemble(mut self, skipped: &mut Skipped) -> Result<Option<Delivery>> {
        let Some(first) = self.inputs.first().cloned() else { return Ok(None) };
        if self.inputs.iter().any(is_unfinished) {
            skipped.add(&self.inputs, UNFINISHED);
            return Ok(None);
        }
        self.take(|name| name.extension == "fin");
        let manifest = self.take(|name| name.extension == "txt").pop();
        let manifest = manifest.map(|file| self.follow(&file, skipped)).transpose()?;
        let mut companions = self.take(|name| name.is_lookups);
        let mut parts = self.inputs;
        if parts.is_empty() && manifest.is_none() {
            skipped.add(&companions, "no hits have come for it");
            return Ok(None);
        }
        if companions.is_empty() && first.folder().path.join(COLUMN_HEADERS).exists() {
            companions = find::list(&first.folder(), 1)?;
            companions.retain(is_companion);
        }
        let (name, period) = name_and_period(self.id, &first);
        put_in_order(&mut parts).map_err(|error| error.at(&name))?;
        Ok(Some(Delivery { name, period, parts, companions, manifest, columns: Vec::new() }))
    }

    fn take(&mut self, wanted: fn(FileName) -> bool) -> Vec<Input> {
        self.inputs.extract_if(.., |file| FileName::of(&file.path).is_some_and(wanted)).collect()
    }

    /// Keeps exactly the files that a manifest lists. Others are left over from an earlier sending.
    fn follow(&mut self, file: &Input, skipped: &mut Skipped) -> Result<Manifest> {
        let manifest = Manifest::read(file)?;
        let mut names: Vec<_> = manifest.files.iter().map(|listed| &listed.name).collect();
        let unlisted = self.inputs.extract_if(.., |input| !names.contains(&&input.file_name()));
        skipped.add(&unlisted.collect::<Vec<_>>(), "not in the manifest");
        names.retain(|name| self.inputs.iter().all(|input| input.file_name() != **name));
        match names.first() {
            Some(absent) => bail!(IoError, "{}: lists {absent}, which is missing", file.name),
            None => Ok(manifest),
        }
    }
}

fn name_and_period(id: Id, file: &Input) -> (String, Option<String>) {
    match id {
        Id::Named { period, .. } => (file.folder().join(&period).name.to_string(), Some(period)),
        Id::Alone(_) => {
            // An unpacked delivery often lies in a folder named after its archive.
            let folder = FileName::of(&file.folder().path).filter(|_| !file.is_archive());
            (file.name.to_string(), folder.map(|name| name.period))
        }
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
