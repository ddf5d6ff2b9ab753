//! Gives the metrics of one message their names, types and times, and notes its birth or death.

use bytes::Bytes;
use prost::Message;

use super::births::Births;
use super::wire::{Metric, Payload};
use crate::decode::schema::{BornMetric, Presence};
use crate::model::limits;
use crate::model::value::Value;
use crate::storage::Result;

/// A node numbers its sessions with this metric, so that the will of an old one can be told.
const SESSION: &str = "bdSeq";
const COMMANDS: [&str; 2] = ["Node Control/", "Device Control/"];
/// The most metrics of a message, the members of templates included.
const MAX_METRICS: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Birth,
    Data,
    Death,
}

pub(super) struct Sample {
    /// Milliseconds since 1970.
    pub time: Option<u64>,
    pub name: String,
    /// Present if the name is known only from this alias.
    pub alias: Option<u64>,
    pub value: Value,
}

/// What a message says.
#[derive(Default)]
pub(super) struct Content {
    pub samples: Vec<Sample>,
    /// Why some of its metrics, or all, can't be read.
    pub failure: Option<String>,
    /// A birth would mend that.
    pub needs_birth: bool,
    /// Its number among the messages of its node, from 0 to 255.
    pub seq: Option<u64>,
    /// The devices that have died or come back, with their new states.
    pub changes: Vec<(String, &'static str)>,
}

struct Reader<'a, 'r> {
    births: &'a mut Births<'r>,
    device: &'a str,
    kind: Kind,
    content: Content,
    count: usize,
    session: Option<u64>,
}

/// Where a list of metrics lies: in a payload, or in a template with this name.
struct Parent<'a> {
    prefix: &'a str,
    time: Option<u64>,
    depth: usize,
}

/// `device` is empty for a message of the node itself.
pub(super) fn read(births: &mut Births, device: &str, kind: Kind, bytes: &[u8]) -> Result<Content> {
    let mut reader = Reader { births, device, kind, content: Content::default(), count: 0, session: None };
    if kind == Kind::Birth {
        // Even a birth that can't be read shows that the old aliases have ended.
        reader.births.forget_metrics(device)?;
    }
    match Payload::decode(Bytes::copy_from_slice(bytes)) {
        Ok(payload) => {
            reader.content.seq = payload.seq;
            reader.read_metrics(payload.metrics, &Parent { prefix: "", time: payload.timestamp, depth: 0 })?
        }
        Err(error) => {
            return Ok(Content { failure: Some(format!("not a Sparkplug B payload: {error}")), ..reader.content });
        }
    }
    match kind {
        Kind::Birth => reader.note_presence(device, false)?,
        Kind::Death => reader.note_death()?,
        Kind::Data => {}
    }
    Ok(reader.content)
}

impl Reader<'_, '_> {
    fn fail(&mut self, reason: String) {
        self.content.failure.get_or_insert(reason);
    }

    fn read_metrics(&mut self, metrics: Vec<Bytes>, parent: &Parent) -> Result<()> {
        self.count += metrics.len();
        if self.count > MAX_METRICS || parent.depth > limits::NESTING {
            self.fail(format!("it has over {MAX_METRICS} metrics, or is nested too deeply"));
            return Ok(());
        }
        for metric in metrics {
            match Metric::decode(metric) {
                Ok(metric) => self.read_metric(metric, parent)?,
                Err(error) => self.fail(format!("not a Sparkplug B metric: {error}")),
            }
        }
        Ok(())
    }

    /// The metric's name and type, from itself or from its birth.
    fn identify(&mut self, metric: &Metric, prefix: &str) -> Result<Option<BornMetric>> {
        let datatype = metric.datatype.filter(|datatype| *datatype != 0);
        let Some(name) = metric.name.as_deref().filter(|name| !name.is_empty()) else {
            return metric.alias.map_or(Ok(None), |alias| self.births.by_alias(self.device, alias));
        };
        let named = BornMetric { name: format!("{prefix}{name}"), datatype };
        if datatype.is_none() && metric.bits().is_some() && !named.name.ends_with(SESSION) {
            return self.births.by_name(self.device, &named.name);
        }
        Ok(Some(named))
    }

    fn read_metric(&mut self, mut metric: Metric, parent: &Parent) -> Result<()> {
        let Some(born) = self.identify(&metric, parent.prefix)? else {
            let what = metric.name.map_or_else(
                || format!("the alias {}", metric.alias.unwrap_or(0)),
                |name| format!("the type of `{name:.40}`"),
            );
            self.fail(format!("{what} is unknown, since no birth has come with it"));
            self.content.needs_birth = true;
            return Ok(());
        };
        if born.name.len() > limits::NAME_BYTES {
            self.fail(format!("a metric's name is over {} bytes long", limits::NAME_BYTES));
            return Ok(());
        }
        if self.kind == Kind::Birth {
            self.births.remember(self.device, metric.alias, &born)?;
        }
        let time = metric.timestamp.or(parent.time).filter(|time| *time != 0);
        if born.name == SESSION {
            self.session = metric.bits();
        } else if let Some(template) = metric.template_value.take().filter(|template| !template.is_definition) {
            self.read_metrics(
                template.metrics,
                &Parent { prefix: &format!("{}/", born.name), time, depth: parent.depth + 1 },
            )?;
        } else if metric.is_historical && metric.timestamp.is_none() {
            self.fail(format!("the historical metric `{:.40}` has no time of its own", born.name));
        } else if let Some(value) = metric.value(born.datatype)
            && self.kind != Kind::Death
            && !COMMANDS.iter().any(|command| born.name.starts_with(command))
        {
            let alias = metric.alias.filter(|_| metric.name.as_deref().is_none_or(str::is_empty));
            self.content.samples.push(Sample { time, name: born.name, alias, value });
        }
        Ok(())
    }

    fn note_presence(&mut self, device: &str, is_dead: bool) -> Result<()> {
        if self.births.presence(device)?.is_some_and(|presence| presence.is_dead) != is_dead {
            self.content.changes.push((device.into(), if is_dead { "offline" } else { "online" }));
        }
        self.births.set_presence(device, &Presence { is_dead, session: self.session })
    }

    /// A node's devices die with it.
    fn note_death(&mut self) -> Result<()> {
        if !self.device.is_empty() {
            return self.note_presence(self.device, true);
        }
        let living = self.births.presence("")?.and_then(|presence| presence.session);
        if living.zip(self.session).is_some_and(|(living, ended)| living != ended) {
            return Ok(());
        }
        self.note_presence("", true)?;
        self.births.devices()?.iter().try_for_each(|device| self.note_presence(device, true))
    }
}
