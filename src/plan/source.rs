//! Where readings come from.

use std::net::SocketAddr;
use std::rc::Rc;

use crate::decode::{ClockSpec, Decoding};
use crate::model::reading::FieldName;
use crate::model::watermark::WatermarkGenerator;
use crate::net::Remote;
use crate::util::dyn_eq::DynEq;

/// One `[[source]]`.
#[derive(Clone)]
pub struct SourcePlan {
    /// The name under which the source's state is kept.
    pub name: String,
    /// The source's `type`.
    pub(crate) kind: &'static str,
    #[doc(hidden)]
    pub transport: Rc<dyn Transport>,
    /// How the source's payloads become readings.
    pub decoding: Decoding,
    pub(crate) clock: ClockSpec,
    /// Moves the watermarks of the source's devices.
    pub watermarks: Rc<dyn WatermarkGenerator>,
    /// The variables and fields that go out with a device's records.
    pub(crate) labels: Vec<FieldName>,
}

impl SourcePlan {
    /// Whether each payload has a time of its own, so that an identical payload must be a duplicate.
    pub(crate) fn is_stamped(&self) -> bool {
        self.decoding.time.as_ref().is_some_and(|time| time.is_required())
    }

    /// Whether the records of some of the source's devices may have this label.
    pub(crate) fn has_label(&self, name: &str) -> bool {
        self.label_names().any(|label| label == name)
    }

    /// A name may come more than once.
    pub(crate) fn label_names(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().map(|label| &**label).chain(self.decoding.known.label_names())
    }

    /// Whether a reload from one plan to the other can keep the source's connections and unfinished frames.
    pub(crate) fn connects_like(&self, other: &SourcePlan) -> bool {
        let ours = &self.decoding;
        let theirs = &other.decoding;
        let is_same_transport = self.name == other.name
            && self.transport.dyn_eq(&*other.transport)
            && ours.max_payload == theirs.max_payload
            && ours.takes_retained == theirs.takes_retained;
        if !is_same_transport {
            return false;
        }
        let is_same_parser = ours.format.dyn_eq(&*theirs.format) && ours.framing == theirs.framing;
        if self.transport.is_stream() && !is_same_parser {
            return false;
        }
        let has_sessions = matches!(self.transport.mqtt_role(), Some(MqttRole::Listener(_)));
        !has_sessions || self.is_stamped() == other.is_stamped()
    }
}

/// The settings of one type of source, as far as the gateway and the configuration need to know them.
pub trait Transport: DynEq {
    /// Whether the source delivers bytes that have yet to be cut into frames.
    fn is_stream(&self) -> bool {
        false
    }

    /// Whether the sender can be kept waiting.
    fn has_back_pressure(&self) -> bool {
        true
    }

    /// Describes a port, address or client id that no other source or sink may use.
    fn claim(&self) -> Option<String> {
        None
    }

    fn mqtt_role(&self) -> Option<MqttRole<'_>> {
        None
    }
}

/// How a source takes part in MQTT.
#[doc(hidden)]
pub enum MqttRole<'a> {
    Subscriber { broker: &'a Remote, subscriptions: &'a [String] },
    Listener(SocketAddr),
}
