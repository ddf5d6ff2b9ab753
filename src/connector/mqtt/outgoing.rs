//! The packets that the gateway writes, the same for both versions.

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes::{self, v4};
use rumqttc::v5::mqttbytes::{self as mqttbytes5, v5};

use super::incoming::malformed;
use super::{MqttError, Version};
use crate::gateway::{BROKER_WINDOW, DEVICE_WINDOW, Reply};
use crate::settings::Secret;

/// Fixed packet ids are safe: a subscriber has at most one SUBSCRIBE and one UNSUBSCRIBE in flight, and publishes
/// only at QoS 0.
const SUBSCRIBE_ID: u16 = 1;
const UNSUBSCRIBE_ID: u16 = 2;
const ONLINE: &str = "online";
const OFFLINE: &str = "offline";

pub(crate) enum Outgoing<'a> {
    Connect {
        client_id: &'a str,
        is_persistent: bool,
        keep_alive: u16,
        login: Option<&'a (String, Secret)>,
        /// The topic for a retained `offline`.
        will: Option<&'a str>,
    },
    /// A retained `online`.
    Online {
        id: u16,
        topic: &'a str,
    },
    /// A successful CONNACK. `assigned` is the client id given to a device that sent none.
    Accept {
        session_present: bool,
        assigned: Option<&'a str>,
    },
    Refuse(Refusal),
    /// Any reply except [`Reply::Accepted`].
    Reply(Reply),
    Publish {
        id: u16,
        topic: &'a str,
        payload: &'a Bytes,
        retain: bool,
        /// The seconds for which the broker may keep the message. MQTT 3.1.1 can't say that.
        expiry: Option<u32>,
    },
    Subscribe {
        filters: &'a [String],
        wants_retained: bool,
    },
    Unsubscribe(&'a [String]),
    /// Grants each filter the QoS that it asked for.
    GrantSubscription {
        id: u16,
        levels: Vec<u8>,
    },
    Unsubscribed {
        id: u16,
        filters: usize,
    },
    Ping,
    Pong,
    Disconnect,
}

#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Version,
    ClientId,
    Busy,
    Login,
}

impl Outgoing<'_> {
    pub(super) fn write(self, version: Version, out: &mut BytesMut) -> Result<(), MqttError> {
        match version {
            Version::V311 => self.into_311().write(out, usize::MAX).map(drop).map_err(malformed),
            Version::V5 => match self.into_5() {
                Ok(packet) => packet.write(out, None).map(drop).map_err(malformed),
                Err(same_in_both) => same_in_both.write(Version::V311, out),
            },
        }
    }

    fn into_311(self) -> v4::Packet {
        use v4::{ConnectReturnCode as Code, Packet};
        let qos = mqttbytes::QoS::AtLeastOnce;
        match self {
            Outgoing::Connect { client_id, is_persistent, keep_alive, login, will } => Packet::Connect(v4::Connect {
                keep_alive,
                clean_session: !is_persistent,
                login: login.map(|(name, password)| v4::Login::new(name, &password.0)),
                last_will: will.map(|topic| v4::LastWill::new(topic, OFFLINE, qos, true)),
                ..v4::Connect::new(client_id)
            }),
            Outgoing::Accept { session_present, .. } | Outgoing::Reply(Reply::Accepted { session_present }) => {
                Packet::ConnAck(v4::ConnAck::new(Code::Success, session_present))
            }
            Outgoing::Refuse(Refusal::Version) => {
                Packet::ConnAck(v4::ConnAck::new(Code::RefusedProtocolVersion, false))
            }
            Outgoing::Refuse(Refusal::ClientId) => Packet::ConnAck(v4::ConnAck::new(Code::BadClientId, false)),
            Outgoing::Refuse(Refusal::Busy) => Packet::ConnAck(v4::ConnAck::new(Code::ServiceUnavailable, false)),
            Outgoing::Refuse(Refusal::Login) => Packet::ConnAck(v4::ConnAck::new(Code::NotAuthorized, false)),
            Outgoing::Online { id, topic } => {
                Packet::Publish(v4::Publish { pkid: id, retain: true, ..v4::Publish::new(topic, qos, ONLINE) })
            }
            Outgoing::Reply(Reply::Ack(id) | Reply::Denied(id)) => Packet::PubAck(v4::PubAck::new(id)),
            Outgoing::Reply(Reply::Publish(request)) => {
                Packet::Publish(v4::Publish::new(request.topic, mqttbytes::QoS::AtMostOnce, request.payload))
            }
            Outgoing::Reply(Reply::Received(id)) => Packet::PubRec(v4::PubRec::new(id)),
            Outgoing::Reply(Reply::Complete(id)) => Packet::PubComp(v4::PubComp::new(id)),
            Outgoing::Publish { id, topic, payload, retain, .. } => Packet::Publish(v4::Publish {
                pkid: id,
                retain,
                ..v4::Publish::from_bytes(topic, qos, payload.clone())
            }),
            Outgoing::Subscribe { filters, .. } => Packet::Subscribe(v4::Subscribe {
                pkid: SUBSCRIBE_ID,
                filters: filters.iter().map(|path| v4::SubscribeFilter::new(path.clone(), qos)).collect(),
            }),
            Outgoing::Unsubscribe(filters) => {
                Packet::Unsubscribe(v4::Unsubscribe { pkid: UNSUBSCRIBE_ID, topics: filters.into() })
            }
            Outgoing::GrantSubscription { id, levels } => {
                let granted = |level| {
                    mqttbytes::qos(level).map_or(v4::SubscribeReasonCode::Failure, v4::SubscribeReasonCode::Success)
                };
                Packet::SubAck(v4::SubAck::new(id, levels.into_iter().map(granted).collect()))
            }
            Outgoing::Unsubscribed { id, .. } => Packet::UnsubAck(v4::UnsubAck::new(id)),
            Outgoing::Ping => Packet::PingReq,
            Outgoing::Pong => Packet::PingResp,
            Outgoing::Disconnect => Packet::Disconnect,
        }
    }

    /// Returns `Err(self)` for a packet that is written in its MQTT 3.1.1 form in both versions.
    fn into_5(self) -> Result<v5::Packet, Self> {
        use v5::{ConnectReturnCode as Code, Packet};
        let qos = mqttbytes5::QoS::AtLeastOnce;
        let refusal = |code| Packet::ConnAck(v5::ConnAck { session_present: false, code, properties: None });
        Ok(match self {
            Outgoing::Connect { client_id, is_persistent, keep_alive, login, will } => {
                // No maximum packet size is stated, because a broker would silently drop larger messages.
                let properties = is_persistent.then(|| v5::ConnectProperties {
                    session_expiry_interval: Some(u32::MAX),
                    receive_maximum: Some(BROKER_WINDOW),
                    ..Default::default()
                });
                let connect =
                    v5::Connect { keep_alive, client_id: client_id.into(), clean_start: !is_persistent, properties };
                let will = will.map(|topic| v5::LastWill::new(topic, OFFLINE, qos, true, None));
                Packet::Connect(connect, will, login.map(|(name, password)| v5::Login::new(name, &password.0)))
            }
            Outgoing::Accept { session_present, assigned } => Packet::ConnAck(v5::ConnAck {
                session_present,
                code: Code::Success,
                properties: Some(conn_ack_properties(assigned)),
            }),
            Outgoing::Refuse(Refusal::ClientId) => refusal(Code::ClientIdentifierNotValid),
            Outgoing::Refuse(Refusal::Busy) => refusal(Code::ServerBusy),
            Outgoing::Refuse(Refusal::Login) => refusal(Code::NotAuthorized),
            Outgoing::Reply(Reply::Denied(id)) => {
                Packet::PubAck(v5::PubAck { pkid: id, reason: v5::PubAckReason::NotAuthorized, properties: None })
            }
            Outgoing::Reply(Reply::Publish(request)) => {
                Packet::Publish(v5::Publish::new(request.topic, mqttbytes5::QoS::AtMostOnce, request.payload, None))
            }
            Outgoing::Online { id, topic } => {
                Packet::Publish(v5::Publish { pkid: id, retain: true, ..v5::Publish::new(topic, qos, ONLINE, None) })
            }
            Outgoing::Publish { id, topic, payload, retain, expiry } => {
                let properties =
                    expiry.map(|_| v5::PublishProperties { message_expiry_interval: expiry, ..Default::default() });
                Packet::Publish(v5::Publish {
                    pkid: id,
                    retain,
                    ..v5::Publish::new(topic, qos, payload.clone(), properties)
                })
            }
            Outgoing::Subscribe { filters, wants_retained } => {
                let rule =
                    if wants_retained { v5::RetainForwardRule::OnNewSubscribe } else { v5::RetainForwardRule::Never };
                let filter = |path| v5::Filter { retain_forward_rule: rule.clone(), ..v5::Filter::new(path, qos) };
                Packet::Subscribe(v5::Subscribe {
                    pkid: SUBSCRIBE_ID,
                    filters: filters.iter().map(filter).collect(),
                    properties: None,
                })
            }
            Outgoing::Unsubscribe(filters) => {
                Packet::Unsubscribe(v5::Unsubscribe { pkid: UNSUBSCRIBE_ID, filters: filters.into(), properties: None })
            }
            Outgoing::GrantSubscription { id, levels } => {
                let granted = |level| {
                    mqttbytes5::qos(level)
                        .map_or(v5::SubscribeReasonCode::Unspecified, v5::SubscribeReasonCode::Success)
                };
                let return_codes = levels.into_iter().map(granted).collect();
                Packet::SubAck(v5::SubAck { pkid: id, return_codes, properties: None })
            }
            Outgoing::Unsubscribed { id, filters } => {
                let reasons = vec![v5::UnsubAckReason::Success; filters];
                Packet::UnsubAck(v5::UnsubAck { pkid: id, reasons, properties: None })
            }
            Outgoing::Refuse(Refusal::Version)
            | Outgoing::Reply(_)
            | Outgoing::Ping
            | Outgoing::Pong
            | Outgoing::Disconnect => {
                return Err(self);
            }
        })
    }
}

fn conn_ack_properties(assigned: Option<&str>) -> v5::ConnAckProperties {
    v5::ConnAckProperties {
        receive_max: Some(DEVICE_WINDOW),
        assigned_client_identifier: assigned.map(Into::into),
        session_expiry_interval: None,
        max_qos: None,
        retain_available: None,
        max_packet_size: None,
        topic_alias_max: None,
        reason_string: None,
        user_properties: Vec::new(),
        wildcard_subscription_available: None,
        subscription_identifiers_available: None,
        shared_subscription_available: None,
        server_keep_alive: None,
        response_information: None,
        server_reference: None,
        authentication_method: None,
        authentication_data: None,
    }
}
