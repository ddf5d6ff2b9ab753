//! Reads a device's time from a field.

mod date;
mod repeated_hour;

use std::ops::Range;

use date::{Date, Hints};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;

use super::fields::{Fields, OwnTime};
use crate::model::reading::Stamp;
use crate::model::template::Template;
use crate::model::time::{EventTime, NEVER_SET, Span, Wall};
use crate::model::value::{Number, Value};

pub(super) use repeated_hour::RepeatedHour;

/// When a reading arrived, which helps to interpret its stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// At this time of the gateway's clock.
    At(Wall),
    /// From a plain file, after a reading with this stamp.
    InFile {
        /// The stamp of the previous reading.
        after: Stamp,
    },
}

/// Finds a reading's stamp. A source's `time` setting is one assigner; [`crate::plan::Plan`] accepts others.
pub trait TimestampAssigner {
    /// An error rejects the reading, with that reason.
    fn stamp(&self, fields: &Fields, arrival: Arrival) -> Result<Stamp, String>;

    /// Whether the field is part of the time, and so not a value.
    fn uses(&self, field: &str) -> bool;

    /// Whether a payload without a time is rejected, so that two equal payloads can't both be new readings.
    fn is_required(&self) -> bool {
        true
    }
}

/// The assigner of a source without a `time` setting, whose format has times of its own.
pub struct FormatTime;

impl TimestampAssigner for FormatTime {
    fn stamp(&self, fields: &Fields, arrival: Arrival) -> Result<Stamp, String> {
        let time = match (fields.own_time, arrival) {
            (None, _) => return Ok(Stamp::Arrival),
            (Some(OwnTime::InAnyUnit(number)), _) => {
                return TimeField::default()
                    .read(&number.to_string(), arrival)
                    .map_err(|why| format!("its time {why}"));
            }
            (Some(OwnTime::At(time)), _) => time,
            (Some(OwnTime::FromNow(distance)), Arrival::At(now)) => now.as_event_time() + distance,
            (Some(OwnTime::OfDay(time_of_day)), Arrival::At(now)) => now.as_event_time().nearest_at(time_of_day),
            (Some(_), Arrival::InFile { .. }) => {
                return Err("its time has no date, and a plain file no time of arrival to take one from".into());
            }
        };
        plausible(time).map(Stamp::Clock).map_err(|why| format!("its time {why}"))
    }

    fn uses(&self, _: &str) -> bool {
        false
    }

    fn is_required(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum TimeFormat {
    #[default]
    Auto,
    /// A count since 1970. Holds the unit, in nanoseconds.
    Unix(i64),
    /// A count since the device started. Holds the unit, in nanoseconds.
    Uptime(i64),
    /// Days since the end of 1899, in local time.
    Spreadsheet,
    Pattern(String),
}

const NANOS_PER_SECOND: i64 = 1_000_000_000;

impl TryFrom<String> for TimeFormat {
    type Error = String;

    fn try_from(text: String) -> Result<TimeFormat, String> {
        Ok(match text.as_str() {
            "auto" => TimeFormat::Auto,
            "unix_s" => TimeFormat::Unix(NANOS_PER_SECOND),
            "unix_ms" => TimeFormat::Unix(1_000_000),
            "unix_us" => TimeFormat::Unix(1000),
            "unix_ns" => TimeFormat::Unix(1),
            "spreadsheet" => TimeFormat::Spreadsheet,
            "uptime_s" => TimeFormat::Uptime(NANOS_PER_SECOND),
            "uptime_ms" => TimeFormat::Uptime(1_000_000),
            pattern if pattern.contains('%') => {
                if !date::round_trips(pattern) {
                    return Err("this pattern gives no date and time; one that does is \"%d.%m.%Y %H:%M:%S\"".into());
                }
                TimeFormat::Pattern(text)
            }
            _ => {
                return Err("expected `auto`, `unix_s`, `unix_ms`, `unix_us`, `unix_ns`, `uptime_ms`, `uptime_s`, `spreadsheet`, \
                            or a strftime pattern such as \"%d.%m.%Y %H:%M:%S\""
                    .into());
            }
        })
    }
}

/// The assigner behind a source's `time` setting.
#[derive(Clone, Debug, Default)]
pub struct TimeField {
    pub field: String,
    /// Present if `field` names several fields, in braces.
    pub template: Option<Template>,
    pub format: TimeFormat,
    pub zone: Option<TimeZone>,
}

impl TimestampAssigner for TimeField {
    fn stamp(&self, fields: &Fields, arrival: Arrival) -> Result<Stamp, String> {
        if let Some(template) = &self.template {
            let mut text = String::new();
            let part = |name: &str| fields.get(name).map(str::trim_ascii).filter(|part| !part.is_empty());
            template.fill(&mut text, part).map_err(|name| format!("no time in field `{name}`"))?;
            return self.read(&text, arrival).map_err(|why| format!("the time {text:.40?} {why}"));
        }
        let value = fields.value(&self.field).filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| format!("no time in field `{}`", self.field))?;
        // Fast path: the parser has already read an integer, and its length rules out a date such as 20261123150000.
        if let Some(integer) = value.parsed_integer()
            && !FOURTEEN_DIGITS.contains(&integer)
        {
            // Most stamps are recent milliseconds.
            if self.format == TimeFormat::Auto
                && DATES.contains(&EventTime(integer))
                && !matches!(arrival, Arrival::At(now) if now.as_event_time() - EventTime(integer) > NEVER_SET)
            {
                return Ok(Stamp::Clock(EventTime(integer)));
            }
            if let Some(Ok(stamp)) = self.stamp_from_count(Count::Whole(integer), arrival) {
                return Ok(stamp);
            }
        }
        self.read(value.text(), arrival).map_err(|why| format!("the time in field `{}` {why}", self.field))
    }

    fn uses(&self, field: &str) -> bool {
        self.fields().any(|own| own == field)
    }
}

impl TimeField {
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let named = self.template.iter().flat_map(Template::variables);
        named.chain(self.template.is_none().then_some(self.field.as_str()))
    }

    /// The error finishes a sentence that starts with "the time".
    pub(super) fn read(&self, text: &str, arrival: Arrival) -> Result<Stamp, String> {
        let text = text.trim_ascii();
        if self.format == TimeFormat::Auto && looks_like_a_date(text) {
            return Err("looks like a date; set `time.format` to \"%Y%m%d%H%M%S\"".into());
        }
        if let Some(stamp) = Count::parse(text).and_then(|number| self.stamp_from_count(number, arrival)) {
            return stamp;
        }
        let date = match &self.format {
            TimeFormat::Unix(_) | TimeFormat::Uptime(_) => return Err("is not a number".into()),
            TimeFormat::Spreadsheet => (date::from_spreadsheet(text).ok_or("is no number of days since 1900")?, None),
            TimeFormat::Pattern(pattern) => date::parse(Some(pattern), text, self.hints(arrival))?,
            TimeFormat::Auto => date::parse(None, text, self.hints(arrival))?,
        };
        plausible(self.resolve_zone(date, arrival)?).map(Stamp::Clock)
    }

    fn hints(&self, arrival: Arrival) -> Hints<'_> {
        let near = match arrival {
            Arrival::At(now) => local_of(now.as_event_time()),
            Arrival::InFile { after: Stamp::Clock(previous) } => local_of(previous),
            Arrival::InFile { .. } => None,
        };
        Hints { zone: self.zone.as_ref(), near }
    }

    /// Reads a count that the device has made of its local time.
    #[inline(never)]
    fn local_count(&self, count: EventTime, arrival: Arrival) -> Result<Stamp, String> {
        let local = local_of(plausible(count)?).ok_or(OUT_OF_RANGE)?;
        plausible(self.resolve_zone((local, None), arrival)?).map(Stamp::Clock)
    }

    /// Absent if the format is not a count of units.
    #[inline(always)]
    fn stamp_from_count(&self, number: Count, arrival: Arrival) -> Option<Result<Stamp, String>> {
        Some(match self.format {
            TimeFormat::Pattern(_) | TimeFormat::Spreadsheet => return None,
            TimeFormat::Unix(unit) if self.zone.is_some() => self.local_count(number.in_units_of(unit), arrival),
            TimeFormat::Unix(unit) => plausible(number.in_units_of(unit)).map(Stamp::Clock),
            TimeFormat::Uptime(unit) => plausible(number.in_units_of(unit)).map(Stamp::Uptime),
            TimeFormat::Auto => match (number.in_inferred_unit(), arrival) {
                (Some(time), Arrival::At(now)) if now.as_event_time() - time <= NEVER_SET => Ok(Stamp::Clock(time)),
                (_, Arrival::At(_)) => Ok(Stamp::NeverSet),
                (Some(time), Arrival::InFile { .. }) => Ok(Stamp::Clock(time)),
                (None, _) => Err(
                    "is no date in any unit; name its unit in `time.format`, or \"spreadsheet\" for days since 1900"
                        .into(),
                ),
            },
        })
    }

    /// Converts a local time to UTC. Where a change of the zone's offset makes it ambiguous, `arrival` decides.
    fn resolve_zone(&self, (local, offset): Date, arrival: Arrival) -> Result<EventTime, String> {
        let millis = |time: Result<jiff::Timestamp, _>| match time {
            Ok(time) => Ok(EventTime(time.as_millisecond())),
            Err(jiff::Error { .. }) => Err(OUT_OF_RANGE.to_owned()),
        };
        if let Some(offset) = offset {
            return millis(offset.to_timestamp(local));
        }
        let zone = self.zone.as_ref().ok_or("has no zone; set `time.zone`, as in zone = \"Europe/Berlin\"")?;
        let candidates = zone.to_ambiguous_timestamp(local);
        let earlier = millis(candidates.earlier())?;
        let later = millis(candidates.later())?;
        let is_later = match arrival {
            Arrival::At(wall) => (later - wall.as_event_time()).abs() < (earlier - wall.as_event_time()).abs(),
            // A file runs forward, give or take a little disorder.
            Arrival::InFile { after: Stamp::Clock(previous) } => previous - earlier > Span::MINUTE * 5,
            Arrival::InFile { .. } => false,
        };
        Ok(if is_later { later } else { earlier })
    }

    /// Whether a stamp is a date alone.
    pub(super) fn lacks_time_of_day(&self, text: &str) -> bool {
        let text = text.trim_ascii();
        match &self.format {
            TimeFormat::Auto => {
                Count::parse(text).is_none() && Pieces::parse(text).is_ok_and(|pieces| pieces.time().is_none())
            }
            TimeFormat::Pattern(pattern) => strtime::parse(pattern, text)
                .is_ok_and(|parsed| parsed.hour().is_none() && parsed.timestamp().is_none()),
            TimeFormat::Unix(_) | TimeFormat::Uptime(_) | TimeFormat::Spreadsheet => false,
        }
    }
}

/// The length of a date such as 20261123150000.
const DIGITS_OF_A_DATE: usize = 14;

const FOURTEEN_DIGITS: Range<i64> = 10_000_000_000_000..100_000_000_000_000;

/// The times that a count without a unit is taken for: 1998 to 2286.
const DATES: Range<EventTime> = EventTime(900_000_000_000)..EventTime(10_000_000_000_000);

fn looks_like_a_date(text: &str) -> bool {
    text.len() == DIGITS_OF_A_DATE && text.starts_with("20") && date::parse_pattern("%Y%m%d%H%M%S", text, None).is_ok()
}

fn local_of(time: EventTime) -> Option<jiff::civil::DateTime> {
    jiff::Timestamp::from_millisecond(time.0).ok().map(|time| Offset::UTC.to_datetime(time))
}

const OUT_OF_RANGE: &str = "is outside the years 1 to 9000; check the unit in `time.format`";

#[inline(always)]
fn plausible(time: EventTime) -> Result<EventTime, String> {
    if EventTime::PLAUSIBLE.contains(&time) { Ok(time) } else { Err(OUT_OF_RANGE.into()) }
}

const FLOAT_DIGITS: usize = 16;

/// A number of time units. Integers are kept as integers, since a float can't hold nanoseconds since 1970 exactly.
#[derive(Clone, Copy)]
enum Count {
    Whole(i64),
    Fractional(f64),
}

impl Count {
    fn parse(text: &str) -> Option<Count> {
        // More digits than a float holds would be rounded, perhaps up to the next second.
        let has_too_many_digits = text.len() > FLOAT_DIGITS + 2
            && text.bytes().take(FLOAT_DIGITS).any(|byte| byte == b'.')
            && !text.contains(['e', 'E']);
        let is_plain = || text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let value = Value::parse_number(if has_too_many_digits && is_plain() { &text[..=FLOAT_DIGITS] } else { text })?;
        if matches!(value, Value::Boolean(_)) {
            return None;
        }
        let number = value.number()?;
        match number.to_integer().map(i64::try_from) {
            Some(Ok(whole)) => Some(Count::Whole(whole)),
            _ => Some(Count::Fractional(number.to_float())),
        }
    }

    #[inline(always)]
    fn in_units_of(self, nanos: i64) -> EventTime {
        EventTime(match self {
            Count::Whole(number) if nanos >= 1_000_000 => number.saturating_mul(nanos / 1_000_000),
            Count::Whole(number) => number.div_euclid(1_000_000 / nanos),
            // Rounding to microseconds first keeps 5.37 s from becoming 5369 ms.
            Count::Fractional(number) => ((number * (nanos as f64 / 1000.0)).round() / 1000.0).floor() as i64,
        })
    }

    /// The time in the one unit, if any, that makes the count a date from 1998 to 2286.
    fn in_inferred_unit(self) -> Option<EventTime> {
        let date = |unit| Some(self.in_units_of(unit)).filter(|time| DATES.contains(time));
        date(1_000_000).or_else(|| [NANOS_PER_SECOND, 1000, 1].into_iter().find_map(date))
    }
}

/// The date that a number is in seconds, milliseconds, microseconds or nanoseconds since 1970, if any.
pub(super) fn date_in_any_unit(number: Number) -> Option<EventTime> {
    Count::Fractional(number.to_float()).in_inferred_unit()
}
