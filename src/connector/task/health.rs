//! The health of a source or sink, as reported by its task.

use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::model::time::Wall;
use crate::util::clock;

#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<Condition>>);

#[derive(Clone, Default)]
pub(crate) struct Condition {
    /// `None` until the task's first attempt has succeeded or failed.
    pub is_up: Option<bool>,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LastError {
    pub message: String,
    pub at: Wall,
}

impl Health {
    fn with<T>(&self, action: impl FnOnce(&mut Condition) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn get(&self) -> Condition {
        self.with(|condition| condition.clone())
    }

    pub fn set_up(&self, is_up: bool) {
        self.with(|condition| condition.is_up = Some(is_up));
    }

    pub fn note(&self, error: String) {
        self.with(|condition| condition.last_error = Some(LastError { message: error, at: clock::wall() }));
    }
}
