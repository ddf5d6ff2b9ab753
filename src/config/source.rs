//! `[[source]]`: its keys, and what they must mean together.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use super::values::Spanned;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::broker::BrokerKeys;
use super::error::{Checked, fault};
use super::names::Names;
use super::values::{ByteSize, Delimiter, Name, Setting, Text, at_least, distinct, only_for, plain, required, value};
use crate::decode::{Decoding, Format, Texts, TimeField, TimeFormat, TopicFilter};
use crate::expression::Expression;
use crate::plan::{ClockSpec, Protocol, RuleKind, RuleSpec, Secret, SourcePlan, Transport};
use crate::template::Template;
use crate::time::Span;
use crate::watermark::{Bounded, Punctuated};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[source]] table")]
pub(super) struct SourceTable {
    pub name: Spanned<Text<Name>>,
    #[serde(rename = "type")]
    kind: Spanned<Kind>,

    url: Setting<String>,
    protocol: Setting<Text<Protocol>>,
    client_id: Setting<String>,
    username: Setting<String>,
    password: Setting<Secret>,
    keep_alive: Setting<Text<Span>>,
    retained: Setting<bool>,

    listen: Setting<Text<SocketAddr>>,
    max_connections: Setting<std::num::NonZeroUsize>,
    topics: Setting<Vec<Spanned<TopicFilter>>>,
    exclude: Setting<Vec<TopicFilter>>,

    path: Setting<String>,
    baud: Setting<std::num::NonZeroU32>,
    framing: Setting<Framing>,

    format: Setting<FormatName>,
    max_payload: Setting<Text<ByteSize>>,
    each: Setting<String>,
    values: Setting<String>,
    columns: Setting<Vec<Spanned<String>>>,
    delimiter: Setting<Text<Delimiter>>,
    decimal_comma: Setting<bool>,
    field: Setting<Template>,
    device: Setting<Template>,
    sequence: Setting<String>,
    time: Option<TimeTable>,
    #[serde(rename = "where")]
    filter: Setting<Expression>,
    #[serde(default)]
    compute: BTreeMap<String, Spanned<Expression>>,
    #[serde(default)]
    clock: ClockTable,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Mqtt,
    MqttListener,
    Serial,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Framing {
    Lines,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatName {
    #[default]
    Json,
    Csv,
    Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { field = \"ts\" }")]
struct TimeTable {
    field: Spanned<String>,
    #[serde(default)]
    format: TimeFormat,
    zone: Setting<Text<TimeZone>>,
    offset_ms: Setting<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { out_of_order = \"5s\" }")]
struct ClockTable {
    mode: Option<Mode>,
    watermark: Setting<Strategy>,
    marker: Setting<String>,
    out_of_order: Setting<Text<Span>>,
    idle_after: Setting<Text<Span>>,
    forget_after: Setting<Text<Span>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Device,
    Corrected,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Strategy {
    #[default]
    Bounded,
    Punctuated,
    Arrival,
}

impl SourceTable {
    pub(super) fn name(&self) -> &str {
        &self.name.get_ref().0.0
    }

    pub(super) fn compile(&self, rules: &[RuleSpec]) -> Checked<SourcePlan> {
        let rules: Vec<&RuleSpec> = rules.iter().filter(|rule| rule.takes(self.name())).collect();
        let transport = self.transport()?;
        let decoding = self.decoding(&rules)?;
        self.check_names(&decoding)?;
        let clock = self.clock(&rules, decoding.time.is_some())?;
        Ok(SourcePlan {
            name: self.name().into(),
            watermarks: if decoding.marker.is_some() {
                Rc::new(Punctuated)
            } else {
                Rc::new(Bounded(clock.out_of_order))
            },
            transport,
            decoding,
            clock,
        })
    }

    fn transport(&self) -> Checked<Transport> {
        let kind = *self.kind.get_ref();
        let SourceTable { url, protocol, client_id, username, password, keep_alive, .. } = self;
        let broker = BrokerKeys { url, protocol, client_id, username, password, keep_alive };
        broker.only_for_mqtt(kind == Kind::Mqtt)?;
        only_for(&self.retained, kind == Kind::Mqtt, "type = \"mqtt\"")?;
        only_for(&self.listen, kind == Kind::MqttListener, "type = \"mqtt_listener\"")?;
        only_for(&self.max_connections, kind == Kind::MqttListener, "type = \"mqtt_listener\"")?;
        only_for(&self.topics, kind != Kind::Serial, "the MQTT sources")?;
        only_for(&self.exclude, kind != Kind::Serial, "the MQTT sources")?;
        only_for(&self.path, kind == Kind::Serial, "type = \"serial\"")?;
        only_for(&self.baud, kind == Kind::Serial, "type = \"serial\"")?;
        only_for(&self.framing, kind == Kind::Serial, "type = \"serial\"")?;
        Ok(match kind {
            Kind::Mqtt => Transport::Mqtt {
                broker: broker.compile(&self.kind)?,
                subscriptions: subscriptions(
                    required(&self.topics, &self.kind, "topics = [\"plant/{device}\"]")?.get_ref(),
                )?,
            },
            Kind::MqttListener => Transport::Listener {
                listen: value(&self.listen).unwrap_or((Ipv4Addr::LOCALHOST, 1883).into()),
                max_connections: plain(&self.max_connections).map_or(2000, Into::into),
            },
            Kind::Serial => Transport::Serial {
                path: required(&self.path, &self.kind, "path = \"/dev/ttyUSB0\"")?.get_ref().clone(),
                baud: plain(&self.baud).map_or(9600, Into::into),
            },
        })
    }

    fn format(&self) -> Checked<Format> {
        let name = plain(&self.format).unwrap_or_default();
        only_for(&self.each, name == FormatName::Json, "format = \"json\"")?;
        only_for(&self.values, name == FormatName::Json, "format = \"json\"")?;
        only_for(&self.columns, name == FormatName::Csv, "format = \"csv\"")?;
        only_for(&self.delimiter, name == FormatName::Csv, "format = \"csv\"")?;
        only_for(&self.decimal_comma, name == FormatName::Csv, "format = \"csv\"")?;
        only_for(&self.field, name == FormatName::Value, "format = \"value\"")?;
        Ok(match (name, &self.format) {
            (FormatName::Csv, Some(format)) => {
                required(&self.columns, format, "columns = [\"ts\", \"temp\"]")?;
                let columns = distinct(&self.columns)?.unwrap_or_default();
                Format::Csv {
                    columns,
                    delimiter: value(&self.delimiter).map_or(b',', |delimiter| delimiter.0),
                    decimal_comma: plain(&self.decimal_comma).unwrap_or(false),
                }
            }
            (FormatName::Value, _) => Format::Value { field: plain(&self.field) },
            _ => Format::Json { each: plain(&self.each) },
        })
    }

    fn decoding(&self, rules: &[&RuleSpec]) -> Checked<Decoding> {
        let topics = distinct(&self.topics)?.unwrap_or_else(|| vec![TopicFilter::everything()]);
        let format = self.format()?;
        let max_payload = value(&self.max_payload).map_or(1 << 20, |size| size.0);
        if let Some(size) = self.max_payload.as_ref().filter(|_| !(64..=8 << 20).contains(&max_payload)) {
            return fault(size, "this must be from \"64B\" to \"8MiB\"");
        }
        let strategy = plain(&self.clock.watermark).unwrap_or_default();
        let time = self.time.as_ref().map(|time| TimeField {
            field: time.field.get_ref().clone(),
            format: time.format.clone(),
            zone: value(&time.zone),
        });
        let marker = self.marker(strategy, time.as_ref())?;

        let device = plain(&self.device);
        let id_fields = device.as_ref().map_or(vec!["device"], |template| template.variables().collect());
        let in_topic = |name: &str| {
            *self.kind.get_ref() != Kind::Serial && topics.iter().all(|f| f.variables().any(|v| v == name))
        };
        let id_fields = id_fields.into_iter().filter(|name| device.is_none() || !in_topic(name));
        let mut reserved: Vec<String> = id_fields.map(Into::into).collect();
        reserved.extend(plain(&self.sequence));
        reserved.extend([&time, &marker].into_iter().flatten().map(|time| time.field.clone()));

        let mut labels: Vec<&str> = rules.iter().flat_map(|rule| rule.variables()).collect();
        if rules.iter().any(|rule| rule.kind.takes_messages()) {
            labels.extend(topics.iter().flat_map(TopicFilter::variables));
        }
        labels.sort_unstable();
        labels.dedup();
        let mut computed = Vec::from_iter(&self.compute);
        computed.sort_by_key(|(_, expression)| expression.span().start);
        Ok(Decoding {
            source: self.name().into(),
            exclude: plain(&self.exclude).unwrap_or_default(),
            takes_retained: plain(&self.retained).unwrap_or(false),
            max_payload: max_payload as usize,
            values: plain(&self.values),
            time: time.filter(|_| strategy != Strategy::Arrival).map(|time| Rc::new(time) as _),
            sequence: plain(&self.sequence),
            labels: labels.into_iter().map(Into::into).collect(),
            texts: if rules.iter().any(|rule| rule.takes_all_text()) {
                Texts::All
            } else {
                Texts::Of(rules.iter().flat_map(|rule| rule.text_fields()).cloned().collect())
            },
            computed: computed
                .into_iter()
                .map(|(name, expression)| (name.clone(), expression.get_ref().clone()))
                .collect(),
            filter: plain(&self.filter),
            offset: self.time.as_ref().and_then(|time| plain(&time.offset_ms)),
            format,
            topics,
            device,
            marker,
            reserved,
        })
    }

    fn marker(&self, strategy: Strategy, time: Option<&TimeField>) -> Checked<Option<TimeField>> {
        let ClockTable { watermark, marker, out_of_order, .. } = &self.clock;
        only_for(marker, strategy == Strategy::Punctuated, "watermark = \"punctuated\"")?;
        only_for(out_of_order, strategy == Strategy::Bounded, "watermark = \"bounded\"")?;
        let Some(watermark) = watermark.as_ref().filter(|_| strategy == Strategy::Punctuated) else { return Ok(None) };
        let field = required(marker, watermark, "marker = \"complete\"")?.get_ref().clone();
        match time {
            Some(time) => Ok(Some(TimeField { field, ..time.clone() })),
            None => fault(watermark, "markers need stamps; give the source a time = { field = \"ts\" }"),
        }
    }

    /// A name that can never be found is an error now, and not on every reading.
    fn check_names(&self, decoding: &Decoding) -> Checked<()> {
        let names = Names::of(decoding);
        let offset = self.time.iter().flat_map(|time| &time.offset_ms);
        for name in self.compute.values().chain(&self.filter).chain(offset).flat_map(Spanned::names) {
            names.check_operand(name.get_ref()).or_else(|message| fault(&name, message))?;
        }
        for (name, expression) in &self.compute {
            let is_later = |used: &&str| {
                used != name && self.compute.get(*used).is_some_and(|own| own.span().start > expression.span().start)
            };
            if let Some(later) = expression.get_ref().names().into_iter().find(is_later) {
                return fault(expression, format!("`{later}` is computed further down; move it above this"));
            }
        }
        for name in self.time.iter().map(|time| &time.field).chain(&self.clock.marker) {
            names.check_field(name.get_ref()).or_else(|message| fault(name, message))?;
        }
        if let Some(name) = &self.sequence {
            names.check_variable(name.get_ref()).or_else(|message| fault(name, message))?;
        }
        for template in self.device.iter().chain(&self.field) {
            names.check_template(template.get_ref()).or_else(|message| fault(template, message))?;
        }
        Ok(())
    }

    fn clock(&self, rules: &[&RuleSpec], is_stamped: bool) -> Checked<ClockSpec> {
        let table = &self.clock;
        if let Some(rule) = rules.iter().find(|rule| {
            rule.group_by.is_some() && !matches!(rule.kind, RuleKind::Batch(_)) && is_stamped && table.mode.is_none()
        }) {
            let advice = "Add clock = { mode = \"corrected\" }, or mode = \"device\" if all of them are synchronised";
            return fault(
                &self.name,
                format!("`{}` groups this source's devices, so they need one clock. {advice}", rule.name),
            );
        }
        let forget_after = at_least(&table.forget_after, Span::SECOND)?.unwrap_or(Span::DAY * 30);
        let outlasts =
            |rule: &&&RuleSpec| matches!(&rule.kind, RuleKind::Silence(silence) if silence.after >= forget_after);
        if let Some(rule) = rules.iter().find(outlasts) {
            let advice = "set clock.forget_after above its `after`";
            return fault(
                &self.name,
                format!("devices are forgotten after {forget_after}, before `{}` reports them; {advice}", rule.name),
            );
        }
        Ok(ClockSpec {
            corrected: table.mode == Some(Mode::Corrected),
            out_of_order: value(&table.out_of_order).unwrap_or(Span::seconds(5)),
            idle_after: at_least(&table.idle_after, Span::MILLI)?.unwrap_or(Span::seconds(30)),
            forget_after,
        })
    }
}

/// The filters to subscribe to. A broker delivers a message once for each that matches, so no two may overlap.
fn subscriptions(topics: &[Spanned<TopicFilter>]) -> Checked<Vec<String>> {
    let mut widest: Vec<&Spanned<TopicFilter>> = Vec::new();
    for filter in topics {
        if !widest.iter().any(|kept| kept.get_ref().covers(filter.get_ref())) {
            widest.retain(|kept| !filter.get_ref().covers(kept.get_ref()));
            widest.push(filter);
        }
    }
    for (at, filter) in widest.iter().enumerate() {
        if let Some(other) = widest[..at].iter().find(|other| other.get_ref().overlaps(filter.get_ref())) {
            let advice = "narrow one of them, or add a filter that covers both";
            let other = other.get_ref().subscription();
            return fault(
                filter,
                format!("some topics match both this and `{other}`, and would count twice; {advice}"),
            );
        }
    }
    Ok(widest.iter().map(|filter| filter.get_ref().subscription()).collect())
}
