//! Functions and operators of `inet` and `cidr`.

use skein_base::codec::Network;

use super::kernel::prelude::*;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "<<"(a: Inet, b: Inet) -> Bool = is_within(read(a)?, read(b)?, 1);
    "<<="(a: Inet, b: Inet) -> Bool = is_within(read(a)?, read(b)?, 0);
    ">>"(a: Inet, b: Inet) -> Bool = is_within(read(b)?, read(a)?, 1);
    ">>="(a: Inet, b: Inet) -> Bool = is_within(read(b)?, read(a)?, 0);
    "&&"(a: Inet, b: Inet) -> Bool = {
        let (a, b) = (read(a)?, read(b)?);
        is_within(a, b, 0) || is_within(b, a, 0)
    };
    "host"(a: Inet) -> Text = read(a)?.address.to_string();
    "family"(a: Inet) -> Int4 = if read(a)?.address.is_ipv4() { 4 } else { 6 };
    "masklen"(a: Inet) -> Int4 = i32::from(read(a)?.length);
    "network"(a: Inet) -> Cidr = network(a)?;
    "netmask"(a: Inet) -> Inet = read(a).map(|a| a.with_bits(a.mask()).to_string())?;
    "broadcast"(a: Inet) -> Inet = {
        let a = read(a)?;
        Network { address: a.with_bits(a.bits() | !a.mask()), ..a }.text(PgType::Inet)
    };
    "set_masklen"(a: Inet, length: Int4) -> Inet = with_length(a, length)?;
    "set_masklen"(a: Cidr, length: Int4) -> Cidr = network(&with_length(a, length)?)?;
};

fn read(text: &str) -> Result<Network> {
    Network::parse(text, PgType::Inet)
}

/// Whether `inner` lies in the network of `outer`, and names at least `more_bits` than it.
fn is_within(inner: Network, outer: Network, more_bits: u8) -> bool {
    inner.address.is_ipv4() == outer.address.is_ipv4()
        && inner.length >= outer.length + more_bits
        && (inner.bits() ^ outer.bits()) & outer.mask() == 0
}

pub(super) fn network(host: &str) -> Result<String> {
    let host = read(host)?;
    Ok(Network { address: host.first(), ..host }.text(PgType::Cidr))
}

fn with_length(host: &str, length: i32) -> Result<String> {
    let whole = Network::host(read(host)?.address);
    match u8::try_from(length) {
        Ok(length) if length <= whole.length => Ok(Network { length, ..whole }.text(PgType::Inet)),
        _ if length == -1 => Ok(whole.text(PgType::Inet)),
        _ => bail!(InvalidParameterValue, "invalid mask length: {length}"),
    }
}

/// Bytes in PostgreSQL's order: by family, network, its length, and then the host.
pub(super) fn sort_key(text: &str) -> Result<Vec<u8>> {
    let own = read(text)?;
    let (network, host) = ((own.bits() & own.mask()).to_be_bytes(), own.bits().to_be_bytes());
    Ok([&[own.address.is_ipv6().into()][..], &network, &[own.length], &host].concat())
}
