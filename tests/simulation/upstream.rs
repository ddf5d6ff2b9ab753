//! A sink of a simulation: the real driver, a link of some speed, and a server that checks what it is given.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;
use tidegate::connector::sink::driver::{
    Answer, Cause, Driver, Failure, Link, MessageId, Output, Sent, Signal, Terms, Unsent,
};
use tidegate::gateway::{OutboundRecord, Report};
use tidegate::plan::Plan;
use tidegate::time::{Mono, Span};

/// What a server does with a message.
pub enum Conduct {
    Take,
    Ignore,
    Answer(Answer),
    HangUp,
}

pub type Behaviour = Box<dyn FnMut(&[OutboundRecord], Mono) -> Conduct>;

/// A message on its way, or else a ping.
struct Flight {
    arrives: Mono,
    message: Option<(MessageId, Vec<OutboundRecord>)>,
}

#[derive(Default)]
pub struct Network {
    pub is_up: bool,
    /// Absent for a link that takes no time.
    pub bytes_per_second: Option<usize>,
    pub latency: Span,
    /// With a timeout, the link carries one message at a time, as HTTP does.
    pub timeout: Option<Span>,
    pub connections: usize,
    now: Mono,
    busy_until: Mono,
    gives_up_at: Option<Mono>,
    flights: VecDeque<Flight>,
    signals: Vec<Signal>,
}

impl Network {
    fn carry(&mut self, bytes: usize, message: Option<(MessageId, Vec<OutboundRecord>)>) {
        let transfer = self.bytes_per_second.map_or(0, |rate| bytes * 1000 / rate);
        self.busy_until = self.busy_until.max(self.now) + Span(transfer as i64);
        self.flights.push_back(Flight { arrives: self.busy_until + self.latency, message });
    }

    fn fail(&mut self, cause: Cause) {
        self.hang_up();
        self.signals.push(Signal::Failed(Failure::new(cause, format!("{cause:?}"))));
    }
}

impl Link for Network {
    fn connect(&mut self) {
        if !self.is_up {
            return self.fail(Cause::Other);
        }
        self.connections += 1;
        let is_greeted = self.timeout.is_none();
        let window = if is_greeted { 100 } else { 1 };
        self.signals.push(Signal::Connected(Terms {
            description: "is up".into(),
            window,
            is_greeted,
            timeout: self.timeout,
        }));
    }

    fn hang_up(&mut self) {
        self.flights.clear();
        self.gives_up_at = None;
        self.busy_until = self.now;
    }

    fn go_together(&self, _: &OutboundRecord, _: &OutboundRecord) -> bool {
        true
    }

    fn send(&mut self, id: MessageId, records: &[&OutboundRecord], max_bytes: usize) -> Result<Sent, Unsent> {
        let bytes = records.iter().map(|outbound| outbound.json.len()).sum::<usize>() + 50;
        if bytes > max_bytes {
            return Err(Unsent::TooLarge { bytes, max_bytes });
        }
        self.carry(bytes, Some((id, records.iter().copied().cloned().collect())));
        Ok(Sent { bytes, packets: 1 })
    }

    fn allow(&mut self, extra: Span) {
        self.gives_up_at = self.timeout.map(|timeout| self.now + timeout + extra);
    }

    fn ping(&mut self) {
        self.carry(2, None);
    }
}

pub struct Upstream {
    pub driver: Driver,
    pub network: Network,
    pub behaviour: Behaviour,
    /// When the driver wants to be called.
    due: Option<Mono>,
    /// By the number in the outbox, and by the first half of the id.
    by_sequence: BTreeMap<(u64, u64), Vec<u8>>,
    /// The highest number of each lane.
    newest: [u64; 2],
    /// A gateway that has lost its state numbers its records afresh, and a server that drops some gets others first.
    pub takes_any_order: bool,
    /// Each record once.
    pub records: Vec<Value>,
    /// The number of every record that was taken, repeats too, and the time.
    pub arrivals: Vec<(u64, Mono)>,
    /// What the driver has said, apart from its reports.
    pub log: Vec<Output>,
}

fn new_driver(plan: &Plan, sink: usize) -> Driver {
    Driver::new(plan.sinks[sink].target.sending().unwrap_or_default(), Span::seconds(10), 1)
}

impl Upstream {
    pub fn all_of(plan: &Plan) -> Vec<Upstream> {
        (0..plan.sinks.len()).map(|sink| Upstream::new(plan, sink)).collect()
    }

    fn new(plan: &Plan, sink: usize) -> Upstream {
        Upstream {
            driver: new_driver(plan, sink),
            network: Network::default(),
            behaviour: Box::new(|_, _| Conduct::Take),
            due: None,
            by_sequence: BTreeMap::new(),
            newest: [0; 2],
            takes_any_order: false,
            records: Vec::new(),
            arrivals: Vec::new(),
            log: Vec::new(),
        }
    }

    /// What the sink holds goes with the process.
    pub fn restart(&mut self, plan: &Plan, sink: usize) {
        self.driver = new_driver(plan, sink);
        let Network { bytes_per_second, latency, timeout, .. } = self.network;
        self.network = Network { bytes_per_second, latency, timeout, ..Network::default() };
    }

    /// Each record that has come, once and as it came, in the order of their numbers.
    pub fn lines(&self) -> Vec<u8> {
        self.by_sequence.values().flat_map(|json| json.iter().chain(b"\n")).copied().collect()
    }

    pub fn set_up(&mut self, is_up: bool, now: Mono) {
        self.network.now = now;
        self.network.is_up = is_up;
        self.network.connect();
    }

    /// When something happens next.
    pub fn next_due(&self) -> Option<Mono> {
        let arrival = self.network.flights.front().map(|flight| flight.arrives);
        [self.due, arrival, self.network.gives_up_at].into_iter().flatten().min().filter(|_| self.network.is_up)
    }

    /// Lets the driver hear and send all that it can, and returns its reports.
    pub fn drive(&mut self, now: Mono) -> Vec<Report> {
        self.network.now = now;
        loop {
            for signal in std::mem::take(&mut self.network.signals) {
                self.driver.hear(signal, now, &mut self.network);
            }
            self.due = self.driver.advance(now, &mut self.network);
            if self.network.signals.is_empty() {
                break;
            }
        }
        let mut reports = Vec::new();
        for output in self.driver.outputs() {
            match output {
                Output::Report(report) => reports.push(report),
                other => self.log.push(other),
            }
        }
        reports
    }

    /// The server finds the oldest record on its way too large. Returns the record's number.
    pub fn refuse_oldest(&mut self) -> u64 {
        let sequence = |flight: &Flight| flight.message.as_ref().map_or(u64::MAX, |(_, records)| records[0].sequence);
        let index =
            (0..self.network.flights.len()).min_by_key(|index| sequence(&self.network.flights[*index])).unwrap();
        let (id, records) = self.network.flights.remove(index).unwrap().message.unwrap();
        self.network.signals.push(Signal::Answer(id, Answer::Impossible("it is too large".into())));
        records[0].sequence
    }

    /// Has the server read the messages that have arrived, up to a number. Returns how many there were.
    pub fn serve(&mut self, most: usize, now: Mono) -> Result<usize, String> {
        let mut count = 0;
        while count < most
            && let Some(flight) = self.network.flights.pop_front_if(|flight| flight.arrives <= now)
        {
            count += 1;
            let Some((id, records)) = flight.message else {
                self.network.signals.push(Signal::Pong);
                continue;
            };
            let answer = match (self.behaviour)(&records, now) {
                Conduct::Take => {
                    records.iter().try_for_each(|outbound| self.store(outbound, now))?;
                    Answer::Taken(None)
                }
                Conduct::Answer(answer) => answer,
                Conduct::Ignore => continue,
                Conduct::HangUp => {
                    self.network.fail(Cause::HangUp);
                    continue;
                }
            };
            self.network.gives_up_at = None;
            self.network.signals.push(Signal::Answer(id, answer));
        }
        if self.network.gives_up_at.is_some_and(|time| time <= now) {
            self.network.fail(Cause::Silence);
        }
        Ok(count)
    }

    /// The last answers get lost, and their connection with them.
    pub fn lose_answers(&mut self) {
        self.network.signals.clear();
        self.network.fail(Cause::Silence);
        self.network.connect();
    }

    fn store(&mut self, outbound: &OutboundRecord, now: Mono) -> Result<(), String> {
        let json = String::from_utf8_lossy(&outbound.json);
        let newest = &mut self.newest[outbound.lane() as usize];
        match self.by_sequence.insert((outbound.sequence, outbound.publication.origin.store), outbound.json.to_vec()) {
            Some(earlier) if earlier == outbound.json => {}
            Some(earlier) => {
                return Err(format!("one id came with two contents: {} and {json}", String::from_utf8_lossy(&earlier)));
            }
            None if outbound.sequence < *newest && !self.takes_any_order => {
                return Err(format!("a record came out of order: {json}"));
            }
            None => self.records.push(serde_json::from_str(&json).unwrap()),
        }
        *newest = outbound.sequence.max(*newest);
        self.arrivals.push((outbound.sequence, now));
        Ok(())
    }
}
