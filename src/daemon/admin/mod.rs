//! An operator's ways to a running daemon.

pub(crate) mod control;
pub(crate) mod http;
