//! A stream's `framing`: a word, or a table that describes the frames.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::cut::MAX_MARK_BYTES;
use super::{FrameChecksum, Framing, Length, Marks};
use crate::model::binary::{NumberKind, NumberLayout};
use crate::model::checksum::{self, Checksum};
use crate::model::time::Span;
use crate::settings::{Octets, Result, Setting, Text, at_least, error_at, only_for, plain, required};

const DEFAULT_MAX_LENGTH: usize = 1024;

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
pub enum FramingSetting {
    Word(#[cfg_attr(test, schemars(extend("enum" = ["lines", "cobs"])))] String),
    Table(Box<FramingTable>),
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct FramingTable {
    /// What a frame starts with: text, or a list of bytes such as `[0x42, 0x4D]`.
    start: Setting<Octets>,
    /// What it ends with.
    end: Setting<Octets>,
    /// How many bytes it has, with its start and its end.
    length: Setting<u16>,
    /// Or the offset of a number in it that gives its length.
    length_at: Setting<u16>,
    /// How that number is written, such as `"u16be"`. Default: `"u8"`.
    length_type: Setting<String>,
    /// How many bytes the frame has beyond that number. Default: `0`.
    length_add: Setting<u16>,
    /// A greater length is taken for noise. Default: `1024`.
    max_length: Setting<u16>,
    /// The [checksum](frames.md#checksums) right before its end, such as `"crc16_modbus"`.
    checksum: Setting<String>,
    /// The offset of the first byte that the checksum covers. Default: `0`.
    checksum_from: Setting<u16>,
    /// Whether the checksum has its low byte first. Default: as is usual for its kind.
    checksum_low_first: Setting<bool>,
    /// In place of all those: a frame ends at a pause of this length, such as `"50ms"`.
    pause: Setting<Text<Span>>,
}

impl<'de> Deserialize<'de> for FramingSetting {
    fn deserialize<D: Deserializer<'de>>(setting: D) -> std::result::Result<FramingSetting, D::Error> {
        setting.deserialize_any(FramingVisitor)
    }
}

struct FramingVisitor;

impl<'de> Visitor<'de> for FramingVisitor {
    type Value = FramingSetting;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("\"lines\", \"cobs\", or a table such as { start = [0x02], end = [0x03] }")
    }

    fn visit_str<E: Error>(self, word: &str) -> std::result::Result<FramingSetting, E> {
        match word {
            "lines" | "cobs" => Ok(FramingSetting::Word(word.into())),
            _ => Err(E::invalid_value(serde::de::Unexpected::Str(word), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> std::result::Result<FramingSetting, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(keys)).map(FramingSetting::Table)
    }
}

fn mark(setting: &Setting<Octets>) -> Result<Vec<u8>> {
    let Some(setting) = setting else { return Ok(Vec::new()) };
    match Octets::of(setting)? {
        bytes if bytes.len() > 2 && bytes.starts_with(b"0x") && matches!(setting.get_ref(), Octets::Text(_)) => {
            error_at(setting, "text is taken letter for letter; list the bytes, as in [0x42, 0x4D]")
        }
        bytes if (1..=MAX_MARK_BYTES).contains(&bytes.len()) => Ok(bytes),
        _ => error_at(setting, format!("this has 1 to {MAX_MARK_BYTES} bytes")),
    }
}

impl FramingSetting {
    pub(crate) fn compile(setting: &Setting<FramingSetting>) -> Result<Option<Framing>> {
        let Some(setting) = setting else { return Ok(None) };
        let table = match setting.get_ref() {
            FramingSetting::Word(word) => return Ok(Some(if word == "cobs" { Framing::Cobs } else { Framing::Lines })),
            FramingSetting::Table(table) => table,
        };
        let marks = Marks {
            start: mark(&table.start)?,
            end: mark(&table.end)?,
            length: table.length()?,
            checksum: table.checksum()?,
        };
        if let Some(pause) = at_least(&table.pause, Span(2))? {
            if marks != (Marks { start: Vec::new(), end: Vec::new(), length: None, checksum: None }) {
                return error_at(setting, "`pause` stands alone; check such frames with the source's `where`");
            }
            return Ok(Some(Framing::Pause(pause)));
        }
        let marks_bytes =
            marks.start.len() + marks.end.len() + marks.checksum.as_ref().map_or(0, |checksum| checksum.kind.bytes());
        match marks.length {
            None if marks.end.is_empty() => {
                error_at(setting, "a frame needs an `end`, a `length`, a `length_at` or a `pause`")
            }
            Some(_) if marks.start.is_empty() && marks.checksum.is_none() => error_at(
                setting,
                "after a lost byte, no frame could be found again; add a `start` or a `checksum`, or use `pause` alone",
            ),
            Some(Length::Fixed(length)) if length <= marks_bytes => error_at(
                setting,
                "`length` counts the start, the checksum and the end too, and leaves no room for a value",
            ),
            Some(Length::Fixed(length))
                if marks
                    .checksum
                    .as_ref()
                    .is_some_and(|checksum| checksum.from + checksum.kind.bytes() + marks.end.len() >= length) =>
            {
                error_at(setting, "`checksum_from` leaves no byte of the frame for the checksum to cover")
            }
            _ => Ok(Some(Framing::Marked(marks.into()))),
        }
    }
}

impl FramingTable {
    fn length(&self) -> Result<Option<Length>> {
        let has_field = self.length_at.is_some();
        only_for(&self.length_type, has_field, "a `length_at`")?;
        only_for(&self.length_add, has_field, "a `length_at`")?;
        only_for(&self.max_length, has_field, "a `length_at`")?;
        if let Some(length) = self.length.as_ref().filter(|_| has_field) {
            return error_at(length, "`length_at` takes the place of this; remove one of them");
        }
        let Some(at) = plain(&self.length_at) else {
            return Ok(plain(&self.length).map(|length| Length::Fixed(length.into())));
        };
        let layout = match &self.length_type {
            None => NumberLayout { kind: NumberKind::Unsigned, bytes: 1, is_little_endian: false },
            Some(name) => {
                match NumberLayout::named(name.get_ref()).filter(|layout| layout.kind == NumberKind::Unsigned) {
                    Some(layout) => layout,
                    None => return error_at(name, "expected a type such as \"u8\", \"u16be\" or \"u16le\""),
                }
            }
        };
        let max = plain(&self.max_length).map_or(DEFAULT_MAX_LENGTH, usize::from);
        Ok(Some(Length::Field { at: at.into(), layout, add: plain(&self.length_add).unwrap_or(0).into(), max }))
    }

    fn checksum(&self) -> Result<Option<FrameChecksum>> {
        if let Some(from) = &self.checksum_from {
            required(&self.checksum, from, "checksum = \"sum8\"")?;
        }
        only_for(&self.checksum_low_first, self.checksum.is_some(), "a `checksum`")?;
        let Some(name) = &self.checksum else { return Ok(None) };
        let Some(kind) = Checksum::named(name.get_ref()) else {
            return error_at(name, format!("expected one of `{}`", checksum::NAMES.map(|(name, _)| name).join("`, `")));
        };
        let is_little_endian = plain(&self.checksum_low_first).unwrap_or(kind.is_little_endian());
        Ok(Some(FrameChecksum { kind, from: plain(&self.checksum_from).unwrap_or(0).into(), is_little_endian }))
    }
}
