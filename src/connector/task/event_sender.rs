//! The one queue from the tasks of sources and sinks to the gateway, and the way back to each link.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, watch};

use super::Health;
use crate::gateway::{ConnectionId, Event, Peer, Reply};

/// Events in the queue. Each holds one read at most, and a task that finds it full stops reading.
const QUEUE: usize = 8;

/// It closes when the gateway wants the connection dropped. It needs no bound: there is one reply to a packet.
pub(crate) type Replies = mpsc::UnboundedReceiver<Vec<Reply>>;

pub(crate) struct QueuedEvent {
    pub event: Event,
    /// Comes with [`Event::Opened`].
    pub replies: Option<mpsc::UnboundedSender<Vec<Reply>>>,
}

/// One task's end of the queue.
#[derive(Clone)]
pub(crate) struct EventSender {
    /// What the task calls itself in its events. Unlike its place in the plan, it outlasts a reload.
    pub slot: usize,
    pub health: Health,
    is_paused: watch::Receiver<bool>,
    queue: mpsc::Sender<QueuedEvent>,
    connection_ids: Arc<AtomicU64>,
}

impl EventSender {
    pub(crate) fn new(is_paused: watch::Receiver<bool>) -> (EventSender, mpsc::Receiver<QueuedEvent>) {
        let (queue, inbox) = mpsc::channel(QUEUE);
        (EventSender { slot: 0, health: Health::default(), is_paused, queue, connection_ids: Arc::default() }, inbox)
    }

    /// For another task.
    pub(crate) fn fork(&mut self) -> EventSender {
        self.slot += 1;
        EventSender { health: Health::default(), ..self.clone() }
    }

    /// Waits out a pause.
    pub async fn intake_is_open(&self) {
        _ = self.is_paused.clone().wait_for(|is_paused| !is_paused).await;
    }

    pub async fn send(&self, event: Event) {
        self.post(QueuedEvent { event, replies: None }).await;
    }

    pub async fn open(&self, peer: Peer) -> (ConnectionId, Replies) {
        let connection_id = ConnectionId(self.connection_ids.fetch_add(1, Ordering::Relaxed));
        let (sender, replies) = mpsc::unbounded_channel();
        self.post(QueuedEvent { event: Event::Opened(connection_id, peer), replies: Some(sender) }).await;
        (connection_id, replies)
    }

    async fn post(&self, queued: QueuedEvent) {
        if self.queue.send(queued).await.is_err() {
            // The daemon is stopping, and is about to drop this task.
            std::future::pending::<()>().await;
        }
    }
}
