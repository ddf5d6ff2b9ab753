//! The `serial` and `tcp` sources: bytes from a port or a socket, and a request that is written at an interval.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::Common;
use super::door::{self, Guest};
use super::line::{self, read_some};
use crate::gateway::Event;
use crate::net::{self, Connection};
use crate::plan::{Door, Line, Manner};
use crate::task::Hub;

const READ_BYTES: usize = 4096;
/// After this much quiet, the next byte starts a frame.
const QUIET: Duration = Duration::from_millis(250);

pub(super) async fn run(mut common: Common, line: Line, manner: Manner) {
    loop {
        let mut connection = line::open(&line, &mut common).await;
        let Err(error) = Stream { hub: &common.hub, manner: &manner, peer: "" }.carry(&mut connection).await;
        line::lose(connection, &line, &error, &mut common).await;
    }
}

pub(super) async fn listen(common: Common, door: Door, manner: Manner) {
    let hub = common.hub.clone();
    let serve = move |Guest { mut connection, from, has_place, .. }| {
        let (hub, manner, peer) = (hub.clone(), manner.clone(), from.to_string());
        async move {
            if !has_place {
                return Ok(());
            }
            let Err(error) = Stream { hub: &hub, manner: &manner, peer: &peer }.carry(&mut connection).await;
            hub.send(Event::HangUp { source: hub.slot, peer }).await;
            if error.kind() == ErrorKind::InvalidData { Err(net::explain(&error)) } else { Ok(()) }
        }
    };
    door::run(common, &door, door.checks_certificates(), serve).await;
}

struct Stream<'a> {
    hub: &'a Hub,
    manner: &'a Manner,
    peer: &'a str,
}

impl Stream<'_> {
    async fn carry(&self, connection: &mut Connection) -> io::Result<Infallible> {
        let is_socket = connection.socket().is_some();
        let (mut reader, mut writer) = tokio::io::split(connection);
        let requests = async {
            // What has come is still to be read, and the reader finds the end for itself.
            _ = self.request(&mut writer, is_socket).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            ended = self.read(&mut reader, is_socket) => ended,
            never = requests => never,
        }
    }

    async fn request(&self, writer: &mut (impl AsyncWrite + Unpin), is_socket: bool) -> io::Result<()> {
        let Some((request, every)) = &self.manner.request else { return Ok(()) };
        // The first answer must not be taken for a fragment.
        let mut ticks =
            interval_at(Instant::now() + QUIET * 2 * self.manner.starts_anywhere.into(), every.to_duration());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            line::write(writer, request, is_socket).await?;
        }
    }

    async fn read(&self, reader: &mut (impl AsyncRead + Unpin), is_socket: bool) -> io::Result<Infallible> {
        let mut buffer = [0; READ_BYTES];
        let mut bytes =
            if self.manner.starts_anywhere { self.skip_to_frame_start(reader, &mut buffer).await? } else { Vec::new() };
        loop {
            self.hub.send(Event::Bytes { source: self.hub.slot, peer: self.peer.into(), bytes }).await;
            // TCP can make the sender wait, and a serial port can't.
            if is_socket {
                self.hub.intake_is_open().await;
            }
            let read = read_some(reader, &mut buffer);
            bytes = match self.manner.reopen_after {
                Some(quiet) => timeout(quiet.to_duration(), read)
                    .await
                    .map_err(|_| io::Error::other(format!("nothing came for {quiet}")))?,
                None => read.await,
            }?
            .to_vec();
        }
    }

    /// Reports what it skips, and returns what it read beyond that.
    async fn skip_to_frame_start(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
        buffer: &mut [u8],
    ) -> io::Result<Vec<u8>> {
        let mut fragment = Vec::new();
        loop {
            let read = timeout(QUIET, read_some(reader, buffer)).await.ok().transpose()?;
            let end = read.map_or(Some(0), |bytes| self.manner.framing.find_end(bytes));
            let bytes = read.unwrap_or_default();
            let (skipped, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            fragment.extend_from_slice(skipped);
            // At a wrong baud rate, no line may ever end.
            if end.is_some() || fragment.len() >= READ_BYTES {
                let payload = std::mem::take(&mut fragment);
                if !payload.trim_ascii().is_empty() {
                    let reason = "it came after the opening and before any line end, so it may be a fragment".into();
                    self.hub.send(Event::Refused { source: self.hub.slot, topic: None, payload, reason }).await;
                }
            }
            if end.is_some() {
                return Ok(rest.to_vec());
            }
        }
    }
}
