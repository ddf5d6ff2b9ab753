//! The `modbus` source: polls each unit in turn, and hands the gateway the values of each.
//!
//! An RTU answer doesn't say which request it is for. So a unit that has missed one is first sent a *probe*, whose
//! answer has another length than any real one. A unit answers in order, so after that no late answer is left.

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

const LONGEST_REST: Duration = Duration::from_secs(60);
/// Probes take turns among so many lengths, so that the answer to an old one doesn't vouch for a new one.
const PROBE_LENGTHS: usize = 8;
/// What a gateway to a serial bus answers in place of a unit.
const UNREACHABLE: [u8; 2] = [0x0A, 0x0B];

struct Unit<'a> {
    number: u8,
    registers: &'a [Register],
    reads: Vec<Read>,
    /// Polls in a row that it has not answered.
    misses: u32,
    /// It is left alone until then, since waiting for it holds up the bus.
    rests_until: Instant,
    /// It may yet answer a request that has been given up.
    is_in_doubt: bool,
    /// Probes that it may yet answer, up to the number of their lengths.
    open_probes: usize,
    probes: usize,
    complaints: Throttle,
}

pub(super) async fn run(mut context: SourceContext, settings: Modbus) {
    let mut units = Vec::new();
    for (number, registers) in &settings.units {
        let (reads, rests_until) = (request::cover(registers), Instant::now());
        units.push(Unit {
            number: *number,
            registers,
            reads,
            misses: 0,
            rests_until,
            is_in_doubt: false,
            open_probes: 0,
            probes: 0,
            complaints: Throttle::default(),
        });
    }
    loop {
        let mut connection = endpoint::open(&settings.endpoint, &mut context).await;
        // An answer may be on its way from before the opening.
        units.iter_mut().for_each(|unit| unit.is_in_doubt = settings.is_rtu);
        let Err(error) = poll(&mut Bus::new(&mut connection, &settings), &mut units, &settings, &context).await;
        endpoint::lose(connection, &settings.endpoint, &error, &mut context).await;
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
        // Those that answer come first, and of the others only one in a round.
        units
            .sort_unstable_by_key(|unit| (unit.misses > 0, (unit.misses > 0).then_some(unit.rests_until), unit.number));
        let answering = units.partition_point(|unit| unit.misses == 0);
        for unit in units.iter_mut().take(answering + 1) {
            if unit.rests_until <= Instant::now() {
                unit.poll(bus, settings, context).await?;
            }
        }
        if matches!(settings.endpoint, Endpoint::Tcp(_)) && units.iter().all(|unit| unit.misses >= 3) {
            units.iter_mut().for_each(|unit| unit.misses = 1);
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
        let (source, topic, mut values) = (context.events.slot, self.number.to_string(), Vec::new());
        let mut has_answered = !self.is_in_doubt || self.probe(bus, settings).await?;
        for &read in if has_answered { &self.reads[..] } else { &[] } {
            match bus.ask(self.number, read).await? {
                Response::Data(data) => {
                    self.open_probes = 0;
                    let named =
                        |own: &Register| Some((own.name.clone(), calibrated(own, read.value(own, &data)?, settings)));
                    values.extend(self.registers.iter().filter_map(named));
                }
                // It may be an old probe's, with this read's answer still to come.
                Response::Exception(_) if self.open_probes > 0 => {
                    (self.open_probes, has_answered) = (self.open_probes - 1, false);
                    break;
                }
                Response::Exception(code) if !UNREACHABLE.contains(&code) => {
                    let (table, last) =
                        (format!("{:?}", read.table).to_lowercase(), u32::from(read.start) + u32::from(read.count) - 1);
                    let reason = format!(
                        "unit {topic} refused to read {table} {} to {last}: exception {code}, {}",
                        read.start,
                        meaning(code)
                    );
                    context
                        .events
                        .send(Event::Refused { source, topic: Some(topic.clone()), payload: Vec::new(), reason })
                        .await;
                }
                _ => {
                    has_answered = false;
                    break;
                }
            }
        }
        if !values.is_empty() {
            context.events.send(Event::Polled { source, topic, values }).await;
        }
        self.note(has_answered, settings, context);
        Ok(())
    }

    /// Says whether it answered.
    async fn probe(&mut self, bus: &mut Bus<'_>, settings: &Modbus) -> io::Result<bool> {
        let Some(probe) = request::probes(&self.reads).nth(self.probes) else { return Ok(true) };
        self.probes = (self.probes + 1) % PROBE_LENGTHS;
        Ok(match bus.ask(self.number, probe).await? {
            Response::Data(_) => {
                self.open_probes = 0;
                true
            }
            // All refusals look alike, so this may be an old one with the probe's answer still to come.
            Response::Exception(_) => bus.await_quiet(settings.timeout.to_duration()).await.map(|()| true)?,
            Response::None => {
                self.open_probes = PROBE_LENGTHS.min(self.open_probes + 1);
                false
            }
        })
    }

    fn note(&mut self, has_answered: bool, settings: &Modbus, context: &SourceContext) {
        let (name, number) = (&context.name, self.number);
        match (has_answered, self.misses) {
            (true, 1..) => throttled!(self.complaints, info, "source `{name}`: unit {number} answers again"),
            (false, 0) => {
                let complaint = format!(
                    "unit {number} gave no answer within {}; check its address, the wiring, baud and parity",
                    settings.timeout
                );
                throttled!(self.complaints, warn, "source `{name}`: {complaint}");
                context.events.health.note(complaint);
            }
            _ => {}
        }
        (self.misses, self.is_in_doubt) =
            (if has_answered { 0 } else { self.misses.saturating_add(1) }, !has_answered && settings.is_rtu);
        if self.misses > 1 {
            self.rests_until =
                Instant::now() + (settings.timeout.to_duration() * (1 << self.misses.min(12))).min(LONGEST_REST);
        }
    }
}

fn calibrated(register: &Register, raw: Option<Value>, settings: &Modbus) -> Option<Value> {
    let raw = raw?.number().filter(|raw| !settings.missing.contains(&raw.to_float()))?;
    register.calibration.apply(raw).map(Value::from)
}
