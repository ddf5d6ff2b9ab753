//! A reading's way from the decoder to the rules: repeats, the device's clock, the hold, the watermark.

use serde::{Deserialize, Serialize};

use super::address::Part;
use super::catalog::{Rule, Source};
use super::context::{Context, Heard, Place};
use super::device::{Basis, Visit};
use super::instance::Instance;
use super::tally::Counted;
use super::world::{Provenance, World};
use crate::clock::{Ending, Fate, Placement, Sample, TOLERANCE, Verdict};
use crate::decode::Decoded;
use crate::function::{self, Timing};
use crate::limits;
use crate::reading::{Reading, Stamp};
use crate::record::{Body, Single};
use crate::rule::Timed;
use crate::state::{Key, Result, StateError};
use crate::time::{EventTime, Span};
use crate::watermark::Bounded;

/// How many of the oldest readings a full hold settles at once.
const OVERFLOW: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Held<R>(Sample, R);

fn held_key(visit: &Visit, number: u64) -> Key {
    visit.key().part(Part::Held).number(number.cast_signed())
}

impl World<'_> {
    pub(super) fn decoded(&mut self, source: &Source, topic: Option<&str>, decoded: Decoded) -> Result<()> {
        match decoded {
            Decoded::Reading(reading) => self.take(source, reading).and_then(|()| self.deliver_letters(None))?,
            Decoded::Rejected { reason, payload, device } => {
                self.reject(&source.name, topic, device.as_deref(), reason, payload);
                self.count_rejection(source, device.as_deref())?;
            }
            Decoded::AlsoRejected { device } => self.count_rejection(source, device.as_deref())?,
            Decoded::Filtered(numbered) => self.pass_over(source, numbered)?,
            Decoded::Ignored => self.count(source, Counted::Ignored, 1),
        }
        Ok(())
    }

    fn take(&mut self, source: &Source, reading: &Reading) -> Result<()> {
        // The steps of `visit`, so that the visit is built in place.
        let mut visit = Visit::new(source, &reading.device, self.device(source, &reading.device)?);
        self.catch_up(&mut visit)?;
        if reading.sequence.is_none() || !self.is_repeat(&mut visit, reading, reading.is_marker())? {
            let gap = self.now() - visit.device.heard;
            visit.device.clock.note_gap(gap);
            visit.device.heard = self.now();
            visit.is_speaking = true;
            // Text that is kept only for a batch or a script must not make a broken sensor look alive.
            let is_alive = !source.takes_any_text
                || reading.is_marker()
                || reading.fields.iter().any(|field| field.number.is_some());
            for rule in
                self.rules_of(source).filter(|rule| rule.logic.watches_arrivals() && is_alive && rule.wants(reading))
            {
                let mut instance = Context::open(self, rule, Place::Device(&visit))?;
                instance.call(0, |instance| rule.logic.on_arrival(instance))?;
                instance.finish()?;
            }
            self.give_time(&mut visit, reading)?;
        }
        self.leave(visit)
    }

    /// Its sequence number has come, though the reading goes no further.
    fn pass_over(&mut self, source: &Source, numbered: Option<&Reading>) -> Result<()> {
        let mut is_repeat = false;
        if let Some(reading) = numbered {
            let mut visit = self.visit(source, &reading.device)?;
            is_repeat = visit.is_known() && self.is_repeat(&mut visit, reading, false)?;
            self.leave(visit)?;
        }
        self.count(source, Counted::Filtered, u64::from(!is_repeat));
        Ok(())
    }

    fn give_time(&mut self, visit: &mut Visit, reading: &Reading) -> Result<()> {
        let (clock, now) = (&self.root.clock, self.now());
        let on_arrival = Placement { time: clock.wall().as_event_time(), moved: false, fresh: false, in_order: true };
        let stamp = match reading.stamp {
            Stamp::Arrival => return self.deliver(visit, reading, on_arrival),
            Stamp::NeverSet => return self.deliver(visit, reading, Placement { moved: true, ..on_arrival }),
            Stamp::Clock(time) | Stamp::Uptime(time) if !self.options.has_clock => {
                return self.deliver(visit, reading, Placement { time, ..on_arrival });
            }
            Stamp::Clock(stamp) | Stamp::Uptime(stamp) => stamp,
        };
        visit.device.counts_uptime = matches!(reading.stamp, Stamp::Uptime(_));
        let (sample, around) = (Sample { stamp, arrival: now }, self.surroundings(visit));
        // A marker speaks of the past by design, so its stamp says nothing about the clock.
        let verdict = match reading.is_marker() && visit.device.clock.has_passed(sample) {
            true if visit.device.held.is_empty() => Verdict::Take,
            true => Verdict::Hold,
            false => visit.device.clock.observe(sample, &around),
        };
        match verdict {
            Verdict::Take => self.conclude(visit, reading, sample, Fate::Keep),
            Verdict::Hold => self.hold(visit, reading, sample),
            Verdict::End(ending) => {
                self.enqueue(visit, reading, sample)?;
                self.settle(visit, ending)
            }
        }
    }

    fn enqueue(&mut self, visit: &mut Visit, reading: &Reading, sample: Sample) -> Result<()> {
        self.state.rows.save(&held_key(visit, visit.device.held.end), &Held(sample, reading))?;
        visit.device.held.end += 1;
        self.tallies().adjust(visit.source, |tally| tally.held += u64::from(!reading.is_marker()));
        Ok(())
    }

    fn hold(&mut self, visit: &mut Visit, reading: &Reading, sample: Sample) -> Result<()> {
        self.enqueue(visit, reading, sample)?;
        // Its groups must wait for it, or it would be late by the time that it is settled.
        let catalog = self.catalog;
        for rule in
            self.rules_of(visit.source).filter(|rule| rule.spec.has_groups() && catalog.head_of(rule).wants(reading))
        {
            if let Some(Ok(name)) = rule.spec.group_by.as_ref().map(|template| rule.group_of(template, reading)) {
                let mut group = self.enter(rule, Place::Named(&name))?;
                group.await_member(visit)?;
                group.finish()?;
            }
        }
        if visit.device.held.end - visit.device.held.start > limits::HELD_READINGS {
            self.settle_oldest(visit, &Ending::Overflow, OVERFLOW)?;
        }
        Ok(())
    }

    /// Ends the device's hold, if it has one.
    pub fn settle(&mut self, visit: &mut Visit, ending: Ending) -> Result<()> {
        if !visit.device.held.is_empty() {
            self.settle_oldest(visit, &ending, usize::MAX)?;
            visit.device.held = 0..0;
            visit.device.clock.end_hold();
        }
        Ok(())
    }

    fn settle_oldest(&mut self, visit: &mut Visit, ending: &Ending, most: usize) -> Result<()> {
        let numbers = visit.device.held.clone();
        let samples =
            numbers.clone().map(|number| self.held::<serde::de::IgnoredAny>(visit, number).map(|held| held.0));
        let fates = visit.device.clock.fates(ending, &samples.collect::<Result<Vec<_>>>()?, &self.surroundings(visit));
        for (number, fate) in numbers.zip(fates).take(most) {
            let Held(sample, reading) = self.held::<Reading>(visit, number)?;
            self.state.rows.delete(&held_key(visit, number))?;
            visit.device.held.start += 1;
            let count = u64::from(!reading.is_marker());
            self.tallies().adjust(visit.source, |tally| tally.held = tally.held.saturating_sub(count));
            self.conclude(visit, &reading, sample, fate)?;
        }
        Ok(())
    }

    fn held<R: serde::de::DeserializeOwned>(&self, visit: &Visit, number: u64) -> Result<Held<R>> {
        self.state
            .rows
            .load(&held_key(visit, number))?
            .ok_or_else(|| StateError::Damaged("a held reading is gone".into()))
    }

    fn conclude(&mut self, visit: &mut Visit, reading: &Reading, sample: Sample, fate: Fate) -> Result<()> {
        let around = self.surroundings(visit);
        if let Some(placement) = visit.device.clock.place(fate, sample, &around) {
            return self.deliver(visit, reading, placement);
        }
        self.count(visit.source, Counted::Outlier, u64::from(!reading.is_marker()));
        visit.device.mishaps.note(Counted::Outlier);
        self.emit(
            Body::Outlier(Single::of(&visit.source.name, reading, sample.stamp)),
            Provenance { labels: visit.labels(), ..Provenance::default() },
        );
        Ok(())
    }

    /// Hands a reading with its time to the rules, and moves the watermark after it.
    fn deliver(&mut self, visit: &mut Visit, reading: &Reading, placement: Placement) -> Result<()> {
        let era = self.root.clock.era();
        let basis = match (reading.stamp, placement.moved) {
            (Stamp::Arrival, _) => Basis::Arrival(era),
            (_, true) => Basis::Moved(era),
            (_, false) => Basis::Own,
        };
        let time = self.fit_into_epoch(visit, basis, placement)?;
        visit.note_labels(reading);
        let (labels, out_of_order) = (visit.has_labels().then(|| visit.labels()), visit.clock.out_of_order);
        let labels = labels.as_deref().unwrap_or_default();
        let (source, device, now) = (visit.source, &mut *visit.device, self.now());
        device.watermark = device.watermark_now(&self.root.clock);
        device.basis = Some(basis);
        let watermark = device.watermark_now(&self.root.clock);
        if time > device.highest && !reading.is_marker() {
            (device.highest, device.projection) = (time, time.lead_over(device.heard));
        }
        let quiet_for = now - device.heard;
        let own = Bounded(out_of_order);
        let watermarks = if out_of_order == source.clock.out_of_order { &*source.watermarks } else { &own };
        watermarks.on_reading(&mut device.as_seen_by_generator(quiet_for), reading, time);

        let timing = Timing {
            time,
            corrected: matches!(basis, Basis::Moved(_)),
            doubt: basis.era().and(self.root.clock.doubt()),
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
        let timed = Timed {
            sample,
            origin: &source.name,
            source_id: Some(source.id),
            device_watermark: watermark,
            is_revision: false,
        };
        if !reading.is_marker() {
            self.count(source, Counted::Accepted, 1);
            if self.options.reports_readings {
                self.emit(Body::Reading(timed.single()), self.provenance(timing, labels.to_vec()));
            }
        }
        let mut mishap = None;
        for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
            let fate = self.apply(rule, &timed, visit)?;
            self.count_at(rule, fate, u64::from(!reading.is_marker()));
            mishap = mishap.or(matches!(fate, Counted::Late | Counted::Rejected | Counted::Failed).then_some(fate));
        }
        mishap.into_iter().for_each(|fate| visit.device.mishaps.note(fate));
        self.deliver_letters(Some(visit))
    }

    /// Gives a reading to the first rule of a chain. Even one that the rule doesn't want moves its watermark.
    fn apply(&mut self, rule: &Rule, timed: &Timed, visit: &Visit) -> Result<Counted> {
        let reading = timed.sample.reading;
        let is_wanted = rule.wants(reading);
        let is_input = is_wanted && !reading.is_marker();
        let fate = if is_input { Counted::Accepted } else { Counted::Filtered };
        if rule.logic.watches_arrivals() && rule.followers.is_empty() {
            return Ok(fate);
        }
        let heard = Heard { timed, visit, is_wanted };
        let Some(template) = &rule.spec.group_by else {
            let instance = self.instance_at(visit, rule)?;
            let mut context = Context::at_device(self, rule, visit, instance);
            let fate = context.hear(heard)?;
            Instance::put_back(context.instance, &mut context.world.state)?;
            return Ok(fate);
        };
        match rule.group_of(template, reading) {
            Ok(name) => self.apply_at_group(rule, &name, heard),
            Err(reason) if is_input => self.reject_reading(timed, reason),
            Err(_) => Ok(fate),
        }
    }

    #[inline(never)]
    fn apply_at_group(&mut self, rule: &Rule, name: &str, heard: Heard) -> Result<Counted> {
        let mut context = Context::open(self, rule, Place::Named(name))?;
        let fate = context.hear(heard)?;
        context.release().map(|()| fate)
    }

    /// Starts an epoch if the reading belongs to another clock than those before it, and would clash with them.
    fn fit_into_epoch(&mut self, visit: &mut Visit, basis: Basis, placement: Placement) -> Result<EventTime> {
        let Placement { time, moved, fresh, in_order } = placement;
        let watermark = visit.device.watermark_now(&self.root.clock);
        let changes_clock = visit.device.basis.is_some_and(|before| before != basis);
        // A better estimate of the skew must not make a reading late that was in order.
        if moved && in_order && !changes_clock && visit.device.highest - time <= TOLERANCE * 2 {
            return Ok(time.max(watermark + Span::MILLI));
        }
        // Times from an unsynchronised gateway may yet be moved, so they can't share a window with others.
        if (fresh || changes_clock) && time <= watermark || changes_clock && self.root.clock.doubt().is_some() {
            self.start_epoch(visit)?;
        }
        Ok(time)
    }
}

impl Context<'_, '_> {
    #[inline(always)]
    fn hear(&mut self, heard: Heard) -> Result<Counted> {
        let mut fate = Counted::Filtered;
        self.take(heard, |instance| {
            instance.call(0, |instance| {
                if heard.is_wanted && !heard.timed.sample.reading.is_marker() {
                    fate = instance.rule.logic.on_reading(instance, heard.timed)?;
                }
                Ok(())
            })
        })?;
        Ok(fate)
    }
}

impl<'a> World<'a> {
    pub(super) fn rules_of<'s>(&self, source: &'s Source) -> impl Iterator<Item = &'a Rule> + use<'a, 's> {
        let rules = &self.catalog.rules;
        source.rules.iter().filter_map(move |&at| rules.get(at))
    }
}
