//! The three clocks as distinct types, all in milliseconds. Arithmetic saturates, so no stamp can cause an overflow.

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A signed length of time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Span(pub i64);

impl Span {
    /// No time at all.
    pub const ZERO: Span = Span(0);
    /// One millisecond.
    pub const MILLI: Span = Span(1);
    /// One second.
    pub const SECOND: Span = Span(1000);
    /// One minute.
    pub const MINUTE: Span = Span(60_000);
    /// One hour.
    pub const HOUR: Span = Span(3_600_000);
    /// 24 hours.
    pub const DAY: Span = Span(86_400_000);

    /// A span of whole seconds.
    pub const fn seconds(seconds: i64) -> Span {
        Span(seconds * 1000)
    }

    /// Parses a span as the configuration writes it, such as `250ms` or `1h30m`. The maximum is 100 years.
    pub fn parse(text: &str) -> Option<Span> {
        let mut rest = text.trim();
        let mut millis = 0.0;
        loop {
            let (number, unit, after) = quantity(rest)?;
            let unit = match unit {
                "ms" => Span::MILLI,
                "s" => Span::SECOND,
                "m" | "min" => Span::MINUTE,
                "h" => Span::HOUR,
                "d" => Span::DAY,
                "w" => Span::DAY * 7,
                _ => return None,
            };
            millis += number * unit.0 as f64;
            rest = after;
            if rest.is_empty() {
                let span = Span(millis.round() as i64);
                return (span <= Span::DAY * 36_525).then_some(span);
            }
        }
    }

    /// The length without its sign.
    pub fn abs(self) -> Span {
        Span(self.0.saturating_abs())
    }

    /// A negative span becomes zero.
    pub fn to_duration(self) -> Duration {
        Duration::from_millis(self.0.max(0).unsigned_abs())
    }
}

/// Splits `"1.5 h"` into a number and a unit, and returns the rest.
pub(crate) fn quantity(text: &str) -> Option<(f64, &str, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number.parse().ok()?, unit, rest.trim_start()))
}

impl Add for Span {
    type Output = Span;
    fn add(self, other: Span) -> Span {
        Span(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Span;
    fn sub(self, other: Span) -> Span {
        Span(self.0.saturating_sub(other.0))
    }
}

impl Neg for Span {
    type Output = Span;
    fn neg(self) -> Span {
        Span(self.0.saturating_neg())
    }
}

impl Mul<i64> for Span {
    type Output = Span;
    fn mul(self, factor: i64) -> Span {
        Span(self.0.saturating_mul(factor))
    }
}

impl Div<i64> for Span {
    type Output = Span;
    fn div(self, divisor: i64) -> Span {
        Span(self.0.checked_div(divisor).unwrap_or(self.0))
    }
}

/// Writes the span as the configuration does, in the largest unit that divides the span.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Span::DAY, "d"), (Span::HOUR, "h"), (Span::MINUTE, "m"), (Span::SECOND, "s")];
        let fitting = units.into_iter().find(|(unit, _)| self.0 % unit.0 == 0);
        let (unit, name) = fitting.unwrap_or((Span::MILLI, "ms"));
        write!(f, "{}{name}", self.0 / unit.0)
    }
}

macro_rules! instant {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl $name {
            /// Before every time.
            pub const MIN: $name = $name(i64::MIN);
            /// After every time.
            pub const MAX: $name = $name(i64::MAX);
        }

        impl Add<Span> for $name {
            type Output = $name;
            fn add(self, span: Span) -> $name {
                $name(self.0.saturating_add(span.0))
            }
        }

        impl Sub<Span> for $name {
            type Output = $name;
            fn sub(self, span: Span) -> $name {
                $name(self.0.saturating_sub(span.0))
            }
        }

        impl Sub for $name {
            type Output = Span;
            fn sub(self, earlier: $name) -> Span {
                Span(self.0.saturating_sub(earlier.0))
            }
        }
    };
}

instant! {
    /// When something was measured, since 1970: a device's stamp, or the time that a reading was given.
    EventTime
}

instant! {
    /// The gateway's wall clock, since 1970. It can step either way.
    Wall
}

instant! {
    /// The gateway's monotonic clock. It never steps.
    Mono
}

impl EventTime {
    /// The years 1 to 9000, which leaves calendar arithmetic room at both ends.
    pub const PLAUSIBLE: std::ops::Range<EventTime> = EventTime(-62_135_596_800_000)..EventTime(221_845_392_000_000);

    /// The nearest time that is this long after a midnight in UTC.
    pub(crate) fn nearest_at(self, time_of_day: Span) -> EventTime {
        let half = Span::DAY / 2;
        self + Span((time_of_day - Span(self.0) + half).0.rem_euclid(Span::DAY.0)) - half
    }

    /// How far this time is ahead of the monotonic clock. It is constant for a clock that runs true.
    pub(crate) fn lead_over(self, mono: Mono) -> Span {
        Span(self.0) - Span(mono.0)
    }

    /// The monotonic time at which a clock with this lead shows this time.
    pub(crate) fn reached_with(self, lead: Span) -> Mono {
        Mono(self.0) - lead
    }

    /// The first monotonic time at which a clock with this lead is past this time.
    pub(crate) fn passed_with(self, lead: Span) -> Mono {
        (self + Span::MILLI).reached_with(lead)
    }
}

impl Mono {
    /// The earlier of two deadlines, either of which may be absent.
    pub(crate) fn sooner(one: Option<Mono>, other: Option<Mono>) -> Option<Mono> {
        match (one, other) {
            (Some(one), Some(other)) => Some(one.min(other)),
            _ => one.or(other),
        }
    }

    /// The time that a clock with this lead shows at this monotonic time.
    pub(crate) fn shown_with(self, lead: Span) -> EventTime {
        EventTime(self.0) + lead
    }
}

impl Wall {
    /// The same instant, as an event time.
    pub fn as_event_time(self) -> EventTime {
        EventTime(self.0)
    }
}

/// A snapshot of the machine's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Moment {
    /// The wall clock.
    pub wall: Wall,
    /// The monotonic clock. Its origin is arbitrary, and fixed until the next reboot.
    pub mono: Mono,
    /// Whether the kernel calls the wall clock synchronised.
    pub synced: bool,
}

/// A clock further behind than this was never set.
pub(crate) const NEVER_SET: Span = Span(365 * Span::DAY.0);
