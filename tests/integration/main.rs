//! Tests of the real binary. They are one program so that it is linked once.

mod harness;
mod load;
mod session;
mod slt;
