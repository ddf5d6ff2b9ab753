//! Which record gives the present state of each key, for the sinks that send states and commands.
//!
//! That is not always the last one made: a backlog revises old windows, and reports old alarms.

use crate::gateway::schema::LatestRecord;
use crate::model::record::{Body, Pane, Record};
use crate::model::time::{EventTime, Span};
use crate::plan::{Selection, SinkPlan};
use crate::storage::{Key, Result, Rows, Space};

/// A key without a record for this long is forgotten. A monthly window comes sooner.
const FORGET_AFTER: Span = Span::seconds(35 * 86_400);
/// An older reading is part of a backlog if it comes this soon after a newer one. Otherwise the device's clock was set back.
const UPLOAD: Span = Span::seconds(600);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Present,
    /// A record that was made later gives the present state.
    Replaced,
    /// The record was about the past when it was made.
    Past,
}

pub(super) struct Latest {
    /// The selections of the sinks that need to know.
    selections: Vec<Selection>,
    /// The last row that was examined for its age.
    swept: Key,
}

fn key_of(body: &Body) -> Key {
    let (rule, key) = body.address();
    Key::new(Space::Latest).text(body.kind()).text(rule).text(body.sender().0.unwrap_or_default()).text(key)
}

/// Whether a record is about the past, as far as that shows without knowing others.
fn looks_past(body: &Body) -> bool {
    body.is_late_event() || matches!(body, Body::Window(window) if window.pane == Pane::Late)
}

fn takes_over(record: &Record, latest: Option<&LatestRecord>) -> bool {
    match (&record.body, latest) {
        (Body::Window(window), Some(latest)) if window.epoch == latest.epoch => {
            // A session that is revised may end sooner than the one that it replaces.
            window.end >= latest.time || window.replaces.iter().any(|(_, end)| *end == latest.time)
        }
        (Body::Reading(reading), Some(latest)) => reading.time >= latest.time || (record.at - latest.at).abs() > UPLOAD,
        (body, _) => !looks_past(body),
    }
}

impl Latest {
    pub fn of(sinks: &[SinkPlan]) -> Latest {
        let sinks = sinks.iter().filter(|sink| sink.target.sending().is_some_and(|sending| sending.needs_latest()));
        Latest { selections: sinks.map(|sink| sink.selection.clone()).collect(), swept: Key::new(Space::Latest) }
    }

    /// Takes note of a new record.
    pub fn note(&mut self, rows: &mut dyn Rows, record: &Record) -> Result<()> {
        let body = &record.body;
        if !self.selections.iter().any(|selection| selection.takes(body.kind(), body.address().0)) {
            return Ok(());
        }
        let key = key_of(body);
        let latest = rows.load(&key)?;
        if !takes_over(record, latest.as_ref()) {
            return Ok(());
        }
        if latest.is_none() {
            self.sweep(rows, record)?;
        }
        let (time, epoch) = match body {
            Body::Window(window) => (window.end, window.epoch),
            Body::Reading(reading) => (reading.time, 0),
            _ => (EventTime(0), 0),
        };
        rows.save(&key, &LatestRecord { sequence: record.sequence, at: record.at, time, epoch })
    }

    /// Examines two rows for each new one, so that keys are forgotten as fast as they come.
    fn sweep(&mut self, rows: &mut dyn Rows, new: &Record) -> Result<()> {
        let all = Key::new(Space::Latest);
        for _ in 0..2 {
            let next = rows.first_from(&all, &self.swept.successor())?;
            if let Some(key) = &next
                && rows.load(key)?.is_some_and(|latest: LatestRecord| new.at - latest.at > FORGET_AFTER)
            {
                rows.delete(key)?;
            }
            self.swept = next.unwrap_or_else(|| all.clone());
        }
        Ok(())
    }
}

pub(super) fn standing(rows: &dyn Rows, record: &Record) -> Result<Standing> {
    Ok(match rows.load::<LatestRecord>(&key_of(&record.body))? {
        Some(latest) if latest.sequence == record.sequence => Standing::Present,
        Some(latest) if latest.sequence < record.sequence => Standing::Past,
        _ if looks_past(&record.body) => Standing::Past,
        Some(_) => Standing::Replaced,
        None => Standing::Present,
    })
}
