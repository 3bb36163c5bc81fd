//! Loads the files that arrive in folders, until stopped.
//!
//! A follower stores nothing of its own. A load commits a file's rows together with the record of
//! that load, so after a crash every file is offered again and each is still loaded once. The state
//! kept in memory only saves reading an unchanged file again.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail};
use skein_catalog::Name;
use skein_files::compression::unpacked_name;
use skein_files::find::Skipped;
use skein_files::input::{FileStamp, InputFile};
use skein_files::options::FileFormat;
use skein_files::{adobe, find};
use tokio::task::block_in_place;

use super::{LoadOptions, Summary, load_inputs};
use crate::session::Engine;

/// How many quiet periods to wait for a last line to be ended, or for a log to stop growing.
const MAX_WAIT_QUIET_PERIODS: u32 = 30;
const MAX_FILES_PER_COMMIT: usize = 100;
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(3600);
/// The suffixes that uploads have until they are complete.
const UPLOAD_SUFFIXES: [&str; 7] =
    [".part", ".partial", ".filepart", ".crdownload", ".tmp", "._COPYING_", "~"];

/// What a [`Follower`] reports as it runs.
pub enum Event<'a> {
    Loaded {
        files: &'a [PathBuf],
        summary: Summary,
    },
    Skipped {
        file: &'a str,
    },
    /// A load or a listing failed. The error names the file.
    Failed(&'a Error),
}

pub struct Follower {
    engine: Arc<Engine>,
    table: Name,
    folders: Vec<InputFile>,
    options: LoadOptions,
    /// How long a file must stay unchanged before it is loaded (`--settle`).
    quiet_period: Duration,
    files: HashMap<PathBuf, WatchedFile>,
    /// Why parts of the folders could not be listed last time.
    listing_errors: HashSet<String>,
}

struct WatchedFile {
    input: InputFile,
    stamp: FileStamp,
    changed: Instant,
    state: FileState,
    /// The last failure, which is reported only once.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
enum FileState {
    Waiting { since: Instant },
    Failed { at: Instant, pause: Duration },
    Done,
}

impl Follower {
    pub fn new(
        engine: Arc<Engine>,
        table: Name,
        folders: &[PathBuf],
        options: LoadOptions,
        quiet_period: Duration,
    ) -> Result<Self> {
        let folders = InputFile::of_arguments(folders)?;
        for folder in &folders {
            folder.children()?;
            if folder.stamp().is_some() {
                bail!(WrongObjectType, "{}: is not a folder", folder.name);
            }
        }
        let folders = find::without_managed(folders, &mut Skipped::default())?;
        let (files, listing_errors) = Default::default();
        Ok(Self { engine, table, folders, options, quiet_period, files, listing_errors })
    }

    /// Watches the folders and loads files, for ever. The future may be dropped at any moment.
    pub async fn run(mut self, mut report: impl FnMut(Event)) {
        // Each listing of a bucket has a price.
        let scans = if self.folders.iter().any(InputFile::is_remote) { 1 } else { 4 };
        loop {
            let began = Instant::now();
            block_in_place(|| self.scan_folders(&mut report));
            // A very large folder is scanned less often.
            let pause = (self.quiet_period / scans).max(began.elapsed() * 4).max(MIN_PAUSE);
            let (ready, growing) = block_in_place(|| self.due_files(began, &mut report));
            let has_backlog = ready.len() == MAX_FILES_PER_COMMIT;
            self.load_files(ready, false, &mut report).await;
            self.load_files(growing, true, &mut report).await;
            tokio::time::sleep(if has_backlog { Duration::ZERO } else { pause }).await;
        }
    }

    fn scan_folders(&mut self, report: &mut impl FnMut(Event)) {
        let (mut before, mut listing_errors) = (std::mem::take(&mut self.files), HashSet::new());
        let walk = |folder: &InputFile| {
            find::walk(&folder.refreshed(), usize::MAX, &mut Skipped::default())
        };
        for found in self.folders.iter().flat_map(walk) {
            let input = match found {
                Ok(input) => input,
                Err(error) => {
                    if !self.listing_errors.contains(&error.message) {
                        report(Event::Failed(&error));
                    }
                    listing_errors.insert(error.message);
                    continue;
                }
            };
            let Some(stamp) = input.stamp() else { continue };
            if self.files.contains_key(&input.path) {
                continue;
            }
            let (changed, path) = (Instant::now(), input.path.clone());
            let state = FileState::Waiting { since: changed };
            let file = match before.remove(&path) {
                None => WatchedFile { input, stamp, changed, state, failure: None },
                Some(file) if file.stamp == stamp => WatchedFile { input, ..file },
                Some(file @ WatchedFile { state: FileState::Waiting { .. }, .. }) => {
                    WatchedFile { input, stamp, changed, ..file }
                }
                Some(file) => WatchedFile { input, stamp, changed, state, ..file },
            };
            self.files.insert(path, file);
        }
        // A listing that fails for a while must not have every file read again.
        before
            .retain(|_, file| !listing_errors.is_empty() && matches!(file.state, FileState::Done));
        self.files.extend(before);
        self.listing_errors = listing_errors;
    }

    /// The files that have stopped changing, oldest first, and the logs that keep growing.
    fn due_files(
        &mut self,
        now: Instant,
        report: &mut impl FnMut(Event),
    ) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (quiet_period, asked) = (self.quiet_period, self.options.reading.asked_format());
        let max_wait = quiet_period.saturating_mul(MAX_WAIT_QUIET_PERIODS);
        let is_quiet =
            |file: &WatchedFile| now.checked_duration_since(file.changed) >= Some(quiet_period);
        // One file of a delivery brings the others with it.
        let changing = self.files.values().filter(|file| !is_quiet(file));
        let arriving: HashSet<_> =
            changing.filter_map(|file| adobe::period_of(&file.input)).collect();
        let open = self.files.values_mut().filter(|file| !matches!(file.state, FileState::Done));
        let (mut ready, mut growing) = (Vec::new(), Vec::new());
        for file in open.sorted_by_key(|file| (file.stamp.modified, file.input.path.clone())) {
            let input = &file.input;
            let since = match file.state {
                FileState::Waiting { since } => since,
                FileState::Failed { at, pause } if now - at >= pause => at,
                _ => continue,
            };
            let is_upload = UPLOAD_SUFFIXES.iter().any(|end| input.name.ends_with(end));
            if is_upload || file.stamp.length == 0 || ready.len() == MAX_FILES_PER_COMMIT {
                continue;
            }
            let format = FileFormat::of(&input.path).or(asked);
            if is_quiet(file) && !is_wanted(input, asked) {
                report(Event::Skipped { file: &input.name });
                file.state = FileState::Done;
            } else if adobe::period_of(input).is_some_and(|period| arriving.contains(&period)) {
                continue;
            } else if is_quiet(file)
                && (now - file.changed >= max_wait || !ends_inside_a_line(file, format))
            {
                ready.push(input.path.clone());
            } else if now - since >= max_wait && is_live_log(input, format, asked) {
                growing.push(input.path.clone());
            }
        }
        (ready, growing)
    }

    /// Loads files together or, if that fails, in ever smaller groups until the bad files are
    /// isolated.
    async fn load_files(
        &mut self,
        files: Vec<PathBuf>,
        are_growing: bool,
        report: &mut impl FnMut(Event),
    ) {
        let mut groups = vec![files];
        while let Some(mut files) = groups.pop() {
            files.retain(|path| {
                let file = &self.files[path];
                file.input.stamp().is_some_and(|stamp| are_growing || stamp == file.stamp)
            });
            if files.is_empty() {
                continue;
            }
            let (table, options) = (self.table.clone(), self.options.clone());
            let options = LoadOptions { are_growing, is_following: true, ..options };
            let inputs = files.iter().map(|path| self.files[path].input.clone()).collect();
            match load_inputs(&self.engine, table, inputs, options, ProgressBar::hidden()).await {
                Ok(summary) => {
                    let again = FileState::Waiting { since: Instant::now() };
                    for path in &files {
                        self.files.entry(path.clone()).and_modify(|file| {
                            file.state = if are_growing { again } else { FileState::Done };
                            file.failure = None;
                        });
                    }
                    report(Event::Loaded { files: &files, summary });
                }
                Err(_) if files.len() > 1 => {
                    groups.extend([files.split_off(files.len() / 2), files])
                }
                Err(error) => {
                    let Some(file) = self.files.get_mut(&files[0]) else { continue };
                    file.fail(error, self.quiet_period, report);
                }
            }
        }
    }
}

impl WatchedFile {
    /// Reports a failure and schedules a retry. Every failure is retried, since its cause may be
    /// temporary, such as a full disk.
    fn fail(&mut self, error: Error, quiet_period: Duration, report: &mut impl FnMut(Event)) {
        let pause = match self.state {
            FileState::Failed { pause, .. } => (pause * 2).min(MAX_RETRY_PAUSE),
            _ => quiet_period.clamp(MIN_PAUSE, MAX_RETRY_PAUSE),
        };
        self.state = FileState::Failed { at: Instant::now(), pause };
        if self.failure.as_ref() != Some(&error.message) {
            self.failure = Some(error.message.clone());
            let is_named = error.message.starts_with(&*self.input.name);
            report(Event::Failed(&if is_named { error } else { self.input.add_context(error) }));
        }
    }
}

fn is_wanted(file: &InputFile, asked: Option<FileFormat>) -> bool {
    let takes_feeds = asked.is_none_or(|format| format == FileFormat::Adobe);
    // An unreadable file counts as a delivery, so that the load reports what is wrong.
    let is_delivery = || !matches!(adobe::belongs_to(file, asked.is_some()), Ok(None));
    match (FileFormat::of(&file.path), asked) {
        _ if takes_feeds && is_delivery() || file.is_archive() => true,
        (_, Some(FileFormat::Adobe)) | (None, None) => false,
        (Some(declared), Some(asked)) => declared == asked,
        _ => true,
    }
}

/// Whether a plain text file lacks its last line end, the only sign that it is incomplete. Other
/// formats fail to load until they are whole.
fn ends_inside_a_line(file: &WatchedFile, format: Option<FileFormat>) -> bool {
    is_plain(&file.input)
        && format.is_some_and(FileFormat::is_text)
        // In UTF-16 a line's last byte may be zero.
        && file.input.tail().is_ok_and(|tail| tail.is_some_and(|[last]| !b"\n\r\0".contains(&last)))
}

fn is_live_log(file: &InputFile, format: Option<FileFormat>, asked: Option<FileFormat>) -> bool {
    format == Some(FileFormat::Log) && is_plain(file) && is_wanted(file, asked)
}

fn is_plain(file: &InputFile) -> bool {
    let name = file.name.to_lowercase();
    !file.is_archive() && unpacked_name(&name) == name
}
