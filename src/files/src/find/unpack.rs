//! Temporary copies of what cannot be read twice where it is: pipes, and the members of archives.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Component, PathBuf};

use indicatif::ProgressBar;
use skein_base::error::{Result, error};

use crate::decompression_limit;
use crate::input::{InputFile, private_folder};

const MAX_UNPACKED_GIB: u64 = 64;
const MAX_MEMBERS: usize = 100_000;

/// Copies a pipe to a temporary file.
pub(super) fn spool(mut pipe: impl Read, name: &str, file_name: &str) -> Result<InputFile> {
    let scratch = private_folder()?;
    let path = scratch.path().join(file_name);
    let input = InputFile::copied(name, path, scratch);
    io::copy(&mut pipe, &mut File::create(&input.path)?)
        .map_err(|error| input.add_context(error))?;
    Ok(input)
}

/// The bytes and files that an archive may still unpack to, together with the archives inside it.
pub(super) struct UnpackBudget {
    bytes: u64,
    files: usize,
    /// How many nested archives are open.
    pub(super) depth: usize,
    is_bound_by_ratio: bool,
}

impl UnpackBudget {
    pub(super) fn of(archive: &InputFile) -> Self {
        let (by_ratio, max) =
            (decompression_limit::max_unpacked_bytes(archive.size()), MAX_UNPACKED_GIB << 30);
        let (bytes, is_bound_by_ratio) = (by_ratio.min(max), by_ratio < max);
        Self { bytes, files: MAX_MEMBERS, depth: 0, is_bound_by_ratio }
    }

    /// Unpacks `archive` into a temporary folder, which messages call by the archive's name.
    pub(super) fn unpack(&mut self, archive: &InputFile) -> Result<InputFile> {
        let scratch = private_folder()?;
        let refusal = |max: String| {
            let advice = "unpack it and load the folder";
            archive.add_context(error!(ProgramLimitExceeded, "holds more than {max}; {advice}"))
        };
        archive.each_member(&ProgressBar::hidden(), |name, member| {
            let too_many = || refusal(format!("{MAX_MEMBERS} files"));
            self.files = self.files.checked_sub(1).ok_or_else(too_many)?;
            let inside = name.components().filter(|part| matches!(part, Component::Normal(_)));
            let path = scratch.path().join(inside.collect::<PathBuf>());
            let copied = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| {
                io::copy(&mut member.take(self.bytes + 1), &mut File::create_new(&path)?)
            });
            let copied = copied.map_err(|error| archive.join(name).add_context(error))?;
            let too_large = || match self.is_bound_by_ratio {
                true => archive.add_context(decompression_limit::limit_error()),
                false => refusal(format!("{MAX_UNPACKED_GIB} GiB")),
            };
            self.bytes = self.bytes.checked_sub(copied).ok_or_else(too_large)?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(archive.unpacked(scratch))
    }
}
