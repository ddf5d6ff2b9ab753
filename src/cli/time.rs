//! A time on the command line.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::CliError;
use crate::model::time::{EventTime, Span};

/// Reads a date, a time or an age. Without an offset, a date or a time is in the machine's zone.
pub(super) fn parse(text: &str) -> Result<EventTime, String> {
    parse_at(text.trim(), Timestamp::now(), TimeZone::system())
.ok_or_else(|| "write a date (2026-03-01), a time (\"2026-03-01 14:30\" or 2026-03-01T13:30Z), an age (2d), or a record's milliseconds".into())
}

pub(super) fn check_order(from: EventTime, to: EventTime) -> Result<(), CliError> {
    let advice = "--from must be before --to. An age counts back from now, as in --from 2d --to 1d";
    if from < to { Ok(()) } else { Err(CliError::Usage(advice.into())) }
}

fn parse_at(text: &str, now: Timestamp, zone: TimeZone) -> Option<EventTime> {
    if let Some(age) = Span::parse(text).or((text == "now").then_some(Span::ZERO)) {
        return Some(EventTime(now.as_millisecond()) - age);
    }
    // A shorter number is a date without dashes, or seconds.
    if text.len() >= 12
        && let Ok(millis) = text.parse()
    {
        return Some(EventTime(millis));
    }
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local).map(|time: Timestamp| EventTime(time.as_millisecond()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_times_are_local_unless_they_have_an_offset_and_ages_count_back() {
        const MIDNIGHT_UTC: i64 = 1_772_323_200_000;
        let now = Timestamp::from_millisecond(MIDNIGHT_UTC).unwrap();
        let minutes = |text| {
            parse_at(text, now, TimeZone::fixed(jiff::tz::offset(1))).map(|time| (time.0 - MIDNIGHT_UTC) / 60_000)
        };
        let texts = [
            "2026-03-01",
            "2026-03-01 14:30",
            "2026-03-01T13:30Z",
            "2026-03-01T14:30:00+01:00",
            "1h30m",
            "now",
            "1772323260000",
        ];
        assert_eq!(texts.map(minutes), [-60, 810, 810, 810, -90, 0, 1].map(Some));
        assert_eq!(["yesterday", "2", "1772323260", "2026-02-30", ""].map(minutes), [None; 5]);
    }
}
