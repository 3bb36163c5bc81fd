//! Compares the content of one file with a table's earlier loads.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use indicatif::ProgressBar;
use skein_base::error::{Error, Result, error};
use skein_catalog::{Load, Marks};
use skein_files::Extent;
use skein_files::input::InputFile;
use skein_files::options::FileFormat;
use skein_files::read::{LastLine, count_lines};

use super::LoadOptions;
use super::digest::Digest;
use super::overlap::Overlap;

/// A table's loads by key.
pub(super) type Loads = BTreeMap<String, Arc<Load>>;

/// Two logs are the same one if they begin with this many equal requests. One may be chance.
const SAME_LOG_LINES: usize = 2;

pub(super) struct Comparison {
    pub(super) digest: Digest,
    pub(super) marks: Marks,
    /// The part of the file that no earlier load took.
    pub(super) extent: Extent,
    /// Whether any row is left out of the `extent`, and not only a header.
    pub(super) has_loaded_rows: bool,
    /// The load ids of the files that brought those rows.
    pub(super) borrowed: BTreeSet<i64>,
    /// The keys of the longest load that the file begins with, and of one that a log is an older
    /// copy of.
    continued: Vec<String>,
    /// The name of the load that a log shares some other lines with.
    shares_lines_with: Option<String>,
    is_log: bool,
    directives: usize,
    pub(super) notes: Vec<String>,
    /// Why the file cannot be loaded beside the earlier loads.
    pub(super) refusal: Option<Error>,
}

impl Comparison {
    /// `seed` has digested the values that the load adds.
    pub(super) fn of(
        (input, format): (&InputFile, FileFormat),
        seed: Digest,
        loads: &Loads,
        options: &LoadOptions,
    ) -> Result<Self> {
        match format {
            FileFormat::Log => Self::of_log(input, &seed, loads, options),
            _ => Self::of_file((input, format), seed, loads, options),
        }
    }

    fn of_file(
        (input, format): (&InputFile, FileFormat),
        mut digest: Digest,
        loads: &Loads,
        options: &LoadOptions,
    ) -> Result<Self> {
        let mut content = BufReader::new(input.content(&ProgressBar::hidden())?);
        let mut grown = None;
        for length in loads.values().map(|load| load.length).collect::<BTreeSet<_>>() {
            digest.add(input, content.by_ref().take(length - digest.length))?;
            let Some(next) = content.fill_buf().map_err(|e| input.damaged(e))?.first() else {
                break;
            };
            // In UTF-16 a line's last byte may be zero.
            if b"\n\r\0".contains(&digest.last) || b"\n\r".contains(next) {
                grown = loads.get(&digest.text()).or(grown);
            }
        }
        digest.add(input, content)?;
        let (mut loaded, mut notes, mut lines) = (Vec::new(), Vec::new(), 0);
        if let Some(earlier) = grown.filter(|_| !loads.contains_key(&digest.text())) {
            let (name, source) = (&input.name, &earlier.source);
            lines = count_lines(input, earlier.length, &options.reading)?;
            loaded.push(1..lines + 1);
            notes.push(format!("{name}: left out lines 1 to {lines}, loaded as {source}"));
        }
        let has_header =
            matches!(format, FileFormat::Csv | FileFormat::Tsv) && options.reading.has_header();
        let has_loaded_rows = lines > has_header.into();
        let lender = grown.filter(|_| has_loaded_rows);
        Ok(Self {
            extent: Extent { length: digest.length, loaded },
            digest,
            marks: Marks::default(),
            has_loaded_rows,
            borrowed: lender.and_then(|load| load.marks.load_id).into_iter().collect(),
            continued: grown.iter().map(|load| load.key.clone()).collect(),
            shares_lines_with: None,
            is_log: false,
            directives: 0,
            notes,
            refusal: None,
        })
    }

    fn of_log(
        input: &InputFile,
        seed: &Digest,
        loads: &Loads,
        options: &LoadOptions,
    ) -> Result<Self> {
        let content = BufReader::with_capacity(128 << 10, input.content(&ProgressBar::hidden())?);
        let loads: Vec<_> = loads.values().map(Arc::as_ref).collect();
        let Overlap {
            digest,
            marks,
            length,
            directives,
            ending,
            loaded,
            borrowed,
            continued,
            older_copy_of,
            shared,
        } = Overlap::find(content, seed, &loads, options).map_err(|error| input.damaged(error))?;
        let (name, mut notes) = (&input.name, Vec::new());
        if let Some(Load { source, .. }) = older_copy_of {
            notes.push(format!("{name}: left out lines that are an older copy of {source}"));
        }
        if ending == LastLine::Unsure {
            notes.push(format!("{name}: no line end shows that its last field is whole"));
        }
        let refusal = shared.map(|(line, Load { source, .. })| {
            error!(
                UniqueViolation,
                "{name}: line {line} and those near it were loaded as part of {source}; \
                 cut them out, or load this file alone with --force"
            )
        });
        Ok(Self {
            digest,
            marks,
            has_loaded_rows: !loaded.is_empty(),
            borrowed,
            extent: Extent { length, loaded },
            continued: continued
                .iter()
                .chain(&older_copy_of)
                .map(|load| load.key.clone())
                .collect(),
            shares_lines_with: shared.map(|(_, load)| load.source.clone()),
            is_log: true,
            directives,
            notes,
            refusal,
        })
    }

    /// Whether the file is what `earlier` loaded, perhaps with more at its end.
    pub(super) fn continues(&self, earlier: &Load) -> bool {
        self.digest.text() == earlier.key || self.continued.contains(&earlier.key)
    }

    /// Whether the file is another version of `earlier`, which was loaded from the same path. A log
    /// with other lines and times is not: it has been rotated.
    pub(super) fn corrects(&self, earlier: &Load) -> bool {
        let [own, theirs] = [&self.marks, &earlier.marks]
            .map(|m| m.beginnings.get(..self.directives + SAME_LOG_LINES));
        let is_same_log = own.is_some() && own == theirs
            || self.shares_lines_with.as_ref() == Some(&earlier.source)
            || self.has_times_of(earlier);
        !self.continues(earlier) && (!self.is_log || is_same_log)
    }

    /// Whether a log begins or ends when `earlier` did. A rotated log begins when the one before it
    /// ended, so one equal time proves nothing about a log that has only that time.
    fn has_times_of(&self, earlier: &Load) -> bool {
        let Some(([first, last], [their_first, their_last])) =
            self.marks.ends.zip(earlier.marks.ends)
        else {
            return false;
        };
        if first.0 == their_first.0 {
            their_first.0 != their_last.0 || last == their_last
        } else {
            first.0 != last.0 && last == their_last
        }
    }
}
