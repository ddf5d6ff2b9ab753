//! The forms in which records leave the gateway, apart from their JSON.

pub(crate) mod cbor;
pub(crate) mod influx;
pub(crate) mod text;
