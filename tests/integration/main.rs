//! Tests of the real binary. They are one program so that it is linked once.

mod durability;
mod harness;
mod http;
mod load;
mod series;
mod session;
mod slt;
