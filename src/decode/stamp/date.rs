//! Reads a date and a time of day from text, as devices and loggers write them.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, ToSpan};

/// The abbreviations that mean one offset everywhere, in minutes. Others, such as CST and IST, need the zone.
const ABBREVIATIONS: [(&str, i32); 28] = [
    ("UTC", 0),
    ("GMT", 0),
    ("WET", 0),
    ("WEST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("MEZ", 60),
    ("MESZ", 120),
    ("EET", 120),
    ("EEST", 180),
    ("SAST", 120),
    ("MSK", 180),
    ("JST", 540),
    ("KST", 540),
    ("AWST", 480),
    ("ACST", 570),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("HST", -600),
    ("AKST", -540),
    ("AKDT", -480),
    ("PDT", -420),
    ("MST", -420),
    ("MDT", -360),
    ("EST", -300),
    ("EDT", -240),
];

pub(super) type Date = (DateTime, Option<Offset>);

/// What helps to read a date.
#[derive(Clone, Copy, Default)]
pub(super) struct Hints<'a> {
    pub zone: Option<&'a TimeZone>,
    /// A date without a year gets the one that brings it nearest to this.
    pub near: Option<DateTime>,
}

/// Reads a date by a pattern, or else as ISO 8601.
pub(super) fn parse(pattern: Option<&str>, text: &str, hints: Hints) -> Result<Date, String> {
    let parse_plain = |pattern: Option<&str>, text: &str| match pattern {
        Some(pattern) => parse_pattern(pattern, text, hints.near),
        None => parse_iso_8601(text),
    };
    let parse_any_hour = |pattern: Option<&str>, text: &str| {
        parse_plain(pattern, text).or_else(|error| {
            // Loggers call the end of a day 24:00.
            let midnight = ["24:00", "2400"].into_iter().filter(|end| text.contains(end)).find_map(|end| {
                let (before, after) = text.rsplit_once(end)?;
                parse_plain(pattern, &format!("{before}00{}{after}", &end[2..]))
                    .ok()
                    .filter(|(local, _)| local.hour() == 0)
            });
            midnight.and_then(|(local, offset)| Some((local.checked_add(1.day()).ok()?, offset))).ok_or(error)
        })
    };
    let error = match parse_any_hour(pattern, text) {
        Ok(date) => return Ok(date),
        Err(error) => error,
    };
    let is_abbreviation =
        |word: &&str| (3..=5).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_uppercase());
    let Some(abbreviation) = text.rsplit(|next: char| !next.is_ascii_alphabetic()).find(is_abbreviation) else {
        return Err(error);
    };
    let (local, _) = match pattern.filter(|pattern| pattern.contains("%Z")) {
        Some(pattern) => parse_any_hour(Some(&pattern.replace("%Z", abbreviation)), text)?,
        None => parse_any_hour(pattern, text.strip_suffix(abbreviation).ok_or(error)?.trim_ascii_end())?,
    };
    Ok((local, Some(offset_of(abbreviation, local, hints.zone)?)))
}

fn offset_of(abbreviation: &str, local: DateTime, zone: Option<&TimeZone>) -> Result<Offset, String> {
    // A logger may stay on winter time all year, so the zone is asked about the other season too.
    let in_zone = |days: i64| {
        let time = Offset::UTC.to_timestamp(local).ok()?.checked_add(SignedDuration::from_hours(24 * days)).ok()?;
        let found = zone?.to_offset_info(time);
        (found.abbreviation() == abbreviation).then(|| found.offset())
    };
    let known = || Offset::from_seconds(ABBREVIATIONS.iter().find(|(name, _)| *name == abbreviation)?.1 * 60).ok();
    [0, -90, 90, -180, 180].into_iter().find_map(in_zone).or_else(known).ok_or_else(|| {
        format!("has the abbreviation {abbreviation}, which doesn't tell its offset; set `time.zone` to the zone that it stands for")
    })
}

pub(super) fn parse_pattern(pattern: &str, text: &str, near: Option<DateTime>) -> Result<Date, String> {
    let misfit = |error: jiff::Error| format!("doesn't fit `{pattern}`: {error}");
    let mut parsed = strtime::parse(pattern, text).map_err(misfit)?;
    if let Some(time) = parsed.timestamp() {
        return Ok((Offset::UTC.to_datetime(time), Some(Offset::UTC)));
    }
    if parsed.year().is_some_and(|year| year < 100) {
        return Err(format!("doesn't fit `{pattern}`: a year of two digits is read by %y"));
    }
    // A pattern that ends in a literal Z reads times in UTC.
    let is_utc = pattern.ends_with('Z') && !pattern.ends_with("%Z");
    let offset = parsed.offset().or(is_utc.then_some(Offset::UTC));
    if parsed.year().is_some() || parsed.iso_week_year().is_some() {
        return Ok((parsed.to_datetime().map_err(misfit)?, offset));
    }
    let near = near.ok_or("has no year, and a plain file no time of arrival to take one from")?;
    let in_year = |year| parsed.set_year(Some(year)).and_then(|()| parsed.to_datetime()).ok();
    // The 29th of February may be two years away.
    let nearest =
        (near.year() - 2..=near.year() + 2).filter_map(in_year).min_by_key(|local| local.duration_since(near).abs());
    Ok((nearest.ok_or("is no date in any year near its arrival")?, offset))
}

/// Whether the pattern parses back a time that it has formatted. The example time is in the afternoon, so that a
/// 12-hour pattern without %p fails.
pub(super) fn round_trips(pattern: &str) -> bool {
    let example = jiff::civil::date(2026, 11, 23).at(15, 0, 0, 0);
    let Ok(zoned) = example.to_zoned_datetime(TimeZone::UTC) else { return false };
    let Ok(written) = strtime::format(pattern, &zoned) else { return false };
    let Ok((parsed, _)) = parse(Some(pattern), &written, Hints { zone: None, near: Some(example) }) else {
        return false;
    };
    parsed == example || parsed == example.start_of_day()
}

fn parse_iso_8601(text: &str) -> Result<Date, String> {
    let pieces = Pieces::parse(text).map_err(|_| "is no number or ISO 8601 date; describe it in `time.format`")?;
    Ok((pieces.date().to_datetime(pieces.time().unwrap_or_default()), pieces.to_numeric_offset()))
}

/// Reads a number of days since the end of 1899. It is rounded to the second, since a spreadsheet saves few decimals.
pub(super) fn from_spreadsheet(text: &str) -> Option<DateTime> {
    let days: f64 = text.replace(',', ".").parse().ok().filter(|days| (61.0..3e6).contains(days))?;
    let since = SignedDuration::from_secs((days * 86_400.0).round() as i64);
    jiff::civil::date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since).ok()
}
