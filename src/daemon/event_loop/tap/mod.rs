//! Watches the engine for operators: for `tail` and `capture`, and to remember the recent past. All that it keeps is
//! bounded.

pub(crate) mod marks;
mod subscription;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::Input;
use crate::gateway::Observer;
use crate::model::record::{Body, Origin, Publication, Record};
use crate::model::time::Moment;
use crate::plan::Plan;
use crate::replay::Recorder;

use marks::MarkLog;
pub(crate) use subscription::Subscription;

/// How many events are remembered, and how many rejections.
const MAX_RECENT: usize = 50;
/// How many of the remembered events, or rejections, may come from one sender.
const MAX_RECENT_PER_SENDER: usize = 5;
/// An event or a rejection with more JSON than this is not remembered.
const MAX_RECENT_BYTES: usize = 16 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub source: Option<String>,
    pub device: Option<String>,
    /// The types of record to take. An empty list takes every type.
    pub types: Vec<String>,
}

impl Filter {
    fn takes_type(&self, kind: &str) -> bool {
        self.types.is_empty() || self.types.iter().any(|wanted| wanted == kind)
    }

    fn takes(&self, kind: &str, (source, device): (Option<&str>, Option<&str>)) -> bool {
        let fits = |wanted: &Option<String>, actual| wanted.is_none() || wanted.as_deref() == actual;
        self.takes_type(kind) && fits(&self.source, source) && fits(&self.device, device)
    }
}

#[derive(Default)]
struct Inner {
    tails: Vec<(Filter, Arc<Subscription>)>,
    captures: Vec<Arc<Subscription>>,
    recorder: Recorder,
    rejections: VecDeque<Publication>,
    events: VecDeque<Publication>,
    /// Kept only for the status page.
    marks: Option<MarkLog>,
}

pub(crate) struct Tap(RefCell<Inner>);

impl Tap {
    pub(super) fn new(plan: &Plan, dir: &Path) -> Tap {
        let marks = plan.status.as_ref().map(|_| MarkLog::new(dir));
        Tap(RefCell::new(Inner { marks, recorder: Recorder::new(plan), ..Inner::default() }))
    }

    pub fn tail(&self, filter: Filter) -> Arc<Subscription> {
        let subscription = Arc::<Subscription>::default();
        self.0.borrow_mut().tails.push((filter, subscription.clone()));
        subscription
    }

    pub fn capture(&self, now: Moment) -> Arc<Subscription> {
        let mut inner = self.0.borrow_mut();
        let subscription = Arc::<Subscription>::default();
        for line in inner.recorder.prelude(now) {
            subscription.push(line);
        }
        inner.captures.push(subscription.clone());
        subscription
    }

    /// The latest rejections or events, oldest first.
    pub fn recent(&self, kind: &str, filter: &Filter) -> Vec<Publication> {
        let inner = self.0.borrow();
        let all = if kind == "event" { &inner.events } else { &inner.rejections };
        all.iter().filter(|recent| filter.takes(kind, recent.record.body.sender())).cloned().collect()
    }

    pub fn marks_dir(&self) -> Option<PathBuf> {
        self.0.borrow().marks.as_ref().map(|marks| marks.dir.clone())
    }
}

impl Observer for Tap {
    fn input(&self, now: Moment, input: &Input) {
        let Inner { captures, recorder, tails, .. } = &mut *self.0.borrow_mut();
        recorder.note(now, input);
        tails.retain(|(_, subscription)| subscription.has_reader());
        if !captures.is_empty()
            && let Some(line) = recorder.line(now, input)
        {
            // A capture with a hole in it would mislead.
            captures.retain(|subscription| {
                let is_kept = subscription.has_reader() && subscription.push(line.clone());
                if !is_kept {
                    subscription.close("it could not be written as fast as readings came");
                }
                is_kept
            });
        }
    }

    fn record(&self, record: &Record, origin: &Origin) {
        let Inner { tails, recorder, rejections, events, marks, .. } = &mut *self.0.borrow_mut();
        let kind = record.body.kind();
        let sender = record.body.sender();
        let json = || record.to_json(origin).ok();
        recorder.note_record();
        for (_, subscription) in tails.iter().filter(|(filter, _)| filter.takes(kind, sender)) {
            if let Some(line) = json() {
                subscription.push(line);
            }
        }
        let recent = match &record.body {
            Body::Rejected(_) => rejections,
            Body::Event(event) => {
                _ = marks.as_mut().map(|marks| marks.add(event));
                events
            }
            _ => return,
        };
        if json().is_none_or(|json| json.len() > MAX_RECENT_BYTES) {
            return;
        }
        // A sender at its limit loses its own oldest entry, so that one bad device can't push out the others' entries.
        let mut from_sender = recent.iter().enumerate().filter(|(_, entry)| entry.record.body.sender() == sender);
        if let Some((oldest, _)) = from_sender.next()
            && 1 + from_sender.count() >= MAX_RECENT_PER_SENDER
        {
            recent.remove(oldest);
        } else if recent.len() >= MAX_RECENT {
            recent.pop_front();
        }
        recent.push_back(Publication { origin: origin.clone(), record: record.clone() });
    }

    /// Ends the captures, since no single configuration could replay the input from both before and after a reload.
    fn replan(&self, plan: &Plan) {
        let mut inner = self.0.borrow_mut();
        for subscription in inner.captures.drain(..) {
            subscription.close("the configuration was reloaded");
        }
        inner.recorder.replan(plan);
    }

    fn wants_readings(&self) -> bool {
        self.0.borrow().tails.iter().any(|(filter, _)| filter.takes_type("reading"))
    }
}
