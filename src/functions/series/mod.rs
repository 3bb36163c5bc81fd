//! The series functions that make sense on plain rows, and the kernels that they share with
//! [`crate::series`].

mod by_time;
mod kernels;
mod scalar;
mod window;

pub(crate) use by_time::aggregates;
pub(crate) use kernels::{
    SlidingMean, Tags, alias, divide, parse_tags, per_second, tags_text, test_tags,
};
pub(crate) use scalar::scalars;
pub(crate) use window::windows;
