//! What the tasks of sources and sinks have in common: their queue to the gateway, their health and their retries.

mod event_sender;
mod health;
mod retry;

pub(crate) use event_sender::{EventSender, QueuedEvent, Replies};
pub(crate) use retry::Retry;

pub(crate) use health::{Condition, Health, LastError};

pub(crate) type Task = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

/// The task for a plan whose settings don't match its type, which the configuration never produces. The task ends at
/// once, which stops the daemon.
pub(crate) fn unknown_type(kind: &'static str) -> Task {
    Box::pin(async move { tracing::error!("the plan has settings that are not those of the type `{kind}`") })
}
