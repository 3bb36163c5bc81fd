//! What metric agents send, decoded into [`Points`] for the table `metrics`.
//!
//! A decoder fails only if it can make nothing of a body, or the body passes a limit. A bad point is
//! noted and left out, and the others are kept: an agent cannot mend a point, and drops or repeats a
//! request as a whole.

pub mod influx;
pub mod opentsdb;
pub mod otlp;
mod points;
pub mod prometheus;
mod protobuf;

pub use points::{MAX_BODY_BYTES, Points, Refused};
