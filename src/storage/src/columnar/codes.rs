//! A column's code for each row, as narrow as the number of values allows: a scan is bound by the
//! bytes that it reads.

use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::ArrowNativeType;

use super::positions::Positions;

/// Stands for NULL where that has no place in the dictionary yet.
pub(crate) const NULL_CODE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(crate) enum Codes {
    /// Every row holds the one value.
    Same,
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
}

/// An integer type that codes are kept in.
pub(crate) trait Code: ArrowNativeType + Ord {
    fn narrow(code: u32) -> Self;
    fn widen(self) -> u32;
    fn wrap(codes: ScalarBuffer<Self>) -> Codes;
}

macro_rules! code_types {
    ($($native:ty => $variant:ident),+) => {$(
        impl Code for $native {
            #[inline]
            fn narrow(code: u32) -> Self {
                code as Self
            }

            #[inline]
            fn widen(self) -> u32 {
                self as u32
            }

            fn wrap(codes: ScalarBuffer<Self>) -> Codes {
                Codes::$variant(codes)
            }
        }
    )+};
}

code_types!(u8 => U8, u16 => U16, u32 => U32);

/// Evaluates `$each` with the codes in their own type, or `$same` if there is but one.
macro_rules! with_codes {
    ($source:expr, $codes:ident => $each:expr, $same:expr) => {
        match $source {
            Codes::Same => $same,
            Codes::U8($codes) => $each,
            Codes::U16($codes) => $each,
            Codes::U32($codes) => $each,
        }
    };
}

pub(super) use with_codes;

impl Codes {
    /// `codes` are all below `distinct`.
    pub(super) fn new(codes: Vec<u32>, distinct: usize) -> Self {
        match distinct {
            1 => Self::Same,
            ..=0x100 => Self::U8(codes.iter().map(|&code| code as u8).collect()),
            0x101..=0x1_0000 => Self::U16(codes.iter().map(|&code| code as u16).collect()),
            _ => Self::U32(codes.into()),
        }
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> u32 {
        with_codes!(self, codes => codes[row].widen(), 0)
    }

    /// `f` of each row's code.
    #[inline]
    pub(crate) fn map<U: Clone>(&self, rows: &Positions, f: impl Fn(u32) -> U) -> Vec<U> {
        with_codes!(self, codes => rows.map(codes, |code| f(code.widen())), vec![f(0); rows.len()])
    }

    /// Which rows' codes pass `test`.
    pub(super) fn mask(&self, rows: &Positions, test: impl Fn(u32) -> bool) -> BooleanBuffer {
        with_codes!(
            self,
            codes => rows.mask(codes, |code| test(code.widen())),
            BooleanBuffer::collect_bool(rows.len(), |_| test(0))
        )
    }

    /// Appends `f` of each row's code.
    #[inline]
    pub(super) fn extend<U: Clone>(&self, to: &mut Vec<U>, rows: &Positions, f: impl Fn(u32) -> U) {
        with_codes!(
            self,
            codes => rows.extend(to, codes, |code| f(code.widen())),
            to.resize(to.len() + rows.len(), f(0))
        )
    }

    pub(super) fn select(&self, rows: &Positions) -> Self {
        with_codes!(self, codes => Code::wrap(rows.select(codes)), Self::Same)
    }

    /// Whether the codes of these rows never decrease.
    pub(super) fn is_sorted(&self, chunks: &[Positions]) -> bool {
        fn is_sorted<C: Code>(codes: &[C], chunks: &[Positions]) -> bool {
            let mut last = C::narrow(0);
            chunks.iter().filter(|rows| !rows.is_empty()).all(|rows| {
                let codes = rows.map(codes, |code| code);
                std::mem::replace(&mut last, codes[codes.len() - 1]) <= codes[0]
                    && codes.is_sorted()
            })
        }
        with_codes!(self, codes => is_sorted(codes, chunks), true)
    }

    pub(super) fn bytes(&self) -> usize {
        with_codes!(self, codes => codes.inner().capacity(), 0)
    }
}
