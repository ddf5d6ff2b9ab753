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
    /// The name under which its state is kept.
    pub name: String,
    /// Its `type`.
    pub(crate) kind: &'static str,
    #[doc(hidden)]
    pub transport: Rc<dyn Transport>,
    /// How its payloads become readings.
    pub decoding: Decoding,
    pub(crate) clock: ClockSpec,
    /// Moves the watermarks of its devices.
    pub watermarks: Rc<dyn WatermarkGenerator>,
    /// The variables and fields that go out with a device's records.
    pub(crate) labels: Vec<FieldName>,
}

impl SourcePlan {
    /// Whether each payload has a time of its own, so that two equal ones can't both be new.
    pub(crate) fn is_stamped(&self) -> bool {
        self.decoding.time.as_ref().is_some_and(|time| time.is_required())
    }

    /// Whether the connections and unfinished frames of one would do for the other.
    pub(crate) fn connects_like(&self, other: &SourcePlan) -> bool {
        let (ours, theirs) = (&self.decoding, &other.decoding);
        let is_same_transport = self.name == other.name
            && self.transport.dyn_eq(&*other.transport)
            && ours.max_payload == theirs.max_payload
            && ours.takes_retained == theirs.takes_retained;
        let is_same_parser = ours.format.dyn_eq(&*theirs.format) && ours.framing == theirs.framing;
        let has_sessions = matches!(self.transport.mqtt_role(), Some(MqttRole::Listener(_)));
        is_same_transport
            && (is_same_parser || !self.transport.is_stream())
            && (self.is_stamped() == other.is_stamped() || !has_sessions)
    }
}

/// The settings of one type of source, as far as the gateway and the configuration need to know them.
pub trait Transport: DynEq {
    /// Whether it brings bytes that have yet to be cut into frames.
    fn is_stream(&self) -> bool {
        false
    }

    /// Whether the sender waits while its bytes are not read.
    fn has_back_pressure(&self) -> bool {
        true
    }

    /// A port, address or client id that no other source or sink may have, in words.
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
