//! Home Assistant's MQTT discovery: each figure and each alarm of a device is an entity, with a retained state of its
//! own.
//!
//! A state is a bare value on its own topic. So no name of a device gets into a template of Home Assistant, and a
//! record that lacks a field leaves its entity alone.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::sink::compose::{Composer, JSON, Packet, Payload, TEXT};
use crate::connector::sink::names::escape;
use crate::gateway::OutboundRecord;
use crate::model::record::{Body, GATEWAY_RULE, Record};

/// Beyond this many entities, all are announced again, so that the memory stays bounded.
const MAX_ANNOUNCED: usize = 50_000;
/// Home Assistant refuses a longer state.
const MAX_STATE_CHARACTERS: usize = 255;
/// The columns of a row that are no figures.
const WINDOW_COLUMNS: [&str; 4] = ["window_start", "window_end", "window_time", "device"];
/// The aggregates that aren't in the unit of their field.
const WITHOUT_UNIT: [&str; 4] = ["count", "distinct", "integral", "coverage"];

#[derive(Clone, Debug, PartialEq)]
pub struct Discovery {
    pub prefix: String,
    /// By the name of a field.
    pub units: BTreeMap<String, String>,
}

impl Discovery {
    /// The templates of the topics that are published on.
    pub fn topics(&self) -> [String; 2] {
        [format!("{}/{{component}}/tidegate/{{id}}/config", self.prefix), "tidegate/{gateway}/state/{key}/{id}".into()]
    }
}

pub(in crate::connector::sink) struct HomeAssistant {
    discovery: Discovery,
    gateway: String,
    status_topic: Option<String>,
    /// For the hash of each topic of discovery, that of what was published on it.
    announced: HashMap<u64, u64>,
}

struct Entity<'a> {
    field: Option<&'a str>,
    aggregate: Option<&'a str>,
    state: State,
}

enum State {
    Alarm(bool),
    Switch(bool),
    Number(serde_json::Number),
    Text(String),
}

impl State {
    fn of(value: Value) -> Option<State> {
        match value {
            Value::Bool(is_on) => Some(State::Switch(is_on)),
            Value::Number(number) => Some(State::Number(number)),
            // An empty retained message would delete the state.
            Value::String(text) if !text.is_empty() => {
                Some(State::Text(text.chars().take(MAX_STATE_CHARACTERS).collect()))
            }
            _ => None,
        }
    }
}

fn entities<'a>(body: &'a Body) -> Vec<Entity<'a>> {
    let entity =
        |field: &'a str, aggregate, value| Some(Entity { field: Some(field), aggregate, state: State::of(value)? });
    let alarm = |is_on| vec![Entity { field: None, aggregate: None, state: State::Alarm(is_on) }];
    match body {
        Body::Window(window) => {
            let figures =
                window.fields.0.iter().flat_map(|(field, figures)| figures.0.iter().map(move |figure| (field, figure)));
            figures.filter_map(|(field, (name, value))| entity(field, Some(&**name), value.to_json())).collect()
        }
        Body::Event(output) | Body::Data(output) | Body::Health(output) => match output.data["state"].as_str() {
            Some("raised" | "offline") if body.kind() == "event" => alarm(true),
            Some("cleared" | "online" | "expired") if body.kind() == "event" => alarm(false),
            Some(state) if output.rule == GATEWAY_RULE => Vec::from_iter(entity(&output.key, None, state.into())),
            _ => {
                let fields = output.data.as_object().into_iter().flatten();
                fields
                    .filter(|(_, value)| !value.is_array())
                    .filter_map(|(field, value)| entity(field, None, value.clone()))
                    .collect()
            }
        },
        Body::Row(row) => {
            let figures = row.data.0.iter().filter(|(name, _)| !WINDOW_COLUMNS.contains(&&**name));
            figures.filter_map(|(name, value)| entity(name, None, value.clone())).collect()
        }
        Body::Reading(reading) => {
            reading.fields.iter().filter_map(|field| entity(&field.name, None, field.to_json())).collect()
        }
        Body::Late { .. } | Body::Outlier(_) | Body::Rejected(_) => Vec::new(),
    }
}

fn hash(parts: Value) -> String {
    format!("{:016x}", xxh3_64(parts.to_string().as_bytes()))
}

impl HomeAssistant {
    pub fn new(discovery: Discovery, gateway: &str, status_topic: Option<String>) -> HomeAssistant {
        HomeAssistant { discovery, gateway: gateway.into(), status_topic, announced: HashMap::new() }
    }

    /// The source and the name of the device that a record belongs to. The gateway is a device too.
    fn device<'a>(&'a self, record: &'a Record) -> (Option<&'a str>, &'a str) {
        match record.body.address() {
            (GATEWAY_RULE, _) => (Some(""), &self.gateway),
            (_, key) => (record.body.sender().0, key),
        }
    }

    fn describe(&self, record: &Record, entity: &Entity, id: &str, state_topic: &str) -> Value {
        let (source, device) = self.device(record);
        let rule = record.body.address().0;
        let names_rule = rule != GATEWAY_RULE && record.body.kind() != "reading";
        let name = Vec::from_iter([names_rule.then_some(rule), entity.field, entity.aggregate].into_iter().flatten())
            .join(" ");
        let mut config = json!({
            "name": name,
            "unique_id": format!("tidegate_{id}"),
            "state_topic": state_topic,
            "device": { "identifiers": [format!("tidegate_{}", hash(json!([self.gateway, source, device])))], "name": device },
            "origin": { "name": "tidegate" },
        });
        if let Some(topic) = &self.status_topic {
            config["availability_topic"] = topic.as_str().into();
        }
        match entity.state {
            State::Alarm(_) => config["device_class"] = "problem".into(),
            State::Number(_) => {
                config["state_class"] = "measurement".into();
                let has_unit = entity.aggregate.is_none_or(|aggregate| !WITHOUT_UNIT.contains(&aggregate));
                if let Some(unit) = entity.field.and_then(|field| self.discovery.units.get(field)).filter(|_| has_unit)
                {
                    config["unit_of_measurement"] = unit.as_str().into();
                }
            }
            State::Switch(_) | State::Text(_) => {}
        }
        config
    }

    fn add_packets(&mut self, record: &Record, entity: &Entity, packets: &mut Vec<Packet>) {
        let (source, device) = self.device(record);
        let rule = record.body.address().0;
        let id = hash(json!([self.gateway, source, device, rule, entity.field, entity.aggregate]));
        let state_topic = format!("tidegate/{}/state/{}/{id}", escape(&self.gateway), escape(device));
        let (component, state) = match &entity.state {
            State::Alarm(is_on) | State::Switch(is_on) => ("binary_sensor", if *is_on { "ON" } else { "OFF" }.into()),
            State::Number(number) => ("sensor", number.to_string()),
            State::Text(text) => ("sensor", text.clone()),
        };
        let topic = format!("{}/{component}/tidegate/{id}/config", self.discovery.prefix);
        let config = self.describe(record, entity, &id, &state_topic).to_string();
        if self.announced.len() >= MAX_ANNOUNCED {
            self.announced.clear();
        }
        let digest = xxh3_64(config.as_bytes());
        if self.announced.insert(xxh3_64(topic.as_bytes()), digest) != Some(digest) {
            packets.push(Packet { address: topic, payload: Payload::new(config, JSON), retain: true });
        }
        packets.push(Packet { address: state_topic, payload: Payload::new(state, TEXT), retain: true });
    }
}

impl Composer for HomeAssistant {
    fn go_together(&self, _: &OutboundRecord, _: &OutboundRecord) -> bool {
        false
    }

    fn compose(&mut self, records: &[&OutboundRecord]) -> Result<Vec<Packet>, String> {
        let mut packets = Vec::new();
        for outbound in records {
            for entity in entities(outbound.body()) {
                self.add_packets(outbound.record(), &entity, &mut packets);
            }
        }
        Ok(packets)
    }

    fn forget_sent(&mut self) {
        self.announced.clear();
    }
}
