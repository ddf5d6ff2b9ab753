//! All that a template or an expression of a source may name.

use super::Decoding;
use super::fields::{Fields, RawValue};
use super::format::BARE_FIELD;
use super::topic::TopicFilter;
use crate::model::limits;
use crate::model::template::Template;
use crate::model::value::Operand;

/// The variable with the address that a listening `tcp` source was reached from.
pub(crate) const PEER: &str = "peer";

/// Where a payload came from.
#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    Topic(&'a str, &'a TopicFilter),
    /// With the address and port of the other side, if a source has several.
    Stream(&'a str),
}

pub(super) struct Scope<'a> {
    pub decoding: &'a Decoding,
    pub route: Route<'a>,
    pub fields: &'a Fields,
}

impl<'a> Scope<'a> {
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        let outside = match self.route {
            Route::Topic(topic, filter) => filter.variable(name, topic),
            Route::Stream(peer) if name == PEER => peer.rsplit_once(':').map(|(address, _)| address),
            Route::Stream(_) => None,
        };
        outside.or_else(|| self.fields.value(name).map(RawValue::text))
    }

    /// A variable, or a field by the name that it has as a value.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        let is_renamed = |template: &Template| {
            let mut own = String::new();
            template.fill(&mut own, |name| self.variable(name)).is_ok() && own == name
        };
        match (&self.decoding.values, self.decoding.format.bare_name()) {
            (Some(object), _) if !self.fields.is_computed(name) => {
                self.fields.get(&format!("{object}.{name}")).or_else(|| self.variable(name))
            }
            (_, Some(template)) if is_renamed(template) => self.fields.get(name).or(self.fields.get(BARE_FIELD)),
            _ => self.variable(name),
        }
    }

    pub fn operand(&self, name: &str) -> Operand<'a> {
        match (self.text(name), name, self.fields.position) {
            (None, "index", Some((number, _))) | (None, "count", Some((_, number))) => {
                Operand::from_float(Some(number as f64))
            }
            (text, ..) => Operand::written(text),
        }
    }

    pub fn fill(&self, template: &Template, what: &str, out: &mut String) -> Result<(), String> {
        template
            .fill(out, |name| self.variable(name).filter(|value| !value.is_empty()))
            .map_err(|name| format!("no {what}: `{name}` is neither in the topic nor in the payload"))
    }

    /// The device's id, or the name that the configuration gives it.
    pub fn device_name(&self) -> Option<String> {
        let mut id = String::new();
        self.device_id(&mut id).ok()?;
        Some(self.decoding.known.with_id(&id).map_or(id, |known| known.name.clone()))
    }

    pub fn device_id(&self, id: &mut String) -> Result<(), String> {
        id.clear();
        match &self.decoding.device {
            Some(template) => self.fill(template, "device id", id)?,
            None => {
                let own = self.decoding.format.own_id().and_then(|name| self.fields.get(name));
                let topic = if let Route::Topic(topic, _) = self.route { Some(topic) } else { None };
                let named = if own.is_some() { own } else { self.variable("device") };
                id.push_str(named.or(topic).unwrap_or(&self.decoding.source));
            }
        }
        match id.len() {
            0 => Err("the device id is empty".into()),
            1..=limits::NAME_BYTES => Ok(()),
            _ => Err(format!("the device id is over {} bytes long", limits::NAME_BYTES)),
        }
    }
}
