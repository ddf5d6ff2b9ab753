//! Numbers as spreadsheets write them, with decimal commas and thousands separators.

use std::borrow::Cow;

use crate::model::value::parse_float;

/// Whether `separator` splits the digits into groups of three, as in 1,234,567.
fn is_grouped(whole: &str, separator: char) -> bool {
    let mut groups = whole.trim_start_matches(['+', '-']).split(separator);
    let is_group = |group: &str, lengths: std::ops::RangeInclusive<usize>| {
        lengths.contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    whole.contains(separator)
        && groups.next().is_some_and(|first| is_group(first, 1..=3) && !first.starts_with('0'))
        && groups.all(|group| is_group(group, 3..=3))
}

/// Whether the cell is a negative number as accountants write it: `12-` or `(12)`.
fn is_accounting_negative(cell: &str) -> bool {
    let unsigned = cell.strip_suffix('-').or_else(|| cell.strip_prefix('(')?.strip_suffix(')'));
    let Some(digits) = unsigned else { return false };
    digits.starts_with(|first: char| first.is_ascii_digit()) && parse_float(&digits.replace([',', '.'], "")).is_some()
}

/// Rewrites a numeric cell in the form that Rust parses, and leaves any other cell as it is. The error says why the
/// number is ambiguous.
pub(in crate::decode) fn plain_number(cell: &str, decimal_comma: bool) -> Result<Cow<'_, str>, &'static str> {
    // Spreadsheets have a minus sign of their own, and put non-breaking spaces between thousands.
    if !cell.is_ascii() && cell.contains(['\u{2212}', '\u{a0}', '\u{202f}']) {
        let ordinary = cell.replace('\u{2212}', "-").replace(['\u{a0}', '\u{202f}'], "");
        let plain = plain_number(&ordinary, decimal_comma)?;
        return Ok(if parse_float(&plain).is_some() { plain.into_owned().into() } else { cell.into() });
    }
    if is_accounting_negative(cell) {
        return Err("looks like a negative number in a form for accounts; save it with a minus sign in front");
    }
    if !decimal_comma && !cell.contains(',') {
        return Ok(cell.into());
    }
    let (point, separator) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let (whole, has_fraction) = match cell.split_once(point) {
        Some((whole, _)) => (whole, true),
        None => (cell, false),
    };
    let is_grouped = is_grouped(whole, separator);
    // In 1,234 or 1.234, the one separator could also be a decimal point.
    let is_ambiguous = is_grouped && !has_fraction && whole.matches(separator).count() == 1;
    if is_ambiguous && decimal_comma {
        return Err("could be thousands or a fraction; save the numbers without separators for thousands");
    }
    let plain = if is_grouped && !is_ambiguous {
        cell.replace(separator, "").replace(point, ".")
    } else if decimal_comma {
        cell.replace(',', ".")
    } else if parse_float(&cell.replace(',', ".")).is_some() {
        return Err("has a comma in its number; if that is a decimal comma, set decimal_comma = true");
    } else {
        return Ok(cell.into());
    };
    Ok(if parse_float(&plain).is_some() { plain.into() } else { cell.into() })
}
