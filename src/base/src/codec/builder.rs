//! Builds a column from values in either form.

use std::borrow::Cow;

use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, LargeBinaryBuilder, ListBuilder,
    PrimitiveBuilder, StringViewBuilder, make_builder,
};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
    UInt32Type,
};
use uuid::Uuid;

use super::binary::{self, exact};
use super::numeric::DecimalLiteral;
use super::string::{fit_length, parse_char, parse_uuid};
use super::{
    Format, Network, Zone, canonical_json, json, parse_array, parse_bool, parse_bytea, parse_date,
    parse_float, parse_integer, parse_interval, parse_time, parse_timestamp, parse_timestamptz,
    utf8,
};
use crate::error::{Result, bail};
use crate::types::PgType;

/// Builds a column of one type. After a value fails to parse, the caller must drop the builder or
/// push a NULL instead.
pub struct ColumnBuilder {
    ty: PgType,
    zone: Zone,
    values: Box<dyn ArrayBuilder>,
}

impl ColumnBuilder {
    /// `zone` applies to a `timestamptz` whose text names none.
    pub fn new(ty: PgType, zone: Zone) -> Result<Self> {
        if ty.has_records() {
            bail!(FeatureNotSupported, "input of anonymous composite types is not implemented");
        }
        Ok(Self { ty, zone, values: make_builder(&ty.data_type(), 0) })
    }

    /// Takes a value as a client sends it.
    pub fn push(&mut self, bytes: Option<&[u8]>, format: Format) -> Result<()> {
        let input = match (bytes, format) {
            (None, _) => EncodedValue::Null,
            (Some(bytes), Format::Text) => EncodedValue::Text(utf8(bytes)?),
            (Some(bytes), Format::Binary) => EncodedValue::Binary(bytes),
        };
        input.append_to(&mut *self.values, self.ty, self.zone)
    }

    pub fn push_text(&mut self, text: &str) -> Result<()> {
        EncodedValue::Text(text).append_to(&mut *self.values, self.ty, self.zone)
    }

    pub fn push_null(&mut self) {
        self.push(None, Format::Text).expect("NULL is a value of every type");
    }

    /// Takes the values so far and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        super::unify_nans(self.values.finish())
    }
}

#[derive(Clone, Copy)]
enum EncodedValue<'a> {
    Null,
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> EncodedValue<'a> {
    fn read<T>(
        self,
        text: impl FnOnce(&'a str) -> Result<T>,
        binary: impl FnOnce(&'a [u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        match self {
            Self::Null => Ok(None),
            Self::Text(value) => text(value).map(Some),
            Self::Binary(value) => binary(value).map(Some),
        }
    }

    fn append_to(self, to: &mut dyn ArrayBuilder, ty: PgType, zone: Zone) -> Result<()> {
        use PgType::*;
        match ty {
            Bool => typed::<BooleanBuilder>(to)
                .append_option(self.read(parse_bool, big_endian(|[byte]| byte != 0))?),
            Int2 => add::<Int16Type>(to, self.read(parse_integer, big_endian(i16::from_be_bytes))?),
            Int4 => add::<Int32Type>(to, self.read(parse_integer, big_endian(i32::from_be_bytes))?),
            Int8 => add::<Int64Type>(to, self.read(parse_integer, big_endian(i64::from_be_bytes))?),
            Oid | Regclass | Regtype | Regproc | Regnamespace | Regrole => {
                add::<UInt32Type>(to, self.read(parse_integer, big_endian(u32::from_be_bytes))?);
            }
            Tid => add::<Int64Type>(to, self.read(super::tid::parse, super::tid::read_binary)?),
            Float4 => {
                add::<Float32Type>(to, self.read(parse_float, big_endian(f32::from_be_bytes))?);
            }
            Float8 => {
                add::<Float64Type>(to, self.read(parse_float, big_endian(f64::from_be_bytes))?);
            }
            Numeric(Some((precision, scale))) => {
                let value = self.decimal()?.map(|value| value.fit(precision, scale));
                add::<Decimal128Type>(to, value.transpose()?);
            }
            Numeric(None) => typed::<LargeBinaryBuilder>(to)
                .append_option(self.decimal()?.map(|value| value.pack()).transpose()?),
            Date => add::<Date32Type>(to, self.read(parse_date, binary::read_date)?),
            Time => add::<Time64MicrosecondType>(to, self.read(parse_time, binary::read_time)?),
            Timestamp => {
                let value = self.read(parse_timestamp, binary::read_timestamp)?;
                add::<TimestampMicrosecondType>(to, value);
            }
            Timestamptz => {
                let value = self.read(|t| parse_timestamptz(t, zone), binary::read_timestamp)?;
                add::<TimestampMicrosecondType>(to, value);
            }
            Interval => {
                let value = self.read(parse_interval, binary::read_interval)?;
                add::<IntervalMonthDayNanoType>(to, value);
            }
            Bytea => typed::<BinaryBuilder>(to)
                .append_option(self.read(parse_bytea, |bytes| Ok(bytes.to_vec()))?),
            Array(element) => self.append_array(typed(to), ty, *element, zone)?,
            Int2Vector => self.append_array(typed(to), ty, Int2, zone)?,
            OidVector => self.append_array(typed(to), ty, Oid, zone)?,
            _ => typed::<StringViewBuilder>(to).append_option(self.string(ty)?),
        }
        Ok(())
    }

    fn decimal(self) -> Result<Option<DecimalLiteral<'a>>> {
        self.read(DecimalLiteral::from_text, DecimalLiteral::from_binary)
    }

    /// A value of one of the types that are held as text.
    fn string(self, ty: PgType) -> Result<Option<Cow<'a, str>>> {
        let text = |text: &'a str| match ty {
            PgType::Jsonb => canonical_json(text).map(Cow::from),
            PgType::Json => json::check_json(text).map(|_| text.into()),
            PgType::Char => Ok(parse_char(text).into()),
            PgType::Uuid => Ok(parse_uuid(text)?.to_string().into()),
            PgType::Inet | PgType::Cidr => Ok(Network::parse(text, ty)?.text(ty).into()),
            _ => fit_length(text, ty).map(Cow::from),
        };
        self.read(text, |bytes| match (ty, bytes) {
            (PgType::Uuid, _) => Ok(Uuid::from_bytes(exact(bytes)?).to_string().into()),
            _ if ty.is_network() => Ok(Network::from_binary(bytes, ty)?.text(ty).into()),
            (PgType::Jsonb, [binary::JSONB_VERSION, json @ ..]) => text(utf8(json)?),
            (PgType::Jsonb, _) => Err(binary::malformed()),
            _ => text(utf8(bytes)?),
        })
    }

    fn append_array(
        self,
        list: &mut ListBuilder<Box<dyn ArrayBuilder>>,
        ty: PgType,
        element: PgType,
        zone: Zone,
    ) -> Result<()> {
        let mut append = |input: EncodedValue| input.append_to(&mut **list.values(), element, zone);
        match self {
            Self::Null => {}
            Self::Text(text) if matches!(ty, PgType::Array(_)) => {
                parse_array(text)?.iter().try_for_each(|text| {
                    append(text.as_deref().map_or(EncodedValue::Null, EncodedValue::Text))
                })?
            }
            Self::Text(vector) => {
                vector.split_ascii_whitespace().map(EncodedValue::Text).try_for_each(append)?;
            }
            Self::Binary(bytes) => {
                binary::read_array(bytes, element)?.into_iter().try_for_each(|bytes| {
                    append(bytes.map_or(EncodedValue::Null, EncodedValue::Binary))
                })?
            }
        }
        list.append(!matches!(self, Self::Null));
        Ok(())
    }
}

fn big_endian<T, const N: usize>(read: fn([u8; N]) -> T) -> impl Fn(&[u8]) -> Result<T> {
    move |bytes| exact(bytes).map(read)
}

fn add<T: ArrowPrimitiveType>(to: &mut dyn ArrayBuilder, value: Option<T::Native>) {
    typed::<PrimitiveBuilder<T>>(to).append_option(value);
}

fn typed<T: ArrayBuilder>(builder: &mut dyn ArrayBuilder) -> &mut T {
    builder.as_any_mut().downcast_mut().expect("the builder was made for this type")
}
