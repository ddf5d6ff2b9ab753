//! The one queue from the source and sink tasks to the gateway, and the reply channel back to each connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::Health;
use crate::gateway::{ConnectionId, Event, Peer, Reply};
use crate::model::time::Mono;
use crate::util::clock;

/// The memory for the events of one source or sink that wait for the gateway. A task that has used it up stops reading,
/// which gives back-pressure. It lasts a serial port through a minute's stall of the disk, whatever other sources send.
const WAITING_BYTES: u32 = 1 << 20;

/// The gateway's replies to one connection. The channel closes when the gateway wants the connection dropped. It needs
/// no bound, because each packet gets one reply.
pub(crate) type Replies = mpsc::UnboundedReceiver<Vec<Reply>>;

pub(crate) struct QueuedEvent {
    pub event: Event,
    /// The connection's reply channel, present only with [`Event::Opened`].
    pub replies: Option<mpsc::UnboundedSender<Vec<Reply>>>,
    /// When the task had the event. This is the time of the readings that are stamped on arrival.
    pub arrived: Mono,
    _room: Option<OwnedSemaphorePermit>,
}

/// One task's end of the queue.
#[derive(Clone)]
pub(crate) struct EventSender {
    /// The task's id in its events. Unlike the task's index in the plan, the slot survives a reload.
    pub slot: usize,
    pub health: Health,
    is_paused: watch::Receiver<bool>,
    queue: mpsc::UnboundedSender<QueuedEvent>,
    /// A permit for each byte that the task may still queue.
    room: Arc<Semaphore>,
    connection_ids: Arc<AtomicU64>,
}

fn new_room() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(WAITING_BYTES as usize))
}

impl EventSender {
    pub(crate) fn new(is_paused: watch::Receiver<bool>) -> (EventSender, mpsc::UnboundedReceiver<QueuedEvent>) {
        let (queue, receiver) = mpsc::unbounded_channel();
        (
            EventSender {
                slot: 0,
                health: Health::default(),
                is_paused,
                queue,
                room: new_room(),
                connection_ids: Arc::default(),
            },
            receiver,
        )
    }

    /// Makes the sender for a new task, with the next slot, and its own health and room.
    pub(crate) fn fork(&mut self) -> EventSender {
        self.slot += 1;
        EventSender { health: Health::default(), room: new_room(), ..self.clone() }
    }

    /// Waits until intake isn't paused.
    pub async fn intake_is_open(&self) {
        _ = self.is_paused.clone().wait_for(|is_paused| !is_paused).await;
    }

    pub async fn send(&self, event: Event) {
        self.enqueue(event, None).await;
    }

    pub async fn open(&self, peer: Peer) -> (ConnectionId, Replies) {
        let connection_id = ConnectionId(self.connection_ids.fetch_add(1, Ordering::Relaxed));
        let (sender, replies) = mpsc::unbounded_channel();
        self.enqueue(Event::Opened(connection_id, peer), Some(sender)).await;
        (connection_id, replies)
    }

    async fn enqueue(&self, event: Event, replies: Option<mpsc::UnboundedSender<Vec<Reply>>>) {
        let arrived = clock::since_boot();
        let bytes = u32::try_from(size_of::<QueuedEvent>() + event.heap_bytes()).unwrap_or(u32::MAX);
        let _room = self.room.clone().acquire_many_owned(bytes.min(WAITING_BYTES)).await.ok();
        if self.queue.send(QueuedEvent { event, replies, arrived, _room }).is_err() {
            // The daemon is stopping, and is about to drop this task.
            std::future::pending::<()>().await;
        }
    }
}
