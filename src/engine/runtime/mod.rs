//! All that one step of the engine may touch: state, the time, the wake index and the queue of output.

pub(super) mod address;
pub(super) mod availability;
pub(super) mod chain;
pub(super) mod context;
pub(super) mod counters;
pub(super) mod device;
mod emit;
pub(super) mod entries;
pub(super) mod group;
pub(super) mod instance;
mod intake;
pub(super) mod messages;
pub(super) mod operator;
mod sequence;
mod services;
pub(super) mod timer_index;
pub(super) mod timers;
mod wake;

use counters::Disposition;
use messages::MessageQueue;
use operator::Element;
use timer_index::TimerIndex;

use super::catalog::Catalog;
use super::schema::EngineMeta;
use super::{Options, Output};
use crate::function::Timing;
use crate::model::reading::Labels;
use crate::model::record::{Body, FunctionOutput, GATEWAY_RULE, Record, Rejection, Unsynced, UnsyncedPeriod};
use crate::model::time::Mono;
use crate::storage::{CachedRows, Key, Result};

/// Where a record and its times come from.
#[derive(Default)]
pub(crate) struct Provenance {
    pub labels: Labels,
    pub corrected: bool,
    /// The doubt about the gateway's clock, if they were taken from it, and the first record of the same window.
    pub unsynced: Option<(UnsyncedPeriod, u64)>,
}

pub(crate) struct Runtime<'a> {
    pub catalog: &'a Catalog,
    pub options: &'a Options,
    pub state: CachedRows<'a>,
    pub meta: &'a mut EngineMeta,
    pub timer_index: &'a mut TimerIndex,
    pub output: &'a mut Vec<Output>,
    pub messages: &'a mut MessageQueue,
}

impl Runtime<'_> {
    pub fn now(&self) -> Mono {
        self.meta.clock.mono()
    }

    /// Makes sure of a call by `due`, given the owner's present entry in the wake index, and returns the entry that it
    /// has then. A plain file has no gateway time, so nothing wakes.
    pub fn wake(
        &mut self,
        address: impl FnOnce() -> Key,
        entered: Option<Mono>,
        due: Option<Mono>,
    ) -> Result<Option<Mono>> {
        match (entered, due.filter(|_| self.options.has_clock)) {
            (None, None) => Ok(None),
            (Some(entered), Some(due)) if entered <= due => Ok(Some(entered)),
            (_, due) => self.timer_index.replace(self.state.rows, &address(), entered, due).map(|()| due),
        }
    }

    pub fn next_record(&self) -> u64 {
        self.meta.last_record + 1
    }

    pub fn timing_now(&self) -> Timing {
        Timing {
            time: self.meta.clock.wall().as_event_time(),
            corrected: false,
            unsynced_period: self.meta.clock.unsynced_period(),
        }
    }

    /// For the next record, if it stands alone and has this time.
    pub fn provenance(&self, timing: Timing, labels: Labels) -> Provenance {
        Provenance {
            labels,
            corrected: timing.corrected,
            unsynced: timing.unsynced_period.map(|unsynced_period| (unsynced_period, self.next_record())),
        }
    }

    pub fn emit(&mut self, body: Body, Provenance { labels, corrected, unsynced }: Provenance) {
        let (sequence, clock) = (self.next_record(), &self.meta.clock);
        let mark = unsynced.map(|(unsynced_period, first)| Unsynced {
            unsynced_period,
            first,
            made_in: clock.unsynced_period(),
        });
        self.output.push(Output::Record(
            Record { sequence, at: clock.wall(), corrected, unsynced: mark.is_some(), labels, body }.into(),
            mark,
        ));
        (self.meta.last_record, self.meta.changed) = (sequence, true);
    }

    /// An event about the gateway itself.
    pub fn announce(&mut self, key: &str, data: serde_json::Value) {
        self.emit_own(Body::Event, key, data);
    }

    pub fn emit_own(&mut self, kind: fn(FunctionOutput) -> Body, key: &str, data: serde_json::Value) {
        let timing = self.timing_now();
        let note = FunctionOutput { rule: GATEWAY_RULE.into(), source: None, key: key.into(), time: timing.time, data };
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
    pub fn reject_reading(&mut self, element: &Element, reason: String) -> Result<Disposition> {
        self.counters().total.rejected += 1;
        let device = element.source_id.map(|_| element.sample.reading.device.as_str());
        self.reject(element.origin, None, device, reason, &serde_json::to_vec(&element.reading_record())?);
        Ok(Disposition::Rejected)
    }
}
