//! The `serial` and `tcp` sources: bytes from a port or a socket, and a request that is written at an interval.

mod settings;

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::SourceContext;
use super::accept::{self, Accepted};
use super::endpoint::{self, Endpoint, read_some};
use crate::connector::task::EventSender;
use crate::decode::Framing;
use crate::gateway::Event;
use crate::net::{self, Connection, ListenConfig};

pub(super) use settings::{StreamKeys, StreamOptions};

const READ_BYTES: usize = 4096;
const MAX_BYTES_WITHOUT_PAUSE: usize = 64 << 10;
/// After this much silence, the next byte starts a frame.
const FRAME_GAP: Duration = Duration::from_millis(250);

pub(super) async fn run(mut context: SourceContext, endpoint: Endpoint, options: StreamOptions, framing: Framing) {
    loop {
        let mut connection = endpoint::open(&endpoint, &mut context).await;
        let Err(error) = Stream { events: &context.events, options: &options, framing: &framing, peer: "" }
            .run(&mut connection)
            .await;
        endpoint::handle_loss(connection, &endpoint, &error, &mut context).await;
    }
}

pub(super) async fn listen(context: SourceContext, listen: ListenConfig, options: StreamOptions, framing: Framing) {
    let events = context.events.clone();
    let serve = move |Accepted { mut connection, from, is_within_limit, .. }| {
        let events = events.clone();
        let options = options.clone();
        let framing = framing.clone();
        let peer = from.to_string();
        async move {
            if !is_within_limit {
                return Ok(());
            }
            let Err(error) = Stream { events: &events, options: &options, framing: &framing, peer: &peer }
                .run(&mut connection)
                .await;
            events.send(Event::HangUp { source: events.slot, peer }).await;
            if error.kind() == ErrorKind::InvalidData { Err(net::explain(&error)) } else { Ok(()) }
        }
    };
    accept::run(context, &listen, listen.checks_certificates(), serve).await;
}

struct Stream<'a> {
    events: &'a EventSender,
    options: &'a StreamOptions,
    framing: &'a Framing,
    peer: &'a str,
}

impl Stream<'_> {
    async fn run(&self, connection: &mut Connection) -> io::Result<Infallible> {
        let is_socket = connection.socket().is_some();
        let (mut reader, mut writer) = tokio::io::split(connection);
        let requests = async {
            // A write error is ignored: received bytes must still be read, and the reader sees the end of the stream
            // itself.
            _ = self.send_requests(&mut writer, is_socket).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            ended = self.read(&mut reader, is_socket) => ended,
            never = requests => never,
        }
    }

    fn gap(&self) -> Duration {
        if let Framing::Pause(pause) = self.framing { pause.to_duration() } else { FRAME_GAP }
    }

    async fn send_requests(&self, writer: &mut (impl AsyncWrite + Unpin), is_socket: bool) -> io::Result<()> {
        let Some((request, every)) = &self.options.request else { return Ok(()) };
        // The first request waits for a frame gap, so that its response isn't mistaken for a fragment.
        let delay = if self.options.starts_mid_frame { self.gap() * 2 } else { Duration::ZERO };
        let mut ticks = interval_at(Instant::now() + delay, every.to_duration());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            endpoint::write(writer, request, is_socket).await?;
        }
    }

    async fn read(&self, reader: &mut (impl AsyncRead + Unpin), is_socket: bool) -> io::Result<Infallible> {
        let mut buffer = [0; READ_BYTES];
        // Frames of the other kinds are recognised by their start or their checksum.
        let must_skip = self.framing.last_bytes().is_some() || matches!(self.framing, Framing::Pause(_));
        let mut bytes = if self.options.starts_mid_frame && must_skip {
            self.skip_to_frame_start(reader, &mut buffer).await?
        } else {
            Vec::new()
        };
        loop {
            self.events.send(Event::Bytes { source: self.events.slot, peer: self.peer.into(), bytes }).await;
            // Only TCP has back-pressure, so a serial port is read even while intake is paused.
            if is_socket {
                self.events.intake_is_open().await;
            }
            let read = read_some(reader, &mut buffer);
            let received = match self.options.reopen_after {
                Some(quiet) => timeout(quiet.to_duration(), read)
                    .await
                    .map_err(|_| io::Error::other(format!("nothing came for {quiet}")))?,
                None => read.await,
            };
            bytes = received?.to_vec();
            if let Framing::Pause(pause) = self.framing {
                bytes = self.read_to_pause(bytes, pause.to_duration(), reader, &mut buffer).await;
            }
        }
    }

    /// Adds to `frame` what comes before the next pause. A frame that never pauses is refused, and none is returned.
    async fn read_to_pause(
        &self,
        mut frame: Vec<u8>,
        pause: Duration,
        reader: &mut (impl AsyncRead + Unpin),
        buffer: &mut [u8],
    ) -> Vec<u8> {
        let mut is_whole = true;
        // The end of the stream ends the frame too, and the next read sees it again.
        while let Ok(Ok(more)) = timeout(pause, read_some(reader, buffer)).await {
            frame.extend_from_slice(more);
            if frame.len() > MAX_BYTES_WITHOUT_PAUSE {
                is_whole = false;
                self.refuse(std::mem::take(&mut frame), "64 KiB came without the pause that ends a frame").await;
            }
        }
        if is_whole { frame } else { Vec::new() }
    }

    async fn refuse(&self, payload: Vec<u8>, reason: &str) {
        self.events
            .send(Event::Refused { source: self.events.slot, topic: None, payload, reason: reason.into() })
            .await;
    }

    /// Skips to the first frame boundary, and reports the skipped bytes as refused. Returns the bytes read from there
    /// on.
    async fn skip_to_frame_start(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
        buffer: &mut [u8],
    ) -> io::Result<Vec<u8>> {
        let mut fragment = Vec::new();
        loop {
            let (bytes, end) = match timeout(self.gap(), read_some(reader, buffer)).await {
                Ok(read) => {
                    let bytes = read?;
                    (bytes, self.framing.find_end(bytes))
                }
                // Silence ends the fragment too.
                Err(_) => (&[][..], Some(0)),
            };
            let (skipped, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            fragment.extend_from_slice(skipped);
            // At a wrong baud rate a line may never end, so the fragment's size is limited.
            if end.is_some() || fragment.len() >= READ_BYTES {
                let payload = std::mem::take(&mut fragment);
                if !payload.trim_ascii().is_empty() {
                    self.refuse(payload, "it came after the opening and before any line end, so it may be a fragment")
                        .await;
                }
            }
            if end.is_some() {
                return Ok(rest.get(1..).unwrap_or_default().to_vec());
            }
        }
    }
}
