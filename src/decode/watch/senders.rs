//! Looks for signs that the readings of several sensors are taken for one device's.

use std::collections::BTreeMap;

use super::{MAX_NAMES, Watch};
use crate::decode::scope::{Route, Scope};
use crate::model::reading::{FieldName, Reading};
use crate::model::time::Wall;

const MAX_IDS: usize = 256;
const MAX_SENDERS: usize = 16;
const MIN_RETURNS: u64 = 3;
/// The fields in which bridges and receivers name the sensor.
const ID_FIELDS: [&str; 8] = ["id", "ID", "sensor", "sensor_id", "device_id", "deviceId", "mac", "serial"];

#[derive(Default)]
pub(super) struct Senders {
    /// The first topic and the fields of each id that came from a payload's `device`.
    topics: BTreeMap<String, (String, Vec<FieldName>)>,
    /// By a device and its fields.
    turns: BTreeMap<(String, Vec<FieldName>), Turns>,
}

#[derive(Default)]
struct Turns {
    /// How the last few readings named their senders, the newest last.
    recent: Vec<String>,
    readings: u64,
    /// How often a sender came back after another.
    returns: u64,
}

/// How a payload names its sender: by an id, or by the tags of line protocol.
fn sender(scope: &Scope) -> String {
    let fields = scope.fields;
    let has_tags = fields.get("measurement").is_some();
    let is_tag = |name: &str| has_tags && name != "timestamp" && fields.own_names().iter().all(|own| own != name);
    let names = fields.all_names().filter(|name| ID_FIELDS.contains(name) || is_tag(name));
    Vec::from_iter(names.filter_map(|name| Some(format!("{name}={:.40}", fields.get(name)?)))).join(",")
}

impl Watch {
    /// A payload's `device` is the default id, but some bridges put their own name there.
    pub(super) fn check_shared_id(&mut self, scope: &Scope, reading: &Reading, arrival: Option<Wall>) {
        let Route::Topic(topic, filter) = scope.route else { return };
        let is_from_payload = scope.decoding.device.is_none()
            && scope.decoding.format.own_id().is_none()
            && filter.variable("device", topic).is_none()
            && scope.fields.get("device").is_some();
        if !is_from_payload {
            return;
        }
        let fields = Vec::from_iter(reading.fields.iter().map(|field| field.name.clone()));
        let Some((other_topic, other_fields)) = self.senders.topics.get(&reading.device) else {
            if self.senders.topics.len() < MAX_IDS && fields.len() <= MAX_NAMES / 4 && topic.len() <= MAX_NAMES {
                self.senders.topics.insert(reading.device.clone(), (topic.into(), fields));
            }
            return;
        };
        // One device may well send different things on different topics.
        let shared = fields.iter().filter(|name| other_fields.contains(name)).count();
        if other_topic != topic && 2 * shared > fields.len().min(other_fields.len()) {
            let other_topic = other_topic.clone();
            self.report("shared_id", &reading.device, arrival, || {
                format!(
                    "the payload's `device` is {:?} on both {other_topic:?} and {topic:?}, so their readings are mixed as one device's. Set `device` to what tells them apart, such as \"{{id}}\" or a variable of the topic, or to \"{{device}}\" if they are one",
                    reading.device
                )
            });
        }
    }

    /// Senders that take turns are different sensors. A message's own id seldom comes back.
    pub(super) fn check_senders(&mut self, scope: &Scope, reading: &Reading, arrival: Option<Wall>) {
        let decoding = scope.decoding;
        if decoding.device.is_some() || decoding.format.own_id().is_some() || reading.fields.len() > MAX_NAMES / 4 {
            return;
        }
        let sender = sender(scope);
        let key = (reading.device.clone(), reading.fields.iter().map(|field| field.name.clone()).collect());
        let all = &mut self.senders.turns;
        if !(1..=MAX_NAMES).contains(&sender.len()) || all.len() >= MAX_IDS && !all.contains_key(&key) {
            return;
        }
        let Turns { recent, readings, returns } = all.entry(key).or_default();
        let other = recent.last().filter(|last| **last != sender && recent.contains(&sender)).cloned();
        recent.retain(|known| *known != sender);
        recent.drain(..recent.len().saturating_sub(MAX_SENDERS));
        recent.push(sender.clone());
        *readings += 1;
        *returns += u64::from(other.is_some());
        if let Some(other) = other.filter(|_| *returns >= MIN_RETURNS && *returns * 8 >= *readings) {
            self.report("shared_id", &reading.device, arrival, || {
                format!(
                    "{:?} has readings with {sender:?} and with {other:?} in turn, and they are mixed as one device's. Set `device` to what tells them apart, such as \"{{device}}-{{id}}\", or to \"{{device}}\" if they are one",
                    reading.device
                )
            });
        }
    }
}
