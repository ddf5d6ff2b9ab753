//! Row keys, built so that the order of their bytes is the order of their parts.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tinyvec::{ArrayVec, TinyVec};

use super::{Result, Space, StateError};

/// The byte that ends a text. UTF-8 never holds this byte, so one name's key is never a prefix of another's.
pub const TEXT_END: u8 = 0xFF;

const INLINE_BYTES: usize = 60;

/// A row's key. Every reading builds several keys, so a short key needs no allocation and is built in place.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(TinyVec<[u8; INLINE_BYTES]>);

impl Key {
    pub fn new(space: Space) -> Key {
        Key::default().byte(space as u8)
    }

    #[inline]
    pub fn byte(mut self, byte: u8) -> Key {
        self.0.push(byte);
        self
    }

    #[inline]
    pub fn bytes(mut self, bytes: &[u8]) -> Key {
        self.append(bytes);
        self
    }

    /// Joins parts in one buffer. A chain of the other methods copies the key at each step.
    #[inline(always)]
    pub fn of<const N: usize>(parts: [&[u8]; N]) -> Key {
        let length = parts.iter().map(|part| part.len()).sum();
        if length > INLINE_BYTES {
            return Key(TinyVec::Heap(parts.concat()));
        }
        let mut key = ArrayVec::from_array_len([0; INLINE_BYTES], length);
        let mut rest = key.as_mut_slice();
        for part in parts {
            let (filled, after) = rest.split_at_mut(part.len());
            filled.copy_from_slice(part);
            rest = after;
        }
        Key(TinyVec::Inline(key))
    }

    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            // Only this case is small enough to be inlined.
            TinyVec::Inline(short) if short.len() + bytes.len() <= short.capacity() => short.extend_from_slice(bytes),
            any => any.extend_from_slice(bytes),
        }
    }

    pub fn id(self, id: u16) -> Key {
        self.bytes(&id.to_be_bytes())
    }

    pub fn number(self, number: i64) -> Key {
        self.bytes(&(number ^ i64::MIN).to_be_bytes())
    }

    pub fn text(self, text: &str) -> Key {
        self.bytes(text.as_bytes()).byte(TEXT_END)
    }

    /// The lowest key above this one.
    pub fn successor(&self) -> Key {
        Key::of([self, &[0]])
    }

    /// The lowest key above every key that starts with this key.
    pub fn end(&self) -> Key {
        match self.iter().rposition(|&byte| byte < u8::MAX) {
            Some(index) => Key::of([&self[..index], &[self[index] + 1]]),
            None => Key::default(),
        }
    }

    /// Reads the parts that follow `prefix`.
    pub fn after(&self, prefix: &Key) -> KeyReader<'_> {
        KeyReader(self.get(prefix.len()..).unwrap_or_default())
    }
}

pub struct KeyReader<'a>(&'a [u8]);

impl<'a> KeyReader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (part, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*part)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.take().map(u8::from_be_bytes)
    }

    pub fn id(&mut self) -> Result<u16> {
        self.take().map(u16::from_be_bytes)
    }

    pub fn number(&mut self) -> Result<i64> {
        self.take().map(|bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(TEXT_END, self.0).ok_or_else(malformed)?;
        let text = std::str::from_utf8(&self.0[..length]).map_err(|_| malformed())?;
        self.0 = &self.0[length + 1..];
        Ok(text)
    }

    pub fn rest(self) -> Key {
        Key::from(self.0)
    }
}

fn malformed() -> StateError {
    StateError::Bug("a row has a malformed key".into())
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Key {
        Key::of([bytes])
    }
}

impl Deref for Key {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Key, D::Error> {
        serde_bytes::ByteBuf::deserialize(deserializer).map(|bytes| Key::from(&bytes[..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value_and_read_back() {
        let prefix = Key::new(Space::TimerIndex);
        let numbers = [i64::MIN, -256, -1, 0, 1, 255, i64::MAX];
        let keys = numbers.map(|number| prefix.clone().number(number));
        assert!(keys.is_sorted());
        assert_eq!(keys.map(|key| key.after(&prefix).number().unwrap()), numbers);
    }

    #[test]
    fn a_key_of_any_length_keeps_its_parts_and_its_order() {
        let prefix = Key::new(Space::Keyed);
        let keys = Vec::from_iter((0..300).rev().map(|length| prefix.clone().text(&"x".repeat(length)).number(-7)));
        assert!(keys.is_sorted());
        for (key, length) in keys.iter().zip((0..300).rev()) {
            let mut parts = key.after(&prefix);
            assert_eq!((parts.text().unwrap().len(), parts.number().unwrap()), (length, -7));
            assert!(*key < key.successor() && key.successor() < key.end());
        }
    }

    #[test]
    fn the_range_of_a_name_holds_no_longer_name() {
        let key = |name| Key::new(Space::Keyed).text(name);
        let range = key("d1")..key("d1").end();
        assert!(range.contains(&key("d1").id(u16::MAX)));
        assert!(["d", "d10", "d1\u{10FFFF}", "d2", "d2\0"].iter().all(|other| !range.contains(&key(other))));
    }
}
