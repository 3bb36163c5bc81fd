//! Reading segments.

mod arrange;

pub(crate) use arrange::arrange;
