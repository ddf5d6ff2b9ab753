//! Goes through a sink's records page by page, to count, export, retry or drop them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::server::Responder;
use crate::daemon::event_loop::{Answer, Daemon, DaemonHandle};
use crate::gateway::{RecordSelector, Waiting};
use crate::model::time::Wall;

#[derive(Serialize, Deserialize)]
pub(crate) struct SinkRecords {
    pub sink: String,
    /// Whether the sink has been removed from the configuration.
    pub removed: bool,
    pub waiting: Count,
    pub set_aside: Count,
    /// The number of the first record that was made too late to be counted.
    pub before: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Count {
    pub records: u64,
    /// The size of the records as JSON.
    pub bytes: u64,
    pub oldest: Option<Wall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_reason: Option<String>,
}

/// Fetches the page that begins at record `next`, and advances `next`. Returns `None` after the last page.
async fn next_page(
    handle: &DaemonHandle,
    selector: &RecordSelector,
    next: &mut Option<u64>,
) -> Answer<Option<Vec<Waiting>>> {
    let Some(from) = *next else { return Ok(None) };
    let selector = selector.clone();
    handle.yield_to_intake().await;
    let page = handle.ask(move |daemon| daemon.gateway.waiting(&selector, from)).await?;
    *next = page.next;
    Ok(Some(page.items))
}

async fn count(handle: &DaemonHandle, selector: RecordSelector) -> Answer<Count> {
    let mut count = Count::default();
    let mut next = Some(0);
    while let Some(records) = next_page(handle, &selector, &mut next).await? {
        for Waiting { at, record, reason } in records {
            count.records += 1;
            count.bytes += record.len() as u64;
            count.oldest.get_or_insert(at);
            count.last_reason = reason;
        }
    }
    Ok(count)
}

struct OutboxSinks {
    /// The configured sinks, and then the removed sinks that still have records.
    names: Vec<String>,
    /// How many of `names` are configured.
    configured: usize,
    /// The first record number that is not committed yet.
    head: u64,
}

async fn sinks(handle: &DaemonHandle) -> Answer<OutboxSinks> {
    let sinks = handle.ask(|daemon| {
        let (names, head) = daemon.gateway.outbox_sinks()?;
        Ok(OutboxSinks { names, configured: daemon.gateway.plan().sinks.len(), head })
    });
    sinks.await
}

/// Limits `selector` to the records committed so far. Returns whether its sink is configured, and fails if the sink
/// is unknown.
async fn narrow(handle: &DaemonHandle, selector: &mut RecordSelector) -> Answer<bool> {
    let OutboxSinks { names, configured, head } = sinks(handle).await?;
    selector.before = selector.before.min(head);
    match names.iter().position(|name| *name == selector.sink) {
        Some(index) => Ok(index < configured),
        None => Err(super::server::unknown("sink", &selector.sink, &names)),
    }
}

pub(super) async fn summarise(handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    let OutboxSinks { names, configured, head: before } = sinks(handle).await?;
    for (index, sink) in names.into_iter().enumerate() {
        let selector = |is_dead_letter| RecordSelector { sink: sink.clone(), is_dead_letter, before };
        let waiting = count(handle, selector(false)).await?;
        let set_aside = count(handle, selector(true)).await?;
        replies.item(SinkRecords { sink, removed: index >= configured, waiting, set_aside, before }).await?;
    }
    Ok(())
}

pub(super) async fn export(mut selector: RecordSelector, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    narrow(handle, &mut selector).await?;
    let mut next = Some(0);
    while let Some(records) = next_page(handle, &selector, &mut next).await? {
        for Waiting { record, reason, .. } in records {
            match reason {
                Some(reason) => replies.json(&format!(r#"{{"reason":{},"record":{record}}}"#, json!(reason))).await?,
                None => replies.json(&record).await?,
            }
        }
    }
    Ok(())
}

/// Queues a sink's dead letters again, and returns their number.
pub(super) async fn retry(mut selector: RecordSelector, handle: &DaemonHandle) -> Answer<u64> {
    let is_configured = narrow(handle, &mut selector).await?;
    if !is_configured {
        return Err(format!("the sink `{}` has been removed; add it again, or export its records", selector.sink));
    }
    let step: Step = |daemon, selector, from| daemon.gateway.retry(selector, from);
    change_pages(RecordSelector { is_dead_letter: true, ..selector }, handle, step).await
}

/// Deletes the selected records, and returns their number.
pub(super) async fn drop_records(mut selector: RecordSelector, handle: &DaemonHandle) -> Answer<u64> {
    narrow(handle, &mut selector).await?;
    let sink = selector.sink.clone();
    let kind = if selector.is_dead_letter { "set-aside" } else { "waiting" };
    let step: Step = |daemon, selector, from| {
        let outcome = daemon.gateway.drop_records(selector, from);
        if !selector.is_dead_letter {
            daemon.restart_sink(&selector.sink);
        }
        outcome
    };
    let count = change_pages(selector, handle, step).await?;
    tracing::warn!("an operator dropped {count} {kind} records of sink `{sink}`");
    Ok(count)
}

/// Changes one page of records. Returns the number of records, and where the next page begins.
type Step = fn(&mut Daemon, &RecordSelector, u64) -> crate::storage::Result<(u64, Option<u64>)>;

async fn change_pages(selector: RecordSelector, handle: &DaemonHandle, step: Step) -> Answer<u64> {
    let mut total = 0;
    let mut next = Some(0);
    while let Some(from) = next {
        let selector = selector.clone();
        let (count, after) = handle.change(move |daemon| step(daemon, &selector, from)).await?;
        total += count;
        next = after;
        handle.yield_to_intake().await;
    }
    Ok(total)
}
