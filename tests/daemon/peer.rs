//! The other end of an MQTT connection, byte by byte from the specification, so that it shares no mistake with the
//! product.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::process::PATIENCE;

pub const QOS_0: u8 = 0x30;
pub const QOS_1: u8 = 0x32;
pub const QOS_2: u8 = 0x34;
pub const DUP: u8 = 0x08;
pub const RETAIN: u8 = 0x01;

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub struct Peer {
    pub stream: TcpStream,
    /// 4 for MQTT 3.1.1.
    pub level: u8,
}

/// A message that the gateway published.
pub struct Published {
    pub topic: String,
    pub id: [u8; 2],
    pub record: serde_json::Value,
}

impl Peer {
    fn new(stream: TcpStream, level: u8) -> Peer {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Peer { stream, level }
    }

    pub fn dial(address: &str, level: u8) -> Peer {
        Peer::new(TcpStream::connect(address).unwrap(), level)
    }

    /// Returns the body of the CONNACK too.
    pub fn device(address: &str, level: u8, client_id: &str, clean: bool, keep_alive: u8) -> (Peer, Vec<u8>) {
        let mut peer = Peer::dial(address, level);
        let start = [&string("MQTT")[..], &[level, u8::from(clean) << 1, 0, keep_alive], peer.no_properties()].concat();
        peer.send(0x10, &[start, string(client_id)].concat());
        let connack = peer.expect(0x20);
        (peer, connack)
    }

    /// Plays a broker up to the CONNECT, and returns its body.
    pub fn accept(broker: &TcpListener) -> (Peer, Vec<u8>) {
        let mut peer = Peer::new(broker.accept().unwrap().0, 0);
        let connect = peer.expect(0x10);
        peer.level = connect[6];
        (peer, connect)
    }

    pub fn welcome(broker: &TcpListener, session_present: bool) -> Peer {
        let (mut peer, _) = Peer::accept(broker);
        peer.send(0x20, &[&[session_present.into(), 0], peer.no_properties()].concat());
        peer
    }

    pub fn no_properties(&self) -> &'static [u8] {
        if self.level == 5 { &[0] } else { &[] }
    }

    /// A connection that has been dropped shows on the next read.
    pub fn send(&mut self, first: u8, body: &[u8]) {
        let (mut packet, mut length) = (vec![first], body.len());
        while length >= 0x80 {
            packet.push(length as u8 | 0x80);
            length /= 0x80;
        }
        _ = self.stream.write_all(&[&packet, &[length as u8][..], body].concat());
    }

    pub fn publish(&mut self, flags: u8, id: u16, topic: &str, payload: &str) {
        let id = if flags & 6 == 0 { vec![] } else { id.to_be_bytes().to_vec() };
        self.send(flags, &[&string(topic), &id, self.no_properties(), payload.as_bytes()].concat());
    }

    /// Absent once the connection has been closed.
    pub fn receive(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut byte = || {
            let mut byte = [0];
            let read = self.stream.read_exact(&mut byte);
            assert!(!read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "nothing came");
            read.ok().map(|()| byte[0])
        };
        let (first, mut length) = (byte()?, 0);
        for shift in [0, 7, 14, 21] {
            let digit = byte()?;
            length += usize::from(digit & 0x7F) << shift;
            if digit < 0x80 {
                break;
            }
        }
        let mut body = vec![0; length];
        self.stream.read_exact(&mut body).ok().map(|()| (first, body))
    }

    pub fn expect(&mut self, first: u8) -> Vec<u8> {
        let (found, body) = self.receive().expect("the connection was closed");
        assert_eq!(found, first, "{body:?}");
        body
    }

    pub fn publish_acknowledged(&mut self, flags: u8, id: u16, topic: &str, payload: &str) {
        self.publish(flags, id, topic, payload);
        assert_eq!(self.expect(0x40), id.to_be_bytes());
    }

    pub fn published(&mut self) -> Option<Published> {
        let (first, body) = self.receive()?;
        match first {
            0xC0 => self.send(0xD0, &[]),
            QOS_1 => {
                let (topic, rest) = body[2..].split_at(u16::from_be_bytes([body[0], body[1]]).into());
                let record = serde_json::from_slice(&rest[2 + self.no_properties().len()..]).unwrap();
                return Some(Published {
                    topic: String::from_utf8(topic.into()).unwrap(),
                    id: [rest[0], rest[1]],
                    record,
                });
            }
            _ => assert_eq!(first, 0xE0),
        }
        self.published()
    }

    pub fn acknowledge(&mut self, message: &Published, code: u8) {
        self.send(0x40, &[&message.id[..], &[code][..usize::from(code != 0)]].concat());
    }
}
