//! Gets the readings of a query from the daemon, with only the values that the query names.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use crate::cli::CliError;
use crate::daemon::admin::control::columns::{Batch, ColumnsRequest};
use crate::daemon::admin::control::{ControlClient, Request};
use crate::model::reading::{Field, FieldName, Reading, Value};
use crate::model::time::EventTime;

#[derive(Clone)]
pub(super) struct Input {
    /// An index into the query's sources.
    pub source: usize,
    pub reading: Reading,
    pub time: EventTime,
    pub era: u32,
    /// Neither this reading nor a later one is from before this time.
    pub passed: EventTime,
}

pub(super) struct Readings<'a> {
    pub config: &'a Path,
    pub sources: Vec<String>,
    /// The only device that the query is about.
    pub device: Option<String>,
    /// In order.
    pub names: Vec<String>,
}

pub(super) type Flow = Result<ControlFlow<()>, CliError>;

impl Readings<'_> {
    /// Calls `take` with each reading of these times, until it breaks off.
    pub fn each(&self, device: Option<&str>, times: Range<EventTime>, mut take: impl FnMut(&Input) -> Flow) -> Flow {
        let request = ColumnsRequest {
            sources: self.sources.clone(),
            device: device.map(Into::into).or(self.device.clone()),
            from: times.start,
            to: times.end,
            names: self.names.clone(),
        };
        let mut client = ControlClient::ask(self.config, &Request::Columns(request))?;
        let names = Vec::from_iter(self.names.iter().map(|name| FieldName::from(&**name)));
        // A reading without a field would be a marker. This name comes before all others.
        let reading =
            Reading { fields: vec![Field { name: "".into(), value: Value::Integer(0) }], ..Reading::default() };
        let mut input = Input { source: 0, reading, time: EventTime::MIN, era: 0, passed: EventTime::MIN };
        while let Some(Batch { readings, values, passed }) = client.next()? {
            let mut values = values.into_iter();
            for reading in readings {
                (input.source, input.reading.device, input.time, input.era) = reading;
                let fields = &mut input.reading.fields;
                fields.truncate(1);
                for (name, value) in names.iter().zip(&mut values) {
                    fields.extend(value.value().map(|value| Field { name: name.clone(), value }));
                }
                if take(&input)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            input.passed = passed;
        }
        Ok(ControlFlow::Continue(()))
    }
}
