//! The fixed bounds on input. `docs/durability.md` lists them for users.

/// Levels of objects and arrays in a JSON payload.
pub const NESTING: usize = 32;
/// Numbers, texts and booleans in one reading's payload, used or not.
pub const PAYLOAD_FIELDS: usize = 8192;
/// Values in one reading, and distinct fields in one window.
pub const FIELDS: usize = 1024;
/// Bytes in a device id, a group's name or a field's name.
pub const NAME_BYTES: usize = 256;
/// Readings that one device may have on hold.
pub const HELD_READINGS: u64 = 10_000;
/// Windows that a sliding window may put one reading into.
pub const OVERLAP: i64 = 10_000;
/// Bytes of a rejected payload that its record quotes.
pub const QUOTED_BYTES: usize = 512;
/// Bytes that all connections of a listener together may hold in large packets.
pub const LISTENER_BUFFER: usize = 16 << 20;
