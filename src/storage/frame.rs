//! A frame: bytes with a checksum that finds damage, and a parity stripe that repairs a little of it.
//!
//! ```text
//! marker (4) · length (4) · length again (4) · checksum (8) · payload · parity
//! ```
//!
//! One flipped bit would cost all that is compressed together. So the payload is cut into at most 65 stripes, and the
//! parity is their XOR. Damage within one stripe is undone by trying the parity on each stripe until the checksum
//! holds.

use std::io;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::disk::DiskFile;

const HEADER_BYTES: usize = 20;

/// Tells one file's frames from all others. Marker and checksum depend on it, so that neither a stale frame nor a
/// device's text can pass for a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Salt(pub u64);

pub(super) enum Found {
    Frame {
        payload: Vec<u8>,
        is_repaired: bool,
    },
    /// A frame starts here, and is beyond repair.
    Broken,
    Nothing,
}

fn stripe_bytes(payload_bytes: usize) -> usize {
    (payload_bytes / 64).max(32)
}

/// The size of the frame for a payload.
pub(super) fn size(payload_bytes: usize) -> u64 {
    (HEADER_BYTES + stripe_bytes(payload_bytes)) as u64 + payload_bytes as u64
}

fn xor(into: &mut [u8], other: &[u8]) {
    for (byte, other) in into.iter_mut().zip(other) {
        *byte ^= other;
    }
}

fn parity(payload: &[u8]) -> Vec<u8> {
    let mut parity = vec![0; stripe_bytes(payload.len())];
    for stripe in payload.chunks(parity.len()) {
        xor(&mut parity, stripe);
    }
    parity
}

fn differing_bytes(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).filter(|(one, other)| one != other).count()
}

impl Salt {
    pub fn marker(self) -> [u8; 4] {
        (xxh3_64_with_seed(b"tidegate", self.0) as u32).to_le_bytes()
    }

    fn checksum(self, payload: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(payload, self.0).to_le_bytes()
    }

    pub fn frame(self, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_le_bytes();
        [&self.marker()[..], &length, &length, &self.checksum(payload), payload, &parity(payload)].concat()
    }

    pub fn read(self, file: &(dyn DiskFile + 'static), offset: u64) -> io::Result<Found> {
        let header = file.read_up_to(offset, HEADER_BYTES as u64)?;
        let ([marker, length, length_again, ..], _) = header.as_chunks::<4>() else { return Ok(Found::Nothing) };
        let Some(checksum) = header.get(12..HEADER_BYTES) else { return Ok(Found::Nothing) };
        let is_ours = *marker == self.marker();
        if differing_bytes(marker, &self.marker()) > 1 {
            return Ok(Found::Nothing);
        }
        // A damaged length is probably the larger one, and could be very large.
        let mut lengths = Vec::from([*length, *length_again].map(|length| u32::from_le_bytes(length) as usize));
        lengths.sort_unstable();
        lengths.dedup();
        for &payload_bytes in &lengths {
            if offset + size(payload_bytes) > file.size()? {
                break;
            }
            let mut payload =
                file.read_up_to(offset + HEADER_BYTES as u64, size(payload_bytes) - HEADER_BYTES as u64)?;
            let stored_parity = payload.split_off(payload_bytes.min(payload.len()));
            let is_whole = self.checksum(&payload) == checksum;
            if is_whole || self.repair(&mut payload, stored_parity, checksum) {
                return Ok(Found::Frame { payload, is_repaired: !is_whole || !is_ours || lengths.len() > 1 });
            }
        }
        Ok(if is_ours { Found::Broken } else { Found::Nothing })
    }

    /// Returns whether the payload is now as it was written.
    fn repair(self, payload: &mut [u8], mut error: Vec<u8>, checksum: &[u8]) -> bool {
        xor(&mut error, &parity(payload));
        if error.iter().all(|byte| *byte == 0) {
            // The payload fits its parity, so the damage may be in the checksum.
            return differing_bytes(&self.checksum(payload), checksum) == 1;
        }
        for start in (0..payload.len()).step_by(error.len()) {
            xor(&mut payload[start..], &error);
            if self.checksum(payload) == checksum {
                return true;
            }
            xor(&mut payload[start..], &error);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{Disk, MemoryDisk};

    fn read(bytes: &[u8], salt: Salt) -> Found {
        let file = MemoryDisk::default().create("frame").unwrap();
        file.write_at(0, bytes).unwrap();
        salt.read(&*file, 0).unwrap()
    }

    #[test]
    fn any_one_damaged_byte_is_repaired() {
        let mut chance = fastrand::Rng::with_seed(1);
        for length in [0, 1, 31, 33, 3000] {
            let written = Vec::from_iter((0..length).map(|_| chance.u8(..)));
            let frame = Salt(7).frame(&written);
            assert_eq!(frame.len() as u64, size(length));
            for index in 0..frame.len() {
                let mut damaged = frame.clone();
                damaged[index] ^= chance.u8(1..);
                assert!(
                    matches!(read(&damaged, Salt(7)), Found::Frame { payload, .. } if payload == written),
                    "byte {index} of {length}"
                );
            }
        }
    }

    #[test]
    fn wider_damage_is_noticed_and_a_frame_with_another_salt_is_none() {
        let mut frame = Salt(7).frame(&Vec::from_iter((0..=255).cycle().take(3000)));
        assert!(matches!(read(&frame, Salt(8)), Found::Nothing));
        assert!(matches!(read(&frame[..2000], Salt(7)), Found::Broken));
        frame[512..1024].fill(0);
        assert!(matches!(read(&frame, Salt(7)), Found::Broken));
    }
}
