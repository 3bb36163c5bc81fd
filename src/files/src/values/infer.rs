//! Infers the columns of a new table from every value of the files.
//!
//! A column gets a type only if all its values have it. Otherwise it is text, which loses nothing.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field};
use skein_base::codec;
use skein_base::types::PgType;
use skein_catalog::{ColumnType, TableDef};

use super::convert::{is_json, is_no_value, unquote};
use super::names::{folded, identifier};
use super::spelling::{DateParts, Spelling, is_number};
use crate::rows::FileRows;

/// Inference stops after this many text values in a block: the column is plainly text.
const MAX_TEXTS_EXAMINED: usize = 1000;

/// Whether a text is a number or a date, which no header is.
pub(crate) fn looks_like_data(text: &str) -> bool {
    !matches!(type_of_text(text), ColumnType::Text | ColumnType::Boolean)
}

/// Whether a column would still have been given the type `ty` had this value been seen.
pub(super) fn fits(text: &str, is_json: bool, ty: PgType) -> bool {
    let guess = match (ty, text.as_bytes()) {
        // Parsing the value will check it, and inferring a date's type is slow.
        (PgType::Date, [_, _, _, _, b'-', _, _, b'-', _, _]) => return true,
        (PgType::Timestamptz, [_, _, _, _, b'-', _, _, b'-', ..]) => return true,
        (PgType::Bool, _) => ColumnType::Boolean,
        (PgType::Int8, _) => ColumnType::Bigint,
        (PgType::Float8, _) => ColumnType::Double,
        (PgType::Date, _) => ColumnType::Date,
        (PgType::Timestamptz, _) => ColumnType::Timestamptz,
        _ => return true,
    };
    let own = if is_json { type_of_json(text) } else { type_of_text(text) };
    is_absent(text) || common_type(guess.clone(), own) == guess
}

fn is_absent(text: &str) -> bool {
    is_no_value(text) || text == "\"\""
}

/// The evidence for the type of each column, in order of first appearance.
#[derive(Default)]
pub struct TypeInference(Vec<ColumnEvidence>);

#[derive(Default)]
struct ColumnEvidence {
    name: String,
    /// The type that holds every value so far.
    common: Option<ColumnType>,
    values: usize,
    /// How many values only text can hold.
    texts: usize,
    /// The first such value and its location, for a note to the user.
    first_text: Option<String>,
}

impl TypeInference {
    pub fn of(rows: &FileRows) -> Self {
        let columns = rows.batch.schema_ref().fields().iter().zip(rows.batch.columns());
        Self(columns.map(|(field, values)| ColumnEvidence::of(field, values, rows)).collect())
    }

    pub fn merge(&mut self, later: Self) {
        let known =
            self.0.iter().enumerate().map(|(index, evidence)| (folded(&evidence.name), index));
        let mut indexes: HashMap<_, _> = known.collect();
        for other in later.0 {
            let index = *indexes.entry(folded(&other.name)).or_insert(self.0.len());
            match self.0.get_mut(index) {
                Some(evidence) => evidence.merge(other),
                None => self.0.push(other),
            }
        }
    }

    /// Adds the columns to `table`, and notes those that a few odd values have made text.
    pub fn define(self, table: &mut TableDef, notes: &mut Vec<String>) {
        for evidence in self.0 {
            let name = identifier(&evidence.name);
            let column_type = evidence.common.unwrap_or(ColumnType::Text);
            let is_surprise =
                column_type == ColumnType::Text && evidence.texts * 2 <= evidence.values;
            if let Some(example) = evidence.first_text.filter(|_| is_surprise) {
                notes.push(format!("column {name} is text, because {example}"));
            }
            table.add_column(name, column_type);
        }
    }
}

impl ColumnEvidence {
    fn of(field: &Field, values: &ArrayRef, rows: &FileRows) -> Self {
        let mut evidence = Self { name: field.name().clone(), ..Self::default() };
        let Some(texts) = values.as_string_view_opt().filter(|_| !rows.typed) else {
            return Self { common: stored_type(field.data_type()), ..evidence };
        };
        let type_of = if is_json(field) { type_of_json } else { type_of_text };
        for (row, text) in
            texts.iter().enumerate().filter(|(row, _)| !rows.faults.contains_key(row))
        {
            let Some(text) = text.filter(|text| !is_absent(text)) else {
                continue;
            };
            // The column is text now, whatever else it holds.
            if evidence.texts > MAX_TEXTS_EXAMINED && !is_json(field) {
                break;
            }
            let column_type = type_of(text);
            if column_type == ColumnType::Text {
                evidence.texts += 1;
                evidence.first_text.get_or_insert_with(|| {
                    format!("{}, line {} holds \"{}\"", rows.file, rows.lines[row], unquote(text))
                });
            }
            evidence.values += 1;
            evidence.widen(Some(column_type));
        }
        evidence
    }

    fn merge(&mut self, later: Self) {
        self.widen(later.common);
        self.values += later.values;
        self.texts += later.texts;
        self.first_text = self.first_text.take().or(later.first_text);
    }

    fn widen(&mut self, other: Option<ColumnType>) {
        self.common = self.common.take().into_iter().chain(other).reduce(common_type);
    }
}

fn common_type(one: ColumnType, other: ColumnType) -> ColumnType {
    use ColumnType::{
        Bigint, Date, Double, Integer, Jsonb, Real, Smallint, Text, Timestamp, Timestamptz,
    };
    match (one, other) {
        (one, other) if one == other => one,
        (Smallint | Integer | Bigint, Smallint | Integer | Bigint) => Bigint,
        (
            Smallint | Integer | Bigint | Real | Double,
            Smallint | Integer | Bigint | Real | Double,
        ) => Double,
        (Date | Timestamp | Timestamptz, Date | Timestamp | Timestamptz) => Timestamptz,
        (Jsonb, _) | (_, Jsonb) => Jsonb,
        _ => Text,
    }
}

fn type_of_json(json: &str) -> ColumnType {
    match json.as_bytes() {
        [b'{' | b'[', ..] => ColumnType::Jsonb,
        [b'"', ..] => type_of_time(unquote(json).trim()).unwrap_or(ColumnType::Text),
        _ => type_of_text(json),
    }
}

/// Whether `text` has a leading zero or plus, as a code or a telephone number has.
pub(super) fn is_code(text: &str) -> bool {
    matches!(text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..])
}

fn type_of_text(text: &str) -> ColumnType {
    let text = text.trim();
    let is_code = is_code(text);
    if text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit()) {
        if !is_code && text.parse::<i64>().is_ok() { ColumnType::Bigint } else { ColumnType::Text }
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        ColumnType::Boolean
    } else if let Some(time) = type_of_time(text) {
        time
    } else if !is_code && !is_dotted_address(text) && is_number(text) || text == "NaN" {
        ColumnType::Double
    } else {
        ColumnType::Text
    }
}

/// `192.168.100.200` could be read as a number with points between its thousands.
fn is_dotted_address(text: &str) -> bool {
    text.parse::<std::net::Ipv4Addr>().is_ok()
}

fn type_of_time(text: &str) -> Option<ColumnType> {
    let date =
        DateParts::split(text).filter(|date| date.is_unmistakable() || text.contains('/'))?;
    let is_valid = |spelling: Spelling| {
        spelling.time(text).is_ok_and(|time| codec::parse_timestamp(&time).is_ok())
    };
    let column_type =
        if date.clock.is_empty() { ColumnType::Date } else { ColumnType::Timestamptz };
    Spelling::either_order().into_iter().any(is_valid).then_some(column_type)
}

/// The type that holds an Arrow type's values, or none if it has only NULLs.
fn stored_type(data_type: &DataType) -> Option<ColumnType> {
    use DataType as Arrow;
    Some(match data_type {
        Arrow::Null => return None,
        Arrow::Boolean => ColumnType::Boolean,
        Arrow::Int8 | Arrow::UInt8 | Arrow::Int16 => ColumnType::Smallint,
        Arrow::UInt16 | Arrow::Int32 => ColumnType::Integer,
        Arrow::UInt32 | Arrow::Int64 => ColumnType::Bigint,
        Arrow::UInt64 => ColumnType::Numeric { precision: 20, scale: 0 },
        Arrow::Float16 | Arrow::Float32 => ColumnType::Real,
        Arrow::Float64 => ColumnType::Double,
        &Arrow::Decimal128(precision, scale) => ColumnType::Numeric { precision, scale },
        Arrow::Decimal256(..) => ColumnType::Numeric { precision: 38, scale: 16 },
        Arrow::Date32 | Arrow::Date64 => ColumnType::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => ColumnType::Time,
        Arrow::Timestamp(_, None) => ColumnType::Timestamp,
        Arrow::Timestamp(_, Some(_)) => ColumnType::Timestamptz,
        Arrow::List(element) if !element.data_type().is_nested() => {
            ColumnType::Array(stored_type(element.data_type())?.into())
        }
        other if other.is_nested() => ColumnType::Jsonb,
        other if other.is_binary() => ColumnType::Bytea,
        _ => ColumnType::Text,
    })
}
