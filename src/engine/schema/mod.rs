//! The rows that the engine stores: data only. `docs/storage.md` has the rules for changing them.

mod clock;
mod device;
#[cfg(test)]
mod golden;
mod group;
mod instance;
mod keys;
mod message;
mod meta;
mod plan;
mod query;
mod revision;
mod silence;
mod source;
mod step;
mod window;

pub use device::*;
pub use group::*;
pub use instance::*;
pub use keys::*;
pub use message::*;
pub use meta::*;
pub use plan::*;
pub use query::*;
pub use revision::*;
pub use silence::*;
pub use source::*;
pub use step::*;
pub use window::*;

pub use clock::*;
