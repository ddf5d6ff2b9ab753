//! Records in CBOR, with the keys and values of their JSON.

use bytes::Bytes;
use serde::Serialize;

/// Encodes one record, or a list of records.
pub(crate) fn encode(records: &impl Serialize) -> Result<Bytes, String> {
    // Going through a JSON value gives every map a definite length, which small decoders need.
    let tree = serde_json::to_value(records).map_err(|error| error.to_string())?;
    serde_cbor::to_vec(&tree).map(Bytes::from).map_err(|error| error.to_string())
}
