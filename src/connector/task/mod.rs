//! What the tasks of sources and sinks have in common: their queue to the gateway, their health and their retries.

mod event_sender;
mod health;
mod retry;

pub(crate) use health::{Condition, Health, LastError};
pub(crate) use retry::Retry;

pub(crate) use event_sender::{EventSender, QueuedEvent, Replies};

pub(crate) type Task = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;
