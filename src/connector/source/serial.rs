//! The `serial` source: a stream of frames from a serial port.

use super::endpoint::{Endpoint, PortKeys};
use super::stream::{self, StreamKeys, StreamOptions};
use super::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::plan::{SourcePlan, Transport};
use crate::settings::{LoadContext, Result, Table};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(PartialEq)]
pub(super) struct SerialSource {
    endpoint: Endpoint,
    options: StreamOptions,
}

impl Source for SerialSource {
    const TYPE: &'static str = "serial";

    fn compile(table: &mut Table, intake: &mut Intake, _: &LoadContext) -> Result<Self> {
        let port = table.take::<PortKeys>()?;
        let stream = table.take_last::<StreamKeys>()?;
        let endpoint = Endpoint::Serial(port.compile(&table.kind, "path = \"/dev/ttyUSB0\"")?);
        Ok(SerialSource { endpoint, options: stream.compile(intake, false)? })
    }

    fn start(&self, context: SourceContext, _: &SourcePlan, _: &Gateway) -> Task {
        Box::pin(stream::run(context, self.endpoint.clone(), self.options.clone()))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("A serial port", &["serial"], [group::<PortKeys>()]),
            section("Frames", &["serial"], [group::<StreamKeys>()]),
        ]
    }
}

impl Transport for SerialSource {
    fn is_stream(&self) -> bool {
        true
    }

    fn has_back_pressure(&self) -> bool {
        false
    }

    fn claim(&self) -> Option<String> {
        self.endpoint.claim()
    }
}
