//! An operator's access to what is stored: the history, a backfill from it, and a backup.

use super::Gateway;
use super::durable::Durable;
use super::schema::StoredCorrection;
use crate::engine::Backfill;
use crate::engine::schema::MeterChange;
use crate::model::time::EventTime;
use crate::storage::history::{Reach, Scan, Selection};
use crate::storage::redb::backup::BackupPiece;
use crate::storage::{Backup, Key, Result, Rows, Scope, Space};

impl Gateway {
    /// Absent while the history is off, or the store is closed.
    pub fn history_reach(&self) -> Option<Reach> {
        let history = &self.durable.as_ref()?.store.history;
        history.is_on().then(|| history.reach())
    }

    /// The size of the database, the log and the outbox.
    pub fn state_bytes(&self) -> Result<u64> {
        self.opened()?.store.state_bytes()
    }

    /// Reads the history as it is now, with true times where the gateway's clock has since been set.
    pub fn scan_history(&self, mut selection: Selection) -> Result<Scan> {
        let store = &self.opened()?.store;
        let rows = store as &dyn Rows;
        for key in rows.keys_under(&Key::new(Space::Correction)) {
            let stored = rows.load(&key?)?;
            selection
                .corrections
                .extend(stored.map(|StoredCorrection(correction)| (correction.unsynced_period, correction.step)));
        }
        store.history.scan(selection)
    }

    pub(crate) fn meter_changes(&self) -> Result<Vec<MeterChange>> {
        Ok(self.opened()?.engine.meter_changes().to_vec())
    }

    /// See [`Engine::backfill`](crate::engine::Engine::backfill).
    pub fn backfill(&mut self, rule: &str, times: (EventTime, EventTime)) -> Result<Backfill> {
        self.change_between_commits(|gateway| {
            gateway.catch_up(gateway.now)?;
            let Durable { engine, store, .. } = gateway.opened_mut()?;
            engine.backfill(store, rule, times)
        })
    }

    /// Makes a checkpoint, and begins a backup of it.
    pub fn begin_backup(&mut self) -> Result<Backup> {
        self.change_between_commits(|gateway| {
            gateway.min_scope = Scope::Checkpoint;
            gateway.commit_and_ack(gateway.now)?;
            // That another backup is under way is no fault of the disk's.
            Ok(gateway.opened_mut()?.store.begin_backup())
        })?
    }

    pub fn next_backup_piece(&mut self, backup: &mut Backup) -> Result<BackupPiece> {
        self.opened_mut()?.store.next_backup_piece(backup)
    }
}
