//! What agents and sites send, decoded into [`Points`] for the table `metrics` and [`Event`]s for `hits`.
//!
//! A decoder fails only if it can make nothing of a body, or the body passes a limit. A bad point or
//! event is noted and left out, and the others are kept: a sender cannot mend it, and drops or repeats a
//! request as a whole.

mod event;
pub mod influx;
pub mod opentsdb;
pub mod otlp;
mod points;
pub mod prometheus;
mod protobuf;
mod proxies;
pub mod segment;

pub use event::{Action, Event, Order};
pub use points::{MAX_BODY_BYTES, Points, Refused};
pub use proxies::TrustedProxies;
