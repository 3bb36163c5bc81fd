//! The bound on what one call of a function makes, which no account sees and nothing can stop.

use bytesize::ByteSize;

use crate::error::{Result, bail};

/// The most that one call may produce for one batch of rows.
const MAX_OUTPUT_BYTES: usize = 512 << 20;

/// So much is allowed under any memory limit.
const SMALL_OUTPUT_BYTES: usize = 32 << 20;

/// To be called before the bytes are allocated, or as they grow.
#[inline]
pub fn check_size(bytes: usize) -> Result<()> {
    let most = || MAX_OUTPUT_BYTES.min(super::limit() / 4);
    if bytes > SMALL_OUTPUT_BYTES && bytes > most() {
        let most = ByteSize(most() as u64).display().si();
        bail!(ProgramLimitExceeded, "a function needs more than {most} (see --memory-limit)");
    }
    Ok(())
}
