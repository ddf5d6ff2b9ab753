//! The `serial` source: a stream of frames from a serial port.

use super::endpoint::{Endpoint, PortKeys};
use super::stream::{self, StreamKeys, StreamOptions};
use super::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::plan::{SourcePlan, Transport};
use crate::settings::{LoadContext, Result, Table};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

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
        let port = port.compile(&table.kind, "path = \"/dev/ttyUSB0\"")?;
        intake.has_parity = port.parity != tokio_serial::Parity::None;
        let endpoint = Endpoint::Serial(port);
        Ok(SerialSource { endpoint, options: stream.compile(intake, false)? })
    }

    fn start(&self, context: SourceContext, plan: &SourcePlan, _: &Gateway) -> Task {
        Box::pin(stream::run(context, self.endpoint.clone(), self.options.clone(), plan.decoding.framing.clone()))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("A serial port", &["serial"], [group::<PortKeys>()]),
            section("Frames", &["serial"], [group::<StreamKeys>()]),
            inner_table::<crate::decode::FramingTable>("`framing`"),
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
