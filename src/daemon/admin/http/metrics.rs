//! The status in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::daemon::event_loop::status::{ConnectorState, SinkStatus, Status};
use crate::engine::Counters;
use crate::model::time::Span;

struct Exposition(String);

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn seconds(span: Span) -> f64 {
    span.0 as f64 / 1000.0
}

impl Exposition {
    /// Writes one metric family. By Prometheus's convention, a name that ends in `_total` is a counter.
    fn family<V: Display>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, V)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP tidegate_{name} {help}\n# TYPE tidegate_{name} {kind}");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            _ = writeln!(self.0, "tidegate_{name}{labels} {value}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.family(name, help, value.map(|value| (String::new(), value)));
    }

    fn per_sink<V: Display>(&mut self, status: &Status, name: &str, help: &str, value: impl Fn(&SinkStatus) -> V) {
        self.family(name, help, status.sinks.iter().map(|sink| (label("sink", &sink.stage.name), value(sink))));
    }
}

/// One sample for each disposition. Held readings are left out, since their number can fall and a counter's can't.
fn dispositions((owner, counters): &(String, Counters)) -> impl Iterator<Item = (String, u64)> {
    let settled = counters.by_disposition().into_iter().filter(|(name, _)| *name != "held");
    settled.map(move |(name, count)| (format!("{owner},{}", label("fate", name)), count))
}

pub(super) fn render(status: &Status) -> String {
    let mut out = Exposition(String::new());
    out.family("build_info", "The version that runs.", [(label("version", &status.version), 1)]);
    out.single(
        "start_time_seconds",
        "When the daemon started.",
        Some(seconds(Span((status.now - status.uptime_ms).0))),
    );
    out.single("clock_set", "Whether the gateway's clock is synchronised.", Some(u8::from(status.clock_set)));
    out.single(
        "intake_paused",
        "Whether a full outbox or disk trouble has paused intake.",
        Some(u8::from(status.paused.is_some())),
    );

    let sources = status.sources.iter().map(|source| (label("source", &source.stage.name), source));
    let up = sources.clone().map(|(labels, source)| (labels, u8::from(source.state == ConnectorState::Up)));
    out.family("source_up", "Whether a source is connected, listening or open.", up);
    let sources = Vec::from_iter(sources.filter_map(|(labels, source)| Some((labels, source.readings?))));
    let per_source =
        |count: fn(&Counters) -> u64| sources.iter().map(move |(labels, counters)| (labels.clone(), count(counters)));
    let source_dispositions = sources
        .iter()
        .flat_map(dispositions)
        .filter(|(labels, _)| !labels.ends_with("\"late\"") && !labels.ends_with("\"failed\""));
    out.family("source_readings_total", "What became of a source's readings.", source_dispositions);
    out.family(
        "source_held_readings",
        "Readings that wait for a jump of their clock to be explained.",
        per_source(|counters| counters.held),
    );
    out.family(
        "source_missing_readings",
        "Sequence numbers that have not come.",
        per_source(|counters| counters.missing),
    );
    let rules =
        Vec::from_iter(status.rules.iter().filter_map(|rule| Some((label("rule", &rule.stage.name), rule.readings?))));
    out.family("rule_readings_total", "What became of the readings for a rule.", rules.iter().flat_map(dispositions));

    out.per_sink(status, "sink_up", "0 if a sink's last attempt failed.", |sink| {
        u8::from(sink.state != ConnectorState::Down)
    });
    out.per_sink(status, "sink_delivered_records_total", "Records that upstream has taken.", |sink| {
        sink.progress.delivered
    });
    out.per_sink(status, "sink_stale_records_total", "Records that `max_age` or `keep` has dropped.", |sink| {
        sink.progress.stale
    });
    out.per_sink(status, "sink_set_aside_records_total", "Records that upstream would not take.", |sink| {
        sink.progress.set_aside
    });
    out.per_sink(status, "sink_backlog_bytes", "How far a sink is behind.", |sink| sink.backlog.bytes);
    out.per_sink(status, "sink_backlog_age_seconds", "The age of the oldest record that waits.", |sink| {
        seconds(sink.backlog.oldest.map_or(Span::ZERO, |oldest| status.now - oldest).max(Span::ZERO))
    });
    out.single("outbox_limit_bytes", "The backlog at which intake pauses.", Some(status.outbox.limit));
    out.single("state_size_bytes", "The size of what is stored.", Some(status.disk.state_bytes));
    out.single("state_written_bytes_total", "Bytes written to the state directory.", Some(status.disk.written_bytes));
    out.single(
        "state_damaged",
        "Whether damage was found in the last 30 days.",
        Some(u8::from(!status.damage.is_empty())),
    );
    let reach = status
        .history
        .as_ref()
        .and_then(|history| history.since)
        .map(|since| Span(status.now.0.saturating_sub(since.0)));
    out.single("history_reach_seconds", "How far back the history reaches.", reach.map(seconds));
    out.single("disk_free_bytes", "Room on the state's file system.", status.disk.free_bytes);
    out.0
}
