//! A file to read, and the ways of opening one: as stored, unzipped, as text, or member by member.
//!
//! Only this module knows whether a file is local or remote, so every reader takes both.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::error::{Error, Result, SqlState, error};
use skein_base::remote::RemoteUrl;
use tempfile::TempDir;
use zip::ZipArchive;

pub use super::metadata::FileStamp;

use super::compression::{self, unpacked_name};
use super::decompression_limit::RatioMeter;
use super::metadata::Metadata;
use super::remote::{ObjectReader, RemotePath};
use super::{FileAccess, hive};

const PARQUET_MAGIC: [u8; 4] = *b"PAR1";
const HEAD_BYTES: u64 = 64 << 10;
const READ_SIZE: usize = 256 << 10;

/// A file or folder, with its name for messages and the access under which it is opened.
#[derive(Clone, Debug)]
pub struct InputFile {
    /// The name that messages show.
    pub name: Arc<str>,
    /// For a remote file its URL, which serves only to tell its name and its folder.
    pub path: PathBuf,
    remote: Option<RemotePath>,
    /// Keeps a copy of standard input, or an archive's members, on disk while they are needed.
    scratch: Option<Arc<TempDir>>,
    pub access: FileAccess,
    /// How many levels the file lies below the path that the user named.
    pub(crate) depth: usize,
}

/// A file's bytes as they are stored.
pub trait Stored: Read + Seek {}

impl<T: Read + Seek> Stored for T {}

impl InputFile {
    /// A local file or folder.
    pub fn new(path: &Path, access: &FileAccess) -> Self {
        let (name, access) = (path.to_string_lossy().into(), access.clone());
        Self { name, path: path.into(), remote: None, scratch: None, access, depth: 0 }
    }

    fn at(remote: RemotePath, access: &FileAccess) -> Self {
        let local = Self::new(remote.url.to_string().as_ref(), access);
        Self { remote: Some(remote), ..local }
    }

    /// The files and folders that a path, a URL or a glob names.
    pub(crate) fn matching(written: &str, access: &FileAccess) -> Result<Vec<Self>> {
        let with_name = |error: Error| error.at(written);
        Ok(match RemoteUrl::parse(written)? {
            Some(url) => (access.expand_url(&url).map_err(with_name)?.into_iter())
                .map(|(remote, depth)| Self { depth, ..Self::at(remote, access) })
                .collect(),
            None => (access.expand(written).map_err(with_name)?.into_iter())
                .map(|(path, depth)| Self { depth, ..Self::new(&path, access) })
                .collect(),
        })
    }

    /// What the arguments of a command name. The shell has expanded their globs, but for URLs'.
    pub fn of_arguments(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let named = paths.iter().map(|path| match path.to_str().filter(|p| RemoteUrl::is_url(p)) {
            Some(url) => Self::matching(url, &FileAccess::Anywhere),
            None => Ok(vec![Self::new(path, &FileAccess::Anywhere)]),
        });
        named.flatten_ok().collect()
    }

    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// The same file, without what has been learnt of a remote store so far.
    pub fn refreshed(&self) -> Self {
        Self { remote: self.remote.as_ref().map(RemotePath::refreshed), ..self.clone() }
    }

    /// A temporary copy that skein has made in `scratch`.
    pub fn copied(name: &str, path: PathBuf, scratch: TempDir) -> Self {
        let scratch = Some(Arc::new(scratch));
        Self { name: name.into(), scratch, ..Self::new(&path, &FileAccess::Anywhere) }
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
            Some(_) if self.depth == 0 => None,
            _ if RemoteUrl::is_url(&self.name) => Some(PathBuf::from(&*self.name)),
            None => self.path.canonicalize().ok(),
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
        let remote = self.remote.as_ref().map(|own| own.join(&relative.as_ref().to_string_lossy()));
        Self { name, path: self.path.join(relative), remote, depth, ..self.clone() }
    }

    pub fn folder(&self) -> Self {
        let parent = |path: &Path| path.parent().unwrap_or(Path::new("")).to_owned();
        let name = parent(Path::new(&*self.name)).to_string_lossy().into();
        let remote = self.remote.as_ref().map(|own| own.parent().unwrap_or_else(|| own.clone()));
        let depth = self.depth.saturating_sub(1);
        Self { name, path: parent(&self.path), remote, depth, ..self.clone() }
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

    /// `None` if nothing is there.
    pub(crate) fn metadata(&self) -> Result<Option<Metadata>> {
        let found = match &self.remote {
            Some(remote) => remote.metadata(),
            None => match self.path.metadata().and_then(Metadata::try_from) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                found => found.map(Some).map_err(Error::from),
            },
        };
        found.map_err(|error| self.add_context(error))
    }

    /// Takes what may not be looked at for absent. A remote store that fails to answer is an error,
    /// since what lies beside a file decides how it is read.
    pub(crate) fn if_visible<T: Default>(&self, found: Result<T>) -> Result<T> {
        match found {
            Err(error) if self.is_remote() && error.state != SqlState::InsufficientPrivilege => {
                Err(error)
            }
            found => Ok(found.unwrap_or_default()),
        }
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(self.if_visible(self.metadata())?.is_some())
    }

    pub(crate) fn is_folder(&self) -> Result<bool> {
        Ok(matches!(self.if_visible(self.metadata())?, Some(Metadata::Folder)))
    }

    pub(crate) fn is_special(&self) -> bool {
        !self.is_remote() && matches!(self.metadata(), Ok(Some(Metadata::Special)))
    }

    /// What this folder holds, in order of name.
    pub fn children(&self) -> Result<Vec<Self>> {
        let list = || -> Result<Vec<OsString>> {
            Ok(match &self.remote {
                Some(remote) => remote.names()?.into_iter().map(OsString::from).collect(),
                None => {
                    let entries = Path::new(".").join(&self.path).read_dir()?;
                    entries.map_ok(|entry| entry.file_name()).try_collect()?
                }
            })
        };
        let names = list().map_err(|error| self.add_context(error))?;
        Ok(names.iter().sorted().map(|name| self.join(name)).collect())
    }

    /// Prepares for a walk of all that is below this folder.
    pub(crate) fn list_recursively(&self) -> Result<()> {
        let listed = self.remote.as_ref().map_or(Ok(()), RemotePath::list_recursively);
        listed.map_err(|error| self.add_context(error))
    }

    /// This folder and those above it, with links resolved.
    pub(crate) fn ancestors(&self) -> Vec<Self> {
        if self.is_remote() {
            let remotes = std::iter::successors(self.remote.clone(), RemotePath::parent);
            return remotes.map(|remote| Self::at(remote, &self.access)).collect();
        }
        let resolved = Path::new(".").join(&self.path).canonicalize();
        resolved.iter().flat_map(|p| p.ancestors()).map(|p| Self::new(p, &self.access)).collect()
    }

    /// Whether it is known that nothing is at another file's [`Self::location`]. Of remote stores,
    /// only this file's own is asked.
    pub fn is_vacant(&self, location: &str) -> bool {
        match RemoteUrl::parse(location) {
            Ok(None) => Path::new(location).try_exists().is_ok_and(|is| !is),
            url => {
                let other = || self.remote.as_ref()?.other(url.ok()??);
                other().is_some_and(|other| matches!(other.metadata(), Ok(None)))
            }
        }
    }

    pub fn size(&self) -> u64 {
        self.stamp().map_or(0, |stamp| stamp.length)
    }

    /// `None` if the file is gone. A remote file's is that of the version which every read gets.
    pub fn stamp(&self) -> Option<FileStamp> {
        match self.metadata() {
            Ok(Some(Metadata::File(stamp))) => Some(stamp),
            _ => None,
        }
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

    pub fn open(&self) -> Result<Box<dyn Stored>> {
        Ok(match &self.remote {
            Some(remote) => {
                Box::new(ObjectReader::new(remote.object().map_err(|e| self.add_context(e))?))
            }
            None => Box::new(self.open_local()?),
        })
    }

    /// A local file that has at least these ranges of this one, at their offsets.
    pub(crate) fn open_ranges(&self, ranges: Vec<Range<u64>>) -> Result<File> {
        let Some(remote) = &self.remote else { return self.open_local() };
        let copy = remote.object().and_then(|object| object.sparse_copy(ranges));
        copy.map_err(|error| self.add_context(error))
    }

    fn open_local(&self) -> Result<File> {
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

    /// The beginning of the text.
    pub(crate) fn head(&self) -> Result<Vec<u8>> {
        let (mut head, text) = (Vec::new(), decode(self.content(&ProgressBar::hidden())?, None));
        text.take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| self.damaged(error))?;
        Ok(head)
    }

    pub(crate) fn is_empty(&self) -> Result<bool> {
        let read = self.content(&ProgressBar::hidden())?.read(&mut [0]);
        Ok(read.map_err(|error| self.damaged(error))? == 0)
    }

    /// The last `N` bytes as they are stored, unless there are fewer.
    pub fn tail<const N: usize>(&self) -> Result<Option<[u8; N]>> {
        self.size().checked_sub(N as u64).map(|offset| self.bytes_at(offset)).transpose()
    }

    fn bytes_at<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let (mut file, mut bytes) = (self.open()?, [0; N]);
        let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| self.add_context(error))
    }

    /// Whether the file begins and ends as Parquet does.
    pub(crate) fn is_parquet(&self) -> Result<bool> {
        Ok(self.tail()? == Some(PARQUET_MAGIC) && self.bytes_at(0)? == PARQUET_MAGIC)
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

/// A temporary folder that is closed to other users of the machine.
pub(crate) fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()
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
