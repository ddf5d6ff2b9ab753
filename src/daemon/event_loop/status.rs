//! The daemon at a glance. `tidegate status`, the page, the metrics and the `health` record all show this.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Daemon;
use super::meter::Name;
use crate::connector::task::{Condition, LastError};
use crate::engine::Counters;
use crate::gateway::{Backlog, Progress};
use crate::model::time::{Span, Wall};
use crate::storage::redb::DATABASE_FILE;
use crate::util::{liveness, readable};

/// Readings are counted over this long. Records and the backlog come in bursts, when windows close.
const SHORT: Span = Span::seconds(15);
const LONG: Span = Span::seconds(120);

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub gateway: String,
    pub version: String,
    pub now: Wall,
    pub uptime_ms: Span,
    pub clock_set: bool,
    /// Why intake is paused.
    pub paused: Option<String>,
    pub sources: Vec<SourceStatus>,
    pub rules: Vec<RuleStatus>,
    pub sinks: Vec<SinkStatus>,
    pub outbox: OutboxStatus,
    pub disk: DiskStatus,
}

/// What sources, rules and sinks have in common.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stage {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub per_second: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ConnectorState {
    Up,
    Down,
    /// It has had nothing to do yet.
    Untried,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SourceStatus {
    #[serde(flatten)]
    pub stage: Stage,
    pub state: ConnectorState,
    pub last_error: Option<LastError>,
    /// Absent while the state can't be read.
    pub readings: Option<Counters>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RuleStatus {
    #[serde(flatten)]
    pub stage: Stage,
    /// Its sources, or the rule whose records it takes.
    pub from: Vec<String>,
    pub readings: Option<Counters>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SinkStatus {
    #[serde(flatten)]
    pub stage: Stage,
    pub state: ConnectorState,
    pub last_error: Option<LastError>,
    #[serde(flatten)]
    pub progress: Progress,
    pub backlog: Backlog,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OutboxStatus {
    /// That of the slowest sink.
    #[serde(flatten)]
    pub backlog: Backlog,
    pub limit: u64,
    /// Until it reaches its limit or fills the disk. Absent unless it is growing.
    pub full_in_ms: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DiskStatus {
    pub state_bytes: u64,
    pub free_bytes: Option<u64>,
    /// To the state file, since the start.
    pub written_bytes: u64,
    /// Absent in the first minute.
    pub written_bytes_per_day: Option<u64>,
}

impl Condition {
    fn state(&self) -> ConnectorState {
        self.is_up
            .map_or(ConnectorState::Untried, |is_up| if is_up { ConnectorState::Up } else { ConnectorState::Down })
    }
}

impl Daemon {
    pub(crate) fn status(&mut self) -> Status {
        let now = self.gateway.now();
        let (gateway, plan) = (&self.gateway, self.gateway.plan());
        let (of_sources, of_rules) =
            gateway.engine().map(|(engine, _)| (engine.source_counters(), engine.rule_counters())).unwrap_or_default();
        let stage = |role, name: &str, kind: &str, count: Option<u64>| Stage {
            name: name.into(),
            kind: kind.into(),
            per_second: self.meters.rate(now.mono, role, name, count.unwrap_or(0)),
        };
        let sources = plan.sources.iter().enumerate().map(|(at, source)| {
            let (condition, readings) = (self.tasks.source_condition(at), of_sources.get(at).copied());
            SourceStatus {
                stage: stage("source", &source.name, source.kind, readings.as_ref().map(Counters::received)),
                state: if gateway.is_source_up(at) { ConnectorState::Up } else { ConnectorState::Down },
                last_error: condition.last_error,
                readings,
            }
        });
        let rules = plan.rules.iter().enumerate().map(|(at, rule)| {
            let sources = plan.sources.iter().map(|source| &source.name).filter(|name| rule.takes(name));
            let readings = of_rules.get(at).copied();
            RuleStatus {
                stage: stage("rule", &rule.name, rule.kind.name(), readings.as_ref().map(Counters::received)),
                from: rule.from.clone().map_or_else(|| sources.cloned().collect(), |rule| vec![rule]),
                readings,
            }
        });
        let sinks = plan.sinks.iter().enumerate().map(|(at, sink)| {
            let (condition, progress) = (self.tasks.sink_condition(at), gateway.progress(at));
            SinkStatus {
                stage: stage(
                    "sink",
                    &sink.name,
                    sink.kind,
                    (condition.state() != ConnectorState::Down).then_some(progress.delivered),
                ),
                state: condition.state(),
                last_error: condition.last_error,
                backlog: gateway.backlog(at).unwrap_or_default(),
                progress,
            }
        });
        let (sinks, uptime) = (Vec::from_iter(sinks), now.mono - self.started);

        let written_bytes = liveness::bytes_written();
        let disk = DiskStatus {
            state_bytes: self.dir.join(DATABASE_FILE).metadata().map_or(0, |file| file.len()),
            free_bytes: rustix::fs::statvfs(&self.dir).ok().map(|space| space.f_bavail.saturating_mul(space.f_frsize)),
            written_bytes_per_day: (uptime >= Span::MINUTE)
                .then(|| (written_bytes as f64 * Span::DAY.0 as f64 / uptime.0 as f64) as u64),
            written_bytes,
        };
        let (slowest, limit) = (sinks.iter().max_by_key(|sink| sink.backlog.bytes), plan.gateway.outbox_limit);
        let backlog = slowest.map(|sink| sink.backlog).unwrap_or_default();
        let growth = match (slowest.map(|sink| sink.state), backlog.oldest.map(|oldest| now.wall - oldest)) {
            (Some(ConnectorState::Down), Some(age)) if age >= SHORT => backlog.bytes as f64 * 1000.0 / age.0 as f64,
            (_, Some(age)) if age >= LONG => self.meters.rate(now.mono, "outbox", "", backlog.bytes),
            _ => 0.0,
        };
        // Pages that the file has free are left out, so this errs on the early side.
        let room = limit.saturating_sub(backlog.bytes).min(disk.free_bytes.unwrap_or(u64::MAX));
        let paused = match gateway.storage_fault() {
            Some(cause) => format!("the state can't be stored: {cause}"),
            None if gateway.is_open() => "the outbox is full".into(),
            None => "the state is being opened".into(),
        };
        Status {
            gateway: plan.gateway.id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            now: now.wall,
            uptime_ms: uptime,
            clock_set: now.synced,
            paused: gateway.is_paused().then_some(paused),
            sources: sources.collect(),
            rules: rules.collect(),
            outbox: OutboxStatus {
                backlog,
                limit,
                full_in_ms: (growth > 0.0).then(|| Span((room as f64 / growth * 1000.0) as i64)),
            },
            sinks,
            disk,
        }
    }
}

impl Status {
    pub(super) fn counters(&self) -> impl Iterator<Item = (Name, u64, Span)> {
        let received = |role, stage: &Stage, counters: Option<Counters>| {
            Some(((role, stage.name.clone()), counters?.received(), SHORT))
        };
        let sources = self.sources.iter().filter_map(move |own| received("source", &own.stage, own.readings));
        let rules = self.rules.iter().filter_map(move |own| received("rule", &own.stage, own.readings));
        let sinks = self.sinks.iter().map(|own| (("sink", own.stage.name.clone()), own.progress.delivered, LONG));
        sources.chain(rules).chain(sinks).chain([(("outbox", String::new()), self.outbox.backlog.bytes, LONG * 5)])
    }

    pub fn summary(&self) -> String {
        let sources = self.sources.iter().map(|source| ("source", &source.stage, source.state));
        let sinks = self.sinks.iter().map(|sink| ("sink", &sink.stage, sink.state));
        let down = sources.chain(sinks).filter(|(.., state)| *state == ConnectorState::Down);
        let rate: f64 = self.sources.iter().map(|source| source.stage.per_second).sum();
        let flow = [
            format!("{} readings a second", readable::rate(rate)),
            format!("backlog {}", readable::size(self.outbox.backlog.bytes)),
        ];
        let paused = self.paused.iter().map(|why| format!("intake is paused: {why}"));
        let down = down.map(|(role, stage, _)| format!("{role} `{}` is down", stage.name));
        let unset = (!self.clock_set).then(|| "the clock is not set".into());
        Vec::from_iter(paused.chain(down).chain(unset).chain(flow)).join("; ")
    }

    pub(super) fn health(&self) -> Value {
        let sources = self.sources.iter().map(|source| {
            let readings = source.readings.unwrap_or_default();
            let own = json!({ "up": source.state == ConnectorState::Up, "received": readings.received(), "accepted": readings.accepted });
            (source.stage.name.clone(), own)
        });
        let sinks = self.sinks.iter().map(|sink| {
            (
                sink.stage.name.clone(),
                json!({ "up": sink.state != ConnectorState::Down, "backlog_bytes": sink.backlog.bytes }),
            )
        });
        json!({
            "version": self.version,
            "uptime_ms": self.uptime_ms,
            "clock_set": self.clock_set,
            "paused": self.paused.is_some(),
            "free_bytes": self.disk.free_bytes,
            "written_bytes": self.disk.written_bytes,
            "late": self.rules.iter().filter_map(|rule| rule.readings).map(|counters| counters.late).sum::<u64>(),
            "sources": Map::from_iter(sources),
            "sinks": Map::from_iter(sinks),
        })
    }
}
