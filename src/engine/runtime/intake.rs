//! The path of a reading from the decoder to the rules: deduplication, the device's clock, the hold and the watermark.

use super::context::{Context, IncomingReading, InstanceKey};
use super::counters::Disposition;
use super::device::DeviceHandle;
use super::operator::{Element, TableRow};
use super::{Provenance, Runtime};
use crate::engine::catalog::{Rule, Source};
use crate::engine::clock::{Placement, TOLERANCE, Verdict};
use crate::engine::schema::{Basis, Fate, HeldReading, Instance, Observation, SourceId};
use crate::function::{self, Timing};
use crate::model::reading::{Reading, Stamp};
use crate::model::record::{Body, ReadingRecord};
use crate::model::time::{EventTime, Span};
use crate::model::watermark::Bounded;
use crate::storage::Result;
use crate::storage::history::{Entry, Placing, TimeOrigin};

impl Runtime<'_> {
    /// With `may_repeat`, the reading is looked up among the earlier ones. Returns whether it repeats one of those.
    #[inline]
    pub(in crate::engine) fn take_reading(
        &mut self,
        source: SourceId,
        reading: &Reading,
        may_repeat: bool,
    ) -> Result<bool> {
        self.meta.changed = true;
        let source = self.catalog.source(source)?;
        let handle = self.open_device(source, &reading.device)?;
        if may_repeat && self.is_uploaded_again(source, &handle.device, reading)? {
            return self.take_repeat(handle, reading).map(|()| true);
        }
        self.take_at_device(handle, reading)?;
        self.deliver_messages(None).map(|()| false)
    }

    #[inline(always)]
    fn take_at_device(&mut self, mut handle: DeviceHandle, reading: &Reading) -> Result<()> {
        let source = handle.source;
        if reading.sequence.is_some() && self.is_repeat(&mut handle, reading, reading.is_marker())? {
            return self.close_device(handle);
        }
        let gap = self.now() - handle.device.heard;
        handle.device.clock.note_gap(gap);
        handle.device.heard = self.now();
        handle.device.is_renamed = source.known.is_renamed(&reading.device);
        handle.is_taking_reading = true;
        handle.is_withheld = self.must_withhold(source);
        // Text that is kept only for a batch or a script must not make a broken sensor look alive.
        let is_alive = !source.takes_any_text
            || reading.is_marker()
            || reading.fields.iter().any(|field| field.number().is_some());
        for rule in self.rules_of(source) {
            if rule.operator.watches_arrivals() && is_alive {
                let is_wanted = rule.wants(TableRow { table: &source.name, reading, time: self.timing_now().time });
                let mut context = Context::open(self, rule, InstanceKey::Device(&handle))?;
                context.confirm(reading, is_wanted)?;
                if is_wanted {
                    context.call(0, |context| rule.operator.on_arrival(context))?;
                }
                context.finish()?;
            }
        }
        self.assign_time(&mut handle, reading)?;
        self.close_device(handle)
    }

    /// Counts a reading that the decoder filtered out. Its sequence number is still noted, so that it isn't missed.
    #[inline(never)]
    pub(in crate::engine) fn skip_filtered(&mut self, source: SourceId, reading: &Reading) -> Result<()> {
        let source = self.catalog.source(source)?;
        let mut handle = self.open_device(source, &reading.device)?;
        self.meta.changed |= handle.is_known();
        let is_repeat = handle.is_known() && self.is_repeat(&mut handle, reading, false)?;
        self.close_device(handle)?;
        self.count(source, Disposition::Filtered, u64::from(!is_repeat));
        Ok(())
    }

    /// Gives a reading from the history to the rules again, at the time and in the epoch that it had.
    pub(in crate::engine) fn restore(&mut self, source: &Source, Entry { placing, reading, .. }: &Entry) -> Result<()> {
        let mut handle = self.open_device(source, &reading.device)?;
        if handle.device.epoch != placing.epoch {
            self.start_epoch(&mut handle)?;
            handle.device.epoch = placing.epoch;
        }
        handle.is_taking_reading = true;
        self.deliver(
            &mut handle,
            reading,
            Placement { time: placing.time, moved: false, fresh: false, in_order: true },
        )?;
        self.close_device(handle)
    }

    fn assign_time(&mut self, handle: &mut DeviceHandle, reading: &Reading) -> Result<()> {
        let clock = &self.meta.clock;
        let now = self.now();
        let on_arrival = Placement { time: clock.wall().as_event_time(), moved: false, fresh: false, in_order: true };
        let stamp = match reading.stamp {
            Stamp::Arrival => return self.deliver(handle, reading, on_arrival),
            Stamp::NeverSet => {
                handle.device.clock.note_unset();
                return self.deliver(handle, reading, Placement { moved: true, ..on_arrival });
            }
            Stamp::Clock(time) | Stamp::Uptime(time) if !self.options.has_clock => {
                return self.deliver(handle, reading, Placement { time, ..on_arrival });
            }
            Stamp::Clock(stamp) | Stamp::Uptime(stamp) => stamp,
        };
        handle.device.counts_uptime = matches!(reading.stamp, Stamp::Uptime(_));
        let observation = Observation { stamp, arrival: now };
        if handle.device.clock.holds_only_repeats() {
            self.end_hold_of_repeats(handle, observation)?;
        }
        let context = self.clock_context(handle);
        // A marker refers to the past by design, so its stamp says nothing about the clock.
        let is_past_marker = reading.is_marker() && handle.device.clock.has_passed(observation);
        let verdict = if !is_past_marker {
            handle.device.clock.observe(observation, &context)
        } else if handle.device.held.is_empty() {
            Verdict::Take
        } else {
            Verdict::Hold
        };
        match verdict {
            Verdict::Take => self.apply_fate(handle, reading, observation, Fate::Keep),
            Verdict::TakeAtArrival => self.apply_fate(handle, reading, observation, Fate::AtArrival),
            Verdict::Hold => self.hold(handle, HeldReading(observation, reading.clone(), false)),
            Verdict::End(ending) => {
                self.enqueue(handle, &HeldReading(observation, reading.clone(), false))?;
                self.settle(handle, ending)
            }
        }
    }

    /// Delivers a reading at the time that the device's clock gives it, or reports the reading as an outlier.
    pub(super) fn apply_fate(
        &mut self,
        handle: &mut DeviceHandle,
        reading: &Reading,
        observation: Observation,
        fate: Fate,
    ) -> Result<()> {
        let context = self.clock_context(handle);
        if let Some(placement) = handle.device.clock.place(fate, observation, &context) {
            return self.deliver(handle, reading, placement);
        }
        self.count(handle.source, Disposition::Outlier, u64::from(!reading.is_marker()));
        handle.device.counters.note(Disposition::Outlier);
        self.emit(
            Body::Outlier(ReadingRecord::of(&handle.source.name, reading, observation.stamp)),
            Provenance { labels: handle.labels(), ..Provenance::default() },
        );
        Ok(())
    }

    /// Hands a timed reading to the rules, and advances the device's watermark.
    fn deliver(&mut self, handle: &mut DeviceHandle, reading: &Reading, placement: Placement) -> Result<()> {
        let clock_epoch = self.meta.clock.clock_epoch();
        let basis = match (reading.stamp, placement.moved) {
            (Stamp::Arrival, _) => Basis::Arrival(clock_epoch),
            (_, true) => Basis::Moved(clock_epoch),
            (_, false) => Basis::Own,
        };
        let time = self.fit_into_epoch(handle, basis, placement)?;
        handle.note_labels(reading);
        let labels = if handle.has_labels() { Some(handle.labels()) } else { None };
        let labels = labels.as_deref().unwrap_or_default();
        let out_of_order = handle.clock.out_of_order;
        let source = handle.source;
        let device = &mut *handle.device;
        let now = self.now();
        device.watermark = device.watermark_now(&self.meta.clock);
        device.basis = Some(basis);
        let watermark = device.watermark_now(&self.meta.clock);
        if time > device.highest && !reading.is_marker() {
            device.highest = time;
            device.projection = time.lead_over(device.heard);
        }
        let quiet_for = now - device.heard;
        let device_generator = Bounded(out_of_order);
        let generator = if out_of_order == source.clock.out_of_order { &*source.watermarks } else { &device_generator };
        generator.on_reading(&mut device.as_seen_by_generator(quiet_for), reading, time);

        let timing = Timing {
            time,
            corrected: matches!(basis, Basis::Moved(_)),
            unsynced_period: basis.clock_epoch().and(self.meta.clock.unsynced_period()),
        };
        let sample = function::Sample {
            reading,
            source: Some(&source.name),
            timing,
            epoch: device.epoch,
            labels,
            window: None,
            data: None,
        };
        let element = Element {
            sample,
            origin: &source.name,
            source_id: Some(source.id),
            device_watermark: watermark,
            is_revision: false,
        };
        if !reading.is_marker() {
            self.count(source, Disposition::Accepted, 1);
            if handle.is_withheld {
                self.count_withheld();
            } else if self.options.reports_readings {
                self.emit(Body::Reading(element.reading_record()), self.provenance(timing, labels.to_vec()));
            }
        }
        let mut first_problem = None;
        for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
            let disposition = self.apply(rule, &element, handle)?;
            self.count_at(rule, disposition, u64::from(!reading.is_marker()));
            let is_problem = matches!(disposition, Disposition::Late | Disposition::Rejected | Disposition::Failed);
            if is_problem && first_problem.is_none() {
                first_problem = Some(disposition);
            }
        }
        if let Some(disposition) = first_problem {
            handle.device.counters.note(disposition);
        }
        // The rules come first, since one of them may begin an era.
        if !reading.is_marker() {
            self.keep_in_history(handle, &element.sample, basis);
        }
        self.deliver_messages(Some(handle))
    }

    #[inline(always)]
    fn keep_in_history(&mut self, handle: &DeviceHandle, sample: &function::Sample, basis: Basis) {
        let (now, era) = (self.now(), self.meta.era);
        let Some(history) = self.state.rows.history() else { return };
        let Timing { time, unsynced_period, .. } = sample.timing;
        let origin = match basis {
            Basis::Own => TimeOrigin::Device,
            Basis::Moved(_) => TimeOrigin::Moved,
            Basis::Arrival(_) => TimeOrigin::Arrival,
        };
        let date = if let Stamp::Clock(date) = sample.reading.stamp { Some(date) } else { None };
        history.push(
            (handle.arrival.unwrap_or(now), now),
            &handle.source.name,
            sample.reading,
            &Placing { time, epoch: sample.epoch, era, origin, unsynced_period, date },
        );
    }

    /// Gives a reading to the first rule of a chain. Even a reading that the rule doesn't want advances its watermark.
    fn apply(&mut self, rule: &Rule, element: &Element, handle: &DeviceHandle) -> Result<Disposition> {
        let reading = element.sample.reading;
        self.notices.observe(rule, reading, self.meta.clock.mono());
        let is_wanted = rule.wants(element.row());
        let is_input = is_wanted && !reading.is_marker();
        let disposition = if is_input { Disposition::Accepted } else { Disposition::Filtered };
        if rule.operator.watches_arrivals() && rule.followers.is_empty() {
            return Ok(disposition);
        }
        if handle.is_withheld
            && is_input
            && !rule.spec.kind.may_raise_events()
            && !self.can_send_later(rule, handle, element.sample.time())
        {
            return Ok(if rule.operator.reach().is_none() { Disposition::Rejected } else { Disposition::Late });
        }
        let incoming = IncomingReading { element, handle, is_wanted };
        let Some(template) = &rule.spec.group_by else {
            let instance = self.instance_at(handle, rule)?;
            let mut context = Context::at_device(self, rule, handle, instance);
            let disposition = context.receive_reading(incoming)?;
            Instance::put_back(context.instance, &mut context.runtime.state)?;
            return Ok(disposition);
        };
        match rule.group_of(template, element.row()) {
            Ok(name) => self.apply_at_group(rule, &name, incoming),
            Err(reason) if is_input => self.reject_reading(element, reason),
            Err(_) => Ok(disposition),
        }
    }

    #[inline(never)]
    fn apply_at_group(&mut self, rule: &Rule, name: &str, incoming: IncomingReading) -> Result<Disposition> {
        let mut context = Context::open(self, rule, InstanceKey::Named(name))?;
        let disposition = context.receive_reading(incoming)?;
        context.release()?;
        Ok(disposition)
    }

    /// Returns the time to use for a reading. First starts a new epoch if the reading is on another clock than the
    /// earlier readings, and would clash with them.
    fn fit_into_epoch(&mut self, handle: &mut DeviceHandle, basis: Basis, placement: Placement) -> Result<EventTime> {
        let Placement { time, moved, fresh, in_order } = placement;
        let watermark = handle.device.watermark_now(&self.meta.clock);
        let changes_clock = handle.device.basis.is_some_and(|before| before != basis);
        // A better estimate of the skew must not make a reading late that was in order.
        if moved && in_order && !changes_clock && handle.device.highest - time <= TOLERANCE * 2 {
            return Ok(time.max(watermark + Span::MILLI));
        }
        let jumps_back = (fresh || changes_clock) && time <= watermark;
        // Times from an unsynchronised gateway may yet be corrected, so they can't share a window with other times.
        let mixes_with_unsynced = changes_clock && self.meta.clock.unsynced_period().is_some();
        if jumps_back || mixes_with_unsynced {
            self.start_epoch(handle)?;
        }
        Ok(time)
    }
}

impl Context<'_, '_> {
    #[inline]
    pub(in crate::engine) fn receive_reading(&mut self, incoming: IncomingReading) -> Result<Disposition> {
        let mut disposition = Disposition::Filtered;
        self.process_reading(incoming, |context| {
            context.confirm(incoming.element.sample.reading, incoming.is_wanted)?;
            context.call(0, |context| {
                if incoming.is_wanted && !incoming.element.sample.reading.is_marker() {
                    disposition = context.rule.operator.on_reading(context, incoming.element)?;
                } else if !incoming.is_wanted {
                    context.pass_over(incoming.element, incoming.handle.source)?;
                }
                Ok(())
            })
        })?;
        Ok(disposition)
    }
}

impl<'a> Runtime<'a> {
    pub(in crate::engine) fn rules_of<'s>(&self, source: &'s Source) -> impl Iterator<Item = &'a Rule> + use<'a, 's> {
        let rules = &self.catalog.rules;
        source.rules.iter().filter_map(move |&index| rules.get(index))
    }
}
