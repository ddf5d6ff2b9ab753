//! The `tcp` source: a stream of frames from an outgoing connection, or from accepted connections.

use std::net::Ipv4Addr;

use super::endpoint::{Endpoint, RemoteKeys};
use super::stream::{self, StreamKeys, StreamOptions};
use super::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::net::ListenConfig;
use crate::plan::{SourcePlan, Transport};
use crate::settings::tls::{ListenKeys, Passwords};
use crate::settings::{LoadContext, Result, Table};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(PartialEq)]
pub(super) enum TcpSource {
    Client(Endpoint, StreamOptions),
    Listener(ListenConfig, StreamOptions),
}

const DEFAULT_MAX_CONNECTIONS: usize = 32;

impl Source for TcpSource {
    const TYPE: &'static str = "tcp";

    fn compile(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Self> {
        let stream = table.take::<StreamKeys>()?;
        if table.has("listen") {
            let defaults = ((Ipv4Addr::LOCALHOST, 0).into(), DEFAULT_MAX_CONNECTIONS);
            let listen = table.take_last::<ListenKeys>()?.compile(defaults, Passwords::Impossible, context)?;
            return Ok(TcpSource::Listener(listen, stream.compile(intake, true)?));
        }
        let remote = table.take_last::<RemoteKeys>()?.compile(&table.kind, None, context)?;
        Ok(TcpSource::Client(Endpoint::Tcp(remote), stream.compile(intake, false)?))
    }

    fn start(&self, context: SourceContext, plan: &SourcePlan, _: &Gateway) -> Task {
        let framing = plan.decoding.framing.clone();
        match self {
            TcpSource::Client(endpoint, options) => {
                Box::pin(stream::run(context, endpoint.clone(), options.clone(), framing))
            }
            TcpSource::Listener(listen, options) => {
                Box::pin(stream::listen(context, listen.clone(), options.clone(), framing))
            }
        }
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("A TCP connection", &["tcp url"], [group::<RemoteKeys>()]),
            section("Listening", &["tcp listen"], [group::<ListenKeys>()]),
            section("Frames", &["tcp url", "tcp listen"], [group::<StreamKeys>()]),
        ]
    }
}

impl Transport for TcpSource {
    fn is_stream(&self) -> bool {
        true
    }

    fn claim(&self) -> Option<String> {
        match self {
            TcpSource::Client(..) => None,
            TcpSource::Listener(listen, _) => listen.claim(),
        }
    }
}
