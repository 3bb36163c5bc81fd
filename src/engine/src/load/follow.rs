//! Loads the files that arrive in folders, for as long as it runs.
//!
//! It stores nothing of its own. A load commits a file's rows together with the record that the table
//! has had it, so after a crash every file is offered again and each is still taken once. What is
//! kept here, in memory, only saves reading a file again that has not changed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_catalog::Name;
use skein_files::input::{Input, Stamp};
use skein_files::options::FileFormat;
use skein_files::{FileAccess, adobe, find};
use tokio::task::block_in_place;

use super::{LoadOptions, Summary, load};
use crate::session::Engine;

/// How many settling times to wait for a line to be ended, or for a log to rest.
const PATIENCE: u32 = 30;
const FILES_PER_COMMIT: usize = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(3600);
/// What uploads are called until they are complete.
const UNFINISHED: [&str; 6] = [".part", ".partial", ".filepart", ".crdownload", ".tmp", "~"];

pub enum Event<'a> {
    Loaded {
        files: &'a [PathBuf],
        summary: Summary,
    },
    Skipped {
        file: &'a str,
    },
    /// The error names the file.
    Failed(&'a Error),
}

pub struct Follower {
    engine: Arc<Engine>,
    table: Name,
    folders: Vec<Input>,
    options: LoadOptions,
    /// How long a file must stay as it is.
    settle: Duration,
    files: HashMap<PathBuf, Watched>,
    /// Why parts of the folders could not be listed last time.
    unlisted: HashSet<String>,
}

struct Watched {
    input: Input,
    stamp: Stamp,
    changed: Instant,
    state: State,
    /// The last failure, which is reported only once.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
enum State {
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
        settle: Duration,
    ) -> Result<Self> {
        let folders =
            folders.iter().map(|path| Input::new(path, &FileAccess::Anywhere)).collect_vec();
        for folder in &folders {
            folder.path.read_dir().map_err(|error| folder.blame(error))?;
        }
        let (files, unlisted) = Default::default();
        Ok(Self { engine, table, folders, options, settle, files, unlisted })
    }

    /// May be dropped at any moment.
    pub async fn run(mut self, mut report: impl FnMut(Event)) {
        loop {
            let began = Instant::now();
            block_in_place(|| self.look(&mut report));
            // A very large folder is looked at less often.
            let pause = (self.settle / 4).max(began.elapsed() * 4).max(SHORTEST_PAUSE);
            let (settled, growing) = block_in_place(|| self.due(began, &mut report));
            let has_backlog = settled.len() == FILES_PER_COMMIT;
            self.take(settled, false, &mut report).await;
            self.take(growing, true, &mut report).await;
            tokio::time::sleep(if has_backlog { Duration::ZERO } else { pause }).await;
        }
    }

    fn look(&mut self, report: &mut impl FnMut(Event)) {
        let (mut before, mut unlisted) = (std::mem::take(&mut self.files), HashSet::new());
        for found in self.folders.iter().flat_map(|folder| find::walk(folder, usize::MAX)) {
            let input = match found {
                Ok(input) => input,
                Err(error) => {
                    if !self.unlisted.contains(&error.message) {
                        report(Event::Failed(&error));
                    }
                    unlisted.insert(error.message);
                    continue;
                }
            };
            let Some(stamp) = input.stamp() else { continue };
            if self.files.contains_key(&input.path) {
                continue;
            }
            let (changed, path) = (Instant::now(), input.path.clone());
            let state = State::Waiting { since: changed };
            let file = match before.remove(&path) {
                None => Watched { input, stamp, changed, state, failure: None },
                Some(file) if file.stamp == stamp => file,
                Some(file @ Watched { state: State::Waiting { .. }, .. }) => {
                    Watched { stamp, changed, ..file }
                }
                Some(file) => Watched { stamp, changed, state, ..file },
            };
            self.files.insert(path, file);
        }
        self.unlisted = unlisted;
    }

    /// The files that have come to rest, oldest first, and the logs that will not.
    fn due(
        &mut self,
        now: Instant,
        report: &mut impl FnMut(Event),
    ) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (settle, asked) = (self.settle, self.options.reading.asked_format());
        let patience = settle.saturating_mul(PATIENCE);
        let is_at_rest = |file: &Watched| now.checked_duration_since(file.changed) >= Some(settle);
        // One file of a delivery brings the others with it.
        let moving = self.files.values().filter(|file| !is_at_rest(file));
        let arriving: HashSet<_> =
            moving.filter_map(|file| adobe::period_of(&file.input)).collect();
        let open = self.files.values_mut().filter(|file| !matches!(file.state, State::Done));
        let (mut settled, mut growing) = (Vec::new(), Vec::new());
        for file in open.sorted_by_key(|file| (file.stamp.modified, file.input.path.clone())) {
            let input = &file.input;
            let since = match file.state {
                State::Waiting { since } => since,
                State::Failed { at, pause } if now - at >= pause => at,
                _ => continue,
            };
            let is_upload = UNFINISHED.iter().any(|end| input.name.ends_with(end));
            if is_upload || file.stamp.length == 0 || settled.len() == FILES_PER_COMMIT {
                continue;
            }
            let format = FileFormat::of(&input.path).or(asked);
            if is_at_rest(file) && !is_wanted(input, asked) {
                report(Event::Skipped { file: &input.name });
                file.state = State::Done;
            } else if adobe::period_of(input).is_some_and(|period| arriving.contains(&period)) {
                continue;
            } else if is_at_rest(file)
                && (now - file.changed >= patience || !ends_inside_a_line(file, format))
            {
                settled.push(input.path.clone());
            } else if now - since >= patience && is_live_log(input, format, asked) {
                growing.push(input.path.clone());
            }
        }
        (settled, growing)
    }

    /// Loads files together or, if that fails, in ever smaller groups until the bad ones stand alone.
    async fn take(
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
            match load(&self.engine, table, files.clone(), options, ProgressBar::hidden()).await {
                Ok(summary) => {
                    let again = State::Waiting { since: Instant::now() };
                    for path in &files {
                        self.files.entry(path.clone()).and_modify(|file| {
                            file.state = if are_growing { again } else { State::Done };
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
                    file.fail(error, self.settle, report);
                }
            }
        }
    }
}

impl Watched {
    /// The cause may pass, as a full disk does, so every failure is tried again.
    fn fail(&mut self, error: Error, settle: Duration, report: &mut impl FnMut(Event)) {
        let pause = match self.state {
            State::Failed { pause, .. } => (pause * 2).min(LONGEST_RETRY_PAUSE),
            _ => settle.clamp(SHORTEST_PAUSE, LONGEST_RETRY_PAUSE),
        };
        self.state = State::Failed { at: Instant::now(), pause };
        if self.failure.as_ref() != Some(&error.message) {
            self.failure = Some(error.message.clone());
            let is_named = error.message.starts_with(&*self.input.name);
            report(Event::Failed(&if is_named { error } else { self.input.blame(error) }));
        }
    }
}

fn is_wanted(file: &Input, asked: Option<FileFormat>) -> bool {
    let takes_feeds = asked.is_none_or(|format| format == FileFormat::Adobe);
    // Loading it will say what is wrong with a file that cannot be read.
    let is_delivery = || !matches!(adobe::belongs_to(file, asked.is_some()), Ok(None));
    match (FileFormat::of(&file.path), asked) {
        _ if takes_feeds && is_delivery() || file.is_archive() => true,
        (_, Some(FileFormat::Adobe)) | (None, None) => false,
        (Some(declared), Some(asked)) => declared == asked,
        _ => true,
    }
}

/// Nothing else shows that plain text is incomplete. Other formats fail until they are whole.
fn ends_inside_a_line(file: &Watched, format: Option<FileFormat>) -> bool {
    let mut last = [0];
    let read = |open: File| open.read_exact_at(&mut last, file.stamp.length - 1);
    is_plain(&file.input)
        && format.is_some_and(|format| format != FileFormat::Parquet)
        && File::open(&file.input.path).and_then(read).is_ok()
        // In UTF-16 a line's last byte may be zero.
        && !b"\n\r\0".contains(&last[0])
}

fn is_live_log(file: &Input, format: Option<FileFormat>, asked: Option<FileFormat>) -> bool {
    format == Some(FileFormat::Log) && is_plain(file) && is_wanted(file, asked)
}

fn is_plain(file: &Input) -> bool {
    !file.is_archive() && !file.name.to_lowercase().ends_with(".gz")
}
