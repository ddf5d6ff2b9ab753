//! CBOR, for stored values and for payloads. No other module names `serde_cbor`.

pub mod stored;
mod to_json;

pub(crate) use to_json::to_json;

/// The same value, with names for keys.
pub(crate) fn from_json(json: &[u8]) -> Option<Vec<u8>> {
    serde_cbor::to_vec(&serde_json::from_slice::<serde_json::Value>(json).ok()?).ok()
}
