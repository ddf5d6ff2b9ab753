//! What the runtime offers a rule besides timers and entries: the time, the rule's rows, records and messages.

use serde_json::Value;

use super::Provenance;
use super::context::{Context, InstanceKey};
use super::counters::Disposition;
use super::operator::Element;
use crate::decode::ClockSpec;
use crate::engine::catalog::Source;
use crate::engine::schema::{Message, SourceId};
use crate::function::{Address, Reception, Timing};
use crate::model::reading::Labels;
use crate::model::record::{Body, Window};
use crate::model::time::{Mono, Span, Wall};
use crate::storage::{CachedRows, Result, Rows};

impl<'w> Context<'_, 'w> {
    pub fn now(&self) -> Mono {
        self.runtime.now()
    }

    pub fn wall(&self) -> Wall {
        self.runtime.meta.clock.wall()
    }

    pub fn timing_now(&self) -> Timing {
        self.runtime.timing_now()
    }

    pub fn has_clock(&self) -> bool {
        self.runtime.options.has_clock
    }

    pub fn reception(&self) -> Option<Reception> {
        let reception =
            Reception { now: self.now(), skew: self.skew().unwrap_or_default(), listening_for: self.listening_for() };
        self.has_clock().then_some(reception)
    }

    /// How long the gateway has been able to hear the key's sources without a break. Absent while it can't, and while
    /// the device's readings are on hold.
    fn listening_for(&self) -> Option<Span> {
        if matches!(self.instance_key(), InstanceKey::Device(handle) if !handle.device.held.is_empty()) {
            return None;
        }
        let catalog = self.runtime.catalog;
        let availability = &self.runtime.meta.availability;
        let head = catalog.head_of(self.rule);
        let feeds_key =
            |source: &&Source| self.source().map_or_else(|| head.spec.takes(&source.name), |own| own.id == source.id);
        let heard = catalog.sources.iter().filter(feeds_key).filter(|source| availability.can_hear(source));
        heard.map(|source| self.now() - availability.quiet_since(source.id, Mono::MIN)).max()
    }

    /// Reports a likely mistake in the rule's settings.
    pub fn notice(&mut self, kind: &'static str, message: impl FnOnce() -> String) {
        let now = self.now();
        self.runtime.notices.report(self.rule, kind, now, message);
    }

    pub fn clock_of(&self, source: SourceId, device: &str) -> Result<&ClockSpec> {
        Ok(self.runtime.catalog.source(source)?.clock_of(device))
    }

    /// A rule must touch only the rows under its [`prefix`](Self::prefix).
    pub fn state(&mut self) -> &mut CachedRows<'w> {
        &mut self.runtime.state
    }

    /// The rows beneath the cache, for finding keys.
    pub fn rows(&self) -> &dyn Rows {
        self.runtime.state.rows
    }

    /// The number that the next record will have.
    pub fn next_record(&self) -> u64 {
        self.runtime.next_record()
    }

    /// Emits a record that no other revises.
    pub fn emit_alone(&mut self, body: Body, timing: Timing, labels: Labels) {
        self.runtime.emit(body, self.runtime.provenance(timing, labels));
    }

    /// Sends a window, or the rows that a query makes of it.
    pub fn send_window(&mut self, window: Window, provenance: Provenance) -> Result<()> {
        self.runtime.send_window(self.rule, self.owner, window, provenance)
    }

    /// Sends an input that is too late for the rule as a record of its own.
    pub fn send_as_late(&mut self, element: &Element) -> Disposition {
        let (rule, key) = (self.rule.spec.configured_name().into(), self.key().into());
        self.count_late();
        let late = Body::Late { rule, key, reading: element.reading_record() };
        self.emit_alone(late, element.sample.timing, element.sample.labels.to_vec());
        Disposition::Late
    }

    pub fn count_late(&mut self) {
        self.runtime.counters().total.late += 1;
    }

    pub fn reject_reading(&mut self, element: &Element, reason: String) -> Result<Disposition> {
        self.runtime.reject_reading(element, reason)
    }

    /// Reports a failed call, whose input has had no effect.
    pub fn report_failure(&mut self, reason: String, input: &Value) {
        self.runtime.report_failure(&self.own_address(), reason, input);
    }

    /// Checks an address, and fills in its source.
    pub fn resolve(&self, to: Address) -> std::result::Result<Address, String> {
        let (_, source) = self.runtime.find(&to, self.source().map(|source| source.name.as_str()))?;
        Ok(Address { source: source.map(|source| source.name.clone()), ..to })
    }

    pub fn has_room_for_messages(&self, count: usize, bytes: usize) -> bool {
        self.runtime.messages.has_room_for(count, bytes)
    }

    pub fn send(&mut self, message: Message) {
        self.runtime.messages.push(message);
    }

    pub fn delay(&mut self, message: Message, due: Mono, name: Option<&str>) -> Result<()> {
        self.runtime.delay(message, due, name)
    }

    pub fn cancel_message(&mut self, name: &str) -> Result<()> {
        self.runtime.cancel_message(&self.own_address(), name)
    }

    /// How many delayed messages this instance has.
    pub fn delayed_messages(&self) -> Result<usize> {
        self.runtime.delayed_messages(&self.own_address())
    }

    /// Counts a timer or a message that looks like part of a loop. Returns the count for the current second.
    pub fn count_suspect(&mut self) -> usize {
        let now = self.now();
        let (since, count) = &mut self.runtime.meta.suspects;
        if now - *since >= Span::SECOND {
            *since = now;
            *count = 0;
        }
        *count += 1;
        *count
    }
}
