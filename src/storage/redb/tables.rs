//! The layout of the redb file, and what its errors mean.

use std::io::{self, ErrorKind};

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError, WriteTransaction};

use crate::storage::schema::FORMAT;
use crate::storage::{Incompatibility, Result, StateError};

const META: TableDefinition<&[u8], u64> = TableDefinition::new("meta");
const FORMAT_KEY: &[u8] = b"format";
pub(super) const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("rows");
/// The changes of each commit, in pieces. The key is the commit's number, then the piece's.
pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// Records by their sequence number.
pub(super) const OUTBOX: TableDefinition<u64, &[u8]> = TableDefinition::new("outbox");

/// The committed tables that are read between commits.
pub(super) struct View {
    pub rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
    pub outbox: ReadOnlyTable<u64, &'static [u8]>,
}

impl View {
    pub fn of(database: &Database) -> Result<View> {
        let transaction = database.begin_read()?;
        Ok(View { rows: transaction.open_table(ROWS)?, outbox: transaction.open_table(OUTBOX)? })
    }
}

/// Creates tidegate's tables in an empty database.
pub(super) fn initialise(database: &Database) -> Result<()> {
    let transaction = database.begin_write()?;
    write_format(&transaction)?;
    transaction.open_table(ROWS)?;
    transaction.open_table(LOG)?;
    transaction.open_table(OUTBOX)?;
    Ok(transaction.commit()?)
}

pub(super) fn write_format(transaction: &WriteTransaction) -> Result<()> {
    transaction.open_table(META)?.insert(FORMAT_KEY, FORMAT)?;
    Ok(())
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
