//! Equality for settings that are kept behind a trait.

use std::any::Any;

/// A supertrait that lets trait objects be compared. Objects of different types are unequal.
pub trait DynEq: Any {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
