//! Web server access logs.

mod escape;
mod format;

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
pub(crate) use format::LogFormat;
use itertools::Itertools;

use super::blocks::whole_lines;
use super::{Blocks, Cells, Fault, Reader, Severity, text_schema};
use crate::error::{Result, error};
use crate::load::identity::Extent;
use crate::load::input::{Input, decode};

const REQUEST_PARTS: [&str; 3] = ["method", "target", "protocol"];

pub(super) fn read(reader: &mut Reader, input: &Input, extent: Extent) -> Result<()> {
    let formats =
        reader.options.log_format.clone().map_or_else(LogFormat::usual, |format| vec![format]);
    let parser = Parser::new(formats);
    let mut content = BufReader::new(input.content(reader.progress)?.take(extent.end));
    let (line, unfinished) =
        parser.resume(&mut content, extent.start).map_err(|error| input.blame(error))?;
    let text = decode(unfinished.as_slice().chain(content), reader.options.encoding);
    let blocks = Blocks::new(text).map_err(|error| input.blame(error))?.starting_at_line(line);
    reader.each_block(input, blocks, whole_lines, move |block, name| {
        let mut cells = Cells::new(Arc::clone(&parser.schema));
        block.lines().for_each(|(line, text)| parser.add_line(line, text, &mut cells));
        cells.finish(name)
    })
}

struct Parser {
    /// Tried in turn. Each starts as the first does, so they share its columns.
    formats: Vec<LogFormat>,
    schema: SchemaRef,
    /// The column of each field.
    places: Vec<Option<usize>>,
    request: Option<usize>,
    /// The columns of the request's parts, where the format does not log them itself.
    request_parts: [Option<usize>; 3],
}

impl Parser {
    fn new(formats: Vec<LogFormat>) -> Self {
        let logged: Vec<_> = formats[0].columns().collect();
        let request = logged.iter().position(|column| *column == "request");
        let parts = REQUEST_PARTS.into_iter().filter(|_| request.is_some());
        let schema = text_schema(&logged.iter().copied().chain(parts).unique().collect::<Vec<_>>());
        let place = |column: &str| schema.index_of(column).ok();
        let places = formats[0].fields.iter().map(|field| place(field.column.as_ref()?)).collect();
        let request_parts =
            REQUEST_PARTS.map(|part| place(part).filter(|place| *place >= logged.len()));
        Self { formats, schema, places, request, request_parts }
    }

    /// Passes over the part of a log that an earlier load took. Returns the number of the next line,
    /// and its beginning if that load met it half written.
    fn resume(&self, content: &mut impl BufRead, loaded: u64) -> io::Result<(u64, Vec<u8>)> {
        let (mut number, mut line) = (1, Vec::new());
        let mut earlier = content.by_ref().take(loaded);
        while earlier.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            number += 1;
            line.clear();
        }
        if self.fields(line.trim_ascii_end()).is_ok() {
            content.skip_until(b'\n')?;
            return Ok((number + 1, Vec::new()));
        }
        Ok((number, line))
    }

    fn add_line(&self, number: u64, line: &[u8], cells: &mut Cells) {
        cells.start_row(number);
        let fields = match self.fields(line) {
            Ok(fields) => fields,
            Err(fault) => return cells.reject(*fault),
        };
        for (field, place) in fields.into_iter().zip(&self.places) {
            let Some(place) = place.filter(|_| !matches!(field, b"-" | b"\"\"")) else { continue };
            let value = escape::undo(field);
            cells.set(place, &value);
            if Some(place) == self.request {
                let parts = str::from_utf8(&value).ok().and_then(split_request).unwrap_or_default();
                for (part, place) in parts.into_iter().zip(self.request_parts) {
                    place.inspect(|place| cells.set(*place, part.as_bytes()));
                }
            }
        }
    }

    /// By the first format that fits, or else why the first does not.
    fn fields<'a>(&self, line: &'a [u8]) -> Result<Vec<&'a [u8]>, Box<Fault>> {
        split(&self.formats[0], line).or_else(|fault| {
            self.formats[1..].iter().find_map(|format| split(format, line).ok()).ok_or(fault)
        })
    }
}

fn split<'a>(format: &LogFormat, line: &'a [u8]) -> Result<Vec<&'a [u8]>, Box<Fault>> {
    let cut = || {
        Box::new(Fault {
            severity: Severity::Cut,
            ..error!(BadCopyFileFormat, "is cut short").into()
        })
    };
    let unlike = |what: String| {
        Box::new(
            error!(BadCopyFileFormat, "{what}; describe the log's lines with --log-format").into(),
        )
    };
    let start = line.strip_prefix(format.prefix.as_bytes());
    let mut rest = start.ok_or_else(|| unlike(format!("does not start with {}", format.prefix)))?;
    let mut fields = Vec::with_capacity(format.fields.len());
    for (place, field) in format.fields.iter().enumerate() {
        let terminator = field.terminator.as_bytes();
        let mut ends = possible_ends(rest, terminator);
        let mut end = ends.next().ok_or_else(cut)?;
        // Old servers leave the quotes in a request as they are. The status shows where it ends.
        if field.is("request") && format.fields.get(place + 1).is_some_and(|next| next.is("status"))
        {
            let leads_to_digit =
                |end: &usize| rest.get(end + terminator.len()).is_some_and(u8::is_ascii_digit);
            end = [end].into_iter().chain(ends).find(leads_to_digit).unwrap_or(end);
        }
        let value = &rest[..end];
        if !field.fits(value) {
            let column = field.column.as_deref().unwrap_or_default();
            return Err(unlike(format!("has {} in the place of {column}", excerpt(value))));
        }
        fields.push(value);
        rest = &rest[end + terminator.len()..];
    }
    match rest {
        [] => Ok(fields),
        more => Err(unlike(format!("goes on after its last field, with {}", excerpt(more)))),
    }
}

fn excerpt(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(text[..text.len().min(40)].trim_ascii()))
}

/// Where the terminator stands unescaped. An empty one is the end of the line.
fn possible_ends(text: &[u8], terminator: &[u8]) -> impl Iterator<Item = usize> {
    let ends_field = move |&at: &usize| {
        let (before, after) = text.split_at(at);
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
    use crate::load::read::testing::{seeded, table_of};

    const TIME: &str = "01/Mar/2024:12:00:00 +0530";

    fn parse(formats: Vec<LogFormat>, line: &[u8]) -> Option<Vec<String>> {
        let parser = Parser::new(formats);
        let mut cells = Cells::new(Arc::clone(&parser.schema));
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
            prop_assert_eq!(parse(LogFormat::usual(), line.as_bytes()).unwrap(), expected);

            let beginning = line.as_bytes()[..cut.index(line.len())].trim_ascii_end();
            let fault = Parser::new(LogFormat::usual()).fields(beginning).err();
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
        assert_eq!(parse(LogFormat::usual(), line.as_bytes()).unwrap()[9], r#"/a" b"#);
        assert_eq!(parse(LogFormat::usual(), format!("shop.example:80 {line}").as_bytes()), None);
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
