//! The catalog through its public interface: one test binary, a module to a subject.

mod backup;
mod clocks;
mod conflicts;
mod faults;
mod faulty;
mod format;
mod history;
mod lock;
mod log;
mod manifests;
mod missing;
mod support;
mod sweep;
