//! Sends one request and reads its response, framed as Modbus RTU or Modbus TCP.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Modbus;
use super::request::Read;
use crate::connector::source::endpoint::{self, Endpoint, read_some};
use crate::model::checksum::Checksum;
use crate::net::Connection;

const EXCEPTION: u8 = 0x80;
/// An RTU frame has this many bytes besides its data, and an exception has no data.
const MIN_FRAME_BYTES: usize = 5;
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
    last_heard: Option<Instant>,
    /// The RTU bytes that were neither a response that was waited for nor an echo.
    stray_bytes: usize,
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
        Bus { connection, settings, transaction: 0, received: Vec::new(), last_heard: None, stray_bytes: 0 }
    }

    pub fn silent_for(&self) -> Duration {
        self.last_heard.map_or(Duration::MAX, |heard| heard.elapsed())
    }

    /// Whether a frame's worth of unexpected bytes has come since the last call.
    pub fn take_stray(&mut self) -> bool {
        std::mem::take(&mut self.stray_bytes) >= MIN_FRAME_BYTES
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
            self.stray_bytes = self.stray_bytes.saturating_add(discarded?.len());
            self.last_heard = Some(Instant::now());
        }
        self.received.clear();
        Ok(())
    }

    /// Sends a request once `pause` has passed since the last response.
    pub async fn request(&mut self, unit: u8, read: Read, pause: Duration) -> io::Result<Response> {
        if let Some(rest) = pause.checked_sub(self.silent_for()) {
            sleep(rest).await;
        }
        let mut frame = [&[unit][..], &read.encode()].concat();
        if self.settings.is_rtu {
            self.await_quiet(self.transmission_time(4).max(MIN_FRAME_GAP)).await?;
            frame.extend(crc(&frame).to_le_bytes());
        } else {
            self.transaction = self.transaction.wrapping_add(1);
            frame = [&self.transaction.to_be_bytes()[..], &[0, 0, 0, frame.len() as u8], &frame].concat();
        }
        let deadline = Instant::now()
            + self.settings.timeout.to_duration()
            + self.transmission_time(frame.len() + read.bytes() + MIN_FRAME_BYTES);
        let is_socket = self.connection.socket().is_some();
        timeout_at(deadline, endpoint::write(self.connection, &frame, is_socket))
            .await
            .map_err(|_| io::Error::other("it takes no more bytes"))??;
        let mut buffer = [0; MAX_FRAME_BYTES];
        let (mut response, mut heard_bytes) = (None, 0);
        while response.is_none()
            && Instant::now() < deadline
            && let Ok(bytes) = timeout_at(deadline, read_some(self.connection, &mut buffer)).await
        {
            let bytes = bytes?;
            heard_bytes += bytes.len();
            self.last_heard = Some(Instant::now());
            self.received.extend_from_slice(bytes);
            response = if self.settings.is_rtu { self.find_rtu(&frame, read) } else { self.find_tcp(&frame, read)? };
        }
        let response = response.unwrap_or(Response::None);
        if self.settings.is_rtu {
            let has_echo = self.received.windows(frame.len()).any(|window| window == frame);
            let expected_bytes = match &response {
                Response::Data(data) => data.len() + MIN_FRAME_BYTES,
                Response::Exception(_) => MIN_FRAME_BYTES,
                Response::None => 0,
            };
            let stray_bytes = heard_bytes.saturating_sub(expected_bytes + if has_echo { frame.len() } else { 0 });
            self.stray_bytes = self.stray_bytes.saturating_add(stray_bytes);
        }
        Ok(response)
    }

    /// Searches the received bytes for the response, which may follow an echo of the request, noise, or another unit's
    /// late response.
    fn find_rtu(&mut self, request: &[u8], read: Read) -> Option<Response> {
        let frames = [read.bytes(), 0].into_iter().flat_map(|data| self.received.windows(data + MIN_FRAME_BYTES));
        // At some addresses an echo, with a byte less or with zeros after it, is also a response with a valid checksum.
        let is_echo = |frame: &[u8]| frame.starts_with(request) || request.starts_with(frame);
        let found = frames.filter(|frame| frame.first() == request.first() && !is_echo(frame)).find_map(|frame| {
            let (checked, checksum) = frame.split_last_chunk()?;
            parse_response(&checked[1..], read).filter(|_| crc(checked) == u16::from_le_bytes(*checksum))
        });
        self.received.drain(..self.received.len().saturating_sub(2 * MAX_FRAME_BYTES));
        found
    }

    /// Consumes frames until the response is found. A late response has an earlier transaction id, and is skipped.
    fn find_tcp(&mut self, request: &[u8], read: Read) -> io::Result<Option<Response>> {
        while let Some(&[id_high, id_low, protocol_high, protocol_low, length_high, length]) =
            self.received.first_chunk()
        {
            if [protocol_high, protocol_low, length_high] != [0; 3] || length < 2 {
                return Err(io::Error::other(
                    "the answer is not Modbus TCP; for a converter that passes bytes on, set rtu = true",
                ));
            }
            let Some(frame) = self.received.get(..6 + usize::from(length)) else { break };
            let is_reply = u16::from_be_bytes([id_high, id_low]) == self.transaction && frame != request;
            let response = parse_response(&frame[7..], read).filter(|_| is_reply);
            self.received.drain(..6 + usize::from(length));
            if response.is_some() {
                return Ok(response);
            }
        }
        Ok(None)
    }
}

fn crc(bytes: &[u8]) -> u16 {
    Checksum::Crc16Modbus.of(bytes) as u16
}
