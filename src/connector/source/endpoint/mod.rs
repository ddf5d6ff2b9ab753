//! Opens a serial port or a TCP connection, and opens it again whenever it goes away.

mod settings;

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_serial::{SerialPortBuilderExt, SerialStream};

use super::SourceContext;
use crate::net::{self, Connection, Duplex};

pub(super) use settings::{Endpoint, Port, PortKeys, RemoteKeys};

impl Duplex for SerialStream {
    fn socket(&self) -> Option<&tokio::net::TcpStream> {
        None
    }
}

pub(super) fn name(endpoint: &Endpoint) -> String {
    match endpoint {
        Endpoint::Serial(port) => port.path.clone(),
        Endpoint::Tcp(remote) => remote.to_string(),
    }
}

/// Keeps trying until it is open.
pub(super) async fn open(endpoint: &Endpoint, context: &mut SourceContext) -> Connection {
    loop {
        let opened = match endpoint {
            Endpoint::Serial(port) => {
                open_port(port).map(|opened| (opened, format!("reads {} at {} baud", port.path, port.baud)))
            }
            Endpoint::Tcp(remote) => match net::connect(remote).await {
                Ok(opened) => Ok((opened, format!("is connected to {remote}"))),
                Err(error) => Err(format!("can't connect to {remote}: {}", net::explain(&error))),
            },
        };
        match opened {
            Ok((connection, news)) => {
                context.retry.connected(news);
                context.report(true).await;
                return connection;
            }
            Err(failure) => context.retry.failed(failure).await,
        }
    }
}

pub(super) async fn lose(connection: Connection, endpoint: &Endpoint, error: &io::Error, context: &mut SourceContext) {
    // An adapter that comes back gets its old name only if no one holds that open.
    drop(connection);
    context.report(false).await;
    context.retry.failed(format!("lost {}: {}", name(endpoint), net::explain(error))).await;
}

fn open_port(port: &Port) -> Result<Connection, String> {
    let Port { ref path, baud, data_bits, parity, stop_bits, flow_control } = *port;
    let settings = tokio_serial::new(path, baud)
        .data_bits(data_bits)
        .parity(parity)
        .stop_bits(stop_bits)
        .flow_control(flow_control);
    let error = match settings.open_native_async() {
        Ok(opened) => return Ok(Box::new(opened)),
        Err(error) => error,
    };
    let why = match (error.kind, std::fs::metadata(path)) {
        (_, Err(missing)) if missing.kind() == ErrorKind::NotFound => {
            "there is no such port. Plug the device in, or look for its name with `ls /dev/serial/by-id/`".into()
        }
        (tokio_serial::ErrorKind::Io(ErrorKind::PermissionDenied), file) => format!(
            "this user is not allowed to. Add it to the port's group{}, which is usually `dialout`, and start tidegate again",
            file.map(|file| format!(" {}", file.gid())).unwrap_or_default()
        ),
        // The library reports a busy port as one that is not there.
        (tokio_serial::ErrorKind::NoDevice, Ok(_)) => format!(
            "the port is busy. `sudo fuser -v {path}` shows who has it; ModemManager, gpsd and a serial console are the usual ones"
        ),
        _ => error.to_string(),
    };
    Err(format!("can't open {path}: {why}"))
}

/// The end of the stream is an error.
pub(super) async fn read_some<'a>(reader: &mut (impl AsyncRead + Unpin), buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match reader.read(buffer).await? {
        // After a hang-up every read of a port gives this, at once and for ever.
        0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "it was unplugged, or the other side hung up")),
        length => Ok(&buffer[..length]),
    }
}

/// TLS needs a flush, and that of a serial port would block the thread.
pub(super) async fn write(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8], is_socket: bool) -> io::Result<()> {
    writer.write_all(bytes).await?;
    if is_socket { writer.flush().await } else { Ok(()) }
}
