//! What it takes to read settings from TOML. Each format, function, source and sink reads its own with this.

mod context;
mod diagnostic;
mod table;
pub(crate) mod tls;
mod values;

pub use diagnostic::ConfigError;
pub(crate) use diagnostic::{Diagnostic, Result, error_at};
pub(crate) use table::Table;
pub use values::Secret;
pub(crate) use values::*;

pub(crate) use context::{LoadContext, read_text};
