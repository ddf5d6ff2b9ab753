//! Hands a rule's records to the rules that take their input `from` it.
//!
//! A chain shares one key, and so one watermark. That has moved on by the time a record is made, so each record brings
//! the watermark from before it, and a rule's timers run only after those of the rule above it.

use serde_json::Value;

use super::catalog::Rule;
use super::context::{Context, Follows, Heard, Place};
use super::tally::Counted;
use super::world::World;
use crate::function::{Sample, Timing, WindowMark};
use crate::reading::{Field, Labels, Reading, by_name};
use crate::rule::Timed;
use crate::state::Result;
use crate::time::EventTime;

/// A record, as a reading.
pub(super) struct Passed {
    reading: Reading,
    source: Option<String>,
    timing: Timing,
    epoch: i64,
    window: Option<WindowMark>,
    data: Option<Value>,
    hold: EventTime,
    hops: u16,
    is_revision: bool,
    labels: Labels,
}

impl Passed {
    fn timed<'a>(&'a self, maker: &'a Rule, watermark: EventTime) -> Timed<'a> {
        let Passed { ref reading, timing, epoch, window, .. } = *self;
        let sample = Sample {
            reading,
            source: self.source.as_deref(),
            timing,
            epoch,
            labels: &self.labels,
            window,
            data: self.data.as_ref(),
        };
        Timed {
            sample,
            origin: self.source.as_deref().unwrap_or(&maker.spec.name),
            source_id: None,
            device_watermark: watermark,
            is_revision: self.is_revision,
        }
    }
}

impl<'a> Context<'a, '_> {
    pub fn has_followers(&self) -> bool {
        !self.rule.followers.is_empty()
    }

    /// Keeps a record for the rules further down.
    pub fn pass(&mut self, timing: Timing, mut fields: Vec<Field>, window: Option<WindowMark>, data: Option<Value>) {
        let labels = self.labels();
        fields.sort_by(|a, b| by_name(&a.name, &b.name));
        fields.dedup_by(|a, b| a.name == b.name);
        let reading = Reading {
            device: self.key().into(),
            fields,
            labels: [&[("key".into(), self.key().into())], &labels[..]].concat(),
            ..Reading::default()
        };
        let source = self.source().map(|source| source.name.clone());
        let record = Passed {
            reading,
            source,
            timing,
            epoch: self.epoch(),
            window,
            data,
            hold: self.hold,
            hops: self.hops,
            is_revision: self.is_revising,
            labels,
        };
        self.passed.get_or_insert_default().push(record);
    }

    /// Gives the rules further down the records so far, and then the watermark.
    pub(super) fn pass_on(&mut self, heard: Option<Heard>) -> Result<()> {
        self.hand_over(heard, |context| context.review_group())
    }

    /// Gives them the last records of an epoch, before they find out that it has ended.
    pub(super) fn pass_on_unreviewed(&mut self) -> Result<()> {
        if self.passed.is_none() { Ok(()) } else { self.hand_over(None, |_| Ok(())) }
    }

    fn hand_over(&mut self, heard: Option<Heard>, review: fn(&mut Context) -> Result<()>) -> Result<()> {
        let (maker, place, passed) = (self.rule, self.place(), self.passed.take().unwrap_or_default());
        for rule in self.world.catalog.followers_of(maker) {
            if rule.spec.regroup.is_some() {
                passed.iter().try_for_each(|record| self.world.regroup(maker, rule, record))?;
                continue;
            }
            if passed.is_empty() && heard.is_none() {
                continue;
            }
            let mut follower = Context::load(self.world, rule, place)?;
            let seen = if matches!(follower.follows, Follows::Group(_)) { follower.watermark } else { EventTime::MIN };
            review(&mut follower)?;
            let receive = |follower: &mut Context| {
                let (reached, seen) = (follower.watermark, seen.min(follower.watermark));
                for record in &passed {
                    follower.watermark = match heard {
                        // The device's watermark has moved, and the follower is still at the one from before.
                        Some(_) if matches!(follower.follows, Follows::Device(_)) => record.hold,
                        _ => record.hold.clamp(seen, reached),
                    };
                    follower.receive(&record.timed(maker, follower.watermark), record.hops)?;
                }
                follower.watermark = reached;
                Ok(())
            };
            match heard {
                Some(heard) => follower.take(heard, receive).and_then(|()| follower.release())?,
                None => {
                    receive(&mut follower).and_then(|()| follower.review_group()).and_then(|()| follower.finish())?
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, timed: &Timed, hops: u16) -> Result<()> {
        let mut fate = Counted::Filtered;
        if self.rule.wants(timed.sample.reading) {
            self.call(hops, |context| context.rule.logic.on_reading(context, timed).map(|own| fate = own))?;
        }
        self.world.count_at(self.rule, fate, 1);
        Ok(())
    }
}

impl<'w> World<'w> {
    fn regroup(&mut self, maker: &Rule, rule: &Rule, record: &Passed) -> Result<()> {
        let template = rule.spec.regroup.as_ref().filter(|_| rule.wants(&record.reading));
        let timed = record.timed(maker, EventTime::MIN);
        let fate = match template.map(|template| rule.group_of(template, &record.reading)) {
            Some(Ok(name)) => {
                let mut follower = Context::open(self, rule, Place::Named(&name))?;
                follower.receive(&timed, record.hops)?;
                return follower.finish();
            }
            Some(Err(reason)) => self.reject_reading(&timed, reason)?,
            None => Counted::Filtered,
        };
        self.count_at(rule, fate, 1);
        Ok(())
    }

    /// Opens an instance for anything but its input. The rules above it have their turn first.
    pub(super) fn enter<'a>(&'a mut self, rule: &'w Rule, place: Place<'a>) -> Result<Context<'a, 'w>> {
        if let Some(above) = self.catalog.above(rule).filter(|_| rule.spec.regroup.is_none()) {
            self.enter(above, place)?.finish()?;
        }
        Context::open(self, rule, place)
    }
}
