//! The packets that the gateway reads, the same for both versions.

use bytes::BytesMut;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;

use super::{Connect, MqttError, Version};
use crate::gateway::{Delivery, Packet, Publish};

// Packet types, from the high four bits of a packet's first byte.
const CONNECT: u8 = 1;
const CONNACK: u8 = 2;
const PUBACK: u8 = 4;
const PUBREL: u8 = 6;
const UNSUBACK: u8 = 11;
const PINGREQ: u8 = 12;
const PINGRESP: u8 = 13;
const DISCONNECT: u8 = 14;

#[derive(Debug)]
pub(crate) enum Incoming {
    Connect(Connect),
    ConnAck(ConnAck),
    /// A packet that the gateway must store before it replies.
    Data(Packet),
    PubAck {
        id: u16,
        code: u8,
    },
    Subscribe {
        id: u16,
        /// The QoS that is asked for each filter.
        levels: Vec<u8>,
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

#[derive(Debug, Default)]
pub(crate) struct ConnAck {
    pub code: u8,
    pub session_present: bool,
    pub window: Option<u16>,
    pub max_packet_size: Option<u32>,
    pub keep_alive: Option<u16>,
    pub max_qos: Option<u8>,
}

pub(super) fn malformed(error: impl ToString) -> MqttError {
    MqttError::Protocol(error.to_string())
}

pub(super) fn delivery(qos: u8, id: u16, duplicate: bool) -> Delivery {
    match qos {
        0 => Delivery::AtMostOnce,
        1 => Delivery::AtLeastOnce { id, duplicate },
        _ => Delivery::ExactlyOnce { id, duplicate },
    }
}

impl Incoming {
    /// Reads one whole packet, whose fixed header is `header_len` bytes long.
    pub(super) fn read(frame: BytesMut, header_len: usize, version: Version) -> Result<Incoming, MqttError> {
        let packet_type = frame.first().map(|first| first >> 4);
        let body = frame.get(header_len..).unwrap_or_default();
        // rumqttc's codecs refuse some short forms and reason codes that brokers do send, so simple packets are read
        // here.
        Ok(match (packet_type, body) {
            (Some(CONNECT), body) => Incoming::Connect(Connect::read(body)?),
            (Some(CONNACK), &[flags, code] | &[flags, code @ 1..=255, ..]) => {
                Incoming::ConnAck(ConnAck { code, session_present: flags & 1 == 1, ..ConnAck::default() })
            }
            (Some(PUBACK), [high, low, rest @ ..]) => {
                Incoming::PubAck { id: u16::from_be_bytes([*high, *low]), code: rest.first().copied().unwrap_or(0) }
            }
            (Some(PUBREL), &[high, low, ..]) => Incoming::Data(Packet::Release(u16::from_be_bytes([high, low]))),
            (Some(UNSUBACK), _) => Incoming::UnsubAck,
            (Some(PINGREQ), []) => Incoming::Ping,
            (Some(PINGRESP), []) => Incoming::Pong,
            (Some(DISCONNECT), body) => Incoming::Disconnect(body.first().copied().unwrap_or(0)),
            _ if version == Version::V311 => return read_311(frame),
            _ => return read_5(frame),
        })
    }
}

fn read_311(mut frame: BytesMut) -> Result<Incoming, MqttError> {
    Ok(match v4::Packet::read(&mut frame, usize::MAX).map_err(malformed)? {
        v4::Packet::Publish(publish) => Incoming::Data(Packet::Publish(Publish {
            topic: publish.topic.into(),
            payload: publish.payload,
            defect: None,
            retained: publish.retain,
            delivery: delivery(publish.qos as u8, publish.pkid, publish.dup),
        })),
        v4::Packet::Subscribe(request) => Incoming::Subscribe {
            id: request.pkid,
            levels: request.filters.iter().map(|filter| filter.qos as u8).collect(),
        },
        v4::Packet::Unsubscribe(request) => Incoming::Unsubscribe { id: request.pkid, filters: request.topics.len() },
        v4::Packet::SubAck(ack) => {
            let granted = |code| if let v4::SubscribeReasonCode::Success(qos) = code { Some(qos as u8) } else { None };
            Incoming::SubAck(ack.return_codes.into_iter().map(granted).collect())
        }
        _ => return Err(malformed("the gateway sends nothing that it could answer")),
    })
}

fn read_5(mut frame: BytesMut) -> Result<Incoming, MqttError> {
    Ok(match v5::Packet::read(&mut frame, None).map_err(malformed)? {
        v5::Packet::ConnAck(ack) => {
            let mut conn_ack = ConnAck { session_present: ack.session_present, ..ConnAck::default() };
            if let Some(properties) = ack.properties {
                conn_ack.window = properties.receive_max;
                conn_ack.max_packet_size = properties.max_packet_size;
                conn_ack.keep_alive = properties.server_keep_alive;
                conn_ack.max_qos = properties.max_qos;
            }
            Incoming::ConnAck(conn_ack)
        }
        v5::Packet::Publish(publish)
            if publish.properties.as_ref().is_some_and(|properties| properties.topic_alias.is_some()) =>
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
        v5::Packet::Subscribe(request) => Incoming::Subscribe {
            id: request.pkid,
            levels: request.filters.iter().map(|filter| filter.qos as u8).collect(),
        },
        v5::Packet::Unsubscribe(request) => Incoming::Unsubscribe { id: request.pkid, filters: request.filters.len() },
        v5::Packet::SubAck(ack) => {
            let granted = |code| if let v5::SubscribeReasonCode::Success(qos) = code { Some(qos as u8) } else { None };
            Incoming::SubAck(ack.return_codes.into_iter().map(granted).collect())
        }
        _ => return Err(malformed("the gateway sends nothing that it could answer")),
    })
}
