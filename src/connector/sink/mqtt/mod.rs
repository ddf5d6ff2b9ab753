//! The `mqtt` sink: one QoS 1 message for each record or batch. A record is reported delivered only on its PUBACK.
//!
//! Some brokers say why they refuse a record, and others hang up. A hang-up may also be caused by the network or the
//! access rules. So a record is blamed only if it ends connections on which the broker has just accepted another
//! record, the *probe*.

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

/// The packet id of the `online` message. No record gets this id.
const STATUS_ID: u16 = u16::MAX;
/// The most bytes that a PUBLISH needs for its header, lengths and packet id.
const OVERHEAD: usize = 10;
/// The limit on unacknowledged messages, unless the broker allows fewer.
const MAX_IN_FLIGHT: u16 = 100;
/// Reason codes that blame the record itself, so that a retry can't help.
const PERMANENT_REFUSALS: [u8; 3] = [0x90, PACKET_TOO_LARGE, 0x99];
/// A record becomes a dead letter after this many hang-ups that each followed an accepted probe, with no failed probe
/// between them. No lossy network is that regular.
const MAX_PROBED_HANG_UPS: u8 = 10;

struct QueuedRecord {
    outbound: OutboundRecord,
    queued_at: Instant,
    /// The packet id on this connection. The records of a batch share one id.
    id: u16,
    /// `Ok` once the record is delivered, or the reason why it never will be.
    outcome: Option<Result<(), String>>,
}

/// The connection failures since a record was last settled.
#[derive(Default)]
struct Failures {
    /// Set when a connection ends with records in the queue, so that the next failure points to one record.
    sends_one_at_a_time: bool,
    hang_ups: u32,
    /// The hang-ups that came right after an accepted probe.
    probed_hang_ups: u8,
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
    queue: VecDeque<QueuedRecord>,
    /// How many records at the front of the queue have been sent on this connection.
    sent: usize,
    last_id: u16,
    last_delivered: Option<OutboundRecord>,
    failures: Failures,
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
            failures: Failures::default(),
            context,
            client_id,
            settings,
        }
    }

    fn topic(&self, outbound: &OutboundRecord) -> String {
        names::topic(&self.settings.topic, &self.context.gateway, Some(outbound))
    }

    /// The error says why the records can't be encoded.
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
            let purpose = Purpose::Publishing { will: status.as_deref() };
            let failure = match Client::connect(&self.broker, &self.client_id, purpose).await {
                Ok(client) if client.conn_ack.max_qos == Some(0) => {
                    format!("is paused: {} takes no QoS 1", self.broker)
                }
                Ok(client) => self.session(client, status.as_deref()).await,
                Err(error) => format!("can't connect to {}: {error}", self.broker),
            };
            self.retry.failed(format!("{failure}. Its records wait in the outbox")).await;
        }
    }

    /// Delivers records until the connection ends, and returns the reason for the log.
    async fn session(&mut self, mut client: Client, status: Option<&str>) -> String {
        self.retry.connected(format_args!(
            "is connected to {} ({}, client id {})",
            self.broker,
            client.version(),
            self.client_id
        ));
        self.sent = 0;
        if let Some(topic) = status
            && let Err(error) = client.framed.queue(Outgoing::Online { id: STATUS_ID, topic })
        {
            return error.to_string();
        }
        self.context.report(Report::Connected(true)).await;
        let mut probe_was_accepted = false;
        let Err(error) = match self.send_probe(&mut client).await {
            Ok(was_accepted) => {
                probe_was_accepted = was_accepted;
                self.deliver(&mut client).await
            }
            Err(error) => Err(error),
        };
        self.context.report(Report::Connected(false)).await;
        self.record_failure(&error, probe_was_accepted).await;
        match error {
            MqttError::Refused(NOT_AUTHORISED) if let Some(queued) = self.queue.front() => {
                format!(
                    "is paused: the access rules of {} don't authorise it to publish on {:?}",
                    self.broker,
                    self.topic(&queued.outbound)
                )
            }
            _ => format!("lost {}: {error}", self.broker),
        }
    }

    /// Counts a lost connection against the first record in the queue, which becomes a dead letter at the limit.
    async fn record_failure(&mut self, error: &MqttError, probe_was_accepted: bool) {
        let is_hang_up = match error {
            MqttError::Closed | MqttError::Io(_) => true,
            MqttError::Refused(code) => PERMANENT_REFUSALS.contains(code),
            _ => false,
        };
        if is_hang_up
            && self.sent > 1
            && let Some(batcher) = &mut self.batcher
        {
            batcher.shrink(self.sent);
        }
        let Some(suspect) = self.queue.front_mut() else { return };
        // A probe is evidence only against the record sent right after it. Settling a record clears this flag.
        let followed_probe = probe_was_accepted && self.failures.sends_one_at_a_time;
        self.failures.sends_one_at_a_time = true;
        if is_hang_up {
            self.failures.hang_ups = self.failures.hang_ups.wrapping_add(1);
            if followed_probe {
                self.failures.probed_hang_ups += 1;
            }
        }
        if self.failures.probed_hang_ups >= MAX_PROBED_HANG_UPS {
            suspect.outcome = Some(Err(format!("the broker takes other records, but hangs up on this one ({error})")));
            self.sent = self.sent.max(1);
            self.settle().await;
        }
    }

    /// The record to send as a probe on this connection, if any.
    fn choose_probe(&self) -> Option<&OutboundRecord> {
        let hang_ups = self.failures.hang_ups;
        // Only every other attempt has a probe, so that a network that carries one record per connection still
        // delivers.
        if hang_ups < 3 || hang_ups.is_multiple_of(2) {
            return None;
        }
        // Repeating a delivered record is harmless.
        if let Some(delivered) = &self.last_delivered {
            return Some(delivered);
        }
        // The last resort is a later record, sent out of order. It goes sooner if the suspect's size could be the
        // cause.
        let size = |outbound: &OutboundRecord| outbound.json.len() + outbound.body().address().1.len();
        let mut records = self.queue.iter().map(|queued| &queued.outbound);
        let suspect = records.next()?;
        let smallest =
            records.min_by_key(|outbound| (size(outbound), outbound.body().key() == suspect.body().key()))?;
        let min_hang_ups = if size(smallest) < size(suspect) * 4 / 5 { 5 } else { 9 };
        (hang_ups >= min_hang_ups).then_some(smallest)
    }

    /// Sends a probe if one is due, and returns whether the broker accepted a probe.
    async fn send_probe(&mut self, client: &mut Client) -> Result<bool, MqttError> {
        let Some(probe) = self.choose_probe() else { return Ok(false) };
        let Ok(payload) = self.payload(&[probe]) else { return Ok(false) };
        client.framed.queue(Outgoing::Publish { id: 1, topic: &self.topic(probe), payload: &payload })?;
        // A failed probe clears the suspect record, so the count is restored only on success.
        let probed_hang_ups = std::mem::take(&mut self.failures.probed_hang_ups);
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
        self.failures.probed_hang_ups = probed_hang_ups;
        self.retry.made_progress();
        Ok(true)
    }

    async fn deliver(&mut self, client: &mut Client) -> Result<std::convert::Infallible, MqttError> {
        loop {
            let acks = self.read_acks(client);
            self.settle().await;
            acks?;
            if self.send_more(client)? {
                continue;
            }
            tokio::select! {
                biased;
                Some(records) = self.context.records.recv() => {
                    let enqueue = |outbound| QueuedRecord { outbound, queued_at: Instant::now(), id: 0, outcome: None };
                    self.queue.extend(records.into_iter().map(enqueue));
                }
                read = client.exchange() => read?,
                () = batch::until(self.batch_due) => {}
            }
        }
    }

    /// How many records go into the next message, or `None` if no message may be sent yet.
    fn next_record_count(&mut self, client: &Client) -> Option<usize> {
        self.batch_due = None;
        if self.failures.sends_one_at_a_time {
            return (self.sent == 0 && !self.queue.is_empty()).then_some(1);
        }
        let Some(batcher) = &self.batcher else {
            let window = client.conn_ack.window.unwrap_or(MAX_IN_FLIGHT).clamp(1, MAX_IN_FLIGHT);
            return (self.sent < self.queue.len().min(window.into())).then_some(1);
        };
        // Only one batch is in flight at a time, so that a refused batch can be split.
        if self.sent > 0 {
            return None;
        }
        let max_bytes = client.conn_ack.max_packet_size.map_or(usize::MAX, |size| size as usize);
        let waiting = self.queue.iter().map(|queued| (&queued.outbound, queued.queued_at));
        match batcher.next(waiting, max_bytes) {
            Next::Send(count) => Some(count),
            Next::Wait(due) => {
                self.batch_due = due;
                None
            }
        }
    }

    /// Fills the window. Returns whether the first record already has an outcome to report.
    fn send_more(&mut self, client: &mut Client) -> Result<bool, MqttError> {
        while let Some(count) = self.next_record_count(client) {
            let indexes = self.sent..self.sent + count;
            let records = Vec::from_iter(self.queue.range(indexes.clone()).map(|queued| &queued.outbound));
            let message = self.message(&records, client);
            let is_settled = self.queue[self.sent].outcome.is_some();
            self.sent = indexes.end;
            self.last_id = self.last_id % (STATUS_ID - 1) + 1;
            for queued in self.queue.range_mut(indexes) {
                queued.id = self.last_id;
            }
            if is_settled {
                continue;
            }
            match message {
                Ok((topic, payload)) => {
                    client.framed.queue(Outgoing::Publish { id: self.last_id, topic: &topic, payload: &payload })?
                }
                Err(reason) => self.record_outcome(self.last_id, Err(reason)),
            }
        }
        Ok(self.sent > 0 && self.queue.front().is_some_and(|queued| queued.outcome.is_some()))
    }

    /// The topic and the payload for these records, or why this broker can never be sent them.
    fn message(&self, records: &[&OutboundRecord], client: &Client) -> Result<(String, Bytes), String> {
        let topic = self.topic(records[0]);
        if topic.len() > u16::MAX.into() {
            return Err("its topic is longer than MQTT allows".into());
        }
        let payload = self.payload(records)?;
        let size = topic.len() + payload.len() + OVERHEAD;
        match client.conn_ack.max_packet_size {
            Some(largest) if size > largest as usize => {
                Err(format!("it is too large: {size} bytes, where the broker takes {largest}"))
            }
            _ => Ok((topic, payload)),
        }
    }

    /// Stores the outcome of a message in its records. A refused batch is sent again in smaller batches.
    fn record_outcome(&mut self, id: u16, outcome: Result<(), String>) {
        let mut records =
            self.queue.iter_mut().take(self.sent).filter(|queued| queued.id == id && queued.outcome.is_none());
        let Some(batcher) = &mut self.batcher else {
            if let Some(queued) = records.next() {
                queued.outcome = Some(outcome);
            }
            return;
        };
        if outcome.is_err() && self.sent > 1 {
            batcher.shrink(self.sent);
            self.sent = 0;
            return;
        }
        for queued in records {
            queued.outcome = Some(outcome.clone());
        }
        batcher.record_success();
    }

    fn read_acks(&mut self, client: &mut Client) -> Result<(), MqttError> {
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
                Incoming::PubAck { id, code } if PERMANENT_REFUSALS.contains(&code) => {
                    (id, Err(format!("the broker said: {}", meaning(code))))
                }
                Incoming::PubAck { code, .. } | Incoming::Disconnect(code) => return Err(MqttError::Refused(code)),
                _ => continue,
            };
            self.record_outcome(id, outcome);
        }
        Ok(())
    }

    /// Reports the records at the front of the queue that have an outcome.
    async fn settle(&mut self) {
        let mut delivered = None;
        while self.sent > 0
            && let Some(QueuedRecord { outbound, outcome: Some(outcome), .. }) =
                self.queue.pop_front_if(|queued| queued.outcome.is_some())
        {
            self.sent -= 1;
            self.failures = Failures::default();
            self.retry.made_progress();
            // A record that was sent ahead of its turn comes again in order, and is reported then.
            if outbound.ahead {
                continue;
            }
            match outcome {
                Ok(()) => {
                    delivered = Some(outbound.sequence);
                    self.last_delivered = Some(outbound);
                }
                Err(reason) => self.context.report(Report::Refused { sequence: outbound.sequence, reason }).await,
            }
        }
        if let Some(sequence) = delivered {
            self.context.report(Report::Delivered(sequence)).await;
        }
    }
}
