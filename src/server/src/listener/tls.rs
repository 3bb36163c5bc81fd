//! The server's certificate, for every listener.

use std::path::Path;
use std::sync::Arc;

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use skein_base::error::{Error, Result, error};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone)]
pub(crate) struct Tls {
    config: ServerConfig,
    /// Offers to bind a login to this certificate, which defeats a man in the middle.
    pub(crate) scram: ScramServerAuth,
}

impl Tls {
    /// Loads two PEM files: a certificate chain, the server's own first, and its private key.
    pub(crate) fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let pem = std::fs::read(certificate).map_err(unusable(certificate))?;
        let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
        let chain = chain.map_err(unusable(certificate))?;
        let mut scram = ScramServerAuth::new();
        scram.configure_certificate(&pem).map_err(unusable(certificate))?;
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
        #[expect(deprecated, reason = "ring needs only a C compiler, and SCRAM uses it already")]
        let provider = Arc::new(ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(unusable(key))?;
        Ok(Self { config, scram })
    }

    /// `protocol` is the ALPN name of what the listener speaks, such as `http/1.1`.
    pub(crate) fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        let mut config = self.config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}

fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| error!(InvalidParameterValue, "cannot use {} for TLS: {cause}", path.display())
}
