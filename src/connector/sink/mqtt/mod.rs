//! The `mqtt` sink: one QoS 1 message for each record or batch. A record is reported delivered on its PUBACK, and never before.
//!
//! Some brokers say why they refuse a record, and others hang up. A hang-up may as well be the link's fault or the
//! access rules', so a record is blamed only if it ends connections that have just taken another, the *witness*.

mod settings;

use std::collections::VecDeque;

use bytes::Bytes;
use settings::Encoding;
use tokio::time::Instant;

use super::batch::{self, Batcher, Next};
use super::encode::cbor;
use super::{SinkContext, names};
use crate::connector::mqtt::{
    Broker, Client, Incoming, MqttError, NOT_AUTHORISED, Outgoing, PACKET_TOO_LARGE, Purpose, meaning,
};
use crate::connector::task::Retry;
use crate::gateway::{OutboundRecord, Report};

pub(super) use settings::MqttSink;

/// No record gets this packet id.
const STATUS_ID: u16 = u16::MAX;
/// At most so many bytes go to the header, the lengths and the packet id.
const OVERHEAD: usize = 10;
/// Unacknowledged messages, unless the broker allows fewer.
const WINDOW: u16 = 100;
/// Reason codes that are about the record itself.
const NEVER_TAKEN: [u8; 3] = [0x90, PACKET_TOO_LARGE, 0x99];
/// A record is set aside after so many hang-ups in a row that each followed a witness. No lossy link is that regular.
const CONVICTIONS: u8 = 10;

struct Item {
    outbound: OutboundRecord,
    since: Instant,
    /// Its packet id on this connection, which a batch shares.
    id: u16,
    /// Delivered, or why it never will be.
    outcome: Option<Result<(), String>>,
}

/// What has happened since a record was last settled.
#[derive(Default)]
struct Suspicion {
    /// A connection ended with records under way, so they are sent one at a time.
    is_careful: bool,
    hang_ups: u32,
    convictions: u8,
}

pub(super) struct Publisher {
    context: SinkContext,
    retry: Retry,
    broker: Broker,
    client_id: String,
    settings: MqttSink,
    batcher: Option<Batcher>,
    /// When the batch that is gathering is due.
    batch_due: Option<Instant>,
    queue: VecDeque<Item>,
    /// So many at the front of the queue have been sent on this connection.
    sent: usize,
    last_id: u16,
    last_delivered: Option<OutboundRecord>,
    suspicion: Suspicion,
}

impl Publisher {
    pub fn new(context: SinkContext, settings: MqttSink, client_id: String) -> Publisher {
        Publisher {
            retry: context.retry(10),
            broker: settings.broker.clone(),
            batcher: settings.batching.map(Batcher::new),
            batch_due: None,
            queue: VecDeque::new(),
            sent: 0,
            last_id: 0,
            last_delivered: None,
            suspicion: Suspicion::default(),
            context,
            client_id,
            settings,
        }
    }

    fn topic(&self, outbound: &OutboundRecord) -> String {
        names::topic(&self.settings.topic, &self.context.gateway, Some(outbound))
    }

    /// The error says why these records have no such form.
    fn payload(&self, records: &[&OutboundRecord]) -> Result<Bytes, String> {
        let single = records.first().filter(|_| self.batcher.is_none());
        match (self.settings.encoding, single) {
            (Encoding::Json, Some(only)) => Ok(only.json.clone()),
            (Encoding::Json, None) => Ok(batch::json_array(records.iter().copied()).into()),
            (Encoding::Cbor, Some(only)) => cbor::encode(&only.publication),
            (Encoding::Cbor, None) => {
                cbor::encode(&Vec::from_iter(records.iter().map(|outbound| &outbound.publication)))
            }
        }
    }

    pub async fn run(mut self) {
        let status = self.settings.status_topic.as_ref().map(|topic| names::topic(topic, &self.context.gateway, None));
        loop {
            let failure =
                match Client::connect(&self.broker, &self.client_id, Purpose::Publishing { will: status.as_deref() })
                    .await
                {
                    Ok(client) if client.terms.highest_qos == Some(0) => {
                        format!("is paused: {} takes no QoS 1", self.broker)
                    }
                    Ok(client) => self.session(client, status.as_deref()).await,
                    Err(error) => format!("can't connect to {}: {error}", self.broker),
                };
            self.retry.failed(format!("{failure}. Its records wait in the outbox")).await;
        }
    }

    /// Returns what ended it.
    async fn session(&mut self, mut client: Client, status: Option<&str>) -> String {
        self.retry.connected(format_args!(
            "is connected to {} ({}, client id {})",
            self.broker,
            client.version(),
            self.client_id
        ));
        self.context.report(Report::Connected(true)).await;
        self.sent = 0;
        if let Some(Err(error)) = status.map(|topic| client.framed.queue(Outgoing::Online { id: STATUS_ID, topic })) {
            return error.to_string();
        }
        let (Err(error), is_probed) = match self.send_probe(&mut client).await {
            Ok(is_probed) => (self.deliver(&mut client).await, is_probed),
            Err(error) => (Err(error), false),
        };
        self.context.report(Report::Connected(false)).await;
        // A witness speaks only for the record that came right after it.
        let is_first = self.suspicion.is_careful;
        let is_hang_up = matches!(error, MqttError::Closed | MqttError::Io(_))
            || matches!(error, MqttError::Refused(code) if NEVER_TAKEN.contains(&code));
        if let Some(batcher) = self.batcher.as_mut().filter(|_| is_hang_up && self.sent > 1) {
            batcher.shrink(self.sent);
        }
        if let Some(suspect) = self.queue.front_mut() {
            self.suspicion.is_careful = true;
            self.suspicion.hang_ups = self.suspicion.hang_ups.wrapping_add(is_hang_up.into());
            self.suspicion.convictions += u8::from(is_probed && is_first && is_hang_up);
            if self.suspicion.convictions >= CONVICTIONS {
                suspect.outcome =
                    Some(Err(format!("the broker takes other records, but hangs up on this one ({error})")));
                self.sent = self.sent.max(1);
                self.settle().await;
            }
        }
        match error {
            MqttError::Refused(NOT_AUTHORISED) if let Some(item) = self.queue.front() => {
                format!(
                    "is paused: the access rules of {} don't authorise it to publish on {:?}",
                    self.broker,
                    self.topic(&item.outbound)
                )
            }
            _ => format!("lost {}: {error}", self.broker),
        }
    }

    /// There is one on every other attempt, so that a link which carries one record at a time still gets them through.
    fn probe(&self) -> Option<&OutboundRecord> {
        let Suspicion { hang_ups, .. } = self.suspicion;
        // A repeat is harmless, and a record out of its turn is the last resort: soon if size could be the trouble.
        let later = || {
            let size = |outbound: &OutboundRecord| outbound.json.len() + outbound.body().address().1.len();
            let mut records = self.queue.iter().map(|item| &item.outbound);
            let suspect = records.next()?;
            let other =
                records.min_by_key(|outbound| (size(outbound), outbound.body().key() == suspect.body().key()))?;
            (hang_ups >= if size(other) < size(suspect) * 4 / 5 { 5 } else { 9 }).then_some(other)
        };
        self.last_delivered.as_ref().or_else(later).filter(|_| hang_ups >= 3 && hang_ups % 2 == 1)
    }

    /// Says whether the broker took one.
    async fn send_probe(&mut self, client: &mut Client) -> Result<bool, MqttError> {
        let Some(probe) = self.probe() else { return Ok(false) };
        let Ok(payload) = self.payload(&[probe]) else { return Ok(false) };
        client.framed.queue(Outgoing::Publish { id: 1, topic: &self.topic(probe), payload: &payload })?;
        // A witness that fails clears the suspect.
        let convictions = std::mem::take(&mut self.suspicion.convictions);
        loop {
            match client.framed.next()? {
                Some(Incoming::PubAck { id: STATUS_ID, .. }) => {}
                Some(Incoming::PubAck { code: ..0x80, .. }) => break,
                Some(Incoming::PubAck { .. }) => return Ok(false),
                Some(Incoming::Disconnect(code)) => return Err(MqttError::Refused(code)),
                Some(_) => {}
                None => client.exchange().await?,
            }
        }
        self.suspicion.convictions = convictions;
        self.retry.made_progress();
        Ok(true)
    }

    async fn deliver(&mut self, client: &mut Client) -> Result<std::convert::Infallible, MqttError> {
        loop {
            let answers = self.read_answers(client);
            self.settle().await;
            answers?;
            if self.send_more(client)? {
                continue;
            }
            tokio::select! {
                biased;
                Some(records) = self.context.records.recv() => {
                    self.queue.extend(records.into_iter().map(|outbound| Item { outbound, since: Instant::now(), id: 0, outcome: None }));
                }
                read = client.exchange() => read?,
                () = batch::until(self.batch_due) => {}
            }
        }
    }

    /// How many records the next message has. Only one batch is under way at a time, so that it can be split.
    fn next_message(&mut self, client: &Client) -> Option<usize> {
        let window = if self.suspicion.is_careful { 1 } else { client.terms.window.unwrap_or(WINDOW).clamp(1, WINDOW) };
        let largest = client.terms.largest_packet.map_or(usize::MAX, |largest| largest as usize);
        self.batch_due = None;
        let Some(batcher) = self.batcher.as_ref().filter(|_| !self.suspicion.is_careful) else {
            return (self.sent < self.queue.len().min(window.into())).then_some(1);
        };
        match batcher
            .next(self.queue.iter().map(|item| (&item.outbound, item.since)).filter(|_| self.sent == 0), largest)
        {
            Next::Send(count) => return Some(count),
            Next::Wait(due) => self.batch_due = due,
        }
        None
    }

    /// Fills the window. Says whether there is something to settle already.
    fn send_more(&mut self, client: &mut Client) -> Result<bool, MqttError> {
        while let Some(count) = self.next_message(client) {
            let indexes = self.sent..self.sent + count;
            let records = Vec::from_iter(self.queue.range(indexes.clone()).map(|item| &item.outbound));
            let message = self.message(&records, client);
            let is_settled = self.queue[self.sent].outcome.is_some();
            self.sent = indexes.end;
            self.last_id = self.last_id % (STATUS_ID - 1) + 1;
            for item in self.queue.range_mut(indexes) {
                item.id = self.last_id;
            }
            match message {
                _ if is_settled => {}
                Ok((topic, payload)) => {
                    client.framed.queue(Outgoing::Publish { id: self.last_id, topic: &topic, payload: &payload })?
                }
                Err(reason) => self.note(self.last_id, Err(reason)),
            }
        }
        Ok(self.sent > 0 && self.queue.front().is_some_and(|item| item.outcome.is_some()))
    }

    /// The topic and the payload for these records, or why this broker can never be sent them.
    fn message(&self, records: &[&OutboundRecord], client: &Client) -> Result<(String, Bytes), String> {
        let topic = self.topic(records[0]);
        if topic.len() > u16::MAX.into() {
            return Err("its topic is longer than MQTT allows".into());
        }
        let payload = self.payload(records)?;
        let size = topic.len() + payload.len() + OVERHEAD;
        match client.terms.largest_packet {
            Some(largest) if size > largest as usize => {
                Err(format!("it is too large: {size} bytes, where the broker takes {largest}"))
            }
            _ => Ok((topic, payload)),
        }
    }

    /// Takes note of what became of a message. A batch that is refused is sent again in parts.
    fn note(&mut self, id: u16, outcome: Result<(), String>) {
        let own = self.queue.iter_mut().take(self.sent).filter(|item| item.id == id && item.outcome.is_none());
        match &mut self.batcher {
            Some(batcher) if outcome.is_err() && self.sent > 1 => batcher.shrink(std::mem::take(&mut self.sent)),
            Some(batcher) => {
                own.for_each(|item| item.outcome = Some(outcome.clone()));
                batcher.note_taken();
            }
            None => own.take(1).for_each(|item| item.outcome = Some(outcome.clone())),
        }
    }

    fn read_answers(&mut self, client: &mut Client) -> Result<(), MqttError> {
        while let Some(incoming) = client.framed.next()? {
            let (id, outcome) = match incoming {
                Incoming::PubAck { id: STATUS_ID, code: code @ 0x80.. } => {
                    tracing::warn!(
                        "sink `{}` can't publish on its `status_topic`: {}",
                        self.context.name,
                        meaning(code)
                    );
                    continue;
                }
                Incoming::PubAck { id, code: ..0x80 } => (id, Ok(())),
                Incoming::PubAck { id, code } if NEVER_TAKEN.contains(&code) => {
                    (id, Err(format!("the broker said: {}", meaning(code))))
                }
                Incoming::PubAck { code, .. } | Incoming::Disconnect(code) => return Err(MqttError::Refused(code)),
                _ => continue,
            };
            self.note(id, outcome);
        }
        Ok(())
    }

    /// Reports the records at the front of the queue that have an outcome.
    async fn settle(&mut self) {
        let mut delivered = None;
        while self.sent > 0
            && let Some(Item { outbound, outcome: Some(outcome), .. }) =
                self.queue.pop_front_if(|item| item.outcome.is_some())
        {
            (self.sent, self.suspicion) = (self.sent - 1, Suspicion::default());
            self.retry.made_progress();
            match outcome {
                _ if outbound.ahead => {}
                Ok(()) => (delivered, self.last_delivered) = (Some(outbound.sequence), Some(outbound)),
                Err(reason) => self.context.report(Report::Refused { sequence: outbound.sequence, reason }).await,
            }
        }
        if let Some(sequence) = delivered {
            self.context.report(Report::Delivered(sequence)).await;
        }
    }
}
