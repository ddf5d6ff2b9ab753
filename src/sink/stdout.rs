//! The `stdout` sink: one line a record. A record is reported delivered once it has been written.

use tokio::io::AsyncWriteExt;

use super::{Common, text};
use crate::gateway::Report;
use crate::plan::Style;

pub(super) async fn run(mut common: Common, style: Style) {
    // Tokio writes it from another thread, so a reader that stalls holds up nothing but this sink.
    let mut stdout = tokio::io::stdout();
    common.report(Report::Connected(true)).await;
    while let Some(parcels) = common.parcels.recv().await {
        let mut lines = Vec::new();
        for parcel in &parcels {
            match style {
                Style::Json => lines.extend_from_slice(&parcel.json),
                Style::Text => lines.extend_from_slice(text::line(parcel, &jiff::tz::TimeZone::system()).as_bytes()),
            }
            lines.push(b'\n');
        }
        if let Err(error) = stdout.write_all(&lines).await.and(stdout.flush().await) {
            tracing::error!("can't write records to standard output: {error}");
            return common.report(Report::Connected(false)).await;
        }
        if let Some(last) = parcels.iter().rfind(|parcel| !parcel.ahead) {
            common.report(Report::Delivered(last.sequence)).await;
        }
    }
}
