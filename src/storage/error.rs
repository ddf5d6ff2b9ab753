//! Why state could not be read or written.

/// After any of these errors, whatever was built on the state must be thrown away and loaded again.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The bytes on the medium differ from the bytes that were written. Only this error means that state is lost.
    #[error("{0}")]
    Corrupt(String),
    /// The file is sound, and was not written for this program.
    #[error(transparent)]
    Incompatible(#[from] Incompatibility),
    /// The file has passed its checks, but the program has met data that it should never have produced.
    #[error("{0}")]
    Bug(String),
    #[error("the file was removed while it was in use")]
    Vanished,
    #[error("another process has the file open")]
    InUse,
}

#[derive(Debug, thiserror::Error)]
pub enum Incompatibility {
    #[error("it has format version {0}, from a newer tidegate")]
    Newer(u64),
    #[error("it is a database, but not one of tidegate's")]
    Foreign,
}

impl From<serde_json::Error> for StateError {
    fn from(error: serde_json::Error) -> StateError {
        StateError::Bug(format!("a record has no JSON form: {error}"))
    }
}

pub type Result<T> = std::result::Result<T, StateError>;
