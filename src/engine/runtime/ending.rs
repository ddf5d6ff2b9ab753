//! The end of an epoch, of a key, and of an instance.

use super::context::Context;
use crate::engine::schema::EpochEnd;
use crate::function::Expiry;
use crate::model::time::EventTime;
use crate::storage::Result;

/// The end of an epoch, while its event time is run out.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    /// The time that the key has reached.
    pub present: EventTime,
    pub is_end_of_input: bool,
}

impl Context<'_, '_> {
    /// Lets event time run to its end. The key's times may then start again anywhere.
    pub fn end_epoch(&mut self, why: EpochEnd) -> Result<()> {
        self.end_epoch_at(why, self.present())
    }

    /// `present` is the time that the key has reached.
    pub(in crate::engine) fn end_epoch_at(&mut self, why: EpochEnd, present: EventTime) -> Result<()> {
        if self.has_time {
            // The followers have reached the watermark, even if a kept window is only passed on now.
            self.hold = self.hold.max(self.watermark);
            self.rule.operator.before_epoch_end(self, why)?;
            self.ending = Some(Ending { present, is_end_of_input: why == EpochEnd::EndOfInput });
            self.run_out_event_time()?;
            self.ending = None;
            self.rule.operator.on_epoch_end(self)?;
            self.end_scope(why, present)?;
        }
        self.pass_on_unreviewed()
    }

    fn run_out_event_time(&mut self) -> Result<()> {
        let watermark = self.watermark;
        let hold = self.hold;
        self.watermark = EventTime::MAX;
        self.fire_event_timers()?;
        self.watermark = watermark;
        self.hold = hold;
        Ok(())
    }

    /// Handles the instance's device or group being forgotten. A function keeps its state until its own expiry.
    pub(super) fn lose_key(&mut self, why: EpochEnd) -> Result<()> {
        self.end_epoch(why)?;
        if !self.rule.spec.kind.is_function() {
            self.instance.timers_mut().clear();
            self.runtime.state.delete_range(&self.prefix(), &self.prefix().end())?;
        } else if !self.instance.is_empty() && self.device_heard() > self.instance.active {
            self.instance.active = self.device_heard();
        }
        self.disband()
    }

    /// Lets a function send what it holds, and then deletes its state and timers.
    pub(super) fn last_call(&mut self, why: Expiry) -> Result<()> {
        self.run_out_event_time()?;
        if !self.instance.is_empty() {
            self.call(0, |context| context.rule.operator.on_expire(context, why))?;
            self.instance.timers_mut().clear();
            self.delete_entries()?;
            self.instance.is_unconfirmed = false;
            self.instance.unused_since = None;
        }
        Ok(())
    }

    /// Ends the instance, whatever it waits for.
    pub fn expire(mut self, why: Expiry) -> Result<()> {
        self.lose_key(if why == Expiry::EndOfInput { EpochEnd::EndOfInput } else { EpochEnd::KeyLost })?;
        self.last_call(why)?;
        self.finish()
    }
}
