//! Mutual TLS between front ends and workers.
//!
//! A worker reads any table for whoever reaches it, so off loopback both sides must show a
//! certificate from the cluster's own authority.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use skein_base::error::{Result, bail, error};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

#[derive(clap::Args)]
#[command(next_help_heading = "Between front ends and workers")]
pub struct TlsFiles {
    /// This node's certificate chain, as PEM. Needed off loopback
    #[arg(long, env = "SKEIN_CLUSTER_CERT", value_name = "FILE")]
    #[arg(requires_all = ["cluster_key", "cluster_ca"])]
    cluster_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, env = "SKEIN_CLUSTER_KEY", value_name = "FILE", requires = "cluster_cert")]
    cluster_key: Option<PathBuf>,

    /// The authority that signs the certificates of this cluster and no others, as PEM
    #[arg(long, env = "SKEIN_CLUSTER_CA", value_name = "FILE", requires = "cluster_cert")]
    cluster_ca: Option<PathBuf>,
}

impl TlsFiles {
    pub(super) fn client(&self) -> Result<Option<ClientTlsConfig>> {
        let config = |(identity, authority)| {
            ClientTlsConfig::new().identity(identity).ca_certificate(authority)
        };
        Ok(self.read()?.map(config))
    }

    pub(super) fn server(&self) -> Result<Option<ServerTlsConfig>> {
        let config = |(identity, authority)| {
            ServerTlsConfig::new().identity(identity).client_ca_root(authority)
        };
        Ok(self.read()?.map(config))
    }

    fn read(&self) -> Result<Option<(Identity, Certificate)>> {
        let Self { cluster_cert: Some(chain), cluster_key: Some(key), cluster_ca: Some(authority) } =
            self
        else {
            return Ok(None);
        };
        let identity =
            Identity::from_pem(pem::<CertificateDer>(chain)?, pem::<PrivateKeyDer>(key)?);
        Ok(Some((identity, Certificate::from_pem(pem::<CertificateDer>(authority)?))))
    }
}

/// Reads a PEM file that must hold a `T`. tonic would accept an empty authority, and then trust
/// nobody.
fn pem<T: PemObject>(path: &Path) -> Result<Vec<u8>> {
    let unusable = |cause: &dyn Display| {
        error!(InvalidParameterValue, "cannot use {} for TLS: {cause}", path.display())
    };
    let bytes = std::fs::read(path).map_err(|cause| unusable(&cause))?;
    T::from_pem_slice(&bytes).map_err(|cause| unusable(&cause))?;
    Ok(bytes)
}

/// Refuses an address that is about to be used without TLS, unless it is loopback.
pub(super) fn require_loopback(address: SocketAddr) -> Result<()> {
    if !address.ip().to_canonical().is_loopback() {
        bail!(
            InvalidParameterValue,
            "{} is not loopback, so --cluster-cert, --cluster-key and --cluster-ca are needed",
            address.ip()
        );
    }
    Ok(())
}
