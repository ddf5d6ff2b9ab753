//! A backup is one redb file: the rows, and the sealed parts of the outbox and the history. Put in the place of
//! `state.redb`, it unpacks itself at the next start.

use std::io;

use redb::{Database, ReadableTable};

use super::tables::{self, FILES, META, ROWS};
use super::{RedbRows, create_database};
use crate::storage::disk::{Disk, FileHandle};
use crate::storage::schema::Checkpoint;
use crate::storage::{Key, Result};

/// With its key and redb's header, a piece of a file fills sixteen pages.
pub(in crate::storage) const FILE_PIECE: u64 = (64 << 10) - 512;
/// The rows of one page of a backup take about this much.
const PAGE_BYTES: usize = 256 << 10;
/// A backup is committed after each of this many bytes, which bounds the memory of a transaction.
const TRANSACTION_BYTES: usize = 64 << 20;
/// In `meta` once the files that were in the state directory have been moved out of the way.
const IS_UNPACKING: &[u8] = b"is_unpacking";

/// A part of a backup, on its way from the daemon to the file.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum BackupPiece {
    Rows(Vec<(Key, serde_bytes::ByteBuf)>),
    File {
        name: String,
        offset: u64,
        bytes: serde_bytes::ByteBuf,
    },
    /// The last piece.
    End(Checkpoint),
}

impl RedbRows {
    /// Keeps the table as it is now for [`snapshot_rows`](Self::snapshot_rows), or lets it go.
    pub(in crate::storage) fn keep_snapshot(&mut self, is_wanted: bool) -> Result<()> {
        self.snapshot = is_wanted.then(|| tables::view(&self.database)).transpose()?;
        Ok(())
    }

    /// A page of the snapshot's rows, from a key on.
    pub(in crate::storage) fn snapshot_rows(&self, from: &Key) -> Result<Vec<(Key, serde_bytes::ByteBuf)>> {
        let snapshot =
            self.snapshot.as_ref().ok_or_else(|| io::Error::other("the state was compacted since the backup began"))?;
        let mut rows = Vec::new();
        let mut bytes = 0;
        for row in snapshot.range(&from[..]..)? {
            let (key, value) = row?;
            bytes += key.value().len() + value.value().len();
            rows.push((key.value().into(), value.value().to_vec().into()));
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(rows)
    }

    /// If the file is a backup, writes out the files in it. `clear` first moves the present ones out of the way.
    pub(in crate::storage) fn unpack(&mut self, disk: &dyn Disk, clear: impl FnOnce() -> Result<()>) -> Result<()> {
        if tables::optional(&self.database, FILES)?.is_none() {
            return Ok(());
        }
        let meta = tables::optional(&self.database, META)?;
        let is_unpacking = meta.map(|meta| meta.get(IS_UNPACKING).map(|flag| flag.is_some())).transpose()?;
        if is_unpacking != Some(true) {
            clear()?;
            self.transact(|transaction| Ok(transaction.open_table(META)?.insert(IS_UNPACKING, 1).map(drop)?))?;
        }
        if let Some(files) = tables::optional(&self.database, FILES)? {
            let mut from = Key::default();
            while let Some((first, _)) = files.range(&from[..]..)?.next().transpose()? {
                let first = Key::from(first.value());
                let name = first.after(&Key::default()).text()?;
                let prefix = Key::default().text(name);
                let end = prefix.clone().number(i64::MAX);
                if is_part_name(name) {
                    disk.write_whole(name, |file| {
                        for piece in files.range(&prefix[..]..&end[..])? {
                            let (key, bytes) = piece?;
                            file.write_at(
                                Key::from(key.value()).after(&prefix).number()?.cast_unsigned(),
                                bytes.value(),
                            )?;
                        }
                        Result::Ok(())
                    })?;
                }
                from = end.successor();
            }
        }
        self.transact(|transaction| {
            transaction.delete_table(FILES)?;
            Ok(transaction.open_table(META)?.remove(IS_UNPACKING).map(drop)?)
        })?;
        self.compact()
    }
}

/// A backup may come from anywhere, and must not name a file outside the state directory.
fn is_part_name(name: &str) -> bool {
    let is_plain =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    name.split_once('/').is_some_and(|(folder, file)| is_plain(folder) && is_plain(file))
}

/// Writes a backup to an empty file, from pieces that `next` gives.
pub fn write_backup<E: From<crate::storage::StateError>>(
    file: FileHandle,
    mut next: impl FnMut() -> std::result::Result<BackupPiece, E>,
) -> std::result::Result<(), E> {
    let database = create_database(file)?;
    let mut is_whole = false;
    while !is_whole {
        let transaction = tables::begin(&database)?;
        let mut bytes = 0;
        while !is_whole && bytes < TRANSACTION_BYTES {
            let piece = next()?;
            is_whole = matches!(piece, BackupPiece::End(_));
            bytes += write_piece(&transaction, piece)?;
        }
        transaction.commit().map_err(Into::into)?;
    }
    Ok(finish(database)?)
}

fn finish(mut database: Database) -> Result<()> {
    // redb doubles a file as it grows.
    database.compact(redb::CompactionMode::Balanced)?;
    Ok(database.close()?)
}

/// Returns the size of the piece.
fn write_piece(transaction: &redb::WriteTransaction, piece: BackupPiece) -> Result<usize> {
    match piece {
        BackupPiece::Rows(rows) => {
            let mut table = transaction.open_table(ROWS)?;
            for (key, value) in &rows {
                table.insert(&key[..], &value[..])?;
            }
            Ok(rows.iter().map(|(key, value)| key.len() + value.len()).sum())
        }
        BackupPiece::File { name, offset, bytes } => {
            transaction
                .open_table(FILES)?
                .insert(&Key::default().text(&name).number(offset.cast_signed())[..], &bytes[..])?;
            Ok(bytes.len())
        }
        BackupPiece::End(checkpoint) => {
            transaction.open_table(FILES)?;
            tables::write_checkpoint(transaction, checkpoint).map(|()| 0)
        }
    }
}
