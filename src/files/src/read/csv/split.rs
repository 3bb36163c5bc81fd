//! Records and fields of separated text.
//!
//! The `csv` crate reads on after a stray quote, which joins rows silently, and cannot tell where a
//! block may be cut. Here a quote that does not close its field is an error or, between tabs, where
//! most programs write quotes as they are, plain text. Where both readings hold, the user must
//! choose. Spaces around a field are not part of it.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use skein_base::copy::has_reason_for_quotes;

use crate::options::Quotes;
use crate::read::blocks::whole_lines;

/// In TSV, a quote that stays open for this many bytes, and past its line, is plain text.
const MAX_QUOTED_BETWEEN_TABS: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub(super) separator: u8,
    pub(super) quotes: Option<Quotes>,
}

#[derive(Default)]
pub(super) struct Record<'a> {
    pub(super) fields: Vec<Cow<'a, [u8]>>,
    /// For each field, whether quotes enclose it.
    pub(super) quoted: Vec<bool>,
    /// The record's length in bytes, with its line end.
    pub(super) length: usize,
    /// Whether a field opens with a quote but does not close with one.
    pub(super) stray_quote: bool,
    /// Whether a quoted field may instead be several rows between two stray quotes.
    pub(super) may_hold_rows: bool,
    /// Whether more text could change how the record is read.
    is_incomplete: bool,
}

impl<'a> Record<'a> {
    /// Parses the first record of `text` into `self`.
    pub(super) fn read(&mut self, text: &'a [u8], syntax: Syntax) {
        self.fields.clear();
        self.quoted.clear();
        (self.stray_quote, self.may_hold_rows, self.is_incomplete) = (false, false, false);
        let mut rest = text;
        loop {
            let (field, after) = self.field(rest, syntax);
            self.fields.push(field);
            rest = after.get(1..).unwrap_or_default();
            if after.first() != Some(&syntax.separator) {
                self.is_incomplete |= after.is_empty();
                self.length = text.len() - rest.len();
                return;
            }
        }
    }

    /// Parses one field, and returns it with the text from the byte that ends it.
    fn field(&mut self, text: &'a [u8], syntax: Syntax) -> (Cow<'a, [u8]>, &'a [u8]) {
        let Syntax { separator, quotes } = syntax;
        if quotes != Some(Quotes::Text)
            && let Some(inside) = skip_spaces(text, separator).strip_prefix(b"\"")
        {
            let may_be_text = separator == b'\t' && quotes.is_none();
            let end = closing_quote(inside);
            let value = &inside[..end.unwrap_or(inside.len())];
            let holds = |byte| memchr(byte, value).is_some();
            if !(may_be_text && value.len() >= MAX_QUOTED_BETWEEN_TABS && holds(b'\n')) {
                self.is_incomplete |= end.is_none();
                if let Some(after) = end.map(|end| skip_spaces(&inside[end + 1..], separator))
                    && after.first().is_none_or(|byte| [separator, b'\n'].contains(byte))
                {
                    self.may_hold_rows |= may_be_text && holds(b'\n') && holds(b'\t');
                    self.quoted.push(true);
                    return (unescape_quotes(value), after);
                }
            }
            self.stray_quote |= !may_be_text;
        }
        self.quoted.push(false);
        let (field, after) = text.split_at(memchr2(separator, b'\n', text).unwrap_or(text.len()));
        (field.trim_ascii().into(), after)
    }

    /// Whether no field has quotes that it could do without.
    pub(super) fn quotes_sparingly(&self, separator: u8) -> bool {
        let mut fields = self.fields.iter().zip(&self.quoted);
        fields.all(|(field, is_quoted)| !is_quoted || has_reason_for_quotes(field, separator))
    }

    /// The fields that are not empty.
    pub(super) fn filled(&self) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().map(|field| &**field).filter(|field| !field.is_empty())
    }
}

fn skip_spaces(text: &[u8], separator: u8) -> &[u8] {
    let is_space = |byte: &&u8| b" \r".contains(byte) && **byte != separator;
    &text[text.iter().take_while(is_space).count()..]
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + memchr(b'"', &text[from..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        from = at + 2;
    }
}

fn unescape_quotes(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'"', text).is_none() {
        return text.into();
    }
    let mut is_second = true;
    let mut plain = text.to_vec();
    plain.retain(|byte| {
        is_second ^= *byte == b'"';
        *byte != b'"' || is_second
    });
    plain.into()
}

/// How many leading bytes are whole records.
pub(super) fn whole_records(text: &[u8], syntax: Syntax) -> usize {
    let mut record = Record::default();
    let mut whole = 0;
    while let Some(quote) = memchr(b'"', &text[whole..]) {
        whole += whole_lines(&text[whole..whole + quote]);
        record.read(&text[whole..], syntax);
        if record.is_incomplete {
            return whole;
        }
        whole += record.length;
    }
    whole + whole_lines(&text[whole..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::read::testing::seeded;

    fn records(mut text: &[u8], separator: u8) -> Vec<(Vec<String>, bool)> {
        let (mut record, mut all) = (Record::default(), Vec::new());
        while !text.is_empty() {
            record.read(text, Syntax { separator, quotes: None });
            let fields = record.fields.iter().map(|field| String::from_utf8_lossy(field).into());
            all.push((fields.collect(), record.stray_quote));
            text = &text[record.length..];
        }
        all
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn quoted_fields_round_trip(
            rows in prop::collection::vec(prop::collection::vec("[,\"\n\r aé]{0,5}", 1..4), 0..5),
        ) {
            let quote = |field: &String| format!("\"{}\"", field.replace('"', "\"\""));
            let line = |row: &Vec<String>| row.iter().map(quote).collect::<Vec<_>>().join(", ");
            let text: String = rows.iter().map(|row| line(row) + "\r\n").collect();
            let expected: Vec<_> = rows.into_iter().map(|row| (row, false)).collect();
            prop_assert_eq!(records(text.as_bytes(), b','), expected);
        }

        #[test]
        fn where_a_block_ends_changes_nothing(
            text in "[,\t\"\n a]{0,30}",
            cut: prop::sample::Index,
            tabs: bool,
        ) {
            let (text, separator) = (text.as_bytes(), if tabs { b'\t' } else { b',' });
            let read_so_far = &text[..cut.index(text.len() + 1)];
            let (first, second) = text.split_at(whole_records(read_so_far, Syntax { separator, quotes: None }));
            let in_blocks = [records(first, separator), records(second, separator)].concat();
            prop_assert_eq!(in_blocks, records(text, separator));
        }
    }

    #[test]
    fn a_stray_quote_is_text_between_tabs_and_an_error_between_commas() {
        assert_eq!(
            records(b"\"Sale\t27\" screen\n", b'\t'),
            [(vec!["\"Sale".into(), "27\" screen".into()], false)]
        );
        assert_eq!(records(b"1\t\"a\nb\"\n", b'\t')[0].0, ["1", "a\nb"]);
        let has_stray_quote: Vec<_> =
            records(b"\"open,1\n\"b\",2\n", b',').into_iter().map(|(_, stray)| stray).collect();
        assert_eq!(has_stray_quote, [true, false]);
    }
}
