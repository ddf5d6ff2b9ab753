//! The functions that only a query can call. They follow Flink's.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::tz::TimeZone;

use super::{DatePart, Node, Operator, Scope};
use crate::model::limits;
use crate::model::value::{Number, Operand, tidy};

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    /// Pairs of a condition and a value, and then the value for when none holds.
    Case,
    Coalesce,
    /// Whether the first argument equals one of the others.
    In,
    Greatest,
    Least,
    /// With the character that escapes `%` and `_`.
    Like(Option<char>),
    ToText,
    ToNumber,
    ToBoolean,
    Concat,
    ConcatWithSeparator,
    Upper,
    Lower,
    Trim {
        leading: bool,
        trailing: bool,
    },
    Substring,
    Right,
    Length,
    Replace,
    Position,
    SplitIndex,
    /// The remainder has the sign of the dividend.
    Mod,
    Round,
    Truncate,
    Sign,
    Tan,
    Asin,
    Acos,
    Atan,
    Extract(DatePart, TimeZone),
    /// The start of the minute, hour, day or longer part that holds a time.
    StartOf(DatePart, TimeZone),
}

fn text_of(operand: Operand<'_>) -> Option<Cow<'_, str>> {
    operand.text.map(Cow::Borrowed).or_else(|| Some(operand.number?.to_string().into()))
}

/// Rounds as the number is written, so that 1.005 is not taken for 1.00499.
fn to_decimals(x: f64, decimals: f64, round: fn(f64) -> f64) -> f64 {
    let scale = 10f64.powi(decimals.abs() as i32);
    match x * scale {
        _ if decimals == 0.0 => round(x),
        _ if decimals < 0.0 => round(x / scale) * scale,
        scaled if scaled.abs() < 1e14 => round(tidy(scaled)) / scale,
        _ => x,
    }
}

fn like(text: &str, pattern: &str, escape: Option<char>) -> bool {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    // Where to try again, with one more character for the last `%`.
    let mut retry = None;
    loop {
        let is_match = match pattern.next() {
            Some(next) if Some(next) == escape => pattern.next().is_some_and(|next| text.next() == Some(next)),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(next) => text.next() == Some(next),
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !is_match {
            let Some((earlier_text, earlier_pattern)) = &mut retry else { return false };
            if earlier_text.next().is_none() {
                return false;
            }
            (text, pattern) = (earlier_text.clone(), earlier_pattern.clone());
        }
    }
}

/// Positions count from 1, or back from -1.
fn substring(text: &str, position: f64, length: f64) -> Option<String> {
    let start = if position < 0.0 { text.chars().count() as f64 + position } else { (position - 1.0).max(0.0) };
    let length = if start < 0.0 { 0.0 } else { length };
    (length >= 0.0).then(|| text.chars().skip(start as usize).take(length as usize).collect())
}

impl Scalar {
    /// Absent if the value is unknown.
    pub(super) fn apply<'a>(&self, arguments: &'a [Node], scope: &dyn Scope<'a>) -> Option<Operand<'a>> {
        let mut values = arguments.iter().map(|node| node.evaluate(scope));
        let text = |index: usize| text_of(arguments.get(index)?.evaluate(scope));
        let float = |index: usize| arguments.get(index)?.evaluate(scope).float();
        let float_or = |index: usize, default: f64| if index < arguments.len() { float(index) } else { Some(default) };
        let number = |float: f64| Some(Operand::from_float(Some(float)));
        let truth = |truth: bool| Some(Operand::from_truth(Some(truth)));
        let new_text = |text: Cow<'a, str>| {
            let text = match text {
                Cow::Borrowed(text) => text,
                Cow::Owned(text) if text.len() <= limits::QUERY_TEXT_BYTES => scope.keep(text)?,
                Cow::Owned(_) => return None,
            };
            Some(Operand { number: None, text: Some(text) })
        };
        match self {
            Scalar::Case => {
                let (branches, otherwise) = arguments.as_chunks();
                let chosen = branches.iter().find(|[condition, _]| condition.holds(scope)).map(|[_, value]| value);
                Some(chosen.or(otherwise.first())?.evaluate(scope))
            }
            Scalar::Coalesce => values.find(|value| value.is_known()),
            Scalar::In => {
                let wanted = values.next()?;
                let add = |found, value| Operator::Or.apply(found, Operator::Equal.apply(wanted, value));
                Some(values.fold(truth(false)?, add))
            }
            Scalar::Greatest | Scalar::Least => {
                let better = if *self == Scalar::Greatest { Ordering::Greater } else { Ordering::Less };
                let first = values.next()?;
                values.try_fold(first, |best, value| Some(if value.compare(best)? == better { value } else { best }))
            }
            Scalar::Like(escape) => truth(like(&text(0)?, &text(1)?, *escape)),
            Scalar::ToText => new_text(text(0)?),
            Scalar::ToNumber => values.next().map(|value| Operand::from_number(as_number(value))),
            Scalar::ToBoolean => truth(as_number(values.next()?)? != Number::ZERO),
            Scalar::Concat => new_text(values.map(text_of).collect::<Option<String>>()?.into()),
            Scalar::ConcatWithSeparator => {
                new_text(Vec::from_iter(values.skip(1).filter_map(text_of)).join(&text(0)?).into())
            }
            Scalar::Upper => new_text(text(0)?.to_uppercase().into()),
            Scalar::Lower => new_text(text(0)?.to_lowercase().into()),
            Scalar::Trim { leading, trailing } => {
                let (whole, characters) = (text(0)?, if arguments.len() > 1 { text(1)? } else { " ".into() });
                let is_trimmed = |character: char| characters.contains(character);
                let rest = if *leading { whole.trim_start_matches(is_trimmed) } else { &whole };
                new_text(if *trailing { rest.trim_end_matches(is_trimmed) } else { rest }.to_owned().into())
            }
            Scalar::Substring => new_text(substring(&text(0)?, float(1)?, float_or(2, f64::MAX)?)?.into()),
            Scalar::Right => {
                let whole = text(0)?;
                new_text(whole.chars().skip(whole.chars().count().saturating_sub(float(1)? as usize)).collect())
            }
            Scalar::Length => number(text(0)?.chars().count() as f64),
            Scalar::Replace => {
                let (whole, old, new) = (text(0)?, text(1)?, text(2)?);
                let added = whole.matches(&*old).count().saturating_mul(new.len());
                new_text((added <= limits::QUERY_TEXT_BYTES).then(|| whole.replace(&*old, &new))?.into())
            }
            Scalar::Position => {
                let whole = text(1)?;
                number(whole.find(&*text(0)?).map_or(0, |index| whole[..index].chars().count() + 1) as f64)
            }
            Scalar::SplitIndex => {
                let index = float(2).filter(|index| *index >= 0.0)?;
                new_text(text(0)?.split(&*text(1)?).nth(index as usize)?.to_owned().into())
            }
            Scalar::Mod => number(float(0)? % float(1)?),
            Scalar::Round => number(to_decimals(float(0)?, float_or(1, 0.0)?.trunc(), f64::round)),
            Scalar::Truncate => match values.next()?.number? {
                large if large.is_large() && arguments.len() == 1 => Some(Operand::from_number(Some(large))),
                x => number(to_decimals(x.to_float(), float_or(1, 0.0)?.trunc(), f64::trunc)),
            },
            Scalar::Sign => number(float(0).map(|x| if x == 0.0 { 0.0 } else { x.signum() })?),
            Scalar::Tan => number(float(0)?.tan()),
            Scalar::Asin => number(float(0)?.asin()),
            Scalar::Acos => number(float(0)?.acos()),
            Scalar::Atan => number(float(0)?.atan()),
            Scalar::Extract(part, zone) => number(part.of(float(0)? as i64, zone)?.into()),
            Scalar::StartOf(part, zone) => number(part.start(float(0)? as i64, zone)? as f64),
        }
    }
}

fn as_number(value: Operand) -> Option<Number> {
    value.number.or_else(|| Operand::written(value.text).number)
}
