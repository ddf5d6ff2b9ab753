//! Resolves the names that a source's templates and expressions use.

use super::Decoding;
use super::fields::Fields;
use super::topic::TopicFilter;
use crate::model::limits;
use crate::model::template::Template;
use crate::model::value::Operand;

/// The variable that holds the remote address of a connection to a listening `tcp` source.
pub(crate) const PEER: &str = "peer";

/// Where a payload came from.
#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    Topic(&'a str, &'a TopicFilter),
    /// Holds the peer's address and port, if the source has several streams.
    Stream(&'a str),
}

pub(super) struct Scope<'a> {
    pub decoding: &'a Decoding,
    pub route: Route<'a>,
    pub fields: &'a Fields,
}

impl<'a> Scope<'a> {
    #[inline(always)]
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        match self.of_route(name) {
            Some(text) => Some(text),
            None => Some(self.fields.value(name)?.text()),
        }
    }

    #[inline(always)]
    fn of_route(&self, name: &str) -> Option<&'a str> {
        match self.route {
            Route::Topic(topic, filter) => filter.variable(name, topic),
            Route::Stream(peer) if name == PEER => peer.rsplit_once(':').map(|(address, _)| address),
            Route::Stream(_) => None,
        }
    }

    /// A variable as a part of a name. Firmware pads a field to its width, so the spaces around it don't count.
    #[inline(always)]
    fn name_part(&self, name: &str) -> Option<&'a str> {
        match self.of_route(name) {
            Some(text) => Some(text),
            None => Some(self.fields.value(name)?.text().trim_ascii()),
        }
    }

    /// The text of a variable, or of a field looked up by the name that it has in the reading.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        let is_renamed = |template: &Template| {
            let mut bare_name = String::new();
            template.fill(&mut bare_name, |name| self.name_part(name)).is_ok() && bare_name == name
        };
        match (&self.decoding.values, self.decoding.format.bare_name()) {
            (Some(object), None) if !self.fields.is_computed(name) => {
                self.fields.get(&format!("{object}.{name}")).or_else(|| self.variable(name))
            }
            (_, Some(template)) if is_renamed(template) => {
                self.fields.get(name).or(self.fields.get(self.decoding.bare_path()))
            }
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

    /// What a name stands for in one of the source's expressions. `device` is the device's name, if it has an id.
    pub fn operand_of_device(&self, name: &str, device: Option<&'a str>) -> Operand<'a> {
        if name == "device" {
            return Operand::written(device);
        }
        let known = device.and_then(|device| self.decoding.known.named(device));
        match known.and_then(|known| known.label(name)) {
            Some(label) if self.fields.value(name).is_none() => Operand::written(Some(label)),
            _ => self.operand(name),
        }
    }

    pub fn fill(&self, template: &Template, what: &str, out: &mut String) -> Result<(), String> {
        template
            .fill(out, |name| self.name_part(name).filter(|value| !value.is_empty()))
            .map_err(|name| format!("no {what}: `{name}` is neither in the topic nor in the payload"))
    }

    /// The device's id, or the name that the configuration gives it.
    pub fn device_name(&self) -> Option<String> {
        let mut id = String::new();
        self.device_id(&mut id).ok()?;
        Some(self.decoding.known.with_id(&id).map_or(id, |known| known.name.clone()))
    }

    #[inline]
    pub fn device_id(&self, id: &mut String) -> Result<(), String> {
        id.clear();
        match &self.decoding.device {
            Some(template) => self.fill(template, "device id", id)?,
            None => {
                let format_id = self.decoding.format.own_id().and_then(|name| self.fields.get(name));
                let explicit_id = format_id.or_else(|| self.name_part("device"));
                id.push_str(match (explicit_id, self.route) {
                    (Some(explicit_id), _) => explicit_id,
                    (None, Route::Topic(topic, _)) => topic,
                    (None, Route::Stream(_)) => &self.decoding.source,
                });
            }
        }
        match id.len() {
            0 => Err("the device id is empty".into()),
            1..=limits::NAME_BYTES => Ok(()),
            _ => Err(format!("the device id is over {} bytes long", limits::NAME_BYTES)),
        }
    }
}
