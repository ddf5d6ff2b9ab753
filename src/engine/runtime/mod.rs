//! Everything that one step of the engine may touch: the state, the time, the timer index and the output queue.

pub(super) mod address;
mod alarms;
pub(super) mod availability;
pub(super) mod chain;
pub(super) mod context;
pub(super) mod counters;
pub(super) mod device;
mod emit;
mod ending;
pub(super) mod entries;
pub(super) mod group;
mod hold;
mod incidents;
pub(super) mod instance;
mod intake;
pub(super) mod messages;
pub(super) mod operator;
pub(super) mod repeats;
mod sequence;
mod services;
pub(super) mod stale;
pub(super) mod timer_index;
pub(super) mod timers;
mod wake;

use super::catalog::Source;
use counters::Disposition;
use messages::MessageQueue;
use operator::Element;
use timer_index::TimerIndex;

use super::catalog::Catalog;
use super::notices::Notices;
use super::schema::EngineMeta;
use super::{Options, Output};
use crate::function::Timing;
use crate::model::reading::Labels;
use crate::model::record::{Body, FunctionOutput, GATEWAY_RULE, Record, Rejection, Unsynced, UnsyncedPeriod};
use crate::model::time::Mono;
use crate::storage::{CachedRows, Key, Result};

/// Where a record and its times come from.
#[derive(Clone, Default)]
pub(crate) struct Provenance {
    pub labels: Labels,
    pub corrected: bool,
    /// Set if the times came from the gateway's clock while it was unsynchronised: that period, and the number of the
    /// first record of the same window.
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
    pub notices: &'a mut Notices,
    pub repeats: &'a mut repeats::Repeats,
}

impl Runtime<'_> {
    pub fn now(&self) -> Mono {
        self.meta.clock.mono()
    }

    /// Makes sure that the timer index wakes `address` no later than `due`. `scheduled` is the time of the address's
    /// present entry, and the result is the time of its entry afterwards. A replay of a plain file has no gateway time,
    /// so nothing is scheduled.
    #[inline]
    pub fn schedule_wake(
        &mut self,
        address: impl FnOnce() -> Key,
        scheduled: Option<Mono>,
        due: Option<Mono>,
    ) -> Result<Option<Mono>> {
        let due = if self.options.has_clock { due } else { None };
        match (scheduled, due) {
            (None, None) => Ok(None),
            (Some(scheduled), Some(due)) if scheduled <= due => Ok(Some(scheduled)),
            _ => {
                self.timer_index.replace(self.state.rows, &address(), scheduled, due)?;
                Ok(due)
            }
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

    /// The provenance of the next record, if that record has this timing and revises no other.
    pub fn provenance(&self, timing: Timing, labels: Labels) -> Provenance {
        Provenance {
            labels,
            corrected: timing.corrected,
            unsynced: timing.unsynced_period.map(|unsynced_period| (unsynced_period, self.next_record())),
        }
    }

    pub fn emit(&mut self, body: Body, Provenance { labels, corrected, unsynced }: Provenance) {
        let sequence = self.next_record();
        let clock = &self.meta.clock;
        let mark = unsynced.map(|(unsynced_period, first)| Unsynced {
            unsynced_period,
            first,
            made_in: clock.unsynced_period(),
        });
        let record = Record { sequence, at: clock.wall(), corrected, unsynced: mark.is_some(), labels, body };
        self.output.push(Output::Record(record.into(), mark));
        self.meta.last_record = sequence;
        self.meta.changed = true;
    }

    /// Emits an event about the gateway itself.
    pub fn announce(&mut self, key: &str, data: serde_json::Value) {
        self.emit_gateway_record(Body::Event, key, data);
    }

    pub fn emit_gateway_record(&mut self, kind: fn(FunctionOutput) -> Body, key: &str, data: serde_json::Value) {
        let timing = self.timing_now();
        let output = FunctionOutput {
            rule: GATEWAY_RULE.into(),
            source: None,
            key: key.into(),
            time: timing.time,
            data,
            times: Vec::new(),
        };
        self.emit(kind(output), self.provenance(timing, Labels::new()));
    }

    /// Emits the event of a device that says itself whether it is alive. Its source stands in for the rule.
    pub fn report_state(&mut self, source: &Source, device: String, state: &str) {
        let timing = self.timing_now();
        let labels = source.known.named(&device).map(|known| known.labels.clone()).unwrap_or_default();
        let data = serde_json::json!({ "state": state });
        let output = FunctionOutput {
            rule: source.name.clone(),
            source: Some(source.name.clone()),
            key: device,
            time: timing.time,
            data,
            times: Vec::new(),
        };
        self.emit(Body::Event(output), self.provenance(timing, labels));
    }

    /// Emits a `rejected` record. The caller counts the rejection.
    pub fn reject(&mut self, source: &str, topic: Option<&str>, device: Option<&str>, reason: String, payload: &[u8]) {
        let rejection = Rejection {
            source: Some(source.into()),
            topic: topic.map(|topic| Rejection::quote(topic.as_bytes())),
            device: device.map(Into::into),
            reason,
            payload: Rejection::quote(payload),
            ..Rejection::default()
        };
        self.emit(Body::Rejected(rejection), Provenance::default());
    }

    /// Rejects a reading on behalf of a rule. The original payload is gone, so the record quotes the decoded reading.
    pub fn reject_reading(&mut self, element: &Element, reason: String) -> Result<Disposition> {
        self.counters().total.rejected += 1;
        let device = element.source_id.map(|_| element.sample.reading.device.as_str());
        self.reject(element.origin, None, device, reason, &serde_json::to_vec(&element.reading_record())?);
        Ok(Disposition::Rejected)
    }
}
