//! The packets that the gateway reads, the same for both versions.

use bytes::BytesMut;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;

use super::{MqttError, Version};
use crate::gateway::{Delivery, Packet, Publish};
use crate::settings::Secret;

#[derive(Debug)]
pub(crate) enum Incoming {
    Connect(Connect),
    ConnAck(ConnAck),
    /// What the gateway has to store before it is answered.
    Data(Packet),
    PubAck {
        id: u16,
        code: u8,
    },
    Subscribe {
        id: u16,
        filters: usize,
    },
    /// For each filter, the QoS granted, if any.
    SubAck(Vec<Option<u8>>),
    Unsubscribe {
        id: u16,
        filters: usize,
    },
    UnsubAck,
    Ping,
    Pong,
    Disconnect(u8),
}

#[derive(Debug)]
pub(crate) struct Connect {
    pub version: Version,
    pub client_id: String,
    pub starts_clean: bool,
    pub is_persistent: bool,
    pub keep_alive: u16,
    pub login: Option<(String, Secret)>,
}

#[derive(Debug, Default)]
pub(crate) struct ConnAck {
    pub code: u8,
    pub session_present: bool,
    pub window: Option<u16>,
    pub largest_packet: Option<u32>,
    pub keep_alive: Option<u16>,
    pub highest_qos: Option<u8>,
}

pub(super) fn malformed(error: impl ToString) -> MqttError {
    MqttError::Protocol(error.to_string())
}

pub(super) fn delivery(qos: u8, id: u16, duplicate: bool) -> Delivery {
    match qos {
        0 => Delivery::AtMostOnce,
        1 => Delivery::AtLeastOnce { id, duplicate },
        _ => Delivery::ExactlyOnce { id },
    }
}

impl Incoming {
    /// Reads one whole packet, whose fixed header is `header` bytes long.
    pub(super) fn read(frame: BytesMut, header: usize, version: Version) -> Result<Incoming, MqttError> {
        // The codecs refuse some short forms, and reason codes that brokers do send. These packets need no codec.
        Ok(match (frame.first().map(|first| first >> 4), frame.get(header..).unwrap_or_default()) {
            (Some(1), [0, 4, b'M', b'Q', b'T', b'T', 4, ..]) => return read_311(frame),
            (Some(1), [0, 4, b'M', b'Q', b'T', b'T', 5, ..]) => return read_5(frame),
            (Some(1), _) => return Err(MqttError::Version),
            (Some(2), &[flags, code] | &[flags, code @ 1..=255, ..]) => {
                Incoming::ConnAck(ConnAck { code, session_present: flags & 1 == 1, ..ConnAck::default() })
            }
            (Some(4), [high, low, rest @ ..]) => {
                Incoming::PubAck { id: u16::from_be_bytes([*high, *low]), code: rest.first().copied().unwrap_or(0) }
            }
            (Some(6), &[high, low, ..]) => Incoming::Data(Packet::Release(u16::from_be_bytes([high, low]))),
            (Some(11), _) => Incoming::UnsubAck,
            (Some(12), []) => Incoming::Ping,
            (Some(13), []) => Incoming::Pong,
            (Some(14), body) => Incoming::Disconnect(body.first().copied().unwrap_or(0)),
            _ if version == Version::V311 => return read_311(frame),
            _ => return read_5(frame),
        })
    }
}

fn read_311(mut frame: BytesMut) -> Result<Incoming, MqttError> {
    Ok(match v4::Packet::read(&mut frame, usize::MAX).map_err(malformed)? {
        v4::Packet::Connect(connect) => Incoming::Connect(Connect {
            version: Version::V311,
            client_id: connect.client_id,
            starts_clean: connect.clean_session,
            is_persistent: !connect.clean_session,
            keep_alive: connect.keep_alive,
            login: connect.login.map(|login| (login.username, Secret(login.password))),
        }),
        v4::Packet::Publish(publish) => Incoming::Data(Packet::Publish(Publish {
            topic: publish.topic.into(),
            payload: publish.payload,
            defect: None,
            retained: publish.retain,
            delivery: delivery(publish.qos as u8, publish.pkid, publish.dup),
        })),
        v4::Packet::Subscribe(request) => Incoming::Subscribe { id: request.pkid, filters: request.filters.len() },
        v4::Packet::Unsubscribe(request) => Incoming::Unsubscribe { id: request.pkid, filters: request.topics.len() },
        v4::Packet::SubAck(answer) => {
            let granted = |code| if let v4::SubscribeReasonCode::Success(qos) = code { Some(qos as u8) } else { None };
            Incoming::SubAck(answer.return_codes.into_iter().map(granted).collect())
        }
        _ => return Err(malformed("the gateway sends nothing that it could answer")),
    })
}

fn read_5(mut frame: BytesMut) -> Result<Incoming, MqttError> {
    Ok(match v5::Packet::read(&mut frame, None).map_err(malformed)? {
        v5::Packet::Connect(connect, _, login) => {
            let expiry = connect.properties.and_then(|properties| properties.session_expiry_interval);
            Incoming::Connect(Connect {
                version: Version::V5,
                client_id: connect.client_id,
                starts_clean: connect.clean_start,
                is_persistent: !connect.clean_start || expiry.is_some_and(|seconds| seconds > 0),
                keep_alive: connect.keep_alive,
                login: login.map(|login| (login.username, Secret(login.password))),
            })
        }
        v5::Packet::ConnAck(answer) => {
            let terms = answer.properties.map(|terms| ConnAck {
                window: terms.receive_max,
                largest_packet: terms.max_packet_size,
                keep_alive: terms.server_keep_alive,
                highest_qos: terms.max_qos,
                ..ConnAck::default()
            });
            Incoming::ConnAck(ConnAck { session_present: answer.session_present, ..terms.unwrap_or_default() })
        }
        v5::Packet::Publish(publish)
            if publish.properties.as_ref().is_some_and(|given| given.topic_alias.is_some()) =>
        {
            return Err(malformed("topic aliases were not offered"));
        }
        v5::Packet::Publish(publish) => Incoming::Data(Packet::Publish(Publish {
            topic: publish.topic,
            payload: publish.payload,
            defect: None,
            retained: publish.retain,
            delivery: delivery(publish.qos as u8, publish.pkid, publish.dup),
        })),
        v5::Packet::Subscribe(request) => Incoming::Subscribe { id: request.pkid, filters: request.filters.len() },
        v5::Packet::Unsubscribe(request) => Incoming::Unsubscribe { id: request.pkid, filters: request.filters.len() },
        v5::Packet::SubAck(answer) => {
            let granted = |code| if let v5::SubscribeReasonCode::Success(qos) = code { Some(qos as u8) } else { None };
            Incoming::SubAck(answer.return_codes.into_iter().map(granted).collect())
        }
        _ => return Err(malformed("the gateway sends nothing that it could answer")),
    })
}
