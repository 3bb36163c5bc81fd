//! `inet` and `cidr`: an IP address, and how many of its bits name its network.

use std::fmt::Write;
use std::net::IpAddr;

use super::binary::malformed;
use super::invalid_text;
use crate::error::{Result, bail};
use crate::types::PgType;

/// PostgreSQL's numbers for the two families.
const FAMILIES: [u8; 2] = [2, 3];

#[derive(Clone, Copy)]
pub struct Network {
    pub address: IpAddr,
    pub length: u8,
}

impl Network {
    /// Reads a value of `ty`. An IPv4 network may leave out its last zeros, as in `10/8`.
    pub fn parse(text: &str, ty: PgType) -> Result<Self> {
        let parse = || {
            let (host, length) = text.split_once('/').unzip();
            let mut host = host.unwrap_or(text).to_owned();
            if length.is_some() && !host.contains(':') {
                host += &".0".repeat(3_usize.saturating_sub(host.matches('.').count()));
            }
            let whole = Self::host(host.parse().ok()?);
            let length = length.map_or(Some(whole.length), |length| length.parse().ok())?;
            (length <= whole.length).then_some(Self { length, ..whole })
        };
        parse().ok_or_else(|| invalid_text(ty, text))?.checked(ty)
    }

    pub(super) fn from_binary(bytes: &[u8], ty: PgType) -> Result<Self> {
        let [_, length, _, _, address @ ..] = bytes else { return Err(malformed()) };
        let v4 = <[u8; 4]>::try_from(address).map(IpAddr::from);
        let address = v4.or(<[u8; 16]>::try_from(address).map(IpAddr::from));
        let host = address.ok().map(Self::host).filter(|host| *length <= host.length);
        Self { length: *length, ..host.ok_or_else(malformed)? }.checked(ty)
    }

    fn checked(self, ty: PgType) -> Result<Self> {
        if ty == PgType::Cidr && self.first() != self.address {
            let text = self.text(ty);
            bail!(
                InvalidTextRepresentation,
                "invalid cidr value: \"{text}\" has bits set right of its mask"
            );
        }
        Ok(self)
    }

    pub fn host(address: IpAddr) -> Self {
        Self { address, length: if address.is_ipv4() { 32 } else { 128 } }
    }

    /// The canonical text. An `inet` of a single host leaves out its length.
    pub fn text(self, ty: PgType) -> String {
        let mut text = self.address.to_string();
        if ty == PgType::Cidr || self.length < Self::host(self.address).length {
            let _ = write!(text, "/{}", self.length);
        }
        text
    }

    pub(super) fn write_binary(self, ty: PgType, out: &mut Vec<u8>) {
        let bytes = usize::from(Self::host(self.address).length / 8);
        let family = FAMILIES[usize::from(self.address.is_ipv6())];
        out.extend([family, self.length, u8::from(ty == PgType::Cidr), bytes as u8]);
        out.extend(&self.bits().to_be_bytes()[..bytes]);
    }

    /// The address, with its first bit as the highest.
    pub fn bits(self) -> u128 {
        match self.address {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
            IpAddr::V6(address) => address.to_bits(),
        }
    }

    /// The bits that name the network, as in [`Self::bits`].
    pub fn mask(self) -> u128 {
        !u128::MAX.checked_shr(self.length.into()).unwrap_or(0)
    }

    /// The address of this family that has these bits.
    pub fn with_bits(self, bits: u128) -> IpAddr {
        match self.address {
            IpAddr::V4(_) => ((bits >> 96) as u32).to_be_bytes().into(),
            IpAddr::V6(_) => bits.to_be_bytes().into(),
        }
    }

    /// The network's own address.
    pub fn first(self) -> IpAddr {
        self.with_bits(self.bits() & self.mask())
    }
}
