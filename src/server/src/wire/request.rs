//! The messages that a client sends after login. They borrow from the bytes that were read.

use skein_base::codec::{Format, utf8};
use skein_base::error::{Error, Result, bail, error};

pub(super) enum Request<'a> {
    Query(&'a str),
    Parse {
        name: &'a str,
        sql: &'a str,
        types: Vec<u32>,
    },
    Bind(Bind<'a>),
    Describe(StatementOrPortal<'a>),
    /// `limit` is `u64::MAX` if the client set none.
    Execute {
        portal: &'a str,
        limit: u64,
    },
    Close(StatementOrPortal<'a>),
    Flush,
    Sync,
    Terminate,
    CopyData(&'a [u8]),
    CopyDone,
    CopyFail(&'a str),
}

pub(super) struct Bind<'a> {
    pub(super) portal: &'a str,
    pub(super) statement: &'a str,
    pub(super) value_formats: Formats,
    pub(super) values: Vec<Option<&'a [u8]>>,
    pub(super) result_formats: Formats,
}

pub(super) enum StatementOrPortal<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

/// The format codes of a Bind message. An empty list means all text, and a single code applies to
/// every value.
#[derive(Clone, Default)]
pub(super) struct Formats(Vec<Format>);

impl Formats {
    pub(super) fn of(&self, index: usize) -> Format {
        self.0.get(index).or(self.0.first()).copied().unwrap_or(Format::Text)
    }

    pub(super) fn is_uniform(&self) -> bool {
        self.0.len() <= 1
    }

    pub(super) fn check(&self, count: usize, of: &str) -> Result<()> {
        if !self.is_uniform() && self.0.len() != count {
            bail!(ProtocolViolation, "bind message has {} formats for {count} {of}", self.0.len());
        }
        Ok(())
    }
}

impl<'a> Request<'a> {
    pub(super) const TAGS: &'static [u8] = b"QPBDECHSXdcfF";

    pub(super) fn decode(tag: u8, body: &'a [u8]) -> Result<Self> {
        let mut body = MessageReader(body);
        let request = match tag {
            b'Q' => Self::Query(body.text()?),
            b'P' => Self::Parse {
                name: body.text()?,
                sql: body.text()?,
                types: body.list(MessageReader::u32)?,
            },
            b'B' => Self::Bind(Bind {
                portal: body.text()?,
                statement: body.text()?,
                value_formats: Formats(body.list(MessageReader::format)?),
                values: body.list(MessageReader::value)?,
                result_formats: Formats(body.list(MessageReader::format)?),
            }),
            b'D' => Self::Describe(body.target()?),
            b'E' => Self::Execute { portal: body.text()?, limit: body.limit()? },
            b'C' => Self::Close(body.target()?),
            b'H' => Self::Flush,
            b'S' => Self::Sync,
            b'X' => Self::Terminate,
            b'd' => Self::CopyData(std::mem::take(&mut body.0)),
            b'c' => Self::CopyDone,
            b'f' => Self::CopyFail(body.text()?),
            _ => bail!(FeatureNotSupported, "fast-path function calls are not supported"),
        };
        if body.0.is_empty() { Ok(request) } else { Err(malformed()) }
    }
}

fn malformed() -> Error {
    error!(ProtocolViolation, "invalid message format")
}

/// Reads the fields of a message. Wraps the bytes that are still unread.
pub(super) struct MessageReader<'a>(pub(super) &'a [u8]);

impl<'a> MessageReader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub(super) fn u16(&mut self) -> Result<u16> {
        self.take().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_be_bytes)
    }

    pub(super) fn text(&mut self) -> Result<&'a str> {
        let end = memchr::memchr(0, self.0).ok_or_else(malformed)?;
        let text = &self.0[..end];
        self.0 = &self.0[end + 1..];
        utf8(text)
    }

    /// Reads a length-prefixed value. A length of -1 is NULL.
    pub(super) fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.0.split_off(..length as usize).map(Some).ok_or_else(malformed),
        }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    fn limit(&mut self) -> Result<u64> {
        let limit = self.u32()?.cast_signed();
        Ok(if limit > 0 { limit as u64 } else { u64::MAX })
    }

    fn format(&mut self) -> Result<Format> {
        match self.u16()? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            other => bail!(InvalidParameterValue, "unsupported format code: {other}"),
        }
    }

    fn target(&mut self) -> Result<StatementOrPortal<'a>> {
        match self.take()? {
            [b'S'] => self.text().map(StatementOrPortal::Statement),
            [b'P'] => self.text().map(StatementOrPortal::Portal),
            _ => Err(malformed()),
        }
    }
}
