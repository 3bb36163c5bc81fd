//! Who may connect, for every listener.
//!
//! A role that has a password must always give it. A server started with a password requires one
//! from every role. A server started without one trusts roles that have none, and so listens only
//! on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use skein_base::error::{Error, Result, bail, error};
use skein_engine::environment::SUPERUSER;
use skein_engine::password::Verifier;
use skein_engine::session::Engine;

use super::is_loopback;

pub(crate) struct Logins {
    engine: Arc<Engine>,
    /// The password that the server was started with. It overrides the superuser's stored one.
    superuser: Option<Verifier>,
    decoy_secret: [u8; 32],
}

impl Logins {
    pub(crate) fn new(engine: Arc<Engine>, superuser_password: Option<&str>) -> Self {
        let superuser = superuser_password.map(Verifier::new);
        Self { engine, superuser, decoy_secret: rand::random() }
    }

    /// Whether the server was started with a password, and so trusts nobody.
    pub(crate) fn has_password(&self) -> bool {
        self.superuser.is_some()
    }

    /// Refuses to open a server without a password to the network.
    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<()> {
        if !self.has_password() && !is_loopback(address.ip()) {
            bail!(
                InvalidAuthorizationSpecification,
                "without a password only loopback is served; set SKEIN_PASSWORD to listen on \
                 {address}"
            );
        }
        Ok(())
    }

    /// The verifier that the user's password must match, or `None` if the user is trusted.
    pub(crate) async fn verifier(&self, user: &str) -> Result<Option<Verifier>> {
        if user == SUPERUSER && self.superuser.is_some() {
            return Ok(self.superuser.clone());
        }
        match self.engine.password_verifier(user).await? {
            Some(stored) => stored.parse().map(Some),
            None => Ok(self.superuser.as_ref().map(|_| Verifier::decoy(user, &self.decoy_secret))),
        }
    }

    /// Checks a password that the client sent as plain text. Takes some milliseconds of CPU.
    pub(crate) async fn check_password(&self, user: &str, password: &str) -> Result<()> {
        let Some(verifier) = self.verifier(user).await? else { return Ok(()) };
        let password = password.to_owned();
        match tokio::task::spawn_blocking(move || verifier.matches(&password)).await? {
            true => Ok(()),
            false => Err(authentication_failed(user)),
        }
    }
}

pub(crate) fn authentication_failed(user: &str) -> Error {
    error!(InvalidPassword, "password authentication failed for user \"{user}\"")
}
