//! How an operator reaches a running daemon: the control socket and the status server.

pub(crate) mod control;
pub(crate) mod http;
