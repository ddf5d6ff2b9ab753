//! Opens a serial port or a TCP connection, and reopens it whenever it is lost.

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

/// Opens the endpoint, retrying until that succeeds.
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
            Ok((connection, log_message)) => {
                context.retry.connected(log_message);
                context.report(true).await;
                return connection;
            }
            Err(failure) => context.retry.failed(failure).await,
        }
    }
}

/// Closes a failed connection, reports the source as down, and waits until the next attempt is due.
pub(super) async fn handle_loss(
    connection: Connection,
    endpoint: &Endpoint,
    error: &io::Error,
    context: &mut SourceContext,
) {
    // A USB adapter that is plugged in again gets its old device name only if no one holds that device open.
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
        // The serial library reports a busy port as a missing device.
        (tokio_serial::ErrorKind::NoDevice, Ok(_)) => format!(
            "the port is busy. `sudo fuser -v {path}` shows who has it; ModemManager, gpsd and a serial console are the usual ones"
        ),
        _ => error.to_string(),
    };
    Err(format!("can't open {path}: {why}"))
}

/// Reads at least one byte. The end of the stream is an error.
pub(super) async fn read_some<'a>(reader: &mut (impl AsyncRead + Unpin), buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match reader.read(buffer).await? {
        // After a hang-up, every read of a serial port returns 0 at once.
        0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "it was unplugged, or the other side hung up")),
        length => Ok(&buffer[..length]),
    }
}

/// Writes `bytes`, and flushes only a socket. TLS needs the flush, and flushing a serial port would block the thread.
pub(super) async fn write(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8], is_socket: bool) -> io::Result<()> {
    writer.write_all(bytes).await?;
    if is_socket { writer.flush().await } else { Ok(()) }
}
