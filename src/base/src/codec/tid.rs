//! `tid`, which is written as `(block,offset)`.

use super::binary::exact;
use super::invalid_text;
use crate::error::Result;
use crate::types::PgType;

pub(super) fn parse(text: &str) -> Result<i64> {
    let parse = || {
        let (block, offset) = text.trim().strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
        let (block, offset): (u32, u16) = (block.trim().parse().ok()?, offset.trim().parse().ok()?);
        Some(i64::from(block) << 16 | i64::from(offset))
    };
    parse().ok_or_else(|| invalid_text(PgType::Tid, text))
}

pub(super) fn write_text(tid: i64, out: &mut Vec<u8>) {
    out.extend(format!("({},{})", tid >> 16, tid as u16).bytes());
}

pub(super) fn read_binary(bytes: &[u8]) -> Result<i64> {
    let [a, b, c, d, e, f] = exact(bytes)?;
    Ok(i64::from_be_bytes([0, 0, a, b, c, d, e, f]))
}

pub(super) fn write_binary(tid: i64, out: &mut Vec<u8>) {
    out.extend(&tid.to_be_bytes()[2..]);
}
