//! The layout of the redb file, and what its errors mean.

use std::io::{self, ErrorKind};

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError, WriteTransaction};

use crate::storage::schema::{Checkpoint, FORMAT};
use crate::storage::{Incompatibility, Result, StateError};

pub(super) const META: TableDefinition<&[u8], u64> = TableDefinition::new("meta");
pub(super) const FORMAT_KEY: &[u8] = b"format";
pub(super) const SALT_KEY: &[u8] = b"salt";
const CHECKPOINT_KEYS: [&[u8]; 5] = [SALT_KEY, b"previous_salt", b"commit", b"readings", b"is_last"];
pub(super) const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("rows");
/// Only in a backup: the other files, in pieces. A key is a text and a number: the file's name, and the piece's offset.
pub(super) const FILES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("files");
/// Only in format 1: the changes of each commit, in pieces. The key is the commit's number, then the piece's.
pub(super) const OLD_LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// Only in format 1, and until its migration ends: records by their sequence number.
pub(super) const OLD_OUTBOX: TableDefinition<u64, &[u8]> = TableDefinition::new("outbox");

pub(super) type RowsView = ReadOnlyTable<&'static [u8], &'static [u8]>;

/// The rows as of the last transaction.
pub(super) fn view(database: &Database) -> Result<RowsView> {
    Ok(database.begin_read()?.open_table(ROWS)?)
}

/// A table that the file need not have.
pub(super) fn optional<K: redb::Key, V: redb::Value>(
    database: &Database,
    table: TableDefinition<K, V>,
) -> Result<Option<ReadOnlyTable<K, V>>> {
    match database.begin_read()?.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Starts a transaction that is committed in two phases. redb would take damage to any other for a commit that never
/// ended, and go back to the one before in silence.
pub(super) fn begin(database: &Database) -> Result<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// Marks the file as being of the present format, and as holding this checkpoint.
pub(super) fn write_checkpoint(transaction: &WriteTransaction, checkpoint: Checkpoint) -> Result<()> {
    let Checkpoint { salt, previous_salt, commit, readings, is_last } = checkpoint;
    let mut meta = transaction.open_table(META)?;
    meta.insert(FORMAT_KEY, FORMAT)?;
    for (key, number) in CHECKPOINT_KEYS.into_iter().zip([salt, previous_salt, commit, readings, is_last.into()]) {
        meta.insert(key, number)?;
    }
    transaction.open_table(ROWS)?;
    Ok(())
}

pub(super) fn read_checkpoint(database: &Database) -> Result<Checkpoint> {
    let meta = database.begin_read()?.open_table(META)?;
    let mut numbers = [0; CHECKPOINT_KEYS.len()];
    for (number, key) in numbers.iter_mut().zip(CHECKPOINT_KEYS) {
        *number = meta.get(key)?.map_or(0, |stored| stored.value());
    }
    let [salt, previous_salt, commit, readings, is_last] = numbers;
    Ok(Checkpoint { salt, previous_salt, commit, readings, is_last: is_last != 0 })
}

/// The version of the file's format, if this program can open or migrate it.
pub(super) fn read_format(database: &Database) -> Result<u64> {
    let format = match database.begin_read()?.open_table(META) {
        Ok(meta) => meta.get(FORMAT_KEY)?.map(|format| format.value()),
        Err(TableError::Storage(error)) => return Err(error.into()),
        Err(_) => None,
    };
    match format {
        Some(known @ 1..=FORMAT) => Ok(known),
        Some(newer) if newer > FORMAT => Err(Incompatibility::Newer(newer).into()),
        _ => Err(Incompatibility::Foreign.into()),
    }
}

impl From<redb::Error> for StateError {
    fn from(error: redb::Error) -> StateError {
        match error {
            redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch => StateError::InUse,
            redb::Error::Corrupted(_) => StateError::Corrupt(error.to_string()),
            redb::Error::Io(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
                StateError::Corrupt(error.to_string())
            }
            redb::Error::Io(error) => StateError::Io(error),
            redb::Error::Backend(_) | redb::Error::PreviousIo | redb::Error::DatabaseClosed => {
                StateError::Io(io::Error::other(error.to_string()))
            }
            // No tidegate has written the files of an older redb.
            redb::Error::UpgradeRequired(_) => Incompatibility::Foreign.into(),
            _ => StateError::Bug(error.to_string()),
        }
    }
}

macro_rules! through_redb_error {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for StateError {
            fn from(error: redb::$error) -> StateError {
                redb::Error::from(error).into()
            }
        }
    )*};
}
through_redb_error!(CommitError, CompactionError, DatabaseError, StorageError, TableError, TransactionError);
