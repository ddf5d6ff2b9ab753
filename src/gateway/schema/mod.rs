//! The rows that the gateway stores: data only. `docs/storage.md` has the rules for changing them.

mod damage;
pub mod format1;
#[cfg(test)]
mod golden;
mod identity;
mod migration;
mod outbox;
mod record;
mod session;

pub use damage::*;
pub use migration::*;
pub use outbox::*;
pub use record::*;
pub use session::*;

pub use identity::*;
