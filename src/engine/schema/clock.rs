//! What is believed about the gateway's clock, and about each device's.

use serde::{Deserialize, Serialize};

use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono, Span, Wall};
use crate::storage::codec::is_default;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GatewayClock {
    pub mono: Mono,
    /// Never goes back within a clock epoch.
    pub wall: Wall,
    /// The machine's wall clock less `mono`.
    pub offset: Span,
    /// `mono` less the machine's monotonic clock.
    pub carry: Span,
    pub boot: String,
    /// Zero until the first start.
    pub boots: u32,
    pub clock_epoch: ClockEpoch,
    pub unsynced_period: Option<UnsyncedPeriod>,
    pub unsynced_periods: u32,
    /// Earlier unsynced periods of this boot, with their offsets. The true offset will correct them all.
    pub uncorrected: Vec<(UnsyncedPeriod, Span)>,
    pub unsynced_epochs: Vec<(ClockEpoch, UnsyncedPeriod)>,
    /// When the clock epoch began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch_began: Mono,
    /// The last unsynced periods that began with a clock epoch, each with when it began and when it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_periods: Vec<(UnsyncedPeriod, Mono, Mono)>,
}

/// A period in which the gateway's clock is continuous. When it ends, keys that use that clock start a new epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ClockEpoch(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClock {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skew: Option<Skew>,
    /// The highest stamp taken under this skew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest: Option<EventTime>,
    /// The usual time between arrivals. It rises fast and falls slowly, so that bursts don't shorten it.
    #[serde(skip_serializing_if = "is_default")]
    pub period: Span,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub election: Option<Box<Election>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Box<Hold>>,
    /// The latest stamp, and when it first came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Observation>,
    /// When a reading last came at the skew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted_at: Option<Mono>,
    /// The present burst has shown itself to be an upload of stored readings.
    #[serde(skip_serializing_if = "is_default")]
    pub is_uploading: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standstill: Option<Standstill>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<Race>,
    /// Not stored: the present reading came right after the one before.
    #[serde(skip)]
    pub is_in_burst: bool,
}

/// What speaks for stamps that run a thousand times too fast. A lead is that of a thousandth of the stamp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Race {
    /// The last stamp was a number that is no date.
    Unset,
    Suspected {
        lead: Span,
        since: Mono,
        readings: u8,
    },
    Proven(Span),
}

/// The latest stamp has come again for a long time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standstill {
    /// Since the reading that arrived then.
    Suspected(Mono),
    Proven,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub stamp: EventTime,
    pub arrival: Mono,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub began: Mono,
    pub is_lone: bool,
    /// The last held stamp that was ahead of the skew.
    pub ahead: Option<EventTime>,
    /// The first reading of the latest burst.
    pub burst: Observation,
    pub fruitless_bursts: u8,
    /// The highest held stamp.
    #[serde(default, skip_serializing_if = "is_default")]
    pub highest: EventTime,
    /// The steps between the stamps of the present burst, for as long as they go one way: their sum, and the largest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sweep: (Span, Span),
    /// How many of the oldest held readings are known to lead up to the others, so that they needn't be looked at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backlog: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_only_repeats: bool,
}

/// The lead that a device is believed to have: the better of the best readings of this round and the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skew {
    pub best: Anchor,
    pub previous: Option<Anchor>,
    pub round_began: Mono,
    pub round_readings: u8,
    /// Milliseconds gained in a millisecond.
    pub drift: f32,
    pub drift_weight: Span,
    pub proven: bool,
}

/// A lead, and when it was seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anchor(pub Mono, pub Span);

/// The skews that readings off the known one point to.
///
/// Most readings of a batch are far below its device's true lead, so only a burst's newest may stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Election {
    /// Two, so that one wild stamp doesn't push out the true skew.
    pub standing: Vec<Candidate>,
    /// The best of the present burst.
    pub newest: Option<Candidate>,
}

/// A new skew that readings are voting for, one vote to a burst.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub first: Anchor,
    pub latest: Anchor,
    /// The highest lead of any vote, as it would have been at the first.
    pub highest: Span,
    pub votes: u8,
    pub drift: f32,
}

/// What becomes of one reading.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Outlier,
    /// The reading is timed by the current skew.
    Keep,
    /// The reading starts a run under this skew.
    Adopt(Box<Skew>),
    /// The stamp is useless, so the reading is placed at its arrival.
    AtArrival,
}
