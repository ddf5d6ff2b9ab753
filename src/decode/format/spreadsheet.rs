//! Numbers as spreadsheets write them, with decimal commas and marks between the thousands.

use std::borrow::Cow;

use crate::model::value::parse_float;

/// Whether the digits come in threes between these marks, as in 1,234,567.
fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.trim_start_matches(['+', '-']).split(mark);
    let is_group = |group: &str, lengths: std::ops::RangeInclusive<usize>| {
        lengths.contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    whole.contains(mark)
        && groups.next().is_some_and(|first| is_group(first, 1..=3) && !first.starts_with('0'))
        && groups.all(|group| is_group(group, 3..=3))
}

/// A cell with its number, if it is one, as Rust reads it. The error says why that would be a guess.
pub(super) fn plain_number(cell: &str, decimal_comma: bool) -> Result<Cow<'_, str>, &'static str> {
    // Spreadsheets have a minus sign of their own, and spaces that don't break between thousands.
    if !cell.is_ascii() && cell.contains(['\u{2212}', '\u{a0}', '\u{202f}']) {
        let ordinary = cell.replace('\u{2212}', "-").replace(['\u{a0}', '\u{202f}'], "");
        let plain = plain_number(&ordinary, decimal_comma)?;
        return Ok(if parse_float(&plain).is_some() { plain.into_owned().into() } else { cell.into() });
    }
    let unsigned = cell.strip_suffix('-').or_else(|| cell.strip_prefix('(')?.strip_suffix(')'));
    if unsigned.is_some_and(|digits| {
        digits.starts_with(|own: char| own.is_ascii_digit()) && parse_float(&digits.replace([',', '.'], "")).is_some()
    }) {
        return Err("looks like a negative number in a form for accounts; save it with a minus sign in front");
    }
    if !decimal_comma && !cell.contains(',') {
        return Ok(cell.into());
    }
    let (point, mark) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let (whole, fraction) = cell.split_once(point).map_or((cell, None), |(whole, fraction)| (whole, Some(fraction)));
    let is_grouped = is_grouped(whole, mark);
    if is_grouped && fraction.is_none() && whole.matches(mark).count() == 1 && decimal_comma {
        return Err("could be thousands or a fraction; save the numbers without separators for thousands");
    }
    let plain = match is_grouped && (fraction.is_some() || whole.matches(mark).count() > 1) {
        true => cell.replace(mark, "").replace(point, "."),
        false if decimal_comma => cell.replace(',', "."),
        false if parse_float(&cell.replace(',', ".")).is_some() => {
            return Err("has a comma in its number; if that is a decimal comma, set decimal_comma = true");
        }
        false => return Ok(cell.into()),
    };
    Ok(if parse_float(&plain).is_some() { plain.into() } else { cell.into() })
}
