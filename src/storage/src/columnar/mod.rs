//! Filtering, grouping and joining on dictionary codes.
//!
//! Three million hits name some fifty thousand pages. A [`Column`] keeps each name once and a small
//! code per row, so `page LIKE 'shop:%'` is evaluated fifty thousand times and then looked up, and
//! `GROUP BY page` indexes an array where it would hash a string.
//!
//! DataFusion still evaluates every expression and keeps the state of most aggregates, so a function
//! means the same here as anywhere else in a query. Nothing here knows of files.

mod aggregate;
mod arrange;
mod codes;
mod column;
mod concat;
mod encode;
mod expression;
mod frame;
mod groups;
mod incremental;
mod indexed_states;
mod key_index;
mod lookup;
mod measure;
mod order;
mod partition;
mod positions;
mod simd;
mod top;
mod window;

pub use aggregate::Aggregation;
pub(crate) use arrange::arrange;
pub(crate) use codes::{Code, Codes, NULL_CODE};
pub(crate) use column::Times;
pub use column::{Column, compact};
pub(crate) use encode::IntegerDictionary;
pub use frame::{Frame, Selection};
pub use incremental::{IncrementalAggregation, Negation};
pub use indexed_states::IndexedStates;
pub(crate) use key_index::KeyOrder;
pub use key_index::{HashRange, KeyIndex, KeyedRows};
pub(crate) use lookup::hashes;
pub use lookup::{JoinKind, LookupTable, is_exact_key};
pub use measure::{Evaluation, Measure};
pub use partition::Partitioner;
pub use positions::{CHUNK_ROWS, Positions};
pub(crate) use top::TopRows;
pub(crate) use window::group_starts;
pub use window::{Window, WindowFunction};
