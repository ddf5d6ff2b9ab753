//! The rows behind revisions: what has to be worked out again from the history, and what has gone upstream.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Bounds, SourceId};
use crate::aggregate::Series;
use crate::model::reading::Labels;
use crate::model::record::{UnsyncedPeriod, WindowFields};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::codec;
use crate::storage::{Stored, json};

/// The kinds of row in `Space::Stale`.
#[derive(Clone, Copy)]
pub enum StaleRow {
    /// A [`Stale`], by rule, source, key and epoch. One without a key asks for a search of the history for keys.
    Work = 1,
    /// The rows whose work is due, by the time since when.
    Queue = 2,
}

/// The work that one rule has at one key, in one epoch.
#[derive(Serialize, Deserialize)]
pub struct Stale {
    pub scope: Scope,
    /// The stretches that wait for an upload to pause.
    pub waiting: Vec<Stretch>,
    /// When the first and the last of those were marked.
    pub gathering: Option<(Mono, Mono)>,
    /// The first is being worked on.
    pub due: Vec<Stretch>,
    /// Its windows up to this last millisecond have been sent.
    pub done: Option<EventTime>,
    /// An alarm's stretch that is looked at again, at this time.
    pub next_look: Option<(Stretch, Mono)>,
    /// The digests of windows that upstream has, and that needn't go out again if they were right.
    pub sent: Vec<(Bounds, u64)>,
    /// The row's times in the timer index, and in the queue.
    pub wake: Option<Mono>,
    pub queued: Option<Mono>,
}

/// Which readings of the history make up one epoch of a key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    /// The epoch of the device or the group. It is also about the time at which that began.
    pub key_epoch: i64,
    pub generation: i64,
    #[serde(with = "codec::range")]
    pub eras: Range<u32>,
    /// No reading's time was further ahead of its arrival.
    pub lead: Span,
    pub ended: Option<Ended>,
    pub recut: Option<Recut>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ended {
    pub why: EpochEnd,
    /// The time that the key had reached, if that is known.
    pub present: EventTime,
}

/// Why an epoch ends.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum EpochEnd {
    /// The key goes on with times from another clock.
    NewClock,
    /// The key is forgotten, or its rule is changed or removed.
    KeyLost,
    EndOfInput,
}

/// The times of an unsynced period have turned out to be off by `step`, so its windows are cut again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Recut {
    pub period: UnsyncedPeriod,
    pub step: Span,
    /// The old windows that end before this time may have left the gateway, and have to be taken back.
    pub sent_until: EventTime,
    /// When the period ended, by the clock as it is now.
    pub ends: EventTime,
}

/// A stretch of a rule's input, whose results may be wrong.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stretch {
    pub first: EventTime,
    pub last: EventTime,
    /// A window that ends later is still open, and takes care of itself.
    pub horizon: EventTime,
    /// The input has changed, which may change the neighbouring windows too.
    pub spreads: bool,
    /// How many late readings it has.
    pub readings: u64,
    /// A window that ends by this time, and has nothing but those, has never been sent.
    pub new_until: EventTime,
    /// An operator has asked for it, and knows how far back the history reaches.
    pub is_backfill: bool,
    /// The early panes of its open windows are wanted too.
    pub is_early: bool,
    /// How often an alarm has looked at it.
    pub looks: u8,
    /// It became due with the stretch before it, and lies after that. What that one sends is right for this one too.
    pub follows: bool,
}

/// What the work on a [`Stale`] has brought out.
#[derive(Serialize, Deserialize)]
pub enum Finding {
    /// In the order of their ends.
    Windows(Vec<RevisedWindow>),
    /// Windows that no longer have any reading.
    Emptied(Vec<RevisedWindow>),
    Excursions(Vec<Excursion>),
    Keys(Vec<FoundKey>),
    /// The stretch is finished. `is_short` says that the history lacked a part of it, whose windows stay as they are.
    Done {
        is_short: bool,
    },
    /// No window has its last millisecond between the two times of a pair.
    Gaps(Vec<Bounds>),
    /// The `data` records of a query with `LAG`.
    Results(Vec<FoundOutput>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct RevisedWindow {
    pub bounds: Bounds,
    pub fields: WindowFields,
    pub labels: Labels,
    pub corrected: bool,
    pub unsynced_period: Option<UnsyncedPeriod>,
    /// It has never been sent.
    pub is_new: bool,
    /// The next readings are sure to revise it.
    pub is_provisional: bool,
    pub is_early: bool,
    /// The sessions that it takes the place of. They are known only once it is sent.
    #[serde(skip)]
    pub replaces: Vec<Bounds>,
}

/// An alarm that the readings in the order of their times would have raised.
#[derive(Serialize, Deserialize)]
pub struct Excursion {
    pub raised: FoundOutput,
    pub cleared: Option<FoundOutput>,
    /// It began before the readings that were looked at.
    pub is_older: bool,
}

/// An `event` or a `data` record.
#[derive(Clone, Serialize, Deserialize)]
pub struct FoundOutput {
    pub time: EventTime,
    pub corrected: bool,
    pub unsynced_period: Option<UnsyncedPeriod>,
    pub labels: Labels,
    #[serde(deserialize_with = "json::read")]
    pub data: Value,
}

/// A device or a group that has readings in the history.
#[derive(Serialize, Deserialize)]
pub struct FoundKey {
    pub source: Option<SourceId>,
    pub name: String,
    /// A device's epoch.
    pub epoch: i64,
    /// The lowest and the highest era, and the first and the last time, of its readings.
    pub eras: (u32, u32),
    pub times: (EventTime, EventTime),
    pub recut: Option<Recut>,
}

/// The kinds of row in `Space::Past`. All but `Recut` are by the rule's name, the source and the key.
#[derive(Clone, Copy)]
pub enum PastKind {
    /// Then by epoch, start and end.
    Session = 1,
    /// Then by epoch and time.
    Alarm = 2,
    /// Then by the end of its eras.
    GroupEpoch = 3,
    /// By the unsynced period.
    Recut = 4,
    /// Then by epoch, a block of windows, and the key of the rows.
    Rows = 5,
    /// Then by epoch and time.
    Owed = 6,
    /// Then by the counter's source, device and field.
    Counter = 7,
}

/// A fact, and when it was stored. It is kept for as long as the history has the readings of that time.
#[derive(Serialize, Deserialize)]
pub struct Past(pub Mono, pub Fact);

#[derive(Serialize, Deserialize)]
pub enum Fact {
    /// A session was sent, in the place of these.
    Session(Vec<Bounds>),
    /// An alarm was raised. If that was late, its end may have yet to be reported.
    Alarm {
        is_owed_end: bool,
    },
    GroupEpoch(Scope),
    Recut(Recut),
    /// The windows in which upstream has a row. An open window may outlast the history, so this is kept at least until
    /// a time.
    Rows(Vec<WindowRun>, Mono),
    /// A late reading's result has yet to be sent.
    Owed,
    /// A deleted series' counter, and the time until which it is kept.
    Counter(LeftCounter, Mono),
}

/// What is left of a counter whose series has been deleted.
#[derive(Serialize, Deserialize)]
pub struct LeftCounter {
    pub series: Series,
    /// The generation of the rule that had it.
    pub generation: i64,
}

/// The first of some windows, the step from one to the next, and their number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WindowRun(pub Bounds, pub Span, pub u16);

impl Stored for Stale {}
impl Stored for Past {}
