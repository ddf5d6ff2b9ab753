//! Read-only views of the engine's state. Inspection changes nothing, not even the cache.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalog::{Rule, Source};
use super::counters::{Counters, DeviceCounters};
use super::runtime::address::Owner;
use super::runtime::entries;
use super::runtime::operator::OpenWindow;
use super::schema::{Basis, Device, Due, EntryRow, Group, Incidents, Instance, RowPart, Timer};
use super::{Engine, EngineState};
use crate::model::time::{EventTime, Mono, NEVER_SET, Span, Wall};
use crate::storage::{Key, Peek, Result, Rows, Space};

/// How many keys one page scans.
const PAGE: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceView {
    pub source: String,
    pub device: String,
    pub heard: Wall,
    pub time_from: Option<TimeFrom>,
    /// The device's clock minus the gateway's. An uptime counter has no skew.
    pub skew_ms: Option<Span>,
    /// How fast the device's clock gains on the gateway's.
    pub drift_ppm: Option<f64>,
    pub watermark: Option<EventTime>,
    pub epoch: i64,
    pub held: u64,
    #[serde(flatten)]
    pub counters: DeviceCounters,
    pub labels: std::collections::BTreeMap<String, String>,
}

/// Where the times of a device's readings come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeFrom {
    Own,
    Corrected,
    Arrival,
    /// The arrival time, because the device's timestamps are not dates.
    NeverSet,
}

/// Something that a rule has at a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StateItem {
    /// The heading for a key. The key's other items follow it.
    Key {
        source: Option<String>,
        key: String,
        watermark: Option<EventTime>,
    },
    Window {
        start: EventTime,
        end: EventTime,
        readings: u64,
        fields: Value,
    },
    /// `clock` is `gateway`, `watermark`, `idle` or `watermark_or_idle`.
    Timer {
        name: String,
        clock: String,
        due: EventTime,
    },
    /// `kind` is `value`, `list` or `map`.
    State {
        kind: String,
        name: String,
        key: Option<String>,
        value: Value,
        expires: Option<Wall>,
    },
}

/// A part of a long list, and where the next part begins.
pub struct Page<T, Next = Key> {
    pub items: Vec<T>,
    pub next: Option<Next>,
}

/// The position in a listing of state items.
#[derive(Clone, Default)]
pub struct Bookmark {
    /// The index of the source being listed, since several sources may have a device of one name.
    owner: usize,
    within: Option<Key>,
}

fn if_plausible(time: EventTime) -> Option<EventTime> {
    EventTime::PLAUSIBLE.contains(&time).then_some(time)
}

impl Engine {
    pub fn counters(&self) -> Counters {
        self.state.meta.counters.total.into()
    }

    /// Each source's counters, in the order of the plan.
    pub fn source_counters(&self) -> Vec<Counters> {
        let EngineState { catalog, meta, .. } = &self.state;
        let sources = catalog.planned.iter().filter_map(|id| catalog.source(*id).ok());
        sources.map(|source| meta.counters.of_source(source).into()).collect()
    }

    /// Each rule's counters, in the order of the plan. A rule with `from` counts the records that it is given.
    pub fn rule_counters(&self) -> Vec<Counters> {
        let EngineState { catalog, meta, .. } = &self.state;
        let with_held = |rule: &Rule| {
            let feeds_rule = |source: &&Source| rule.spec.from.is_none() && source.rules.contains(&rule.index);
            let held =
                catalog.sources.iter().filter(feeds_rule).map(|source| meta.counters.of_source(source).held).sum();
            Counters { held, ..meta.counters.of_rule(rule).into() }
        };
        catalog.rules.iter().filter(|rule| !rule.retired).map(with_held).collect()
    }

    /// A page of devices, ordered by source and name. `is_wanted` gets the names of the source and the device.
    pub fn devices(
        &self,
        rows: &dyn Rows,
        from: Option<Key>,
        is_wanted: impl Fn(&str, &str) -> bool,
    ) -> Result<Page<DeviceView>> {
        let prefix = Key::new(Space::Keyed);
        let mut items = Vec::new();
        let mut from = from.unwrap_or(prefix.clone().id(1));
        for _ in 0..PAGE {
            let Some(key) = rows.first_from(&prefix, &from)? else { return Ok(Page { items, next: None }) };
            let (owner, _) = Owner::of(&key)?;
            from = owner.prefix().end();
            let Some(source) = owner.source.map(|id| self.state.catalog.source(id)).transpose()? else { continue };
            if is_wanted(&source.name, owner.name) {
                items.extend(self.state.device(rows, source, owner.name)?);
            }
        }
        Ok(Page { items, next: Some(from) })
    }

    /// The devices with this name, at most one for each source.
    pub fn devices_named(&self, rows: &dyn Rows, name: &str) -> Result<Vec<DeviceView>> {
        self.state
            .catalog
            .sources
            .iter()
            .filter_map(|source| self.state.device(rows, source, name).transpose())
            .collect()
    }

    /// A page of a rule's state at a key. `rule` is the rule's index in the plan.
    pub fn state_items(
        &self,
        rows: &dyn Rows,
        rule: usize,
        name: &str,
        from: Bookmark,
    ) -> Result<Page<StateItem, Bookmark>> {
        let state = &self.state;
        let mut items = Vec::new();
        let Some(rule) = state.catalog.rules.get(rule) else { return Ok(Page { items, next: None }) };
        let source = if rule.spec.is_per_device() {
            let Some(source) = state.catalog.sources.get(from.owner) else { return Ok(Page { items, next: None }) };
            Some(source)
        } else if from.owner == 0 {
            None
        } else {
            return Ok(Page { items, next: None });
        };
        let peek = Peek { cache: &state.cache, rows };
        let owner = Owner { source: source.map(|source| source.id), name };
        let address = owner.instance(rule.id);
        let next_owner = Bookmark { owner: from.owner + 1, within: None };
        let prefix = address.part(RowPart::State);
        if from.within.is_none() {
            let watermark = match source {
                Some(_) => peek.read(&owner.device(), |device: &Device| device.watermark_now(&state.meta.clock))?,
                None => peek.read(&address.part(RowPart::Group), |group: &Group| group.watermark)?,
            };
            let timers = peek.read(&address, |instance: &Instance| instance.timers().to_vec())?;
            let is_other_source = source.is_some_and(|source| !source.rules.contains(&rule.index));
            if timers.is_none() && (watermark.is_none() || is_other_source) {
                return Ok(Page { items, next: Some(next_owner) });
            }
            let source = source.map(|source| source.name.clone());
            items.push(StateItem::Key { source, key: name.into(), watermark: watermark.and_then(if_plausible) });
            let windows = rule.operator.open_windows(&peek, &prefix, watermark.unwrap_or(EventTime::MIN))?;
            for OpenWindow { bounds: (start, end), readings, fields } in windows {
                items.push(StateItem::Window { start, end, readings, fields });
            }
            items.extend(timers.into_iter().flatten().map(|timer| state.timer(timer)));
        }
        let mut within = from.within.unwrap_or(prefix.clone());
        for _ in 0..PAGE {
            let key = rows.first_from(&prefix, &within)?.filter(|_| rule.spec.kind.is_function());
            let Some(key) = key else { return Ok(Page { items, next: Some(next_owner) }) };
            let (kind, name, entry_key) = entries::name_of(key.after(&prefix))?;
            if let Some(entry) = peek.read(&key, |stored: &EntryRow| stored.0.clone())? {
                items.push(StateItem::State {
                    kind: kind.into(),
                    name: name.into(),
                    key: entry_key,
                    value: entry.value,
                    expires: entry.expires.map(|expiry| state.wall_at(expiry)),
                });
            }
            within = key.successor();
        }
        Ok(Page { items, next: Some(Bookmark { owner: from.owner, within: Some(within) }) })
    }
}

impl EngineState {
    pub(super) fn wall_at(&self, time: Mono) -> Wall {
        Wall(time.shown_with(self.meta.clock.lead()).0)
    }

    fn timer(&self, Timer(name, due, _): Timer) -> StateItem {
        let (clock, due) = match due {
            Due::Event(time) => ("watermark", time),
            Due::Projected(time) => ("idle", time),
            Due::Either(time) => ("watermark_or_idle", time),
            Due::Gateway(time) => ("gateway", self.wall_at(time).as_event_time()),
        };
        StateItem::Timer { name: name.into(), clock: clock.into(), due }
    }

    fn device(&self, rows: &dyn Rows, source: &Source, name: &str) -> Result<Option<DeviceView>> {
        let key = Owner { source: Some(source.id), name }.device();
        let clock = &self.meta.clock;
        let skew = |device: &Device| device.clock.skew(device.heard, clock.lead()).filter(|_| !device.counts_uptime);
        // Stamps that are not dates never reach the device's clock, so any skew is left over from earlier stamps.
        let is_never_set = |device: &Device| {
            let is_corrected = device.counts_uptime
                || source.clock_of(name).corrected
                || skew(device).is_some_and(|skew| skew < -NEVER_SET);
            matches!(device.basis, Some(Basis::Moved(_))) && !is_corrected
        };
        let time_from = |device: &Device| {
            device.basis.map(|basis| match basis {
                Basis::Own => TimeFrom::Own,
                Basis::Moved(_) if is_never_set(device) => TimeFrom::NeverSet,
                Basis::Moved(_) => TimeFrom::Corrected,
                Basis::Arrival(_) => TimeFrom::Arrival,
            })
        };
        let peek = Peek { cache: &self.cache, rows };
        let incidents = peek.read(&key.part(RowPart::Incidents), Incidents::clone)?.unwrap_or_default();
        peek.read(&key, |device: &Device| DeviceView {
            source: source.name.clone(),
            device: name.into(),
            heard: self.wall_at(device.heard),
            time_from: time_from(device),
            skew_ms: skew(device).filter(|_| !is_never_set(device)),
            drift_ppm: device.clock.drift().map(|drift| (f64::from(drift) * 1e6).round()),
            watermark: if_plausible(device.watermark_now(clock)),
            epoch: device.epoch,
            held: device.held.end - device.held.start,
            counters: DeviceCounters::new(device.counters, &incidents),
            labels: device.labels_at(source, name).into_iter().map(|(name, text)| (name.to_string(), text)).collect(),
        })
    }
}
