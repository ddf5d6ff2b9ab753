//! Why the daemon can't go on, in words that say what to do.

use std::io;
use std::path::{Path, PathBuf};

use crate::storage::redb::DATABASE_FILE;
use crate::storage::{Incompatibility, StateError};

/// Why the daemon could not start, or could not go on. Its text says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DaemonError {
    /// Neither the configuration nor the environment names a state directory.
    #[error("there is no home directory to keep state in; set `state_dir` under [gateway]")]
    NoStateDir,
    /// The state in this directory can't be used.
    #[error("{}", explain(.0, .1))]
    State(PathBuf, StateError),
    /// The system refused a thread, a signal handler or the like.
    #[error("can't start: {0}")]
    Runtime(#[from] io::Error),
    /// A sink can never deliver again, as when no one reads standard output.
    #[error("a sink can deliver no more; its records wait in the outbox")]
    SinkGone,
}

fn explain(dir: &Path, error: &StateError) -> String {
    let file = dir.join(DATABASE_FILE);
    let file = file.display();
    let dir = dir.display();
    match error {
        StateError::InUse => format!(
            "another tidegate is already running on the state directory {dir}; stop it, or set another `state_dir`"
        ),
        StateError::Io(error) => format!("can't use the state directory {dir}: {error}"),
        StateError::Vanished => {
            format!("{file} was removed while in use. Put it back, or start again with empty state")
        }
        StateError::Incompatible(why @ Incompatibility::Newer(_)) => {
            format!("{file} is sound, and is left as it is, but {why}. Install that version again")
        }
        StateError::Incompatible(why @ Incompatibility::Foreign) => {
            format!("{file} is left as it is: {why}. Give tidegate a `state_dir` of its own")
        }
        StateError::Bug(what) => format!(
            "tidegate has met a fault of its own ({what}). {file} passed its checks at the start, and has all that was \
             acknowledged, so keep it. Start again, and report this message"
        ),
        StateError::Corrupt(damage) => {
            format!("the state in {dir} is damaged ({damage}). Start again, and tidegate saves what is legible")
        }
    }
}
