//! The scratch state in which a chain of rules is run on the history, one key at a time. It has no gateway clock.

use crate::engine::catalog::{Catalog, Rule, Source};
use crate::engine::notices::Notices;
use crate::engine::runtime::Runtime;
use crate::engine::runtime::context::{Context, IncomingReading, InstanceKey};
use crate::engine::runtime::device::DeviceHandle;
use crate::engine::runtime::messages::MessageQueue;
use crate::engine::runtime::operator::Element;
use crate::engine::runtime::repeats::Repeats;
use crate::engine::runtime::timer_index::TimerIndex;
use crate::engine::schema::{Basis, EngineMeta};
use crate::engine::{Options, Output};
use crate::function::{Sample, Timing};
use crate::model::reading::Reading;
use crate::model::time::EventTime;
use crate::storage::history::{Entry, TimeOrigin};
use crate::storage::{Cache, CachedRows, MemoryRows, Result};

pub(super) struct Shadow<'t> {
    chain: &'t Catalog,
    /// The name of the device or the group.
    name: String,
    /// The source of the key's device. A group has one stand-in for all its members, so that they share a watermark.
    source: &'t Source,
    pub watermark: EventTime,
    pub highest: EventTime,
    pub meta: EngineMeta,
    pub output: Vec<Output>,
    options: Options,
    cache: Cache,
    rows: MemoryRows,
    timer_index: TimerIndex,
    messages: MessageQueue,
    notices: Notices,
    repeats: Repeats,
}

impl<'t> Shadow<'t> {
    pub fn new(chain: &'t Catalog, source: &'t Source, cache_bytes: usize) -> Result<Shadow<'t>> {
        let rows = MemoryRows::default();
        Ok(Shadow {
            chain,
            name: String::new(),
            source,
            watermark: EventTime::MIN,
            highest: EventTime::MIN,
            meta: EngineMeta::default(),
            output: Vec::new(),
            options: Options { cache_bytes, reports_readings: false, has_clock: false },
            cache: Cache::new(cache_bytes),
            timer_index: TimerIndex::load(&rows)?,
            rows,
            messages: MessageQueue::default(),
            notices: Notices::default(),
            repeats: Repeats::default(),
        })
    }

    /// Makes this device or group the one that the other methods are about.
    pub fn turn_to(&mut self, name: &str) {
        name.clone_into(&mut self.name);
    }

    fn with_device(&mut self, action: impl FnOnce(&mut Runtime, &mut DeviceHandle) -> Result<()>) -> Result<()> {
        let Shadow { chain, options, cache, rows, meta, timer_index, output, messages, notices, repeats, .. } = self;
        let state = CachedRows { cache, rows };
        let mut runtime =
            Runtime { catalog: chain, options, state, meta, timer_index, output, messages, notices, repeats };
        let mut handle = runtime.open_device(self.source, &self.name)?;
        let device = &mut *handle.device;
        device.basis = Some(Basis::Own);
        device.watermark = self.watermark;
        device.highest = self.highest;
        action(&mut runtime, &mut handle)?;
        runtime.close_device(handle)
    }

    fn key<'a>(rule: &Rule, handle: &'a DeviceHandle) -> InstanceKey<'a> {
        if rule.spec.is_per_device() { InstanceKey::Device(handle) } else { InstanceKey::Named(handle.name) }
    }

    /// Calls `action` at each rule, from the first on.
    pub fn at_each_rule(&mut self, mut action: impl FnMut(&mut Context) -> Result<()>) -> Result<()> {
        self.with_device(|runtime, handle| {
            for rule in &runtime.catalog.rules {
                let mut context = Context::open(runtime, rule, Shadow::key(rule, handle))?;
                action(&mut context)?;
                context.finish()?;
            }
            Ok(())
        })
    }

    /// Gives the chain a reading. The watermark stays where it is.
    pub fn feed(&mut self, source: &Source, Entry { placing, reading, .. }: &Entry) -> Result<()> {
        let timing = Timing {
            time: placing.time,
            corrected: placing.origin == TimeOrigin::Moved,
            unsynced_period: placing.unsynced_period,
        };
        self.feed_reading(source, reading, timing, placing.era)
    }

    pub fn feed_reading(&mut self, source: &Source, reading: &Reading, timing: Timing, era: u32) -> Result<()> {
        self.meta.era = era;
        self.highest = self.highest.max(timing.time);
        self.give(source, reading, timing)
    }

    pub fn move_watermark(&mut self, watermark: EventTime) -> Result<()> {
        self.watermark = watermark;
        self.give(
            self.source,
            &Reading::default(),
            Timing { time: self.highest, corrected: false, unsynced_period: None },
        )
    }

    fn give(&mut self, source: &Source, reading: &Reading, timing: Timing) -> Result<()> {
        let device_watermark = self.watermark;
        self.with_device(|runtime, handle| {
            let Some(head) = runtime.catalog.rules.first() else { return Ok(()) };
            handle.note_labels(reading);
            let labels = match head.spec.group_by {
                None if handle.has_labels() => handle.labels(),
                Some(_) if head.spec.kind.is_function() => source.labels_of(reading),
                _ => Vec::new(),
            };
            let sample = Sample {
                reading,
                source: Some(&source.name),
                timing,
                epoch: 0,
                labels: &labels,
                window: None,
                data: None,
            };
            let element = Element {
                sample,
                origin: &source.name,
                source_id: Some(source.id),
                device_watermark,
                is_revision: false,
            };
            let is_wanted = reading.is_marker() || head.wants(element.row());
            let mut context = Context::open(runtime, head, Shadow::key(head, handle))?;
            context.receive_reading(IncomingReading { element: &element, handle, is_wanted })?;
            context.release()
        })
    }
}
