//! Tools for reading settings from TOML. Each format, function, source and sink uses them to read its own keys.

mod context;
mod diagnostic;
mod keys;
#[cfg(test)]
pub(crate) mod reference;
mod table;
pub(crate) mod tls;
mod values;

pub(crate) use context::{LoadContext, read_text};
pub(crate) use diagnostic::{Diagnostic, Result, error_at};
pub(crate) use keys::keys_of;
pub(crate) use table::Table;
pub use values::Secret;
pub(crate) use values::*;

pub use diagnostic::ConfigError;
