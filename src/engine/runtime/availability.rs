//! When the gateway could hear its devices. Silence counts only then, and a source that stays down gives an event.

use serde_json::json;

use super::Runtime;
use crate::engine::catalog::Source;
use crate::engine::schema::{SourceAvailability, SourceId, SourceStatus};
use crate::model::time::{Mono, Span};
use crate::storage::{Key, Result, Space};

const OUTAGE: Span = Span::MINUTE;

impl SourceAvailability {
    fn status(&self, source: SourceId) -> SourceStatus {
        self.sources.get(usize::from(source.0)).copied().unwrap_or_default()
    }

    fn set_status(&mut self, source: SourceId, status: SourceStatus) {
        let at = usize::from(source.0);
        self.sources.resize(self.sources.len().max(at + 1), SourceStatus::default());
        self.sources[at] = status;
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn can_hear(&self, source: SourceId) -> bool {
        !self.paused && !self.status(source).down
    }

    /// From when the silence of a device counts.
    pub fn quiet_since(&self, source: SourceId, heard: Mono) -> Mono {
        self.since.max(self.status(source).since).map_or(heard, |since| since.max(heard))
    }

    /// When a device is forgotten, or an instance expires. A restart doesn't begin the whole wait anew, or a gateway
    /// that is restarted weekly would forget nothing; it leaves time for a backlog to arrive.
    pub fn lapses_at(&self, source: Option<SourceId>, heard: Mono, after: Span) -> Mono {
        (heard + after).max(self.quiet_since(source.unwrap_or(SourceId(0)), heard) + after.min(Span::HOUR))
    }
}

pub(crate) fn address(source: SourceId) -> Key {
    Key::new(Space::EngineMeta).id(source.0)
}

impl Runtime<'_> {
    pub fn set_paused(&mut self, paused: bool) {
        self.meta.availability.paused = paused;
        self.meta.availability.since = Some(self.now());
        self.meta.changed = true;
    }

    /// The gateway was down.
    pub fn restart_availability(&mut self, paused: bool) -> Result<()> {
        self.set_paused(paused);
        self.review_sources()
    }

    /// A source that is no longer configured is deaf for good, and no one needs to be told.
    pub fn review_sources(&mut self) -> Result<()> {
        for source in &self.catalog.sources {
            let mut status = self.meta.availability.status(source.id);
            let is_planned = self.catalog.planned.contains(&source.id);
            status.down |= !is_planned;
            status.wake = self.wake(|| address(source.id), status.wake, None)?;
            self.store_status(source, status, is_planned)?;
        }
        Ok(())
    }

    pub fn set_source(&mut self, source: &Source, up: bool) -> Result<()> {
        let mut status = self.meta.availability.status(source.id);
        if status.down != up {
            return Ok(());
        }
        (status.down, status.since) = (!up, Some(self.now()));
        if up && std::mem::take(&mut status.announced) {
            self.announce(&source.name, json!({ "state": "source_up" }));
        }
        self.store_status(source, status, true)
    }

    pub fn announce_outage(&mut self, source: &Source) -> Result<()> {
        self.announce(&source.name, json!({ "state": "source_down" }));
        self.store_status(
            source,
            SourceStatus { announced: true, wake: None, ..self.meta.availability.status(source.id) },
            true,
        )
    }

    fn store_status(&mut self, source: &Source, mut status: SourceStatus, is_watched: bool) -> Result<()> {
        let due = (is_watched && status.down && !status.announced).then(|| self.now() + OUTAGE);
        status.wake = self.wake(|| address(source.id), status.wake, due)?;
        self.meta.availability.set_status(source.id, status);
        self.meta.changed = true;
        Ok(())
    }
}
