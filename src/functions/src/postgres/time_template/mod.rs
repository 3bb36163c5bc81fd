//! `to_char`, `to_timestamp` and `to_date`: times by a template such as `YYYY-MM-DD HH24:MI`.

mod print;
mod read;

use self::print::{print_interval, print_time};
use self::read::ParsedFields;
use super::kernel::prelude::*;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "to_char"(time: Timestamptz, template: Text) -> Text { let mut last = Memo::new() } =
        print_time(last.get(template, parts)?, time, Some(call.zone))?;
    "to_char"(time: Timestamp, template: Text) -> Text { let mut last = Memo::new() } =
        print_time(last.get(template, parts)?, time, None)?;
    "to_char"(span: Interval, template: Text) -> Text { let mut last = Memo::new() } =
        print_interval(last.get(template, parts)?, span.into())?;
    "to_timestamp"(text: Text, template: Text) -> Timestamptz { let mut last = Memo::new() } =
        ParsedFields::read(last.get(template, parts)?, text)?.instant(call.zone)?;
    "to_date"(text: Text, template: Text) -> Date { let mut last = Memo::new() } =
        ParsedFields::read(last.get(template, parts)?, text)?.day()?;
};

/// The field names of a template, each listed before any that is a prefix of it. A field that
/// prints a word follows the template's case.
const FIELDS: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 \
    HH12 HH IDDD ID IW IYYY IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM \
    TZ US WW W Y,YYY YYYY YYY YY Y";

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];
const DAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const ROMAN_MONTHS: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

enum TemplateItem {
    /// A space or a mark outside quotes.
    Separator(char),
    Literal(char),
    Field(Field),
}

struct Field {
    name: &'static str,
    case: fn(&str) -> String,
    /// Whether padding is turned off, by the prefix `FM`, or by `TM` before a name.
    is_fill_mode: bool,
    /// The case of the ordinal suffix, if the field is followed by `th` or `TH`.
    ordinal: Option<fn(&str) -> String>,
}

fn is_separator(c: char) -> bool {
    c.is_ascii_whitespace() || c.is_ascii_punctuation()
}

/// Takes one of some words from the start of `rest`.
fn take<'a>(words: &[&'a str], rest: &mut &str) -> Option<&'a str> {
    let word = words.iter().find(|word| rest.starts_with(**word))?;
    *rest = &rest[word.len()..];
    Some(word)
}

fn parts(template: &str) -> Result<Vec<TemplateItem>> {
    let (mut parts, mut rest, mut is_quoted) = (Vec::new(), template, false);
    loop {
        if !is_quoted && let Some(field) = take_field(&mut rest) {
            parts.push(TemplateItem::Field(field));
            continue;
        }
        let mut chars = rest.chars();
        let c = match chars.next() {
            None => return Ok(parts),
            Some('"') => {
                is_quoted = !is_quoted;
                None
            }
            Some('\\') if is_quoted || chars.as_str().starts_with('"') => {
                chars.next().or(Some('\\'))
            }
            c => c,
        };
        parts.extend(c.map(|c| match !is_quoted && is_separator(c) {
            true => TemplateItem::Separator(c),
            false => TemplateItem::Literal(c),
        }));
        rest = chars.as_str();
    }
}

/// Takes a field, with its prefix and suffix. A prefix is taken even if no field follows it.
fn take_field(rest: &mut &str) -> Option<Field> {
    let prefix = take(&["FM", "fm", "TM", "tm"], rest);
    let (name, case) = FIELDS.split(' ').find_map(|name| {
        let written =
            rest.get(..name.len()).filter(|written| written.eq_ignore_ascii_case(name))?;
        let case: fn(&str) -> String = match written {
            "Month" | "Mon" | "Day" | "Dy" | "TZ" => str::to_owned,
            _ if written == name => str::to_uppercase,
            _ if written == name.to_lowercase() => str::to_lowercase,
            _ => return None,
        };
        Some((name, case))
    })?;
    *rest = &rest[name.len()..];
    let ordinal: Option<fn(&str) -> String> = match take(&["TH", "th", "SP"], rest) {
        Some("TH") => Some(str::to_uppercase),
        Some("th") => Some(str::to_owned),
        _ => None,
    };
    let is_fill_mode =
        matches!((prefix, name), (Some("FM" | "fm"), _) | (Some(_), "MONTH" | "DAY"));
    Some(Field { name, case, is_fill_mode, ordinal })
}

pub(super) fn ordinal_suffix(number: i64) -> &'static str {
    match (number.abs() % 100, number.abs() % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}
