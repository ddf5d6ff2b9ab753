//! Intervals, times that are written out, and the functions of times.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sqlparser::ast::{Expr, UnaryOperator, Value};
use sqlparser::tokenizer::Span as Place;

use super::expression::{Translator, place};
use super::functions::Call;
use super::table::Typed;
use super::{Result, refuse, unsupported};
use crate::model::expression::{DatePart, Node, Operator, Scalar};
use crate::model::time::Span;
use crate::plan::Length;
use crate::plan::query::Kind;

pub(super) const NEEDS_ZONE: &str = "needs a time zone; beside `sql`, write zone = \"Europe/Berlin\" or zone = \"UTC\"";

/// A hundred years.
const MAX_MONTHS: i64 = 1200;

fn unit_length(unit: &str) -> Option<Length> {
    Some(match unit.to_uppercase().trim_end_matches('S') {
        "MILLISECOND" => Length::Fixed(Span::MILLI),
        "SECOND" => Length::Fixed(Span::SECOND),
        "MINUTE" => Length::Fixed(Span::MINUTE),
        "HOUR" => Length::Fixed(Span::HOUR),
        "DAY" => Length::Fixed(Span::DAY),
        "WEEK" => Length::Fixed(Span::DAY * 7),
        "MONTH" => Length::Months(1),
        "QUARTER" => Length::Months(3),
        "YEAR" => Length::Months(12),
        _ => return None,
    })
}

pub(super) fn date_part(name: &str) -> Option<DatePart> {
    Some(match &*name.to_uppercase() {
        "SECOND" => DatePart::Second,
        "MINUTE" => DatePart::Minute,
        "HOUR" => DatePart::Hour,
        "DAY" | "DAYOFMONTH" => DatePart::Day,
        "DOW" | "DAYOFWEEK" => DatePart::DayOfWeek,
        "ISODOW" => DatePart::IsoDayOfWeek,
        "DOY" | "DAYOFYEAR" => DatePart::DayOfYear,
        "WEEK" => DatePart::Week,
        "MONTH" => DatePart::Month,
        "QUARTER" => DatePart::Quarter,
        "YEAR" => DatePart::Year,
        _ => return None,
    })
}

pub(super) fn interval(expr: &Expr) -> Result<Length> {
    let length = || {
        let (expr, sign) = match expr {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => (&**expr, -1.0),
            _ => (expr, 1.0),
        };
        let Expr::Interval(interval) = expr else { return None };
        let Expr::Value(value) = &*interval.value else { return None };
        let (Value::SingleQuotedString(count) | Value::Number(count, _)) = &value.value else { return None };
        let count = sign * count.trim().parse::<f64>().ok().filter(|_| interval.last_field.is_none())?;
        let whole = |units: f64, max: i64| {
            ((units - units.round()).abs() < 1e-3 && units.abs() <= max as f64).then_some(units.round() as i64)
        };
        match unit_length(&interval.leading_field.as_ref()?.to_string())? {
            Length::Fixed(unit) => {
                Some(Length::Fixed(Span(whole(count * unit.0 as f64, (Span::DAY * 31 * MAX_MONTHS).0)?)))
            }
            Length::Months(unit) => Some(Length::Months(whole(count * unit as f64, MAX_MONTHS)?)),
        }
    };
    length().map_or_else(
        || refuse(place(expr), "expected a length of up to a hundred years, such as INTERVAL '10' MINUTE"),
        Ok,
    )
}

impl<'q> Translator<'_, 'q> {
    fn zone(&self, place: Place) -> Result<TimeZone> {
        self.compiler.zone.clone().map_or_else(|| refuse(place, format!("this {NEEDS_ZONE}")), Ok)
    }

    /// A date or a time. One without an offset is in the query's zone.
    pub(super) fn time_literal(&self, text: &str, place: Place) -> Result<Typed> {
        let time = match (text.parse::<Timestamp>(), text.parse::<DateTime>()) {
            (Ok(time), _) => Some(time),
            (_, Ok(local)) => self.zone(place)?.to_timestamp(local).ok(),
            _ => None,
        };
        match time {
            Some(time) => Ok(Typed::new(Kind::Time, Node::integer(time.as_millisecond()))),
            None => refuse(place, "expected a time such as '2026-03-01 14:30:00'"),
        }
    }

    fn time(&mut self, expr: &'q Expr) -> Result<Node> {
        match self.value(expr)? {
            Typed { node: Node::Text(text), .. } => Ok(self.time_literal(&text, place(expr))?.node),
            Typed { node, kind: Kind::Time } => Ok(node),
            _ => refuse(place(expr), "expected a time, such as event_time or window_start"),
        }
    }

    /// A time plus or less an interval.
    pub(super) fn shifted_time(&mut self, operator: Operator, time: &'q Expr, by: &Expr) -> Result<Typed> {
        let Length::Fixed(length) = interval(by)? else { return unsupported(place(by), "adding months to a time") };
        Ok(Typed::new(Kind::Time, Node::binary(operator, self.time(time)?, Node::integer(length.0))))
    }

    /// A part of a time, or with `is_start` the time at which that part begins.
    pub(super) fn part_of(&mut self, part: &str, time: &'q Expr, is_start: bool) -> Result<Typed> {
        let Some(part) = date_part(part) else { return unsupported(place(time), format!("the {part} of a time")) };
        let zone = match part {
            DatePart::Second | DatePart::Minute => self.compiler.zone.clone().unwrap_or(TimeZone::UTC),
            _ => self.zone(place(time))?,
        };
        let (kind, function) = if is_start {
            (Kind::Time, Scalar::StartOf(part, zone))
        } else {
            (Kind::Integer, Scalar::Extract(part, zone))
        };
        Ok(Typed::new(kind, Node::Scalar(function, vec![self.time(time)?])))
    }

    /// `TIMESTAMPDIFF`, which counts whole units.
    pub(super) fn time_difference(&mut self, call: &Call<'q>) -> Result<Typed> {
        let [unit, from, to] = call.expressions()?[..] else { return call.misused("SECOND, from, to") };
        let Some(Length::Fixed(length)) = unit_length(&unit.to_string()) else {
            return refuse(place(unit), "expected MILLISECOND, SECOND, MINUTE, HOUR, DAY or WEEK");
        };
        let millis = Node::binary(Operator::Subtract, self.time(to)?, self.time(from)?);
        let units = Node::binary(Operator::Divide, millis, Node::integer(length.0));
        Ok(Typed::new(Kind::Integer, Node::Scalar(Scalar::Truncate, vec![units])))
    }
}
