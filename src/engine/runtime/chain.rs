//! Hands a rule's records to the rules that take their input `from` it.
//!
//! The rules of a chain share one key, and so one watermark. The watermark has already advanced when a record is made,
//! so each record carries the watermark from before it. A rule's timers run only after those of its parent, the rule
//! that it takes its input from.

use serde_json::Value;

use super::Runtime;
use super::context::{Context, IncomingReading, InstanceKey, TimeSource};
use super::counters::Disposition;
use super::operator::Element;
use crate::engine::catalog::Rule;
use crate::engine::rule::query::PassedRow;
use crate::engine::schema::Bounds;
use crate::function::{Sample, Timing, WindowMark};
use crate::model::reading::{Field, Labels, Reading, by_name};
use crate::model::record::WindowFields;
use crate::model::time::{EventTime, Span};
use crate::storage::Result;

/// A rule's record, in the form of a reading for the rule's followers.
pub(in crate::engine) struct ChainedRecord {
    reading: Reading,
    source: Option<String>,
    /// Between the stages of a query: the table that the record is a row of.
    table: Option<String>,
    timing: Timing,
    epoch: i64,
    window: Option<WindowMark>,
    data: Option<Value>,
    hold: EventTime,
    hops: u16,
    is_revision: bool,
    /// It has no fields, and only says that the record of this time has been revised, or may be.
    is_notice: bool,
    labels: Labels,
}

impl ChainedRecord {
    fn element<'a>(&'a self, producer: &'a Rule, watermark: EventTime) -> Element<'a> {
        let ChainedRecord { ref reading, timing, epoch, window, .. } = *self;
        let sample = Sample {
            reading,
            source: self.source.as_deref(),
            timing,
            epoch,
            labels: &self.labels,
            window,
            data: self.data.as_ref(),
        };
        Element {
            sample,
            origin: self.table.as_deref().or(self.source.as_deref()).unwrap_or(&producer.spec.name),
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

    /// A record that is not a window's.
    fn chained(&self, timing: Timing, reading: Reading, labels: Labels) -> ChainedRecord {
        ChainedRecord {
            reading,
            source: self.source().map(|source| source.name.clone()),
            table: None,
            timing,
            epoch: self.epoch(),
            window: None,
            data: None,
            hold: self.hold,
            hops: self.hops,
            is_revision: self.is_revising,
            is_notice: false,
            labels,
        }
    }

    fn chained_fields(&self, timing: Timing, key: &str, mut fields: Vec<Field>, labels: Labels) -> ChainedRecord {
        fields.sort_by(|a, b| by_name(&a.name, &b.name));
        fields.dedup_by(|a, b| a.name == b.name);
        let with_key = [&[("key".into(), key.into())], &labels[..]].concat();
        self.chained(timing, Reading { device: key.into(), fields, labels: with_key, ..Reading::default() }, labels)
    }

    fn pass(&mut self, record: ChainedRecord) {
        self.passed.get_or_insert_default().push(record);
    }

    /// Queues a function's record for the rule's followers.
    pub fn pass_data(&mut self, timing: Timing, fields: Vec<Field>, data: Value) {
        self.pass(ChainedRecord { data: Some(data), ..self.chained_fields(timing, self.key(), fields, self.labels()) });
    }

    /// Queues a row of `table` for the next stage of a query.
    pub fn pass_reading(&mut self, timing: Timing, reading: Reading, table: &str) {
        self.pass(ChainedRecord { table: Some(table.into()), ..self.chained(timing, reading, self.labels()) });
    }

    /// Queues a window's record, with fields that have names such as `temp.mean`, or else a query's rows.
    pub fn pass_window(
        &mut self,
        timing: Timing,
        mark: WindowMark,
        figures: &WindowFields,
        labels: &Labels,
        replaces: &[Bounds],
    ) {
        if self.is_revising {
            let moved = replaces.iter().filter(|(_, end)| *end != mark.end);
            moved.for_each(|(_, end)| self.pass_revised(*end - Span::MILLI));
        }
        let window = Some(mark);
        match self.rule.operator.query() {
            // The next stage is worked out again as a whole.
            Some(_) if self.is_revising && self.rule.spec.is_inner() => self.pass_revised(timing.time),
            Some(query) => {
                let rows = query.rows_to_pass(self.key(), (mark.start, mark.end), figures);
                if rows.is_empty() && self.is_revising {
                    self.pass_revised(timing.time);
                }
                for PassedRow { table, key, fields, data } in rows {
                    self.pass(ChainedRecord {
                        table,
                        window,
                        data,
                        ..self.chained_fields(timing, &key, fields, labels.clone())
                    });
                }
            }
            None => {
                let mut fields = Vec::new();
                for (field, aggregates) in &figures.0 {
                    let values = aggregates.0.iter().filter_map(|(name, aggregate)| Some((name, aggregate.value()?)));
                    fields.extend(values.map(|(name, value)| Field { name: format!("{field}.{name}").into(), value }));
                }
                self.pass(ChainedRecord { window, ..self.chained_fields(timing, self.key(), fields, labels.clone()) });
            }
        }
    }

    /// Tells the windows further down the chain that their input of this time can't be relied on.
    pub fn pass_revised(&mut self, time: EventTime) {
        if self.has_followers() {
            let timing = Timing { time, corrected: false, unsynced_period: None };
            self.pass(ChainedRecord { is_notice: true, ..self.chained(timing, Reading::default(), Labels::new()) });
        }
    }

    /// Gives the followers the queued records, and then the watermark.
    pub(in crate::engine) fn pass_on(&mut self, incoming: Option<IncomingReading>) -> Result<()> {
        self.hand_over(incoming, |context| context.review_group())
    }

    /// Gives the followers the last records of an epoch, before they find out that the epoch has ended.
    pub(in crate::engine) fn pass_on_unreviewed(&mut self) -> Result<()> {
        if self.passed.is_none() { Ok(()) } else { self.hand_over(None, |_| Ok(())) }
    }

    fn hand_over(&mut self, incoming: Option<IncomingReading>, review: fn(&mut Context) -> Result<()>) -> Result<()> {
        let producer = self.rule;
        let key = self.instance_key();
        let records = self.passed.take().unwrap_or_default();
        for rule in self.runtime.catalog.followers_of(producer) {
            for record in records.iter().filter(|record| !record.is_notice) {
                self.runtime.notices.observe(rule, &record.reading, self.runtime.meta.clock.mono());
            }
            if rule.spec.regroup.is_some() {
                for record in records.iter().filter(|record| !record.is_notice) {
                    self.runtime.regroup(producer, rule, record)?;
                }
                continue;
            }
            if records.is_empty() && incoming.is_none() {
                continue;
            }
            let mut follower = Context::load(self.runtime, rule, key)?;
            let before_review = match follower.time_source {
                TimeSource::Group(_) => follower.watermark,
                _ => EventTime::MIN,
            };
            review(&mut follower)?;
            let receive_all = |follower: &mut Context| {
                let reached = follower.watermark;
                let floor = before_review.min(reached);
                for record in &records {
                    follower.watermark = match incoming {
                        // The device's watermark has advanced, but the follower is still at the earlier watermark.
                        Some(_) if matches!(follower.time_source, TimeSource::Device(_)) => record.hold,
                        _ => record.hold.clamp(floor, reached),
                    };
                    // A session that this record touches must not close just before it.
                    if follower.rule.operator.reach().is_some_and(|reach| reach.is_session())
                        && follower.watermark == record.timing.time - Span::MILLI
                    {
                        follower.watermark = follower.watermark - Span::MILLI;
                    }
                    if record.is_notice {
                        follower.receive_notice(record)?;
                    } else {
                        follower.receive_record(&record.element(producer, follower.watermark), record.hops)?;
                    }
                }
                follower.watermark = reached;
                Ok(())
            };
            match incoming {
                Some(incoming) => {
                    follower.process_reading(incoming, receive_all)?;
                    follower.release()?;
                }
                None => {
                    receive_all(&mut follower)?;
                    follower.review_group()?;
                    follower.finish()?;
                }
            }
        }
        Ok(())
    }

    /// A window that can't follow a revision counts it as late.
    fn receive_notice(&mut self, notice: &ChainedRecord) -> Result<()> {
        self.call(notice.hops, |context| {
            context.is_revising = notice.is_revision;
            if !context.rule.operator.on_revised_input(context, notice.timing.time)? && notice.is_revision {
                context.count_late();
                context.runtime.count_at(context.rule, Disposition::Late, 1);
            }
            Ok(())
        })
    }

    fn receive_record(&mut self, element: &Element, hops: u16) -> Result<()> {
        let passed = |context: &Context| context.passed.as_ref().map_or(0, Vec::len);
        let passed_before = passed(self);
        let mut disposition = Disposition::Filtered;
        let reading = element.sample.reading;
        let is_wanted = self.rule.wants(element.row());
        self.confirm(reading, is_wanted)?;
        if is_wanted {
            self.call(hops, |context| {
                disposition = context.rule.operator.on_reading(context, element)?;
                Ok(())
            })?;
        }
        // The earlier record may have had an effect that this one lacks.
        if element.is_revision
            && passed(self) == passed_before
            && (self.rule.spec.kind.is_function() || disposition == Disposition::Filtered)
        {
            self.is_revising = true;
            self.rule.operator.on_revised_input(self, element.sample.time())?;
        }
        self.runtime.count_at(self.rule, disposition, 1);
        Ok(())
    }
}

impl<'w> Runtime<'w> {
    fn regroup(&mut self, producer: &Rule, rule: &Rule, record: &ChainedRecord) -> Result<()> {
        let element = record.element(producer, EventTime::MIN);
        let template = rule.spec.regroup.as_ref().filter(|_| rule.wants(element.row()));
        let disposition = match template.map(|template| rule.group_of(template, element.row())) {
            Some(Ok(name)) => {
                let mut follower = Context::open(self, rule, InstanceKey::Named(&name))?;
                follower.receive_record(&element, record.hops)?;
                return follower.finish();
            }
            Some(Err(reason)) => self.reject_reading(&element, reason)?,
            None => Disposition::Filtered,
        };
        self.count_at(rule, disposition, 1);
        Ok(())
    }

    /// Opens an instance for anything other than its input. The rules before it in the chain run first.
    pub(in crate::engine) fn enter<'a>(&'a mut self, rule: &'w Rule, key: InstanceKey<'a>) -> Result<Context<'a, 'w>> {
        if let Some(parent) = self.catalog.parent_of(rule)
            && rule.spec.regroup.is_none()
        {
            self.enter(parent, key)?.finish()?;
        }
        Context::open(self, rule, key)
    }
}
