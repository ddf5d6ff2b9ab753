//! TCP connections, plain or with TLS. No other module names rustls.

mod listen;
mod proxy;
mod remote;
mod tls;
mod uplink;

use std::io;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use listen::ListenConfig;
pub(crate) use proxy::Proxy;
pub use remote::Remote;
pub use tls::{ClientTls, Identity, Roots, ServerTls};
pub(crate) use uplink::Uplink;

pub(crate) const NO_ANSWER: &str = "there was no answer within its `timeout`";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The kernel starts sending TCP keep-alive probes after this much silence.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

/// The most bytes that wait in a buffer below a client. With more, a slow link would show no progress for minutes.
const MAX_UNSENT_BYTES: u16 = 16 << 10;

/// A two-way byte stream, such as a socket or a serial port.
pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn socket(&self) -> Option<&TcpStream>;
}

pub(crate) type Connection = Box<dyn Duplex>;

impl Duplex for TcpStream {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

fn set_socket_options(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_IDLE)?;
    Ok(sockopt::set_tcp_keepintvl(socket, KEEPALIVE_IDLE / 6)?)
}

async fn with_connect_timeout<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, work)
        .await
        .unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "there was no answer")))
}

async fn dial(remote: &Remote) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((remote.host.as_str(), remote.port)).await?;
    set_socket_options(&socket)?;
    Ok(socket)
}

async fn secure(remote: &Remote, socket: TcpStream) -> io::Result<Connection> {
    match &remote.tls {
        Some(tls) => tls.connect(&remote.host, socket).await,
        None => Ok(Box::new(socket)),
    }
}

pub(crate) async fn connect(remote: &Remote) -> io::Result<Connection> {
    with_connect_timeout(async { secure(remote, dial(remote).await?).await }).await
}

/// Sets up an accepted socket. Also returns the common name in the peer's certificate, if the peer presented one.
pub(crate) async fn accept(socket: TcpStream, tls: Option<&ServerTls>) -> io::Result<(Connection, Option<String>)> {
    set_socket_options(&socket)?;
    match tls {
        Some(tls) => with_connect_timeout(tls.accept(socket)).await,
        None => Ok((Box::new(socket), None)),
    }
}

/// Describes a connection error, with the likely remedy if it is a TLS error.
pub(crate) fn explain(error: &io::Error) -> String {
    tls::explain(error).unwrap_or_else(|| error.to_string())
}
