//! Small helpers that know nothing of the gateway.

pub(crate) mod backoff;
pub(crate) mod clock;
pub(crate) mod dyn_eq;
pub(crate) mod escape;
pub(crate) mod liveness;
pub(crate) mod parquet;
pub(crate) mod password;
pub(crate) mod readable;
pub(crate) mod throttle;
