//! Watches the engine for operators: for `tail` and `capture`, and to remember the recent past. It all stays in memory,
//! and is bounded.

mod history;
mod subscription;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::Input;
use crate::gateway::Observer;
use crate::model::record::{Body, Origin, Publication, Record};
use crate::model::time::Moment;
use crate::plan::Plan;
use crate::replay::Recorder;

pub(crate) use history::History;
pub(crate) use subscription::Subscription;

/// Events and rejections that are remembered of each kind, and of one sender among them.
const RECENT: (usize, usize) = (50, 5);
/// A larger event is not remembered.
const LARGEST_RECENT: usize = 16 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub source: Option<String>,
    pub device: Option<String>,
    /// Empty for all.
    pub types: Vec<String>,
}

impl Filter {
    fn takes_type(&self, kind: &str) -> bool {
        self.types.is_empty() || self.types.iter().any(|own| own == kind)
    }

    fn takes(&self, kind: &str, (source, device): (Option<&str>, Option<&str>)) -> bool {
        let fits = |wanted: &Option<String>, own| wanted.is_none() || wanted.as_deref() == own;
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
    history: Option<History>,
}

pub(crate) struct Tap(RefCell<Inner>);

impl Tap {
    pub(super) fn new(plan: &Plan) -> Tap {
        let history = plan.status.as_ref().map(|_| History::default());
        Tap(RefCell::new(Inner { history, recorder: Recorder::new(plan), ..Inner::default() }))
    }

    pub fn tail(&self, filter: Filter) -> Arc<Subscription> {
        let subscription = Arc::<Subscription>::default();
        self.0.borrow_mut().tails.push((filter, subscription.clone()));
        subscription
    }

    pub fn capture(&self, now: Moment) -> Arc<Subscription> {
        let (mut inner, subscription) = (self.0.borrow_mut(), Arc::<Subscription>::default());
        inner.recorder.prelude(now).into_iter().for_each(|line| _ = subscription.push(line));
        inner.captures.push(subscription.clone());
        subscription
    }

    /// The latest rejections or events, oldest first.
    pub fn recent(&self, kind: &str, filter: &Filter) -> Vec<Publication> {
        let inner = self.0.borrow();
        let all = if kind == "event" { &inner.events } else { &inner.rejections };
        all.iter().filter(|recent| filter.takes(kind, recent.record.body.sender())).cloned().collect()
    }

    pub fn with_history<T>(&self, look: impl FnOnce(&mut History) -> T) -> Option<T> {
        self.0.borrow_mut().history.as_mut().map(look)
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
        let Inner { tails, recorder, rejections, events, history, .. } = &mut *self.0.borrow_mut();
        let (kind, sender) = (record.body.kind(), record.body.sender());
        let json = || record.to_json(origin).ok();
        recorder.note_record();
        for (_, subscription) in tails.iter().filter(|(filter, _)| filter.takes(kind, sender)) {
            json().map(|line| subscription.push(line));
        }
        let recent = match &record.body {
            Body::Rejected(_) => rejections,
            Body::Event(_) => events,
            Body::Window(window) => return history.iter_mut().for_each(|history| history.add(window, record.at)),
            _ => return,
        };
        if json().is_none_or(|json| json.len() > LARGEST_RECENT) {
            return;
        }
        // One bad device must not push out what is known of the others.
        let mut own =
            recent.iter().enumerate().filter(|(_, other)| other.record.body.sender() == sender).map(|(at, _)| at);
        let oldest_own = own.next().filter(|_| own.count() + 1 >= RECENT.1);
        oldest_own.or((recent.len() >= RECENT.0).then_some(0)).map(|at| recent.remove(at));
        recent.push_back(Publication { origin: origin.clone(), record: record.clone() });
    }

    /// No one configuration would replay both what came before and what comes now.
    fn replan(&self, plan: &Plan) {
        let mut inner = self.0.borrow_mut();
        inner.captures.drain(..).for_each(|subscription| subscription.close("the configuration was reloaded"));
        inner.recorder.replan(plan);
    }

    fn wants_readings(&self) -> bool {
        self.0.borrow().tails.iter().any(|(filter, _)| filter.takes_type("reading"))
    }
}
