//! The real gateway, engine and store on virtual time, between simulated peers and a simulated disk.

use std::cell::Cell;
use std::rc::Rc;

use tidegate::gateway::{Action, ConnectionId, Event, Gateway, Hardware, Host, Tuning};
use tidegate::plan::Plan;
use tidegate::storage::history::{Entry, Selection};
use tidegate::time::{Moment, Mono, Span, Wall};

use crate::common::T0;
use crate::medium::{Fault, Medium};
use crate::peers::Sender;
use crate::upstream::Upstream;

pub type Outcome<T = ()> = Result<T, String>;

#[derive(Clone)]
pub struct Machine {
    pub now: Rc<Cell<Moment>>,
    boots: u32,
}

impl Host for Machine {
    fn now(&mut self) -> Moment {
        self.now.get()
    }

    fn boot(&self) -> String {
        self.boots.to_string()
    }

    fn hardware(&self) -> Hardware {
        Hardware::default()
    }

    fn random(&mut self) -> std::io::Result<u64> {
        Ok(self.boots.into())
    }

    fn cpu_time(&self) -> Span {
        Span::ZERO
    }
}

pub struct World {
    pub plan: Plan,
    pub tuning: Tuning,
    pub medium: Medium,
    pub machine: Machine,
    pub gateway: Gateway,
    pub senders: Vec<Sender>,
    pub upstreams: Vec<Upstream>,
    /// The next replies to a sender get lost, and its connection with them.
    pub loses_replies: bool,
    links: u64,
}

impl World {
    pub fn new(configuration: &str, senders: Vec<Sender>, tuning: Tuning, seed: u64) -> World {
        let plan = tidegate::config::parse(configuration).unwrap_or_else(|error| panic!("{error}"));
        let now = Rc::new(Cell::new(Moment { wall: Wall(T0), mono: Mono(1000), synced: true }));
        let (medium, machine) = (Medium::new(seed), Machine { now, boots: 0 });
        let gateway = Gateway::new(plan.clone(), Rc::new(medium.clone()), Box::new(machine.clone()), tuning.clone());
        let upstreams = Upstream::all_of(&plan);
        World { plan, tuning, medium, machine, gateway, senders, upstreams, loses_replies: false, links: 0 }
    }

    pub fn change_clock(&mut self, change: impl FnOnce(&mut Moment)) {
        let mut now = self.machine.now.get();
        change(&mut now);
        self.machine.now.set(now);
    }

    pub fn pass(&mut self, time: Span) {
        self.change_clock(|now| (now.wall, now.mono) = (now.wall + time, now.mono + time));
    }

    /// Ends the process, and starts another after a time.
    pub fn crash(&mut self, fault: Fault, downtime: Span) {
        let fault = *self.medium.state().struck.get_or_insert(fault);
        self.pass(downtime);
        if fault == Fault::PowerCut {
            self.machine.boots += 1;
            self.change_clock(|now| now.mono = Mono(1000));
        }
        let (disk, host) = (Rc::new(self.medium.clone()), Box::new(self.machine.clone()));
        self.gateway = Gateway::new(self.plan.clone(), disk, host, self.tuning.clone());
        self.medium.state().revive();
        self.senders.iter_mut().for_each(|sender| sender.link = None);
        for (sink, upstream) in self.upstreams.iter_mut().enumerate() {
            upstream.restart(&self.plan, sink);
        }
    }

    pub fn tell(&mut self, event: Event) -> Outcome {
        self.gateway.handle(event).map_err(|error| format!("the gateway gave up: {error}"))?;
        self.poll().map(drop)
    }

    /// The disk stalls, and these events, each with its time from now, wait until it is back.
    pub fn tell_after_stall(&mut self, stall: Span, events: impl IntoIterator<Item = (Span, Event)>) -> Outcome {
        let began = self.machine.now.get().mono;
        self.pass(stall);
        for (after, event) in events {
            let outcome =
                self.gateway.poll_until(began + after).and_then(|_| self.gateway.handle_arrived(event, began + after));
            outcome.map_err(|error| format!("the gateway gave up: {error}"))?;
        }
        self.poll().map(drop)
    }

    /// The readings in the history, oldest first.
    pub fn history(&self, selection: Selection) -> Vec<Entry> {
        let mut scan = self.gateway.scan_history(selection).unwrap();
        std::iter::from_fn(|| scan.next_entry().unwrap().cloned()).collect()
    }

    /// Whatever the gateway released before a fault struck it gets out.
    pub fn poll(&mut self) -> Outcome<Span> {
        let wait = self.gateway.poll().map_err(|error| format!("the gateway gave up: {error}"))?;
        let mut closed = Vec::new();
        for action in self.gateway.actions() {
            let (link, replies) = match action {
                Action::Reply(link, replies) => {
                    (link, Some(replies).filter(|_| !std::mem::take(&mut self.loses_replies)))
                }
                Action::Close(link) => (link, None),
                Action::Hand { sink, handover } => {
                    self.upstreams[sink].driver.take(handover, self.machine.now.get().mono);
                    continue;
                }
            };
            match (self.senders.iter_mut().find(|sender| sender.link == Some(link)), replies) {
                (Some(sender), Some(replies)) => replies.into_iter().for_each(|reply| sender.take(reply)),
                (Some(sender), None) => closed.extend(sender.link.take()),
                (None, _) => {}
            }
        }
        closed.into_iter().try_for_each(|link| self.tell(Event::Closed { connection: link, orderly: false }))?;
        Ok(wait)
    }

    /// Connects a sender if need be, and has it send what it can.
    pub fn send(&mut self, sender: usize) -> Outcome {
        if self.senders[sender].link.is_none() && self.gateway.is_open() {
            self.links += 1;
            let opened = self.senders[sender].connect(ConnectionId(self.links));
            self.tell(opened)?;
            (0..self.plan.sources.len()).try_for_each(|source| self.tell(Event::SourceState { source, up: true }))?;
        }
        self.senders[sender].packets().map_or(Ok(()), |packets| self.tell(packets))
    }

    /// Brings a sink's network up or down. The sink notices at once.
    pub fn connect_sink(&mut self, sink: usize, is_up: bool) -> Outcome {
        if self.upstreams[sink].network.is_up == is_up {
            return Ok(());
        }
        self.upstreams[sink].set_up(is_up, self.machine.now.get().mono);
        self.drive(sink)
    }

    /// Runs a sink's driver until it has nothing more to report.
    fn drive(&mut self, sink: usize) -> Outcome {
        loop {
            let reports = self.upstreams[sink].drive(self.machine.now.get().mono);
            if reports.is_empty() {
                return Ok(());
            }
            reports.into_iter().try_for_each(|report| self.tell(Event::Sink { sink, report }))?;
        }
    }

    /// Upstream will never take the oldest record that is on its way. Returns the record's number.
    pub fn refuse_oldest(&mut self, sink: usize) -> u64 {
        let sequence = self.upstreams[sink].refuse_oldest();
        self.drive(sink).unwrap();
        sequence
    }

    /// Has upstream read as many as `most` messages.
    pub fn deliver(&mut self, sink: usize, mut most: usize, acks_get_back: bool) -> Outcome {
        self.drive(sink)?;
        loop {
            let count = self.upstreams[sink].serve(most, self.machine.now.get().mono)?;
            most -= count;
            if !acks_get_back && count > 0 {
                self.upstreams[sink].lose_answers();
            }
            self.drive(sink)?;
            if count == 0 || !acks_get_back {
                return Ok(());
            }
        }
    }

    /// Lets time pass, with every sender and connected sink doing its best.
    pub fn run_for(&mut self, time: Span) -> Outcome {
        let end = self.machine.now.get().mono + time;
        while self.machine.now.get().mono < end {
            (0..self.senders.len()).try_for_each(|sender| self.send(sender))?;
            (0..self.upstreams.len()).try_for_each(|sink| self.deliver(sink, usize::MAX, true))?;
            let wait = self.poll()?;
            let sinks_due = self.upstreams.iter().filter_map(Upstream::next_due).min();
            let sinks_wait = sinks_due.map_or(Span::HOUR, |due| (due - self.machine.now.get().mono).max(Span(1)));
            let is_busy = self.senders.iter().any(|sender| !sender.is_done());
            self.pass(wait.clamp(Span(10), if is_busy { Span(50) } else { Span::SECOND }).min(sinks_wait));
        }
        Ok(())
    }
}
