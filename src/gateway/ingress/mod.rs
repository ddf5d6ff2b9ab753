//! The way in: MQTT connections and their sessions, the pacing of acks, and streams of bytes.

mod ack_pacer;
pub(super) mod connection;
mod connections;
pub(super) mod intake;
pub(super) mod session;
pub(super) mod streams;
