//! A function's state: one row for each value, item of a list and entry of a map.
//!
//! A row with a time to live has its own entry in the timer index, so it expires without a scan.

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
    /// The bytes of one B-tree node of a JSON object. A node has room for eleven names and values.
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

/// The kind and name of a row, and its map key if the row is an entry of a map.
pub(in crate::engine) fn name_of(mut parts: KeyReader<'_>) -> Result<(&'static str, &str, Option<String>)> {
    let kind = parts.byte()?;
    let name = parts.text()?;
    if kind == EntryKind::Value as u8 {
        return Ok(("value", name, None));
    }
    if kind == EntryKind::List as u8 {
        return Ok(("list", name, None));
    }
    Ok(("map", name, Some(String::from_utf8_lossy(&parts.rest()).into_owned())))
}

impl Context<'_, '_> {
    pub fn usage(&self) -> StateUsage {
        self.instance.usage
    }

    pub fn slot_key(&self, slot: Slot) -> Key {
        match slot {
            Slot::Value(name) => self.owner.entry(self.rule.id, EntryKind::Value, name, &[]),
            Slot::Entry(map, key) => self.owner.entry(self.rule.id, EntryKind::Map, map, key.as_bytes()),
        }
    }

    /// The prefix of the keys of a collection's rows.
    pub fn collection_key(&self, collection: Collection) -> Key {
        match collection {
            Collection::List(name) => self.owner.entry(self.rule.id, EntryKind::List, name, &[]),
            Collection::Map(name) => self.owner.entry(self.rule.id, EntryKind::Map, name, &[]),
        }
    }

    pub fn next_item_key(&mut self, list: &str) -> Key {
        self.instance.usage.appended += 1;
        self.collection_key(Collection::List(list)).number(self.instance.usage.appended)
    }

    /// Returns `None` for an expired entry, even if its row has yet to be deleted.
    pub fn read_entry<T>(&mut self, key: &Key, read: impl FnOnce(&Entry) -> T) -> Result<Option<T>> {
        let now = self.runtime.now();
        let read_unexpired = |EntryRow(entry, _): &EntryRow| {
            let has_expired = entry.expires.is_some_and(|expiry| expiry <= now);
            if has_expired { None } else { Some(read(entry)) }
        };
        Ok(self.runtime.state.read(key, read_unexpired)?.flatten())
    }

    /// Writes or deletes an entry. Returns the old entry, which the caller can write back to undo the change.
    pub fn write_entry(&mut self, key: &Key, new: Option<Entry>) -> Result<Option<Entry>> {
        let mut row = self.runtime.state.lease_or(key, EntryRow::default)?;
        let old = if row.is_new() { None } else { Some(std::mem::take(&mut row.0)) };
        let wake = self.runtime.schedule_wake(|| key.clone(), row.1, new.as_ref().and_then(|new| new.expires))?;
        let size = |entry: &Option<Entry>| entry.as_ref().map_or((0, 0), |entry| (1, u64::from(entry.bytes)));
        let (old_entries, old_bytes) = size(&old);
        let (new_entries, new_bytes) = size(&new);
        if old_entries != new_entries || old_bytes != new_bytes {
            let usage = &mut self.instance.usage;
            usage.entries = (usage.entries + new_entries).saturating_sub(old_entries);
            usage.bytes = (usage.bytes + new_bytes).saturating_sub(old_bytes);
        }
        match new {
            Some(new) => {
                *row = EntryRow(new, wake);
                self.runtime.state.release(row)?;
            }
            None => {
                self.runtime.state.remove(row)?;
            }
        }
        Ok(old)
    }

    /// Handles the row's entry in the timer index: deletes the row if it has expired, or else schedules it again.
    pub(in crate::engine) fn wake_entry(&mut self, key: &Key) -> Result<()> {
        let Some(mut row) = self.runtime.state.lease::<EntryRow>(key)? else { return Ok(()) };
        let later = row.0.expires.filter(|expiry| *expiry > self.runtime.now());
        row.1 = self.runtime.schedule_wake(|| key.clone(), None, later)?;
        self.runtime.state.release(row)?;
        if later.is_none() {
            self.write_entry(key, None)?;
        }
        Ok(())
    }

    pub(in crate::engine) fn delete_entries(&mut self) -> Result<()> {
        let prefix = self.prefix();
        let mut from = self.prefix();
        while let Some(key) = self.runtime.state.rows.first_from(&prefix, &from)? {
            self.write_entry(&key, None)?;
            from = key;
        }
        Ok(())
    }
}
