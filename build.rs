//! Gives the build a digest of its sources.
//!
//! The stored states of materialized views are laid out by the engine and computed by its
//! functions, so only the build that wrote them may trust them. A version number would have to be
//! raised by hand with every mended function.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{env, fs, io};

use walkdir::WalkDir;

fn main() -> io::Result<()> {
    let mut digest = DefaultHasher::new();
    env::var_os("TARGET").hash(&mut digest);
    for source in ["src", "sql", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
        for entry in WalkDir::new(source).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                fs::read(entry.path())?.hash(&mut digest);
            }
        }
    }
    println!("cargo::rustc-env=SOURCE_DIGEST={:016x}", digest.finish());
    Ok(())
}
