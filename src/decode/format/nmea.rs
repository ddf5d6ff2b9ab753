//! The `nmea` format: NMEA 0183 from a satellite receiver. The RMC, GGA and GLL sentences of one fix are one reading.
//!
//! Nothing marks the end of a fix. It is handed over once it has the sentences that the fix before it had, or else when
//! the next begins.

use jiff::civil::Date;
use jiff::tz::Offset;

use super::parser::each_line;
use super::{Each, Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::fields::{Fields, OwnTime};
use crate::model::time::{EventTime, Span};
use crate::model::value::{Number, Value, parse_float, tidy};
use crate::settings;

#[derive(PartialEq)]
pub(super) struct Nmea;

impl FormatSettings for Nmea {
    const NAME: &'static str = "nmea";
    type Keys = NoKeys;

    fn compile(_: NoKeys, _: &mut FormatSetup) -> settings::Result<Self> {
        Ok(Nmea)
    }
}

impl Format for Nmea {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(NmeaParser::default())
    }

    fn has_own_time(&self) -> bool {
        true
    }

    fn fields(&self) -> Option<Vec<&str>> {
        Some(FIELDS.into())
    }
}

pub(super) const FIELDS: [&str; 8] = ["fix", "lat", "lon", "alt", "speed", "course", "satellites", "hdop"];
const METRES_A_SECOND_IN_A_KNOT: f64 = 1852.0 / 3600.0;

const RMC: u8 = 1;
const GGA: u8 = 2;
const GLL: u8 = 4;

/// What one sentence says, or several of one fix.
#[derive(Clone, Copy, Default)]
struct Fix {
    sentences: u8,
    time_of_day: Option<Span>,
    midnight: Option<EventTime>,
    is_void: bool,
    position: Option<(f64, f64)>,
    altitude: Option<f64>,
    speed: Option<f64>,
    series: Option<f64>,
    satellites: Option<f64>,
    dilution: Option<f64>,
}

fn digits(text: &str, at: usize) -> Option<i8> {
    text.get(at..at + 2).filter(|pair| pair.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

fn time_of_day(text: &str) -> Option<Span> {
    let seconds = parse_float(text.get(4..)?).filter(|seconds| (0.0..61.0).contains(seconds))?;
    Some(
        Span::HOUR * digits(text, 0)?.into()
            + Span::MINUTE * digits(text, 2)?.into()
            + Span((seconds * 1000.0).round() as i64),
    )
}

fn midnight(text: &str) -> Option<EventTime> {
    let year = i16::from(digits(text, 4)?);
    let date = Date::new(year + if year < 80 { 2000 } else { 1900 }, digits(text, 2)?, digits(text, 0)?).ok()?;
    Some(EventTime(Offset::UTC.to_timestamp(date.into()).ok()?.as_millisecond()))
}

/// From degrees and minutes, as in `4404.1306,N`.
fn degrees(text: &str, side: &str, [positive, negative]: [&str; 2], most: f64) -> Option<f64> {
    let written = parse_float(text)?;
    let degrees = (((written / 100.0).trunc() + written % 100.0 / 60.0) * 1e9).round() / 1e9;
    let sign = (side == positive).then_some(1.0).or((side == negative).then_some(-1.0))?;
    (0.0..=most).contains(&degrees).then_some(sign * degrees)
}

impl Fix {
    /// Absent for a sentence about something else.
    fn of(sentence: &str) -> Result<Option<Fix>, &'static str> {
        let (body, sum) = sentence
            .strip_prefix(['$', '!'])
            .ok_or("not an NMEA sentence")?
            .rsplit_once('*')
            .ok_or("the sentence has no checksum, or was cut short")?;
        if sum.len() != 2 || u8::from_str_radix(sum, 16) != Ok(body.bytes().fold(0, |sum, byte| sum ^ byte)) {
            return Err("the sentence's checksum is wrong");
        }
        let parts: Vec<&str> = body.split(',').collect();
        let part = |at: usize| parts.get(at).copied().unwrap_or_default();
        let position = |at| {
            degrees(part(at), part(at + 1), ["N", "S"], 90.0).zip(degrees(
                part(at + 2),
                part(at + 3),
                ["E", "W"],
                180.0,
            ))
        };
        Ok(Some(match part(0).get(2..).filter(|_| !body.starts_with('P')) {
            Some("RMC") => Fix {
                sentences: RMC,
                time_of_day: time_of_day(part(1)),
                is_void: part(2) != "A" || part(12) == "N",
                position: position(3),
                speed: parse_float(part(7)).map(|knots| (knots * METRES_A_SECOND_IN_A_KNOT * 1e4).round() / 1e4),
                series: parse_float(part(8)),
                midnight: midnight(part(9)),
                ..Fix::default()
            },
            Some("GGA") => Fix {
                sentences: GGA,
                time_of_day: time_of_day(part(1)),
                position: position(2),
                is_void: parse_float(part(6)).is_none_or(|quality| quality == 0.0),
                satellites: parse_float(part(7)),
                dilution: parse_float(part(8)),
                altitude: parse_float(part(9)),
                ..Fix::default()
            },
            Some("GLL") => Fix {
                sentences: GLL,
                position: position(1),
                time_of_day: time_of_day(part(5)),
                is_void: part(6) != "A",
                ..Fix::default()
            },
            _ => return Ok(None),
        }))
    }

    fn join(self, other: Fix) -> Fix {
        Fix {
            sentences: self.sentences | other.sentences,
            time_of_day: other.time_of_day,
            midnight: self.midnight.or(other.midnight),
            is_void: self.is_void || other.is_void,
            position: self.position.or(other.position),
            altitude: self.altitude.or(other.altitude),
            speed: self.speed.or(other.speed),
            series: self.series.or(other.series),
            satellites: self.satellites.or(other.satellites),
            dilution: self.dilution.or(other.dilution),
        }
    }
}

#[derive(Default)]
pub(super) struct NmeaParser {
    fix: Fix,
    is_handed_over: bool,
    /// The sentences of the fix before.
    usual: Option<u8>,
    /// The time of the last good fix with a date. A receiver without one reports made-up times.
    last_time: Option<EventTime>,
    text: String,
}

impl NmeaParser {
    fn time(&mut self, is_good: bool) -> Option<OwnTime> {
        let time_of_day = self.fix.time_of_day?;
        let dated = self.fix.midnight.filter(|_| is_good).map(|midnight| midnight + time_of_day);
        self.last_time = dated.or(self.last_time.map(|last| last.nearest_at(time_of_day)));
        self.last_time.map(OwnTime::At).or(is_good.then_some(OwnTime::OfDay(time_of_day)))
    }

    fn hand_over(&mut self, fields: &mut Fields, each: &mut Each) -> bool {
        if self.fix.sentences == 0 || std::mem::replace(&mut self.is_handed_over, true) {
            return true;
        }
        let good = Some(self.fix).filter(|fix| !fix.is_void && fix.position.is_some());
        let Fix { position, altitude, speed, series, dilution, .. } = good.unwrap_or_default();
        let (lat, lon) = position.unzip();
        fields.clear();
        for (name, value) in FIELDS.into_iter().zip([
            Some(good.is_some().into()),
            lat,
            lon,
            altitude,
            speed,
            series,
            self.fix.satellites,
            dilution,
        ]) {
            if let Some(value) = value {
                fields.push_value(name, Number::from_float(tidy(value)).map(Value::from));
            }
        }
        fields.own_time = self.time(good.is_some());
        each(Some(&self.text), Ok(fields))
    }

    fn take(&mut self, sentence: &str, fields: &mut Fields, each: &mut Each) -> bool {
        let next = match Fix::of(sentence) {
            Ok(Some(next)) => next,
            Ok(None) => return true,
            Err(reason) => return each(Some(sentence), Err(reason.into())),
        };
        // A receiver that has no time yet begins a fix by repeating a sentence.
        if next.time_of_day != self.fix.time_of_day
            || next.time_of_day.is_none() && next.sentences & self.fix.sentences != 0
        {
            if !self.hand_over(fields, each) {
                return false;
            }
            // The first may have been joined in the middle.
            self.usual = (self.fix.sentences != 0).then(|| self.fix.sentences | self.usual.map_or(RMC | GGA, |_| 0));
            (self.fix, self.is_handed_over) = (Fix::default(), false);
        }
        self.fix = self.fix.join(next);
        sentence.clone_into(&mut self.text);
        let wanted = self.usual.unwrap_or(RMC | GGA);
        let wanted = if wanted == GLL { GLL } else { wanted & !GLL };
        self.fix.sentences & wanted != wanted || self.hand_over(fields, each)
    }
}

impl Parser for NmeaParser {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        // A receiver may put binary messages of its own before a sentence.
        let start = if str::from_utf8(payload).is_ok() { None } else { memchr::memrchr(b'$', payload) };
        each_line(&payload[start.unwrap_or(0)..], |line| {
            // The checksum vouches for the last sentence, whatever ran into it.
            let (before, sentence) = line.trim_ascii().split_at(line.trim_ascii().rfind('$').unwrap_or(0));
            (before.is_empty() || self.take(before, fields, each)) && self.take(sentence, fields, each)
        })
    }

    fn finish(&mut self, fields: &mut Fields, each: &mut Each) {
        self.hand_over(fields, each);
        *self = NmeaParser::default();
    }
}
