//! What the tasks of sources and sinks have in common: their queue to the gateway, their health and their retries.

mod health;
mod hub;
mod retry;

pub(crate) use health::{Condition, Health, LastError};
pub(crate) use hub::{Envelope, Hub, Replies};
pub(crate) use retry::Retry;

pub(crate) type Task = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;
