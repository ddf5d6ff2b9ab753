//! The one queue from the source and sink tasks to the gateway, and the reply channel back to each connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, watch};

use super::Health;
use crate::gateway::{ConnectionId, Event, Peer, Reply};

/// An event holds at most one read. A task that finds the queue full stops reading, which gives back-pressure.
const QUEUE_CAPACITY: usize = 8;

/// The gateway's replies to one connection. The channel closes when the gateway wants the connection dropped. It needs
/// no bound, because each packet gets one reply.
pub(crate) type Replies = mpsc::UnboundedReceiver<Vec<Reply>>;

pub(crate) struct QueuedEvent {
    pub event: Event,
    /// The connection's reply channel, present only with [`Event::Opened`].
    pub replies: Option<mpsc::UnboundedSender<Vec<Reply>>>,
}

/// One task's end of the queue.
#[derive(Clone)]
pub(crate) struct EventSender {
    /// The task's id in its events. Unlike the task's index in the plan, the slot survives a reload.
    pub slot: usize,
    pub health: Health,
    is_paused: watch::Receiver<bool>,
    queue: mpsc::Sender<QueuedEvent>,
    connection_ids: Arc<AtomicU64>,
}

impl EventSender {
    pub(crate) fn new(is_paused: watch::Receiver<bool>) -> (EventSender, mpsc::Receiver<QueuedEvent>) {
        let (queue, receiver) = mpsc::channel(QUEUE_CAPACITY);
        (EventSender { slot: 0, health: Health::default(), is_paused, queue, connection_ids: Arc::default() }, receiver)
    }

    /// Makes the sender for a new task, with the next slot and its own health.
    pub(crate) fn fork(&mut self) -> EventSender {
        self.slot += 1;
        EventSender { health: Health::default(), ..self.clone() }
    }

    /// Waits until intake isn't paused.
    pub async fn intake_is_open(&self) {
        _ = self.is_paused.clone().wait_for(|is_paused| !is_paused).await;
    }

    pub async fn send(&self, event: Event) {
        self.enqueue(QueuedEvent { event, replies: None }).await;
    }

    pub async fn open(&self, peer: Peer) -> (ConnectionId, Replies) {
        let connection_id = ConnectionId(self.connection_ids.fetch_add(1, Ordering::Relaxed));
        let (sender, replies) = mpsc::unbounded_channel();
        self.enqueue(QueuedEvent { event: Event::Opened(connection_id, peer), replies: Some(sender) }).await;
        (connection_id, replies)
    }

    async fn enqueue(&self, queued: QueuedEvent) {
        if self.queue.send(queued).await.is_err() {
            // The daemon is stopping, and is about to drop this task.
            std::future::pending::<()>().await;
        }
    }
}
