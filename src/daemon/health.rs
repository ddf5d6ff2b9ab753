//! How a source or sink is doing, as its task tells it.

use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<Condition>>);

#[derive(Clone, Default)]
pub(crate) struct Condition {
    /// Absent until it has first tried.
    pub is_up: Option<bool>,
    pub last_error: Option<(String, jiff::Timestamp)>,
}

impl Health {
    fn with<T>(&self, act: impl FnOnce(&mut Condition) -> T) -> T {
        act(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn set_up(&self, is_up: bool) {
        self.with(|condition| condition.is_up = Some(is_up));
    }

    pub fn note(&self, error: String) {
        self.with(|condition| condition.last_error = Some((error, jiff::Timestamp::now())));
    }
}
