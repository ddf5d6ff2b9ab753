//! TLS for both sides. Nothing here can turn verification off.

use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{AlertDescription, CertificateError, ClientConfig, Error, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream, rustls};
use x509_cert::der::Decode;

use super::{Connection, Duplex};

impl Duplex for TlsStream<TcpStream> {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self.get_ref().0)
    }
}

#[expect(
    deprecated,
    reason = "ring lacks only post-quantum key exchange, and it builds for ARMv6 with a C compiler alone"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found =
        CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or("the file has no certificate in PEM form (-----BEGIN CERTIFICATE-----)".into())
}

/// The authorities that are trusted.
#[derive(Clone, PartialEq)]
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    pub fn from_pem(pem: &str) -> Result<Roots, String> {
        let roots = Roots(certificates(pem)?);
        if roots.store().is_empty() { Err("no certificate in the file can be read".into()) } else { Ok(roots) }
    }

    fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.0.iter().cloned());
        store
    }
}

/// A chain of certificates, and the key of the first.
#[derive(Clone, PartialEq)]
pub struct Identity(Vec<CertificateDer<'static>>, Arc<PrivateKeyDer<'static>>);

impl Identity {
    pub fn from_pem(chain: &str, key: &str) -> Result<Identity, String> {
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key.trim_start_matches('\u{feff}').as_bytes());
        let key = key.map_err(|_| "`key_file` has no private key in PEM form, or one with a passphrase")?;
        let (chain, provider) = (certificates(chain)?, provider());
        match rustls::sign::CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider) {
            Ok(_) => Ok(Identity(chain, Arc::new(key))),
            Err(Error::InconsistentKeys(_)) => Err("`key_file` is not the key of this certificate".into()),
            Err(error) => Err(format!("the certificate and its key can't be used: {}", describe(&error))),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct ClientTls {
    /// Absent for the system's.
    pub roots: Option<Roots>,
    pub identity: Option<Identity>,
    pub alpn: Vec<String>,
    /// The name that the certificate must have, if it isn't the host's.
    pub server_name: Option<String>,
}

impl ClientTls {
    pub(super) async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Connection> {
        // Read for each connection, so that an update of the system's takes effect.
        let roots = self.roots.clone().unwrap_or_else(|| Roots(rustls_native_certs::load_native_certs().certs)).store();
        if roots.is_empty() {
            return Err(io::Error::other(
                "the system trusts no authority; install `ca-certificates`, or set tls.ca_file",
            ));
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some(Identity(chain, key)) => {
                builder.with_client_auth_cert(chain.clone(), key.clone_key()).map_err(io::Error::other)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = self.alpn.iter().map(|name| name.clone().into()).collect();
        let name =
            ServerName::try_from(self.server_name.as_deref().unwrap_or(host).to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsStream::from(TlsConnector::from(Arc::new(config)).connect(name, socket).await?)))
    }
}

#[derive(Clone)]
pub struct ServerTls {
    config: Arc<ServerConfig>,
    made_of: (Identity, Option<Roots>, bool),
}

impl PartialEq for ServerTls {
    fn eq(&self, other: &ServerTls) -> bool {
        self.made_of == other.made_of
    }
}

impl ServerTls {
    /// With `clients`, a peer must show a certificate from one of them, unless that `is_optional`.
    pub fn new(identity: Identity, clients: Option<Roots>, is_optional: bool) -> Result<ServerTls, String> {
        let verifier = match clients
            .as_ref()
            .map(|roots| WebPkiClientVerifier::builder_with_provider(roots.store().into(), provider()))
        {
            Some(builder) => if is_optional { builder.allow_unauthenticated() } else { builder }
                .build()
                .map_err(|error| error.to_string())?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder
            .map_err(|error| describe(&error))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(identity.0.clone(), identity.1.clone_key());
        Ok(ServerTls {
            config: config.map_err(|error| describe(&error))?.into(),
            made_of: (identity, clients, is_optional),
        })
    }

    pub fn checks_clients(&self) -> bool {
        self.made_of.1.is_some()
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<(Connection, Option<String>)> {
        let stream = TlsAcceptor::from(self.config.clone()).accept(socket).await?;
        let name = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first)
            .map(|own| common_name(own).unwrap_or_default());
        Ok((Box::new(TlsStream::from(stream)), name))
    }
}

fn common_name(certificate: &[u8]) -> Option<String> {
    Some(
        x509_cert::Certificate::from_der(certificate)
            .ok()?
            .tbs_certificate()
            .subject()
            .common_name()
            .ok()??
            .value()
            .into_owned(),
    )
}

// Neither may show a key.
impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientTls")
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerTls")
    }
}

pub(super) fn explain(error: &io::Error) -> Option<String> {
    error.get_ref()?.downcast_ref().map(|error| format!("TLS failed: {}", describe(error)))
}

fn describe(error: &Error) -> String {
    use AlertDescription::{BadCertificate, CertificateRequired, CertificateUnknown, DecryptError, UnknownCA};
    use CertificateError as Fault;
    let today = || jiff::Timestamp::now().strftime("%F %R UTC").to_string();
    match error {
        Error::InvalidCertificate(Fault::NotValidYet | Fault::NotValidYetContext { .. }) => {
            format!(
                "the gateway's clock seems not to be set: it says {}, which is before the certificate was issued",
                today()
            )
        }
        Error::InvalidCertificate(Fault::Expired | Fault::ExpiredContext { .. }) => {
            format!("the certificate has expired, unless the gateway's clock is wrong: it says {}", today())
        }
        Error::InvalidCertificate(Fault::UnknownIssuer | Fault::BadSignature) => {
            "the other side's certificate is from no trusted authority; check the CA file in `tls`".into()
        }
        Error::InvalidCertificate(fault @ (Fault::NotValidForName | Fault::NotValidForNameContext { .. })) => {
            format!("{fault}. The name must be among its subject alternative names; see tls.server_name")
        }
        Error::InvalidCertificate(Fault::Other(other)) if other.to_string().contains("UnsupportedCertVersion") => {
            "a certificate is of X.509 version 1; make it again with an extension, such as a subjectAltName".into()
        }
        Error::InvalidCertificate(Fault::Other(other)) if other.to_string().contains("CaUsedAsEndEntity") => {
            "the certificate is an authority's own; make one with CA:FALSE, and sign it with that".into()
        }
        Error::AlertReceived(BadCertificate | CertificateRequired | CertificateUnknown | DecryptError | UnknownCA) => {
            format!("the other side doesn't accept this side's certificate, or wants one ({error})")
        }
        Error::InvalidMessage(_) => "the other side doesn't speak TLS on this port".into(),
        _ => error.to_string(),
    }
}
