//! PostgreSQL's protocol, version 3.0.
//!
//! One network thread accepts connections, logs them in and waits on the idle ones. When a client
//! has sent something, its connection moves to a thread of its own, with a large stack, until every
//! message received is answered. So a slow plan or a heavy query never delays a login, a cancel or
//! another client's cached answer, and an idle connection costs no thread.
//!
//! Nothing is sized by a number that a client sent, no result is collected whole, and every wait
//! inside a statement goes through [`client::ClientSocket`], where a cancel, a timeout or a closed
//! socket ends it.
//!
//! The messages are read and written here rather than by pgwire, which replaces invalid UTF-8 and
//! allocates for each row; pgwire does the SCRAM exchange.

mod client;
mod connection;
mod copy;
mod cursor;
mod extended;
mod output;
mod prepared;
mod request;
mod result;
mod server;
mod startup;

pub(crate) use server::Server;
