//! What an operator can see of the engine. Looking changes nothing, not even what is cached.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalog::{Rule, Source};
use super::counters::{Counters, DeviceCounters};
use super::runtime::address::Owner;
use super::runtime::entries;
use super::runtime::operator::OpenWindow;
use super::schema::{Basis, Device, Due, EntryRow, Group, Instance, RowPart, Timer};
use super::{Engine, EngineState};
use crate::model::time::{EventTime, Mono, NEVER_SET, Span, Wall};
use crate::storage::{Key, Peek, Result, Rows, Space};

/// The rows that one page looks at.
const PAGE: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceView {
    pub source: String,
    pub device: String,
    pub heard: Wall,
    pub time_from: Option<TimeFrom>,
    /// Its clock less the gateway's. An uptime counter has none.
    pub skew_ms: Option<Span>,
    /// What its clock gains.
    pub drift_ppm: Option<f64>,
    pub watermark: Option<EventTime>,
    pub epoch: i64,
    pub held: u64,
    #[serde(flatten)]
    pub counters: DeviceCounters,
    pub labels: std::collections::BTreeMap<String, String>,
}

/// Where a device's readings have their times from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeFrom {
    Own,
    Corrected,
    Arrival,
    /// Their arrival, since its stamps are no dates.
    NeverSet,
}

/// Something that a rule has at a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StateItem {
    /// It comes before all else of its key.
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

/// Some of a long list, and where the rest begins.
pub struct Page<T, Next = Key> {
    pub items: Vec<T>,
    pub next: Option<Next>,
}

/// Where a listing of holdings has got to.
#[derive(Clone, Default)]
pub struct Bookmark {
    /// Counts the sources that have the key.
    owner: usize,
    within: Option<Key>,
}

fn shown(time: EventTime) -> Option<EventTime> {
    EventTime::PLAUSIBLE.contains(&time).then_some(time)
}

impl Engine {
    pub fn counters(&self) -> Counters {
        self.state.meta.counters.total.into()
    }

    /// In the order of the plan.
    pub fn source_counters(&self) -> Vec<Counters> {
        let EngineState { catalog, meta, .. } = &self.state;
        let sources = catalog.planned.iter().filter_map(|id| catalog.source(*id).ok());
        sources.map(|source| meta.counters.of_source(source).into()).collect()
    }

    /// In the order of the plan. A rule with `from` counts the records that it is given.
    pub fn rule_counters(&self) -> Vec<Counters> {
        let EngineState { catalog, meta, .. } = &self.state;
        let with_held = |rule: &Rule| {
            let sink_queues = |source: &&Source| rule.spec.from.is_none() && source.rules.contains(&rule.index);
            let held =
                catalog.sources.iter().filter(sink_queues).map(|source| meta.counters.of_source(source).held).sum();
            Counters { held, ..meta.counters.of_rule(rule).into() }
        };
        catalog.rules.iter().filter(|rule| !rule.retired).map(with_held).collect()
    }

    /// Devices in the order of their sources and names. `is_wanted` is given both.
    pub fn devices(
        &self,
        rows: &dyn Rows,
        from: Option<Key>,
        is_wanted: impl Fn(&str, &str) -> bool,
    ) -> Result<Page<DeviceView>> {
        let (all, mut items) = (Key::new(Space::Keyed), Vec::new());
        let mut from = from.unwrap_or(all.clone().id(1));
        for _ in 0..PAGE {
            let Some(key) = rows.first_from(&all, &from)? else { return Ok(Page { items, next: None }) };
            let (owner, _) = Owner::of(&key)?;
            from = owner.prefix().end();
            let Some(source) = owner.source.map(|id| self.state.catalog.source(id)).transpose()? else { continue };
            if is_wanted(&source.name, owner.name) {
                items.extend(self.state.device(rows, source, owner.name)?);
            }
        }
        Ok(Page { items, next: Some(from) })
    }

    /// Several sources may have a device of this name.
    pub fn devices_named(&self, rows: &dyn Rows, name: &str) -> Result<Vec<DeviceView>> {
        self.state
            .catalog
            .sources
            .iter()
            .filter_map(|source| self.state.device(rows, source, name).transpose())
            .collect()
    }

    /// What a rule has at a key. `rule` is its place in the plan.
    pub fn state_items(
        &self,
        rows: &dyn Rows,
        rule: usize,
        name: &str,
        from: Bookmark,
    ) -> Result<Page<StateItem, Bookmark>> {
        let (state, mut items) = (&self.state, Vec::new());
        let found = state.catalog.rules.get(rule).and_then(|rule| {
            let source = match rule.spec.is_per_device() {
                true => Some(state.catalog.sources.get(from.owner)?),
                false => (from.owner == 0).then_some(None)?,
            };
            Some((rule, source))
        });
        let Some((rule, source)) = found else { return Ok(Page { items, next: None }) };
        let (peek, owner) = (Peek { cache: &state.cache, rows }, Owner { source: source.map(|own| own.id), name });
        let (address, next_owner) = (owner.instance(rule.id), Bookmark { owner: from.owner + 1, within: None });
        let prefix = address.part(RowPart::State);
        if from.within.is_none() {
            let watermark = match source {
                Some(_) => peek.read(&owner.device(), |device: &Device| device.watermark_now(&state.meta.clock))?,
                None => peek.read(&address.part(RowPart::Group), |group: &Group| group.watermark)?,
            };
            let timers = peek.read(&address, |instance: &Instance| instance.timers().to_vec())?;
            if timers.is_none() && (watermark.is_none() || source.is_some_and(|own| !own.rules.contains(&rule.index))) {
                return Ok(Page { items, next: Some(next_owner) });
            }
            let source = source.map(|source| source.name.clone());
            items.push(StateItem::Key { source, key: name.into(), watermark: watermark.and_then(shown) });
            for OpenWindow { bounds: (start, end), readings, fields } in
                rule.operator.open_windows(&peek, &prefix, watermark.unwrap_or(EventTime::MIN))?
            {
                items.push(StateItem::Window { start, end, readings, fields: fields.to_json() });
            }
            items.extend(timers.into_iter().flatten().map(|timer| state.timer(timer)));
        }
        let mut within = from.within.unwrap_or(prefix.clone());
        for _ in 0..PAGE {
            let key = rows.first_from(&prefix, &within)?.filter(|_| rule.spec.kind.is_function());
            let Some(key) = key else { return Ok(Page { items, next: Some(next_owner) }) };
            let (kind, name, entry_key) = entries::name_of(key.after(&prefix))?;
            let entry = peek.read(&key, |stored: &EntryRow| stored.0.clone())?;
            items.extend(entry.map(|entry| StateItem::State {
                kind: kind.into(),
                name: name.into(),
                key: entry_key,
                value: entry.value,
                expires: entry.expires.map(|at| state.wall_at(at)),
            }));
            within = key.successor();
        }
        Ok(Page { items, next: Some(Bookmark { owner: from.owner, within: Some(within) }) })
    }
}

impl EngineState {
    fn wall_at(&self, time: Mono) -> Wall {
        Wall(time.shown_with(self.meta.clock.lead()).0)
    }

    fn timer(&self, Timer(name, due, _): Timer) -> StateItem {
        let (clock, due) = match due {
            Due::Event(time) => ("watermark", time),
            Due::Projected(time) => ("idle", time),
            Due::Either(time) => ("watermark_or_idle", time),
            Due::Gateway(at) => ("gateway", self.wall_at(at).as_event_time()),
        };
        StateItem::Timer { name: name.into(), clock: clock.into(), due }
    }

    fn device(&self, rows: &dyn Rows, source: &Source, name: &str) -> Result<Option<DeviceView>> {
        let (key, clock) = (Owner { source: Some(source.id), name }.device(), &self.meta.clock);
        let skew = |device: &Device| device.clock.skew(device.heard, clock.lead()).filter(|_| !device.counts_uptime);
        // Such stamps are not even read, so the skew is that from before them.
        let is_unread = |device: &Device| {
            let has_cause = device.counts_uptime
                || source.clock_of(name).corrected
                || skew(device).is_some_and(|skew| skew < -NEVER_SET);
            matches!(device.basis, Some(Basis::Moved(_))) && !has_cause
        };
        let time_from = |device: &Device| {
            device.basis.map(|basis| match basis {
                Basis::Own => TimeFrom::Own,
                Basis::Moved(_) if is_unread(device) => TimeFrom::NeverSet,
                Basis::Moved(_) => TimeFrom::Corrected,
                Basis::Arrival(_) => TimeFrom::Arrival,
            })
        };
        Peek { cache: &self.cache, rows }.read(&key, |device: &Device| DeviceView {
            source: source.name.clone(),
            device: name.into(),
            heard: self.wall_at(device.heard),
            time_from: time_from(device),
            skew_ms: skew(device).filter(|_| !is_unread(device)),
            drift_ppm: device.clock.drift().map(|drift| (f64::from(drift) * 1e6).round()),
            watermark: shown(device.watermark_now(clock)),
            epoch: device.epoch,
            held: device.held.end - device.held.start,
            counters: device.counters.into(),
            labels: device.labels_at(source, name).into_iter().map(|(name, text)| (name.to_string(), text)).collect(),
        })
    }
}
