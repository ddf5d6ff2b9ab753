//! Copies all that is legible in a damaged database to a new one.

use std::collections::BTreeMap;

use redb::{Database, ReadableTable, TableHandle};

use super::create_database;
use super::pages::{DamagedFile, Met, PageRef, Widths};
use super::tables::{self, FILES, FORMAT_KEY, META, OLD_LOG, OLD_OUTBOX, ROWS, SALT_KEY};
use crate::storage::disk::FileHandle;
use crate::storage::schema::{Checkpoint, LogHeader, LostKeys};
use crate::storage::{Key, Result, Space, StateError, codec};

const NUMBERED: Widths = Widths { key: Some(8), value: None };
const ABOVE_ALL_KEYS: &[u8] = &[u8::MAX];

/// The tables of one commit, as far as they are legible.
#[derive(Default)]
struct Tables {
    roots: BTreeMap<Vec<u8>, Option<PageRef>>,
    meta: BTreeMap<Vec<u8>, u64>,
}

impl Tables {
    fn read(damaged: &mut DamagedFile, root: Option<PageRef>) -> Result<Tables> {
        let mut tables = Tables::default();
        let Some(root) = root else { return Ok(tables) };
        damaged.walk::<StateError>(root, Widths::default(), &mut |met| {
            if let Met::Row(name, definition) = met {
                tables.roots.insert(name.into(), PageRef::of_table(definition));
            }
            Ok(())
        })?;
        let Some(&Some(meta)) = tables.roots.get(META.name().as_bytes()) else { return Ok(tables) };
        damaged.walk::<StateError>(meta, Widths { key: None, value: Some(8) }, &mut |met| {
            if let Met::Row(key, value) = met {
                tables.meta.extend(value.try_into().map(|number| (key.into(), u64::from_le_bytes(number))));
            }
            Ok(())
        })?;
        Ok(tables)
    }

    fn has(&self, table: impl TableHandle) -> bool {
        self.roots.contains_key(table.name().as_bytes())
    }

    /// Gives each legible row of a table to `insert`, and returns the ranges of keys in which rows are lost.
    fn copy(
        &self,
        damaged: &mut DamagedFile,
        table: impl TableHandle,
        widths: Widths,
        mut insert: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<Vec<(Key, Key)>> {
        let root = match self.roots.get(table.name().as_bytes()) {
            Some(Some(root)) => *root,
            Some(None) => return Ok(Vec::new()),
            None => return Ok(vec![(Key::default(), ABOVE_ALL_KEYS.into())]),
        };
        let mut lost = Vec::new();
        let mut previous = Key::default();
        let mut is_after_loss = false;
        damaged.walk(root, widths, &mut |met| {
            let Met::Row(key, value) = met else {
                is_after_loss = true;
                return Ok(());
            };
            if std::mem::take(&mut is_after_loss) {
                lost.push((previous.clone(), key.into()));
            }
            previous = key.into();
            insert(key, value)
        })?;
        lost.extend(is_after_loss.then(|| (previous, ABOVE_ALL_KEYS.into())));
        Ok(lost)
    }
}

/// Whether the file's other commit is the checkpoint with this salt. Then one flipped bit has made the older commit the
/// primary.
pub(in crate::storage) fn hides_checkpoint(file: FileHandle, salt: u64) -> Result<bool> {
    let mut damaged = DamagedFile::new(file);
    let [_, secondary] = damaged.commits()?;
    Ok(Tables::read(&mut damaged, secondary)?.meta.get(SALT_KEY) == Some(&salt))
}

/// Fills the empty file `new`, and returns in words what is lost. `header` is the log's, and stands in for what the
/// file has lost.
pub(in crate::storage) fn salvage(
    old: FileHandle,
    new: FileHandle,
    header: Option<&LogHeader>,
    fresh_salt: u64,
) -> Result<Vec<String>> {
    let mut damaged = DamagedFile::new(old.clone());
    let [primary, secondary] = damaged.commits()?;
    let mut found = Tables::read(&mut damaged, primary)?;
    // The older commit's pages may have been used again, and trying to repair those must not use up the budget.
    let other = Tables::read(&mut DamagedFile::new(old), secondary)?;
    let is_logged =
        |tables: &Tables| header.is_some_and(|header| tables.meta.get(SALT_KEY) == Some(&header.checkpoint.salt));
    let follows_log =
        header.is_some_and(|header| found.meta.get(&b"previous_salt"[..]) == Some(&header.checkpoint.salt));
    let mut losses = Vec::new();
    if !is_logged(&found) && !follows_log && is_logged(&other) {
        found = other;
    } else if found.roots.is_empty() && other.has(OLD_LOG) {
        losses.push("perhaps the last commit".to_owned());
        found = other;
    }

    let database = create_database(new)?;
    let transaction = tables::begin(&database)?;
    let mut lost_keys = {
        let mut rows = transaction.open_table(ROWS)?;
        found.copy(&mut damaged, ROWS, Widths::default(), |key, value| Ok(rows.insert(key, value).map(drop)?))?
    };
    if !lost_keys.is_empty() {
        // Without its list of tables, nothing tells whether the file was a backup.
        let all = "all of it, with the backlog and the history if it was a backup";
        losses.push(if found.roots.is_empty() { all } else { "a part of the state" }.into());
    }
    for (table, what) in [(OLD_LOG, "some of the last commits"), (OLD_OUTBOX, "some undelivered records")] {
        if !found.has(table) {
            continue;
        }
        let mut copy = transaction.open_table(table)?;
        let lost = found.copy(&mut damaged, table, NUMBERED, |key, value| {
            let Ok(number) = key.try_into().map(u64::from_le_bytes) else { return Ok(()) };
            Ok(copy.insert(number, value).map(drop)?)
        })?;
        if !lost.is_empty() {
            losses.push(what.into());
        }
        // A lost commit may have changed any row, so none can be trusted to fit the others.
        if !lost.is_empty() && table.name() == OLD_LOG.name() {
            lost_keys.push((Key::new(Space::Keyed), Key::new(Space::TimerIndex).end()));
        }
    }
    if found.has(FILES) {
        let mut files = transaction.open_table(FILES)?;
        let lost = found
            .copy(&mut damaged, FILES, Widths::default(), |key, value| Ok(files.insert(key, value).map(drop)?))?;
        // A file that has lost all its pieces would never be missed.
        if !lost.is_empty() {
            losses.push("a part of the backup's backlog or history".into());
        }
    }

    let is_headers_checkpoint = found.meta.is_empty() && !found.has(OLD_LOG) && !found.has(FILES) || is_logged(&found);
    let header = header.filter(|_| is_headers_checkpoint);
    tables::write_checkpoint(
        &transaction,
        header.map_or(Checkpoint { salt: fresh_salt, ..Checkpoint::default() }, |header| header.checkpoint),
    )?;
    {
        let mut meta = transaction.open_table(META)?;
        if found.has(OLD_LOG) {
            meta.insert(FORMAT_KEY, 1)?;
        }
        for (key, number) in &found.meta {
            meta.insert(&key[..], number)?;
        }
        let mut rows = transaction.open_table(ROWS)?;
        for (key, value) in header.iter().flat_map(|header| &header.vital_rows.0) {
            if let Some(value) = value
                && rows.get(&key[..])?.is_none()
            {
                rows.insert(&key[..], &value[..])?;
            }
        }
        let repair = Key::new(Space::Repair);
        // An earlier repair may not have ended.
        if let Some(earlier) = rows.get(&repair[..])? {
            lost_keys.extend(codec::decode::<LostKeys>(earlier.value())?.0);
        }
        if !lost_keys.is_empty() {
            rows.insert(&repair[..], &codec::encode(&LostKeys(lost_keys))?[..])?;
        }
    }
    transaction.commit()?;
    finish(database)?;
    Ok(losses)
}

/// A damaged file from a newer program is refused as a sound one is.
fn finish(database: Database) -> Result<()> {
    tables::read_format(&database)?;
    Ok(database.close()?)
}
