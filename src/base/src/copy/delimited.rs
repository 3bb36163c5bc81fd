//! The lines of `COPY`'s text and CSV formats.
//!
//! This CSV is not the csv crate's: an empty field is NULL only when it is not quoted, and a quote
//! may open anywhere in a field.

use super::portable::{NULL_MARKER, is_formula, needs_formula_escape};
use super::selected;
use crate::codec::ColumnWriter;
use crate::copy::{CopyFormat, CopyOptions};
use crate::error::{Result, bail};

/// A line that holds only this ends the data.
pub(super) const END_MARKER: &[u8] = b"\\.";

/// A byte order mark is skipped at the start of the data, so a value that begins with one is quoted
/// or escaped.
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The bytes that the text format writes as a backslash and a letter.
const ESCAPES: [(u8, u8); 6] =
    [(b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (8, b'b'), (12, b'f'), (11, b'v')];

/// Finds the end of a line in data that arrives in pieces, looking at each byte once.
#[derive(Default)]
pub(super) struct LineFinder {
    scanned: usize,
    in_quotes: bool,
}

impl LineFinder {
    /// The length of the first line with its newline. `data` must grow until one is found.
    pub(super) fn length(&mut self, data: &[u8], options: &CopyOptions) -> Option<usize> {
        let (is_csv, quote, escape) =
            (options.format == CopyFormat::Csv, options.quote, options.escape);
        loop {
            let rest = data.get(self.scanned..)?;
            let Some(found) = (match (is_csv, self.in_quotes) {
                (false, _) => memchr::memchr2(b'\n', b'\\', rest),
                (true, false) => memchr::memchr2(b'\n', quote, rest),
                (true, true) => memchr::memchr2(quote, escape, rest),
            }) else {
                self.scanned = data.len();
                return None;
            };
            self.scanned += found + 1;
            match rest[found] {
                b'\n' => return Some(std::mem::take(&mut self.scanned)),
                byte if is_csv && byte == quote => self.in_quotes = !self.in_quotes,
                _ => self.scanned += 1,
            }
        }
    }
}

pub(super) struct Field<'a> {
    pub(super) value: &'a [u8],
    /// Whether the field is the NULL string, unquoted and unescaped.
    pub(super) is_null: bool,
    /// Whether the field opens with CSV's quote.
    pub(super) is_quoted: bool,
}

/// The byte that starts quoting in CSV, or an escape in the text format.
fn special_byte(options: &CopyOptions) -> u8 {
    if options.format == CopyFormat::Csv { options.quote } else { b'\\' }
}

/// The line as text, if no field needs unquoting or unescaping.
pub(super) fn plain_line<'a>(line: &'a [u8], options: &CopyOptions) -> Option<&'a str> {
    let is_plain = memchr::memchr3(special_byte(options), b'\r', 0, line).is_none();
    str::from_utf8(line).ok().filter(|_| is_plain)
}

/// Takes the first field off a line, which becomes `None` after its last.
pub(super) fn next_field<'a: 'b, 'b>(
    line: &mut Option<&'a [u8]>,
    options: &CopyOptions,
    scratch: &'b mut Vec<u8>,
) -> Result<Option<Field<'b>>> {
    let Some(text) = *line else { return Ok(None) };
    let special = special_byte(options);
    let plain = memchr::memchr3(options.delimiter, special, b'\r', text).unwrap_or(text.len());
    let (length, value) = if text.get(plain).is_none_or(|byte| *byte == options.delimiter) {
        (plain, &text[..plain])
    } else {
        scratch.clear();
        let mut rest = text;
        while let [byte, after @ ..] = rest
            && *byte != options.delimiter
        {
            rest = match *byte {
                b'\r' => bail!(BadCopyFileFormat, "literal carriage return found in data"),
                byte if byte != special => {
                    scratch.push(byte);
                    after
                }
                _ if options.format == CopyFormat::Csv => unquote(after, options, scratch)?,
                _ => unescape(after, scratch),
            };
        }
        (text.len() - rest.len(), &scratch[..])
    };
    *line = text.get(length + 1..);
    let is_quoted = options.format == CopyFormat::Csv && text.first() == Some(&options.quote);
    Ok(Some(Field { value, is_null: &text[..length] == options.null.as_bytes(), is_quoted }))
}

/// Reads up to a closing quote and gives what follows it.
fn unquote<'a>(mut rest: &'a [u8], options: &CopyOptions, out: &mut Vec<u8>) -> Result<&'a [u8]> {
    let CopyOptions { quote, escape, .. } = *options;
    loop {
        let byte;
        (byte, rest) = match *rest {
            [] => bail!(BadCopyFileFormat, "unterminated CSV quoted field"),
            [first, next, ..] if first == escape && (next == quote || next == escape) => {
                (next, &rest[2..])
            }
            [first, ..] if first == quote => return Ok(&rest[1..]),
            [first, ..] => (first, &rest[1..]),
        };
        out.push(byte);
    }
}

/// Reads the escape sequence after a backslash, and returns the rest of the line.
fn unescape<'a>(rest: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    let (digits, radix, max_digits) = match rest {
        [] => return rest,
        [b'0'..=b'7', ..] => (rest, 8, 3),
        [b'x', next, ..] if next.is_ascii_hexdigit() => (&rest[1..], 16, 2),
        [letter, rest @ ..] => {
            out.push(ESCAPES.iter().find(|(_, l)| l == letter).map_or(*letter, |(byte, _)| *byte));
            return rest;
        }
    };
    let values =
        digits.iter().take(max_digits).map_while(|digit| char::from(*digit).to_digit(radix));
    let (count, value) =
        values.fold((0, 0), |(count, sum), digit| (count + 1, sum * radix + digit));
    out.push(value as u8);
    &digits[count..]
}

/// Writes text or CSV lines, quoting and escaping values as needed.
pub(super) struct LineWriter<'a> {
    options: &'a CopyOptions,
    /// For each column, whether its values are always quoted.
    forced: Vec<bool>,
    is_text: Vec<bool>,
    /// For each byte, whether a value that holds it must be quoted or escaped.
    special: [bool; 256],
}

impl<'a> LineWriter<'a> {
    pub(super) fn new(
        options: &'a CopyOptions,
        columns: &[&str],
        is_text: Vec<bool>,
    ) -> Result<Self> {
        let mut forced = selected(&options.force_quote, columns)?;
        forced.iter_mut().for_each(|forced| *forced |= options.force_quote_all);
        let special = std::array::from_fn(|byte| match (byte as u8, options.format) {
            (byte, _) if byte == options.delimiter => true,
            (byte, CopyFormat::Csv) => [b'\n', b'\r', options.quote].contains(&byte),
            (byte, _) => byte == b'\\' || ESCAPES.iter().any(|(escaped, _)| *escaped == byte),
        });
        Ok(Self { options, forced, is_text, special })
    }

    pub(super) fn put_header(&self, out: &mut Vec<u8>, names: &[&str]) {
        for (index, name) in names.iter().enumerate() {
            out.extend((index > 0).then_some(self.options.delimiter));
            self.put_value(out, false, true, |out| out.extend_from_slice(name.as_bytes()));
        }
        out.push(b'\n');
    }

    pub(super) fn put_row(&self, out: &mut Vec<u8>, columns: &[ColumnWriter], row: usize) {
        // Readers of other people's CSV skip a row of empty fields.
        if self.options.marks_null_rows() && columns.iter().all(|column| column.is_null(row)) {
            out.extend_from_slice(NULL_MARKER.as_bytes());
        }
        for (index, column) in columns.iter().enumerate() {
            out.extend((index > 0).then_some(self.options.delimiter));
            if column.is_null(row) {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                self.put_value(out, self.forced[index], self.is_text[index], |out| {
                    column.write(row, out)
                });
            }
        }
        out.push(b'\n');
    }

    fn put_value(
        &self,
        out: &mut Vec<u8>,
        forced: bool,
        is_text: bool,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let CopyOptions { format, quote, escape, ref null, is_portable_csv, .. } = *self.options;
        let start = out.len();
        write(out);
        let needs_escape = if is_portable_csv { needs_formula_escape } else { is_formula };
        let is_escaped = self.options.escape_formulas && is_text && needs_escape(&out[start..]);
        if is_escaped {
            out.insert(start, b'\'');
        }
        let value = &out[start..];
        let has_special = value.iter().any(|byte| self.special[usize::from(*byte)]);
        let has_bom = value.starts_with(BYTE_ORDER_MARK);
        if format == CopyFormat::Csv {
            let ends_data = self.forced.len() == 1 && value == END_MARKER;
            // Many readers drop the spaces around a field that has no quotes.
            let is_padded = is_portable_csv && value.trim_ascii() != value;
            // With no second column to show the separator, readers guess it.
            let has_separator = is_portable_csv
                && self.forced.len() == 1
                && value.iter().any(|byte| b"\t;,|".contains(byte));
            let is_ambiguous = is_padded || has_separator || ends_data || value == null.as_bytes();
            let is_marked = is_portable_csv && (is_escaped || value == NULL_MARKER.as_bytes());
            if forced || is_marked || has_special || has_bom || is_ambiguous {
                let value = out.split_off(start);
                out.push(quote);
                for byte in value {
                    out.extend((byte == quote || byte == escape).then_some(escape));
                    out.push(byte);
                }
                out.push(quote);
            }
        } else if has_special || has_bom {
            let value = out.split_off(start);
            out.extend(has_bom.then_some(b'\\'));
            for byte in value {
                out.extend(self.special[usize::from(byte)].then_some(b'\\'));
                out.push(ESCAPES.iter().find(|(b, _)| *b == byte).map_or(byte, |(_, l)| *l));
            }
        }
    }
}
