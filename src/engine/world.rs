//! All that one step of the engine may touch: state, the time, the wake index and the queue of output.

use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Source};
use super::hearing::Hearing;
use super::wake::Wakes;
use super::{Options, Output};
use crate::clock::GatewayClock;
use crate::limits;
use crate::reading::Reading;
use crate::record::{Body, Doubt, GATEWAY_RULE, Record, Single, Unsynced};
use crate::state::{Key, Result, State};
use crate::time::{EventTime, Mono};

/// Where the readings went, since the state was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Given a time, and handed to the rules.
    pub accepted: u64,
    /// Waiting now for a jump of their clock to be explained.
    pub held: u64,
    pub outliers: u64,
    /// Payloads and readings that could not be taken.
    pub rejected: u64,
    /// Dropped by their sequence number.
    pub repeated: u64,
    /// Sequence numbers that never came.
    pub missing: u64,
    /// Retained or excluded messages.
    pub ignored: u64,
    /// Once for each window rule that an accepted reading came too late for.
    pub late: u64,
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Tally { accepted, held, outliers, rejected, repeated, missing, ignored, late } = *self;
        write!(f, "{accepted} accepted, {late} late, {outliers} outliers, {rejected} rejected")?;
        let rare = [(held, "held"), (repeated, "repeated"), (missing, "missing"), (ignored, "ignored")];
        rare.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, name)| write!(f, ", {count} {name}"))
    }
}

/// The engine's one row that belongs to no key. Every commit stores it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Root {
    pub clock: GatewayClock,
    pub hearing: Hearing,
    pub tally: Tally,
    pub last_record: u64,
    /// The gateway's clock has stepped, and the keys that follow it have yet to be looked at.
    pub has_stepped: bool,
    /// Something other than the time has changed, so a commit is due.
    #[serde(skip)]
    pub changed: bool,
}

/// Where a record's times come from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Provenance {
    pub corrected: bool,
    /// The doubt about the gateway's clock, if they were taken from it, and the first record of the same window.
    pub unsynced: Option<(Doubt, u64)>,
}

pub(crate) struct World<'a> {
    pub catalog: &'a Catalog,
    pub options: &'a Options,
    pub state: State<'a>,
    pub root: &'a mut Root,
    pub wakes: &'a mut Wakes,
    pub output: &'a mut Vec<Output>,
}

impl World<'_> {
    pub fn now(&self) -> Mono {
        self.root.clock.mono()
    }

    pub fn tally(&mut self) -> &mut Tally {
        self.root.changed = true;
        &mut self.root.tally
    }

    /// See [`Wakes::ensure`]. A plain file has no gateway time, so nothing wakes.
    pub fn wake(&mut self, address: &Key, entered: Option<Mono>, due: Option<Mono>) -> Result<Option<Mono>> {
        self.wakes.ensure(self.state.rows, address, entered, due.filter(|_| self.options.has_clock))
    }

    pub fn next_record(&self) -> u64 {
        self.root.last_record + 1
    }

    /// For a record that stands alone, with times that the gateway's clock has just given it.
    pub fn by_gateway_clock(&self) -> Provenance {
        Provenance { corrected: false, unsynced: self.root.clock.doubt().map(|doubt| (doubt, self.next_record())) }
    }

    pub fn emit(&mut self, body: Body, Provenance { corrected, unsynced }: Provenance) {
        let (sequence, clock) = (self.next_record(), &self.root.clock);
        let unsynced = unsynced.map(|(doubt, first)| Unsynced { doubt, first, made_in: clock.doubt() });
        self.output.push(Output::Record(Record { sequence, at: clock.wall(), corrected, unsynced, body }));
        (self.root.last_record, self.root.changed) = (sequence, true);
    }

    /// An event about the gateway itself.
    pub fn announce(&mut self, key: &str, data: serde_json::Value) {
        let time = self.root.clock.wall().as_event_time();
        let event = Body::Event { rule: GATEWAY_RULE.into(), source: None, key: key.into(), time, data };
        self.emit(event, self.by_gateway_clock());
    }

    pub fn reject(&mut self, source: &Source, topic: Option<&str>, reason: String, payload: &[u8]) {
        self.tally().rejected += 1;
        let quoted =
            |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(limits::QUOTED_BYTES)]).into_owned();
        let topic = topic.map(|topic| quoted(topic.as_bytes()));
        let rejected = Body::Rejected { source: source.name.clone(), topic, reason, payload: quoted(payload) };
        self.emit(rejected, Provenance::default());
    }

    /// Rejects a reading whose payload is gone.
    pub fn reject_reading(
        &mut self,
        source: &Source,
        reading: &Reading,
        time: EventTime,
        reason: String,
    ) -> Result<()> {
        self.reject(source, None, reason, &serde_json::to_vec(&single(source, reading, time))?);
        Ok(())
    }
}

pub(crate) fn single(source: &Source, reading: &Reading, time: EventTime) -> Single {
    Single { source: source.name.clone(), device: reading.device.clone(), time, fields: reading.fields.clone() }
}
