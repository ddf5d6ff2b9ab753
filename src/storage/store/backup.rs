//! Reads a consistent copy of the store, a piece at a time, while the store goes on.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::Store;
use crate::storage::parts::PartFile;
use crate::storage::redb::backup::{BackupPiece, FILE_PIECE};
use crate::storage::schema::Checkpoint;
use crate::storage::{Key, Result};

/// How far a backup has come.
pub struct Backup {
    /// The key of the next row. Absent once all rows have been read.
    next_row: Option<Key>,
    /// The files are open, so they stay readable if the store deletes them.
    files: VecDeque<PartFile>,
    offset: u64,
    checkpoint: Checkpoint,
    /// Tells the store that the backup is under way.
    token: Arc<()>,
}

impl Store {
    /// Begins a backup of the last checkpoint, which must have been the last commit. There can be one backup at a time.
    pub fn begin_backup(&mut self) -> Result<Backup> {
        if self.backup.strong_count() > 0 {
            return Err(io::Error::other("another backup is under way").into());
        }
        let token = Arc::new(());
        self.backup = Arc::downgrade(&token);
        self.rows.keep_snapshot(true)?;
        let mut files = VecDeque::new();
        for parts in [&self.records.parts, &self.history.parts] {
            for part in &parts.list {
                files.extend(parts.file(part)?);
            }
        }
        // The copy must fit no log, so that a restore is recognised.
        let salt = self.salts.next();
        let checkpoint = Checkpoint { salt, previous_salt: salt, is_last: true, ..self.checkpoint };
        Ok(Backup { next_row: Some(Key::default()), files, offset: 0, checkpoint, token })
    }

    pub fn next_backup_piece(&mut self, backup: &mut Backup) -> Result<BackupPiece> {
        if !self.backup.ptr_eq(&Arc::downgrade(&backup.token)) {
            return Err(io::Error::other("the disk has had trouble since the backup began").into());
        }
        if let Some(from) = &backup.next_row {
            let rows = self.rows.snapshot_rows(from)?;
            backup.next_row = rows.last().map(|(key, _)| key.successor());
            return Ok(BackupPiece::Rows(rows));
        }
        let Some(part) = backup.files.front() else { return Ok(BackupPiece::End(backup.checkpoint)) };
        let bytes = part.file.read_up_to(backup.offset, FILE_PIECE)?;
        let is_last = (bytes.len() as u64) < FILE_PIECE;
        let piece = BackupPiece::File { name: part.name.clone(), offset: backup.offset, bytes: bytes.into() };
        backup.offset = if is_last { 0 } else { backup.offset + FILE_PIECE };
        backup.files.pop_front_if(|_| is_last);
        Ok(piece)
    }
}
