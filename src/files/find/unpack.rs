//! Copies of what cannot be read twice where it is: pipes, and the members of archives.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Component, PathBuf};

use indicatif::ProgressBar;

use crate::error::{Result, bail};
use crate::files::input::Input;

const MAX_UNPACKED_GIB: u64 = 64;

pub(super) fn spool(mut pipe: impl Read, name: &str, file_name: &str) -> Result<Input> {
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join(file_name);
    let input = Input::copied(name, path, scratch);
    io::copy(&mut pipe, &mut File::create(&input.path)?).map_err(|error| input.blame(error))?;
    Ok(input)
}

/// A folder of the archive's files that goes by the archive's name.
pub(super) fn archive(archive: &Input) -> Result<Input> {
    let scratch = tempfile::tempdir()?;
    let mut room = MAX_UNPACKED_GIB << 30;
    archive.members(&ProgressBar::hidden(), |name, member| {
        let inside = name.components().filter(|part| matches!(part, Component::Normal(_)));
        let path = scratch.path().join(inside.collect::<PathBuf>());
        let copied = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| io::copy(&mut member.take(room), &mut File::create_new(&path)?));
        room -= copied.map_err(|error| archive.join(name).blame(error))?;
        if room == 0 {
            bail!(
                ProgramLimitExceeded,
                "{}: unpacks to more than {MAX_UNPACKED_GIB} GiB; unpack it and load the folder",
                archive.name
            );
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(Input::copied(&archive.name, scratch.path().into(), scratch))
}
