//! What several functions store. `docs/storage.md` has the rules for changing it.
//!
//! A function's state is JSON, so the names of fields are part of the format. In a message, their order is too.

#[cfg(test)]
mod golden;

use serde::{Deserialize, Serialize};

use super::{Address, Timing};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::EventTime;

/// The map in which a group has the position of each member's newest reading.
pub const NEWEST: &str = "newest";

/// A hash of a device's id, its epoch, and a time.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position(pub u32, pub i64, pub EventTime);

#[derive(Serialize, Deserialize)]
pub struct StoredTiming {
    time: EventTime,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    corrected: bool,
    #[serde(rename = "doubt", default, skip_serializing_if = "Option::is_none")]
    unsynced_period: Option<UnsyncedPeriod>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredAddress {
    function: String,
    id: String,
    source: Option<String>,
}

impl From<Timing> for StoredTiming {
    fn from(Timing { time, corrected, unsynced_period }: Timing) -> StoredTiming {
        StoredTiming { time, corrected, unsynced_period }
    }
}

impl From<StoredTiming> for Timing {
    fn from(StoredTiming { time, corrected, unsynced_period }: StoredTiming) -> Timing {
        Timing { time, corrected, unsynced_period }
    }
}

impl From<Address> for StoredAddress {
    fn from(Address { function, id, source }: Address) -> StoredAddress {
        StoredAddress { function, id, source }
    }
}

impl From<StoredAddress> for Address {
    fn from(StoredAddress { function, id, source }: StoredAddress) -> Address {
        Address { function, id, source }
    }
}
