//! The parts of a date and a time, for queries.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatePart {
    Second,
    Minute,
    Hour,
    Day,
    /// From 1 for Sunday.
    DayOfWeek,
    /// From 1 for Monday.
    IsoDayOfWeek,
    DayOfYear,
    Week,
    Month,
    Quarter,
    Year,
}

impl DatePart {
    pub(super) fn of(self, millis: i64, zone: &TimeZone) -> Option<i16> {
        let time = zone.to_datetime(Timestamp::from_millisecond(millis).ok()?);
        Some(match self {
            DatePart::Second => time.second().into(),
            DatePart::Minute => time.minute().into(),
            DatePart::Hour => time.hour().into(),
            DatePart::Day => time.day().into(),
            DatePart::DayOfWeek => time.weekday().to_sunday_one_offset().into(),
            DatePart::IsoDayOfWeek => time.weekday().to_monday_one_offset().into(),
            DatePart::DayOfYear => time.day_of_year(),
            DatePart::Week => time.iso_week_date().week().into(),
            DatePart::Month => time.month().into(),
            DatePart::Quarter => ((time.month() + 2) / 3).into(),
            DatePart::Year => time.year(),
        })
    }

    /// The first millisecond of the part that holds a time.
    pub(super) fn start(self, millis: i64, zone: &TimeZone) -> Option<i64> {
        let time = Timestamp::from_millisecond(millis).ok()?;
        let local = millis + i64::from(zone.to_offset(time).seconds()) * 1000;
        let date = zone.to_datetime(time).date();
        let first_day = match self {
            DatePart::Second => return Some(millis - local.rem_euclid(1000)),
            DatePart::Minute => return Some(millis - local.rem_euclid(60_000)),
            DatePart::Hour => return Some(millis - local.rem_euclid(3_600_000)),
            DatePart::Day | DatePart::DayOfWeek | DatePart::IsoDayOfWeek | DatePart::DayOfYear => date,
            DatePart::Week => date.iso_week_date().first_of_week().ok()?.date(),
            DatePart::Month => date.first_of_month(),
            DatePart::Quarter => Date::new(date.year(), date.month() - (date.month() - 1) % 3, 1).ok()?,
            DatePart::Year => date.first_of_year(),
        };
        Some(zone.to_timestamp(first_day.into()).ok()?.as_millisecond())
    }
}
