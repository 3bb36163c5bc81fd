//! Casts. The binder has already decided that the cast exists and is allowed.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, RecordBatch, StringViewArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Int64Type, UInt32Type};
use datafusion::common::{self, DFSchema};
use datafusion::logical_expr::{self, Expr};
use skein_base::codec::{self, Zone};

use super::calendar::{DAY, day_of, midnight, time_of_day};
use super::compare::NORMAL_FORM;
use super::datetime::day_bounds;
use super::decimal::Decimal;
use super::fixed_point;
use super::interval::Span;
use super::kernel::prelude::*;
use super::math::fits;

/// Casts that have a formula. The rest go through text, or through one of these.
static CASTS: &[Function] = functions! { call;
    "int2"(x: Int8) -> Int2 = fits(i16::try_from(x).ok(), call)?;
    "int4"(x: Int8) -> Int4 = fits(i32::try_from(x).ok(), call)?;
    "int8"(x: Float8) -> Int8 = fits(float_to_i64(x.round_ties_even()), call)?;
    "int8"(x: Numeric) -> Int8 = fits(x.units(0).and_then(|x| i64::try_from(x).ok()), call)?;
    "float4"(x: Float8) -> Float4 = fits(narrow_float(x), call)?;
    "float8"(x: Numeric) -> Float8 = x.to_float_in_range()?;
    "numeric"(x: Int8) -> Numeric [fast_path(fixed_point::widen)] = Decimal::from(x);
    "numeric"(x: Numeric) -> Numeric [fast_path(fixed_point::widen)] = x;
    "numeric"(x: Float4) -> Numeric = Decimal::from_float(x.into(), 6)?;
    "numeric"(x: Float8) -> Numeric = Decimal::from_float(x, 15)?;
    "bool"(x: Int4) -> Bool = x != 0;
    "int4"(x: Bool) -> Int4 = i32::from(x);
    "text"(x: Bool) -> Text = if x { "true" } else { "false" };
    "text"(host: Inet) -> Text = codec::Network::parse(host, PgType::Inet)?.text(PgType::Cidr);
    "cidr"(host: Inet) -> Cidr = super::network::network(host)?;
    "date"(time: Timestamp) -> Date [preimage(day_bounds)] = day_of(time);
    "date"(time: Timestamptz) -> Date [preimage(day_bounds)] = day_of(call.zone.to_local(time));
    "time"(time: Timestamp) -> Time = time_of_day(time);
    "time"(time: Timestamptz) -> Time = time_of_day(call.zone.to_local(time));
    "time"(span: Interval) -> Time = Span::from(span).micros.rem_euclid(DAY);
    "timestamp"(day: Date) -> Timestamp = midnight(day)?;
    "timestamp"(time: Timestamptz) -> Timestamp = call.zone.to_local(time);
    "timestamptz"(day: Date) -> Timestamptz = call.zone.to_utc(midnight(day)?);
    "timestamptz"(time: Timestamp) -> Timestamptz = call.zone.to_utc(time);
    "interval"(time: Time) -> Interval = Span::of_micros(time).to_arrow()?;
};

const fn generic_cast(name: &'static str, kernel: fn(&KernelCall) -> Result<ArrayRef>) -> Function {
    Function::new(name, &[Param::Any], Returns::Is(PgType::Unknown), kernel)
}

static PRINT: Function = generic_cast("text", |call| {
    Ok(Arc::new(codec::to_text(&call.args[0], call.types[0], call.zone)?))
});

static PARSE: Function =
    generic_cast("parse", |call| codec::parse_column(&call.args[0], call.returns, call.zone));

static JSON_SCALAR: Function = generic_cast("json scalar", json_scalar);

static ELEMENTS: Function = generic_cast("cast elements", cast_elements);

static OID: Function = generic_cast("oid", |call| {
    let wide = cast(&call.args[0], &DataType::Int64)?;
    let oid = |x: i64| fits((i64::from(i32::MIN)..1 << 32).contains(&x).then_some(x as u32), call);
    Ok(Arc::new(wide.as_primitive::<Int64Type>().try_unary::<_, UInt32Type, _>(oid)?))
});

pub(super) fn functions() -> impl Iterator<Item = &'static Function> {
    CASTS.iter().chain([&PRINT, &PARSE, &JSON_SCALAR, &ELEMENTS, &OID])
}

fn float_to_i64(x: f64) -> Option<i64> {
    (i64::MIN as f64..-(i64::MIN as f64)).contains(&x).then_some(x as i64)
}

fn narrow_float(x: f64) -> Option<f32> {
    Some(x as f32).filter(|y| y.is_finite() == x.is_finite() && (*y == 0.0) == (x == 0.0))
}

/// Converts `value` to exactly the type `to`.
pub fn convert(value: Typed, to: PgType, zone: Zone) -> Typed {
    use PgType::*;
    let from = value.ty;
    let is_oid = |ty: PgType| ty == Oid || ty.is_object_name();
    let via = |value, ty| convert(convert(value, ty, zone), to, zone);
    let formula = CASTS
        .iter()
        .find(|cast| cast.params == [Param::Is(from.base())] && to.base().name() == cast.name);
    let function = match (from, to) {
        _ if from == to => return value,
        (Int2, Int4 | Int8 | Float4 | Float8) | (Int4, Int8 | Float4 | Float8) => {
            return widen(value, to);
        }
        (Int8, Float4 | Float8) | (Float4, Float8) => return widen(value, to),
        _ if let Some(formula) = formula => formula,
        (Int2 | Int4, Int2 | Numeric(_)) | (Numeric(_) | Float8, Int2 | Int4) => {
            return via(value, Int8);
        }
        (Float4, Int2 | Int4 | Int8) | (Numeric(_), Float4) => return via(value, Float8),
        _ if is_oid(from) && is_oid(to) => return Typed { ty: to, ..value },
        _ if is_oid(from) && to.is_integer() => return convert(widen(value, Int8), to, zone),
        _ if from.is_integer() && is_oid(to) => &OID,
        (Jsonb, Json) => return Typed { ty: to, ..value },
        (Jsonb, _) if to.is_number() || to == Bool => {
            let ty = if to == Bool { Bool } else { Numeric(None) };
            return convert(JSON_SCALAR.call_as(vec![value], ty, zone), to, zone);
        }
        (_, Array(_)) if from.element().is_some() => &ELEMENTS,
        // A `bpchar` of no declared length keeps its padding, which other strings lack.
        (Bpchar(Some(_)), Bpchar(None)) => &PRINT,
        (Bpchar(None), Text) => &NORMAL_FORM,
        (Bpchar(None), _) => return via(value, Text),
        (_, Text | Varchar(None) | Bpchar(None) | Name) if from.data_type() == to.data_type() => {
            return Typed { ty: to, ..value };
        }
        (_, Text) => &PRINT,
        _ if from.data_type() == Text.data_type() => &PARSE,
        _ => return via(value, Text),
    };
    function.call_as(vec![value], to, zone)
}

/// A cast that cannot fail, left to Arrow so that the optimiser can see through it.
fn widen(value: Typed, to: PgType) -> Typed {
    match value.as_literal().map(|literal| literal.cast_to(&to.data_type())) {
        Some(Ok(literal)) => Typed::literal(literal, to),
        _ => Typed { expr: logical_expr::cast(value.expr, to.data_type()), ty: to },
    }
}

/// Evaluates the expression that `convert` makes of a column, over an array of type `from`.
pub(super) fn convert_array(
    array: ArrayRef,
    from: PgType,
    convert: impl FnOnce(Typed) -> Typed,
) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter_with_nullable([("value", array, true)])?;
    let column = Typed { expr: Expr::Column(common::Column::new_unqualified("value")), ty: from };
    let converter = datafusion::physical_expr::create_physical_expr(
        &convert(column).expr,
        &DFSchema::try_from(batch.schema())?,
        &Default::default(),
        &Default::default(),
    )?;
    Ok(converter.evaluate(&batch)?.into_array(batch.num_rows())?)
}

fn cast_elements(call: &KernelCall) -> Result<ArrayRef> {
    let lists = call.args[0].as_list::<i32>();
    let [from, to] = [call.types[0], call.returns].map(|ty| ty.element().unwrap_or(ty));
    // A slice of a column, or a NULL in it, still holds the elements of rows that were left out.
    let ranges = lists.value_offsets().windows(2).enumerate();
    let ranges =
        ranges.map(|(row, ends)| if lists.is_valid(row) { ends[0]..ends[1] } else { 0..0 });
    let elements =
        take(lists.values(), &Int32Array::from_iter_values(ranges.clone().flatten()), None)?;
    let values = convert_array(elements, from, |value| convert(value, to, call.zone))?;
    let offsets = OffsetBuffer::from_lengths(ranges.map(|range| range.len()));
    Ok(list_array(values, offsets, lists.nulls().cloned()))
}

fn json_scalar(call: &KernelCall) -> Result<ArrayRef> {
    let texts: &StringViewArray = call.args[0].as_string_view();
    let is_wanted = |text: &str| match call.returns {
        PgType::Bool => text.starts_with(['t', 'f']),
        _ => text.starts_with(|c: char| c == '-' || c.is_ascii_digit()),
    };
    if let Some(other) = texts.iter().flatten().find(|text| !is_wanted(text)) {
        let kind = super::json::kind(other);
        bail!(InvalidParameterValue, "cannot cast jsonb {kind} to type {}", call.returns);
    }
    codec::parse_column(&call.args[0], call.returns, call.zone)
}
