//! Keyed rows in a redb file. No other module names redb.
//!
//! Writing each changed row into its B-tree page would cost a page of wear for every device. So changes stay in memory,
//! on top of the table, until a checkpoint writes them all in one transaction.

pub mod backup;
mod empty_ranges;
pub(super) mod format1;
mod guard;
mod memtable;
mod pages;
mod rows;
pub(super) mod salvage;
mod tables;

use std::cell::RefCell;
use std::ops::Range;

use empty_ranges::EmptyRanges;
use guard::Guarded;
use redb::{CompactionMode, Database, ReadableTable, Table, WriteTransaction};
use tables::{ROWS, RowsView};

use super::disk::{FileHandle, PAGE};
use super::schema::Checkpoint;
use super::{End, Result, Rows, StateError, Visitor};

pub(super) use memtable::Memtable;

pub const DATABASE_FILE: &str = "state.redb";
const CACHE_BYTES: usize = 4 << 20;

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Makes a database in an empty file.
fn create_database(file: FileHandle) -> Result<Database> {
    let backend = Guarded::new(file);
    backend.lift()?;
    Ok(builder().create_with_backend(backend)?)
}

/// A database that has passed its checks. Its file is unchanged so far, and stays so if this is dropped.
pub(super) struct Checked {
    database: Database,
    backend: Guarded,
    file: FileHandle,
    pub format: u64,
    pub checkpoint: Checkpoint,
}

impl Checked {
    /// Verifies every page, since redb may panic on a damaged one.
    pub fn open(file: FileHandle) -> Result<Checked> {
        if file.size()? == 0 {
            return Err(StateError::Corrupt("it is empty".into()));
        }
        let backend = Guarded::new(file.clone());
        let database = builder().set_check_integrity_on_open(true).create_with_backend(backend.clone())?;
        let format = tables::read_format(&database)?;
        Ok(Checked { format, checkpoint: tables::read_checkpoint(&database)?, database, backend, file })
    }

    pub fn into_rows(self) -> Result<RedbRows> {
        self.backend.lift()?;
        RedbRows::on(self.database, self.file)
    }
}

/// After an error the rows are in no defined state: drop them, and open the file again.
pub struct RedbRows {
    /// Absent only during a transaction, which can reuse more pages when there is no reader.
    view: Option<RowsView>,
    /// What a backup is reading.
    snapshot: Option<RowsView>,
    database: Database,
    file: FileHandle,
    changes: Memtable,
    /// Scans add to these ranges through a shared reference.
    empty_ranges: RefCell<EmptyRanges>,
}

impl RedbRows {
    fn on(database: Database, file: FileHandle) -> Result<RedbRows> {
        let view = Some(tables::view(&database)?);
        Ok(RedbRows {
            view,
            snapshot: None,
            database,
            file,
            changes: Memtable::default(),
            empty_ranges: RefCell::default(),
        })
    }

    /// Makes a database without rows in an empty file.
    pub(super) fn create(file: FileHandle, checkpoint: Checkpoint) -> Result<RedbRows> {
        let database = create_database(file.clone())?;
        let transaction = tables::begin(&database)?;
        tables::write_checkpoint(&transaction, checkpoint)?;
        transaction.commit()?;
        RedbRows::on(database, file)
    }

    pub(super) fn close(self) -> Result<()> {
        drop((self.view, self.snapshot));
        Ok(self.database.close()?)
    }

    fn view(&self) -> Result<&RowsView> {
        self.view.as_ref().ok_or_else(|| StateError::Io(std::io::Error::other("an earlier checkpoint failed")))
    }

    /// The memory that writing the changes would free.
    pub fn memory_bytes(&self) -> usize {
        self.changes.memory_bytes()
    }

    pub(super) fn file_bytes(&self) -> Result<u64> {
        Ok(self.file.size()?)
    }

    /// The most room that writing the changes should take, together with other rows of the given number and size. Each
    /// row may cost the copy of a page.
    pub(super) fn room_to_write(&self, rows: usize, bytes: usize) -> Result<u64> {
        let copies = ((self.changes.row_count() + rows) as u64 * PAGE).min(self.file_bytes()?);
        Ok(copies + (self.memory_bytes() + bytes) as u64)
    }

    fn transact(&mut self, change: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        self.view = None;
        let transaction = tables::begin(&self.database)?;
        change(&transaction)?;
        transaction.commit()?;
        self.view = Some(tables::view(&self.database)?);
        Ok(())
    }

    /// Writes the changes, and then whatever `flush` writes, in one transaction.
    pub fn write(&mut self, checkpoint: Checkpoint, flush: impl FnOnce(&mut dyn Rows) -> Result<()>) -> Result<()> {
        self.write_with(checkpoint, flush, |_| Ok(()))
    }

    fn write_with(
        &mut self,
        checkpoint: Checkpoint,
        flush: impl FnOnce(&mut dyn Rows) -> Result<()>,
        also: impl FnOnce(&WriteTransaction) -> Result<()>,
    ) -> Result<()> {
        let changes = std::mem::take(&mut self.changes);
        self.empty_ranges = RefCell::default();
        self.transact(|transaction| {
            tables::write_checkpoint(transaction, checkpoint)?;
            let mut rows = TableRows { table: transaction.open_table(ROWS)?, outcome: Ok(()) };
            for (key, change) in changes.into_changes() {
                match change {
                    Some(value) => rows.table.insert(&*key, &*value)?,
                    None => rows.table.remove(&*key)?,
                };
            }
            flush(&mut rows)?;
            rows.outcome?;
            also(transaction)
        })
    }

    /// Gives back to the file system what room it can. A backup that is under way fails.
    pub(super) fn compact(&mut self) -> Result<()> {
        self.view = None;
        self.snapshot = None;
        self.database.compact(CompactionMode::Maximum)?;
        self.view = Some(tables::view(&self.database)?);
        Ok(())
    }
}

/// The table itself, during a checkpoint. The cached rows go straight into it, and so need no memory on the way.
struct TableRows<'t> {
    table: Table<'t, &'static [u8], &'static [u8]>,
    /// The first failure of a `put`.
    outcome: Result<()>,
}

impl Rows for TableRows<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.table.get(key)?.map(|value| value.value().to_vec()))
    }

    fn put(&mut self, key: &[u8], value: Vec<u8>) {
        if self.outcome.is_ok() {
            self.outcome = self.table.insert(key, &value[..]).map(drop).map_err(Into::into);
        }
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        Ok(self.table.remove(key).map(drop)?)
    }

    fn scan(&self, range: Range<&[u8]>, from: End, visit: Visitor) -> Result<()> {
        let mut rows = self.table.range(range)?;
        while let Some((key, value)) = from.take(&mut rows).transpose()?
            && visit(key.value(), value.value())?
        {}
        Ok(())
    }
}
