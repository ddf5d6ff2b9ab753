//! What a file of format 1 has beside its rows: its own log of changed rows, and the outbox.

use redb::ReadableTable;

use super::RedbRows;
use super::tables::{self, OLD_LOG, OLD_OUTBOX, ROWS};
use crate::storage::schema::{Checkpoint, LogEntry};
use crate::storage::{Result, Rows, codec};

/// An entry of the log was cut into pieces of this size, and a shorter last one.
const LOG_PIECE: usize = 4064;
/// The low bits of a key in the log number the pieces of one commit.
const PIECE_BITS: u32 = 20;
/// The rows that one transaction moves on a disk that is nearly full. Their copies of pages fit into the reserve.
const CRAMPED_STEP: usize = 64;

fn decode_entry(entry: &[u8]) -> Option<LogEntry<'static>> {
    codec::decode(&lz4_flex::block::decompress_size_prepended(entry).ok()?).ok()
}

impl RedbRows {
    /// Moves the logged changes into the rows, and returns the number of the last commit. The log stays, and applying
    /// it again does no harm, so the file is still one of format 1.
    pub(in crate::storage) fn apply_old_log(&mut self, is_cramped: bool) -> Result<u64> {
        let mut last_commit = 0;
        let mut entry = Vec::new();
        if let Some(log) = tables::optional(&self.database, OLD_LOG)? {
            for piece in log.range(..)? {
                let (key, bytes) = piece?;
                if key.value() >> PIECE_BITS != last_commit {
                    entry.clear();
                }
                last_commit = key.value() >> PIECE_BITS;
                entry.extend_from_slice(bytes.value());
                // An entry fails to decode only if a salvage has reported the loss of some of its pieces.
                let is_whole = bytes.value().len() < LOG_PIECE;
                let changes = is_whole.then(|| decode_entry(&entry)).flatten();
                for (key, value) in changes.into_iter().flat_map(|LogEntry(changes)| changes) {
                    match value {
                        Some(value) => self.put(&key, value.to_vec()),
                        None => self.delete(&key)?,
                    }
                }
            }
        }
        let mut changes = std::mem::take(&mut self.changes).into_changes().peekable();
        while changes.peek().is_some() {
            self.transact(|transaction| {
                let mut rows = transaction.open_table(ROWS)?;
                for (key, change) in changes.by_ref().take(if is_cramped { CRAMPED_STEP } else { usize::MAX }) {
                    match change {
                        Some(value) => rows.insert(&*key, &*value)?,
                        None => rows.remove(&*key)?,
                    };
                }
                Ok(())
            })?;
        }
        Ok(last_commit)
    }

    /// Deletes the old log, and makes the file one of the present format, which older programs refuse.
    pub(in crate::storage) fn leave_format_1(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.transact(|transaction| {
            transaction.delete_table(OLD_LOG)?;
            transaction.open_table(OLD_OUTBOX)?;
            tables::write_checkpoint(transaction, checkpoint)
        })
    }

    /// Whether the migration from format 1 has yet to end.
    pub(in crate::storage) fn has_old_outbox(&self) -> Result<bool> {
        Ok(tables::optional(&self.database, OLD_OUTBOX)?.is_some())
    }

    /// The first records of the old outbox, of about `max_bytes` together.
    pub(in crate::storage) fn old_records(&self, max_bytes: usize) -> Result<Vec<(u64, Vec<u8>)>> {
        let mut records = Vec::new();
        let Some(outbox) = tables::optional(&self.database, OLD_OUTBOX)? else { return Ok(records) };
        let mut bytes = 0;
        for record in outbox.range(..)? {
            let (sequence, record) = record?;
            records.push((sequence.value(), record.value().to_vec()));
            bytes += record.value().len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(records)
    }

    /// Like [`write`](Self::write), and deletes the old records below `moved`. Without that, the old outbox goes
    /// altogether.
    pub(in crate::storage) fn write_without_old_records(
        &mut self,
        checkpoint: Checkpoint,
        moved: Option<u64>,
    ) -> Result<()> {
        self.write_with(
            checkpoint,
            |_| Ok(()),
            |transaction| {
                match moved {
                    Some(end) => transaction.open_table(OLD_OUTBOX)?.retain_in(..end, |_, _| false)?,
                    None => _ = transaction.delete_table(OLD_OUTBOX)?,
                }
                Ok(())
            },
        )
    }
}
