//! Tumbling and sliding windows. A reading goes into one slice, and a window is the merge of its slices.

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::panes::{Bounds, Draft, Kept, Panes, Sent};
use super::{Added, Layout, MOST_SHOWN};
use crate::aggregate::Summary;
use crate::engine::Context;
use crate::reading::Field;
use crate::record::Pane;
use crate::rule::Timed;
use crate::state::{Key, Peek, Result, Row};
use crate::time::EventTime;

#[derive(Default, Serialize, Deserialize)]
struct Slice {
    summary: Summary,
    /// Of the window that starts here. It is the last to hold this slice, so the two are deleted together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sent: Option<Sent>,
}

impl Row for Slice {
    fn heap_bytes(&self) -> usize {
        self.summary.heap_bytes()
    }
}

pub(super) struct Sliced(pub Grid);

fn key(context: &Context, slice: i64) -> Key {
    Kept::Parts.prefix(context).number(slice)
}

/// The first slice at or after a place.
fn first_slice(context: &Context, from: i64) -> Result<Option<i64>> {
    let prefix = Kept::Parts.prefix(context);
    let found = context.world.state.rows.first_from(&prefix, &prefix.clone().number(from))?;
    found.map(|key| key.after(&prefix).number()).transpose()
}

impl Sliced {
    fn send_window(&self, context: &mut Context, panes: &Panes, window: i64, pane: Pane) -> Result<()> {
        let grid = &self.0;
        let mut merged = Summary::default();
        let mut from = window;
        while !grid.is_tumbling()
            && let Some(slice) = first_slice(context, from)?.filter(|slice| *slice < grid.beyond(window))
        {
            context.world.state.read(&key(context, slice), |slice: &Slice| merged.merge(&slice.summary))?;
            from = slice + 1;
        }
        let mut own = context.world.state.lease_or(&key(context, window), Slice::default)?;
        let summary = if grid.is_tumbling() { &own.summary } else { &merged };
        let draft = Draft { bounds: grid.bounds(window), summary, sent: own.sent, replaces: &[], inherited: None };
        if let Some(sent) = panes.send(context, draft, pane)? {
            own.sent = Some(sent);
        }
        context.world.state.release(own)
    }
}

impl Layout for Sliced {
    fn add(&self, context: &mut Context, panes: &Panes, timed: &Timed, fields: &[&Field]) -> Result<Added> {
        let (grid, place) = (&self.0, self.0.place(timed.sample.time()));
        let (last_window, slice) = (grid.last_window(place), grid.slice(place));
        let last = grid.last_time(last_window);
        if panes.is_gone(context, last) {
            return Ok(Added::Late);
        }
        let mut row = context.world.state.lease_or(&key(context, slice), Slice::default)?;
        let has_room = row.summary.has_room_for(fields);
        if has_room {
            row.summary.add(fields, timed.sample.time(), timed.sample.timing.corrected, panes.needs);
        }
        context.world.state.release(row)?;
        if !has_room {
            return Ok(Added::TooManyFields);
        }
        let part = grid.slice_start(slice);
        let mut window = grid.first_window(place);
        while window <= last_window {
            let end = grid.last_time(window);
            if end > context.watermark {
                return Ok(Added::Taken { open: Some(end), last, part });
            }
            if !panes.is_gone(context, end) {
                self.send_window(context, panes, window, Pane::Late)?;
            }
            window = grid.next(window);
        }
        Ok(Added::Taken { open: None, last, part })
    }

    fn send(&self, context: &mut Context, panes: &Panes, last: EventTime, pane: Pane) -> Result<()> {
        // Where a zone skips an hour, several windows end at one time.
        let mut window = self.0.first_window(self.0.place(last));
        while self.0.last_time(window) == last {
            self.send_window(context, panes, window, pane)?;
            window = self.0.next(window);
        }
        Ok(())
    }

    fn next(&self, context: &mut Context, last: EventTime) -> Result<Option<EventTime>> {
        let window = self.0.first_window_after(last);
        Ok(first_slice(context, window)?.map(|slice| self.0.last_time(self.0.first_window(slice).max(window))))
    }

    fn open(&self, peek: &Peek, parts: &Key, last: EventTime) -> Result<Vec<(Bounds, Summary)>> {
        let (grid, mut windows) = (&self.0, Vec::new());
        let first_slice = |from| {
            let found = peek.rows.first_from(parts, &parts.clone().number(from))?;
            found.map(|key| key.after(parts).number()).transpose()
        };
        let mut window = if EventTime::PLAUSIBLE.contains(&last) { grid.first_window_after(last) } else { i64::MIN };
        while let Some(mut from) = first_slice(window)?.filter(|_| windows.len() < MOST_SHOWN) {
            let mut merged = Summary::default();
            window = grid.first_window(from).max(window);
            while let Some(slice) = first_slice(from)?.filter(|slice| *slice < grid.beyond(window)) {
                peek.read(&parts.clone().number(slice), |slice: &Slice| merged.merge(&slice.summary))?;
                from = slice + 1;
            }
            windows.push((grid.bounds(window), merged));
            window = grid.next(window);
        }
        windows.retain(|(_, summary)| summary.readings > 0);
        Ok(windows)
    }

    fn purge(&self, context: &mut Context, last: EventTime) -> Result<(Option<EventTime>, EventTime)> {
        let (grid, kept) = (&self.0, self.0.first_window_after(last));
        context.world.state.delete_range(&key(context, i64::MIN), &key(context, kept))?;
        let next = first_slice(context, kept)?.map(|slice| grid.last_time(grid.last_window(slice)));
        Ok((next, grid.slice_start(kept)))
    }
}
