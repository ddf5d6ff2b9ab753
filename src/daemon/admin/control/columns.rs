//! Sends `tidegate query` the columns of the history that it names. The query runs in the command's own process, so it
//! takes none of the daemon's memory.

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::history::{IS_OFF, stream, unreadable};
use super::server::Responder;
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::model::reading::Reading;
use crate::model::record::AggregateValue;
use crate::model::time::EventTime;
use crate::storage::history::{Scan, Selection};

/// A batch ends after this many readings, wanted or not, or at about this size.
const BATCH_READINGS: usize = 1024;
const BATCH_VALUES: usize = 16_384;

#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnsRequest {
    pub sources: Vec<String>,
    pub device: Option<String>,
    pub from: EventTime,
    pub to: EventTime,
    pub names: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The index of each reading's source, its device, its time and its era.
    pub readings: Vec<(usize, String, EventTime, u32)>,
    /// For each reading, a value for each name.
    pub values: Vec<AggregateValue>,
    /// No later batch has a reading from before this time.
    pub passed: EventTime,
}

fn value_of(reading: &Reading, name: &str) -> AggregateValue {
    let field = reading.field(name);
    match field.map_or_else(|| reading.label(name), |field| field.value.text()) {
        Some(text) => AggregateValue::Text(text.into()),
        None => field.and_then(|field| field.number()).into(),
    }
}

fn read(mut scan: Scan, request: &ColumnsRequest, batches: &mpsc::Sender<Vec<String>>) -> Answer<()> {
    loop {
        let mut batch = Batch::default();
        let mut count = 0;
        while count < BATCH_READINGS
            && batch.values.len() < BATCH_VALUES
            && let Some(entry) = scan.next_entry().map_err(unreadable)?
        {
            count += 1;
            batch.passed = entry.placing.time;
            if let Some(source) = request.sources.iter().position(|source| **source == *entry.source) {
                batch.readings.push((source, entry.reading.device.clone(), entry.placing.time, entry.placing.era));
                batch.values.extend(request.names.iter().map(|name| value_of(&entry.reading, name)));
            }
        }
        if count == 0 {
            return Ok(());
        }
        batch.passed = batch.passed.min(scan.frontier());
        batches.blocking_send(vec![serde_json::to_string(&batch).map_err(unreadable)?]).map_err(unreadable)?;
    }
}

pub(super) async fn send(request: ColumnsRequest, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    let source = request.sources.first().filter(|_| request.sources.len() == 1).cloned();
    let selection =
        Selection { source, device: request.device.clone(), times: request.from..request.to, ..Selection::default() };
    let scan = handle
        .ask(move |daemon| daemon.gateway.history_reach().map(|_| daemon.gateway.scan_history(selection)).transpose());
    let scan = scan.await?.ok_or(IS_OFF)?;
    stream(replies, move |batches| read(scan, &request, batches)).await
}
