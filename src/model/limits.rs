//! The fixed bounds on input. `docs/durability.md` and `docs/functions.md` list them for users.

use super::time::Span;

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
/// Windows without readings that one held value, or one gap of a counter, may fill.
pub const EMPTY_WINDOWS: i64 = 10_000;
/// Bytes of a rejected payload that its record quotes.
pub const QUOTED_BYTES: usize = 512;
/// Rejected readings of one payload that get a record. All are counted.
pub const REJECTIONS: usize = 100;
/// Bytes that all connections of a listener together may hold in large packets.
pub const LISTENER_BUFFER: usize = 16 << 20;
/// Values, items and entries in the state of one address.
pub const STATE_ENTRIES: usize = 10_000;
/// Bytes in the state of one address.
pub const STATE_BYTES: usize = 4 << 20;
/// Bytes that one call of a function reads, writes and sends.
pub const CALL_BYTES: usize = 3 * STATE_BYTES;
/// Timers at one address, and delayed messages from it.
pub const TIMERS: usize = 1024;
/// Records and messages from one call, messages that follow from one input, and repeats of a timer in one step.
pub const MESSAGES: usize = 10_000;
/// Messages and timers in a row, each caused by the one before, without a real wait among them.
pub const HOPS: u16 = 256;
/// The shortest delay that counts as a real wait for [`HOPS`].
pub const REAL_WAIT: Span = Span(100);
/// Steps of a script in one call.
pub const SCRIPT_OPERATIONS: u64 = 200_000;
/// Bytes of text and items of arrays that a script handles in one call.
pub const SCRIPT_WORK: u64 = 128_000_000;
/// Bytes in all values of a script together.
pub const SCRIPT_BYTES: u64 = 24 << 20;
/// Array items in one value of a script, including nested values.
pub const SCRIPT_ITEMS: usize = 20_000;
/// Map properties in one value of a script, including nested values.
pub const SCRIPT_PROPERTIES: usize = 50_000;
/// Bytes in a query's SQL.
pub const SQL_BYTES: usize = 16 << 10;
/// Bytes in a text that a query's function makes.
pub const QUERY_TEXT_BYTES: usize = 64 << 10;
/// Aggregated expressions, times the groups that share one of a query's windows.
pub const QUERY_FIELDS: usize = 32_768;
/// Pairs of rows that a join looks at in one window.
pub const JOINED_ROWS: usize = 65_536;
