//! Session windows. Each reading opens a session of its own, which merges with every session that it touches.

use super::panes::{PaneDraft, Panes};
use super::{Added, Assigner, MAX_SHOWN};
use crate::aggregate::Summary;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::schema::{Bounds, RowKind, Session};
use crate::model::reading::Field;
use crate::model::record::Pane;
use crate::model::time::{EventTime, Span};
use crate::storage::{Key, Peek, Result, Row};

impl Row for Session {
    fn heap_bytes(&self) -> usize {
        self.summary.heap_bytes() + self.replaces.capacity() * size_of::<Bounds>()
    }
}

impl Session {
    /// Notes that the session's bounds are about to change, so that its next record replaces the record sent under the
    /// old bounds.
    fn outgrow(&mut self, start: EventTime) {
        if let Some(sent) = self.sent.take() {
            self.replaces = vec![(start, self.end)];
            self.inherited = Some(sent.lineage);
        }
    }

    fn absorb(&mut self, other: Session) {
        self.summary.merge(&other.summary);
        self.replaces.extend(other.replaces);
        self.inherited = match (self.inherited, other.inherited) {
            (Some(first), Some(second)) => Some(first.join(second)),
            (first, second) => first.or(second),
        };
    }
}

pub(super) struct Sessions {
    pub gap: Span,
}

fn key(context: &Context, start: EventTime) -> Key {
    RowKind::Parts.prefix(context).number(start.0)
}

fn bounds_at(context: &mut Context, key: Option<Key>) -> Result<Option<Bounds>> {
    let Some(key) = key else { return Ok(None) };
    let start = EventTime(key.after(&RowKind::Parts.prefix(context)).number()?);
    context.state().read(&key, |session: &Session| (start, session.end))
}

/// The last session that starts at or before this time.
fn last_by(context: &mut Context, time: EventTime) -> Result<Option<Bounds>> {
    let found = context.rows().last(&RowKind::Parts.prefix(context)..&key(context, time + Span::MILLI))?;
    bounds_at(context, found)
}

fn first_after(context: &mut Context, time: EventTime) -> Result<Option<Bounds>> {
    let found = context.rows().first_from(&RowKind::Parts.prefix(context), &key(context, time + Span::MILLI))?;
    bounds_at(context, found)
}

fn send_session(context: &mut Context, panes: &Panes, start: EventTime, pane: Pane) -> Result<()> {
    let row_key = key(context, start);
    let mut session = context.state().lease_or(&row_key, Session::default)?;
    let Session { end, summary, sent, replaces, inherited } = &*session;
    let draft = PaneDraft { bounds: (start, *end), summary, sent: *sent, replaces, inherited: *inherited };
    if let Some(sent) = panes.send(context, draft, pane)? {
        session.sent = Some(sent);
    }
    context.state().release(session)
}

impl Assigner for Sessions {
    fn add(&self, context: &mut Context, panes: &Panes, element: &Element, fields: &[Field]) -> Result<Added> {
        let mut start = element.sample.time();
        let mut end = start + self.gap;
        // A session is at least one gap long, so a reading touches at most two sessions.
        let later = last_by(context, end)?.filter(|touched| touched.1 >= start);
        let earlier = match later {
            Some(later) if later.0 > start => {
                last_by(context, later.0 - Span::MILLI)?.filter(|touched| touched.1 >= start)
            }
            _ => None,
        };
        let touched = || [earlier, later].into_iter().flatten();
        for (other_start, other_end) in touched() {
            start = start.min(other_start);
            end = end.max(other_end);
            let row_key = key(context, other_start);
            let has_room = context
                .state()
                .read(&row_key, |other: &Session| other.summary.has_room_for(fields, panes.max_fields))?;
            if has_room == Some(false) {
                return Ok(Added::TooManyFields);
            }
        }
        let last = end - Span::MILLI;
        if panes.is_gone(context, last) {
            return Ok(Added::Late);
        }

        let row_key = key(context, start);
        let mut session = context.state().lease_or(&row_key, Session::default)?;
        if session.end != end {
            session.outgrow(start);
            session.end = end;
        }
        for (other_start, _) in touched().filter(|other| other.0 != start) {
            let row_key = key(context, other_start);
            let other = context.state().lease_or(&row_key, Session::default)?;
            let mut other = context.state().remove(other)?;
            other.outgrow(other_start);
            session.absorb(other);
        }
        panes.add_to(context, &mut session.summary, element, fields);
        context.state().release(session)?;
        panes.add_points(context, element, fields, start)?;
        let is_open = last > context.watermark;
        Ok(Added::Taken { open: is_open.then_some(last), last, fired: (!is_open).then_some((last, last)) })
    }

    /// A reading within an open session can't reach one that is gone.
    fn is_all_open(&self, context: &mut Context, _: &Panes, time: EventTime) -> Result<bool> {
        Ok(last_by(context, time)?.is_some_and(|(_, end)| time <= end))
    }

    /// Only an input makes a session.
    fn touch(&self, _: &mut Context, _: EventTime) -> Result<Added> {
        Ok(Added::Again)
    }

    fn send(&self, context: &mut Context, panes: &Panes, last: EventTime, pane: Pane) -> Result<()> {
        match last_by(context, last)? {
            Some((start, end)) if end - Span::MILLI == last => send_session(context, panes, start, pane),
            // The session has grown since the timer was set.
            _ => Ok(()),
        }
    }

    fn next(&self, context: &mut Context, last: EventTime) -> Result<Option<EventTime>> {
        let next = match last_by(context, last)?.filter(|(_, end)| *end - Span::MILLI > last) {
            Some(grown) => Some(grown),
            None => first_after(context, last)?,
        };
        Ok(next.map(|(_, end)| end - Span::MILLI))
    }

    fn open(&self, peek: &Peek, parts: &Key, _: EventTime) -> Result<Vec<(Bounds, Summary)>> {
        let session = |key: Result<Key>| {
            let key = key?;
            let start = EventTime(key.after(parts).number()?);
            peek.read(&key, |session: &Session| ((start, session.end), session.summary.clone()))
        };
        peek.rows.keys_under(parts).take(MAX_SHOWN).filter_map(|key| session(key).transpose()).collect()
    }

    fn purge(&self, context: &mut Context, last: EventTime) -> Result<(Option<EventTime>, EventTime)> {
        let mut emptied = EventTime::MIN;
        if let Some((start, end)) = last_by(context, last)?.filter(|(_, end)| *end - Span::MILLI <= last) {
            let row_key = key(context, start);
            context.state().delete(&row_key)?;
            emptied = end - self.gap + Span::MILLI;
        }
        Ok((self.next(context, last)?, emptied))
    }
}
