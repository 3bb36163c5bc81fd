//! What a skein store holds, and the commit log that changes it.

mod model;

pub use model::*;
