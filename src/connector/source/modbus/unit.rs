//! Polls one unit, and learns what the unit needs: a pause before each request, or shorter reads.
//!
//! An RTU response doesn't say which request it answers. So a unit that has missed a request is first sent a *probe*: a
//! read whose response differs in length from any real response. A unit answers in order, so once the probe is
//! answered, no late response is left.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::bus::{Bus, Response};
use super::request::{self, Group, Read};
use super::settings::{Modbus, Profile};
use crate::connector::source::SourceContext;
use crate::gateway::Event;
use crate::util::throttle::{Throttle, throttled};

const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Some meters miss a request that comes sooner than this after the last answer on their bus.
const SAFE_PAUSE: Duration = Duration::from_millis(100);
/// A unit may have missed a request for another reason, so it is tried without the pause again after this long.
const PAUSE_KEPT_FOR: Duration = Duration::from_secs(3600);
/// Probes rotate through this many lengths, so that the response to an old probe isn't mistaken for a new probe's.
const PROBE_LENGTHS: usize = 8;
/// The exception codes that a Modbus gateway sends when it can't reach a unit on its serial bus.
const UNREACHABLE: [u8; 2] = [0x0A, 0x0B];
/// The exception codes with which units refuse a read that is too long, or crosses the end of a block.
const MAYBE_TOO_LONG: [u8; 2] = [2, 3];

pub(super) struct Unit<'a> {
    pub number: u8,
    settings: &'a Modbus,
    profile: &'a Profile,
    groups: Vec<Group<'a>>,
    /// How many polls in a row the unit has not answered.
    pub misses: u32,
    pub next_poll: Instant,
    pauses_until: Instant,
    /// Whether the unit may still answer a request that has timed out.
    pub needs_probe: bool,
    has_answered_a_probe: bool,
    /// How many probes the unit may still answer, up to [`PROBE_LENGTHS`].
    unanswered_probes: usize,
    /// Which of the probe lengths to use next.
    probe_index: usize,
    log_throttle: Throttle,
}

fn refusal(unit: u8, read: Read, code: u8) -> String {
    let meaning = match code {
        1 => "it has no such table; check `table`",
        2 => "it has no such address; addresses count from 0",
        3 => "it doesn't take this length",
        4 => "it has failed",
        5 | 6 => "it is busy",
        _ => "unknown",
    };
    let table = format!("{:?}", read.table).to_lowercase();
    format!("unit {unit} refused to read {table} {} to {}: exception {code}, {meaning}", read.start, read.end() - 1)
}

impl<'a> Unit<'a> {
    pub fn new(profile: &'a Profile, settings: &'a Modbus) -> Unit<'a> {
        Unit {
            number: profile.unit,
            settings,
            profile,
            groups: request::cover(&profile.registers, profile.max_read),
            misses: 0,
            next_poll: Instant::now(),
            pauses_until: Instant::now(),
            needs_probe: false,
            has_answered_a_probe: false,
            unanswered_probes: 0,
            probe_index: 0,
            log_throttle: Throttle::default(),
        }
    }

    pub async fn poll(&mut self, bus: &mut Bus<'_>, context: &SourceContext) -> io::Result<()> {
        let every = self.profile.every.to_duration();
        let next_poll = self.next_poll + every;
        self.next_poll = if next_poll > Instant::now() { next_poll } else { Instant::now() + every };
        let (source, topic) = (context.events.slot, self.number.to_string());
        let mut values = Vec::new();
        let mut index = 0;
        while let Some(read) = self.groups.get(index).map(|group| group.read) {
            match self.read(bus, read).await? {
                Response::Data(data) => values.extend(self.groups[index].values(&data)),
                Response::Exception(code) => {
                    if let Some(halves) = self.groups[index].halves().filter(|_| MAYBE_TOO_LONG.contains(&code)) {
                        self.groups.splice(index..=index, halves);
                        continue;
                    }
                    let reason = refusal(self.number, read, code);
                    let event = Event::Refused { source, topic: Some(topic.clone()), payload: Vec::new(), reason };
                    context.events.send(event).await;
                }
                Response::None => break,
            }
            index += 1;
        }
        if !values.is_empty() {
            context.events.send(Event::Polled { source, topic, values }).await;
        }
        self.record_outcome(index == self.groups.len(), context);
        Ok(())
    }

    fn safe_pause(&self) -> Duration {
        self.profile.pause.to_duration().max(SAFE_PAUSE)
    }

    /// Asks once, and once more after a pause if the request may have come too soon.
    async fn read(&mut self, bus: &mut Bus<'_>, read: Read) -> io::Result<Response> {
        loop {
            if self.needs_probe && !self.catch_up(bus).await? {
                return Ok(Response::None);
            }
            self.needs_probe = false;
            let is_careful = Instant::now() < self.pauses_until;
            let pause = if is_careful { self.safe_pause() } else { self.profile.pause.to_duration() };
            let is_soon = bus.silent_for().max(pause) < SAFE_PAUSE;
            let response = bus.request(self.number, read, pause).await?;
            match response {
                // Without probes, only a quiet bus shows that this is no late response.
                _ if bus.take_stray() && !self.has_answered_a_probe => {}
                Response::Data(_) => {
                    self.unanswered_probes = 0;
                    return Ok(response);
                }
                // The exception may answer an old probe, with this read's response still to come.
                Response::Exception(_) if self.unanswered_probes > 0 => self.unanswered_probes -= 1,
                Response::Exception(code) if !UNREACHABLE.contains(&code) => return Ok(response),
                Response::Exception(_) | Response::None => {}
            }
            self.needs_probe = self.settings.is_rtu;
            if !is_soon {
                return Ok(Response::None);
            }
            self.pauses_until = Instant::now() + PAUSE_KEPT_FOR;
        }
    }

    /// Returns whether the unit is there, and has no late response left.
    async fn catch_up(&mut self, bus: &mut Bus<'_>) -> io::Result<bool> {
        bus.take_stray();
        if self.probe(bus).await? {
            return Ok(true);
        }
        let Some(first) = self.groups.first().map(|group| group.read) else { return Ok(true) };
        if bus.take_stray() || self.has_answered_a_probe {
            return Ok(false);
        }
        // Some units are silent on any read but those that they expect. Such a unit answers a real read, and nothing
        // after it, where a unit that lags still has the probes to answer.
        if !matches!(bus.request(self.number, first, self.safe_pause()).await?, Response::Data(_)) {
            return Ok(false);
        }
        bus.await_quiet(self.settings.timeout.to_duration()).await?;
        Ok(self.probe(bus).await? || !bus.take_stray())
    }

    /// Sends a probe, and returns whether the unit answered.
    async fn probe(&mut self, bus: &mut Bus<'_>) -> io::Result<bool> {
        let Some(probe) = request::probes(&self.groups).nth(self.probe_index) else { return Ok(true) };
        self.probe_index = (self.probe_index + 1) % PROBE_LENGTHS;
        match bus.request(self.number, probe, self.safe_pause()).await? {
            Response::Data(_) => (self.unanswered_probes, self.probe_index) = (0, 0),
            // All exceptions look alike, so this may be an old exception with the probe's response still to come.
            Response::Exception(_) => bus.await_quiet(self.settings.timeout.to_duration()).await?,
            Response::None => {
                self.unanswered_probes = PROBE_LENGTHS.min(self.unanswered_probes + 1);
                return Ok(false);
            }
        }
        self.has_answered_a_probe = true;
        Ok(true)
    }

    fn record_outcome(&mut self, has_answered: bool, context: &SourceContext) {
        let (name, number, timeout) = (&context.name, self.number, self.settings.timeout);
        match (has_answered, self.misses) {
            (true, 1..) => throttled!(self.log_throttle, info, "source `{name}`: unit {number} answers again"),
            (false, 0) => {
                let complaint = format!(
                    "unit {number} gave no answer within {timeout}; check its address, the wiring, baud and parity, and \
                     whether it needs a longer `pause` or a lower `max_read`"
                );
                throttled!(self.log_throttle, warn, "source `{name}`: {complaint}");
                context.events.health.note(complaint);
            }
            _ => {}
        }
        self.misses = if has_answered { 0 } else { self.misses.saturating_add(1) };
        // Waiting for a silent unit holds up the bus.
        if self.misses > 1 {
            let backoff = timeout.to_duration() * (1 << self.misses.min(12));
            self.next_poll = self.next_poll.max(Instant::now() + backoff.min(MAX_BACKOFF));
        }
    }
}
