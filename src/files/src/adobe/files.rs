//! The files found for one delivery, and whether they make a whole one.

use skein_base::error::{Result, bail};

use super::manifest::{Manifest, md5};
use super::{
    COLUMN_HEADERS, Delivery, DeliveryId, FileName, UNFINISHED, is_companion, is_unfinished,
    original_name,
};
use crate::input::InputFile;
use crate::listing::{self, Skipped};

pub(crate) struct DeliveryFiles {
    pub id: DeliveryId,
    pub inputs: Vec<InputFile>,
}

impl DeliveryFiles {
    /// Whether `file` holds headers or a lookup that lie unpacked beside this delivery's hits.
    pub(crate) fn has_lookup(&self, file: &InputFile) -> bool {
        is_companion(file)
            && self.inputs.iter().any(|input| input.path.parent() == file.path.parent())
    }

    /// Builds the delivery, or returns `None` if it is still arriving.
    pub(crate) fn assemble(mut self, skipped: &mut Skipped) -> Result<Option<Delivery>> {
        let Some(first) = self.inputs.first().cloned() else { return Ok(None) };
        if self.inputs.iter().any(is_unfinished) {
            skipped.add(&self.inputs, UNFINISHED);
            return Ok(None);
        }
        self.drop_copies(skipped)?;
        self.take(|name| name.extension == "fin");
        let manifest = self.take(|name| name.extension == "txt").pop();
        let manifest = manifest.map(|file| self.apply_manifest(&file, skipped)).transpose()?;
        let mut companions = self.take(|name| name.is_lookups);
        let mut parts = self.inputs;
        if parts.is_empty() && manifest.is_none() {
            skipped.add(&companions, "no hits have come for it");
            return Ok(None);
        }
        if companions.is_empty() && first.folder().join(COLUMN_HEADERS).exists()? {
            companions = listing::list(&first.folder(), 1, skipped)?;
            companions.retain(is_companion);
        }
        let (name, period) = name_and_period(self.id, &first);
        sort_parts(&mut parts).map_err(|error| error.at(&name))?;
        Ok(Some(Delivery { name, period, parts, companions, manifest, columns: Vec::new() }))
    }

    /// Of `x.zip` and `x (1).zip`, keeps one if they are the same. Fails if they differ, since
    /// either may be the newer.
    fn drop_copies(&mut self, skipped: &mut Skipped) -> Result<()> {
        self.inputs.sort_by_key(|file| file.file_name().len());
        let mut kept: Vec<InputFile> = Vec::new();
        for file in std::mem::take(&mut self.inputs) {
            match kept.iter().find(|kept| original_name(&kept.path) == original_name(&file.path)) {
                None => kept.push(file),
                Some(original) if md5(original)? == md5(&file)? => skipped.add([&file], "a copy"),
                Some(original) => bail!(
                    BadCopyFileFormat,
                    "{} and {} are one delivery's, but differ; remove the older",
                    original.name,
                    file.name
                ),
            }
        }
        self.inputs = kept;
        Ok(())
    }

    fn take(&mut self, wanted: fn(FileName) -> bool) -> Vec<InputFile> {
        self.inputs.extract_if(.., |file| FileName::of(&file.path).is_some_and(wanted)).collect()
    }

    /// Keeps exactly the files that a manifest lists. Others are left over from an earlier sending.
    fn apply_manifest(&mut self, file: &InputFile, skipped: &mut Skipped) -> Result<Manifest> {
        let manifest = Manifest::read(file)?;
        let mut names: Vec<_> = manifest.files.iter().map(|listed| &listed.name).collect();
        let is_unlisted = |input: &mut InputFile| !names.contains(&&original_name(&input.path));
        let unlisted: Vec<_> = self.inputs.extract_if(.., is_unlisted).collect();
        let holds_hits =
            |file: &&InputFile| FileName::of(&file.path).is_some_and(|n| !n.is_lookups);
        // Applying the manifest would delete the period's rows, though it may itself be the
        // leftover.
        if let Some(hits) = unlisted.iter().find(holds_hits)
            && !self.inputs.iter().any(|file| holds_hits(&file))
        {
            let (manifest, hits) = (&file.name, hits.file_name());
            bail!(
                BadCopyFileFormat,
                "{manifest}: does not list {hits}; remove the older of the two"
            );
        }
        skipped.add(&unlisted, "not in the manifest");
        names.retain(|name| self.inputs.iter().all(|input| original_name(&input.path) != **name));
        match names.first() {
            Some(absent) => bail!(IoError, "{}: lists {absent}, which is missing", file.name),
            None => Ok(manifest),
        }
    }
}

fn name_and_period(id: DeliveryId, file: &InputFile) -> (String, Option<String>) {
    match id {
        DeliveryId::Named { period, .. } => {
            (file.folder().join(&period).name.to_string(), Some(period))
        }
        DeliveryId::Alone(_) => {
            // An unpacked delivery often lies in a folder named after its archive.
            let folder = FileName::of(&file.folder().path).filter(|_| !file.is_archive());
            (file.name.to_string(), folder.map(|name| name.period))
        }
    }
}

/// Sorts parts by number, and refuses a gap or two copies of the same hits.
fn sort_parts(parts: &mut [InputFile]) -> Result<()> {
    let number =
        |part: &InputFile| FileName::of(&part.path).and_then(|name| name.part).unwrap_or(1);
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
