//! `[[window]]`: its keys, and what they must mean together.

use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::aggregate::Aggregate;
use crate::model::limits;
use crate::model::time::Span;
use crate::plan::{Length, RuleSpec, Shape, WindowSpec};
use crate::settings::{
    FromText, Offset, Result, Setting, Spanned, Table, Text, at_least, distinct, error_at, required, value,
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct WindowKeys {
    /// What to work out for each field. Default: `["count", "min", "max", "mean"]`.
    aggregates: Setting<Vec<Spanned<Aggregate>>>,
    /// The fields to take. A reading with none of them is not this window's concern. Default: every number and boolean.
    fields: Setting<Vec<Spanned<String>>>,
    /// How long after firing a window still takes readings. Default: `"0s"`.
    allowed_lateness: Setting<Text<Span>>,
    /// Also send open windows that have changed, at this interval.
    early: Setting<Text<Span>>,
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
    let (keys, beside) = (table.take::<WindowKeys>()?, &table.kind.clone());
    let shape = match beside.get_ref().as_str() {
        "tumbling" => table.take_last::<GridKeys>()?.shape(beside, None)?,
        "sliding" => {
            let (SlidingKeys { every }, grid) = (table.take()?, table.take_last::<GridKeys>()?);
            grid.shape(beside, Some(required(&every, beside, "every = \"10s\"")?))?
        }
        "session" => {
            let SessionKeys { gap } = table.take_last()?;
            required(&gap, beside, "gap = \"30s\"")?;
            Shape::Session { gap: at_least(&gap, Span::MILLI)?.unwrap_or_default() }
        }
        _ => return table.unknown_type(["tumbling", "sliding", "session"]),
    };
    named.extend(keys.fields.iter().flat_map(Spanned::get_ref).cloned());
    let usual = || vec![Aggregate::Count, Aggregate::Min, Aggregate::Max, Aggregate::Mean];
    Ok(WindowSpec {
        shape,
        allowed_lateness: value(&keys.allowed_lateness).unwrap_or(Span::ZERO),
        early: at_least(&keys.early, Span(100))?,
        fields: distinct(&keys.fields)?,
        aggregates: distinct(&keys.aggregates)?.unwrap_or_else(usual),
    })
}

/// The field and the aggregate in a name such as `temp.mean`. Either may have dots of its own.
fn as_figure<'a>(name: &'a str, window: &WindowSpec) -> Option<&'a str> {
    window.aggregates.iter().find_map(|aggregate| name.strip_suffix(&aggregate.name())?.strip_suffix('.'))
}

fn has_field(window: &WindowSpec, name: &str) -> bool {
    window.fields.as_ref().is_none_or(|fields| fields.iter().any(|field| field == name))
}

/// A function that takes a window's records names its figures.
pub(super) fn check_figure_names(named: &[Spanned<String>], above: &RuleSpec, window: &WindowSpec) -> Result<()> {
    let is_known = |name: &str| {
        ["key", "device"].contains(&name) || as_figure(name, window).is_some_and(|field| has_field(window, field))
    };
    let Some(unknown) = named.iter().find(|name| !is_known(name.get_ref())) else { return Ok(()) };
    let fields = window.fields.as_ref().map_or("FIELD".into(), |fields| fields.join("|"));
    let figures: Vec<String> =
        window.aggregates.iter().map(|aggregate| format!("{fields}.{}", aggregate.name())).collect();
    error_at(
        unknown,
        format!(
            "the records of `{}` have no `{}`; they have `{}`",
            above.name,
            unknown.get_ref(),
            figures.join("`, `")
        ),
    )
}

/// A window over a window names the fields of the readings.
pub(super) fn check_reading_names(
    named: &[Spanned<String>],
    own: &WindowSpec,
    above: &RuleSpec,
    other: &WindowSpec,
) -> Result<()> {
    for name in named {
        if let Some(field) =
            as_figure(name.get_ref(), other).filter(|_| other.fields.is_none() || !has_field(other, name.get_ref()))
        {
            let advice = "For a window over the first figures of each, put a script between the two";
            return error_at(
                name,
                format!("a window over `{}` sums up the same readings, so name `{field}`. {advice}", above.name),
            );
        }
        if own.fields.iter().flatten().any(|field| field == name.get_ref()) && !has_field(other, name.get_ref()) {
            return error_at(name, format!("this is not among the `fields` of `{}`", above.name));
        }
    }
    Ok(())
}

impl GridKeys {
    fn shape(&self, beside: &Spanned<String>, every: Option<&Spanned<Text<Length>>>) -> Result<Shape> {
        let size = required(&self.size, beside, "size = \"60s\"")?;
        let every = every.unwrap_or(size);
        let (units, step, is_long) = match (size.get_ref().0, every.get_ref().0) {
            (Length::Fixed(size), Length::Fixed(every)) => (size.0, every.0, size >= Span::DAY),
            (Length::Months(size), Length::Months(every)) => (size, every, true),
            _ => {
                return error_at(
                    every,
                    "months differ in length, so `size` and `every` are both in months or neither is",
                );
            }
        };
        if step > units {
            return error_at(every, "this is longer than `size`, so the readings between two windows would be lost");
        }
        if units / step > limits::OVERLAP {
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
