//! What every layer of skein stands on.
//!
//! | Module        | Holds                                                              |
//! |---------------|--------------------------------------------------------------------|
//! | [`error`]     | The one error type: a SQLSTATE and a message                       |
//! | [`types`]     | PostgreSQL's types, and the Arrow type that holds each             |
//! | [`codec`]     | The text and binary forms of values                                |
//! | [`copy`]      | `COPY`'s formats                                                   |
//! | [`memory`]    | An engine's memory budget and spill space                          |
//! | [`cache`]     | The one cache, for decoded columns, slice states and answers       |
//! | [`admission`] | The queue and the threads of heavy queries                         |
//! | [`remote`]    | The URLs and clients of buckets and HDFS                           |
//! | [`exec`]      | Building blocks for plan nodes                                     |

pub mod admission;
pub mod cache;
pub mod codec;
pub mod copy;
pub mod error;
pub mod exec;
pub mod memory;
pub mod remote;
mod resources;
pub mod types;

pub use resources::Resources;
