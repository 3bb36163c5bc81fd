//! Which lines of an access log a table already has.
//!
//! Logs grow, are copied while they grow, and are joined end to end. Lines themselves may repeat,
//! so only ranges of consecutive lines are recognised:
//!
//! | The log holds | Told by | Those lines are |
//! |---|---|---|
//! | All of a loaded log, anywhere | Its length and digest | Left out |
//! | At its end, the beginning of one | The digests of its first 1, 2, 3, … 8, 10, 12, 15, … lines | Left out |
//! | Some other part of one | A sample of its lines | Refused, since their bounds are unknown |

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use hashbrown::HashMap;
use itertools::Itertools;
use skein_catalog::{Load, Marks};
use skein_files::read::{LastLine, MAX_RECORD_BYTES, W3C_FIELDS, time_and_rest};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::LoadOptions;
use super::digest::Digest;

const MAX_SAMPLES: usize = 16;
/// How many lines in a row make a sample.
const WINDOW_LINES: usize = 3;
/// A shorter overlap after the first line may be chance: rotation can split equal lines, so a log
/// may end in a few lines with which another begins.
const MIN_OVERLAP_LINES: u64 = 8;
/// Bounds the work on a log in which one line comes again and again.
const MAX_ATTEMPTS: usize = 16;
/// How many lines are searched for a log's first time. Directives may stand above it.
const MAX_LEADING_LINES: u64 = 16;

pub(super) struct Overlap<'a> {
    /// The digest of the log without a last line that is cut short, so that the line counts as new
    /// once it is whole.
    pub(super) digest: Digest,
    pub(super) marks: Marks,
    /// The log's length, including a last line that is cut short.
    pub(super) length: u64,
    /// How many lines at its beginning describe the log.
    pub(super) directives: usize,
    pub(super) ending: LastLine,
    /// The ranges of lines that the table already has.
    pub(super) loaded: Vec<Range<u64>>,
    /// The load ids of the logs that brought those lines.
    pub(super) borrowed: BTreeSet<i64>,
    /// The longest loaded log that this one begins with.
    pub(super) continued: Option<&'a Load>,
    /// The longer, loaded log whose beginning this log ends with.
    pub(super) older_copy_of: Option<&'a Load>,
    /// A line outside `loaded` that an earlier load has, and that load.
    pub(super) shared: Option<(u64, &'a Load)>,
}

impl<'a> Overlap<'a> {
    /// Compares `log` with `loads`. `seed` has digested the values that the load adds.
    pub(super) fn find(
        mut log: impl BufRead,
        seed: &Digest,
        loads: &[&'a Load],
        options: &LoadOptions,
    ) -> io::Result<Self> {
        let by_first_line: HashMap<_, _> = (loads.iter().copied())
            .into_group_map_by(|load| load.marks.beginnings.first().copied())
            .into_iter()
            .collect();
        let mut sampler = Sampler::new(seed.short(), loads);
        let mut own = PrefixDigests::new(seed);
        let mut attempts = vec![MatchAttempt::new(1, seed, loads)];
        let (mut loaded, mut continued) = (Vec::new(), None);
        let (mut first, mut line) = (Vec::new(), Vec::new());
        let (mut length, mut ending, mut directives) = (0, LastLine::Whole, 0);
        let (mut borrowed, mut start, mut last) = (BTreeSet::new(), None, Vec::new());
        let time_marks = |line: &[u8]| {
            time_and_rest(line, &options.reading)
                .map(|(time, rest)| (xxh3_64(&time), xxh3_64(&rest)))
        };
        while (&mut log).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
            let number = own.lines + 1;
            directives += usize::from(line.starts_with(b"#") && own.lines == directives as u64);
            if first.trim_ascii().is_empty() || line.starts_with(W3C_FIELDS) {
                first.clone_from(&line);
            }
            length += line.len() as u64;
            if !line.ends_with(b"\n") && log.fill_buf()?.is_empty() {
                if options.are_growing {
                    length -= line.len() as u64;
                    break;
                }
                ending = LastLine::of(&line, &first, &options.reading);
                if ending == LastLine::Truncated {
                    break;
                }
            }
            let hash = xxh3_64_with_seed(&line, sampler.seed);
            let begun = by_first_line.get(&Some(hash));
            if let Some(candidates) = begun.filter(|_| number > 1 && attempts.len() < MAX_ATTEMPTS)
            {
                attempts.push(MatchAttempt::new(number, seed, candidates));
            }
            attempts.retain_mut(|attempt| {
                if let Some(load) = attempt.add(&line, hash) {
                    loaded.push(attempt.first_line..number + 1);
                    borrowed.extend(load.marks.load_id);
                    continued = Some(load).filter(|_| attempt.first_line == 1).or(continued);
                }
                !attempt.candidates.is_empty()
            });
            own.add(&line, &line, hash);
            // Different logs have the same directives.
            if !line.starts_with(b"#") {
                sampler.add(number, line.len(), hash);
            }
            if start.is_none() && number <= MAX_LEADING_LINES {
                start = time_marks(&line);
            }
            if !line.trim_ascii().is_empty() {
                std::mem::swap(&mut line, &mut last);
            }
            line.clear();
        }
        let older = attempts.iter().find_map(|attempt| Some((attempt, attempt.longer_log()?)));
        loaded.extend(older.map(|(attempt, _)| attempt.first_line..u64::MAX));
        borrowed.extend(older.and_then(|(_, load)| load.marks.load_id));
        let is_new = |line: u64| !loaded.iter().any(|lines| lines.contains(&line));
        let mut matches = sampler.matches.into_iter();
        Ok(Self {
            shared: matches.find(|(line, _)| (*line..line + WINDOW_LINES as u64).all(is_new)),
            older_copy_of: older.map(|(_, load)| load),
            marks: Marks {
                beginnings: own.marks,
                samples: sampler.min_hashes.into_iter().collect(),
                ends: start.map(|start| [start, time_marks(&last).unwrap_or(start)]),
                ..Marks::default()
            },
            digest: own.digest,
            length,
            directives,
            ending,
            loaded,
            borrowed,
            continued,
        })
    }
}

/// The digests of some lines, as if a log began with them.
struct PrefixDigests {
    digest: Digest,
    lines: u64,
    marks: Vec<u64>,
    next_mark: u64,
}

impl PrefixDigests {
    fn new(seed: &Digest) -> Self {
        Self { digest: seed.clone(), lines: 0, marks: Vec::new(), next_mark: 1 }
    }

    /// Adds `line`, of which only `rest` is not yet digested. Returns whether that made a mark.
    fn add(&mut self, line: &[u8], rest: &[u8], hash: u64) -> bool {
        self.digest.update(rest);
        self.lines += u64::from(line.ends_with(b"\n"));
        let is_marked = self.lines == self.next_mark;
        if is_marked {
            self.marks.push(if self.lines == 1 { hash } else { self.digest.short() });
            self.next_mark += (self.next_mark / 4).max(1);
        }
        is_marked
    }
}

/// Compares the lines from `first_line` on with loaded logs, for as long as any can match.
struct MatchAttempt<'a> {
    first_line: u64,
    seen: PrefixDigests,
    /// The loaded logs that still match, shortest last.
    candidates: Vec<&'a Load>,
}

impl<'a> MatchAttempt<'a> {
    fn new(first_line: u64, seed: &Digest, loads: &[&'a Load]) -> Self {
        let candidates = loads.iter().copied().filter(|load| load.length > 0);
        let candidates = candidates.sorted_by_key(|load| Reverse(load.length)).collect();
        Self { first_line, seen: PrefixDigests::new(seed), candidates }
    }

    /// Returns the longest loaded log that ends on this line.
    fn add(&mut self, line: &[u8], hash: u64) -> Option<&'a Load> {
        let (digest, mut rest, mut ended) = (&mut self.seen.digest, line, None);
        let reach = digest.length + line.len() as u64;
        while let Some(load) = self.candidates.pop_if(|load| load.length <= reach) {
            let head;
            (head, rest) = rest.split_at((load.length - digest.length) as usize);
            digest.update(head);
            ended = Some(load).filter(|load| load.key == digest.text()).or(ended);
        }
        if self.seen.add(line, rest, hash) {
            let (index, mark) = (self.seen.marks.len() - 1, self.seen.marks.last());
            self.candidates.retain(|load| load.marks.beginnings.get(index) == mark);
        }
        ended
    }

    fn longer_log(&self) -> Option<&'a Load> {
        let enough = if self.first_line == 1 { 1 } else { MIN_OVERLAP_LINES };
        self.candidates.last().copied().filter(|_| self.seen.lines >= enough)
    }
}

/// Keeps the windows of consecutive lines with the smallest hashes, so that the same lines are
/// sampled wherever they stand in a log.
struct Sampler<'a> {
    seed: u64,
    known: HashMap<u64, &'a Load>,
    /// The length and hash of the latest lines.
    window: [(usize, u64); WINDOW_LINES],
    min_hashes: BTreeSet<u64>,
    /// The lines at which a loaded log's sample was found, each with that log.
    matches: Vec<(u64, &'a Load)>,
}

impl<'a> Sampler<'a> {
    fn new(seed: u64, loads: &[&'a Load]) -> Self {
        let samples = |&load: &&'a Load| load.marks.samples.iter().map(move |hash| (*hash, load));
        let (window, min_hashes, matches) = Default::default();
        Self { seed, known: loads.iter().flat_map(samples).collect(), window, min_hashes, matches }
    }

    fn add(&mut self, number: u64, length: usize, hash: u64) {
        self.window.rotate_left(1);
        self.window[WINDOW_LINES - 1] = (length, hash);
        // Health checks differ only in their time, and several servers log the same ones.
        if number < WINDOW_LINES as u64 || self.window.iter().all(|(other, _)| *other == length) {
            return;
        }
        let sample = self.window.iter().fold(0, |all: u64, (_, hash)| all.rotate_left(21) ^ hash);
        self.matches
            .extend(self.known.get(&sample).map(|load| (number + 1 - WINDOW_LINES as u64, *load)));
        if self.min_hashes.len() < MAX_SAMPLES || self.min_hashes.last() > Some(&sample) {
            self.min_hashes.insert(sample);
            if self.min_hashes.len() > MAX_SAMPLES {
                self.min_hashes.pop_last();
            }
        }
    }
}

/// Fuzzing invariant: once any log's first half is loaded, exactly those lines are left out of the
/// whole log.
#[cfg(any(fuzzing, test))]
pub(crate) fn assert_growth_is_known(log: &[u8], reading: skein_files::ReadOptions) {
    let Some(end) = memchr::memrchr(b'\n', &log[..log.len() / 2]) else { return };
    let options = LoadOptions::new(reading);
    let (half, seed) = (&log[..=end], Digest::default());
    let Overlap { digest, marks, length, .. } =
        Overlap::find(half, &seed, &[], &options).expect("memory can be read");
    let (key, digest, source, loaded_at) =
        (digest.text(), digest.text(), String::new(), chrono::DateTime::UNIX_EPOCH);
    let load = Load { key, source, loaded_at, rows: 0, length, digest, marks };
    let whole = Overlap::find(log, &seed, &[&load], &options).expect("memory can be read");
    let lines = memchr::memchr_iter(b'\n', half).count() as u64;
    assert_eq!(whole.loaded.first(), Some(&(1..lines + 1)));
}
