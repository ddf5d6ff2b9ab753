//! The Unix socket by which commands reach the daemon. A connection carries one request and its replies, a line of JSON
//! each.

pub(crate) mod backup;
mod client;
pub(crate) mod columns;
pub(crate) mod devices;
pub(crate) mod history;
mod outbox;
mod server;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::daemon::event_loop::tap::Filter;
use crate::gateway::RecordSelector;
use crate::model::time::EventTime;

pub(crate) use client::{ControlClient, SYSTEM_CONFIG};
pub(crate) use outbox::SinkRecords;
pub(crate) use server::serve;

/// The line of an item is its JSON between these. Any other line is a [`ResponseLine`].
const ITEM_START: &str = "{\"item\":";
const ITEM_END: &str = "}\n";

const SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Reload,
    Status,
    Devices(devices::Query),
    Device(String),
    State { rule: String, key: String },
    Tail { filter: Filter, follows: bool },
    Capture,
    Outbox,
    Export(RecordSelector),
    Retry(RecordSelector),
    Drop(RecordSelector),
    History(history::HistoryRequest),
    Columns(columns::ColumnsRequest),
    MeterChanges,
    Backfill { rule: String, from: EventTime, to: EventTime },
    Backup,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ResponseLine {
    /// A note for the command's standard error.
    Note(String),
    Failed(String),
    /// The end of the answer, which may carry a last note.
    Done(Option<String>),
}

/// A socket's path has 107 bytes at most, so its folder is named by a descriptor.
struct SocketPath(OwnedFd);

impl SocketPath {
    fn within(folder: &Path) -> io::Result<SocketPath> {
        Ok(SocketPath(rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET}", self.0.as_raw_fd()).into()
    }
}
