//! When the gateway could hear its devices. Silence counts only then, and a source that stays down gives an event.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::address::SourceId;
use super::catalog::Source;
use super::world::World;
use crate::state::{Key, Result, Space};
use crate::time::{Mono, Span};

const OUTAGE: Span = Span::MINUTE;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Hearing {
    /// The last start, pause or end of a pause.
    since: Option<Mono>,
    paused: bool,
    /// By source id.
    lines: Vec<Line>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Line {
    down: bool,
    since: Option<Mono>,
    /// Its outage has been announced, and its return will be.
    announced: bool,
    wake: Option<Mono>,
}

impl Hearing {
    fn line(&self, source: SourceId) -> Line {
        self.lines.get(usize::from(source.0)).copied().unwrap_or_default()
    }

    fn set_line(&mut self, source: SourceId, line: Line) {
        let at = usize::from(source.0);
        self.lines.resize(self.lines.len().max(at + 1), Line::default());
        self.lines[at] = line;
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn can_hear(&self, source: SourceId) -> bool {
        !self.paused && !self.line(source).down
    }

    /// From when the silence of a device counts.
    #[inline]
    pub fn quiet_since(&self, source: SourceId, heard: Mono) -> Mono {
        self.since.max(self.line(source).since).map_or(heard, |since| since.max(heard))
    }

    /// When a device is forgotten, or an instance expires. A restart doesn't begin the whole wait anew, or a gateway
    /// that is restarted weekly would forget nothing; it leaves time for a backlog to arrive.
    pub fn lapses_at(&self, source: Option<SourceId>, heard: Mono, after: Span) -> Mono {
        (heard + after).max(self.quiet_since(source.unwrap_or(SourceId(0)), heard) + after.min(Span::HOUR))
    }
}

pub(crate) fn address(source: SourceId) -> Key {
    Key::new(Space::Root).id(source.0)
}

impl World<'_> {
    pub fn set_paused(&mut self, paused: bool) {
        self.root.hearing.paused = paused;
        self.root.hearing.since = Some(self.now());
        self.root.changed = true;
    }

    /// The gateway was down.
    pub fn restart_hearing(&mut self, paused: bool) -> Result<()> {
        self.set_paused(paused);
        self.review_lines()
    }

    /// A source that is no longer configured is deaf for good, and no one needs to be told.
    pub fn review_lines(&mut self) -> Result<()> {
        for source in &self.catalog.sources {
            let mut line = self.root.hearing.line(source.id);
            let is_planned = self.catalog.planned.contains(&source.id);
            line.down |= !is_planned;
            line.wake = self.wake(|| address(source.id), line.wake, None)?;
            self.store_line(source, line, is_planned)?;
        }
        Ok(())
    }

    pub fn set_source(&mut self, source: &Source, up: bool) -> Result<()> {
        let mut line = self.root.hearing.line(source.id);
        if line.down != up {
            return Ok(());
        }
        (line.down, line.since) = (!up, Some(self.now()));
        if up && std::mem::take(&mut line.announced) {
            self.announce(&source.name, json!({ "state": "source_up" }));
        }
        self.store_line(source, line, true)
    }

    pub fn announce_outage(&mut self, source: &Source) -> Result<()> {
        self.announce(&source.name, json!({ "state": "source_down" }));
        self.store_line(source, Line { announced: true, wake: None, ..self.root.hearing.line(source.id) }, true)
    }

    fn store_line(&mut self, source: &Source, mut line: Line, is_watched: bool) -> Result<()> {
        let due = (is_watched && line.down && !line.announced).then(|| self.now() + OUTAGE);
        line.wake = self.wake(|| address(source.id), line.wake, due)?;
        self.root.hearing.set_line(source.id, line);
        self.root.changed = true;
        Ok(())
    }
}
