//! A cached shortcut from a window's instance to the slice that it is filling.

use crate::model::time::EventTime;
use crate::storage::Shortcut;

/// The slice that took a window's last reading. Its timers are set, so another reading only has to be added.
#[derive(Clone, Copy)]
pub struct Filling {
    /// Where the slice starts and ends on the window's axis.
    pub bounds: (i64, i64),
    /// The last millisecond of the first window that holds the slice.
    pub closes: EventTime,
    pub row: Shortcut,
}
