//! Builders of a kernel's result column, which keep to the limit on a result's size.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, ArrowPrimitiveType, BinaryBuilder, BooleanBuilder, ListArray,
    NullBufferBuilder, PrimitiveArray, StringViewBuilder,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{self as arrow, Field};
use skein_base::error::Result;
use skein_base::memory::check_size;
use skein_base::types::PgType;

/// Builds a result column. Values go in through [`Push`], for each Rust type that suits the column.
pub(super) trait Writer {
    fn push_null(&mut self);
    fn len(&self) -> usize;
    fn finish(self) -> ArrayRef;
}

/// An Arrow builder, and the number of variable-length bytes appended to it.
pub(super) struct SizedBuilder<B>(pub(super) B, pub(super) usize);

pub(super) trait Push<V> {
    fn push(&mut self, value: V) -> Result<()>;
}

macro_rules! writers {
    ($($builder:ty;)+) => {$(
        impl Writer for SizedBuilder<$builder> {
            #[inline]
            fn push_null(&mut self) {
                self.0.append_null();
            }

            fn len(&self) -> usize {
                ArrayBuilder::len(&self.0)
            }

            fn finish(mut self) -> ArrayRef {
                ArrayBuilder::finish(&mut self.0)
            }
        }
    )+};
}

writers! {
    BooleanBuilder;
    StringViewBuilder;
    BinaryBuilder;
}

macro_rules! pushes {
    ($($builder:ty: $($value:ty),+ => $size:expr;)+) => {$($(
        impl Push<$value> for SizedBuilder<$builder> {
            #[inline]
            fn push(&mut self, value: $value) -> Result<()> {
                let size: fn(&$value) -> usize = $size;
                self.1 += size(&value);
                check_size(self.1)?;
                self.0.append_value(value);
                Ok(())
            }
        }

        impl Push<Option<$value>> for SizedBuilder<$builder> {
            #[inline]
            fn push(&mut self, value: Option<$value>) -> Result<()> {
                let Some(value) = value else {
                    self.push_null();
                    return Ok(());
                };
                self.push(value)
            }
        }
    )+)+};
}

pushes! {
    BooleanBuilder: bool => |_| 0;
    StringViewBuilder: &str, String, Cow<'_, str> => |text| text.len();
    BinaryBuilder: &[u8], Vec<u8> => |bytes| bytes.len();
}

/// Does less for each value than Arrow's builder: `nulls` is brought up to date only by a NULL.
pub(super) struct PrimitiveWriter<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    nulls: NullBufferBuilder,
    ty: PgType,
}

impl<T: ArrowPrimitiveType> PrimitiveWriter<T> {
    pub(super) fn new(ty: PgType, rows: usize) -> Self {
        Self { values: Vec::with_capacity(rows), nulls: NullBufferBuilder::new(rows), ty }
    }

    fn catch_up(&mut self) {
        self.nulls.append_n_non_nulls(self.values.len() - self.nulls.len());
    }
}

macro_rules! native_pushes {
    ($($native:ty),+) => {$(
        impl<T: ArrowPrimitiveType<Native = $native>> Push<$native> for PrimitiveWriter<T> {
            #[inline(always)]
            fn push(&mut self, value: $native) -> Result<()> {
                self.values.push(value);
                Ok(())
            }
        }

        impl<T: ArrowPrimitiveType<Native = $native>> Push<Option<$native>> for PrimitiveWriter<T> {
            #[inline]
            fn push(&mut self, value: Option<$native>) -> Result<()> {
                match value {
                    Some(value) => self.values.push(value),
                    None => self.push_null(),
                }
                Ok(())
            }
        }
    )+};
}

native_pushes!(i16, i32, i64, f32, f64, arrow::IntervalMonthDayNano);

impl<T: ArrowPrimitiveType> Writer for PrimitiveWriter<T> {
    fn push_null(&mut self) {
        self.catch_up();
        self.nulls.append_null();
        self.values.push(Default::default());
    }

    fn len(&self) -> usize {
        self.values.len()
    }

    fn finish(mut self) -> ArrayRef {
        self.catch_up();
        let array = PrimitiveArray::<T>::new(self.values.into(), self.nulls.finish());
        Arc::new(array.with_data_type(self.ty.data_type()))
    }
}

/// Writes arrays, each from a `Vec` of what its elements' writer takes.
pub(super) struct ListWriter<W> {
    elements: W,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl<W> ListWriter<W> {
    pub(super) fn new(elements: W, rows: usize) -> Self {
        Self { elements, offsets: vec![0], nulls: NullBufferBuilder::new(rows) }
    }
}

impl<V, W: Writer + Push<V>> Push<Vec<V>> for ListWriter<W> {
    fn push(&mut self, elements: Vec<V>) -> Result<()> {
        check_size(16 * (self.elements.len() + elements.len()))?;
        elements.into_iter().try_for_each(|element| self.elements.push(element))?;
        self.offsets.push(self.elements.len() as i32);
        self.nulls.append_non_null();
        Ok(())
    }
}

impl<V, W: Writer + Push<V>> Push<Option<Vec<V>>> for ListWriter<W> {
    fn push(&mut self, elements: Option<Vec<V>>) -> Result<()> {
        let Some(elements) = elements else {
            self.push_null();
            return Ok(());
        };
        self.push(elements)
    }
}

impl<W: Writer> Writer for ListWriter<W> {
    fn push_null(&mut self) {
        self.offsets.push(self.elements.len() as i32);
        self.nulls.append_null();
    }

    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    fn finish(mut self) -> ArrayRef {
        list_array(
            self.elements.finish(),
            OffsetBuffer::new(self.offsets.into()),
            self.nulls.finish(),
        )
    }
}

pub(super) fn list_array(
    values: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Arc::new(ListArray::new(item, offsets, values, nulls))
}
