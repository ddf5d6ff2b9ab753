//! The `stdout` sink: one line a record. A record is reported delivered once it has been written.

use std::io::ErrorKind;

use tokio::io::AsyncWriteExt;

use super::SinkContext;
use super::encode::text;
use crate::gateway::Report;
use crate::plan::Style;

pub(super) async fn run(mut context: SinkContext, style: Style) {
    let mut retry = context.retry(5);
    context.events.health.set_up(true);
    // Tokio writes it from another thread, so a reader that stalls holds up nothing but this sink.
    let mut stdout = tokio::io::stdout();
    context.report(Report::Connected(true)).await;
    while let Some(records) = context.records.recv().await {
        let mut lines = Vec::new();
        for outbound in &records {
            match style {
                Style::Json => lines.extend_from_slice(&outbound.json),
                Style::Text => {
                    lines.extend_from_slice(text::line(&outbound.json, &jiff::tz::TimeZone::system()).as_bytes())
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
            // Half a line may have got out.
            if lines.first() != Some(&b'\n') {
                lines.insert(0, b'\n');
            }
        }
        context.events.health.set_up(true);
        context.report_delivered(records.iter()).await;
    }
}
