//! Converts one column of a file to the type of the table's column.
//!
//! Whatever is not plainly the right value already goes through text, so that each bad value is
//! found by row and read by the same rules in every format.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, nullif, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int32Type};
use serde_json::value::RawValue;
use skein_base::codec::{ColumnBuilder, Zone};
use skein_base::error::{Result, error};
use skein_base::types::PgType;

use super::constant::is_from_folder;
use super::money::Amount;
use super::nested::{as_json, postgres_text};
use super::spelling::Spelling;
use super::{NON_FINITE, fast_numbers, infer};
use crate::rows::{FileRows, RowError, Severity};

/// What exports write for a missing number or date.
const NO_VALUE: [&str; 6] = ["", "NULL", "\\N", "NA", "N/A", "#N/A"];

/// The converted values, with NULL for each bad row, and the errors of those rows.
type Converted = (ArrayRef, Vec<(usize, RowError)>);

pub(crate) fn is_no_value(text: &str) -> bool {
    NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub fn is_json(field: &Field) -> bool {
    matches!(PgType::of(field), PgType::Json | PgType::Jsonb)
}

/// A JSON string's content, or any other JSON value as it is written.
pub(super) fn unquote(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if !content.contains('\\') => content.into(),
        Some(content) => serde_json::from_str::<String>(json).map_or(content.into(), Cow::from),
        None => json.into(),
    }
}

/// The texts of a column that show the file's spelling: those of its own text or JSON.
pub(super) fn spelled_texts(rows: &FileRows, index: usize) -> impl Iterator<Item = Cow<'_, str>> {
    let (field, values) = (rows.batch.schema_ref().field(index), rows.batch.column(index));
    let (is_json, texts) = (is_json(field), values.as_string_view_opt());
    let texts = texts.filter(|_| !is_from_folder(field)).into_iter().flatten().flatten();
    texts.map(move |text| if is_json { unquote(text) } else { text.into() })
}

fn holds_nul(text: &str) -> bool {
    text.as_bytes().contains(&0)
}

fn casts_exactly(from: &DataType, to: &DataType, zone: Zone) -> bool {
    match (from, to) {
        (DataType::Timestamp(_, from), DataType::Timestamp(_, to)) => {
            from.is_some() == to.is_some() || zone == Zone::UTC
        }
        (DataType::Null, _) => true,
        (DataType::Duration(_), _) => to.is_numeric(),
        (_, DataType::Binary) => from.is_binary(),
        _ => from == to || from.is_integer() && to.is_numeric(),
    }
}

pub fn empty_as_null(values: ArrayRef) -> Result<ArrayRef> {
    match values.as_string_view_opt() {
        Some(texts) if texts.null_count() < texts.len() => {
            Ok(nullif(texts, &BooleanArray::from_unary(texts, str::is_empty))?)
        }
        _ => Ok(values),
    }
}

#[derive(Clone, Copy)]
pub(super) struct ColumnConverter {
    pub(super) ty: PgType,
    pub(super) spelling: Spelling,
    pub(super) zone: Zone,
    pub(super) from_json: bool,
    pub(super) is_guessed: bool,
    pub(super) is_exact: bool,
}

impl ColumnConverter {
    pub(super) fn convert(self, field: &FieldRef, values: &ArrayRef) -> Result<Converted> {
        let (from, to) = (values.data_type(), self.ty.data_type());
        if PgType::of(field) == PgType::Uuid && self.ty == PgType::Bytea {
            let hex = |uuid: Option<&str>| Some(format!("\\x{}", uuid?.replace('-', "")));
            return self.parse_each(&values.as_string_view().iter().map(hex).collect());
        }
        if *from == DataType::Utf8View {
            return self.parse_column(values);
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let may_round = self.is_exact && from.is_integer() && to.is_floating();
        if casts_exactly(from, &to, self.zone)
            && !may_round
            && let Ok(values) = cast_with_options(values, &to, &strict)
        {
            return Ok((values, Vec::new()));
        }
        let texts = if from.is_nested() {
            as_json(field, values)?
        } else if (from.is_floating() && self.ty.is_string()
            || matches!(from, DataType::Duration(_)))
            && let Some(texts) = postgres_text(values)?
        {
            Arc::new(texts)
        } else {
            cast_with_options(values, &DataType::Utf8View, &strict)?
        };
        Self { spelling: Spelling::plain(), from_json: from.is_nested(), ..self }
            .parse_column(&texts)
    }

    fn parse_column(&self, texts: &ArrayRef) -> Result<Converted> {
        let Self { spelling, is_guessed, is_exact, .. } = *self;
        let is_plain_text = || {
            let texts = texts.as_string_view();
            texts.null_count() == texts.len() || !texts.iter().flatten().any(holds_nul)
        };
        match self.ty {
            PgType::Text if !self.from_json && is_plain_text() => {
                Ok((Arc::clone(texts), Vec::new()))
            }
            PgType::Jsonb => self.parse_distinct(texts),
            ty => {
                match fast_numbers::numbers(
                    texts.as_string_view(),
                    ty,
                    spelling.has_points(),
                    is_guessed || is_exact,
                ) {
                    Some(numbers) => Ok((numbers, Vec::new())),
                    None => self.parse_each(texts.as_string_view()),
                }
            }
        }
    }

    fn parse_each(&self, texts: &StringViewArray) -> Result<Converted> {
        let mut builder = ColumnBuilder::new(self.ty, self.zone)?;
        let (mut faults, mut currency) = (Vec::new(), None);
        for (row, text) in texts.iter().enumerate() {
            let amount = text
                .filter(|_| self.ty.is_number())
                .and_then(|text| Amount::parse(text.trim_matches('"')));
            if let Some(Amount { currency: own, .. }) = amount
                && let first = *currency.get_or_insert(own)
                && first != own
            {
                let mixed = error!(
                    DatatypeMismatch,
                    "has amounts in {first} and in {own}; load it as text"
                );
                faults.push((row, RowError { severity: Severity::Ambiguous, ..mixed.into() }));
            }
            match text.map_or(Ok(false), |text| self.push(text, &mut builder)) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(fault) => faults.push((row, *fault)),
            }
            builder.push_null();
        }
        Ok((builder.finish(), faults))
    }

    /// Parses each distinct value once: parsing JSON is slow, and a series repeats its tags on
    /// every row.
    fn parse_distinct(&self, texts: &ArrayRef) -> Result<Converted> {
        let coded =
            cast(texts, &DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))?;
        let coded = coded.as_dictionary::<Int32Type>();
        let (values, faults) =
            self.parse_each(cast(coded.values(), &DataType::Utf8View)?.as_string_view())?;
        let faults: HashMap<_, _> = faults.into_iter().collect();
        let rows = coded.keys_iter().enumerate();
        let faults = rows.filter_map(|(row, key)| Some((row, faults.get(&key?)?.clone())));
        Ok((take(&values, coded.keys(), None)?, faults.collect()))
    }

    /// Appends the value of `text` to `builder`. Returns `false`, and appends nothing, if it stands
    /// for NULL.
    fn push(&self, text: &str, builder: &mut ColumnBuilder) -> Result<bool, Box<RowError>> {
        if self.is_guessed && !infer::fits(text, self.from_json, self.ty, self.spelling.mark) {
            let mismatch = error!(
                InvalidTextRepresentation,
                "\"{}\" is no {}, as the first rows' values are; give read_file columns => 'name type, ...'",
                unquote(text),
                self.ty
            );
            return Err(Box::new(RowError { severity: Severity::Ambiguous, ..mismatch.into() }));
        }
        let text = match self.ty {
            _ if !self.from_json => text.into(),
            PgType::Json | PgType::Jsonb if NON_FINITE.contains(&text) => {
                format!("\"{text}\"").into()
            }
            PgType::Json | PgType::Jsonb => text.into(),
            PgType::Array(_) => array_literal(text).map_or_else(|| unquote(text), Cow::from),
            _ => unquote(text),
        };
        if holds_nul(&text) {
            let error =
                error!(CharacterNotInRepertoire, "holds a NUL character, which text cannot");
            return Err(Box::new(error.into()));
        }
        let value = if self.ty.is_string() { &text } else { text.trim_ascii() };
        let is_json_null = matches!(self.ty, PgType::Json | PgType::Jsonb) && value == "null";
        if !self.ty.is_string()
            && !is_json_null
            && !value.starts_with(|c: char| c.is_ascii_digit())
            && is_no_value(value)
        {
            return Ok(false);
        }
        let respelled = match self.ty {
            ty if ty.is_integer() => self.spelling.integer(value)?,
            ty if ty.is_number() => self.spelling.number(value)?,
            PgType::Date | PgType::Timestamp | PgType::Timestamptz => self.spelling.time(value)?,
            _ => value.into(),
        };
        if self.is_exact && infer::loses_digits(value, &respelled, self.ty) {
            let loss = error!(
                DatatypeMismatch,
                "\"{value}\" would lose digits as {}, which an earlier load chose for the column; \
                 create the table with the types you want, such as numeric or text, and load again",
                self.ty
            );
            return Err(Box::new(RowError { severity: Severity::Ambiguous, ..loss.into() }));
        }
        builder.push_text(&respelled).map(|()| true).map_err(|mut error| {
            error.message = error.message.replace(&*respelled, value);
            Box::new(error.into())
        })
    }
}

/// A JSON array in PostgreSQL's array syntax.
fn array_literal(json: &str) -> Option<String> {
    let elements = serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter();
    let quoted = elements.map(|element| match element.get() {
        "null" => "NULL".into(),
        json => format!("\"{}\"", unquote(json).replace('\\', "\\\\").replace('"', "\\\"")),
    });
    Some(format!("{{{}}}", quoted.collect::<Vec<_>>().join(",")))
}
