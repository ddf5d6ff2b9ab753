//! Ends the alarms that no reading could clear any more.
//!
//! A function keeps its state when its `where` or its sources change. If the new settings leave a device out, its
//! raised alarm would stay raised. Where the device's name and labels show that, the alarm ends at once. Otherwise the
//! device's next reading decides.

use super::Runtime;
use super::address::Owner;
use super::context::{Context, InstanceKey, TimeSource};
use super::operator::Element;
use crate::decode::{LeftOut, Texts};
use crate::engine::catalog::Source;
use crate::engine::schema::{Instance, RuleId, SourceId};
use crate::function::Expiry;
use crate::model::expression::Expression;
use crate::model::reading::Reading;
use crate::model::value::Operand;
use crate::storage::Result;

/// Whether a filter leaves out every reading of a device, whatever its fields and its topic.
fn always_leaves_out(filter: &Expression, source: &Source, device: &str, is_chained: bool) -> bool {
    let known = source.known.named(device);
    let lookup = |name: &str| match name {
        "device" if is_chained || source.device_variable_is_name(device) => Some(device),
        "key" if is_chained => Some(device),
        _ => known.and_then(|known| known.label(name)),
    };
    let is_decided = filter.names().into_iter().all(|name| lookup(name).is_some());
    is_decided && filter.evaluate(|name| Operand::written(lookup(name))).truth() != Some(true)
}

impl Context<'_, '_> {
    /// Applies a change of the rule's settings or inputs to this instance.
    pub(in crate::engine) fn apply_changes(&mut self) -> Result<()> {
        let changes = self.rule.changes;
        if self.instance.is_empty() {
            return Ok(());
        }
        if self.rule.spec.kind.raises_alarms() && (changes.filter || changes.inputs) {
            if self.is_left_out() {
                return self.last_call(Expiry::Removed);
            }
            self.instance.is_unconfirmed |= changes.filter;
        }
        if changes.settings {
            self.call(0, |context| context.rule.operator.on_reconfigured(context))?;
        }
        Ok(())
    }

    fn is_left_out(&self) -> bool {
        let TimeSource::Device(handle) = self.time_source else { return false };
        let source = handle.source;
        let device = handle.name;
        if !source.is_planned || !self.rule.spec.takes(&source.name) {
            return true;
        }
        let has_other_name = handle.device.is_renamed || source.known.with_id(device).is_some();
        let is_renamed = has_other_name && source.known.named(device).is_none();
        // A source's `where` means the device's name by `device`, as a chained rule's does.
        if is_renamed
            || source.filter.as_ref().is_some_and(|filter| {
                !filter.names().contains(&"key") && always_leaves_out(filter, source, device, true)
            })
        {
            return true;
        }
        let chain = std::iter::successors(Some(self.rule), |rule| self.runtime.catalog.parent_of(rule));
        let mut filters =
            chain.flat_map(|rule| rule.spec.filters.iter().map(|filter| (filter, rule.spec.from.is_some())));
        filters.any(|(filter, is_chained)| always_leaves_out(filter, source, device, is_chained))
    }

    /// Lets the first input since a change of `where` show whether the key is left out.
    #[inline]
    pub(super) fn confirm(&mut self, input: &Reading, is_wanted: bool) -> Result<()> {
        if !self.instance.is_unconfirmed || input.is_marker() || !self.rule.operator.takes(input) {
            return Ok(());
        }
        self.instance.is_unconfirmed = false;
        if is_wanted { Ok(()) } else { self.last_call(Expiry::Removed) }
    }

    /// Tells an alarm that waits about a reading which its `where` has left out for what the reading says. A reading
    /// that is left out for its topic belongs to another series of values.
    pub(super) fn pass_over(&mut self, element: &Element, source: &Source) -> Result<()> {
        if !self.rule.spec.kind.raises_alarms() || self.timers().is_empty() {
            return Ok(());
        }
        let is_in_topic = |name: &str| source.topic_variables.iter().any(|variable| variable == name);
        let reading = element.sample.reading;
        let is_about_payload =
            |filter: &Expression| filter.names().into_iter().any(|name| name != "device" && !is_in_topic(name));
        let fails = |filter: &&Expression| !filter.passes(reading);
        if self.rule.operator.takes(reading) && self.rule.spec.filters.iter().filter(fails).any(is_about_payload) {
            self.rule.operator.on_passed_over(self, element)?;
        }
        Ok(())
    }

    /// Notes whether an input had what the rule is about. Other inputs can't clear an alarm, so they don't postpone its
    /// expiry.
    pub fn note_use(&mut self, is_used: bool) {
        let is_lacking = !is_used && self.rule.spec.kind.raises_alarms() && !self.instance.is_empty();
        if is_lacking != self.instance.unused_since.is_some() {
            self.instance.unused_since = is_lacking.then(|| self.runtime.now());
        }
    }
}

impl Runtime<'_> {
    /// The alarms, each with its device, that wait for a reading like this one, which its source's `where` has left
    /// out.
    pub(in crate::engine) fn unconfirmed_alarms(
        &mut self,
        source: SourceId,
        reading: LeftOut,
    ) -> Result<Vec<(String, RuleId)>> {
        let mut alarms = Vec::new();
        let rules = self.rules_of(self.catalog.source(source)?);
        for rule in rules.filter(|rule| rule.spec.kind.raises_alarms() && rule.spec.is_per_device()) {
            let has_fields = match self.catalog.head_of(rule).spec.number_fields() {
                Texts::Of(fields) => fields.is_empty() || fields.iter().any(|field| reading.has_number(field)),
                Texts::All => true,
            };
            if let Some(name) = reading.device().filter(|_| has_fields)
                && self.is_unconfirmed(source, &name, rule.id)?
            {
                alarms.push((name, rule.id));
            }
        }
        Ok(alarms)
    }

    fn is_unconfirmed(&mut self, source: SourceId, name: &str, rule: RuleId) -> Result<bool> {
        let address = Owner { source: Some(source), name }.instance(rule);
        Ok(self.state.read(&address, |instance: &Instance| instance.is_unconfirmed)? == Some(true))
    }

    /// Ends a device's alarm, since the first reading with its field after a change of `where` was left out by its
    /// source.
    pub(in crate::engine) fn end_unconfirmed_alarm(
        &mut self,
        source: SourceId,
        name: &str,
        rule: RuleId,
    ) -> Result<()> {
        // A deferred reading may have come in between.
        if !self.is_unconfirmed(source, name, rule)? {
            return Ok(());
        }
        self.meta.changed = true;
        let handle = self.open_device(self.catalog.source(source)?, name)?;
        let mut alarm = self.enter(self.catalog.rule(rule)?, InstanceKey::Device(&handle))?;
        alarm.last_call(Expiry::Removed)?;
        alarm.finish()?;
        self.close_device(handle)?;
        self.deliver_messages(None)
    }
}
