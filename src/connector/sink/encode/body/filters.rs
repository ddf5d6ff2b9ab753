//! The filters that a `body` has beside MiniJinja's own.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::{Environment, Error, ErrorKind, Value};

fn invalid(error: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, error.to_string())
}

fn local_time(millis: i64, pattern: Option<&str>, zone: Option<&str>) -> Result<String, Error> {
    let zone = zone.map_or_else(|| Ok(TimeZone::system()), TimeZone::get).map_err(invalid)?;
    let time = Timestamp::from_millisecond(millis).map_err(invalid)?.to_zoned_datetime(zone);
    jiff::fmt::strtime::format(pattern.unwrap_or("%F %T"), &time).map_err(invalid)
}

fn iso_time(millis: i64) -> Result<String, Error> {
    Ok(format!("{:.3}", Timestamp::from_millisecond(millis).map_err(invalid)?))
}

pub(super) fn add(environment: &mut Environment) {
    environment.add_filter("local_time", local_time);
    environment.add_filter("iso_time", iso_time);
    // Every value is escaped for its place, so these habits from other templates must neither add to that nor undo it.
    for name in ["safe", "escape", "e", "tojson"] {
        environment.add_filter(name, |value: Value| value);
    }
}
