//! One request and its answer, in the frames of Modbus RTU or Modbus TCP.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::Modbus;
use super::request::Read;
use crate::connector::source::endpoint::{self, Endpoint, read_some};
use crate::net::Connection;

const CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_MODBUS);
const EXCEPTION: u8 = 0x80;
const LONGEST_FRAME: usize = 260;
/// USB adapters deliver bytes in lumps, so a shorter pause would prove nothing.
const SHORTEST_GAP: Duration = Duration::from_millis(5);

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

/// An answer to this read, without what frames it.
fn answer_in(body: &[u8], read: Read) -> Option<Response> {
    match body {
        [function, length, data @ ..]
            if *function == read.table as u8 && [data.len(), usize::from(*length)] == [read.bytes(); 2] =>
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

    /// How long so many bytes take on the wire.
    fn duration_of(&self, bytes: usize) -> Duration {
        let Endpoint::Serial(port) = &self.settings.endpoint else { return Duration::ZERO };
        Duration::from_secs(11 * bytes as u64) / port.baud
    }

    /// Throws away what comes, until there is this much quiet. A bus that is never quiet is tried all the same.
    pub async fn await_quiet(&mut self, quiet: Duration) -> io::Result<()> {
        let (mut buffer, give_up) = ([0; LONGEST_FRAME], Instant::now() + quiet + self.settings.timeout.to_duration());
        while Instant::now() < give_up
            && timeout(quiet, read_some(self.connection, &mut buffer)).await.ok().transpose()?.is_some()
        {}
        self.received.clear();
        Ok(())
    }

    pub async fn ask(&mut self, unit: u8, read: Read) -> io::Result<Response> {
        let mut frame = [&[unit][..], &read.encode()].concat();
        if self.settings.is_rtu {
            self.await_quiet(self.duration_of(4).max(SHORTEST_GAP)).await?;
            frame.extend(CRC.checksum(&frame).to_le_bytes());
        } else {
            self.transaction = self.transaction.wrapping_add(1);
            frame = [&self.transaction.to_be_bytes()[..], &[0, 0, 0, frame.len() as u8], &frame].concat();
        }
        let deadline =
            Instant::now() + self.settings.timeout.to_duration() + self.duration_of(frame.len() + read.bytes() + 5);
        let is_socket = self.connection.socket().is_some();
        timeout_at(deadline, endpoint::write(self.connection, &frame, is_socket))
            .await
            .map_err(|_| io::Error::other("it takes no more bytes"))??;
        let mut buffer = [0; LONGEST_FRAME];
        while let Ok(bytes) = timeout_at(deadline, read_some(self.connection, &mut buffer)).await {
            self.received.extend_from_slice(bytes?);
            if let Some(answer) = if self.settings.is_rtu { self.find_rtu(unit, read) } else { self.find_tcp(read)? } {
                return Ok(answer);
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(Response::None)
    }

    /// It may come after an echo of the request, noise, or another unit's late answer.
    fn find_rtu(&mut self, unit: u8, read: Read) -> Option<Response> {
        let frames = [read.bytes() + 5, 5].into_iter().flat_map(|length| self.received.windows(length));
        let found = frames.filter(|frame| frame[0] == unit).find_map(|frame| {
            let (checked, checksum) = frame.split_last_chunk()?;
            answer_in(&checked[1..], read).filter(|_| CRC.checksum(checked) == u16::from_le_bytes(*checksum))
        });
        self.received.drain(..self.received.len().saturating_sub(LONGEST_FRAME));
        found
    }

    /// A late answer has the number of an earlier transaction.
    fn find_tcp(&mut self, read: Read) -> io::Result<Option<Response>> {
        while let Some(&[number_high, number_low, protocol_high, protocol_low, length_high, length]) =
            self.received.first_chunk()
        {
            if [protocol_high, protocol_low, length_high] != [0; 3] || length < 2 {
                return Err(io::Error::other(
                    "the answer is not Modbus TCP; for a converter that passes bytes on, set rtu = true",
                ));
            }
            let Some(frame) = self.received.get(..6 + usize::from(length)) else { break };
            let answer = answer_in(&frame[7..], read)
                .filter(|_| u16::from_be_bytes([number_high, number_low]) == self.transaction);
            self.received.drain(..6 + usize::from(length));
            if answer.is_some() {
                return Ok(answer);
            }
        }
        Ok(None)
    }
}
