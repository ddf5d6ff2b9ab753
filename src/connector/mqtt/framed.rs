//! One connection, with a buffer each way.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frame_decoder::FrameDecoder;
use super::{Incoming, MqttError, Outgoing, Version};
use crate::net::Connection;

/// A connection buffers this much without asking.
pub(crate) const SMALL_PACKET: usize = 8 << 10;
/// A peer that leaves this much of its answers unread gets no more of its packets read.
const UNREAD_ANSWERS: usize = 64 << 10;

pub(crate) struct Framed {
    stream: Connection,
    decoder: FrameDecoder,
    unsent: BytesMut,
    /// It grows while reads fill it, so that a quiet device costs little memory and a busy broker few system calls.
    read_size: usize,
    /// Whether the buffer has been grown for a large packet.
    is_stretched: bool,
    /// A server stops reading when its answers pile up. A client must not, or both would wait.
    is_server: bool,
}

impl Framed {
    pub fn new(stream: Connection, version: Version, largest_payload: usize, is_server: bool) -> Framed {
        let decoder = FrameDecoder::new(version, largest_payload);
        Framed { stream, decoder, unsent: BytesMut::new(), read_size: 512, is_stretched: false, is_server }
    }

    pub fn version(&self) -> Version {
        self.decoder.version
    }

    pub fn set_version(&mut self, version: Version) {
        self.decoder.version = version;
    }

    /// The next packet that has come whole.
    pub fn next(&mut self) -> Result<Option<Incoming>, MqttError> {
        self.decoder.next()
    }

    /// How many bytes have to be buffered for the packet that has begun to come.
    pub fn awaited(&self) -> usize {
        self.decoder.awaited()
    }

    pub fn queue(&mut self, packet: Outgoing) -> Result<(), MqttError> {
        packet.write(self.version(), &mut self.unsent)
    }

    /// Writes what is queued until something has been read. It may be cancelled at any point.
    pub async fn exchange(&mut self) -> Result<(), MqttError> {
        self.make_room();
        std::future::poll_fn(|task| {
            if let Poll::Ready(written) = self.poll_write(task) {
                written?;
            }
            if self.is_server && self.unsent.len() >= UNREAD_ANSWERS {
                return Poll::Pending;
            }
            let room = self.decoder.bytes.capacity() - self.decoder.bytes.len();
            let read = ready!(pin!(self.stream.read_buf(&mut self.decoder.bytes)).poll(task))?;
            if read >= room {
                self.read_size = (self.read_size * 2).min(if self.is_server { SMALL_PACKET } else { 8 * SMALL_PACKET });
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
            // Having written, Linux delays its TCP acks by 40 ms. A peer with Nagle's algorithm on, as Mosquitto is by
            // default, would wait that out for every window of messages.
            self.stream.socket().map_or(Ok(()), |socket| socket.set_quickack(true))?;
        }
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn make_room(&mut self) {
        let (awaited, bytes) = (self.decoder.awaited(), &mut self.decoder.bytes);
        if std::mem::replace(&mut self.is_stretched, awaited > SMALL_PACKET) && !self.is_stretched {
            *bytes = BytesMut::from(&bytes[..]);
        }
        let missing = awaited.saturating_sub(bytes.len());
        if bytes.capacity() - bytes.len() < missing.max(self.read_size / 4) {
            bytes.reserve(missing.max(self.read_size));
        }
    }

    /// Gives what is queued a moment to go out.
    pub async fn close(mut self) {
        let goodbye = async {
            self.stream.write_all_buf(&mut self.unsent).await?;
            self.stream.shutdown().await
        };
        _ = tokio::time::timeout(Duration::from_secs(1), goodbye).await;
    }
}
