//! The part of the migration from format 1 that rewrites the engine's rows.

use super::runtime::address::Owner;
use super::schema::{RowKind, RowPart, RuleId, StoredKind, StoredPlan};
use crate::aggregate::{Aggregate, Segment, format1};
use crate::model::time::EventTime;
use crate::storage::{Key, Result, Rows, Space};

/// The approximate size of a stored segment or series. Passing over a key is charged a tenth of this.
const ROW_BYTES: usize = 160;

/// The windows that have segments.
fn ordered_rules(rows: &dyn Rows) -> Result<Vec<RuleId>> {
    let Some(plan) = rows.load::<StoredPlan>(&Key::new(Space::Catalog))? else { return Ok(Vec::new()) };
    let needs_order = |name: &String| Aggregate::try_from(name.clone()).is_ok_and(|aggregate| aggregate.needs_order());
    let ordered = plan.rules.iter().filter(
        |rule| matches!(&rule.spec.kind, StoredKind::Window(window) if window.aggregates.iter().any(needs_order)),
    );
    Ok(ordered.map(|rule| rule.id).collect())
}

/// Gives each series a row of its own, from the key `from` on, until about `max_bytes` are rewritten. Returns the key
/// at which to go on, unless all is done.
pub(crate) fn migrate_series(rows: &mut dyn Rows, mut from: Key, max_bytes: usize) -> Result<Option<Key>> {
    let rules = ordered_rules(rows)?;
    if rules.is_empty() {
        return Ok(None);
    }
    let mut bytes = 0;
    while bytes < max_bytes {
        let Some(key) = rows.first_from(&Key::new(Space::Keyed), &from)? else { return Ok(None) };
        let (owner, rule) = Owner::of(&key)?;
        let instance = owner.instance(rule.unwrap_or(RuleId::DEVICE));
        let segments = instance.part(RowPart::State).byte(RowKind::Segments as u8);
        let is_ordered = rule.is_some_and(|rule| rules.contains(&rule));
        let first = if is_ordered { rows.first_from(&segments, &segments.clone().max(from))? } else { None };
        let Some(first) = first else {
            from = instance.end();
            bytes += ROW_BYTES / 10;
            continue;
        };
        let mut parts = first.after(&segments);
        let name = Key::default().id(parts.id()?).text(parts.text()?).text(parts.text()?);
        let prefix = segments.bytes(&name);
        let series_key = instance.part(RowPart::State).byte(RowKind::Series as u8).bytes(&name);
        bytes += ROW_BYTES * migrate_one(rows, &prefix, &series_key)?;
        from = prefix.end();
    }
    Ok(Some(from))
}

/// Migrates the segments under `prefix`, and returns how many rows it has written.
fn migrate_one(rows: &mut dyn Rows, prefix: &Key, series_key: &Key) -> Result<usize> {
    let mut segments = Vec::new();
    for key in (rows as &dyn Rows).keys_under(prefix) {
        let key = key?;
        segments.push((EventTime(key.after(prefix).number()?), rows.load::<Segment>(&key)?.unwrap_or_default()));
    }
    rows.delete(&prefix.clone().number(EventTime::MIN.0))?;
    rows.save(series_key, &format1::migrate(&mut segments))?;
    for (time, segment) in &segments {
        rows.save(&prefix.clone().number(time.0), segment)?;
    }
    Ok(segments.len() + 1)
}
