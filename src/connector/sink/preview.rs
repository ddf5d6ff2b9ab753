//! Shows the messages that a network sink would send, for `tidegate replay --sink`. The real driver runs on the
//! records' own time.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::TYPES;
use super::compose::{Composer, Packet};
use super::driver::{Answer, Driver, Link, MessageId, Output, Sent, Signal, Terms, Unsent};
use crate::gateway::{Handover, OutboundRecord, Report};
use crate::model::record::Publication;
use crate::model::time::{Mono, Span};
use crate::plan::{Plan, Selection, Sending};

/// A link that takes every message at once.
struct Collector {
    composer: Box<dyn Composer>,
    packets: Vec<Packet>,
    signals: Vec<Signal>,
}

impl Link for Collector {
    fn connect(&mut self) {
        self.signals.push(Signal::Connected(Terms {
            description: String::new(),
            window: 1,
            is_greeted: true,
            timeout: Some(Span::HOUR),
        }));
    }

    fn hang_up(&mut self) {}

    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        self.composer.go_together(one, other)
    }

    fn send(&mut self, id: MessageId, records: &[&OutboundRecord], _: usize) -> Result<Sent, Unsent> {
        let packets = self.composer.compose(records).map_err(Unsent::Impossible)?;
        let sent = Sent { bytes: 0, packets: packets.len() };
        self.packets.extend(packets);
        self.signals.push(Signal::Answer(id, Answer::Taken(None)));
        Ok(sent)
    }

    fn allow(&mut self, _: Span) {}
}

pub(crate) struct Preview<W> {
    selection: Selection,
    drops_late_events: bool,
    driver: Driver,
    link: Collector,
    now: Mono,
    output: W,
    /// How many records would be dead letters.
    pub failures: u64,
    /// The number of the first of them, and the reason.
    pub first_failure: Option<(u64, String)>,
}

impl<W: Write> Preview<W> {
    pub fn new(plan: &Plan, name: &str, output: W) -> Result<Preview<W>, String> {
        let Some(sink) = plan.sinks.iter().find(|sink| sink.name == name) else {
            let names = Vec::from_iter(plan.sinks.iter().map(|sink| sink.name.as_str()));
            return Err(format!("the configuration has no sink {name:?}; it has `{}`", names.join("`, `")));
        };
        let sink_type = TYPES.iter().find(|sink_type| sink_type.name == sink.kind);
        let composer = sink_type.and_then(|sink_type| (sink_type.composer)(&*sink.target, &plan.gateway.id));
        let (Some(composer), Some(sending)) = (composer, sink.target.sending()) else {
            return Err(format!("a `{}` sink gets the records as they are; leave out --sink to see them", sink.kind));
        };
        Ok(Preview {
            selection: sink.selection.clone(),
            drops_late_events: sending.drops_stale(),
            driver: Driver::new(Sending { rate_limit: None, ..sending }, Span::ZERO, 0),
            link: Collector { composer, packets: Vec::new(), signals: Vec::new() },
            now: Mono(0),
            output,
            failures: 0,
            first_failure: None,
        })
    }

    pub fn take(&mut self, publication: Publication) -> io::Result<()> {
        let body = &publication.record.body;
        if !self.selection.takes(body.kind(), body.address().0) || self.drops_late_events && body.is_late_event() {
            return Ok(());
        }
        self.now = self.now.max(Mono(publication.record.at.0));
        self.send_due()?;
        let outbound = OutboundRecord::new(publication.record.sequence, publication)?;
        self.driver.take(Handover::Records(vec![outbound]), self.now);
        self.send_due()
    }

    /// Sends the batches that are still gathering.
    pub fn finish(&mut self) -> io::Result<()> {
        self.now = Mono::MAX;
        self.send_due()?;
        self.output.flush()
    }

    fn send_due(&mut self) -> io::Result<()> {
        while self.driver.advance(self.now, &mut self.link).is_some_and(|due| due <= self.now)
            || !self.link.signals.is_empty()
        {
            for signal in std::mem::take(&mut self.link.signals) {
                self.driver.hear(signal, self.now, &mut self.link);
            }
        }
        for output in self.driver.outputs() {
            if let Output::Report(Report::Refused { sequence, reason }) = output {
                self.failures += 1;
                self.first_failure.get_or_insert((sequence, reason));
            }
        }
        for Packet { address, payload, .. } in self.link.packets.drain(..) {
            match str::from_utf8(&payload.bytes) {
                // A device's text must not steer the terminal.
                Ok(text) => writeln!(
                    self.output,
                    "{address} {}",
                    text.replace(|c: char| c.is_control() && !c.is_ascii_whitespace(), "\u{FFFD}")
                )?,
                Err(_) => writeln!(self.output, "{address} {}", BASE64_STANDARD.encode(&payload.bytes))?,
            }
        }
        Ok(())
    }
}
