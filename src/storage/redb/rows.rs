//! The rows as the engine sees them. The changes since the last checkpoint hide the keyed table.

use std::ops::Range;

use redb::ReadableTable;

use super::RedbRows;
use crate::storage::{End, Key, Result, Rows, Visitor};

/// Stepping over fewer deleted rows than this costs less than recording their range as empty.
const MIN_DELETED_RUN: usize = 4;

impl RedbRows {
    /// Calls `visit` with the newest version of each row in the range, deleted or not, until it returns false.
    fn scan_layers(
        &self,
        range: Range<&[u8]>,
        from: End,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<bool>,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let mut memtable = self.changes.walk(range.clone(), from).peekable();
        let mut table = self.view()?.range(range)?;
        let mut stored = from.take(&mut table).transpose()?;
        loop {
            let changed = memtable.peek().copied();
            let checkpointed = stored.as_ref().map(|(key, value)| (key.value(), Some(value.value())));
            // Among equal keys `min_by` takes the first, which is the newest version.
            let nearest = [changed, checkpointed].into_iter().flatten().min_by(|a, b| from.order(a.0, b.0));
            let Some((key, value)) = nearest else { return Ok(()) };
            if !visit(key, value)? {
                return Ok(());
            }
            memtable.next_if(|(next_key, _)| *next_key == key);
            if checkpointed.is_some_and(|(stored_key, _)| stored_key == key) {
                stored = from.take(&mut table).transpose()?;
            }
        }
    }
}

impl Rows for RedbRows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(match self.changes.get(key) {
            Some(change) => change.as_deref().map(Vec::from),
            None => self.view()?.get(key)?.map(|value| value.value().to_vec()),
        })
    }

    fn put(&mut self, key: &[u8], value: Vec<u8>) {
        self.empty_ranges.get_mut().fill(key);
        self.changes.set(key.into(), Some(value.into()));
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        // Most timers and windows come and go without ever reaching the table, and leave nothing to hide there.
        if self.view()?.get(key)?.is_some() {
            self.changes.set(key.into(), None);
        } else {
            self.changes.forget(key);
        }
        Ok(())
    }

    fn scan(&self, range: Range<&[u8]>, from: End, visit: Visitor) -> Result<()> {
        let rest = self.empty_ranges.borrow().narrow(range, from);
        let mut leading_deleted = 0;
        let mut first_live = None;
        self.scan_layers(&rest.start..&rest.end, from, |key, value| {
            let Some(value) = value else {
                if first_live.is_none() {
                    leading_deleted += 1;
                }
                return Ok(true);
            };
            first_live.get_or_insert_with(|| Key::from(key));
            visit(key, value)
        })?;
        if leading_deleted >= MIN_DELETED_RUN {
            let empty = match (from, first_live) {
                (End::First, Some(first)) => rest.start..first,
                (End::Last, Some(last)) => last.successor()..rest.end,
                (_, None) => rest,
            };
            self.empty_ranges.borrow_mut().add(&empty.start..&empty.end);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::storage::{Disk, MemoryDisk};

    #[test]
    fn a_search_does_not_step_over_the_same_deleted_rows_again_and_still_finds_a_new_one_among_them() {
        let mut store = RedbRows::create(MemoryDisk::default().create("rows").unwrap(), Default::default()).unwrap();
        for key in 1..200 {
            store.put(&[key], Vec::new());
        }
        store.write(Default::default(), |_| Ok(())).unwrap();
        let all = &[0][..]..&[200][..];
        let key = |byte| Some(Key::default().byte(byte));
        let ends = |rows: &dyn Rows| (rows.first(all.clone()).unwrap(), rows.last(all.clone()).unwrap());
        for gone in 1..90 {
            store.delete(&[gone]).and(store.delete(&[200 - gone])).unwrap();
            assert_eq!(ends(&store), (key(gone + 1), key(199 - gone)));
            let empty_ranges = store.empty_ranges.borrow();
            assert!(
                usize::from(gone - empty_ranges.narrow(all.clone(), End::First).start[0].min(gone)) < MIN_DELETED_RUN
            );
            assert!(
                usize::from(empty_ranges.narrow(all.clone(), End::Last).end[0].saturating_sub(200 - gone))
                    < MIN_DELETED_RUN
            );
        }
        for key in [40, 160] {
            store.put(&[key], Vec::new());
        }
        assert_eq!(ends(&store), (key(40), key(160)));
    }
}
