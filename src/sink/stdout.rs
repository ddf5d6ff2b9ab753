//! The `stdout` sink: one line a record. A record is reported delivered once it has been written.

use std::io::ErrorKind;

use tokio::io::AsyncWriteExt;

use super::{Common, text};
use crate::gateway::Report;
use crate::plan::Style;

pub(super) async fn run(mut common: Common, style: Style) {
    let mut retry = common.retry(5);
    common.hub.health.set_up(true);
    // Tokio writes it from another thread, so a reader that stalls holds up nothing but this sink.
    let mut stdout = tokio::io::stdout();
    common.report(Report::Connected(true)).await;
    while let Some(parcels) = common.parcels.recv().await {
        let mut lines = Vec::new();
        for parcel in &parcels {
            match style {
                Style::Json => lines.extend_from_slice(&parcel.json),
                Style::Text => {
                    lines.extend_from_slice(text::line(&parcel.json, &jiff::tz::TimeZone::system()).as_bytes())
                }
            }
            lines.push(b'\n');
        }
        while let Err(error) = stdout.write_all(&lines).await.and(stdout.flush().await) {
            if error.kind() == ErrorKind::BrokenPipe {
                tracing::error!("no one reads standard output any more");
                return common.report(Report::Connected(false)).await;
            }
            retry.failed(format!("can't write to standard output: {error}")).await;
            // Half a line may have got out.
            if lines.first() != Some(&b'\n') {
                lines.insert(0, b'\n');
            }
        }
        common.hub.health.set_up(true);
        common.report_delivered(parcels.iter()).await;
    }
}
