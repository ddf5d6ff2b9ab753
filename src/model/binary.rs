//! Numbers in bytes, and bytes in text.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberKind {
    Unsigned,
    Signed,
    Float,
}

/// How a number lies in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberLayout {
    pub kind: NumberKind,
    /// From 1 to 8.
    pub bytes: usize,
    pub is_little_endian: bool,
}

/// The unsigned number in up to eight bytes.
pub fn unsigned(bytes: &[u8], is_little_endian: bool) -> u64 {
    let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
    if is_little_endian { bytes.iter().rev().fold(0, append) } else { bytes.iter().fold(0, append) }
}

impl NumberLayout {
    /// Every layout with its name, such as `u8`, `i16be` and `f64le`.
    pub fn all() -> impl Iterator<Item = (String, NumberLayout)> {
        let integers = [('u', NumberKind::Unsigned), ('i', NumberKind::Signed)].into_iter();
        let integers = integers.flat_map(|(letter, kind)| [1, 2, 3, 4, 8].map(|bytes| (letter, kind, bytes)));
        integers.chain([4, 8].map(|bytes| ('f', NumberKind::Float, bytes))).flat_map(|(letter, kind, bytes)| {
            let orders: &[&str] = if bytes == 1 { &[""] } else { &["be", "le"] };
            orders.iter().map(move |order| {
                (
                    format!("{letter}{}{order}", bytes * 8),
                    NumberLayout { kind, bytes, is_little_endian: *order == "le" },
                )
            })
        })
    }

    pub fn named(name: &str) -> Option<NumberLayout> {
        NumberLayout::all().find(|(known, _)| known == name).map(|(_, layout)| layout)
    }

    /// Absent past the end of the bytes.
    pub fn bits(self, bytes: &[u8], offset: usize) -> Option<u64> {
        Some(unsigned(bytes.get(offset..)?.get(..self.bytes)?, self.is_little_endian))
    }

    /// Absent for a float that isn't finite.
    pub fn value(self, bits: u64) -> Option<Value> {
        let unused = 64 - 8 * self.bytes;
        match self.kind {
            NumberKind::Unsigned => Some(Value::Integer(bits.into())),
            NumberKind::Signed => Some(Value::Integer(((bits << unused).cast_signed() >> unused).into())),
            NumberKind::Float if self.bytes == 4 => Value::from_single(f32::from_bits(bits as u32)),
            NumberKind::Float => Value::from_float(f64::from_bits(bits)),
        }
    }
}

/// Reads pairs of hexadecimal digits. `0x` may stand in front, and spaces, colons or hyphens between the pairs.
pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_ascii();
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let mut bytes = Vec::with_capacity(digits.len() / 2);
    for group in digits.split([' ', ':', '-']) {
        let (pairs, []) = group.as_bytes().as_chunks::<2>() else { return None };
        for pair in pairs {
            let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
            bytes.push((high? << 4 | low?) as u8);
        }
    }
    Some(bytes)
}

/// Reads base64 in the standard alphabet or that for URLs, with or without its padding.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    const READER: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    READER.decode(text.trim_ascii().replace('-', "+").replace('_', "/")).ok()
}
