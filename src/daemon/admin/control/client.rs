//! A command's side of the socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{ITEM_END, ITEM_START, Request, ResponseLine, SocketPath};
use crate::config;

pub(crate) const SYSTEM_CONFIG: &str = "/etc/tidegate/tidegate.toml";
/// The packaged service has a second socket here, which can be found without reading the configuration.
const SYSTEM_FOLDER: &str = "/run/tidegate";

pub(crate) struct ControlClient {
    replies: BufReader<UnixStream>,
    is_done: bool,
    /// The note that came with the end of the answer. It is printed when the client is dropped, after the output.
    last_note: Option<String>,
}

fn socket_folder(config: &Path) -> Result<PathBuf, String> {
    if config == Path::new(SYSTEM_CONFIG) && Path::new(SYSTEM_FOLDER).exists() {
        return Ok(SYSTEM_FOLDER.into());
    }
    let reason = match config::state_dir(config) {
        Ok(Some(dir)) => return Ok(dir),
        Ok(None) => return Err(not_running(config)),
        Err(error) => error.reason().to_owned(),
    };
    if config == Path::new(SYSTEM_CONFIG) {
        Err(format!("the service is not running, and its configuration can't be used: {reason}"))
    } else {
        Err(format!("a running daemon goes on as it is, but can't be found from {}: {reason}", config.display()))
    }
}

fn not_running(config: &Path) -> String {
    format!("tidegate is not running with the configuration {}", config.display())
}

impl ControlClient {
    pub fn ask(config: &Path, request: &Request) -> Result<ControlClient, String> {
        let folder = socket_folder(config)?;
        let send = || {
            let mut stream = UnixStream::connect(SocketPath::within(&folder)?.path())?;
            writeln!(stream, "{}", serde_json::to_string(request)?)?;
            Ok(ControlClient { replies: BufReader::new(stream), is_done: false, last_note: None })
        };
        let folder = folder.display();
        send().map_err(|error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => format!(
                "{}: nothing answers in {folder}. If `state_dir` was changed, that takes a restart",
                not_running(config)
            ),
            ErrorKind::PermissionDenied => {
                format!("only the daemon's user and group may open its socket in {folder}; try again with sudo")
            }
            _ => format!("can't open the daemon's socket in {folder}: {error}"),
        })
    }

    /// Whether reading the next item may block, because the item is not in the buffer yet.
    pub fn may_wait(&self) -> bool {
        !self.replies.buffer().starts_with(ITEM_START.as_bytes())
    }

    /// Returns the JSON of the next item, and prints any notes that come before it to standard error.
    pub fn next_raw(&mut self) -> Result<Option<String>, String> {
        let mut line = String::new();
        while !self.is_done {
            line.clear();
            if self.replies.read_line(&mut line).is_err() || !line.ends_with('\n') {
                return Err("the daemon has stopped".into());
            }
            if let Some(item) = line.strip_prefix(ITEM_START).and_then(|rest| rest.strip_suffix(ITEM_END)) {
                return Ok(Some(item.into()));
            }
            match serde_json::from_str(&line).map_err(unreadable_answer)? {
                ResponseLine::Note(note) => _ = writeln!(io::stderr(), "{note}"),
                ResponseLine::Failed(reason) => return Err(reason),
                ResponseLine::Done(note) => {
                    self.is_done = true;
                    self.last_note = note;
                }
            }
        }
        Ok(None)
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, String> {
        self.next_raw()?.map(|item| ControlClient::parse(&item)).transpose()
    }

    pub fn parse<T: DeserializeOwned>(item: &str) -> Result<T, String> {
        serde_json::from_str(item).map_err(unreadable_answer)
    }

    pub fn all<T: DeserializeOwned>(mut self) -> Result<Vec<T>, String> {
        std::iter::from_fn(|| self.next().transpose()).collect()
    }
}

impl Drop for ControlClient {
    fn drop(&mut self) {
        if let Some(note) = &self.last_note {
            _ = writeln!(io::stderr(), "{note}");
        }
    }
}

fn unreadable_answer(error: serde_json::Error) -> String {
    format!("the daemon's answer makes no sense ({error}); if it is another version, restart it")
}
