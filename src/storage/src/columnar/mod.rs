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
mod positions;
mod window;

pub use aggregate::{Aggregation, Measure};
pub use arrange::arrange;
pub use column::{Column, compact};
pub(crate) use expression::Predicate;
pub use frame::{Frame, Selection};
pub use positions::{CHUNK_ROWS, Positions};
pub(crate) use window::group_starts;
pub use window::{Window, WindowOutput};
