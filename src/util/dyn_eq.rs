//! Equality for settings that are kept behind a trait.

use std::any::Any;

/// A trait that has this as a supertrait can compare its objects. Objects of different types differ.
pub trait DynEq: Any {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
