//! The compressors that a file may have been through, known by how their output begins.

use std::io::{self, BufRead, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use skein_base::error::{Error, Result, bail, error};

use crate::decompression_limit::RatioMeter;

const EXTENSIONS: [&str; 5] = [".gz", ".zst", ".zstd", ".bz2", ".xz"];

/// Twice what `xz -9` needs. zstd's own limit is as much.
const MAX_XZ_MEMORY_KIB: u32 = 128 << 10;

/// A file's name, in lower case, without a compressor's extension.
pub fn unpacked_name(name: &str) -> &str {
    EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(name)
}

/// What `stored` unpacks to, or itself if it is not compressed.
pub(crate) fn unpack(mut stored: impl BufRead + 'static) -> Result<Box<dyn Read>> {
    let meter = RatioMeter::default();
    let decoder: Box<dyn Read> = match stored.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(meter.stored(stored))),
        // The second is a frame to skip, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(meter.stored(stored))?)
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, 0x45, ..] => {
            Box::new(MultiBzDecoder::new(meter.stored(stored)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(XzReader::new_mem_limit(meter.stored(stored), true, MAX_XZ_MEMORY_KIB))
        }
        [0x04, 0x22, 0x4d, 0x18, ..] => {
            bail!(FeatureNotSupported, "is compressed with lz4, which skein does not read")
        }
        _ => return Ok(Box::new(stored)),
    };
    Ok(Box::new(meter.unpacked(Decoder(decoder))))
}

pub(crate) fn damage() -> Error {
    error!(DataCorrupted, "is cut short or damaged; fetch it again")
}

/// A decoder whose errors are in skein's words.
struct Decoder(Box<dyn Read>);

impl Read for Decoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.raw_os_error() {
            Some(_) => cause,
            // A remote store has failed.
            None if cause.get_ref().is_some_and(|inner| inner.is::<Error>()) => cause,
            None if cause.to_string().contains("memory") => io::Error::other(error!(
                ProgramLimitExceeded,
                "needs more than 128 MiB to be unpacked; unpack it first"
            )),
            None => io::Error::other(damage()),
        })
    }
}
