//! The `mqtt` source: a persistent QoS 1 subscription at a broker.

use super::Common;
use crate::gateway::{BROKER_WINDOW, Event, LinkId, Peer};
use crate::mqtt::{Client, Fault, Incoming, NOT_AUTHORISED, Outgoing, Purpose, Version};
use crate::plan::Broker;
use crate::task::Replies;
use crate::throttle::{Throttle, throttled};

pub(super) struct Subscriber {
    pub common: Common,
    pub broker: Broker,
    pub client_id: String,
    pub subscriptions: Vec<String>,
    pub old_filters: Vec<String>,
    pub wants_retained: bool,
    pub largest_payload: usize,
    pub complaints: Throttle,
}

impl Subscriber {
    pub async fn run(mut self) {
        let purpose = Purpose::Subscribing { largest_payload: self.largest_payload };
        loop {
            let failure = match Client::connect(&self.broker, &self.client_id, purpose).await {
                Ok(client) => self.session(client).await,
                Err(fault) => format!("can't connect to {}: {fault}", self.broker),
            };
            self.common.retry.failed(failure).await;
        }
    }

    /// Returns what ended it.
    async fn session(&mut self, mut client: Client) -> String {
        let is_resumed = client.terms.session_present;
        let window = (client.wire.version() == Version::V5).then_some(BROKER_WINDOW.into());
        let peer =
            Peer { source: self.common.hub.slot, client: None, starts_clean: !is_resumed, is_persistent: true, window };
        let (link, mut replies) = self.common.hub.open(peer).await;
        let outcome = self.receive(&mut client, link, &mut replies).await;
        self.common.hub.send(Event::Closed { link, orderly: false }).await;
        self.common.report(false).await;
        match outcome {
            Ok(()) => {
                client.disconnect().await;
                format!("left {}, to be sent again what could not be stored", self.broker)
            }
            Err(fault) => format!("lost {}: {fault}", self.broker),
        }
    }

    /// Ends without a fault if the gateway wants the connection dropped.
    async fn receive(&mut self, client: &mut Client, link: LinkId, replies: &mut Replies) -> Result<(), Fault> {
        if replies.recv().await.is_none() {
            return Ok(());
        }
        let mut has_data = false;
        // Every time, since the broker may have lost them; and the new before the old go, so that there is no gap.
        client.wire.queue(Outgoing::Subscribe { filters: &self.subscriptions, wants_retained: self.wants_retained })?;
        if !self.old_filters.is_empty() {
            client.wire.queue(Outgoing::Unsubscribe(&self.old_filters))?;
        }
        loop {
            let mut packets = Vec::new();
            let other = loop {
                match client.wire.next() {
                    Ok(Some(Incoming::Data(packet))) => packets.push(packet),
                    other => break other,
                }
            };
            if !packets.is_empty() {
                // A resumed session's queue comes before the SUBACK.
                if !std::mem::replace(&mut has_data, true) {
                    self.common.report(true).await;
                }
                self.common.hub.send(Event::Packets(link, packets)).await;
            }
            match other? {
                Some(Incoming::SubAck(granted)) => self.subscribed(client, &granted).await?,
                Some(Incoming::Disconnect(code)) => return Err(Fault::Refused(code)),
                Some(_) => {}
                None => tokio::select! {
                    biased;
                    replies = replies.recv() => {
                        let Some(replies) = replies else { return Ok(()) };
                        replies.into_iter().try_for_each(|reply| client.wire.queue(Outgoing::Reply(reply)))?;
                    }
                    read = client.exchange() => read?,
                },
            }
        }
    }

    async fn subscribed(&mut self, client: &Client, granted: &[Option<u8>]) -> Result<(), Fault> {
        if granted.iter().all(Option::is_none) {
            return Err(Fault::Refused(NOT_AUTHORISED));
        }
        let name = &self.common.name;
        for (filter, qos) in self.subscriptions.iter().zip(granted) {
            match qos {
                None => throttled!(
                    self.complaints,
                    error,
                    "source `{name}`: the broker refused the subscription to {filter}"
                ),
                Some(0) => throttled!(
                    self.complaints,
                    warn,
                    "source `{name}`: the broker grants only QoS 0 for {filter}, so a crash can lose readings"
                ),
                Some(_) => {}
            }
        }
        self.common.retry.connected(format_args!(
            "is subscribed at {} ({}, client id {})",
            self.broker,
            client.version(),
            self.client_id
        ));
        self.common.report(true).await;
        Ok(())
    }
}
