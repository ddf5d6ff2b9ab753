//! The `serial` source: a port that is opened again whenever it goes away.

use std::io;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_serial::{SerialPortBuilderExt, SerialStream};

use super::Common;
use crate::gateway::Event;
use crate::limits;

/// After this much quiet, the next byte starts a line.
const QUIET: Duration = Duration::from_millis(250);

pub(super) async fn run(mut common: Common, path: String, baud: u32) {
    loop {
        let failure = match tokio_serial::new(&path, baud).open_native_async() {
            Ok(mut port) => {
                common.retry.connected(format_args!("reads {path} at {baud} baud"));
                common.report(true).await;
                let Err(error) = read(&mut port, &common).await;
                // An adapter that comes back gets its old name only if no one holds that open.
                drop(port);
                common.report(false).await;
                format!("lost {path}: {error}")
            }
            Err(error) => format!("can't open {path}: {error}"),
        };
        common.retry.failed(failure).await;
    }
}

async fn read(port: &mut SerialStream, common: &Common) -> io::Result<std::convert::Infallible> {
    let (source, mut buffer) = (common.index, [0; 4096]);
    let (fragment, rest) = skip_to_line_start(port, &mut buffer).await?;
    if !fragment.trim_ascii().is_empty() {
        common.hub.send(Event::Fragment { source, bytes: fragment }).await;
    }
    let mut bytes = rest;
    loop {
        common.hub.send(Event::Bytes { source, bytes }).await;
        bytes = read_some(port, &mut buffer).await?.to_vec();
    }
}

async fn read_some<'a>(port: &mut SerialStream, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match port.read(buffer).await? {
        // After a hang-up every read gives this, at once and for ever.
        0 => Err(io::Error::other("it was unplugged")),
        length => Ok(&buffer[..length]),
    }
}

/// The port may have been opened in mid-line. Returns the start of what was skipped, and what was read beyond it.
async fn skip_to_line_start(port: &mut SerialStream, buffer: &mut [u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut fragment = Vec::new();
    while let Ok(bytes) = timeout(QUIET, read_some(port, buffer)).await {
        let bytes = bytes?;
        let end = memchr::memchr2(b'\n', b'\r', bytes);
        fragment.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
        fragment.truncate(limits::QUOTED_BYTES);
        if let Some(end) = end {
            return Ok((fragment, bytes[end..].to_vec()));
        }
    }
    Ok((fragment, Vec::new()))
}
