//! A function's state: one row for each value, item of a list and entry of a map.
//!
//! A row with a time to live has its own entry in the wake index, so it is deleted without being looked for.

use serde_json::Value;

use super::context::Context;
use crate::engine::schema::{Entry, EntryKind, EntryRow, StateUsage};
use crate::function::{Collection, Slot};
use crate::storage::{Key, KeyReader, Result, Row};

impl StateUsage {
    pub fn is_empty(&self) -> bool {
        self.entries == 0
    }
}

impl Row for EntryRow {
    fn heap_bytes(&self) -> usize {
        memory_of(&self.0.value)
    }
}

fn memory_of(value: &Value) -> usize {
    /// A node of the map has room for eleven names and values.
    const MAP_NODE: usize = 640;
    match value {
        Value::String(text) => text.capacity() + 16,
        Value::Array(items) => items.capacity() * size_of::<Value>() + items.iter().map(memory_of).sum::<usize>(),
        Value::Object(fields) => {
            let contents = fields.iter().map(|(name, field)| name.len() + 16 + memory_of(field));
            fields.len().div_ceil(6) * MAP_NODE + contents.sum::<usize>()
        }
        _ => 0,
    }
}

/// The kind and name of a row, and its key if it is in a map.
pub(in crate::engine) fn name_of(mut parts: KeyReader<'_>) -> Result<(&'static str, &str, Option<String>)> {
    let (kind, name) = (parts.byte()?, parts.text()?);
    Ok(match kind {
        _ if kind == EntryKind::Value as u8 => ("value", name, None),
        _ if kind == EntryKind::List as u8 => ("list", name, None),
        _ => ("map", name, Some(String::from_utf8_lossy(&parts.rest()).into_owned())),
    })
}

impl Context<'_, '_> {
    pub fn usage(&self) -> StateUsage {
        self.instance.usage
    }

    pub fn slot_key(&self, slot: Slot) -> Key {
        match slot {
            Slot::Value(name) => self.prefix().byte(EntryKind::Value as u8).text(name),
            Slot::Entry(map, key) => self.collection_key(Collection::Map(map)).bytes(key.as_bytes()),
        }
    }

    /// What the keys of its rows start with.
    pub fn collection_key(&self, collection: Collection) -> Key {
        match collection {
            Collection::List(name) => self.prefix().byte(EntryKind::List as u8).text(name),
            Collection::Map(name) => self.prefix().byte(EntryKind::Map as u8).text(name),
        }
    }

    pub fn next_item_key(&mut self, list: &str) -> Key {
        self.instance.usage.appended += 1;
        self.collection_key(Collection::List(list)).number(self.instance.usage.appended)
    }

    /// Absent once it has expired, even if its deletion is still waiting for its turn.
    pub fn read_entry<T>(&mut self, key: &Key, look: impl FnOnce(&Entry) -> T) -> Result<Option<T>> {
        let now = self.runtime.now();
        let look = |EntryRow(entry, _): &EntryRow| entry.expires.is_none_or(|at| at > now).then(|| look(entry));
        Ok(self.runtime.state.read(key, look)?.flatten())
    }

    /// Returns what was there, so that writing it again undoes this.
    pub fn write_entry(&mut self, key: &Key, new: Option<Entry>) -> Result<Option<Entry>> {
        let mut row = self.runtime.state.lease_or(key, EntryRow::default)?;
        let old = (!row.is_new()).then(|| std::mem::take(&mut row.0));
        let wake = self.runtime.wake(|| key.clone(), row.1, new.as_ref().and_then(|new| new.expires))?;
        let size = |entry: &Option<Entry>| entry.as_ref().map_or((0, 0), |entry| (1, u64::from(entry.bytes)));
        let (gone, added) = (size(&old), size(&new));
        if gone != added {
            let StateUsage { entries, bytes, .. } = &mut self.instance.usage;
            (*entries, *bytes) =
                ((*entries + added.0).saturating_sub(gone.0), (*bytes + added.1).saturating_sub(gone.1));
        }
        match new {
            Some(new) => {
                *row = EntryRow(new, wake);
                self.runtime.state.release(row)?;
            }
            None => _ = self.runtime.state.remove(row)?,
        }
        Ok(old)
    }

    /// The row's entry in the wake index came up.
    pub(in crate::engine) fn wake_entry(&mut self, key: &Key) -> Result<()> {
        let Some(mut row) = self.runtime.state.lease::<EntryRow>(key)? else { return Ok(()) };
        let later = row.0.expires.filter(|at| *at > self.runtime.now());
        row.1 = self.runtime.wake(|| key.clone(), None, later)?;
        self.runtime.state.release(row)?;
        if later.is_none() { self.write_entry(key, None).map(drop) } else { Ok(()) }
    }

    pub(in crate::engine) fn delete_entries(&mut self) -> Result<()> {
        let (all, mut from) = (self.prefix(), self.prefix());
        while let Some(key) = self.runtime.state.rows.first_from(&all, &from)? {
            self.write_entry(&key, None)?;
            from = key;
        }
        Ok(())
    }
}
