//! Sources and sinks: the tasks that own sockets, ports and files.

pub(crate) mod mqtt;
pub mod sink;
pub(crate) mod source;
pub(crate) mod task;

#[cfg(fuzzing)]
pub use mqtt::read_packets;
