//! Answers `history` on a thread of its own, so that no reading is held up.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::server::Responder;
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::model::reading::{self, Field};
use crate::model::time::EventTime;
use crate::storage::codec::is_default;
use crate::storage::history::{Entry, Scan, Selection, TimeOrigin};

pub(crate) const IS_OFF: &str = "the history is off; see `keep` under [history]";
/// A table with more columns is of no use, and would take a lot of memory.
const MAX_COLUMNS: usize = 4096;
/// Readings go from the reading thread to the socket in batches of about this size.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct HistoryRequest {
    pub source: Option<String>,
    pub device: Option<String>,
    pub from: EventTime,
    pub to: EventTime,
    /// The first item of the answer is to be its [`Columns`].
    pub wants_columns: bool,
}

/// One reading, as `history` prints it.
#[derive(Serialize, Deserialize)]
pub(crate) struct HistoryItem {
    pub source: String,
    pub device: String,
    pub time: EventTime,
    pub epoch: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub corrected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsynced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    pub fields: Map<String, Value>,
}

impl From<&Entry> for HistoryItem {
    fn from(Entry { source, placing, reading, .. }: &Entry) -> HistoryItem {
        HistoryItem {
            source: source.to_string(),
            device: reading.device.clone(),
            time: placing.time,
            epoch: placing.epoch,
            corrected: placing.origin == TimeOrigin::Moved,
            unsynced: placing.unsynced_period.is_some(),
            labels: reading.labels.iter().map(|(name, text)| (name.to_string(), text.clone())).collect(),
            fields: reading.fields.iter().map(|field| (field.name.to_string(), field.to_json())).collect(),
        }
    }
}

/// What a column has to hold.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub has_text: bool,
    pub has_fractions: bool,
    /// Integers that a float can't hold.
    pub has_large_integers: bool,
}

impl Contents {
    fn add(&mut self, field: &Field) {
        match field.value {
            reading::Value::Boolean(_) => {}
            reading::Value::Integer(integer) if i64::try_from(integer).is_err() => self.has_text = true,
            reading::Value::Integer(integer) => {
                self.has_large_integers |= integer.unsigned_abs() >= 1 << f64::MANTISSA_DIGITS
            }
            reading::Value::Float(float) => self.has_fractions |= float as i64 as f64 != float,
            _ => self.has_text = true,
        }
    }
}

/// The names that the selected readings have.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Columns {
    pub labels: BTreeSet<String>,
    pub fields: BTreeMap<String, Contents>,
}

pub(crate) fn unreadable(error: impl std::fmt::Display) -> String {
    format!("the history can't be read: {error}")
}

fn find_columns(mut scan: Scan, is_wanted: impl Fn() -> bool) -> Answer<Columns> {
    let mut columns = Columns::default();
    while is_wanted()
        && let Some(Entry { reading, .. }) = scan.next_entry().map_err(unreadable)?
    {
        columns.labels.extend(reading.labels.iter().map(|(name, _)| name.to_string()));
        for field in &reading.fields {
            columns.fields.entry(field.name.to_string()).or_default().add(field);
        }
        if columns.labels.len() + columns.fields.len() > MAX_COLUMNS {
            return Err(format!(
                "these readings have over {MAX_COLUMNS} names, too many for a table; select fewer, or use JSON"
            ));
        }
    }
    Ok(columns)
}

/// Sends the JSON of the items in batches, until they end or are no longer wanted.
fn read_history(first_pass: Option<Scan>, mut scan: Scan, batches: &mpsc::Sender<Vec<String>>) -> Answer<()> {
    let mut batch = Vec::new();
    if let Some(first_pass) = first_pass {
        batch.push(serde_json::to_string(&find_columns(first_pass, || !batches.is_closed())?).map_err(unreadable)?);
    }
    let mut bytes = 0;
    while let Some(entry) = scan.next_entry().map_err(unreadable)? {
        let json = serde_json::to_string(&HistoryItem::from(entry)).map_err(unreadable)?;
        bytes += json.len();
        batch.push(json);
        if bytes >= BATCH_BYTES {
            bytes = 0;
            batches.blocking_send(std::mem::take(&mut batch)).map_err(unreadable)?;
        }
    }
    batches.blocking_send(batch).map_err(unreadable)
}

pub(super) async fn send(request: HistoryRequest, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    let HistoryRequest { source, device, from, to, wants_columns } = request;
    let selection = Selection { source, device, times: from..to, ..Selection::default() };
    // One job makes both scans, so that they have the same readings.
    let scans = handle.ask(move |daemon| {
        let first_pass = wants_columns.then(|| daemon.gateway.scan_history(selection.clone())).transpose()?;
        Ok((first_pass, daemon.gateway.scan_history(selection)?, daemon.gateway.history_reach().is_some()))
    });
    let (first_pass, scan, is_on) = scans.await?;
    if !is_on {
        return Err(IS_OFF.into());
    }
    stream(replies, move |batches| read_history(first_pass, scan, batches)).await
}

/// Sends the items that `read` makes on a thread of its own.
pub(super) async fn stream(
    replies: &mut Responder,
    read: impl FnOnce(&mpsc::Sender<Vec<String>>) -> Answer<()> + Send + 'static,
) -> Answer<()> {
    let (sender, mut batches) = mpsc::channel(1);
    let reader = tokio::task::spawn_blocking(move || read(&sender));
    while let Some(batch) = batches.recv().await {
        for json in batch {
            replies.json(&json).await?;
        }
    }
    reader.await.map_err(unreadable)?
}
