//! The country of an address, by a database in MaxMind's format.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use maxminddb::PathElement::{self, Key};
use maxminddb::Reader;

/// Where MaxMind and DB-IP, IPinfo and ip-location-db keep the code.
const PLACES: [&[PathElement]; 4] = [
    &[Key("country"), Key("iso_code")],
    &[Key("country_code")],
    &[Key("country")],
    &[Key("registered_country"), Key("iso_code")],
];

#[derive(Clone)]
pub struct GeoIp(Arc<Reader<Vec<u8>>>);

impl GeoIp {
    /// Reads the whole file, which may then be replaced.
    pub fn open(path: &str) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|cause| cause.to_string())?;
        let reader = Reader::from_source(bytes)
            .map_err(|_| "is no MMDB file; unpack it if it is an archive")?;
        Ok(Self(Arc::new(reader)))
    }

    /// The two letters of ISO 3166.
    pub(super) fn country(&self, address: IpAddr) -> Option<String> {
        let entry = self.0.lookup(address.to_canonical()).ok()?;
        let mut codes = PLACES.iter().filter_map(|place| entry.decode_path::<&str>(place).ok()?);
        let code = codes
            .find(|code| code.len() == 2 && code.bytes().all(|byte| byte.is_ascii_alphabetic()));
        code.map(str::to_ascii_uppercase)
    }
}

impl fmt::Debug for GeoIp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.metadata().database_type)
    }
}
