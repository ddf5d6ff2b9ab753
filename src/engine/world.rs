//! All that one step of the engine may touch: state, the time, the wake index and the queue of output.

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::hearing::Hearing;
use super::mail::Post;
use super::tally::{Counted, Tallies};
use super::wake::Wakes;
use super::{Options, Output};
use crate::clock::GatewayClock;
use crate::function::Timing;
use crate::reading::Labels;
use crate::record::{Body, Doubt, GATEWAY_RULE, Note, Record, Rejection, Unsynced};
use crate::rule::Timed;
use crate::state::{Key, Result, State};
use crate::time::Mono;

/// The engine's one row that belongs to no key. Every commit stores it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Root {
    pub clock: GatewayClock,
    pub hearing: Hearing,
    pub tallies: Tallies,
    pub last_record: u64,
    /// The gateway's clock has stepped, and the keys that follow it have yet to be looked at.
    pub has_stepped: bool,
    /// Numbers the delayed messages.
    pub last_letter: i64,
    /// Counts the timers and delayed messages of the last second that look like part of a loop.
    pub suspects: (Mono, usize),
    /// The functions whose failure was last announced, and when.
    pub failing: Vec<(String, Mono)>,
    /// Something other than the time has changed, so a commit is due.
    #[serde(skip)]
    pub changed: bool,
}

/// Where a record and its times come from.
#[derive(Default)]
pub(crate) struct Provenance {
    pub labels: Labels,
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
    pub post: &'a mut Post,
}

impl World<'_> {
    pub fn now(&self) -> Mono {
        self.root.clock.mono()
    }

    /// Makes sure of a call by `due`, given the owner's present entry in the wake index, and returns the entry that it
    /// has then. A plain file has no gateway time, so nothing wakes.
    #[inline(always)]
    pub fn wake(
        &mut self,
        address: impl FnOnce() -> Key,
        entered: Option<Mono>,
        due: Option<Mono>,
    ) -> Result<Option<Mono>> {
        match (entered, due.filter(|_| self.options.has_clock)) {
            (None, None) => Ok(None),
            (Some(entered), Some(due)) if entered <= due => Ok(Some(entered)),
            (_, due) => self.wakes.replace(self.state.rows, &address(), entered, due).map(|()| due),
        }
    }

    pub fn next_record(&self) -> u64 {
        self.root.last_record + 1
    }

    pub fn timing_now(&self) -> Timing {
        Timing { time: self.root.clock.wall().as_event_time(), corrected: false, doubt: self.root.clock.doubt() }
    }

    /// For the next record, if it stands alone and has this time.
    pub fn provenance(&self, timing: Timing, labels: Labels) -> Provenance {
        Provenance {
            labels,
            corrected: timing.corrected,
            unsynced: timing.doubt.map(|doubt| (doubt, self.next_record())),
        }
    }

    pub fn emit(&mut self, body: Body, Provenance { labels, corrected, unsynced }: Provenance) {
        let (sequence, clock) = (self.next_record(), &self.root.clock);
        let unsynced = unsynced.map(|(doubt, first)| Unsynced { doubt, first, made_in: clock.doubt() });
        self.output
            .push(Output::Record(Record { sequence, at: clock.wall(), corrected, unsynced, labels, body }.into()));
        (self.root.last_record, self.root.changed) = (sequence, true);
    }

    /// An event about the gateway itself.
    pub fn announce(&mut self, key: &str, data: serde_json::Value) {
        self.emit_own(Body::Event, key, data);
    }

    pub fn emit_own(&mut self, kind: fn(Note) -> Body, key: &str, data: serde_json::Value) {
        let timing = self.timing_now();
        let note = Note { rule: GATEWAY_RULE.into(), source: None, key: key.into(), time: timing.time, data };
        self.emit(kind(note), self.provenance(timing, Labels::new()));
    }

    /// The caller counts it.
    pub fn reject(&mut self, source: &str, topic: Option<&str>, device: Option<&str>, reason: String, payload: &[u8]) {
        let (topic, payload) = (topic.map(|topic| Rejection::quote(topic.as_bytes())), Rejection::quote(payload));
        let (source, device) = (Some(source.into()), device.map(Into::into));
        let rejection = Rejection { source, topic, device, reason, payload, ..Rejection::default() };
        self.emit(Body::Rejected(rejection), Provenance::default());
    }

    /// A rule rejects a reading whose payload is gone.
    pub fn reject_reading(&mut self, timed: &Timed, reason: String) -> Result<Counted> {
        self.tallies().total.rejected += 1;
        let device = timed.source_id.map(|_| timed.sample.reading.device.as_str());
        self.reject(timed.origin, None, device, reason, &serde_json::to_vec(&timed.single())?);
        Ok(Counted::Rejected)
    }
}
