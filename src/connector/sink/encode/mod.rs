//! The forms in which records leave the gateway, apart from their JSON.

pub(super) mod body;
pub(crate) mod cbor;
pub(super) mod home_assistant;
pub(crate) mod influx;
pub(crate) mod text;
