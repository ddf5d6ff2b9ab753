//! Tracks when the gateway could hear its devices. A device's silence counts only during those times, and a source that
//! stays down causes an event.

use serde_json::json;

use super::Runtime;
use crate::engine::catalog::Source;
use crate::engine::schema::{SourceAvailability, SourceId, SourceStatus, Waiting, Withheld};
use crate::model::time::{Mono, Span};
use crate::storage::{Key, Result, Space};

/// A source that is down for this long is announced.
const OUTAGE: Span = Span::MINUTE;
/// After an outage, a backlog has this long to arrive.
pub(in crate::engine) const BACKLOG_WAIT: Span = Span::HOUR;

impl SourceAvailability {
    fn status(&self, source: SourceId) -> SourceStatus {
        self.sources.get(usize::from(source.0)).copied().unwrap_or_default()
    }

    fn set_status(&mut self, source: SourceId, status: SourceStatus) {
        let index = usize::from(source.0);
        self.sources.resize(self.sources.len().max(index + 1), SourceStatus::default());
        self.sources[index] = status;
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub(in crate::engine) fn can_hear(&self, source: &Source) -> bool {
        let is_kept_waiting = self.is_outbox_full && source.waiting != Waiting::Nothing;
        !self.paused && !is_kept_waiting && !self.status(source.id).down
    }

    /// The start of a device's silence: the latest of when the device was heard, when the gateway started, paused or
    /// resumed, and when the source went up or down.
    pub fn quiet_since(&self, source: SourceId, heard: Mono) -> Mono {
        self.since.max(self.status(source).since).map_or(heard, |since| since.max(heard))
    }

    /// When the gateway last began or ceased to hear any source.
    pub fn last_change(&self) -> Option<Mono> {
        self.sources.iter().map(|status| status.since).fold(self.since, Option::max)
    }

    /// When a device is forgotten, or an instance expires. A restart doesn't begin the whole wait again, or a gateway
    /// that is restarted weekly would forget nothing. A restart does leave up to an hour for a backlog to arrive.
    pub fn lapses_at(&self, source: Option<SourceId>, heard: Mono, after: Span) -> Mono {
        let quiet_since = self.quiet_since(source.unwrap_or(SourceId(0)), heard);
        (heard + after).max(quiet_since + after.min(BACKLOG_WAIT))
    }
}

pub(crate) fn address(source: SourceId) -> Key {
    Key::new(Space::EngineMeta).id(source.0)
}

impl Runtime<'_> {
    /// Once the outbox has room again, an event says how many readings the rules have missed.
    pub fn set_outbox_full(&mut self, is_full: bool) {
        self.meta.availability.is_outbox_full = is_full;
        self.meta.availability.since = Some(self.now());
        self.meta.changed = true;
        if let Some(Withheld { readings, from, to }) = self.meta.withheld.take_if(|_| !is_full) {
            self.announce(
                "outbox",
                json!({ "state": "readings_withheld", "readings": readings, "from": from, "to": to }),
            );
        }
    }

    /// Whether a reading that comes now can't wait for room in the outbox, and so is only for the alarms and the
    /// history.
    pub(super) fn must_withhold(&self, source: &Source) -> bool {
        self.meta.availability.is_outbox_full && source.waiting != Waiting::Everything
    }

    pub(super) fn count_withheld(&mut self) {
        let now = self.meta.clock.wall();
        let withheld = self.meta.withheld.get_or_insert(Withheld { readings: 0, from: now, to: now });
        withheld.readings += 1;
        withheld.to = now;
    }

    /// Notes that the gateway was down, so that silence counts only from this start.
    pub fn restart_availability(&mut self, paused: bool) -> Result<()> {
        self.meta.availability.paused = paused;
        self.meta.availability.since = Some(self.now());
        self.review_sources()
    }

    /// Restarts the outage timer of each source. A source that the plan lacks is marked as down, without an event.
    pub fn review_sources(&mut self) -> Result<()> {
        for source in &self.catalog.sources {
            let mut status = self.meta.availability.status(source.id);
            let is_planned = source.is_planned;
            if !is_planned {
                status.down = true;
            }
            status.wake = self.schedule_wake(|| address(source.id), status.wake, None)?;
            self.store_status(source, status, is_planned)?;
        }
        Ok(())
    }

    pub fn set_source(&mut self, source: &Source, up: bool) -> Result<()> {
        let mut status = self.meta.availability.status(source.id);
        let was_up = !status.down;
        if was_up == up {
            return Ok(());
        }
        status.down = !up;
        status.since = Some(self.now());
        if up && status.announced {
            status.announced = false;
            self.announce(&source.name, json!({ "state": "source_up" }));
        }
        self.store_status(source, status, true)
    }

    pub fn announce_outage(&mut self, source: &Source) -> Result<()> {
        self.announce(&source.name, json!({ "state": "source_down" }));
        let status = SourceStatus { announced: true, wake: None, ..self.meta.availability.status(source.id) };
        self.store_status(source, status, true)
    }

    fn store_status(&mut self, source: &Source, mut status: SourceStatus, is_watched: bool) -> Result<()> {
        let may_announce = is_watched && status.down && !status.announced;
        let due = may_announce.then(|| self.now() + OUTAGE);
        status.wake = self.schedule_wake(|| address(source.id), status.wake, due)?;
        self.meta.availability.set_status(source.id, status);
        self.meta.changed = true;
        Ok(())
    }
}
