//! Keeps track of the results that late readings have made stale.
//!
//! A rule *marks* the stretch of time that it has to be run on again. Marks gather until an upload pauses, and then
//! queue for `engine::revision`, whose findings come back as steps. An open window that a late reading has put out of
//! reach of the live state is *tainted*: it is marked whenever it is sent.

mod backfill;
mod findings;
mod marks;
mod past;
mod rows;

use super::Runtime;
use super::address::Owner;
use crate::engine::clock::TOLERANCE;
use crate::engine::schema::{RuleId, Scope, SourceId, Stale, StaleRow, Stretch};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::history::Coverage;
use crate::storage::{Key, Lease, Result, Row, Rows, Space};

pub(in crate::engine) use past::recuts;

/// Revisions wait until no late reading has come for `PAUSE`, or for `LONGEST_WAIT`.
const PAUSE: Span = Span::seconds(3);
const LONGEST_WAIT: Span = Span::MINUTE;
/// Beyond this many stretches in a list, the nearest are joined.
const MAX_STRETCHES: usize = 16;

/// When the revisions go out that have gathered between two times.
pub(in crate::engine) fn gathered_by((first, last): (Mono, Mono)) -> Mono {
    (last + PAUSE).min(first + LONGEST_WAIT)
}

impl Row for Stale {
    fn heap_bytes(&self) -> usize {
        (self.waiting.capacity() + self.due.capacity()) * size_of::<Stretch>() + self.sent.capacity() * 24
    }
}

impl StaleRow {
    pub(in crate::engine) fn prefix(self) -> Key {
        Key::new(Space::Stale).byte(self as u8)
    }
}

/// What the key of a [`Stale`] says.
#[derive(Clone, Copy)]
pub(in crate::engine) struct StaleKey<'a> {
    pub rule: RuleId,
    pub owner: Owner<'a>,
    /// The epoch of the records.
    pub epoch: i64,
}

impl<'a> StaleKey<'a> {
    pub fn of(key: &'a Key) -> Result<StaleKey<'a>> {
        let mut parts = key.after(&StaleRow::Work.prefix());
        let rule = RuleId(parts.id()?);
        let source = SourceId::from_stored(parts.id()?);
        Ok(StaleKey { rule, owner: Owner { source, name: parts.text()? }, epoch: parts.number()? })
    }

    pub fn key(self) -> Key {
        let source = SourceId::to_stored(self.owner.source);
        StaleRow::Work.prefix().id(self.rule.0).id(source).text(self.owner.name).number(self.epoch)
    }

    /// Whether the row asks for a search for keys. No device or group has an empty name.
    pub fn is_search(self) -> bool {
        self.owner.name.is_empty()
    }
}

/// Whether a rule has work left.
pub(in crate::engine) fn has_work(rows: &dyn Rows, rule: RuleId) -> Result<bool> {
    let prefix = StaleRow::Work.prefix().id(rule.0);
    Ok(rows.first_from(&prefix, &prefix)?.is_some())
}

/// The key of the row that has been due for longest.
pub(in crate::engine) fn first_due(rows: &dyn Rows) -> Result<Option<Key>> {
    let prefix = StaleRow::Queue.prefix();
    Ok(rows.first_from(&prefix, &prefix)?.map(|entry| entry.after(&prefix.number(0)).rest()))
}

fn queue_entry(since: Mono, key: &Key) -> Key {
    StaleRow::Queue.prefix().number(since.0).bytes(key)
}

impl Scope {
    /// The time from which the history has every reading of the epoch. Absent while the history is off.
    pub(in crate::engine) fn complete_from(&self, coverage: Coverage) -> Option<EventTime> {
        let Coverage::After(missing) = coverage else { return None };
        let is_whole = missing == Mono::MIN || Mono(self.key_epoch) > missing + Span::SECOND;
        Some(if is_whole { EventTime::MIN } else { missing.shown_with(self.lead) + TOLERANCE })
    }

    /// The epoch of the records. One whose times were corrected is odd.
    pub(in crate::engine) fn epoch(&self) -> i64 {
        self.key_epoch.saturating_add(2 * self.generation) | i64::from(self.recut.is_some())
    }
}

impl Stretch {
    /// The stretch of the windows that overlap these times, and end by `horizon`.
    fn of_windows((first, last): (EventTime, EventTime), horizon: EventTime) -> Stretch {
        Stretch {
            first,
            last,
            horizon,
            spreads: false,
            readings: 0,
            new_until: EventTime::MIN,
            is_backfill: false,
            is_early: false,
            looks: 0,
            follows: false,
        }
    }

    /// The time between two stretches. It is negative if they overlap.
    fn distance(&self, other: &Stretch) -> Span {
        (other.first - self.last).max(self.first - other.last)
    }

    fn join(self, other: Stretch) -> Stretch {
        Stretch {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            horizon: self.horizon.max(other.horizon),
            spreads: self.spreads || other.spreads,
            readings: self.readings + other.readings,
            new_until: self.new_until.min(other.new_until),
            is_backfill: self.is_backfill && other.is_backfill,
            is_early: self.is_early || other.is_early,
            looks: self.looks.max(other.looks),
            follows: false,
        }
    }

    /// Joins the stretch with those in `list` that are `near`, or else adds it. The first `frozen` are left alone.
    fn add_to(mut self, list: &mut Vec<Stretch>, frozen: usize, near: Span) {
        while let Some((distance, index)) = list.iter().map(|other| self.distance(other)).zip(0..).skip(frozen).min()
            && (distance <= near || list.len() >= MAX_STRETCHES)
        {
            self = self.join(list.remove(index));
        }
        list.push(self);
    }
}

impl Stale {
    fn new(scope: Scope) -> Stale {
        let (waiting, due, sent) = Default::default();
        Stale { scope, waiting, gathering: None, due, done: None, next_look: None, sent, wake: None, queued: None }
    }

    fn make_due(&mut self, stretch: Stretch) {
        self.due.iter_mut().for_each(|other| other.follows = false);
        stretch.add_to(&mut self.due, 1, Span::ZERO);
    }

    /// Ends the waits that are over by this time.
    fn stop_waiting(&mut self, now: Mono) {
        if self.gathering.take_if(|gathering| gathered_by(*gathering) <= now).is_some() {
            let mut waiting = std::mem::take(&mut self.waiting);
            waiting.sort_unstable_by_key(|stretch| stretch.first);
            if self.due.is_empty() {
                self.due.extend(waiting.drain(..).map(|stretch| Stretch { follows: true, ..stretch }));
            }
            waiting.into_iter().for_each(|stretch| self.make_due(stretch));
        }
        if let Some((stretch, _)) = self.next_look.take_if(|(_, at)| *at <= now) {
            self.make_due(stretch);
        }
    }

    fn look_again(&mut self, stretch: Stretch, at: Mono) {
        self.next_look = Some((self.next_look.map_or(stretch, |(earlier, _)| earlier.join(stretch)), at));
    }
}

impl Runtime<'_> {
    /// Releases a row, with its places in the timer index and in the queue. A row without work is deleted.
    fn close_stale(&mut self, key: &Key, mut stale: Lease<Stale>) -> Result<()> {
        let next = Mono::sooner(stale.gathering.map(gathered_by), stale.next_look.map(|(_, at)| at));
        stale.wake = self.schedule_wake(|| key.clone(), stale.wake, next)?;
        if stale.queued.is_none() && !stale.due.is_empty() {
            self.state.rows.put(&queue_entry(*stale.queued.insert(self.now()), key), Vec::new());
            self.meta.has_no_due_revision = false;
        }
        self.meta.changed = true;
        if next.is_none() && stale.due.is_empty() {
            self.state.remove(stale).map(drop)
        } else {
            self.state.release(stale)
        }
    }

    /// Handles a row's entry in the timer index.
    pub(super) fn wake_stale(&mut self, key: &Key) -> Result<()> {
        let Some(mut stale) = self.state.lease::<Stale>(key)? else { return Ok(()) };
        stale.wake = None;
        stale.stop_waiting(self.now());
        self.close_stale(key, stale)
    }

    /// Ends every wait of the first row, at the end of the input. Returns whether there was a row.
    pub(in crate::engine) fn hasten_first_stale(&mut self) -> Result<bool> {
        let prefix = StaleRow::Work.prefix();
        let Some(key) = self.state.rows.first_from(&prefix, &prefix)? else { return Ok(false) };
        let Some(mut stale) = self.state.lease::<Stale>(&key)? else { return Ok(false) };
        stale.stop_waiting(Mono::MAX);
        self.close_stale(&key, stale).map(|()| true)
    }

    /// Begins an era, and returns its number.
    pub(super) fn begin_era(&mut self) -> u32 {
        self.meta.era = self.meta.era.saturating_add(1);
        self.meta.era
    }
}
