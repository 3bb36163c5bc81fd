//! The list of a delivery's files, with their sizes, digests and record counts.

use md5::{Digest, Md5};
use skein_base::error::{Result, bail, error};

use super::{MAX_LIST_MIB, read_whole};
use crate::input::{InputFile, decode, each_chunk};

pub(super) const FIRST_KEY: &str = "Datafeed-Manifest-Version";

#[derive(Debug, Default)]
pub(super) struct Manifest {
    pub(super) files: Vec<ManifestEntry>,
    pub(super) records: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct ManifestEntry {
    pub(super) name: String,
    md5: Option<String>,
    size: Option<u64>,
    records: Option<u64>,
}

impl Manifest {
    pub(super) fn read(input: &InputFile) -> Result<Self> {
        let text = read_whole(input, decode(input.open()?, None), MAX_LIST_MIB)?;
        Self::parse(&text).map_err(|error| input.add_context(error))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut manifest = Self::default();
        let mut promised = 0_u64;
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let value = value.trim();
            let number = || {
                value
                    .parse::<u64>()
                    .map_err(|_| error!(BadCopyFileFormat, "{key} is \"{value}\", not a number"))
            };
            match (key.trim(), manifest.files.last_mut()) {
                ("Lookup-Files" | "Data-Files", _) => promised = promised.saturating_add(number()?),
                ("Total-Records", _) => manifest.records = Some(number()?),
                ("Lookup-File" | "Data-File", _) => {
                    manifest
                        .files
                        .push(ManifestEntry { name: value.into(), ..ManifestEntry::default() });
                }
                ("MD5-Digest", Some(file)) => file.md5 = Some(value.to_lowercase()),
                ("File-Size", Some(file)) => file.size = Some(number()?),
                ("Record-Count", Some(file)) => file.records = Some(number()?),
                _ => {}
            }
        }
        if promised != manifest.files.len() as u64 {
            bail!(
                BadCopyFileFormat,
                "promises {promised} files but lists {}",
                manifest.files.len()
            );
        }
        let counted =
            manifest.files.iter().filter_map(|file| file.records).reduce(u64::saturating_add);
        match (manifest.records, counted) {
            (Some(total), Some(counted)) if total != counted => {
                bail!(
                    BadCopyFileFormat,
                    "Total-Records is {total}, but the Record-Count lines add up to {counted}"
                )
            }
            _ => Ok(Self { records: manifest.records.or(counted), ..manifest }),
        }
    }
}

impl ManifestEntry {
    pub(super) fn verify(&self, file: &InputFile) -> Result<()> {
        if let Some(size) = self.size.filter(|size| *size != file.size()) {
            bail!(
                DataCorrupted,
                "{}: has {} bytes, but its manifest gives the size {size}",
                file.name,
                file.size()
            );
        }
        let Some(expected) = &self.md5 else { return Ok(()) };
        let digest = md5(file)?;
        if digest != *expected {
            bail!(
                DataCorrupted,
                "{}: has the MD5 digest {digest}, but its manifest says {expected}",
                file.name
            );
        }
        Ok(())
    }
}

pub(super) fn md5(file: &InputFile) -> Result<String> {
    let mut md5 = Md5::new();
    each_chunk(file.open()?, |chunk| md5.update(chunk)).map_err(|error| file.add_context(error))?;
    Ok(hex::encode(md5.finalize()))
}
