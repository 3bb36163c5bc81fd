//! Turns a formula for one row into a loop over columns.
//!
//! In [`functions!`], each SQL type is named by a marker from this module. The marker says how a
//! column of that type is read, as `i32` or `&str` for instance, and how one is written.

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, BinaryBuilder, BooleanArray,
    BooleanBuilder, ListArray, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes as arrow;
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_base::types::PgType;

pub(super) use super::writer::{Push, Writer, list_array};
pub(super) use skein_base::memory::check_size;

use super::decimal::{Decimal, DecimalReader, DecimalWriter};
use super::function::Param;
use super::writer::{ListWriter, PrimitiveWriter, SizedBuilder};

/// Joins strings within the result size limit, for parts that may be far more numerous, or far
/// longer, than their input.
pub(super) fn checked_join(
    parts: impl IntoIterator<Item = impl AsRef<str>>,
    delimiter: &str,
) -> Result<String> {
    let mut out = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        out.extend([if index > 0 { delimiter } else { "" }, part.as_ref()]);
        check_size(out.len())?;
    }
    Ok(out)
}

/// Collects an array's elements within the result size limit. Each counts twice, because it is in
/// memory twice before it is written.
pub(super) fn checked_collect<T>(elements: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let checked = |(count, element)| check_size(2 * size_of::<T>() * count).map(|()| element);
    elements.into_iter().enumerate().map(checked).collect()
}

/// The length in bytes of a text or binary value. Other values are small, and count as 0.
pub(super) fn bytes_at(values: &dyn Array, row: usize) -> usize {
    let text = values.as_string_view_opt().map(|texts| texts.value(row).len());
    text.or_else(|| Some(values.as_binary_opt::<i32>()?.value(row).len())).unwrap_or(0)
}

/// One call over a batch. A constant argument is an array of one row.
pub(super) struct KernelCall<'a> {
    pub(super) args: Vec<ArrayRef>,
    pub(super) types: &'a [PgType],
    pub(super) returns: PgType,
    pub(super) zone: Zone,
    pub(super) rows: usize,
    /// The rows for which a strict function has a NULL argument.
    pub(super) nulls: Option<NullBuffer>,
}

impl KernelCall<'_> {
    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

/// The index of a row's value in an argument of this `length`, which is 1 for a constant.
#[inline]
pub(super) fn broadcast_index(length: usize, row: usize) -> usize {
    if length == 1 { 0 } else { row }
}

/// Declares overloads: `"name"(parameter: Type, ..) -> Type [options] { state } = formula;`.
/// The formula is run for each row without a NULL argument, and may give an `Option`.
macro_rules! functions {
    ($call:ident; $(
        $name:literal($($arg:ident: $ty:ident),*) -> $returns:ident
        $([$($option:tt)+])? $({$($state:tt)+})? = $formula:expr;
    )+) => {
        &[$(
            Function::new(
                $name,
                &[$(<$ty as ArgumentType>::PARAM),*],
                Returns::Is(<$returns as ResultType>::TYPE),
                |$call| {
                    let mut _index = 0..;
                    $(let $arg = $ty::reader(&$call.args[_index.next().unwrap_or(0)]);)*
                    let mut out = $returns::writer($call.returns, $call.rows);
                    $($($state)+;)?
                    for row in 0..$call.rows {
                        if $call.is_null(row) {
                            out.push_null();
                        } else {
                            $(let $arg = $ty::get(&$arg, row);)*
                            out.push($formula)?;
                        }
                    }
                    Ok(out.finish())
                },
            )$(.$($option)+)?
        ),+]
    };
}

pub(super) use functions;

/// All that a table of functions needs in scope.
pub(super) mod prelude {
    pub(in super::super) use super::super::function::{Function, Param, Returns, Typed};
    pub(in super::super) use super::*;
    pub(in super::super) use skein_base::error::{Error, Result, bail, error};
    pub(in super::super) use skein_base::types::PgType;
}

/// How a column of a SQL type is read as an argument.
pub(super) trait ArgumentType {
    const PARAM: Param;
    type Reader<'a>;
    type Value<'a>;
    fn reader(array: &ArrayRef) -> Self::Reader<'_>;
    fn get<'a>(reader: &Self::Reader<'a>, row: usize) -> Self::Value<'a>;
}

/// How a column of a SQL type is written as a result.
pub(super) trait ResultType {
    const TYPE: PgType;
    type Writer: Writer;
    fn writer(ty: PgType, rows: usize) -> Self::Writer;
}

macro_rules! marker {
    (
        $name:ident, $ty:expr,
        $reader:ty, $read:expr,
        $value:ty, $get:expr,
        $writer:ty, $write:expr
    ) => {
        pub(super) struct $name;

        impl ArgumentType for $name {
            const PARAM: Param = Param::Is($ty);
            type Reader<'a> = $reader;
            type Value<'a> = $value;

            fn reader<'a>(array: &'a ArrayRef) -> $reader {
                let read: fn(&'a ArrayRef) -> $reader = $read;
                read(array)
            }

            #[inline]
            fn get<'a>(reader: &Self::Reader<'a>, row: usize) -> Self::Value<'a> {
                let get: fn(&$reader, usize) -> $value = $get;
                get(reader, broadcast_index(reader.len(), row))
            }
        }

        impl ResultType for $name {
            const TYPE: PgType = $ty;
            type Writer = $writer;

            fn writer(ty: PgType, rows: usize) -> $writer {
                let write: fn(PgType, usize) -> $writer = $write;
                write(ty, rows)
            }
        }
    };
}

macro_rules! primitives {
    ($($name:ident: $arrow:ident,)+) => {$(
        marker!(
            $name,
            PgType::$name,
            &'a [<arrow::$arrow as ArrowPrimitiveType>::Native],
            |array| array.as_primitive::<arrow::$arrow>().values(),
            <arrow::$arrow as ArrowPrimitiveType>::Native,
            |values, row| values[row],
            PrimitiveWriter<arrow::$arrow>,
            PrimitiveWriter::new
        );
    )+};
}

primitives! {
    Int2: Int16Type,
    Int4: Int32Type,
    Int8: Int64Type,
    Float4: Float32Type,
    Float8: Float64Type,
    Date: Date32Type,
    Time: Time64MicrosecondType,
    Timestamp: TimestampMicrosecondType,
    Timestamptz: TimestampMicrosecondType,
    Interval: IntervalMonthDayNanoType,
}

macro_rules! texts {
    ($($name:ident)+) => {$(
        marker!(
            $name, PgType::$name,
            &'a StringViewArray, |array| array.as_string_view(),
            &'a str, |texts, row| texts.value(row),
            SizedBuilder<StringViewBuilder>,
            |_, rows| SizedBuilder(StringViewBuilder::with_capacity(rows), 0)
        );
    )+};
}

texts!(Text Json Jsonb Uuid Inet Cidr);

marker! {
    Bool, PgType::Bool,
    &'a BooleanArray, |array| array.as_boolean(),
    bool, |values, row| values.value(row),
    SizedBuilder<BooleanBuilder>, |_, rows| SizedBuilder(BooleanBuilder::with_capacity(rows), 0)
}

marker! {
    Bytea, PgType::Bytea,
    &'a BinaryArray, |array| array.as_binary(),
    &'a [u8], |values, row| values.value(row),
    SizedBuilder<BinaryBuilder>, |_, _| SizedBuilder(BinaryBuilder::new(), 0)
}

marker! {
    Numeric, PgType::Numeric(None),
    DecimalReader<'a>, DecimalReader::new,
    Decimal, DecimalReader::get,
    DecimalWriter, DecimalWriter::new
}

macro_rules! arrays {
    ($($name:ident of $element:ident,)+) => {$(
        marker!(
            $name, PgType::Array(&<$element as ResultType>::TYPE),
            &'a ListArray, |array| array.as_list(),
            Vec<Option<<$element as ArgumentType>::Value<'a>>>,
            |lists, row| {
                let (values, offsets) = (lists.values(), lists.value_offsets());
                let reader = $element::reader(values);
                let indexes = offsets[row] as usize..offsets[row + 1] as usize;
                indexes.map(|i| values.is_valid(i).then(|| $element::get(&reader, i))).collect()
            },
            ListWriter<<$element as ResultType>::Writer>,
            |ty, rows| ListWriter::new($element::writer(ty.element().unwrap_or(ty), rows), rows)
        );
    )+};
}

arrays! {
    Texts of Text,
    Jsons of Json,
    Jsonbs of Jsonb,
    Int4s of Int4,
    Int8s of Int8,
    Float8s of Float8,
    Timestamps of Timestamp,
    Timestamptzs of Timestamptz,
    Intervals of Interval,
}

/// An array of any type, read as the Arrow array of its elements.
pub(super) struct AnyArray;

impl ArgumentType for AnyArray {
    const PARAM: Param = Param::Array;
    type Reader<'a> = &'a ListArray;
    type Value<'a> = ArrayRef;

    fn reader(array: &ArrayRef) -> &ListArray {
        array.as_list()
    }

    fn get<'a>(lists: &Self::Reader<'a>, row: usize) -> Self::Value<'a> {
        lists.value(broadcast_index(lists.len(), row))
    }
}

/// Caches what was last made from a text argument, such as a compiled pattern. The argument seldom
/// changes between rows.
pub(super) struct Memo<T>(Option<(String, T)>);

impl<T> Memo<T> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub(super) fn get(&mut self, text: &str, make: impl FnOnce(&str) -> Result<T>) -> Result<&T> {
        self.0.take_if(|(last, _)| last != text);
        match &mut self.0 {
            Some((_, made)) => Ok(made),
            empty => Ok(&empty.insert((text.to_owned(), make(text)?)).1),
        }
    }
}
