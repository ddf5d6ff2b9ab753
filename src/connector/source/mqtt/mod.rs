//! The `mqtt` source: a persistent QoS 1 subscription at a broker.

mod settings;

use super::SourceContext;
use crate::connector::mqtt::{Broker, Client, Incoming, MqttError, NOT_AUTHORISED, Outgoing, Purpose, Version};
use crate::connector::task::Replies;
use crate::gateway::{BROKER_WINDOW, ConnectionId, Event, Peer};
use crate::util::throttle::{Throttle, throttled};

pub(super) use settings::MqttSource;

/// AWS IoT Core drops a client that sends more filters in one packet.
const FILTERS_PER_PACKET: usize = 8;

pub(super) struct Subscriber {
    pub context: SourceContext,
    pub broker: Broker,
    pub client_id: String,
    pub subscriptions: Vec<String>,
    pub old_filters: Vec<String>,
    pub wants_retained: bool,
    pub max_payload: usize,
    pub log_throttle: Throttle,
}

impl Subscriber {
    pub async fn run(mut self) {
        let purpose = Purpose::Subscribing { max_payload: self.max_payload };
        loop {
            let failure = match Client::connect(&self.broker, &self.client_id, purpose).await {
                Ok(client) => self.session(client).await,
                Err(error) => format!("can't connect to {}: {error}", self.broker),
            };
            self.context.retry.failed(failure).await;
        }
    }

    /// Receives messages until the connection ends, and returns the reason for the log.
    async fn session(&mut self, mut client: Client) -> String {
        let is_resumed = client.conn_ack.session_present;
        let window = (client.framed.version() == Version::V5).then_some(BROKER_WINDOW.into());
        let peer = Peer {
            source: self.context.events.slot,
            client: None,
            starts_clean: !is_resumed,
            is_persistent: true,
            expiry: None,
            window,
        };
        let (connection_id, mut replies) = self.context.events.open(peer).await;
        let outcome = self.receive(&mut client, connection_id, &mut replies).await;
        self.context.events.send(Event::Closed { connection: connection_id, orderly: false }).await;
        self.context.report(false).await;
        match outcome {
            Ok(()) => {
                client.disconnect().await;
                format!("left {}, to be sent again what could not be stored", self.broker)
            }
            Err(error) => format!("lost {}: {error}", self.broker),
        }
    }

    /// Returns `Ok` if the gateway wants the connection dropped.
    async fn receive(
        &mut self,
        client: &mut Client,
        connection_id: ConnectionId,
        replies: &mut Replies,
    ) -> Result<(), MqttError> {
        if replies.recv().await.is_none() {
            return Ok(());
        }
        let mut has_data = false;
        // The broker may have lost the subscriptions, so every connection subscribes again. The new filters are added
        // before the old ones are removed, so that there is no gap.
        let (new, old, wants_retained) = (self.subscriptions.clone(), self.old_filters.clone(), self.wants_retained);
        let subscribes = new.chunks(FILTERS_PER_PACKET).map(|filters| Outgoing::Subscribe { filters, wants_retained });
        let mut requests =
            Vec::from_iter(subscribes.chain(old.chunks(FILTERS_PER_PACKET).map(Outgoing::Unsubscribe))).into_iter();
        let mut ask = |client: &mut Client| requests.next().map_or(Ok(()), |request| client.framed.queue(request));
        let mut granted = Vec::new();
        ask(client)?;
        loop {
            let mut packets = Vec::new();
            let other = loop {
                match client.framed.next() {
                    Ok(Some(Incoming::Data(packet))) => packets.push(packet),
                    other => break other,
                }
            };
            if !packets.is_empty() {
                // A resumed session's queued messages come before the SUBACK, so the first data also shows that the
                // source is up.
                if !has_data {
                    has_data = true;
                    self.context.report(true).await;
                }
                self.context.events.send(Event::Packets(connection_id, packets)).await;
            }
            match other? {
                Some(Incoming::SubAck(levels)) => {
                    granted.extend(levels);
                    ask(client)?;
                    if granted.len() >= new.len() {
                        self.handle_sub_ack(client, &granted).await?;
                    }
                }
                Some(Incoming::UnsubAck) => ask(client)?,
                Some(Incoming::Disconnect(code)) => return Err(MqttError::Refused(code)),
                Some(_) => {}
                None => tokio::select! {
                    biased;
                    replies = replies.recv() => {
                        let Some(replies) = replies else { return Ok(()) };
                        for reply in replies {
                            client.framed.queue(Outgoing::Reply(reply))?;
                        }
                    }
                    read = client.exchange() => read?,
                },
            }
        }
    }

    async fn handle_sub_ack(&mut self, client: &Client, granted: &[Option<u8>]) -> Result<(), MqttError> {
        if granted.iter().all(Option::is_none) {
            return Err(MqttError::Refused(NOT_AUTHORISED));
        }
        let name = &self.context.name;
        for (filter, qos) in self.subscriptions.iter().zip(granted) {
            match qos {
                None => throttled!(
                    self.log_throttle,
                    error,
                    "source `{name}`: the broker refused the subscription to {filter}"
                ),
                Some(0) => throttled!(
                    self.log_throttle,
                    warn,
                    "source `{name}`: the broker grants only QoS 0 for {filter}, so a crash can lose readings"
                ),
                Some(_) => {}
            }
        }
        self.context.retry.connected(format_args!(
            "is subscribed at {} ({}, client id {})",
            self.broker,
            client.version(),
            self.client_id
        ));
        self.context.report(true).await;
        Ok(())
    }
}
