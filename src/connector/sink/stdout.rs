//! The `stdout` sink: one line a record. A record is reported delivered once it has been written.

use std::io::ErrorKind;

use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::encode::text;
use super::{Sink, SinkContext, SinkSetup};
use crate::connector::task::Task;
use crate::gateway::{Gateway, Report};
use crate::plan::Target;
use crate::settings::{Result, Table};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Default, PartialEq)]
pub(super) struct StdoutSink {
    style: Style,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Style {
    #[default]
    Json,
    Text,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct StdoutKeys {
    /// `"text"` is for people. Default: `"json"`.
    format: Option<Style>,
}

impl Sink for StdoutSink {
    const TYPE: &'static str = "stdout";

    fn compile(table: &mut Table, _: &SinkSetup) -> Result<Self> {
        Ok(StdoutSink { style: table.take_last::<StdoutKeys>()?.format.unwrap_or_default() })
    }

    fn start(&self, context: SinkContext, _: &Gateway) -> Task {
        Box::pin(run(context, self.style))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![section("`stdout`", &["stdout"], [group::<StdoutKeys>()])]
    }
}

impl Target for StdoutSink {
    fn claim(&self) -> Option<String> {
        Some("standard output".into())
    }
}

async fn run(mut context: SinkContext, style: Style) {
    let mut retry = context.retry();
    context.events.health.set_up(true);
    // Tokio writes to stdout from another thread, so a stalled reader blocks only this sink.
    let mut stdout = tokio::io::stdout();
    context.report(Report::Connected(true)).await;
    while let Some(records) = context.next_records().await {
        let mut lines = Vec::new();
        for outbound in &records {
            match style {
                Style::Json => lines.extend_from_slice(&outbound.json),
                Style::Text => {
                    lines.extend_from_slice(text::line(outbound.record(), &jiff::tz::TimeZone::system()).as_bytes())
                }
            }
            lines.push(b'\n');
        }
        while let Err(error) = stdout.write_all(&lines).await.and(stdout.flush().await) {
            if error.kind() == ErrorKind::BrokenPipe {
                tracing::error!("no one reads standard output any more");
                return context.report(Report::Connected(false)).await;
            }
            retry.failed(format!("can't write to standard output: {error}")).await;
            // Half a line may have been written, so the retry starts on a new line.
            if lines.first() != Some(&b'\n') {
                lines.insert(0, b'\n');
            }
        }
        context.events.health.set_up(true);
        if let Some(last) = records.last() {
            context.report(Report::Delivered(last.sequence)).await;
        }
    }
}
