//! Passwords are kept only as SCRAM-SHA-256 verifiers (RFC 5802), in PostgreSQL's notation.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, gen_salted_password};
use ring::{digest, hmac};
use skein_base::error::{Error, error};

const SALT_BYTES: usize = 16;

/// A salted hash that is enough to check a password, but not to log in with.
#[derive(Clone)]
pub struct Verifier {
    iterations: usize,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Verifier {
    pub fn new(password: &str) -> Self {
        Self::derive(password, rand::random::<[u8; SALT_BYTES]>().to_vec(), SCRAM_ITERATIONS)
    }

    /// A verifier that no password matches. Like a real one, its salt is always the same for a
    /// given user, so a failed login does not reveal whether the user exists.
    pub fn decoy(user: &str, secret: &[u8]) -> Self {
        Self {
            iterations: SCRAM_ITERATIONS,
            salt: sign(secret, user.as_bytes())[..SALT_BYTES].to_vec(),
            stored_key: rand::random::<[u8; 32]>().to_vec(),
            server_key: rand::random::<[u8; 32]>().to_vec(),
        }
    }

    fn derive(password: &str, salt: Vec<u8>, iterations: usize) -> Self {
        let salted = gen_salted_password(password, &salt, iterations);
        let stored_key = digest::digest(&digest::SHA256, &sign(&salted, b"Client Key"));
        let (stored_key, server_key) = (stored_key.as_ref().to_vec(), sign(&salted, b"Server Key"));
        Self { iterations, salt, stored_key, server_key }
    }

    /// Checks a password. Key derivation takes some milliseconds, by design.
    pub fn matches(&self, password: &str) -> bool {
        let offered = Self::derive(password, self.salt.clone(), self.iterations);
        // Comparing through a MAC takes the same time wherever the keys differ.
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.server_key);
        hmac::verify(&key, &offered.stored_key, &sign(&self.server_key, &self.stored_key)).is_ok()
    }
}

fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().to_vec()
}

impl From<Verifier> for ScramSecret {
    fn from(Verifier { iterations, salt, stored_key, server_key }: Verifier) -> Self {
        Self::Verifier { iterations, salt, stored_key, server_key }
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored, server] =
            [&self.salt, &self.stored_key, &self.server_key].map(|bytes| BASE64.encode(bytes));
        write!(f, "SCRAM-SHA-256${}:{salt}${stored}:{server}", self.iterations)
    }
}

impl FromStr for Verifier {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let key = |text| BASE64.decode(text).ok().filter(|key| key.len() == 32);
        let read = || {
            let (parameters, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
            let (iterations, salt) = parameters.split_once(':')?;
            let (stored_key, server_key) = keys.split_once(':')?;
            Some(Self {
                iterations: iterations.parse::<std::num::NonZeroU32>().ok()?.get() as usize,
                salt: BASE64.decode(salt).ok()?,
                stored_key: key(stored_key)?,
                server_key: key(server_key)?,
            })
        };
        read().ok_or_else(|| error!(InvalidParameterValue, "not a SCRAM-SHA-256 verifier"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verifier_made_by_postgres_checks_its_password() {
        let stored = "SCRAM-SHA-256$4096:6dxRHuJVT4a5wlyidBjsYg==$oGq8+sU6qh5CEgMBclWN8DViNUnsZJuIyyGePzZH/TI=:fWfAUWaGZ0GmSWtbZnfuEh0MV8gFNDYjxq1UfGIyTfw=";
        let verifier: Verifier = stored.parse().unwrap();
        assert!(verifier.matches("pencil"));
        assert!(!verifier.matches("Pencil"));
        assert_eq!(verifier.to_string(), stored);
    }
}
