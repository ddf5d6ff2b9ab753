//! Tumbling and sliding windows. A reading goes into one slice, and a window is the merge of its slices.

use std::ops::Range;

use super::grid::Grid;
use super::panes::{PaneDraft, Panes};
use super::{Added, Assigner, MAX_SHOWN, names};
use crate::aggregate::{Look, Merges, Slices, Summary};
use crate::engine::filling::Filling;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::schema::{Bounds, RowKind, Slice};
use crate::model::reading::Field;
use crate::model::record::Pane;
use crate::model::time::{EventTime, Span};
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

/// The first of the slices under `parts` that starts at or after a position.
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
        self.peek.each(self.parts, range, from, |position, slice: &Slice| _ = look(position, &slice.summary))
    }
}

impl Slices<Summary> for Context<'_, '_> {
    fn each(&mut self, range: Range<i64>, from: End, look: Look<Summary>) -> Result<()> {
        let parts = RowKind::Parts.prefix(self);
        self.state().each(&parts, range, from, |position, slice: &Slice| look(position, &slice.summary))
    }
}

impl Sliced {
    /// The general path, for a reading that can't take the shortcut to the slice of the last reading.
    fn add_anywhere(
        &self,
        context: &mut Context,
        panes: &Panes,
        element: &Element,
        fields: &[Field],
        position: i64,
    ) -> Result<Added> {
        let grid = &self.0;
        let last_window = grid.last_window(position);
        let (slice, slice_end) = grid.slice(position);
        let last = grid.last_time(last_window);
        if panes.is_gone(context, last) {
            return Ok(Added::Late);
        }
        let first_window = grid.first_window(position);
        if !grid.is_tumbling()
            && !names::admit(context, fields, first_window..grid.beyond(last_window), panes.max_fields)?
        {
            return Ok(Added::TooManyFields);
        }
        let row_key = key(context, slice);
        let row = context.state().lease_or(&row_key, Slice::default)?;
        let shortcut = context.state().shortcut_to(&row);
        if !self.fill(context, (slice, row), panes, element, fields)? {
            return Ok(Added::TooManyFields);
        }
        let closes = grid.last_time(first_window);
        if closes > context.watermark {
            context.set_filling(Some(Filling { bounds: (slice, slice_end), closes, row: shortcut }));
            return Ok(Added::Taken { open: Some(closes), last, fired: None });
        }
        let first_open = grid.first_window_after(context.watermark);
        let first_kept = grid.first_window_after(context.watermark - panes.lateness).max(first_window);
        let fired = (first_kept < first_open).then(|| (grid.last_time(first_kept), last.min(context.watermark)));
        Ok(Added::Taken { open: (first_open <= last_window).then(|| grid.last_time(first_open)), last, fired })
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
        let mut row = context.state().lease_or(&row_key, Slice::default)?;
        let summary = if grid.is_tumbling() { &row.summary } else { &merged };
        let draft = PaneDraft { bounds: grid.bounds(window), summary, sent: row.sent, replaces: &[], inherited: None };
        if let Some(sent) = panes.send(context, draft, pane)? {
            row.sent = Some(sent);
        }
        context.state().release(row)
    }

    /// Adds a reading to a slice, and returns whether the slice had room for the reading's fields.
    #[inline(always)]
    fn fill(
        &self,
        context: &mut Context,
        (slice, mut row): (i64, Lease<Slice>),
        panes: &Panes,
        element: &Element,
        fields: &[Field],
    ) -> Result<bool> {
        let has_room = row.summary.has_room_for(fields, panes.max_fields);
        if has_room {
            panes.add_to(context, &mut row.summary, element, fields);
            if panes.series.is_some() {
                panes.add_points(context, element, fields, self.0.slice_start(slice))?;
            }
            if context.merges().is_some_and(|merges| merges.has_seen(slice)) {
                context.replace_merges(None);
            }
        }
        context.state().release(row)?;
        Ok(has_room)
    }
}

impl Assigner for Sliced {
    fn add(&self, context: &mut Context, panes: &Panes, element: &Element, fields: &[Field]) -> Result<Added> {
        let position = self.0.position(element.sample.time());
        if let Some(Filling { bounds: (slice, end), closes, row }) = context.filling()
            && (slice..end).contains(&position)
            && closes > context.watermark
            && let Some(row) = context.state().lease_again::<Slice>(row)?
        {
            if self.0.is_tumbling() || row.summary.has_all(fields) {
                let has_room = self.fill(context, (slice, row), panes, element, fields)?;
                return Ok(if has_room { Added::Again } else { Added::TooManyFields });
            }
            context.state().release(row)?;
        }
        self.add_anywhere(context, panes, element, fields, position)
    }

    fn is_all_open(&self, context: &mut Context, panes: &Panes, time: EventTime) -> Result<bool> {
        Ok(!panes.is_gone(context, self.0.last_time(self.0.first_window(self.0.position(time)))))
    }

    fn touch(&self, context: &mut Context, time: EventTime) -> Result<Added> {
        let grid = &self.0;
        let position = grid.position(time);
        let last = grid.last_time(grid.last_window(position));
        if last <= context.watermark {
            return Ok(Added::Again);
        }
        let row_key = key(context, grid.slice(position).0);
        let mut row = context.state().lease_or(&row_key, Slice::default)?;
        if row.is_new() {
            *row = Slice::default();
        }
        context.state().release(row)?;
        let open = grid.last_time(grid.first_window_after(context.watermark.max(time - Span::MILLI)));
        Ok(Added::Taken { open: Some(open), last, fired: None })
    }

    fn send(&self, context: &mut Context, panes: &Panes, last: EventTime, pane: Pane) -> Result<()> {
        // Where a zone skips an hour, several windows end at one time.
        let mut window = self.0.first_window(self.0.position(last));
        while self.0.last_time(window) == last {
            self.send_window(context, panes, window, pane)?;
            window = self.0.next(window);
        }
        Ok(())
    }

    fn next(&self, context: &mut Context, last: EventTime) -> Result<Option<EventTime>> {
        let window = self.0.first_window_after(last);
        let Some(slice) = first_slice(context, window)? else { return Ok(None) };
        let next = self.0.first_window(slice).max(window);
        Ok(Some(self.0.last_time(next)))
    }

    fn open(&self, peek: &Peek, parts: &Key, last: EventTime) -> Result<Vec<(Bounds, Summary)>> {
        let grid = &self.0;
        let mut windows = Vec::new();
        let mut slices = Peeked { peek, parts };
        let mut merges = Merges::default();
        let mut window = if EventTime::PLAUSIBLE.contains(&last) { grid.first_window_after(last) } else { i64::MIN };
        while let Some(first) = first_under(peek.rows, parts, window)?
            && windows.len() < MAX_SHOWN
        {
            window = grid.first_window(first).max(window);
            windows.push((grid.bounds(window), merges.summary(window..grid.beyond(window), &mut slices)?));
            window = grid.next(window);
        }
        windows.retain(|(_, summary)| summary.readings > 0);
        Ok(windows)
    }

    fn purge(&self, context: &mut Context, last: EventTime) -> Result<(Option<EventTime>, EventTime)> {
        let grid = &self.0;
        let first_kept = grid.first_window_after(last);
        let mut first = first_slice(context, i64::MIN)?;
        while let Some(slice) = first
            && slice < first_kept
        {
            let row_key = key(context, slice);
            context.state().delete(&row_key)?;
            first = first_slice(context, slice)?;
        }
        if first.is_none() && !grid.is_tumbling() {
            names::forget(context)?;
        }
        let next = first.map(|slice| grid.last_time(grid.last_window(slice)));
        Ok((next, grid.slice_start(first_kept)))
    }
}
