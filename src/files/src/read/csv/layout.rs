//! Finds the separator and the header from the first lines of a file.
//!
//! For a table that exists, the header is the line that names most of its columns. For a new table
//! it is the first line as wide as the data, and only what is plainly a title may stand above it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_catalog::TableDef;

use super::split::{Record, Syntax};
use crate::options::ReadOptions;
use crate::read::cells::utf8;
use crate::values::{ColumnFinder, looks_like_data, numbered};

const SEPARATORS: [u8; 4] = *b"\t;,|";
const MAX_LINES_SEARCHED: usize = 60;

pub(super) struct Layout {
    pub(super) separator: u8,
    pub(super) columns: Vec<String>,
    pub(super) header_line: u64,
    pub(super) has_title: bool,
    /// The offset of the line below the header.
    pub(super) data_start: usize,
    /// Whether the first line has no needless quotes, so that quotes in the file mean something.
    pub(super) quotes_sparingly: bool,
}

/// A record that is not blank.
struct Line<'a> {
    number: u64,
    end: usize,
    record: Record<'a>,
}

impl Line<'_> {
    /// The number of fields up to the last that holds something.
    fn width(&self) -> usize {
        self.record.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    fn names(&self) -> Result<Vec<String>> {
        let names = self.record.fields[..self.width()].iter().zip(1..).map(|(name, position)| {
            let name =
                utf8(name).map_err(|error| error.at(format!("line {}", self.number)))?.trim();
            Ok(if name.is_empty() { format!("column_{position}") } else { name.into() })
        });
        names.collect()
    }

    fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.record.filled().map(String::from_utf8_lossy)
    }
}

impl Layout {
    /// `declared` is the separator that the file's name implies.
    pub(super) fn find(
        head: &[u8],
        declared: u8,
        table: Option<&TableDef>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let finder = table.map(ColumnFinder::new);
        let named = |line: &Line| {
            let columns = finder
                .iter()
                .flat_map(|finder| line.texts().filter_map(|name| finder.find_with_time(&name)));
            columns.collect::<HashSet<_>>().len()
        };
        let candidates = separators(head, declared, options)
            .into_iter()
            .map(|separator| (separator, lines(head, separator, options)));
        let best = candidates.min_by_key(|(_, lines)| {
            Reverse((lines.iter().map(named).max(), consistent_lines(lines)))
        });
        if let Some((separator, lines)) = best.as_ref().filter(|_| options.header_line == Some(0)) {
            return Ok(Self::without_header(*separator, lines, table));
        }
        let Some((separator, lines)) = best.filter(|(_, lines)| !lines.is_empty()) else {
            bail!(BadCopyFileFormat, "is empty: not even a header names its columns");
        };
        let index = match (options.header_line, table) {
            (Some(_), _) => 0,
            (None, None) => {
                let comments = leading_comments(&lines);
                comments + header_of_new_table(&lines[comments..])?
            }
            (None, Some(_)) => {
                lines.iter().position_min_by_key(|line| Reverse(named(line))).unwrap_or(0)
            }
        };
        let header = &lines[index];
        Ok(Self {
            separator,
            columns: numbered(header.names()?, finder.as_ref()),
            header_line: header.number,
            has_title: index > 0,
            data_start: header.end,
            quotes_sparingly: header.record.quotes_sparingly(separator),
        })
    }

    /// The layout of a file without a header. Its fields are the table's columns in order, or are
    /// numbered if there is no table.
    fn without_header(separator: u8, lines: &[Line], table: Option<&TableDef>) -> Self {
        let columns = match table {
            Some(table) => {
                let stored = table.columns.iter().filter(|column| column.generated.is_none());
                stored.map(|column| column.name.clone()).collect()
            }
            None => {
                let width = lines.first().map_or(0, |line| line.record.fields.len());
                (1..=width).map(|position| format!("column_{position}")).collect()
            }
        };
        let quotes_sparingly =
            lines.first().is_none_or(|line| line.record.quotes_sparingly(separator));
        Self {
            separator,
            columns,
            header_line: 0,
            has_title: false,
            data_start: 0,
            quotes_sparingly,
        }
    }
}

/// The separators to try, the likeliest first. Excel names its own on a line above the header.
fn separators(head: &[u8], declared: u8, options: &ReadOptions) -> Vec<u8> {
    match (options.separator, head) {
        (Some(separator), _) | (_, &[b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..]) => {
            vec![separator]
        }
        _ => [declared].into_iter().chain(SEPARATORS).collect(),
    }
}

fn lines<'a>(head: &'a [u8], separator: u8, options: &ReadOptions) -> Vec<Line<'a>> {
    let (mut lines, mut number, mut end) = (Vec::new(), 1, 0);
    while end < head.len() && lines.len() < MAX_LINES_SEARCHED {
        let mut record = Record::default();
        record.read(&head[end..], Syntax { separator, quotes: options.quotes });
        let text = &head[end..end + record.length];
        end += record.length;
        if record.filled().next().is_some()
            && number >= options.header_line.unwrap_or(0)
            && !text.starts_with(b"sep=")
        {
            lines.push(Line { number, end, record });
        }
        number += memchr::memchr_iter(b'\n', text).count() as u64;
    }
    lines
}

/// How many lines agree on a number of fields above one.
fn consistent_lines(lines: &[Line]) -> usize {
    let separated =
        lines.iter().filter(|line| line.record.fields.len() > 1 && !line.record.stray_quote);
    separated.counts_by(|line| line.record.fields.len()).into_values().max().unwrap_or(0)
}

/// How many of the first lines are comments. The last that starts with `#` may be the header instead.
fn leading_comments(lines: &[Line]) -> usize {
    let is_marked =
        |line: &&Line| line.record.fields[0].starts_with(b"#") && !line.record.quoted[0];
    let count = lines.iter().take_while(is_marked).count();
    let has_data = |line: &Line| line.texts().any(|text| looks_like_data(&text));
    match (lines[..count].last(), &lines[count..]) {
        (None, _) | (_, []) => 0,
        (Some(last), [next, below @ ..]) => {
            let is_header = last.number + 1 == next.number
                && last.width() >= next.width()
                && (has_data(next) || !below.iter().any(has_data));
            count - usize::from(is_header)
        }
    }
}

/// The index of the header among `lines`. Fails if the choice is in doubt.
fn header_of_new_table(lines: &[Line]) -> Result<usize> {
    let filled = |line: &Line| line.record.filled().count();
    let usual =
        lines.iter().counts_by(filled).into_iter().max_by_key(|&(filled, lines)| (lines, filled));
    let usual = usual.map_or(0, |(filled, _)| filled);
    // A data frame's index has no name, so a header may be one short.
    let is_wide = |line: &Line| {
        filled(line) >= usual
            || filled(line) + 1 == usual && filled(line) > 1 && line.width() == usual
    };
    let index = lines.iter().position(is_wide).unwrap_or(0);
    let header = &lines[index];
    let follows_data =
        |above: &&Line| above.number + 1 == header.number && filled(above) > (usual / 2).max(1);
    let problem = if let Some(value) = header.texts().find(|text| looks_like_data(text)) {
        format!("line {} holds \"{value}\", so it looks like data and not a header", header.number)
    } else if let Some(above) = lines[..index].last().filter(follows_data) {
        format!("line {} has fewer fields than the lines below it", above.number)
    } else if let Some(other) = later_header(&lines[index..], filled(header)) {
        format!("lines {} and {} both look like a header", header.number, other.number)
    } else {
        return Ok(index);
    };
    bail!(BadCopyFileFormat, "{problem}; say which line names the columns with --header-line")
}

/// A second candidate for the header. An export's preamble can be as wide as the table, and an empty
/// line then sets it off from the real header. A line that names groups of columns has gaps.
fn later_header<'a>(lines: &'a [Line<'a>], width: usize) -> Option<&'a Line<'a>> {
    let is_header = |line: &Line| {
        line.texts().count() >= width && !line.texts().any(|text| looks_like_data(&text))
    };
    let found = lines.array_windows().find(|[above, line, below]| {
        let names_groups = above.number == lines[0].number && width < line.texts().count();
        (above.number + 1 < line.number || names_groups) && is_header(line) && !is_header(below)
    });
    found.map(|[_, line, _]| line)
}
