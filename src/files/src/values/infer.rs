//! Infers the columns of a new table from every value of the files.
//!
//! A column gets a type only if that keeps all its values, digit for digit. Otherwise it is text,
//! which loses nothing.

use std::collections::{BTreeSet, HashMap};

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Int64Type};
use itertools::Itertools;
use skein_base::codec;
use skein_base::types::PgType;
use skein_catalog::{ColumnType, TableDef};

use super::constant::is_from_folder;
use super::convert::{is_json, is_no_value, spelled_texts, unquote};
use super::digits::{Fractions, MAX_EXACT_INTEGER, double_keeps, scale};
use super::money::Amount;
use super::names::{column_names, folded, identifier};
use super::spelling::{DateParts, Spelling, is_number, plain_time, readings, starts_with_weekday};
use crate::options::{DecimalMark, ReadOptions};
use crate::rows::FileRows;

/// Inference stops after this many text values in a block: the column is plainly text.
const MAX_TEXTS_EXAMINED: usize = 1000;

/// A column with one of these words in its name holds no versions, however its values are padded.
const QUANTITIES: [&str; 10] =
    ["amount", "balance", "cost", "discount", "fee", "price", "rate", "revenue", "tax", "total"];

/// The numbers that JSON lacks, as programs write them all the same.
pub(crate) const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Whether a text is a number or a date, which no header is.
pub(crate) fn looks_like_data(text: &str) -> bool {
    let text = text.trim();
    is_written_as_number(text) || type_of_time(text).is_some() || Amount::parse(text).is_some()
}

/// Whether a column would still have been given the type `ty` had this value been seen.
pub(super) fn fits(text: &str, is_json: bool, ty: PgType, mark: Option<DecimalMark>) -> bool {
    let guess = match (ty, text.as_bytes()) {
        // Parsing the value will check it, and inferring a date's type is slow.
        (PgType::Date, [_, _, _, _, b'-', _, _, b'-', _, _]) => return true,
        (PgType::Timestamptz, [_, _, _, _, b'-', _, _, b'-', ..]) => return true,
        (PgType::Numeric(None), _) => return !is_code(unquote(text).trim()),
        (PgType::Bool, _) => ColumnType::Boolean,
        (PgType::Int8, _) => ColumnType::Bigint,
        (PgType::Float8, _) => ColumnType::Double,
        (PgType::Date, _) => ColumnType::Date,
        (PgType::Timestamptz, _) => ColumnType::Timestamptz,
        _ => return true,
    };
    let own = if is_json { type_of_json(text) } else { type_of_text(text, mark) };
    let is_rounded = ty == PgType::Float8 && own == ColumnType::Bigint && is_long_integer(text);
    is_absent(text) || !is_rounded && common_type(guess.clone(), own) == guess
}

/// Whether `ty` would take the value `written` but drop some of its digits. `plain` is the value in
/// PostgreSQL's spelling.
pub(super) fn loses_digits(written: &str, plain: &str, ty: PgType) -> bool {
    let number = || plain.parse::<f64>().ok().filter(|value| value.is_finite());
    match ty {
        PgType::Date => DateParts::split(written)
            .is_some_and(|date| date.clock.contains(|c| matches!(c, '1'..='9'))),
        _ if !ty.is_number() => false,
        _ if is_code(written) => number().is_some(),
        PgType::Float8 => number().is_some_and(|value| !double_keeps(plain, value)),
        PgType::Float4 => number().is_some_and(|value| {
            let real = value as f32;
            f64::from(real) != value && real.to_string().parse() != Ok(value)
        }),
        PgType::Numeric(Some((_, kept))) => number().is_some() && scale(plain) > i64::from(kept),
        _ => false,
    }
}

/// Whether a column would still have been given the type `guess` had these rows been seen, as far
/// as that shows only in a typed column or in several values together. [`fits`] checks the rest.
pub(crate) fn keeps_guessed_type(
    rows: &FileRows,
    index: usize,
    guess: &ColumnType,
    spelling: Spelling,
) -> bool {
    if *guess == ColumnType::Text {
        return true;
    }
    if rows.typed && !is_from_folder(rows.batch.schema_ref().field(index)) {
        let mut evidence = ColumnEvidence::of(rows, index, None);
        evidence.widen(Some(guess.clone()));
        return evidence.loss().is_none() && evidence.common.as_ref() == Some(guess);
    }
    let (texts, mut fractions) = (|| spelled_texts(rows, index), Fractions::default());
    let may_merge = matches!(guess, ColumnType::Double | ColumnType::UnconstrainedNumeric)
        && !names_quantity(rows.batch.schema_ref().field(index).name());
    if may_merge && texts().any(|t| t.ends_with('0') && !t.ends_with(".0")) {
        texts().for_each(|text| fractions.add(&text, spelling.mark));
    }
    !fractions.differ_only_by_zero()
}

fn names_quantity(name: &str) -> bool {
    identifier(name).split('_').any(|word| QUANTITIES.contains(&word.trim_end_matches('s')))
}

fn is_absent(text: &str) -> bool {
    is_no_value(text) || text == "\"\""
}

fn is_long_integer(integer: &str) -> bool {
    let digits = integer.bytes().filter(u8::is_ascii_digit).map(|digit| u64::from(digit - b'0'));
    digits.fold(0_u64, |sum, digit| sum.saturating_mul(10).saturating_add(digit))
        > MAX_EXACT_INTEGER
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
    /// Whether some value is an integer that a double would round.
    has_long_integer: bool,
    fractions: Fractions,
    currencies: BTreeSet<String>,
}

impl TypeInference {
    pub fn of(rows: &FileRows, options: &ReadOptions) -> Self {
        let given = rows.decimal_mark.or(options.decimal_mark);
        let evidence = |index| ColumnEvidence::of(rows, index, given);
        let mut columns: Vec<_> = (0..rows.batch.num_columns()).map(evidence).collect();
        let of_type = |ty: ColumnType| {
            let indexes = 0..if rows.typed { 0 } else { columns.len() };
            indexes.filter(|index| columns[*index].common.as_ref() == Some(&ty)).collect::<Vec<_>>()
        };
        // Whether `1,500` is a whole number shows only once the file's decimal mark is known.
        let (doubles, integers) = (of_type(ColumnType::Double), of_type(ColumnType::Bigint));
        if given.is_none() && !doubles.is_empty() {
            let numbers = doubles.iter().chain(&integers).flat_map(|i| spelled_texts(rows, *i));
            let no_dates = std::iter::empty::<&str>();
            let mark = Spelling::detect(options, rows, numbers, no_dates).mark;
            for index in doubles {
                let has_comma = || spelled_texts(rows, index).any(|text| text.contains(','));
                if mark == Some(DecimalMark::Comma) || mark.is_some() && has_comma() {
                    columns[index] = ColumnEvidence::of(rows, index, mark);
                }
            }
        }
        Self(columns)
    }

    /// A column joins the one of its name, or else one whose name differs only in case or punctuation
    /// and which no other joins.
    pub fn merge(&mut self, later: Self) {
        let known =
            self.0.iter().enumerate().map(|(index, evidence)| (evidence.name.clone(), index));
        let mut known: HashMap<_, _> = known.collect();
        let exact = later.0.iter().map(|other| known.remove(&other.name)).collect_vec();
        let others = known.into_iter().sorted_by_key(|(_, index)| std::cmp::Reverse(*index));
        let mut others: HashMap<_, _> =
            others.map(|(name, index)| (folded(&name), index)).collect();
        for (other, exact) in later.0.into_iter().zip(exact) {
            match exact.or_else(|| others.remove(&folded(&other.name))) {
                Some(index) => self.0[index].merge(other),
                None => self.0.push(other),
            }
        }
    }

    /// Adds the columns to `table`, and notes those that a few odd values have made text.
    pub fn define(self, table: &mut TableDef, notes: &mut Vec<String>) {
        let names = column_names(&self.0.iter().map(|evidence| &*evidence.name).collect_vec());
        for (evidence, name) in self.0.into_iter().zip(names) {
            if let Some(loss) = evidence.loss() {
                notes.push(format!("column {name} is text, because {loss}"));
                table.add_column(name, ColumnType::Text);
                continue;
            }
            let keeps_zeros = evidence.fractions.last_zero_counts() && !names_quantity(&name);
            let column_type = match evidence.common {
                Some(ColumnType::Double) if keeps_zeros => ColumnType::UnconstrainedNumeric,
                common => common.unwrap_or(ColumnType::Text),
            };
            let is_surprise =
                column_type == ColumnType::Text && evidence.texts * 2 <= evidence.values;
            if let Some(example) = evidence.first_text.filter(|_| is_surprise) {
                notes.push(format!("column {name} is text, because {example}"));
            }
            table.add_column(name, column_type).is_guessed = true;
        }
    }
}

impl ColumnEvidence {
    fn of(rows: &FileRows, index: usize, mark: Option<DecimalMark>) -> Self {
        let (field, values) = (rows.batch.schema_ref().field(index), rows.batch.column(index));
        let mut evidence = Self { name: field.name().clone(), ..Self::default() };
        let (is_json, is_from_folder) = (is_json(field), is_from_folder(field));
        let Some(texts) = values.as_string_view_opt().filter(|_| !rows.typed || is_from_folder)
        else {
            let mut integers =
                values.as_primitive_opt::<Int64Type>().into_iter().flatten().flatten();
            let has_long_integer = integers.any(|n| n.unsigned_abs() > MAX_EXACT_INTEGER);
            return Self { common: stored_type(field), has_long_integer, ..evidence };
        };
        let mark = if is_from_folder { Some(DecimalMark::Point) } else { mark };
        // A folder gives every row the same value.
        let texts = texts.iter().take(if is_from_folder { 1 } else { texts.len() });
        for (row, text) in
            texts.enumerate().filter(|(row, _)| is_from_folder || !rows.faults.contains_key(row))
        {
            let Some(text) = text.filter(|text| !is_absent(text)) else {
                continue;
            };
            // The column is text now, whatever else it holds.
            if evidence.texts > MAX_TEXTS_EXAMINED && !is_json {
                break;
            }
            let column_type = if is_json { type_of_json(text) } else { type_of_text(text, mark) };
            match column_type {
                ColumnType::Bigint => evidence.has_long_integer |= is_long_integer(text),
                ColumnType::Double if let Some(amount) = Amount::parse(text) => {
                    evidence.currencies.insert(amount.currency.into());
                }
                ColumnType::Double => evidence.fractions.add(text, mark),
                ColumnType::Text => {
                    let example = || format!("{} holds \"{}\"", rows.location(row), unquote(text));
                    evidence.texts += 1;
                    evidence.first_text.get_or_insert_with(example);
                }
                _ => {}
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
        self.has_long_integer |= later.has_long_integer;
        self.fractions.merge(later.fractions);
        self.currencies.extend(later.currencies);
    }

    /// Why the column must be text although each of its values is a number.
    fn loss(&self) -> Option<&'static str> {
        let name = folded(&self.name);
        let is_named_version = name.ends_with("version") && !name.ends_with("conversion");
        if self.common != Some(ColumnType::Double) {
            None
        } else if self.currencies.len() > 1 {
            Some("its amounts are in several currencies")
        } else if self.has_long_integer {
            Some("it has fractions, and integers too long for double precision")
        } else if self.fractions.differ_only_by_zero() && !names_quantity(&self.name)
            || is_named_version && self.fractions.may_be_versions()
        {
            Some("its values look like versions, where 1.10 is not 1.1")
        } else {
            None
        }
    }

    fn widen(&mut self, other: Option<ColumnType>) {
        self.common = self.common.take().into_iter().chain(other).reduce(common_type);
    }
}

fn common_type(one: ColumnType, other: ColumnType) -> ColumnType {
    use ColumnType::{
        Array, Bigint, Date, Double, Integer, Jsonb, Real, Smallint, Text, Timestamp, Timestamptz,
    };
    match (one, other) {
        (one, other) if one == other => one,
        (Smallint | Integer | Bigint, Smallint | Integer | Bigint) => Bigint,
        (
            Smallint | Integer | Bigint | Real | Double,
            Smallint | Integer | Bigint | Real | Double,
        ) => Double,
        (Date | Timestamp | Timestamptz, Date | Timestamp | Timestamptz) => Timestamptz,
        (Array(one), Array(other)) => Array(common_type(*one, *other).into()),
        (Jsonb, _) | (_, Jsonb) => Jsonb,
        (one, other) => common_decimal(&one, &other).unwrap_or(Text),
    }
}

/// The `numeric` that holds every value of two exact types, if there is one.
fn common_decimal(one: &ColumnType, other: &ColumnType) -> Option<ColumnType> {
    let whole_digits_and_scale = |ty: &ColumnType| match *ty {
        ColumnType::Smallint => Some((5, 0)),
        ColumnType::Integer => Some((10, 0)),
        ColumnType::Bigint => Some((19, 0)),
        ColumnType::Numeric { precision, scale } => {
            Some((i16::from(precision) - i16::from(scale), scale))
        }
        ColumnType::UnconstrainedNumeric => Some((i16::from(DECIMAL128_MAX_PRECISION) + 1, 0)),
        _ => None,
    };
    let (one, other) = (whole_digits_and_scale(one)?, whole_digits_and_scale(other)?);
    let scale = one.1.max(other.1);
    Some(decimal((one.0.max(other.0) + i16::from(scale)).try_into().ok()?, scale))
}

fn decimal(precision: u8, scale: i8) -> ColumnType {
    match precision {
        ..=DECIMAL128_MAX_PRECISION => ColumnType::Numeric { precision, scale },
        _ => ColumnType::UnconstrainedNumeric,
    }
}

fn type_of_json(json: &str) -> ColumnType {
    match json.as_bytes() {
        [b'{' | b'[', ..] => ColumnType::Jsonb,
        [b'"', ..] => type_of_time(unquote(json).trim()).unwrap_or(ColumnType::Text),
        _ if NON_FINITE.contains(&json) => ColumnType::Double,
        _ => type_of_text(json, Some(DecimalMark::Point)),
    }
}

/// Whether `text` has a leading zero or plus, as a code or a telephone number has.
pub(super) fn is_code(text: &str) -> bool {
    matches!(text.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
}

fn type_of_text(text: &str, mark: Option<DecimalMark>) -> ColumnType {
    let text = text.trim();
    let is_code = is_code(text);
    if text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit()) {
        if !is_code && text.parse::<i64>().is_ok() { ColumnType::Bigint } else { ColumnType::Text }
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        ColumnType::Boolean
    } else if let Some(time) = type_of_time(text) {
        time
    } else if is_written_as_number(text) {
        type_of_number(text, mark)
    } else if Amount::parse(text)
        .is_some_and(|amount| type_of_number(&amount.number, mark) != ColumnType::Text)
    {
        ColumnType::Double
    } else {
        ColumnType::Text
    }
}

fn is_written_as_number(text: &str) -> bool {
    !is_code(text) && !is_dotted_address(text) && is_number(text) || text == "NaN"
}

/// The type of a number that has more than digits in it.
fn type_of_number(text: &str, mark: Option<DecimalMark>) -> ColumnType {
    let is_kept = |number: &str| number.parse().is_ok_and(|value| double_keeps(number, value));
    if text == "NaN" || mark != Some(DecimalMark::Comma) && is_kept(text) {
        return ColumnType::Double;
    }
    match &*readings(text, mark) {
        [] => ColumnType::Text,
        all if all.iter().all(|number| number.parse::<i64>().is_ok()) => ColumnType::Bigint,
        all if all.iter().all(|number| is_kept(number)) => ColumnType::Double,
        _ => ColumnType::Text,
    }
}

/// `192.168.100.200` could be read as a number with points between its thousands.
fn is_dotted_address(text: &str) -> bool {
    text.parse::<std::net::Ipv4Addr>().is_ok()
}

fn type_of_time(text: &str) -> Option<ColumnType> {
    let text = &*if starts_with_weekday(text) || DateParts::split(text).is_some() {
        plain_time(text)
    } else {
        return None;
    };
    let date =
        DateParts::split(text).filter(|date| date.is_unmistakable() || text.contains('/'))?;
    let is_valid = |spelling: Spelling| {
        spelling.time(text).is_ok_and(|time| codec::parse_timestamp(&time).is_ok())
    };
    let column_type =
        if date.clock.is_empty() { ColumnType::Date } else { ColumnType::Timestamptz };
    Spelling::either_order().into_iter().any(is_valid).then_some(column_type)
}

/// The type that holds a typed column's values, or none if it has only NULLs.
fn stored_type(field: &Field) -> Option<ColumnType> {
    use DataType as Arrow;
    Some(match field.data_type() {
        _ if PgType::of(field) == PgType::Uuid => ColumnType::Uuid,
        Arrow::Null => return None,
        Arrow::Boolean => ColumnType::Boolean,
        Arrow::Int8 | Arrow::UInt8 | Arrow::Int16 => ColumnType::Smallint,
        Arrow::UInt16 | Arrow::Int32 => ColumnType::Integer,
        Arrow::UInt32 | Arrow::Int64 => ColumnType::Bigint,
        Arrow::UInt64 => ColumnType::Numeric { precision: 20, scale: 0 },
        Arrow::Float16 | Arrow::Float32 => ColumnType::Real,
        Arrow::Float64 => ColumnType::Double,
        &Arrow::Decimal128(precision, scale) | &Arrow::Decimal256(precision, scale) => {
            decimal(precision, scale)
        }
        Arrow::Date32 | Arrow::Date64 => ColumnType::Date,
        Arrow::Time32(_) | Arrow::Time64(_) => ColumnType::Time,
        Arrow::Timestamp(_, None) => ColumnType::Timestamp,
        Arrow::Timestamp(_, Some(_)) => ColumnType::Timestamptz,
        Arrow::List(element) if !element.data_type().is_nested() => {
            ColumnType::Array(stored_type(element)?.into())
        }
        other if other.is_nested() => ColumnType::Jsonb,
        other if other.is_binary() => ColumnType::Bytea,
        _ => ColumnType::Text,
    })
}
