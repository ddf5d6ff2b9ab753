//! Tumbling and sliding windows. A reading goes into one slice, and a window is the merge of its slices.

use std::ops::Range;

use super::grid::Grid;
use super::panes::{PaneDraft, Panes};
use super::{Added, Assigner, MAX_SHOWN, names, series};
use crate::aggregate::{Look, Merges, Slices, Summary};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::schema::{Bounds, Filling, RowKind, Slice};
use crate::model::reading::Field;
use crate::model::record::Pane;
use crate::model::time::EventTime;
use crate::storage::{End, Key, Lease, Peek, Result, Row, Rows};

impl Row for Slice {
    fn heap_bytes(&self) -> usize {
        self.summary.heap_bytes()
    }
}

pub(super) struct Sliced(pub Grid);

fn key(context: &Context, slice: i64) -> Key {
    RowKind::Parts.prefix(context).number(slice)
}

/// The first of the slices under `parts` that starts at or after a place.
fn first_under(rows: &dyn Rows, parts: &Key, from: i64) -> Result<Option<i64>> {
    rows.first_from(parts, &parts.clone().number(from))?.map(|key| key.after(parts).number()).transpose()
}

pub(super) fn first_slice(context: &Context, from: i64) -> Result<Option<i64>> {
    first_under(context.rows(), &RowKind::Parts.prefix(context), from)
}

struct Peeked<'a> {
    peek: &'a Peek<'a>,
    parts: &'a Key,
}

impl Slices<Summary> for Peeked<'_> {
    fn each(&mut self, range: Range<i64>, from: End, look: Look<Summary>) -> Result<()> {
        self.peek.each(self.parts, range, from, |place, slice: &Slice| _ = look(place, &slice.summary))
    }
}

impl Slices<Summary> for Context<'_, '_> {
    fn each(&mut self, range: Range<i64>, from: End, look: Look<Summary>) -> Result<()> {
        let parts = RowKind::Parts.prefix(self);
        self.state().each(&parts, range, from, |place, slice: &Slice| look(place, &slice.summary))
    }
}

impl Sliced {
    fn add_anywhere(
        &self,
        context: &mut Context,
        panes: &Panes,
        element: &Element,
        fields: &[Field],
        place: i64,
    ) -> Result<Added> {
        let grid = &self.0;
        let (last_window, (slice, slice_end)) = (grid.last_window(place), grid.slice(place));
        let last = grid.last_time(last_window);
        if panes.is_gone(context, last) {
            return Ok(Added::Late);
        }
        let first_window = grid.first_window(place);
        if !grid.is_tumbling() && !names::admit(context, fields, first_window..grid.beyond(last_window))? {
            return Ok(Added::TooManyFields);
        }
        let row_key = key(context, slice);
        let row = context.state().lease_or(&row_key, Slice::default)?;
        let shortcut = context.state().shortcut_to(&row);
        if !self.fill(context, (slice, row), panes, element, fields)? {
            return Ok(Added::TooManyFields);
        }
        let mut window = first_window;
        while window <= last_window {
            let end = grid.last_time(window);
            if end > context.watermark {
                if window == first_window {
                    context.set_filling(Filling { places: (slice, slice_end), closes: end, row: shortcut });
                }
                return Ok(Added::Taken { open: Some(end), last });
            }
            if !panes.is_gone(context, end) {
                self.send_window(context, panes, window, Pane::Late)?;
            }
            window = grid.next(window);
        }
        Ok(Added::Taken { open: None, last })
    }

    fn send_window(&self, context: &mut Context, panes: &Panes, window: i64, pane: Pane) -> Result<()> {
        let grid = &self.0;
        let mut merged = Summary::default();
        if !grid.is_tumbling() {
            let mut merges = context.replace_merges(None).unwrap_or_default();
            merged = merges.summary(window..grid.beyond(window), context)?;
            context.replace_merges(Some(merges));
        }
        let row_key = key(context, window);
        let mut own = context.state().lease_or(&row_key, Slice::default)?;
        let summary = if grid.is_tumbling() { &own.summary } else { &merged };
        let draft = PaneDraft { bounds: grid.bounds(window), summary, sent: own.sent, replaces: &[], inherited: None };
        if let Some(sent) = panes.send(context, draft, pane)? {
            own.sent = Some(sent);
        }
        context.state().release(own)
    }

    /// Says whether the slice had room for the reading.
    fn fill(
        &self,
        context: &mut Context,
        (slice, mut row): (i64, Lease<Slice>),
        panes: &Panes,
        element: &Element,
        fields: &[Field],
    ) -> Result<bool> {
        let has_room = row.summary.has_room_for(fields);
        if has_room {
            row.summary.add(fields, element.sample.time(), element.sample.timing.corrected, panes.needs);
            if panes.needs_order {
                series::add(context, element, fields, self.0.slice_start(slice))?;
            }
            if context.merges().is_some_and(|merges| merges.has_seen(slice)) {
                context.replace_merges(None);
            }
        }
        context.state().release(row).map(|()| has_room)
    }
}

impl Assigner for Sliced {
    fn add(&self, context: &mut Context, panes: &Panes, element: &Element, fields: &[Field]) -> Result<Added> {
        let place = self.0.place(element.sample.time());
        if let Some(Filling { places: (slice, end), closes, row }) = context.filling()
            && (slice..end).contains(&place)
            && closes > context.watermark
            && let Some(row) = context.state().lease_again::<Slice>(row)?
        {
            if self.0.is_tumbling() || row.summary.has_all(fields) {
                let has_room = self.fill(context, (slice, row), panes, element, fields)?;
                return Ok(if has_room { Added::Again } else { Added::TooManyFields });
            }
            context.state().release(row)?;
        }
        self.add_anywhere(context, panes, element, fields, place)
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
        let (mut slices, mut merges) = (Peeked { peek, parts }, Merges::default());
        let mut window = if EventTime::PLAUSIBLE.contains(&last) { grid.first_window_after(last) } else { i64::MIN };
        while let Some(first) = first_under(peek.rows, parts, window)?.filter(|_| windows.len() < MAX_SHOWN) {
            window = grid.first_window(first).max(window);
            windows.push((grid.bounds(window), merges.summary(window..grid.beyond(window), &mut slices)?));
            window = grid.next(window);
        }
        windows.retain(|(_, summary)| summary.readings > 0);
        Ok(windows)
    }

    fn purge(&self, context: &mut Context, last: EventTime) -> Result<(Option<EventTime>, EventTime)> {
        let (grid, kept) = (&self.0, self.0.first_window_after(last));
        let mut first = first_slice(context, i64::MIN)?;
        while let Some(slice) = first.filter(|slice| *slice < kept) {
            let row_key = key(context, slice);
            context.state().delete(&row_key)?;
            first = first_slice(context, slice)?;
        }
        if first.is_none() && !grid.is_tumbling() {
            names::forget(context)?;
        }
        let next = first.map(|slice| grid.last_time(grid.last_window(slice)));
        Ok((next, grid.slice_start(kept)))
    }
}
