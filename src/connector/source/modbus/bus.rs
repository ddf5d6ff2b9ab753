//! Sends one request and reads its response, framed as Modbus RTU or Modbus TCP.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::Modbus;
use super::request::Read;
use crate::connector::source::endpoint::{self, Endpoint, read_some};
use crate::net::Connection;

const CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_MODBUS);
const EXCEPTION: u8 = 0x80;
const MAX_FRAME_BYTES: usize = 260;
/// USB adapters deliver bytes in bursts, so a shorter pause wouldn't show that a frame has ended.
const MIN_FRAME_GAP: Duration = Duration::from_millis(5);

pub(super) enum Response {
    Data(Vec<u8>),
    Exception(u8),
    None,
}

pub(super) struct Bus<'a> {
    connection: &'a mut Connection,
    settings: &'a Modbus,
    transaction: u16,
    received: Vec<u8>,
}

/// Parses an unframed body. Returns `None` unless the body is a response to `read`.
fn parse_response(body: &[u8], read: Read) -> Option<Response> {
    match body {
        [function, length, data @ ..]
            if *function == read.table as u8 && data.len() == read.bytes() && usize::from(*length) == read.bytes() =>
        {
            Some(Response::Data(data.into()))
        }
        &[function, code] if function == read.table as u8 | EXCEPTION => Some(Response::Exception(code)),
        _ => None,
    }
}

impl<'a> Bus<'a> {
    pub fn new(connection: &'a mut Connection, settings: &'a Modbus) -> Bus<'a> {
        Bus { connection, settings, transaction: 0, received: Vec::new() }
    }

    /// How long `bytes` bytes take on a serial line, at 11 bits each.
    fn transmission_time(&self, bytes: usize) -> Duration {
        let Endpoint::Serial(port) = &self.settings.endpoint else { return Duration::ZERO };
        Duration::from_secs(11 * bytes as u64) / port.baud
    }

    /// Discards incoming bytes until the bus has been silent for `quiet`. On a bus that is never silent, the wait ends
    /// after a timeout without an error.
    pub async fn await_quiet(&mut self, quiet: Duration) -> io::Result<()> {
        let mut buffer = [0; MAX_FRAME_BYTES];
        let deadline = Instant::now() + quiet + self.settings.timeout.to_duration();
        while Instant::now() < deadline {
            let Ok(discarded) = timeout(quiet, read_some(self.connection, &mut buffer)).await else { break };
            discarded?;
        }
        self.received.clear();
        Ok(())
    }

    pub async fn request(&mut self, unit: u8, read: Read) -> io::Result<Response> {
        let mut frame = [&[unit][..], &read.encode()].concat();
        if self.settings.is_rtu {
            self.await_quiet(self.transmission_time(4).max(MIN_FRAME_GAP)).await?;
            frame.extend(CRC.checksum(&frame).to_le_bytes());
        } else {
            self.transaction = self.transaction.wrapping_add(1);
            frame = [&self.transaction.to_be_bytes()[..], &[0, 0, 0, frame.len() as u8], &frame].concat();
        }
        let deadline = Instant::now()
            + self.settings.timeout.to_duration()
            + self.transmission_time(frame.len() + read.bytes() + 5);
        let is_socket = self.connection.socket().is_some();
        timeout_at(deadline, endpoint::write(self.connection, &frame, is_socket))
            .await
            .map_err(|_| io::Error::other("it takes no more bytes"))??;
        let mut buffer = [0; MAX_FRAME_BYTES];
        while let Ok(bytes) = timeout_at(deadline, read_some(self.connection, &mut buffer)).await {
            self.received.extend_from_slice(bytes?);
            let response = if self.settings.is_rtu { self.find_rtu(unit, read) } else { self.find_tcp(read)? };
            if let Some(response) = response {
                return Ok(response);
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(Response::None)
    }

    /// Searches the received bytes for the response, which may follow an echo of the request, noise, or another unit's
    /// late response.
    fn find_rtu(&mut self, unit: u8, read: Read) -> Option<Response> {
        // A data frame has five bytes besides its data, and an exception frame has five in all.
        let frames = [read.bytes() + 5, 5].into_iter().flat_map(|length| self.received.windows(length));
        let found = frames.filter(|frame| frame[0] == unit).find_map(|frame| {
            let (checked, checksum) = frame.split_last_chunk()?;
            parse_response(&checked[1..], read).filter(|_| CRC.checksum(checked) == u16::from_le_bytes(*checksum))
        });
        self.received.drain(..self.received.len().saturating_sub(MAX_FRAME_BYTES));
        found
    }

    /// Consumes frames until the response is found. A late response has an earlier transaction id, and is skipped.
    fn find_tcp(&mut self, read: Read) -> io::Result<Option<Response>> {
        while let Some(&[id_high, id_low, protocol_high, protocol_low, length_high, length]) =
            self.received.first_chunk()
        {
            if [protocol_high, protocol_low, length_high] != [0; 3] || length < 2 {
                return Err(io::Error::other(
                    "the answer is not Modbus TCP; for a converter that passes bytes on, set rtu = true",
                ));
            }
            let Some(frame) = self.received.get(..6 + usize::from(length)) else { break };
            let response =
                parse_response(&frame[7..], read).filter(|_| u16::from_be_bytes([id_high, id_low]) == self.transaction);
            self.received.drain(..6 + usize::from(length));
            if response.is_some() {
                return Ok(response);
            }
        }
        Ok(None)
    }
}
