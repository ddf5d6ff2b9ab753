//! The daemon at a glance. `tidegate status`, the page, the metrics and the `health` record all show a [`Status`].

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Daemon;
use super::rates::CounterId;
use crate::connector::task::{Condition, LastError};
use crate::engine::Counters;
use crate::gateway::{Backlog, DamageReport, Progress};
use crate::model::notice::Notice;
use crate::model::time::{Moment, Span, Wall};
use crate::storage::history::Reach;
use crate::util::{liveness, readable};

/// The period for rates of readings.
const SHORT_PERIOD: Span = Span::seconds(15);
/// The period for rates of records. It is longer, since records and the backlog come in bursts, when windows close.
const LONG_PERIOD: Span = Span::seconds(120);

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub gateway: String,
    pub version: String,
    pub now: Wall,
    pub uptime_ms: Span,
    pub clock_set: bool,
    /// Why intake is paused.
    pub paused: Option<String>,
    /// The likely mistakes in the configuration.
    pub notices: Vec<Notice>,
    pub sources: Vec<SourceStatus>,
    pub rules: Vec<RuleStatus>,
    pub sinks: Vec<SinkStatus>,
    pub outbox: OutboxStatus,
    pub disk: DiskStatus,
    /// Absent while the history is off, or the state can't be read.
    pub history: Option<HistoryStatus>,
    /// The damage to the state that was found in the last 30 days.
    pub damage: Vec<DamageReport>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HistoryStatus {
    /// When its oldest reading came.
    pub since: Option<Wall>,
    pub readings: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    /// Windows are being worked out from it, or wait for room in the outbox.
    #[serde(rename = "revising")]
    pub is_revising: bool,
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
    /// The connector has had nothing to do yet.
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
    /// The rule's sources, or the upstream rule whose records it takes.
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
    /// The backlog of the slowest sink.
    #[serde(flatten)]
    pub backlog: Backlog,
    pub limit: u64,
    /// The time until the outbox reaches its limit or fills the disk. Absent unless the backlog is growing.
    pub full_in_ms: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DiskStatus {
    pub state_bytes: u64,
    pub free_bytes: Option<u64>,
    /// The bytes written to the state directory since the daemon started.
    pub written_bytes: u64,
    /// Absent in the first minute.
    pub written_bytes_per_day: Option<u64>,
}

impl Condition {
    fn state(&self) -> ConnectorState {
        match self.is_up {
            None => ConnectorState::Untried,
            Some(true) => ConnectorState::Up,
            Some(false) => ConnectorState::Down,
        }
    }
}

impl Daemon {
    pub(crate) fn status(&mut self) -> Status {
        let now = self.gateway.now();
        let gateway = &self.gateway;
        let plan = gateway.plan();
        let (source_counters, rule_counters, notices) = match gateway.engine() {
            Ok((engine, _)) => (engine.source_counters(), engine.rule_counters(), engine.notices(Some(now))),
            Err(_) => Default::default(),
        };
        self.notice_log.log_new(&notices);
        let stage = |role, name: &str, kind: &str, count: Option<u64>| Stage {
            name: name.into(),
            kind: kind.into(),
            per_second: self.rates.rate(now.mono, role, name, count.unwrap_or(0)),
        };
        let sources = plan.sources.iter().enumerate().map(|(index, source)| {
            let condition = self.tasks.source_condition(index);
            let readings = source_counters.get(index).copied();
            SourceStatus {
                stage: stage("source", &source.name, source.kind, readings.as_ref().map(Counters::received)),
                state: if gateway.is_source_up(index) { ConnectorState::Up } else { ConnectorState::Down },
                last_error: condition.last_error,
                readings,
            }
        });
        let rules = plan.rules.iter().enumerate().map(|(index, rule)| {
            let from = match &rule.from {
                Some(upstream) => vec![upstream.clone()],
                None => {
                    plan.sources.iter().map(|source| &source.name).filter(|name| rule.takes(name)).cloned().collect()
                }
            };
            let readings = rule_counters.get(index).copied();
            RuleStatus {
                stage: stage("rule", &rule.name, rule.kind.name(), readings.as_ref().map(Counters::received)),
                from,
                readings,
            }
        });
        let sinks = plan.sinks.iter().enumerate().map(|(index, sink)| {
            let condition = self.tasks.sink_condition(index);
            let state = condition.state();
            let progress = gateway.progress(index);
            // Without a count, a sink that is down shows a rate of zero.
            let delivered = (state != ConnectorState::Down).then_some(progress.delivered);
            SinkStatus {
                stage: stage("sink", &sink.name, sink.kind, delivered),
                state,
                last_error: condition.last_error,
                backlog: gateway.backlog(index).unwrap_or_default(),
                progress,
            }
        });
        let sinks = Vec::from_iter(sinks);
        let uptime = now.mono - self.started;
        let disk = self.disk_status(uptime);
        let outbox = self.outbox_status(now, &sinks, &disk);
        let pause_reason = match gateway.storage_fault() {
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
            paused: gateway.is_paused().then_some(pause_reason),
            notices,
            sources: sources.collect(),
            rules: rules.collect(),
            sinks,
            outbox,
            disk,
            history: self.history_status(),
            damage: gateway.damage(now.wall).unwrap_or_default(),
        }
    }

    fn history_status(&self) -> Option<HistoryStatus> {
        let Reach { since, readings, bytes, max_bytes } = self.gateway.history_reach()?;
        let (engine, rows) = self.gateway.engine().ok()?;
        let is_revising = engine.is_revising(rows).ok()?;
        Some(HistoryStatus { since: since.map(|since| engine.wall_at(since)), readings, bytes, max_bytes, is_revising })
    }

    fn disk_status(&self, uptime: Span) -> DiskStatus {
        let written_bytes = liveness::bytes_written();
        let per_day = || {
            (written_bytes.saturating_sub(self.written_at_start) as f64 * Span::DAY.0 as f64 / uptime.0 as f64) as u64
        };
        DiskStatus {
            state_bytes: self.gateway.state_bytes().unwrap_or(0),
            free_bytes: rustix::fs::statvfs(&self.dir).ok().map(|space| space.f_bavail.saturating_mul(space.f_frsize)),
            written_bytes,
            written_bytes_per_day: (uptime >= Span::MINUTE).then(per_day),
        }
    }

    fn outbox_status(&self, now: Moment, sinks: &[SinkStatus], disk: &DiskStatus) -> OutboxStatus {
        let limit = self.gateway.plan().gateway.outbox_limit;
        let slowest = sinks.iter().max_by_key(|sink| sink.backlog.bytes);
        let is_down = slowest.is_some_and(|sink| sink.state == ConnectorState::Down);
        let backlog = slowest.map(|sink| sink.backlog).unwrap_or_default();
        let growth_per_second = match backlog.oldest.map(|oldest| now.wall - oldest) {
            Some(age) if is_down && age >= SHORT_PERIOD => backlog.bytes as f64 * 1000.0 / age.0 as f64,
            Some(age) if age >= LONG_PERIOD => self.rates.rate(now.mono, "outbox", "", backlog.bytes),
            _ => 0.0,
        };
        // The backlog is stored compressed, so the estimate errs on the early side.
        let room = limit.saturating_sub(backlog.bytes).min(disk.free_bytes.unwrap_or(u64::MAX));
        let full_in_ms =
            (growth_per_second > 0.0 && room > 0).then(|| Span((room as f64 / growth_per_second * 1000.0) as i64));
        OutboxStatus { backlog, limit, full_in_ms }
    }
}

impl Status {
    /// The counters that are sampled for rates, each with the period of its rate.
    pub(super) fn counters(&self) -> impl Iterator<Item = (CounterId, u64, Span)> {
        let received = |role, stage: &Stage, counters: Option<Counters>| {
            Some(((role, stage.name.clone()), counters?.received(), SHORT_PERIOD))
        };
        let sources = self.sources.iter().filter_map(move |source| received("source", &source.stage, source.readings));
        let rules = self.rules.iter().filter_map(move |rule| received("rule", &rule.stage, rule.readings));
        let sinks =
            self.sinks.iter().map(|sink| (("sink", sink.stage.name.clone()), sink.progress.delivered, LONG_PERIOD));
        let outbox = (("outbox", String::new()), self.outbox.backlog.bytes, LONG_PERIOD * 5);
        sources.chain(rules).chain(sinks).chain([outbox])
    }

    /// One line for systemd: the problems first, and then the rate and the backlog.
    pub fn summary(&self) -> String {
        let mut parts = Vec::new();
        if let Some(why) = &self.paused {
            parts.push(format!("intake is paused: {why}"));
        }
        let sources = self.sources.iter().map(|source| ("source", &source.stage, source.state));
        let sinks = self.sinks.iter().map(|sink| ("sink", &sink.stage, sink.state));
        for (role, stage, state) in sources.chain(sinks) {
            if state == ConnectorState::Down {
                parts.push(format!("{role} `{}` is down", stage.name));
            }
        }
        if !self.clock_set {
            parts.push("the clock is not set".into());
        }
        if !self.notices.is_empty() || !self.damage.is_empty() {
            parts.push("`tidegate status` has warnings".into());
        }
        let rate: f64 = self.sources.iter().map(|source| source.stage.per_second).sum();
        parts.push(format!("{} readings a second", readable::rate(rate)));
        parts.push(format!("backlog {}", readable::size(self.outbox.backlog.bytes)));
        parts.join("; ")
    }

    /// The body of a `health` record.
    pub(super) fn health(&self) -> Value {
        let sources = self.sources.iter().map(|source| {
            let readings = source.readings.unwrap_or_default();
            let is_up = source.state == ConnectorState::Up;
            let health = json!({ "up": is_up, "received": readings.received(), "accepted": readings.accepted });
            (source.stage.name.clone(), health)
        });
        let sinks = self.sinks.iter().map(|sink| {
            let health = json!({ "up": sink.state != ConnectorState::Down, "backlog_bytes": sink.backlog.bytes });
            (sink.stage.name.clone(), health)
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
