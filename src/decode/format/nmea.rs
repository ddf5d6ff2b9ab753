//! The `nmea` format: NMEA 0183 from a satellite receiver. The RMC, GGA and GLL sentences of one fix are one reading.
//!
//! Nothing marks the end of a fix. A fix is emitted once it has the sentences that the previous fix had, or else when
//! the next fix begins.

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
const METRES_PER_SECOND_PER_KNOT: f64 = 1852.0 / 3600.0;

const RMC: u8 = 1;
const GGA: u8 = 2;
const GLL: u8 = 4;

/// The data of one sentence, or of several sentences of one fix.
#[derive(Clone, Copy, Default)]
struct Fix {
    /// A bit set of `RMC`, `GGA` and `GLL`.
    sentences: u8,
    time_of_day: Option<Span>,
    midnight: Option<EventTime>,
    is_void: bool,
    position: Option<(f64, f64)>,
    altitude: Option<f64>,
    speed: Option<f64>,
    course: Option<f64>,
    satellites: Option<f64>,
    dilution: Option<f64>,
}

fn two_digits(text: &str, index: usize) -> Option<i8> {
    text.get(index..index + 2).filter(|pair| pair.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

fn time_of_day(text: &str) -> Option<Span> {
    let seconds = parse_float(text.get(4..)?).filter(|seconds| (0.0..61.0).contains(seconds))?;
    let hours = two_digits(text, 0).filter(|hours| *hours < 24)?;
    let minutes = two_digits(text, 2).filter(|minutes| *minutes < 60)?;
    Some(Span::HOUR * hours.into() + Span::MINUTE * minutes.into() + Span((seconds * 1000.0).round() as i64))
}

fn midnight(text: &str) -> Option<EventTime> {
    let day = two_digits(text, 0)?;
    let month = two_digits(text, 2)?;
    let year = i16::from(two_digits(text, 4)?);
    let century = if year < 80 { 2000 } else { 1900 };
    let date = Date::new(century + year, month, day).ok()?;
    Some(EventTime(Offset::UTC.to_timestamp(date.into()).ok()?.as_millisecond()))
}

/// Converts degrees and minutes, as in `4404.1306,N`, to signed degrees.
fn degrees(text: &str, side: &str, [positive, negative]: [&str; 2], max: f64) -> Option<f64> {
    let written = parse_float(text)?;
    let degrees = (((written / 100.0).trunc() + written % 100.0 / 60.0) * 1e9).round() / 1e9;
    let sign = if side == positive {
        1.0
    } else if side == negative {
        -1.0
    } else {
        return None;
    };
    (0.0..=max).contains(&degrees).then_some(sign * degrees)
}

impl Fix {
    /// Absent for a sentence other than RMC, GGA and GLL.
    fn parse(sentence: &str) -> Result<Option<Fix>, &'static str> {
        let sentence = sentence.strip_prefix(['$', '!']).ok_or("not an NMEA sentence")?;
        let (body, checksum) = sentence.rsplit_once('*').ok_or("the sentence has no checksum, or was cut short")?;
        let expected = body.bytes().fold(0, |sum, byte| sum ^ byte);
        if checksum.len() != 2 || u8::from_str_radix(checksum, 16) != Ok(expected) {
            return Err("the sentence's checksum is wrong");
        }
        // Proprietary sentences start with P.
        if body.starts_with('P') {
            return Ok(None);
        }
        let parts: Vec<&str> = body.split(',').collect();
        let part = |index: usize| parts.get(index).copied().unwrap_or_default();
        let position = |index| {
            let latitude = degrees(part(index), part(index + 1), ["N", "S"], 90.0)?;
            let longitude = degrees(part(index + 2), part(index + 3), ["E", "W"], 180.0)?;
            Some((latitude, longitude))
        };
        Ok(Some(match part(0).get(2..) {
            Some("RMC") => Fix {
                sentences: RMC,
                time_of_day: time_of_day(part(1)),
                is_void: part(2) != "A" || part(12) == "N",
                position: position(3),
                speed: parse_float(part(7)).map(|knots| (knots * METRES_PER_SECOND_PER_KNOT * 1e4).round() / 1e4),
                course: parse_float(part(8)),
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
            course: self.course.or(other.course),
            satellites: self.satellites.or(other.satellites),
            dilution: self.dilution.or(other.dilution),
        }
    }
}

#[derive(Default)]
pub(super) struct NmeaParser {
    fix: Fix,
    is_emitted: bool,
    /// The sentences that complete a fix, as learned from the previous fix.
    expected_sentences: Option<u8>,
    /// The time of the last good fix with a date. A receiver without a fix reports made-up times.
    last_time: Option<EventTime>,
    /// The latest sentence, for a rejection to quote.
    text: String,
}

impl NmeaParser {
    fn time(&mut self, is_good: bool) -> Option<OwnTime> {
        let time_of_day = self.fix.time_of_day?;
        if is_good && let Some(midnight) = self.fix.midnight {
            self.last_time = Some(midnight + time_of_day);
        } else if let Some(last) = self.last_time {
            self.last_time = Some(last.nearest_at(time_of_day));
        }
        match self.last_time {
            Some(time) => Some(OwnTime::At(time)),
            None if is_good => Some(OwnTime::OfDay(time_of_day)),
            None => None,
        }
    }

    /// Emits the current fix, unless it is empty or already emitted. Returns whether to go on.
    fn emit(&mut self, fields: &mut Fields, each: &mut Each) -> bool {
        if self.fix.sentences == 0 || self.is_emitted {
            return true;
        }
        self.is_emitted = true;
        let is_good = !self.fix.is_void && self.fix.position.is_some();
        let Fix { position, altitude, speed, course, dilution, .. } = if is_good { self.fix } else { Fix::default() };
        let (lat, lon) = position.unzip();
        let values = [Some(is_good.into()), lat, lon, altitude, speed, course, self.fix.satellites, dilution];
        fields.clear();
        for (name, value) in FIELDS.into_iter().zip(values) {
            if let Some(value) = value {
                fields.push_value(name, Number::from_float(tidy(value)).map(Value::from));
            }
        }
        fields.own_time = self.time(is_good);
        each(Some(&self.text), Ok(fields))
    }

    /// Adds a sentence to the current fix, or begins the next fix with it. Returns whether to go on.
    fn add_sentence(&mut self, sentence: &str, fields: &mut Fields, each: &mut Each) -> bool {
        let next = match Fix::parse(sentence) {
            Ok(Some(next)) => next,
            Ok(None) => return true,
            Err(reason) => return each(Some(sentence), Err(reason.into())),
        };
        // A receiver that has no time yet begins a fix by repeating a sentence.
        let repeats_without_time = next.time_of_day.is_none() && next.sentences & self.fix.sentences != 0;
        if next.time_of_day != self.fix.time_of_day || repeats_without_time {
            if !self.emit(fields, each) {
                return false;
            }
            self.expected_sentences = match (self.fix.sentences, self.expected_sentences) {
                (0, _) => None,
                // The stream may have started in the middle of the first fix, so that fix may lack sentences.
                (sentences, None) => Some(sentences | RMC | GGA),
                (sentences, Some(_)) => Some(sentences),
            };
            self.fix = Fix::default();
            self.is_emitted = false;
        }
        self.fix = self.fix.join(next);
        sentence.clone_into(&mut self.text);
        let wanted = self.expected_sentences.unwrap_or(RMC | GGA);
        // GLL adds nothing to the other sentences, so a fix waits for GLL only if the receiver sends nothing else.
        let wanted = if wanted == GLL { GLL } else { wanted & !GLL };
        if self.fix.sentences & wanted != wanted {
            return true;
        }
        self.emit(fields, each)
    }
}

impl Parser for NmeaParser {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        // A receiver may put binary messages of its own before a sentence.
        let start = if str::from_utf8(payload).is_ok() { None } else { memchr::memrchr(b'$', payload) };
        each_line(&payload[start.unwrap_or(0)..], |line| {
            // The last sentence has its own checksum, so it is usable even if other text ran into it.
            let line = line.trim_ascii();
            let (before, sentence) = line.split_at(line.rfind('$').unwrap_or(0));
            if !before.is_empty() && !self.add_sentence(before, fields, each) {
                return false;
            }
            self.add_sentence(sentence, fields, each)
        })
    }

    fn finish(&mut self, fields: &mut Fields, each: &mut Each) {
        self.emit(fields, each);
        *self = NmeaParser::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_must_exist() {
        assert_eq!(["240000", "126000", "120061"].map(time_of_day), [None; 3]);
        assert_eq!(time_of_day("235960.5"), Some(Span(86_400_500)));
    }
}
