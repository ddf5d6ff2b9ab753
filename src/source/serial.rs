//! The `serial` source: a port that is opened again whenever it goes away.

use std::io;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_serial::{SerialPortBuilderExt, SerialStream};

use super::Common;
use crate::gateway::Event;

const READ_BYTES: usize = 4096;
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
    let (source, mut buffer) = (common.index, [0; READ_BYTES]);
    let mut bytes = skip_to_line_start(port, &mut buffer, common).await?;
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

/// The port may have been opened in mid-line. Reports what it skips, and returns what it read beyond that.
async fn skip_to_line_start(port: &mut SerialStream, buffer: &mut [u8], common: &Common) -> io::Result<Vec<u8>> {
    let mut fragment = Vec::new();
    loop {
        let read = timeout(QUIET, read_some(port, buffer)).await.ok().transpose()?;
        let end = read.map_or(Some(0), |bytes| memchr::memchr2(b'\n', b'\r', bytes));
        let bytes = read.unwrap_or_default();
        let (skipped, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
        fragment.extend_from_slice(skipped);
        // At a wrong baud rate, no line may ever end.
        if end.is_some() || fragment.len() >= READ_BYTES {
            let bytes = std::mem::take(&mut fragment);
            if !bytes.trim_ascii().is_empty() {
                common.hub.send(Event::Fragment { source: common.index, bytes }).await;
            }
        }
        if end.is_some() {
            return Ok(rest.to_vec());
        }
    }
}
