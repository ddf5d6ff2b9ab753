//! Cuts received bytes into packets. An oversized message is skipped as it arrives, and never buffered.

use bytes::{Buf, Bytes, BytesMut};

use super::incoming::{delivery, malformed};
use super::{Incoming, MqttError, Version};
use crate::gateway::{Defect, Packet, Publish};

/// The most bytes that a packet may have besides its payload: the longest possible topic, and some properties.
const MAX_OVERHEAD: usize = 68 << 10;
const PUBLISH: u8 = 3;

pub(super) struct FrameDecoder {
    pub bytes: BytesMut,
    pub version: Version,
    max_payload: usize,
    /// The message being skipped, and how many of its bytes have yet to arrive.
    skipping: Option<(Publish, usize)>,
}

/// The lengths of the fixed header and of the whole packet, or `None` until the fixed header has arrived.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>, MqttError> {
    let mut remaining = 0;
    for (index, byte) in bytes.iter().skip(1).take(4).enumerate() {
        remaining |= usize::from(byte & 0x7F) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((index + 2, index + 2 + remaining)));
        }
    }
    if bytes.len() > 4 { Err(malformed("its length has more than four bytes")) } else { Ok(None) }
}

impl FrameDecoder {
    pub fn new(version: Version, max_payload: usize) -> FrameDecoder {
        FrameDecoder { bytes: BytesMut::new(), version, max_payload, skipping: None }
    }

    /// How many bytes must be buffered for the packet that has partly arrived.
    pub fn needed_bytes(&self) -> usize {
        if self.skipping.is_some() {
            return 0;
        }
        let Ok(Some((_, whole))) = lengths(&self.bytes) else { return 0 };
        // Only the start of an oversized message is buffered.
        if whole > self.max_payload + MAX_OVERHEAD { MAX_OVERHEAD } else { whole }
    }

    pub fn next(&mut self) -> Result<Option<Incoming>, MqttError> {
        if self.skipping.is_some() {
            return Ok(self.skip());
        }
        let Some((header_len, whole)) = lengths(&self.bytes)? else { return Ok(None) };
        let is_publish = self.bytes[0] >> 4 == PUBLISH;
        let max_len = if is_publish { MAX_OVERHEAD + self.max_payload } else { MAX_OVERHEAD };
        if whole > max_len {
            if !is_publish {
                return Err(malformed(format!("a packet of {whole} bytes that is no message")));
            }
            self.skipping = self.oversized_publish(header_len).map(|publish| (publish, whole));
            return Ok(self.skip());
        }
        if self.bytes.len() < whole {
            return Ok(None);
        }
        let frame = self.bytes.split_to(whole);
        Incoming::read(frame, header_len, self.version).map(Some)
    }

    /// Discards the buffered bytes of the message being skipped, and returns the message after its last byte.
    fn skip(&mut self) -> Option<Incoming> {
        let (_, remaining) = self.skipping.as_mut()?;
        let skipped = self.bytes.len().min(*remaining);
        self.bytes.advance(skipped);
        *remaining -= skipped;
        if *remaining > 0 {
            return None;
        }
        let (publish, _) = self.skipping.take()?;
        Some(Incoming::Data(Packet::Publish(publish)))
    }

    /// An oversized message without its payload, which is enough to report and acknowledge it. `None` until the topic
    /// and the packet id have arrived.
    fn oversized_publish(&self, header_len: usize) -> Option<Publish> {
        let flags = *self.bytes.first()?;
        let (length, rest) = self.bytes.get(header_len..)?.split_first_chunk()?;
        let (topic, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        Some(Publish {
            topic: Bytes::copy_from_slice(topic),
            payload: Bytes::new(),
            defect: Some(Defect::Oversized),
            retained: flags & 1 != 0,
            delivery: delivery(flags >> 1 & 3, u16::from_be_bytes(*rest.first_chunk()?), flags & 8 != 0),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::connector::mqtt::Outgoing;
    use crate::gateway::Delivery;

    fn message(version: Version, id: u16, size: usize) -> BytesMut {
        let mut bytes = BytesMut::new();
        Outgoing::Publish { id, topic: "a/b", payload: &vec![b'x'; size].into(), retain: false, expiry: None }
            .write(version, &mut bytes)
            .unwrap();
        bytes
    }

    #[test]
    fn a_huge_message_is_reported_without_being_buffered_and_the_next_is_read() {
        let stream = [message(Version::V5, 7, 5_000_000), message(Version::V5, 8, 3)].concat();
        let mut decoder = FrameDecoder::new(Version::V5, 1000);
        let mut seen = Vec::new();
        for piece in stream.chunks(1500) {
            decoder.bytes.extend_from_slice(piece);
            while let Some(Incoming::Data(Packet::Publish(publish))) = decoder.next().unwrap() {
                seen.push((publish.delivery, publish.defect.is_some(), publish.topic, publish.payload.len()));
            }
            assert!(decoder.bytes.len() < 1500);
        }
        let id = |id| Delivery::AtLeastOnce { id, duplicate: false };
        assert_eq!(seen, [(id(7), true, "a/b".into(), 0), (id(8), false, "a/b".into(), 3)]);
    }

    /// Packets with a correct length and a plausible start, so that their bodies reach the codecs.
    fn packets() -> impl Strategy<Value = Vec<u8>> {
        let starts =
            prop::sample::select(vec![&b""[..], b"\0\x04MQTT\x04", b"\0\x04MQTT\x05", b"\0\x01a\0\x01", b"\0\x01"]);
        let body = prop::collection::vec(prop_oneof![0..44u8, 0..4u8, any::<u8>()], 0..40);
        let packet = (any::<u8>(), starts, body)
            .prop_map(|(first, start, body)| [&[first, (start.len() + body.len()) as u8], start, &body].concat());
        prop_oneof![4 => packet, 1 => prop::collection::vec(any::<u8>(), 0..40)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_bytes_make_it_panic_or_buffer_without_bound(pieces in prop::collection::vec(packets(), 1..4), is_5: bool) {
            let mut decoder = FrameDecoder::new(if is_5 { Version::V5 } else { Version::V311 }, 100);
            for piece in pieces.iter().map(Vec::as_slice).chain([&[0xFF; 2 * MAX_OVERHEAD][..]]) {
                decoder.bytes.extend_from_slice(piece);
                loop {
                    match decoder.next() {
                        Ok(Some(_)) => {}
                        Ok(None) => break,
                        Err(_) => return Ok(()),
                    }
                }
                prop_assert!(decoder.bytes.len().max(decoder.needed_bytes()) <= MAX_OVERHEAD + 100);
            }
        }
    }
}
