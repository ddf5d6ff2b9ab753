//! Sources and sinks that are each right, and wrong together.

use super::File;
use super::error::{Checked, fault};
use crate::decode::TopicFilter;
use crate::plan::{Broker, Plan, Target, Transport};
use crate::template::Template;

/// Two tables that claim one port, address or client id would keep throwing each other off it.
pub(super) fn no_rivals(file: &File, plan: &Plan) -> Checked<()> {
    let client = |broker: &Broker| broker.client_id.as_ref().map(|id| format!("the client id `{id}` at {broker}"));
    let sources = plan.sources.iter().map(|source| match &source.transport {
        Transport::Mqtt { broker, .. } => client(broker),
        Transport::Listener { listen, .. } => (listen.port() != 0).then(|| format!("the address {listen}")),
        Transport::Serial { path, .. } => Some(format!("the port {path}")),
    });
    let sinks = plan.sinks.iter().map(|sink| match &sink.target {
        Target::Mqtt { broker, .. } => client(broker),
        Target::Stdout { .. } => Some("standard output".into()),
    });
    let names = file.source.iter().map(|source| &source.name).chain(file.sink.iter().map(|sink| &sink.name));
    let mut claimed = Vec::new();
    for (name, claim) in names.zip(sources.chain(sinks)) {
        let Some(claim) = claim else { continue };
        if claimed.contains(&claim) {
            return fault(name, format!("another source or sink already has {claim}; each needs its own"));
        }
        claimed.push(claim);
    }
    Ok(())
}

fn is_loopback(broker: &Broker) -> bool {
    broker.host == "localhost" || broker.host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The filter for all topics that a template can give.
fn filter_of(topic: &Template) -> Option<TopicFilter> {
    let text = String::from(topic.clone());
    let levels: Vec<&str> = text.split('/').map(|level| if level.contains('{') { "+" } else { level }).collect();
    levels.join("/").try_into().ok()
}

/// The gateway must not take its own records for readings. Those under `tidegate/` are excluded without asking.
pub(super) fn no_echo(file: &File, plan: &mut Plan) -> Checked<()> {
    for (table, sink) in file.sink.iter().zip(&plan.sinks) {
        let Target::Mqtt { broker: upstream, topic } = &sink.target else { continue };
        let Some(records) = filter_of(topic) else { continue };
        for source in &mut plan.sources {
            let (name, decoding) = (&source.name, &mut source.decoding);
            let is_same_broker = match &source.transport {
                Transport::Listener { listen, .. } if is_loopback(upstream) && listen.port() == upstream.port => {
                    return fault(
                        &table.name,
                        format!("its `url` is the gateway's own listener `{name}`; give that another port"),
                    );
                }
                Transport::Mqtt { broker, .. } => {
                    broker.port == upstream.port
                        && (broker.host == upstream.host || is_loopback(broker) && is_loopback(upstream))
                }
                _ => false,
            };
            let is_read = decoding.topics.iter().any(|filter| filter.overlaps(&records));
            if !is_same_broker || !is_read || decoding.exclude.iter().any(|filter| filter.covers(&records)) {
                continue;
            }
            let filter = records.subscription();
            if !filter.starts_with("tidegate/") {
                let advice = format!("change `topic`, or give that source exclude = [\"{filter}\"]");
                return fault(
                    &table.name,
                    format!("source `{name}` would take this sink's records for readings; {advice}"),
                );
            }
            decoding.exclude.push(records.clone());
        }
    }
    Ok(())
}
