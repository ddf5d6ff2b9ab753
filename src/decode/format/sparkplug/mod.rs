//! The `sparkplug_b` format. The metrics of a message that have one time are a reading.

mod births;
mod doubts;
mod message;
mod wire;

use births::Births;
use doubts::Doubts;
use hashbrown::{HashMap, HashSet};
use message::{Content, Kind};
use serde::Deserialize;

use super::parser::{News, Recollection};
use super::{Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::{Fields, OwnTime};
use crate::decode::raw_value::Written;
use crate::model::limits;
use crate::model::time::{EventTime, Span, Wall};
use crate::settings::{self, Diagnostic, Spanned};
use crate::storage;

const NAMESPACE: &str = "spBv1.0";
const ID: &str = "sparkplug_id";
/// A node is asked for its births this often at most.
const REBIRTH_EVERY: Span = Span::seconds(10);
/// A source that takes only some devices of a node always sees gaps, so a gap is seldom acted on.
const REBIRTH_FOR_GAPS_EVERY: Span = Span::HOUR;
/// The most nodes that are asked within `REBIRTH_EVERY`, and whose numbers are followed.
const MAX_ASKED: usize = 4096;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SparkplugKeys {
    /// `sparkplug_b`: ask a node for its births when it sends an unknown alias, or when a birth may have been missed.
    /// Default: `true`.
    rebirth: Option<bool>,
}

#[derive(PartialEq)]
pub(super) struct Sparkplug {
    asks_for_births: bool,
}

impl FormatSettings for Sparkplug {
    const NAME: &'static str = "sparkplug_b";
    type Keys = SparkplugKeys;

    fn compile(keys: SparkplugKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        if setup.framing.is_some() {
            return Err(Diagnostic {
                message: "this format goes with an MQTT source".into(),
                span: setup.name.as_ref().map(Spanned::span),
            });
        }
        Ok(Sparkplug { asks_for_births: keys.rebirth.unwrap_or(true) })
    }
}

impl Format for Sparkplug {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(SparkplugParser { asks_for_births: self.asks_for_births, ..SparkplugParser::default() })
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn has_own_time(&self) -> bool {
        true
    }

    fn own_id(&self) -> Option<&'static str> {
        Some(ID)
    }

    fn may_ignore(&self) -> bool {
        true
    }

    fn has_memory(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct SparkplugParser {
    asks_for_births: bool,
    /// When each node was last asked, by the topic of its commands.
    asked: HashMap<String, Wall>,
    /// The number that each node sent last, and when it was asked for its births because of a gap.
    numbers: HashMap<String, (Option<u64>, Option<Wall>)>,
    doubts: Doubts,
    /// The group, the node and the device of the present message.
    sender: [String; 3],
    content: Content,
}

fn push_identity([group, node, device]: [&str; 3], fields: &mut Fields) {
    let id = if device.is_empty() { format!("{group}/{node}") } else { format!("{group}/{node}/{device}") };
    fields.clear();
    for (name, text) in [(ID, id.as_str()), ("group", group), ("node", node), ("device", device)] {
        fields.push_written(name, text, Written::Quoted);
    }
    fields.close_envelope();
}

/// The kind of a message, and its group, node and device. Absent for a command, and for the state of a host.
fn read_topic(topic: &str) -> Result<Option<(Kind, [&str; 3])>, String> {
    let malformed = || format!("a Sparkplug topic is {NAMESPACE}/GROUP/TYPE/NODE, with /DEVICE for a device");
    let (group, kind, node, device) = match Vec::from_iter(topic.splitn(6, '/'))[..] {
        [NAMESPACE, "STATE", ..] | ["STATE", ..] | [NAMESPACE, _, "NCMD" | "DCMD", ..] => return Ok(None),
        _ if topic.len() > limits::NAME_BYTES => {
            return Err(format!("the topic is over {} bytes long", limits::NAME_BYTES));
        }
        [NAMESPACE, group, kind, node] => (group, kind.strip_prefix('N'), node, ""),
        [NAMESPACE, group, kind, node, device] if !device.is_empty() => (group, kind.strip_prefix('D'), node, device),
        _ => return Err(malformed()),
    };
    let kind = match kind {
        Some("BIRTH") => Kind::Birth,
        Some("DATA") => Kind::Data,
        Some("DEATH") => Kind::Death,
        _ => return Err(malformed()),
    };
    Ok(Some((kind, [group, node, device])))
}

impl SparkplugParser {
    /// Whether messages of the node were missed before this one. A birth among them may have changed its aliases.
    fn follows_gap(&mut self, node: &str, kind: Kind) -> bool {
        let Some(seq) = self.content.seq.filter(|_| self.numbers.len() < MAX_ASKED || self.numbers.contains_key(node))
        else {
            return false;
        };
        let (last, _) = self.numbers.entry_ref(node).or_default();
        let is_next = last.replace(seq).is_some_and(|last| last.wrapping_add(1) % 256 == seq);
        kind == Kind::Data && !is_next
    }

    fn may_ask_for_gap(&mut self, node: &str, now: Wall) -> bool {
        let Some((_, asked)) = self.numbers.get_mut(node) else { return false };
        let is_due = asked.is_none_or(|asked| (now - asked).abs() >= REBIRTH_FOR_GAPS_EVERY);
        if is_due {
            *asked = Some(now);
        }
        is_due
    }

    fn request_births(&mut self, group: &str, node: &str, now: Wall) -> Option<News> {
        let topic = format!("{NAMESPACE}/{group}/NCMD/{node}");
        let is_recent = |asked: &Wall| (now - *asked).abs() < REBIRTH_EVERY;
        if self.asked.get(&topic).is_some_and(is_recent) {
            return None;
        }
        self.asked.retain(|_, asked| is_recent(asked));
        if self.asked.len() >= MAX_ASKED {
            return None;
        }
        self.asked.insert(topic.clone(), now);
        Some(News::Request { topic, payload: wire::rebirth_request(now.0.max(0).cast_unsigned()) })
    }
}

impl Parser for SparkplugParser {
    fn recall(
        &mut self,
        Recollection { rows, source, topic, payload, arrival }: Recollection,
    ) -> storage::Result<Vec<News>> {
        let (kind, [group, node, device]) = match read_topic(topic) {
            Ok(Some(parts)) => parts,
            other => {
                self.content = Content { failure: other.err(), ..Content::default() };
                return Ok(Vec::new());
            }
        };
        self.sender = [group, node, device].map(Into::into);
        let mut births = Births::of(rows, source, group, node);
        self.content = message::read(&mut births, device, kind, payload)?;
        let name = format!("{group}/{node}");
        let is_after_gap = self.follows_gap(&name, kind);
        if is_after_gap {
            self.doubts.note_gap(&name);
        }
        match kind {
            Kind::Data => self.doubts.note_data(&name, device, &self.content.samples),
            Kind::Birth if self.doubts.note_birth(&name, device, &births)? => {
                self.content.changes.push((device.into(), "aliases_changed"));
            }
            _ => {}
        }
        let change = |(device, state): (String, _)| {
            let mut identity = Box::<Fields>::default();
            push_identity([group, node, &device], &mut identity);
            News::State { identity, state }
        };
        let mut news = Vec::from_iter(std::mem::take(&mut self.content.changes).into_iter().map(change));
        if let Some(now) = arrival.filter(|_| self.asks_for_births)
            && (is_after_gap && self.may_ask_for_gap(&name, now) || self.content.needs_birth)
        {
            news.extend(self.request_births(group, node, now));
        }
        Ok(news)
    }

    fn parse(&mut self, _: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let Content { mut samples, failure, .. } = std::mem::take(&mut self.content);
        if samples.is_empty() {
            return failure.map_or(Ok(()), Err);
        }
        push_identity(self.sender.each_ref().map(String::as_str), fields);
        samples.sort_by_key(|sample| sample.time);
        let mut samples = samples.iter().peekable();
        while let Some(time) = samples.peek().map(|first| first.time) {
            fields.clear_reading();
            fields.own_time = time.map(|millis| OwnTime::At(EventTime(millis.try_into().unwrap_or(i64::MAX))));
            let mut names = HashSet::new();
            while let Some(sample) =
                samples.next_if(|next| next.time == time && names.len() < limits::FIELDS && names.insert(&next.name))
            {
                fields.push_value(&sample.name, Some(sample.value.clone()));
            }
            if !each(None, Ok(fields)) {
                return Ok(());
            }
        }
        if let Some(reason) = failure {
            each(Some(""), Err(reason));
        }
        Ok(())
    }
}
