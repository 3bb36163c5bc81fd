//! Whose word is taken for a client's address.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default)]
pub struct TrustedProxies(Vec<IpNet>);

impl FromStr for TrustedProxies {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let network = |text: &str| {
            let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed
                .map_err(|_| format!("\"{text}\" is no address, nor a network such as 10.0.0.0/8"))
        };
        list.split(',')
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .map(network)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl TrustedProxies {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// The last address in `X-Forwarded-For` that a trusted proxy has added. A client can forge any
    /// before it.
    pub fn client(&self, peer: IpAddr, forwarded_for: &str) -> IpAddr {
        let (mut client, mut hops) = (peer, forwarded_for.rsplit(',').map(str::trim));
        let parse =
            |hop: &str| hop.parse().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()));
        while self.contains(client)
            && let Some(before) = hops.next().and_then(parse)
        {
            client = before;
        }
        client.to_canonical()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_trusted_proxies_add_counts() {
        let proxies: TrustedProxies = "10.0.0.0/8, ::1".parse().unwrap();
        for (peer, forwarded, client) in [
            ("192.0.2.9", "192.0.2.1", "192.0.2.9"),
            ("::1", "192.0.2.7, 192.0.2.1:4711, 10.1.1.1", "192.0.2.1"),
            ("::ffff:10.0.0.1", "192.0.2.1, unknown", "10.0.0.1"),
            ("10.0.0.1", "", "10.0.0.1"),
        ] {
            assert_eq!(proxies.client(peer.parse().unwrap(), forwarded).to_string(), client);
        }
    }
}
