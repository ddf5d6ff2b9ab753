//! One connection, with a buffer each way.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frame_decoder::FrameDecoder;
use super::{Incoming, MqttError, Outgoing, Version};
use crate::net::Connection;

/// A connection may buffer a packet of this size without a share of the listener's buffer.
pub(crate) const SMALL_PACKET: usize = 8 << 10;
/// A server stops reading from a peer that leaves this many bytes of replies unread.
const MAX_UNSENT_BYTES: usize = 64 << 10;

pub(crate) struct Framed {
    stream: Connection,
    decoder: FrameDecoder,
    unsent: BytesMut,
    /// Grows while reads fill the buffer, so that a quiet device costs little memory and a busy broker few system
    /// calls.
    read_size: usize,
    /// Whether the buffer has been grown for a large packet.
    has_large_buffer: bool,
    /// A server stops reading when its replies pile up. A client must keep reading, or both sides would wait.
    is_server: bool,
}

impl Framed {
    pub fn new(stream: Connection, version: Version, max_payload: usize, is_server: bool) -> Framed {
        let decoder = FrameDecoder::new(version, max_payload);
        Framed { stream, decoder, unsent: BytesMut::new(), read_size: 512, has_large_buffer: false, is_server }
    }

    pub fn version(&self) -> Version {
        self.decoder.version
    }

    pub fn set_version(&mut self, version: Version) {
        self.decoder.version = version;
    }

    /// The next packet that has arrived in full.
    pub fn next(&mut self) -> Result<Option<Incoming>, MqttError> {
        self.decoder.next()
    }

    /// How many bytes must be buffered for the packet that has partly arrived.
    pub fn needed_bytes(&self) -> usize {
        self.decoder.needed_bytes()
    }

    pub fn queue(&mut self, packet: Outgoing) -> Result<(), MqttError> {
        packet.write(self.version(), &mut self.unsent)
    }

    /// Writes the queued packets until some bytes have been read. This is cancel-safe.
    pub async fn exchange(&mut self) -> Result<(), MqttError> {
        self.resize_read_buffer();
        std::future::poll_fn(|task| {
            if let Poll::Ready(written) = self.poll_write(task) {
                written?;
            }
            if self.is_server && self.unsent.len() >= MAX_UNSENT_BYTES {
                return Poll::Pending;
            }
            let spare_capacity = self.decoder.bytes.capacity() - self.decoder.bytes.len();
            let read = ready!(pin!(self.stream.read_buf(&mut self.decoder.bytes)).poll(task))?;
            if read >= spare_capacity {
                let max_read_size = if self.is_server { SMALL_PACKET } else { 8 * SMALL_PACKET };
                self.read_size = (self.read_size * 2).min(max_read_size);
            }
            Poll::Ready(if read == 0 { Err(MqttError::Closed) } else { Ok(()) })
        })
        .await
    }

    fn poll_write(&mut self, task: &mut Context) -> Poll<std::io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(task, &self.unsent))? {
                0 => return Poll::Ready(Err(std::io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
            // After a write, Linux delays its TCP acks by 40 ms. A peer that uses Nagle's algorithm, as Mosquitto does
            // by default, would wait that long for every window of messages.
            if let Some(socket) = self.stream.socket() {
                socket.set_quickack(true)?;
            }
        }
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn resize_read_buffer(&mut self) {
        let needed_bytes = self.decoder.needed_bytes();
        let bytes = &mut self.decoder.bytes;
        let needs_large_buffer = needed_bytes > SMALL_PACKET;
        if self.has_large_buffer && !needs_large_buffer {
            // Copying the remaining bytes releases the large buffer.
            *bytes = BytesMut::from(&bytes[..]);
        }
        self.has_large_buffer = needs_large_buffer;
        let missing = needed_bytes.saturating_sub(bytes.len());
        if bytes.capacity() - bytes.len() < missing.max(self.read_size / 4) {
            bytes.reserve(missing.max(self.read_size));
        }
    }

    /// Closes the connection, allowing a second for the queued packets to be written.
    pub async fn close(mut self) {
        let shutdown = async {
            self.stream.write_all_buf(&mut self.unsent).await?;
            self.stream.shutdown().await
        };
        _ = tokio::time::timeout(Duration::from_secs(1), shutdown).await;
    }
}
