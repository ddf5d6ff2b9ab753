//! The `modbus` source: polls each unit in turn, and hands the gateway the values of each.
//!
//! An RTU response doesn't say which request it answers. So a unit that has missed a request is first sent a *probe*: a
//! read whose response differs in length from any real response. A unit answers in order, so once the probe is
//! answered, no late response is left.

mod bus;
mod register;
mod request;
mod settings;

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use bus::{Bus, Response};
use register::Register;
use request::Read;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::SourceContext;
use super::endpoint::{self, Endpoint};
use crate::gateway::Event;
use crate::model::value::Value;
use crate::util::throttle::{Throttle, throttled};

pub(super) use settings::Modbus;

const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Probes rotate through this many lengths, so that the response to an old probe isn't mistaken for a new probe's.
const PROBE_LENGTHS: usize = 8;
/// The exception codes that a Modbus gateway sends when it can't reach a unit on its serial bus.
const UNREACHABLE: [u8; 2] = [0x0A, 0x0B];

struct Unit<'a> {
    number: u8,
    registers: &'a [Register],
    reads: Vec<Read>,
    /// How many polls in a row the unit has not answered.
    misses: u32,
    /// The unit isn't polled before this time, since waiting for a silent unit holds up the bus.
    next_poll: Instant,
    /// Whether the unit may still answer a request that has timed out.
    needs_probe: bool,
    /// How many probes the unit may still answer, up to [`PROBE_LENGTHS`].
    unanswered_probes: usize,
    /// Which of the probe lengths to use next.
    probe_index: usize,
    log_throttle: Throttle,
}

pub(super) async fn run(mut context: SourceContext, settings: Modbus) {
    let mut units = Vec::new();
    for (number, registers) in &settings.units {
        units.push(Unit {
            number: *number,
            registers,
            reads: request::cover(registers),
            misses: 0,
            next_poll: Instant::now(),
            needs_probe: false,
            unanswered_probes: 0,
            probe_index: 0,
            log_throttle: Throttle::default(),
        });
    }
    loop {
        let mut connection = endpoint::open(&settings.endpoint, &mut context).await;
        // A response to a request from before the connection was opened may still arrive.
        for unit in &mut units {
            unit.needs_probe = settings.is_rtu;
        }
        let Err(error) = poll(&mut Bus::new(&mut connection, &settings), &mut units, &settings, &context).await;
        endpoint::handle_loss(connection, &settings.endpoint, &error, &mut context).await;
    }
}

async fn poll(
    bus: &mut Bus<'_>,
    units: &mut [Unit<'_>],
    settings: &Modbus,
    context: &SourceContext,
) -> io::Result<Infallible> {
    let mut ticks = interval(settings.every.to_duration());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        // A round polls the responsive units first, and then at most one silent unit: the one that is due soonest.
        units.sort_unstable_by_key(|unit| (unit.misses > 0, (unit.misses > 0).then_some(unit.next_poll), unit.number));
        let responsive_count = units.partition_point(|unit| unit.misses == 0);
        for unit in units.iter_mut().take(responsive_count + 1) {
            if unit.next_poll <= Instant::now() {
                unit.poll(bus, settings, context).await?;
            }
        }
        if matches!(settings.endpoint, Endpoint::Tcp(_)) && units.iter().all(|unit| unit.misses >= 3) {
            for unit in units.iter_mut() {
                unit.misses = 1;
            }
            return Err(io::Error::other("no unit answers"));
        }
    }
}

fn meaning(code: u8) -> &'static str {
    match code {
        1 => "it has no such table; check `table`",
        2 => "it has no such address; addresses count from 0",
        3 => "it doesn't take this length",
        4 => "it has failed",
        5 | 6 => "it is busy",
        _ => "unknown",
    }
}

impl Unit<'_> {
    async fn poll(&mut self, bus: &mut Bus<'_>, settings: &Modbus, context: &SourceContext) -> io::Result<()> {
        if self.needs_probe && !self.probe(bus, settings).await? {
            self.record_outcome(false, settings, context);
            return Ok(());
        }
        let source = context.events.slot;
        let topic = self.number.to_string();
        let mut values = Vec::new();
        let mut has_answered = true;
        for &read in &self.reads {
            match bus.request(self.number, read).await? {
                Response::Data(data) => {
                    self.unanswered_probes = 0;
                    for register in self.registers {
                        if let Some(raw) = read.value(register, &data) {
                            values.push((register.name.clone(), calibrated(register, raw, settings)));
                        }
                    }
                }
                // The exception may answer an old probe, with this read's response still to come.
                Response::Exception(_) if self.unanswered_probes > 0 => {
                    self.unanswered_probes -= 1;
                    has_answered = false;
                    break;
                }
                Response::Exception(code) if !UNREACHABLE.contains(&code) => {
                    let table = format!("{:?}", read.table).to_lowercase();
                    let last = u32::from(read.start) + u32::from(read.count) - 1;
                    let reason = format!(
                        "unit {topic} refused to read {table} {} to {last}: exception {code}, {}",
                        read.start,
                        meaning(code)
                    );
                    let event = Event::Refused { source, topic: Some(topic.clone()), payload: Vec::new(), reason };
                    context.events.send(event).await;
                }
                Response::Exception(_) | Response::None => {
                    has_answered = false;
                    break;
                }
            }
        }
        if !values.is_empty() {
            context.events.send(Event::Polled { source, topic, values }).await;
        }
        self.record_outcome(has_answered, settings, context);
        Ok(())
    }

    /// Sends a probe, and returns whether the unit answered.
    async fn probe(&mut self, bus: &mut Bus<'_>, settings: &Modbus) -> io::Result<bool> {
        let Some(probe) = request::probes(&self.reads).nth(self.probe_index) else { return Ok(true) };
        self.probe_index = (self.probe_index + 1) % PROBE_LENGTHS;
        match bus.request(self.number, probe).await? {
            Response::Data(_) => {
                self.unanswered_probes = 0;
                Ok(true)
            }
            // All exceptions look alike, so this may be an old exception with the probe's response still to come.
            Response::Exception(_) => {
                bus.await_quiet(settings.timeout.to_duration()).await?;
                Ok(true)
            }
            Response::None => {
                self.unanswered_probes = PROBE_LENGTHS.min(self.unanswered_probes + 1);
                Ok(false)
            }
        }
    }

    fn record_outcome(&mut self, has_answered: bool, settings: &Modbus, context: &SourceContext) {
        let name = &context.name;
        let number = self.number;
        match (has_answered, self.misses) {
            (true, 1..) => throttled!(self.log_throttle, info, "source `{name}`: unit {number} answers again"),
            (false, 0) => {
                let complaint = format!(
                    "unit {number} gave no answer within {}; check its address, the wiring, baud and parity",
                    settings.timeout
                );
                throttled!(self.log_throttle, warn, "source `{name}`: {complaint}");
                context.events.health.note(complaint);
            }
            _ => {}
        }
        if has_answered {
            self.misses = 0;
            self.needs_probe = false;
            return;
        }
        self.misses = self.misses.saturating_add(1);
        self.needs_probe = settings.is_rtu;
        if self.misses > 1 {
            let backoff = settings.timeout.to_duration() * (1 << self.misses.min(12));
            self.next_poll = Instant::now() + backoff.min(MAX_BACKOFF);
        }
    }
}

fn calibrated(register: &Register, raw: Option<Value>, settings: &Modbus) -> Option<Value> {
    let raw = raw?.number().filter(|raw| !settings.missing.contains(&raw.to_float()))?;
    register.calibration.apply(raw).map(Value::from)
}
