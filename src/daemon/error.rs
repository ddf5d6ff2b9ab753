//! Why the daemon can't go on, in words that say what to do.

use std::io;
use std::path::{Path, PathBuf};

use crate::storage::StateError;
use crate::storage::redb::DATABASE_FILE;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("there is no home directory to keep state in; set `state_dir` under [gateway]")]
    NoStateDir,
    #[error("{}", explain(.0, .1))]
    State(PathBuf, StateError),
    #[error("can't start: {0}")]
    Runtime(#[from] io::Error),
    #[error("a sink can deliver no more; its records wait in the outbox")]
    SinkGone,
}

fn explain(dir: &Path, error: &StateError) -> String {
    let (file, dir) = (dir.join(DATABASE_FILE), dir.display());
    let file = file.display();
    match error {
        StateError::InUse => format!(
            "another tidegate is already running on the state directory {dir}; stop it, or set another `state_dir`"
        ),
        StateError::Io(error) => format!("can't use the state directory {dir}: {error}"),
        StateError::Vanished => {
            format!("{file} was removed while in use. Put it back, or start again with empty state")
        }
        StateError::Newer(version) => format!(
            "{file} has format version {version}, from a newer tidegate, and is left as it is. Install that version again, \
             or move the file away to start with empty state"
        ),
        StateError::Damaged(damage) => format!(
            "{file} is damaged ({damage}), and is left as it is. Restore it from a backup, or move it away to start with \
             empty state, without its open windows and undelivered records"
        ),
    }
}
