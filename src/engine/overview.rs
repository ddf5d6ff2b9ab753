//! Lists the raised alarms and the groups, for the status page.

use serde::Serialize;
use serde_json::Value;

use super::runtime::address::Owner;
use super::schema::{EntryKind, EntryRow, OFFLINE, RowPart};
use super::{Engine, Page};
use crate::function::{ALARM, Slot};
use crate::storage::{End, Key, Peek, Result, Rows, Space, TEXT_END};

/// How many rows one page scans.
const PAGE: usize = 2048;

/// A rule at a device or a group.
#[derive(Serialize)]
pub struct Place {
    pub rule: String,
    pub source: Option<String>,
    pub key: String,
    /// What an alarm is about. That of a `silence` is `true`.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub alarm: Value,
}

/// One page of the keys below `prefix` that end in one of the `endings`.
fn keys_ending(rows: &dyn Rows, prefix: &Key, from: Option<Key>, endings: &[Key]) -> Result<Page<Key>> {
    let mut page = Page { items: Vec::new(), next: None };
    let mut seen = 0;
    rows.scan(from.as_ref().unwrap_or(prefix)..&prefix.end(), End::First, &mut |key, _| {
        seen += 1;
        if seen > PAGE {
            page.next = Some(key.into());
        } else if endings.iter().any(|ending| key.ends_with(ending)) {
            page.items.push(key.into());
        }
        Ok(page.next.is_none())
    })?;
    Ok(page)
}

impl Engine {
    pub fn raised_alarms(&self, rows: &dyn Rows, from: Option<Key>) -> Result<Page<Place>> {
        let catalog = &self.state.catalog;
        let mut items = Vec::new();
        if !catalog.rules.iter().any(|rule| rule.spec.kind.raises_alarms()) {
            return Ok(Page { items, next: None });
        }
        let endings = [ALARM, OFFLINE].map(|(Slot::Value(name) | Slot::Entry(name, _))| {
            Key::of([&[RowPart::State as u8, EntryKind::Value as u8], name.as_bytes(), &[TEXT_END]])
        });
        let page = keys_ending(rows, &Key::new(Space::Keyed), from, &endings)?;
        for key in &page.items {
            let (owner, Some(rule)) = Owner::of(key)? else { continue };
            let Some(rule) = catalog.rule(rule).ok().filter(|rule| rule.spec.kind.raises_alarms()) else { continue };
            let source = owner.source.map(|id| catalog.source(id)).transpose()?.map(|source| source.name.clone());
            let alarm = Peek { cache: &self.state.cache, rows }.read(key, |row: &EntryRow| row.0.value.clone())?;
            items.extend(alarm.map(|alarm| Place {
                rule: rule.spec.name.clone(),
                source,
                key: owner.name.into(),
                alarm,
            }));
        }
        Ok(Page { items, next: page.next })
    }

    /// The groups of the rules that take readings, apart from queries.
    pub fn groups(&self, rows: &dyn Rows, from: Option<Key>) -> Result<Page<Place>> {
        let ending = Key::default().byte(RowPart::Group as u8);
        let page = keys_ending(rows, &Key::new(Space::Keyed).id(0), from, &[ending])?;
        let mut items = Vec::new();
        for key in &page.items {
            let (owner, Some(id)) = Owner::of(key)? else { continue };
            let Ok(rule) = self.state.catalog.rule(id) else { continue };
            let takes_readings = !rule.retired && rule.spec.from.is_none() && rule.spec.kind.stage().is_none();
            if takes_readings && *key == owner.instance(id).part(RowPart::Group) {
                items.push(Place {
                    rule: rule.spec.name.clone(),
                    source: None,
                    key: owner.name.into(),
                    alarm: Value::Null,
                });
            }
        }
        Ok(Page { items, next: page.next })
    }
}
