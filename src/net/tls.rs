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

use super::{Connection, Duplex, MAX_UNSENT_BYTES};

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
    let pem = pem.trim_start_matches('\u{feff}');
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err("the file has no certificate in PEM form (-----BEGIN CERTIFICATE-----)".into()),
    }
}

/// The trusted certificate authorities.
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

/// A certificate chain, and the private key of its first certificate.
#[derive(Clone, PartialEq)]
pub struct Identity(Vec<CertificateDer<'static>>, Arc<PrivateKeyDer<'static>>);

impl Identity {
    pub fn from_pem(chain: &str, key: &str) -> Result<Identity, String> {
        // The parser's error is dropped, because it may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key.trim_start_matches('\u{feff}').as_bytes());
        let key = key.map_err(|_| "`key_file` has no private key in PEM form, or one with a passphrase")?;
        let chain = certificates(chain)?;
        let provider = provider();
        match rustls::sign::CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider) {
            Ok(_) => Ok(Identity(chain, Arc::new(key))),
            Err(Error::InconsistentKeys(_)) => Err("`key_file` is not the key of this certificate".into()),
            Err(error) => Err(format!("the certificate and its key can't be used: {}", describe(&error))),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct ClientTls {
    /// `None` means the system's certificate authorities.
    pub roots: Option<Roots>,
    pub identity: Option<Identity>,
    pub alpn: Vec<String>,
    /// The name that the server's certificate must have, if that isn't the host name.
    pub server_name: Option<String>,
}

impl ClientTls {
    pub(super) async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Connection> {
        // The system's authorities are read for each connection, so that an update to them takes effect.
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
        let mut stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
        stream.get_mut().1.set_buffer_limit(Some(MAX_UNSENT_BYTES.into()));
        Ok(Box::new(TlsStream::from(stream)))
    }
}

#[derive(Clone)]
pub struct ServerTls {
    config: Arc<ServerConfig>,
    // `ServerConfig` can't be compared, so the settings that it was built from are kept.
    identity: Identity,
    client_roots: Option<Roots>,
    is_optional: bool,
}

impl PartialEq for ServerTls {
    fn eq(&self, other: &ServerTls) -> bool {
        self.identity == other.identity
            && self.client_roots == other.client_roots
            && self.is_optional == other.is_optional
    }
}

impl ServerTls {
    /// With `client_roots`, a peer must present a certificate from one of those authorities, or none if `is_optional`.
    pub fn new(identity: Identity, client_roots: Option<Roots>, is_optional: bool) -> Result<ServerTls, String> {
        let verifier = match &client_roots {
            Some(roots) => {
                let mut builder = WebPkiClientVerifier::builder_with_provider(roots.store().into(), provider());
                if is_optional {
                    builder = builder.allow_unauthenticated();
                }
                builder.build().map_err(|error| error.to_string())?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let Identity(chain, key) = &identity;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| describe(&error))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(|error| describe(&error))?;
        Ok(ServerTls { config: config.into(), identity, client_roots, is_optional })
    }

    pub fn checks_clients(&self) -> bool {
        self.client_roots.is_some()
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<(Connection, Option<String>)> {
        let stream = TlsAcceptor::from(self.config.clone()).accept(socket).await?;
        let (_, session) = stream.get_ref();
        let certificate = session.peer_certificates().and_then(|chain| chain.first());
        let name = certificate.map(|certificate| common_name(certificate).unwrap_or_default());
        Ok((Box::new(TlsStream::from(stream)), name))
    }
}

fn common_name(der: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(der).ok()?;
    let name = certificate.tbs_certificate().subject().common_name().ok()??;
    Some(name.value().into_owned())
}

// `Debug` is written by hand for both types, so that it never prints a key.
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
