//! The one queue from the tasks of sources and sinks to the gateway, and the way back to each link.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, watch};

use super::Health;
use crate::gateway::{Event, LinkId, Peer, Reply};

/// Events in the queue. Each holds one read at most, and a task that finds it full stops reading.
const QUEUE: usize = 8;

/// It closes when the gateway wants the connection dropped. It needs no bound: there is one reply to a packet.
pub(crate) type Replies = mpsc::UnboundedReceiver<Vec<Reply>>;

pub(crate) struct Envelope {
    pub event: Event,
    /// Comes with [`Event::Opened`].
    pub replies: Option<mpsc::UnboundedSender<Vec<Reply>>>,
}

/// One task's end of the queue.
#[derive(Clone)]
pub(crate) struct Hub {
    /// What the task calls itself in its events. Unlike its place in the plan, it outlasts a reload.
    pub slot: usize,
    pub health: Health,
    is_paused: watch::Receiver<bool>,
    queue: mpsc::Sender<Envelope>,
    links: Arc<AtomicU64>,
}

impl Hub {
    pub(crate) fn new(is_paused: watch::Receiver<bool>) -> (Hub, mpsc::Receiver<Envelope>) {
        let (queue, inbox) = mpsc::channel(QUEUE);
        (Hub { slot: 0, health: Health::default(), is_paused, queue, links: Arc::default() }, inbox)
    }

    /// For another task.
    pub(crate) fn fork(&mut self) -> Hub {
        self.slot += 1;
        Hub { health: Health::default(), ..self.clone() }
    }

    /// Waits out a pause.
    pub async fn intake_is_open(&self) {
        _ = self.is_paused.clone().wait_for(|is_paused| !is_paused).await;
    }

    pub async fn send(&self, event: Event) {
        self.post(Envelope { event, replies: None }).await;
    }

    pub async fn open(&self, peer: Peer) -> (LinkId, Replies) {
        let link = LinkId(self.links.fetch_add(1, Ordering::Relaxed));
        let (sender, replies) = mpsc::unbounded_channel();
        self.post(Envelope { event: Event::Opened(link, peer), replies: Some(sender) }).await;
        (link, replies)
    }

    async fn post(&self, envelope: Envelope) {
        if self.queue.send(envelope).await.is_err() {
            // The daemon is stopping, and is about to drop this task.
            std::future::pending::<()>().await;
        }
    }
}
