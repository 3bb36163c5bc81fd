//! Tests of the real binary. They are one program so that it is linked once.

mod change_model;
mod cluster;
mod copy_stream;
mod damage;
mod durability;
mod grafana;
mod harness;
mod hazards;
mod history;
mod http;
mod load;
mod login;
mod materialized;
mod planning;
mod promql;
mod raw;
mod series;
mod session;
mod slt;
mod splice;
mod splice_changes;
mod splice_model;
mod stored_format;
mod upkeep;
mod warehouse;
mod writers;
