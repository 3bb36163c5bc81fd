//! Logs whose lines follow a format string, which is given or is one of the usual ones.

use std::io::Read;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::SchemaRef;
use itertools::Itertools;
use regex::bytes::Regex;
use skein_base::error::{Result, bail, error};

use super::{DIRECTIVE, LastLine, escape, first_line, truncated, without_nuls};
use crate::ReadOptions;
use crate::input::InputFile;
use crate::log_format::{LogFormat, LogTime};
use crate::read::blocks::whole_lines;
use crate::read::{Blocks, FileReader, RowError, TextRowsBuilder, text_schema};

const REQUEST_PARTS: [&str; 3] = ["method", "target", "protocol"];

pub(super) static TIME_AND_REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)\[\d\d/\w{3}/\d{4}(?::\d\d){3} [+-]\d{4}\] ""#)
        .expect("the pattern is valid")
});
static TIME_START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u) \[[0-9a-f]").expect("the pattern is valid"));

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    let first = first_line(blocks.head()).to_vec();
    let last = blocks.head()[..whole_lines(blocks.head())]
        .trim_ascii_end()
        .rsplit(|byte| *byte == b'\n')
        .next();
    let parser = LogParser::of(reader.options, &[&first, last.unwrap_or_default()]);
    // Lines that end in CR alone would pass for one line that was truncated again and again.
    if first.len() + 1 >= blocks.head().len() && first.trim_ascii().contains(&b'\r') {
        bail!(
            BadCopyFileFormat,
            "{}: its lines end in CR alone; tr '\\r' '\\n' converts them",
            input.name
        );
    }
    reader.each_block(input, blocks, whole_lines, move |block, name| {
        let mut cells = TextRowsBuilder::new(Arc::clone(&parser.schema));
        let unterminated = &block.bytes[whole_lines(&block.bytes)..];
        let is_truncated =
            !unterminated.trim_ascii().is_empty() && parser.is_shortened(unterminated, &first);
        let mut lines = block.lines().peekable();
        while let Some((line, text)) = lines.next() {
            if is_truncated && lines.peek().is_none() {
                cells.start_row(line);
                cells.reject(*truncated("is cut short"));
            } else {
                parser.add_line(line, text, &mut cells);
            }
        }
        super::finish(cells, name)
    })
}

/// Judges the `last` line of a log. Its `first` line shows which format the log has.
pub(super) fn judge(last: &[u8], first: &[u8], options: &ReadOptions) -> LastLine {
    let parser = LogParser::of(options, &[first]);
    let fitting = parser.formats.iter().find(|format| split(format, 0, last).is_ok());
    match fitting.and_then(|format| format.fields.last()) {
        Some(_) if parser.is_shortened(last, first) => LastLine::Truncated,
        Some(field) if field.terminator.is_empty() && !last.ends_with(b" -") => LastLine::Unsure,
        Some(_) => LastLine::Whole,
        None => LastLine::Truncated,
    }
}

/// The time of a log's line as it is written, and all its fields from the time on.
pub fn time_and_rest(line: &[u8], options: &ReadOptions) -> Option<(Vec<u8>, Vec<u8>)> {
    let parser = LogParser::of(options, &[]);
    let (values, fields) =
        (parser.fields(0, line.trim_ascii_end()).ok()?, &parser.formats[0].fields);
    let start = fields.iter().position(|field| field.is("ts"))?;
    let times = fields.iter().zip(&values).filter(|(field, _)| field.is("ts"));
    Some((times.flat_map(|(_, value)| *value).copied().collect(), values.get(start..)?.concat()))
}

struct LogParser {
    /// The formats to try, in order. Each starts as the first does, so they share its columns.
    formats: Vec<LogFormat>,
    schema: SchemaRef,
    /// The column index of each field, or `None` if it is not kept.
    columns_of_fields: Vec<Option<usize>>,
    /// The column of the time, if that is put together from the fields instead of being one.
    assembled_time: Option<usize>,
    request: Option<usize>,
    /// The columns of the request's parts, where the format does not log them itself.
    request_parts: [Option<usize>; 3],
}

impl LogParser {
    /// Without a given format, the longest usual one that one of the `samples` has comes first.
    fn of(options: &ReadOptions, samples: &[&[u8]]) -> Self {
        if let Some(format) = &options.log_format {
            return Self::new(vec![format.clone()]);
        }
        let is_used = |format: &LogFormat| {
            samples.iter().any(|line| split(format, 0, without_nuls(line.trim_ascii_end())).is_ok())
        };
        let (usual, longer) = (LogFormat::defaults(), LogFormat::extensions());
        Self::new(match longer.iter().find(|format| is_used(format)) {
            Some(format) => [vec![format.clone()], usual].concat(),
            None => [usual, longer].concat(),
        })
    }

    fn new(formats: Vec<LogFormat>) -> Self {
        let logged: Vec<_> = formats[0].columns().collect();
        let request = logged.iter().position(|column| *column == "request");
        let parts = REQUEST_PARTS.into_iter().filter(|_| request.is_some());
        let schema = text_schema(&logged.iter().copied().chain(parts).unique().collect::<Vec<_>>());
        let index = |column: &str| schema.index_of(column).ok();
        let fields = formats[0].fields.iter();
        let assembled_time =
            index("ts").filter(|_| fields.clone().any(|field| field.time.is_some()));
        let columns_of_fields = fields.map(|field| index(field.column.as_ref()?));
        let columns_of_fields =
            columns_of_fields.map(|index| index.filter(|_| index != assembled_time)).collect();
        let request_parts =
            REQUEST_PARTS.map(|part| index(part).filter(|index| *index >= logged.len()));
        Self { formats, schema, columns_of_fields, assembled_time, request, request_parts }
    }

    fn add_line(&self, number: u64, line: &[u8], cells: &mut TextRowsBuilder) {
        let line = without_nuls(line);
        let is_directive = line.starts_with(b"#")
            && !self.formats[0].prefix.starts_with('#')
            && DIRECTIVE.is_match(line);
        if line.is_empty() || is_directive {
            return;
        }
        cells.start_row(number);
        let (from, fields) = match self.second_time(line) {
            None => (0, self.fields(0, line)),
            // Where one line stops and the next one's address starts cannot be told.
            Some((from, offset)) => {
                cells.reject(*truncated(
                    "is cut short and runs into the next, which loses its client",
                ));
                cells.start_row(number);
                (from, self.fields(from, &line[offset..]))
            }
        };
        let fields = match fields {
            Ok(fields) => fields,
            Err(fault) => return cells.reject(*fault),
        };
        if let Some(index) = self.assembled_time {
            match self.assemble_time(from, &fields) {
                Some(time) => cells.set(index, time.as_bytes()),
                None => cells.reject(error!(
                    InvalidDatetimeFormat,
                    "its time fields do not make one date and time"
                )),
            }
        }
        for (field, index) in fields.into_iter().zip(&self.columns_of_fields[from..]) {
            let Some(index) = index.filter(|_| !matches!(field, b"-" | b"\"\"")) else { continue };
            let value = escape::unescape(field);
            cells.set(index, &value);
            if Some(index) == self.request {
                let parts = str::from_utf8(&value).ok().and_then(split_request).unwrap_or_default();
                for (part, index) in parts.into_iter().zip(self.request_parts) {
                    index.inspect(|index| cells.set(*index, part.as_bytes()));
                }
            }
        }
    }

    /// The time that `values`, which are those of the fields from index `from` on, give together.
    fn assemble_time(&self, from: usize, values: &[&[u8]]) -> Option<String> {
        let mut time = LogTime::default();
        for (field, value) in self.formats[0].fields[from..].iter().zip(values) {
            if let Some(part) = field.time.as_ref().filter(|_| field.is("ts")) {
                time.add(part, value)?;
            }
        }
        time.finish()
    }

    /// Splits `line` into the fields from index `from` on, by the first format that fits. If none
    /// does, fails with the error of the first.
    fn fields<'a>(&self, from: usize, line: &'a [u8]) -> Result<Vec<&'a [u8]>, Box<RowError>> {
        split(&self.formats[0], from, line).or_else(|fault| {
            self.formats[1..].iter().find_map(|format| split(format, from, line).ok()).ok_or(fault)
        })
    }

    /// Whether `last` fits only a shorter format than `first` does. A Combined line that is
    /// truncated after its size looks like a Common one.
    fn is_shortened(&self, last: &[u8], first: &[u8]) -> bool {
        let is_full = |line: &[u8]| split(&self.formats[0], 0, line.trim_ascii_end()).is_ok();
        is_full(first) && !is_full(last) && self.fields(0, last.trim_ascii_end()).is_ok()
    }

    /// If `line` holds a truncated line and then another, the index of the time field and the
    /// offset at which the second line's time starts.
    fn second_time(&self, line: &[u8]) -> Option<(usize, usize)> {
        let bracket = memchr::memrchr(b'[', line)?;
        memchr::memchr(b'[', &line[..bracket])?;
        // A quote inside a field is escaped, so no client can forge this.
        let time = TIME_AND_REQUEST.find_iter(line).last()?.start();
        let earlier = TIME_START.is_match(&line[..time]);
        let fields = &self.formats[0].fields;
        let from = fields.iter().positions(|f| f.terminator.starts_with(']')).exactly_one().ok()?;
        (earlier && fields[from].is("ts")).then_some((from, time + 1))
    }
}

fn split<'a>(
    format: &LogFormat,
    from: usize,
    line: &'a [u8],
) -> Result<Vec<&'a [u8]>, Box<RowError>> {
    let mismatch = |what: String| {
        Box::new(
            error!(BadCopyFileFormat, "{what}; describe the log's lines with --log-format").into(),
        )
    };
    let start = if from == 0 { line.strip_prefix(format.prefix.as_bytes()) } else { Some(line) };
    let mut rest =
        start.ok_or_else(|| mismatch(format!("does not start with {}", format.prefix)))?;
    let mut fields = Vec::with_capacity(format.fields.len());
    for (index, field) in format.fields.iter().enumerate().skip(from) {
        let terminator = field.terminator.as_bytes();
        let mut ends = possible_ends(rest, terminator);
        let mut end = ends.next().ok_or_else(|| truncated("is cut short"))?;
        // A time may hold the text that ends it, as a space between date and clock.
        if let Some(time) = field.time.as_ref().filter(|time| time.is_pattern()) {
            let length = time.length(rest).filter(|end| rest[*end..].starts_with(terminator));
            let unfit = || mismatch(format!("has {} in the place of its time", excerpt(rest)));
            end = length.ok_or_else(unfit)?;
        }
        // Old servers leave the quotes in a request as they are. The status shows where it ends.
        if field.is("request") && format.fields.get(index + 1).is_some_and(|next| next.is("status"))
        {
            let leads_to_digit =
                |end: &usize| rest.get(end + terminator.len()).is_some_and(u8::is_ascii_digit);
            end = [end].into_iter().chain(ends).find(leads_to_digit).unwrap_or(end);
        }
        let value = &rest[..end];
        if !field.fits(value) {
            let column = field.column.as_deref().unwrap_or_default();
            let what = format!("has {} in the place of {column}", excerpt(value));
            // A line that was truncated before its time shifts the user field of the next.
            return Err(if field.is("remote_user") { truncated(&what) } else { mismatch(what) });
        }
        fields.push(value);
        rest = &rest[end + terminator.len()..];
    }
    match rest {
        [] => Ok(fields),
        more => Err(mismatch(format!("goes on after its last field, with {}", excerpt(more)))),
    }
}

fn excerpt(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(text[..text.len().min(40)].trim_ascii()))
}

/// The offsets at which `terminator` occurs unescaped. An empty terminator is the end of the line.
fn possible_ends(text: &[u8], terminator: &[u8]) -> impl Iterator<Item = usize> {
    let ends_field = move |&offset: &usize| {
        let (before, after) = text.split_at(offset);
        let backslashes = before.iter().rev().take_while(|byte| **byte == b'\\').count();
        // A list of forwarding addresses has a space after each comma, and may have no quotes.
        let in_list = after.starts_with(b" ") && before.ends_with(b",");
        after.starts_with(terminator) && backslashes % 2 == 0 && !in_list
    };
    let candidates =
        terminator.first().into_iter().flat_map(|first| memchr::memchr_iter(*first, text));
    candidates.filter(ends_field).chain(terminator.is_empty().then_some(text.len()))
}

/// The method, target and protocol. The last may be missing, and a target may hold spaces.
fn split_request(request: &str) -> Option<[&str; 3]> {
    let (method, rest) = request.split_once(' ')?;
    let (target, protocol) =
        rest.rsplit_once(' ').filter(|(_, last)| last.starts_with("HTTP/")).unwrap_or((rest, ""));
    let is_method = !method.is_empty()
        && method.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    let is_target = !protocol.is_empty() || target.starts_with(['/', '*']) || target.contains(':');
    (is_method && is_target).then_some([method, target, protocol])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::read::Severity;
    use crate::read::testing::{seeded, table_of};

    const TIME: &str = "01/Mar/2024:12:00:00 +0530";

    fn parse(formats: Vec<LogFormat>, line: &[u8]) -> Option<Vec<String>> {
        let parser = LogParser::new(formats);
        let mut cells = TextRowsBuilder::new(Arc::clone(&parser.schema));
        parser.add_line(1, line, &mut cells);
        table_of(cells).0.pop()
    }

    fn escaped(text: &str, as_nginx: bool) -> String {
        let byte = |byte: u8| match byte {
            b'"' | b'\\' if !as_nginx => format!("\\{}", byte as char),
            b'\n' if !as_nginx => "\\n".into(),
            b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\x{byte:02X}"),
            _ => char::from(byte).into(),
        };
        text.bytes().map(byte).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lines_round_trip_and_no_beginning_of_one_is_a_bad_row(
            user in "[a-z]{1,3}( [a-z]{1,3})?",
            texts in prop::array::uniform3("/[\"\\\\ \n\t\\[\\]x2é,]{0,8}"),
            as_nginx: bool,
            cut: prop::sample::Index,
        ) {
            let [target, referrer, agent] = texts.each_ref().map(|text| escaped(text, as_nginx));
            let line = format!(
                r#"::1 - {user} [{TIME}] "GET {target} HTTP/1.1" 200 5 "{referrer}" "{agent}""#
            );
            let [target, referrer, agent] = &texts;
            let request = format!("GET {target} HTTP/1.1");
            let expected = [
                "::1", &user, TIME, &request, "200", "5", referrer, agent, "GET", target, "HTTP/1.1",
            ];
            prop_assert_eq!(parse(LogFormat::defaults(), line.as_bytes()).unwrap(), expected);

            let beginning = line.as_bytes()[..cut.index(line.len())].trim_ascii_end();
            let fault = LogParser::new(LogFormat::defaults()).fields(0, beginning).err();
            prop_assert_ne!(fault.map(|fault| fault.severity), Some(Severity::Bad));
        }

        #[test]
        fn any_format_and_line_give_a_row_or_a_fault(
            format in "(%[a-zU>]|[ \"\\[{}$é\\\\]){0,12}",
            line in "[ \"\\[\\]\\\\x1-é]{0,24}",
        ) {
            if let Ok(format) = LogFormat::parse(&format!("{format} %t")) {
                let columns = format.columns().count();
                prop_assert!(parse(vec![format], line.as_bytes()).is_none_or(|row| row.len() >= columns));
            }
        }
    }

    #[test]
    fn an_unescaped_quote_stays_in_its_request_and_a_leading_host_is_refused() {
        let line = format!(r#"192.0.2.1 - - [{TIME}] "GET /a" b HTTP/1.0" 404 -"#);
        assert_eq!(parse(LogFormat::defaults(), line.as_bytes()).unwrap()[9], r#"/a" b"#);
        assert_eq!(
            parse(LogFormat::defaults(), format!("shop.example:80 {line}").as_bytes()),
            None
        );
    }

    #[test]
    fn both_servers_formats_name_the_same_columns() {
        let line = format!(r#"shop.example 192.0.2.1, 192.0.2.2 [{TIME}] "GET /a" 0.25"#);
        for format in [
            r#"%v %{X-Forwarded-For}i %t \"%r\" %T"#,
            r#"$server_name $http_x_forwarded_for [$time_local] "$request" $request_time"#,
        ] {
            let format = LogFormat::parse(format).unwrap();
            assert_eq!(
                format.columns().join(" "),
                "server_name http_x_forwarded_for ts request request_time"
            );
            let expected =
                ["shop.example", "192.0.2.1, 192.0.2.2", TIME, "GET /a", "0.25", "GET", "/a", ""];
            assert_eq!(parse(vec![format], line.as_bytes()).unwrap(), expected);
        }
    }
}
