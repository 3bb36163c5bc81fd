//! Decoding protobuf within a bound on memory.
//!
//! An empty message is two bytes in a body and hundreds in memory. So the messages are counted first.

use prost::Message;
use skein_base::error::{Result, bail, error};
use skein_base::memory::check_size;

/// The most messages and strings in a body, or objects and members if it is JSON.
const MAX_PARTS: usize = 4_000_000;

/// About the mean size of a decoded one.
const PART_BYTES: usize = 100;

/// As deep as prost decodes.
const MAX_DEPTH: usize = 100;

pub(crate) fn decode<M: Message + Default>(body: bytes::Bytes) -> Result<M> {
    // A part has two bytes at least.
    if check_parts(body.len() / 2).is_err() {
        let mut parts = 0;
        count_parts(&body, 0, &mut parts);
        check_parts(parts)?;
    }
    M::decode(body).map_err(|cause| error!(ProtocolViolation, "{cause}"))
}

pub(crate) fn check_parts(parts: usize) -> Result<()> {
    if parts > MAX_PARTS {
        bail!(
            ProgramLimitExceeded,
            "the body has more than {MAX_PARTS} parts: send smaller batches"
        );
    }
    check_size(parts * PART_BYTES)
}

/// Counts the fields that have a length. Without a schema a string may pass for a message, which only
/// makes the count a little high. Returns `None` where the bytes stop being a message.
fn count_parts(mut message: &[u8], depth: usize, parts: &mut usize) -> Option<()> {
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    while !message.is_empty() && depth <= MAX_DEPTH && *parts <= MAX_PARTS {
        let wire_type = varint(&mut message)? & 7;
        let length = match wire_type {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut message)?,
            3 | 4 => 0,
            5 => 4,
            _ => return None,
        };
        let field = message.split_off(..length)?;
        if wire_type == 2 {
            *parts += 1;
            count_parts(field, depth + 1, parts);
        }
    }
    Some(())
}
