//! A file to read, and the ways of opening one: as stored, unzipped, as text, or member by member.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use skein_base::error::{Error, Result, error};
use tempfile::TempDir;
use zip::ZipArchive;

use super::compression::{self, unpacked_name};
use super::decompression_limit::RatioMeter;
use super::{FileAccess, hive};

const PARQUET_MAGIC: [u8; 4] = *b"PAR1";
const HEAD_BYTES: u64 = 64 << 10;
const READ_SIZE: usize = 256 << 10;

/// A file or folder, with its name for messages and the access under which it is opened.
#[derive(Clone, Debug)]
pub struct InputFile {
    /// The name that messages show.
    pub name: Arc<str>,
    pub path: PathBuf,
    /// Keeps a copy of standard input, or an archive's members, on disk while they are needed.
    scratch: Option<Arc<TempDir>>,
    pub access: FileAccess,
    /// How many levels the file lies below the path that the user named.
    pub(crate) depth: usize,
}

/// The metadata that shows that a file has changed, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    pub inode: u64,
    pub length: u64,
    pub modified: SystemTime,
}

impl InputFile {
    pub fn new(path: &Path, access: &FileAccess) -> Self {
        let name = path.to_string_lossy().into();
        Self { name, path: path.into(), scratch: None, access: access.clone(), depth: 0 }
    }

    /// The files and folders that a path or a glob names.
    pub(crate) fn matching(written: &str, access: &FileAccess) -> Result<Vec<Self>> {
        let paths = access.expand(written).map_err(|error| error.at(written))?.into_iter();
        Ok(paths.map(|(path, depth)| Self { depth, ..Self::new(&path, access) }).collect())
    }

    /// A temporary copy that skein has made in `scratch`.
    pub fn copied(name: &str, path: PathBuf, scratch: TempDir) -> Self {
        let scratch = Some(Arc::new(scratch));
        Self { name: name.into(), path, scratch, access: FileAccess::Anywhere, depth: 0 }
    }

    pub fn is_copied(&self) -> bool {
        self.scratch.is_some()
    }

    /// This file's members, which skein has unpacked into `scratch`.
    pub(crate) fn unpacked(&self, scratch: TempDir) -> Self {
        Self {
            depth: self.depth.max(1),
            ..Self::copied(&self.name, scratch.path().into(), scratch)
        }
    }

    /// Where the file lies, however it was named. A member lies below its archive, and a pipe
    /// nowhere.
    pub fn location(&self) -> Option<PathBuf> {
        match self.scratch {
            None => self.path.canonicalize().ok(),
            Some(_) if self.depth == 0 => None,
            Some(_) => std::path::absolute(&*self.name).ok(),
        }
    }

    /// The keys and values of the folders that partition the file, as in `day=2024-03-01/`, from
    /// the outermost in. Above the path that was named they end at the first plain folder.
    pub(crate) fn partitions(&self) -> Vec<(String, Option<String>)> {
        let is_pipe = self.is_copied() && self.depth == 0;
        let path = std::path::absolute(&*self.name).ok().filter(|_| !is_pipe).unwrap_or_default();
        let mut partitions = Vec::new();
        for (folder, level) in path.iter().rev().skip(1).zip(1..) {
            match hive::parse(&folder.to_string_lossy()) {
                Some(partition) => partitions.insert(0, partition),
                None if level >= self.depth => break,
                None => {}
            }
        }
        partitions
    }

    /// A file below this folder.
    pub fn join(&self, relative: impl AsRef<Path>) -> Self {
        let name = Path::new(&*self.name).join(&relative).to_string_lossy().into();
        let depth = self.depth + relative.as_ref().components().count();
        Self { name, path: self.path.join(relative), depth, ..self.clone() }
    }

    pub fn folder(&self) -> Self {
        let parent = |path: &Path| path.parent().unwrap_or(Path::new("")).to_owned();
        let name = parent(Path::new(&*self.name)).to_string_lossy().into();
        Self { name, path: parent(&self.path), depth: self.depth.saturating_sub(1), ..self.clone() }
    }

    pub(crate) fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The file's name without its extension and a compressor's. `None` for standard input.
    pub(crate) fn stem(&self) -> Option<String> {
        let name = self.file_name();
        let stem = Path::new(unpacked_name(&name)).file_stem()?;
        Some(stem.to_string_lossy().into_owned()).filter(|stem| stem != "-")
    }

    pub fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len())
    }

    /// `None` if the file is gone.
    pub fn stamp(&self) -> Option<FileStamp> {
        let file = self.path.metadata().ok()?;
        Some(FileStamp { inode: file.ino(), length: file.len(), modified: file.modified().ok()? })
    }

    /// Prefixes `error` with this file's name.
    pub fn add_context(&self, error: impl Into<Error>) -> Error {
        error.into().at(&self.name)
    }

    /// Turns a decompressor's error into one that says that this file is damaged.
    pub fn damaged(&self, error: io::Error) -> Error {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        if matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) {
            self.add_context(compression::damage())
        } else {
            self.add_context(error)
        }
    }

    pub fn open(&self) -> Result<File> {
        let path = self.access.resolve(&self.path).map_err(|error| self.add_context(error))?;
        File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                self.add_context(error!(UndefinedFile, "no such file or folder"))
            }
            _ => self.add_context(error),
        })
    }

    /// The content, unpacked if it is compressed.
    pub fn content(&self, progress: &ProgressBar) -> Result<Box<dyn Read>> {
        // Progress counts bytes as they are consumed, not as they are buffered, so that the first
        // rows of a file give an estimate of its row count.
        let stored = progress.wrap_read(BufReader::with_capacity(READ_SIZE, self.open()?));
        compression::unpack(stored).map_err(|error| self.add_context(error))
    }

    /// The beginning of the text, or nothing if it cannot be read.
    pub(crate) fn head(&self) -> Vec<u8> {
        let mut head = Vec::new();
        if let Ok(content) = self.content(&ProgressBar::hidden()) {
            decode(content, None).take(HEAD_BYTES).read_to_end(&mut head).ok();
        }
        head
    }

    pub(crate) fn is_empty(&self) -> bool {
        let content = self.content(&ProgressBar::hidden());
        content.is_ok_and(|mut content| matches!(content.read(&mut [0]), Ok(0)))
    }

    /// Whether the file begins and ends as Parquet does.
    pub(crate) fn is_parquet(&self) -> bool {
        let has_magic = |offset| {
            let mut bytes = [0; PARQUET_MAGIC.len()];
            self.open().is_ok_and(|file| file.read_exact_at(&mut bytes, offset).is_ok())
                && bytes == PARQUET_MAGIC
        };
        has_magic(0) && has_magic(self.size().saturating_sub(PARQUET_MAGIC.len() as u64))
    }

    pub fn is_archive(&self) -> bool {
        let name = self.file_name().to_lowercase();
        [".zip", ".tar", ".tgz"].iter().any(|end| unpacked_name(&name).ends_with(end))
    }

    /// Visits the regular files of an archive in stored order, until `visit` breaks off.
    pub(crate) fn each_member(
        &self,
        progress: &ProgressBar,
        mut visit: impl FnMut(&Path, &mut dyn Read) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let damaged = |error: io::Error| self.damaged(error);
        if self.file_name().to_lowercase().ends_with(".zip") {
            let file = BufReader::with_capacity(READ_SIZE, progress.wrap_read(self.open()?));
            let mut archive = ZipArchive::new(file).map_err(|error| damaged(error.into()))?;
            // Members may overlap or misstate their sizes, so only the whole file's size counts.
            let meter = RatioMeter::default();
            meter.count_stored(self.size());
            for index in 0..archive.len() {
                let member = archive.by_index(index).map_err(|error| damaged(error.into()))?;
                let path = PathBuf::from(&*member.name().map_err(|error| damaged(error.into()))?);
                let (is_file, stated) = (member.is_file(), member.size());
                meter.check_limit(stated).map_err(damaged)?;
                if is_file && visit(&path, &mut meter.unpacked(member))?.is_break() {
                    break;
                }
            }
            return Ok(());
        }
        let mut archive = tar::Archive::new(self.content(progress)?);
        for member in archive.entries().map_err(damaged)? {
            let mut member = member.map_err(damaged)?;
            let path = member.path().map_err(damaged)?.into_owned();
            if member.header().entry_type().is_file() && visit(&path, &mut member)?.is_break() {
                return Ok(());
            }
        }
        // gzip's checksum comes after the last member.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
    }
}

/// Transcodes to UTF-8 and drops a byte order mark. Invalid UTF-8 passes, to be reported by line.
pub(crate) fn decode(bytes: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding.filter(|encoding| *encoding != UTF_8))
        .utf8_passthru(true)
        .strip_bom(true)
        .bom_override(true)
        .build(bytes)
}

/// Reads `bytes` to the end, and passes each chunk to `visit`.
pub fn each_chunk(mut bytes: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 128 << 10];
    loop {
        match bytes.read(&mut buffer)? {
            0 => return Ok(()),
            length => visit(&buffer[..length]),
        }
    }
}
