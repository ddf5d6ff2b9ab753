//! Sizes, rates and times as people read them.

use crate::model::time::Span;

pub(crate) fn size(bytes: u64) -> String {
    let units = [(1u64 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

pub(crate) fn rate(per_second: f64) -> String {
    let decimals = if per_second > 0.0 && per_second < 1.0 {
        2
    } else if (1.0..10.0).contains(&per_second) {
        1
    } else {
        0
    };
    format!("{per_second:.decimals$}")
}

/// Formats a duration in its two largest units.
pub(crate) fn span(span: Span) -> String {
    let units = [(Span::DAY * 365, "y"), (Span::DAY, "d"), (Span::HOUR, "h"), (Span::MINUTE, "m"), (Span::SECOND, "s")];
    let sign = if span < Span::ZERO { "-" } else { "" };
    let length = span.abs().0;
    let mut fitting = units.into_iter().skip_while(|(unit, _)| length < unit.0);
    match (fitting.next(), fitting.next()) {
        (Some((large, name)), Some((small, rest))) if length % large.0 >= small.0 => {
            format!("{sign}{}{name} {}{rest}", length / large.0, length % large.0 / small.0)
        }
        (Some((Span::SECOND, _)), _) if length < 10_000 => format!("{sign}{:.1}s", length as f64 / 1000.0),
        (Some((unit, name)), _) => format!("{sign}{}{name}", length / unit.0),
        (None, _) => format!("{sign}{length}ms"),
    }
}

/// Formats Unix milliseconds in the machine's time zone.
pub(crate) fn time(millis: i64) -> String {
    let Ok(timestamp) = jiff::Timestamp::from_millisecond(millis) else { return millis.to_string() };
    jiff::tz::TimeZone::system().to_datetime(timestamp).strftime("%F %T").to_string()
}

/// A number with its noun, as in "1 rule" and "2 rules".
pub(crate) fn count<T: std::fmt::Display + PartialEq + From<u8>>(number: T, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1.into() { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_sizes_and_rates_are_short() {
        let spans = [0, -40, 1500, 42_900, 60_000, -421_000, 90_000_000, i64::MIN].map(|millis| span(Span(millis)));
        assert_eq!(spans, ["0ms", "-40ms", "1.5s", "42s", "1m", "-7m 1s", "1d 1h", "-292471208y 247d"]);
        assert_eq!([0, 1023, 1536, 1 << 30].map(size), ["0 B", "1023 B", "1.5 KiB", "1.0 GiB"]);
        assert_eq!([0.0, 0.017, 2.04, 1234.4].map(rate), ["0", "0.02", "2.0", "1234"]);
    }
}
