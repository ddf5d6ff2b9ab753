//! Which inputs a window rule's results depend on, for working them out again.

use super::grid::Grid;
use crate::engine::schema::Bounds;
use crate::model::time::{EventTime, Span};

pub(crate) struct Reach {
    pub(super) layout: Layout,
    pub lateness: Span,
    /// Windows are sent before they end.
    pub is_early: bool,
    /// Present if some aggregate needs order.
    pub series: Option<SeriesReach>,
}

pub(super) enum Layout {
    Grid(Grid),
    Sessions { gap: Span },
}

#[derive(Clone, Copy)]
pub(crate) struct SeriesReach {
    pub hold: Option<Span>,
    pub is_counter: bool,
    pub interpolates: bool,
    /// A group's member counts in every window after its first point, even if it is silent.
    pub counts_silent: bool,
}

impl SeriesReach {
    /// How many of the following points one point may affect. A counter keeps a point in doubt for three more.
    pub fn points(self) -> u8 {
        if self.is_counter { 4 } else { 1 }
    }

    pub fn fills_gaps(self) -> bool {
        self.hold.is_some() || self.interpolates
    }
}

/// A window is named by its last millisecond. For sessions, these methods take each input to have a session of its own.
impl Reach {
    pub fn gap(&self) -> Option<Span> {
        if let Layout::Sessions { gap } = self.layout { Some(gap) } else { None }
    }

    pub fn is_session(&self) -> bool {
        self.gap().is_some()
    }

    pub fn is_tumbling(&self) -> bool {
        matches!(&self.layout, Layout::Grid(grid) if grid.is_tumbling())
    }

    /// About the length of a window.
    pub fn size(&self) -> Span {
        match &self.layout {
            Layout::Grid(grid) => grid.usual_lengths().0,
            Layout::Sessions { gap } => *gap,
        }
    }

    /// About the shortest time between the ends of two windows.
    pub fn every(&self) -> Span {
        match &self.layout {
            Layout::Grid(grid) => grid.usual_lengths().1,
            Layout::Sessions { gap } => *gap,
        }
    }

    /// The start of the first window that holds a time.
    pub fn first_start(&self, time: EventTime) -> EventTime {
        match &self.layout {
            Layout::Grid(grid) => grid.bounds(grid.first_window(grid.position(time))).0,
            Layout::Sessions { .. } => time,
        }
    }

    /// The first window that holds a time.
    pub fn first_window(&self, time: EventTime) -> EventTime {
        match &self.layout {
            Layout::Grid(grid) => grid.last_time(grid.first_window(grid.position(time))),
            Layout::Sessions { gap } => time + *gap - Span::MILLI,
        }
    }

    /// The last window that holds a time.
    pub fn last_window(&self, time: EventTime) -> EventTime {
        match &self.layout {
            Layout::Grid(grid) => grid.last_time(grid.last_window(grid.position(time))),
            Layout::Sessions { .. } => self.first_window(time),
        }
    }

    /// A time of which a window is the first to hold it.
    pub fn anchor(&self, (start, end): Bounds) -> EventTime {
        if self.is_session() { start } else { end - Span::MILLI }
    }

    /// Whether the live state may still have a window.
    pub fn may_send_again(&self, (_, end): Bounds, watermark: EventTime) -> bool {
        end - Span::MILLI + self.lateness > watermark || self.series.is_some_and(|series| series.interpolates)
    }
}
