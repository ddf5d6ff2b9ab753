//! The small value types of settings. Each type's error says what a valid value looks like.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::Range;

use jiff::tz::TimeZone;
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use super::{Result, error_at};
use crate::model::expression::Expression;
use crate::model::time::{Span, quantity};

/// A value, with its position in the file.
#[derive(Clone, Debug)]
pub(crate) struct Spanned<T> {
    span: Range<usize>,
    value: T,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::deserialize(deserializer)?;
        Ok(Spanned { span: spanned.span(), value: spanned.into_inner() })
    }
}

impl<T> Spanned<T> {
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    pub fn get_ref(&self) -> &T {
        &self.value
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Spanned<U> {
        Spanned { span: self.span, value: convert(self.value) }
    }

    /// Another value at the same position.
    pub fn with<U>(&self, value: U) -> Spanned<U> {
        Spanned { span: self.span(), value }
    }
}

impl Spanned<Expression> {
    pub fn names(&self) -> Vec<Spanned<String>> {
        self.value.names().into_iter().map(|name| Spanned { span: self.span(), value: name.into() }).collect()
    }
}

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Finite(pub f64);

impl TryFrom<f64> for Finite {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Finite, Self::Error> {
        if number.is_finite() { Ok(Finite(number)) } else { Err("expected a finite number") }
    }
}

/// A value that a configuration writes as a string.
pub(crate) trait FromText: Sized {
    const EXPECTED: &'static str;
    fn from_text(text: &str) -> Option<Self>;
}

#[derive(Clone, Debug)]
pub(crate) struct Text<T>(pub T);

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Parse<T>(PhantomData<T>);

        impl<T: FromText> Visitor<'_> for Parse<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(T::EXPECTED)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Text<T>, E> {
                T::from_text(text).map(Text).ok_or_else(|| E::custom(format!("expected {}", T::EXPECTED)))
            }
        }
        deserializer.deserialize_str(Parse(PhantomData))
    }
}

/// A setting that may be left out, with its position in the file.
pub(crate) type Setting<T> = Option<Spanned<T>>;

/// The parsed value of a setting that is written as a string.
pub(crate) fn value<T: Clone>(setting: &Setting<Text<T>>) -> Option<T> {
    setting.as_ref().map(|setting| setting.get_ref().0.clone())
}

/// A setting's value, without its position.
pub(crate) fn plain<T: Clone>(setting: &Setting<T>) -> Option<T> {
    setting.as_ref().map(|setting| setting.get_ref().clone())
}

pub(crate) fn at_least(setting: &Setting<Text<Span>>, least: Span) -> Result<Option<Span>> {
    match setting {
        Some(span) if span.get_ref().0 < least => error_at(span, format!("this must be at least \"{least}\"")),
        _ => Ok(value(setting)),
    }
}

/// Refuses a key that has no meaning beside the table's other settings.
pub(crate) fn only_for<T>(setting: &Setting<T>, applies: bool, owner: &str) -> Result<()> {
    match setting {
        Some(setting) if !applies => {
            error_at(setting, format!("this key goes with {owner}; set that, or remove the key"))
        }
        _ => Ok(()),
    }
}

/// Refuses a missing key. The error points at `beside`, the setting that makes the key necessary.
pub(crate) fn required<'a, T>(
    setting: &'a Setting<T>,
    beside: &Spanned<impl Sized>,
    example: &str,
) -> Result<&'a Spanned<T>> {
    match setting {
        Some(setting) => Ok(setting),
        None => error_at(beside, format!("this needs one more key, such as: {example}")),
    }
}

/// Refuses a list that is empty or names something twice.
pub(crate) fn distinct<T: PartialEq + Clone>(list: &Setting<Vec<Spanned<T>>>) -> Result<Option<Vec<T>>> {
    let Some(list) = list else { return Ok(None) };
    let items = list.get_ref();
    if items.is_empty() {
        return error_at(list, "this list is empty; fill it, or leave the key out");
    }
    for (index, item) in items.iter().enumerate() {
        if items[..index].iter().any(|earlier| earlier.get_ref() == item.get_ref()) {
            return error_at(item, "this stands in the list twice");
        }
    }
    Ok(Some(items.iter().map(|item| item.get_ref().clone()).collect()))
}

impl FromText for Span {
    const EXPECTED: &'static str = r#"a duration of up to 100 years, such as "250ms", "5s", "2m", "1h30m" or "30d""#;

    fn from_text(text: &str) -> Option<Span> {
        Span::parse(text)
    }
}

/// A duration that may be negative.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offset(pub Span);

impl FromText for Offset {
    const EXPECTED: &'static str = r#"a duration such as "15m", "6h" or "-30m""#;

    fn from_text(text: &str) -> Option<Offset> {
        match text.strip_prefix('-') {
            Some(text) => Span::from_text(text).map(|span| Offset(-span)),
            None => Span::from_text(text).map(Offset),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ByteSize(pub u64);

impl FromText for ByteSize {
    const EXPECTED: &'static str = r#"a size such as "64KiB", "500MB" or "1GiB""#;

    fn from_text(text: &str) -> Option<ByteSize> {
        let (number, unit, "") = quantity(text.trim())? else { return None };
        let unit: u64 = match unit {
            "B" => 1,
            "kB" | "KB" => 1000,
            "MB" => 1_000_000,
            "GB" => 1_000_000_000,
            "KiB" => 1 << 10,
            "MiB" => 1 << 20,
            "GiB" => 1 << 30,
            _ => return None,
        };
        Some(ByteSize((number * unit as f64) as u64))
    }
}

impl FromText for TimeZone {
    const EXPECTED: &'static str = r#"the name of a time zone, such as "Europe/Berlin" or "UTC""#;

    fn from_text(text: &str) -> Option<TimeZone> {
        TimeZone::get(text).ok()
    }
}

impl FromText for SocketAddr {
    const EXPECTED: &'static str = r#"an IP address and a port, such as "127.0.0.1:1883" or "0.0.0.0:1883""#;

    fn from_text(text: &str) -> Option<SocketAddr> {
        text.replace("localhost:", "127.0.0.1:").parse().ok()
    }
}

/// The name of a source, rule or sink.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name(pub String);

impl FromText for Name {
    const EXPECTED: &'static str = r#"a name of 1 to 64 bytes without `/`, `+` or `#`, such as "plant""#;

    fn from_text(text: &str) -> Option<Name> {
        let is_valid = (1..=64).contains(&text.len()) && !text.contains(|c: char| c.is_control() || "/+#".contains(c));
        is_valid.then(|| Name(text.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delimiter(pub u8);

impl FromText for Delimiter {
    const EXPECTED: &'static str = r#"one ASCII character, such as "," or ";", or "\t" in double quotes for a tab"#;

    fn from_text(text: &str) -> Option<Delimiter> {
        match text.as_bytes() {
            &[byte] if !b"\"\r\n\0".contains(&byte) => Some(Delimiter(byte)),
            _ => None,
        }
    }
}

/// Text that must not be printed.
#[derive(Clone, Default, PartialEq, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// Refuses a name that appears twice.
pub(crate) fn unique(what: &str, names: impl Iterator<Item = Spanned<String>>) -> Result<()> {
    let mut seen = Vec::new();
    for name in names {
        if seen.contains(name.get_ref()) {
            return error_at(&name, format!("another {what} has this name; give each its own"));
        }
        seen.push(name.get_ref().clone());
    }
    Ok(())
}

pub(crate) fn not_negative(setting: &Setting<Finite>) -> Result<Option<f64>> {
    match setting {
        Some(number) if number.get_ref().0 < 0.0 => error_at(number, "this is a distance, so it can't be negative"),
        _ => Ok(plain(setting).map(|number| number.0)),
    }
}

/// Bytes, written as text or as a list.
#[derive(serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected text in quotes, or a list of bytes such as [0x02, 0xA5]")]
pub(crate) enum Octets {
    Text(String),
    Bytes(Vec<u8>),
}

impl Octets {
    pub fn of(setting: &Spanned<Octets>) -> Result<Vec<u8>> {
        match setting.get_ref() {
            Octets::Text(text) if text.is_ascii() => Ok(text.as_bytes().into()),
            Octets::Text(_) => {
                error_at(setting, "beyond ASCII, a character is several bytes; list the bytes, as in [0x02, 0xA5]")
            }
            Octets::Bytes(bytes) => Ok(bytes.clone()),
        }
    }
}
