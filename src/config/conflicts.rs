//! Sources and sinks that are each right, and wrong together.

use crate::decode::TopicFilter;
use crate::model::template::Template;
use crate::plan::{Broker, Endpoint, Modbus, Plan, Target, Transport};
use crate::settings::{Result, Spanned, error_at};

/// Two tables that claim one port, address or client id would keep throwing each other off it. `names` are those of the
/// sources, and then of the sinks.
pub(super) fn no_rivals<'a>(names: impl Iterator<Item = &'a Spanned<String>>, plan: &Plan) -> Result<()> {
    let client = |broker: &Broker| broker.client_id.as_ref().map(|id| format!("the client id `{id}` at {broker}"));
    let sources = plan.sources.iter().map(|source| match &source.transport {
        Transport::Mqtt { broker, .. } => client(broker),
        Transport::Listener { listen, .. } | Transport::StreamListener { listen, .. } => {
            (listen.address.port() != 0).then(|| format!("the address {}", listen.address))
        }
        Transport::Stream { endpoint, .. } | Transport::Modbus(Modbus { endpoint, .. }) => match endpoint {
            Endpoint::Serial(port) => Some(format!("the port {}", port.path)),
            Endpoint::Tcp(_) => None,
        },
    });
    let sinks = plan.sinks.iter().map(|sink| match &sink.target {
        Target::Mqtt(sink) => client(&sink.broker),
        Target::File(sink) => Some(format!("the folder {}", sink.path.components().as_path().display())),
        Target::Stdout { .. } => Some("standard output".into()),
        Target::Http(_) => None,
    });
    let (mut claimed, names) = (Vec::new(), Vec::from_iter(names));
    no_nesting(names.get(plan.sources.len()..).unwrap_or_default(), plan)?;
    for (name, claim) in names.into_iter().zip(sources.chain(sinks)) {
        let Some(claim) = claim else { continue };
        if claimed.contains(&claim) {
            return error_at(name, format!("another source or sink already has {claim}; each needs its own"));
        }
        claimed.push(claim);
    }
    Ok(())
}

/// A file sink counts, and may delete, all the records below its folder.
fn no_nesting(sink_names: &[&Spanned<String>], plan: &Plan) -> Result<()> {
    let sinks = sink_names.iter().zip(&plan.sinks);
    let folders = sinks
        .filter_map(|(name, sink)| if let Target::File(own) = &sink.target { Some((*name, &own.path)) } else { None });
    for (name, path) in folders.clone() {
        if let Some((outer, _)) = folders.clone().find(|(_, other)| path != *other && path.starts_with(other)) {
            return error_at(
                name,
                format!("its folder is within that of the sink `{}`; put the two side by side", outer.get_ref()),
            );
        }
    }
    Ok(())
}

fn is_loopback(broker: &Broker) -> bool {
    broker.remote.host == "localhost" || broker.remote.host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The filter for all topics that a template can give.
pub(super) fn filter_of(topic: &Template) -> Option<TopicFilter> {
    let text = String::from(topic.clone());
    let levels: Vec<&str> = text.split('/').map(|level| if level.contains('{') { "+" } else { level }).collect();
    levels.join("/").try_into().ok()
}

/// The gateway must not take its own records for readings. Those under `tidegate/` are excluded without asking.
pub(super) fn no_echo(sink_names: &[Spanned<String>], plan: &mut Plan) -> Result<()> {
    let sinks = sink_names
        .iter()
        .zip(&plan.sinks)
        .filter_map(|(name, sink)| if let Target::Mqtt(own) = &sink.target { Some((name, own)) } else { None });
    for (sink, upstream, topic) in sinks.flat_map(|(name, own)| {
        own.status_topic.iter().chain([&own.topic]).map(move |topic| (name, &own.broker, topic))
    }) {
        let Some(records) = filter_of(topic) else { continue };
        for source in &mut plan.sources {
            let (name, decoding) = (&source.name, &mut source.decoding);
            let is_same_broker = match &source.transport {
                Transport::Listener { listen, .. }
                    if is_loopback(upstream) && listen.address.port() == upstream.remote.port =>
                {
                    return error_at(
                        sink,
                        format!("its `url` is the gateway's own listener `{name}`; give that another port"),
                    );
                }
                Transport::Mqtt { broker, .. } => {
                    broker.remote.port == upstream.remote.port
                        && (broker.remote.host == upstream.remote.host || is_loopback(broker) && is_loopback(upstream))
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
                return error_at(
                    sink,
                    format!("source `{name}` would take this sink's records for readings; {advice}"),
                );
            }
            decoding.exclude.push(records.clone());
        }
    }
    Ok(())
}
