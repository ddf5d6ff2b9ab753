//! The devices that the configuration lists by id.

use std::rc::Rc;

use hashbrown::HashMap;

use super::ClockSpec;
use crate::model::reading::Labels;
use crate::model::value::{Number, tidy};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calibration {
    pub scale: f64,
    pub offset: f64,
}

impl Calibration {
    pub const NONE: Calibration = Calibration { scale: 1.0, offset: 0.0 };

    /// Absent if the result is too large for a float.
    pub fn apply(self, number: Number) -> Option<Number> {
        if self == Calibration::NONE {
            Some(number)
        } else {
            Number::from_float(tidy(number.to_float() * self.scale + self.offset))
        }
    }
}

#[derive(Debug)]
pub struct KnownDevice {
    pub id: String,
    /// The device's key in all records: its id, unless the configuration gives it a name.
    pub name: String,
    pub labels: Labels,
    pub calibration: Vec<(String, Calibration)>,
    pub clock: ClockSpec,
}

impl KnownDevice {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(label, _)| **label == *name).map(|(_, text)| text.as_str())
    }
}

#[derive(Debug, Default)]
pub struct KnownDevices {
    by_id: HashMap<String, Rc<KnownDevice>>,
    by_name: HashMap<String, Rc<KnownDevice>>,
}

impl KnownDevices {
    pub fn insert(&mut self, device: KnownDevice) {
        let device = Rc::new(device);
        self.by_id.insert(device.id.clone(), device.clone());
        self.by_name.insert(device.name.clone(), device);
    }

    pub fn with_id(&self, id: &str) -> Option<&KnownDevice> {
        if self.is_empty() { None } else { self.by_id.get(id).map(Rc::as_ref) }
    }

    pub fn named(&self, name: &str) -> Option<&KnownDevice> {
        if self.is_empty() { None } else { self.by_name.get(name).map(Rc::as_ref) }
    }

    /// Whether a device has this name in place of its id.
    #[inline]
    pub fn is_renamed(&self, name: &str) -> bool {
        self.named(name).is_some_and(|known| known.name != known.id)
    }

    /// The devices, in arbitrary order.
    pub fn all(&self) -> impl Iterator<Item = &KnownDevice> {
        self.by_id.values().map(Rc::as_ref)
    }

    pub fn label_names(&self) -> impl Iterator<Item = &str> {
        self.all().flat_map(|device| &device.labels).map(|(name, _)| &**name)
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }
}
