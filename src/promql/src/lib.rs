//! PromQL as Prometheus 3 defines it, for float samples.
//!
//! A [`Query`] says which points it needs, and makes its result of them. It knows nothing of tables.
//! Each operator takes all steps at once, a series at a time.
//!
//! The result at a step depends only on that step's time and on the points within the [`Reach`] of the
//! selectors. So a range may be evaluated in parts, and the parts be kept.

mod aggregate;
mod binary;
mod compile;
mod evaluate;
mod function;
mod histogram;
mod labels;
mod node;
mod notes;
mod over_time;
mod query;
mod regexp;
mod selector;
mod statistics;
mod steps;
mod syntax;
mod vector;
mod windows;

pub use compile::LOOKBACK;
pub use evaluate::Input;
pub use labels::{Labels, NAME, label_tags};
pub use node::{Reach, Selected};
pub use notes::Notes;
pub use query::{Query, ResultType};
pub use selector::{matcher_selector, parse_selector};
pub use steps::{Steps, parse_duration};
pub use vector::Series;
