//! Finds sources and sinks that are valid one by one, but conflict with each other.

use crate::decode::TopicFilter;
use crate::net::Remote;
use crate::plan::{MqttRole, Plan, SourcePlan};
use crate::settings::{Result, Spanned, error_at};

/// Two tables that claim one port, address or client id would keep throwing each other off it. `names` are those of the
/// sources, and then of the sinks.
pub(super) fn check_claims<'a>(names: impl Iterator<Item = &'a Spanned<String>>, plan: &Plan) -> Result<()> {
    let sources = plan.sources.iter().map(|source| source.transport.claim());
    let sinks = plan.sinks.iter().map(|sink| sink.target.claim());
    let names = Vec::from_iter(names);
    let sink_names = names.get(plan.sources.len()..).unwrap_or_default();
    check_folders(sink_names, plan)?;
    let mut claimed = Vec::new();
    for (name, claim) in names.into_iter().zip(sources.chain(sinks)) {
        let Some(claim) = claim else { continue };
        if claimed.contains(&claim) {
            return error_at(name, format!("another source or sink already has {claim}; each needs its own"));
        }
        claimed.push(claim);
    }
    Ok(())
}

/// A file sink counts, and may delete, all the records below its folder, so no sink's folder may be within another's.
fn check_folders(sink_names: &[&Spanned<String>], plan: &Plan) -> Result<()> {
    let sinks = sink_names.iter().zip(&plan.sinks);
    let folders = sinks.filter_map(|(name, sink)| Some((*name, sink.target.folder()?)));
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

fn is_same_broker(one: &Remote, other: &Remote) -> bool {
    one.port == other.port && (one.host == other.host || one.is_loopback() && other.is_loopback())
}

/// The gateway must not take its own records for readings. A source that would read a sink's topics under `tidegate/`
/// gets them added to its `exclude`. Any other overlap is an error.
pub(super) fn prevent_echo(sink_names: &[Spanned<String>], plan: &mut Plan) -> Result<()> {
    for (name, sink) in sink_names.iter().zip(&plan.sinks) {
        let Some((upstream, topics)) = sink.target.publishes() else { continue };
        for records in topics.iter().filter_map(TopicFilter::of_template) {
            for source in &mut plan.sources {
                keep_from_source(&records, upstream, source).or_else(|message| error_at(name, message))?;
            }
        }
    }
    Ok(())
}

fn keep_from_source(records: &TopicFilter, upstream: &Remote, source: &mut SourcePlan) -> Result<(), String> {
    let name = &source.name;
    match source.transport.mqtt_role() {
        Some(MqttRole::Listener(address)) if upstream.is_loopback() && address.port() == upstream.port => {
            return Err(format!("its `url` is the gateway's own listener `{name}`; give that another port"));
        }
        Some(MqttRole::Subscriber { broker, .. }) if is_same_broker(broker, upstream) => {}
        _ => return Ok(()),
    }
    let decoding = &mut source.decoding;
    let is_read = decoding.topics.iter().any(|filter| filter.overlaps(records));
    let is_excluded = decoding.exclude.iter().any(|filter| filter.covers(records));
    if !is_read || is_excluded {
        return Ok(());
    }
    let filter = records.subscription();
    if !filter.starts_with("tidegate/") {
        let advice = format!("change `topic`, or give that source exclude = [\"{filter}\"]");
        return Err(format!("source `{name}` would take this sink's records for readings; {advice}"));
    }
    decoding.exclude.push(records.clone());
    Ok(())
}
