//! What the driver asks of a protocol, and what it hears back.

use crate::gateway::OutboundRecord;
use crate::model::time::Span;

/// Numbers a sink's messages. A number is never used twice.
pub type MessageId = u64;

/// A sink's way to upstream. No method waits: what comes of a call is a later [`Signal`].
pub trait Link {
    fn connect(&mut self);

    /// Ends the connection. Nothing more is heard of its messages.
    fn hang_up(&mut self);

    /// Whether two records have one topic or URL, so that they can share a message.
    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool;

    /// Sends records as one message, unless that is over `max_bytes` long.
    fn send(&mut self, id: MessageId, records: &[&OutboundRecord], max_bytes: usize) -> Result<Sent, Unsent>;

    /// Lets what was just sent take this much longer than the link's own timeout.
    fn allow(&mut self, extra: Span);

    /// Asks for a [`Signal::Pong`]. Only a link without a [`Terms::timeout`] is asked.
    fn ping(&mut self) {}
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub bytes: usize,
    /// How many messages upstream sees. With none, there was nothing to say, and no answer comes.
    pub packets: usize,
}

#[derive(Debug)]
pub enum Unsent {
    TooLarge {
        bytes: usize,
        max_bytes: usize,
    },
    /// The records have no form that upstream could take.
    Impossible(String),
}

#[derive(Debug)]
pub enum Signal {
    Connected(Terms),
    Answer(MessageId, Answer),
    /// Upstream has read all that was sent before the ping.
    Pong,
    /// The connection has ended, or never began.
    Failed(Failure),
}

/// What holds for a connection.
#[derive(Clone, Debug)]
pub struct Terms {
    /// For the log, such as "is connected to …".
    pub description: String,
    /// The most messages that may wait for their answers.
    pub window: usize,
    /// Upstream itself has accepted the connection, and not only something in front of it.
    pub is_greeted: bool,
    /// How long the link waits for an answer, if it keeps that time itself.
    pub timeout: Option<Span>,
}

#[derive(Debug)]
pub enum Answer {
    /// With the reply, if a function takes it.
    Taken(Option<serde_json::Value>),
    /// Upstream blames the message, but may be saying so of every message.
    Refused(String),
    /// The message can never be delivered, whatever upstream does with others.
    Impossible(String),
    /// Upstream wants fewer messages, and perhaps none for a time.
    Busy(String, Option<Span>),
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    /// For the log, such as "can't connect to …".
    pub description: String,
    /// How long upstream has asked to be left alone.
    pub retry_after: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Upstream ended the connection, perhaps because of a record.
    HangUp,
    /// Nothing came back. The link is dead, or very slow.
    Silence,
    /// Upstream has read a message and doesn't answer it, or has ended the connection because too many came.
    Overload,
    Other,
}

impl Failure {
    pub fn new(cause: Cause, description: String) -> Failure {
        Failure { cause, description, retry_after: None }
    }
}
