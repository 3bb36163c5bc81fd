//! Filtering and grouping on dictionary codes.
//!
//! Three million hits name some fifty thousand pages. A [`Column`] keeps each name once and a small
//! code per row, so `page LIKE 'shop:%'` is evaluated fifty thousand times and then looked up, and
//! `GROUP BY page` indexes an array where it would hash a string.
//!
//! DataFusion still evaluates every expression and keeps every aggregate state except counts, so
//! a function means the same here as anywhere else in a query. Nothing here knows of files.

mod aggregate;
mod arrange;
mod column;
mod expression;
mod frame;
mod groups;
mod rows;
mod window;

pub(crate) use aggregate::{Aggregation, Measure};
pub(crate) use arrange::arrange;
pub(crate) use column::{Column, compact};
pub(crate) use expression::Predicate;
pub(crate) use frame::{Frame, Selection};
pub(crate) use rows::{CHUNK_ROWS, Rows};
pub(crate) use window::{Window, WindowOutput, run_starts};
