//! TCP connections, plain or with TLS. No other module names rustls.

mod listen;
mod remote;
mod tls;

use std::io;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use listen::ListenConfig;
pub use remote::Remote;
pub use tls::{ClientTls, Identity, Roots, ServerTls};

const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// The kernel asks a quiet peer whether it is still there after this long.
const PROBE_AFTER: Duration = Duration::from_secs(60);

/// Bytes both ways.
pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn socket(&self) -> Option<&TcpStream>;
}

pub(crate) type Connection = Box<dyn Duplex>;

impl Duplex for TcpStream {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, PROBE_AFTER)?;
    Ok(sockopt::set_tcp_keepintvl(socket, PROBE_AFTER / 6)?)
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_WITHIN, work)
        .await
        .unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "there was no answer")))
}

pub(crate) async fn connect(remote: &Remote) -> io::Result<Connection> {
    in_time(async {
        let socket = TcpStream::connect((remote.host.as_str(), remote.port)).await?;
        tune(&socket)?;
        match &remote.tls {
            Some(tls) => tls.connect(&remote.host, socket).await,
            None => Ok(Box::new(socket) as Connection),
        }
    })
    .await
}

/// Returns the name in the peer's certificate too, if it has shown one.
pub(crate) async fn accept(socket: TcpStream, tls: Option<&ServerTls>) -> io::Result<(Connection, Option<String>)> {
    tune(&socket)?;
    match tls {
        Some(tls) => in_time(tls.accept(socket)).await,
        None => Ok((Box::new(socket), None)),
    }
}

/// An error of a connection, with the likely remedy if it is one of TLS.
pub(crate) fn explain(error: &io::Error) -> String {
    tls::explain(error).unwrap_or_else(|| error.to_string())
}
