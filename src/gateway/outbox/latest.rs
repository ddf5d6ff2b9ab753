//! Which record gives the present state of each key, for the sinks that send states and commands.
//!
//! That is not always the last one made: a backlog revises old windows, and reports old alarms.

use xxhash_rust::xxh3::xxh3_64;

use crate::gateway::schema::LatestRecord;
use crate::model::record::{Body, Pane, Record};
use crate::model::time::{EventTime, Span};
use crate::plan::{Selection, Sending, SinkPlan};
use crate::storage::{Key, Result, Rows, Space};

/// A key without a record for this long is forgotten. A monthly window comes sooner.
const FORGET_AFTER: Span = Span::seconds(35 * 86_400);
/// An older reading is part of a backlog if it comes this soon after a newer one. Otherwise the device's clock was set
/// back.
const UPLOAD: Span = Span::seconds(600);
/// Beyond this many fields that the latest record lacks, the oldest are forgotten.
const MAX_LACKING: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Present,
    /// A record that was made later gives the present state.
    Replaced,
    /// The record was about the past when it was made.
    Past,
}

pub(super) struct Latest {
    /// The selections of the sinks that need to know, and whether each needs to know for every field.
    selections: Vec<(Selection, bool)>,
    /// The last row that was examined for its age.
    swept: Key,
}

fn key_of(body: &Body) -> Key {
    let (rule, key) = body.address();
    Key::new(Space::Latest).text(body.kind()).text(rule).text(body.sender().0.unwrap_or_default()).text(key)
}

/// The fields of a record that may have only some of its key's, as when a deadband passes on those that have changed.
fn field_hashes(body: &Body) -> Vec<u32> {
    let hash = |name: &str| xxh3_64(name.as_bytes()) as u32;
    let mut hashes: Vec<u32> = match body {
        Body::Window(window) => window.fields.0.iter().map(|(name, _)| hash(name)).collect(),
        Body::Data(output) => output.data.as_object().into_iter().flatten().map(|(name, _)| hash(name)).collect(),
        Body::Reading(reading) => reading.fields.iter().map(|field| hash(&field.name)).collect(),
        _ => Vec::new(),
    };
    hashes.sort_unstable();
    hashes
}

/// Whether a record is about the past, as far as that shows without knowing others.
fn looks_past(body: &Body) -> bool {
    body.is_late_event() || body.version().is_some_and(|window| window.pane == Pane::Late)
}

fn takes_over(record: &Record, latest: Option<&LatestRecord>) -> bool {
    match (&record.body, latest) {
        (body, Some(latest))
            if let Some(window) = body.version()
                && window.epoch == latest.epoch =>
        {
            // A session that is revised may end sooner than the one that it replaces.
            window.end >= latest.time || window.replaces.iter().any(|(_, end)| *end == latest.time)
        }
        (Body::Reading(reading), Some(latest)) => reading.time >= latest.time || (record.at - latest.at).abs() > UPLOAD,
        (body, _) => !looks_past(body),
    }
}

impl Latest {
    pub fn of(sinks: &[SinkPlan]) -> Latest {
        let selections = sinks.iter().filter_map(|sink| {
            let sending = sink.target.sending().filter(Sending::needs_latest)?;
            Some((sink.selection.clone(), sending.keeps_each_field))
        });
        Latest { selections: selections.collect(), swept: Key::new(Space::Latest) }
    }

    /// Takes note of a new record.
    pub fn note(&mut self, rows: &mut dyn Rows, record: &Record) -> Result<()> {
        let body = &record.body;
        let takers = self.selections.iter().filter(|(selection, _)| selection.takes(body.kind(), body.address().0));
        let Some(needs_fields) = takers.map(|(_, needs_fields)| *needs_fields).max() else { return Ok(()) };
        let key = key_of(body);
        let latest: Option<LatestRecord> = rows.load(&key)?;
        if !takes_over(record, latest.as_ref()) {
            return Ok(());
        }
        if latest.is_none() {
            self.sweep(rows, record)?;
        }
        let (time, epoch) = match body {
            _ if let Some(window) = body.version() => (window.end, window.epoch),
            Body::Reading(reading) => (reading.time, 0),
            _ => (EventTime(0), 0),
        };
        let fields = if needs_fields { field_hashes(body) } else { Vec::new() };
        let mut lacking = Vec::new();
        if let Some(earlier) = latest.filter(|_| needs_fields) {
            lacking = earlier.lacking;
            lacking.extend(earlier.fields.iter().map(|field| (*field, earlier.sequence)));
            lacking.retain(|(field, _)| fields.binary_search(field).is_err());
            lacking.drain(..lacking.len().saturating_sub(MAX_LACKING));
        }
        rows.save(&key, &LatestRecord { sequence: record.sequence, at: record.at, time, epoch, lacking, fields })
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

pub(super) fn standing(rows: &dyn Rows, record: &Record, sending: &Sending) -> Result<Standing> {
    let has_a_latest_field =
        |latest: &LatestRecord| latest.lacking.iter().any(|(_, sequence)| *sequence == record.sequence);
    Ok(match rows.load::<LatestRecord>(&key_of(&record.body))? {
        Some(latest) if latest.sequence == record.sequence => Standing::Present,
        Some(latest) if sending.keeps_each_field && has_a_latest_field(&latest) => Standing::Present,
        Some(latest) if latest.sequence < record.sequence => Standing::Past,
        _ if looks_past(&record.body) => Standing::Past,
        Some(_) => Standing::Replaced,
        None => Standing::Present,
    })
}
