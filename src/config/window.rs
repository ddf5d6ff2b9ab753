//! `[[window]]`: its keys, and the checks that they fit together.

use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::aggregate::Aggregate;
use crate::model::limits;
use crate::model::time::Span;
use crate::plan::{Length, RuleSpec, Shape, WindowSpec};
use crate::settings::{
    Finite, FromText, Offset, Result, Setting, Spanned, Table, Text, at_least, distinct, error_at, only_for, plain,
    required, value,
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct WindowKeys {
    /// What to work out for each field. Default: `["count", "min", "max", "mean"]`.
    aggregates: Setting<Vec<Spanned<Aggregate>>>,
    /// The fields to take. A reading with none of them is not this window's concern. Default: every number and boolean.
    fields: Setting<Vec<Spanned<String>>>,
    /// How long after firing a window still takes [late readings](late.md). Default: as far back as the history
    /// reaches.
    allowed_lateness: Setting<Text<Span>>,
    /// Also send open windows that have changed, at this interval.
    early: Setting<Text<Span>>,
    /// How long a value [holds](windows.md#values-that-hold) at most, for `time_weighted_mean`, `integral` and
    /// `coverage`. Default: until the next.
    hold: Setting<Text<Span>>,
    /// The value at which a [counter](windows.md#counters) goes back to 0, such as `100000` for five digits. 2¹⁶ and
    /// 2³² need no setting.
    wraps_at: Setting<Finite>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct GridKeys {
    /// A duration, or months such as `"1mo"`. Required.
    size: Setting<Text<Length>>,
    /// Shifts the starts; with a `zone`, in local time. Default: `"0s"`.
    offset: Setting<Text<Offset>>,
    /// A time zone. It is needed from a day up, and allowed from an hour up.
    zone: Setting<Text<TimeZone>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SlidingKeys {
    /// How often a window starts; at most `size`. Required.
    every: Setting<Text<Length>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SessionKeys {
    /// A longer pause ends a session. Required.
    gap: Setting<Text<Span>>,
}

/// The fields that the window names are added to `named`.
pub(super) fn compile(table: &mut Table, named: &mut Vec<Spanned<String>>) -> Result<WindowSpec> {
    let keys = table.take::<WindowKeys>()?;
    let type_key = &table.kind.clone();
    let shape = match type_key.get_ref().as_str() {
        "tumbling" => table.take_last::<GridKeys>()?.shape(type_key, None)?,
        "sliding" => {
            let SlidingKeys { every } = table.take()?;
            let grid = table.take_last::<GridKeys>()?;
            grid.shape(type_key, Some(required(&every, type_key, "every = \"10s\"")?))?
        }
        "session" => {
            let SessionKeys { gap } = table.take_last()?;
            required(&gap, type_key, "gap = \"30s\"")?;
            Shape::Session { gap: at_least(&gap, Span::MILLI)?.unwrap_or_default() }
        }
        _ => return table.unknown_type(["tumbling", "sliding", "session"]),
    };
    named.extend(keys.fields.iter().flat_map(Spanned::get_ref).cloned());
    let default_aggregates = || vec![Aggregate::Count, Aggregate::Min, Aggregate::Max, Aggregate::Mean];
    let aggregates = distinct(&keys.aggregates)?.unwrap_or_else(default_aggregates);
    keys.check(&shape, &aggregates)?;
    Ok(WindowSpec {
        shape,
        allowed_lateness: value(&keys.allowed_lateness).unwrap_or(Span::ZERO),
        takes_late: keys.allowed_lateness.is_none(),
        early: at_least(&keys.early, Span(100))?,
        fields: distinct(&keys.fields)?,
        aggregates,
        hold: at_least(&keys.hold, Span::MILLI)?,
        wraps_at: plain(&keys.wraps_at).map(|size| size.0),
        query: None,
    })
}

impl WindowKeys {
    /// Refuses the keys that don't go with the window's shape or aggregates.
    fn check(&self, shape: &Shape, aggregates: &[Aggregate]) -> Result<()> {
        let holds_values = aggregates.iter().any(Aggregate::is_of_held_values);
        only_for(&self.hold, holds_values, "the aggregate `time_weighted_mean`, `integral` or `coverage`")?;
        let has_counters = aggregates.iter().any(Aggregate::is_of_counter);
        only_for(&self.wraps_at, has_counters, "the aggregate `increase` or `interpolated_increase`")?;
        check_sizes(shape, &self.hold, &self.wraps_at)?;
        let mut listed = self.aggregates.iter().flat_map(Spanned::get_ref);
        match (shape, listed.find(|aggregate| *aggregate.get_ref() == Aggregate::InterpolatedIncrease)) {
            (Shape::Session { .. }, Some(aggregate)) => {
                error_at(aggregate, "the rise between two sessions would be in neither; use `increase`")
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn check_sizes(shape: &Shape, hold: &Setting<Text<Span>>, wraps_at: &Setting<Finite>) -> Result<()> {
    if let Some(size) = wraps_at.as_ref().filter(|size| size.get_ref().0 <= 0.0) {
        return error_at(size, "this must be above zero");
    }
    match (shape, hold) {
        (Shape::Grid { every: Length::Fixed(every), .. }, Some(hold))
            if hold.get_ref().0.0 / every.0 > limits::EMPTY_WINDOWS =>
        {
            error_at(hold, format!("one value would fill over {} windows; make this shorter", limits::EMPTY_WINDOWS))
        }
        _ => Ok(()),
    }
}

/// The field in a name such as `temp.mean`, if the name ends in one of the window's aggregates. Both the field and the
/// aggregate may contain dots.
fn aggregated_field<'a>(name: &'a str, window: &WindowSpec) -> Option<&'a str> {
    window.aggregates.iter().find_map(|aggregate| name.strip_suffix(&aggregate.name())?.strip_suffix('.'))
}

fn has_field(window: &WindowSpec, name: &str) -> bool {
    window.fields.as_ref().is_none_or(|fields| fields.iter().any(|field| field == name))
}

/// Checks the names in a function that takes a window's records. They must be aggregates, such as `temp.mean`.
pub(super) fn check_aggregate_names<'a>(
    mut named: impl Iterator<Item = &'a Spanned<String>>,
    upstream: &RuleSpec,
    window: &WindowSpec,
) -> Result<()> {
    let is_known = |name: &str| {
        ["key", "device"].contains(&name)
            || aggregated_field(name, window).is_some_and(|field| has_field(window, field))
    };
    let Some(unknown) = named.find(|name| !is_known(name.get_ref())) else { return Ok(()) };
    let fields = window.fields.as_ref().map_or("FIELD".into(), |fields| fields.join("|"));
    let aggregates: Vec<String> =
        window.aggregates.iter().map(|aggregate| format!("{fields}.{}", aggregate.name())).collect();
    error_at(
        unknown,
        format!(
            "the records of `{}` have no `{}`; they have `{}`",
            upstream.name,
            unknown.get_ref(),
            aggregates.join("`, `")
        ),
    )
}

/// Checks the names in a window over another window. They must be fields of the readings, and not aggregates.
pub(super) fn check_reading_names(
    named: &[Spanned<String>],
    window: &WindowSpec,
    upstream: &RuleSpec,
    upstream_window: &WindowSpec,
) -> Result<()> {
    for name in named {
        let is_upstream_field = has_field(upstream_window, name.get_ref());
        // A field that the upstream window lists may have a name that only looks like an aggregate's.
        let is_listed_upstream = upstream_window.fields.is_some() && is_upstream_field;
        if !is_listed_upstream && let Some(field) = aggregated_field(name.get_ref(), upstream_window) {
            let advice = "For a window over the first figures of each, put a script between the two";
            return error_at(
                name,
                format!("a window over `{}` sums up the same readings, so name `{field}`. {advice}", upstream.name),
            );
        }
        let is_listed = window.fields.iter().flatten().any(|field| field == name.get_ref());
        if is_listed && !is_upstream_field {
            return error_at(name, format!("this is not among the `fields` of `{}`", upstream.name));
        }
    }
    Ok(())
}

impl GridKeys {
    fn shape(&self, type_key: &Spanned<String>, every: Option<&Spanned<Text<Length>>>) -> Result<Shape> {
        let size = required(&self.size, type_key, "size = \"60s\"")?;
        let every = every.unwrap_or(size);
        let (length, step, is_long) = match (size.get_ref().0, every.get_ref().0) {
            (Length::Fixed(size), Length::Fixed(every)) => (size.0, every.0, size >= Span::DAY),
            (Length::Months(size), Length::Months(every)) => (size, every, true),
            _ => {
                return error_at(
                    every,
                    "months differ in length, so `size` and `every` are both in months or neither is",
                );
            }
        };
        if step > length {
            return error_at(every, "this is longer than `size`, so the readings between two windows would be lost");
        }
        if length / step > limits::OVERLAP {
            return error_at(
                every,
                format!("a reading would be in over {} windows; make this longer", limits::OVERLAP),
            );
        }
        match &self.zone {
            None if is_long => {
                return error_at(
                    size,
                    "a window of a day or more needs a zone, such as zone = \"Europe/Berlin\" or \"UTC\"",
                );
            }
            Some(zone) if !is_long && step < Span::HOUR.0 => {
                return error_at(zone, "a zone applies to windows of an hour or more; remove it, or use `offset`");
            }
            _ => {}
        }
        Ok(Shape::Grid {
            size: size.get_ref().0,
            every: every.get_ref().0,
            offset: value(&self.offset).map_or(Span::ZERO, |offset| offset.0),
            zone: value(&self.zone).map(|zone| zone.iana_name().unwrap_or("UTC").into()),
        })
    }
}

impl FromText for Length {
    const EXPECTED: &'static str = r#"a length above zero, such as "10s", "5m", "1h", "1d", "1w" or "1mo""#;

    fn from_text(text: &str) -> Option<Length> {
        match text.strip_suffix("mo") {
            Some(months) => months.trim().parse().ok().filter(|n| (1..=1200).contains(n)).map(Length::Months),
            None => Span::from_text(text).filter(|span| *span > Span::ZERO).map(Length::Fixed),
        }
    }
}
