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
    /// It is no longer in the configuration.
    pub removed: bool,
    pub waiting: Count,
    pub set_aside: Count,
    /// The number of the first record that was made too late to be counted.
    pub before: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Count {
    pub records: u64,
    /// As JSON.
    pub bytes: u64,
    pub oldest: Option<Wall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_reason: Option<String>,
}

async fn page(
    handle: &DaemonHandle,
    selector: &RecordSelector,
    next: &mut Option<u64>,
) -> Answer<Option<Vec<Waiting>>> {
    let (Some(from), selector) = (*next, selector.clone()) else { return Ok(None) };
    handle.stand_back().await;
    let page = handle.ask(move |daemon| daemon.gateway.waiting(&selector, from)).await?;
    *next = page.next;
    Ok(Some(page.items))
}

async fn count(handle: &DaemonHandle, selector: RecordSelector) -> Answer<Count> {
    let (mut count, mut next) = (Count::default(), Some(0));
    while let Some(records) = page(handle, &selector, &mut next).await? {
        for Waiting { at, record, reason } in records {
            let (records, bytes) = (count.records + 1, count.bytes + record.len() as u64);
            count = Count { records, bytes, oldest: count.oldest.or(Some(at)), last_reason: reason };
        }
    }
    Ok(count)
}

/// The names of the sinks that have records or are configured, how many of them are, and the next record's number.
async fn sinks(handle: &DaemonHandle) -> Answer<(Vec<String>, usize, u64)> {
    handle
        .ask(|daemon| {
            daemon.gateway.outbox_sinks().map(|(names, head)| (names, daemon.gateway.plan().sinks.len(), head))
        })
        .await
}

/// Leaves out the records that are made from now on, and says whether the sink is configured.
async fn narrow(handle: &DaemonHandle, selector: &mut RecordSelector) -> Answer<bool> {
    let (names, configured, head) = sinks(handle).await?;
    selector.before = selector.before.min(head);
    let place = names.iter().position(|name| *name == selector.sink);
    place.map(|place| place < configured).ok_or_else(|| super::server::unknown("sink", &selector.sink, &names))
}

pub(super) async fn summarise(handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    let (names, configured, before) = sinks(handle).await?;
    for (place, sink) in names.into_iter().enumerate() {
        let selector = |is_dead_letter| RecordSelector { sink: sink.clone(), is_dead_letter, before };
        let (waiting, set_aside) = (count(handle, selector(false)).await?, count(handle, selector(true)).await?);
        replies.item(SinkRecords { sink, removed: place >= configured, waiting, set_aside, before }).await?;
    }
    Ok(())
}

pub(super) async fn export(mut selector: RecordSelector, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    narrow(handle, &mut selector).await?;
    let mut next = Some(0);
    while let Some(records) = page(handle, &selector, &mut next).await? {
        for Waiting { record, reason, .. } in records {
            match reason {
                Some(reason) => replies.json(&format!(r#"{{"reason":{},"record":{record}}}"#, json!(reason))).await?,
                None => replies.json(&record).await?,
            }
        }
    }
    Ok(())
}

/// Returns how many records were queued.
pub(super) async fn retry(mut selector: RecordSelector, handle: &DaemonHandle) -> Answer<u64> {
    if !narrow(handle, &mut selector).await? {
        return Err(format!("the sink `{}` has been removed; add it again, or export its records", selector.sink));
    }
    change(RecordSelector { is_dead_letter: true, ..selector }, handle, |daemon, selector, from| {
        daemon.gateway.retry(selector, from)
    })
    .await
}

/// Returns how many records were dropped.
pub(super) async fn give_up(mut selector: RecordSelector, handle: &DaemonHandle) -> Answer<u64> {
    narrow(handle, &mut selector).await?;
    let (sink, kind) = (selector.sink.clone(), if selector.is_dead_letter { "set-aside" } else { "waiting" });
    let step: Step = |daemon, selector, from| {
        let outcome = daemon.gateway.drop_records(selector, from);
        if !selector.is_dead_letter {
            daemon.restart_sink(&selector.sink);
        }
        outcome
    };
    change(selector, handle, step)
        .await
        .inspect(|count| tracing::warn!("an operator dropped {count} {kind} records of sink `{sink}`"))
}

/// Deals with one page. Returns its number of records, and where the next begins.
type Step = fn(&mut Daemon, &RecordSelector, u64) -> crate::storage::Result<(u64, Option<u64>)>;

async fn change(selector: RecordSelector, handle: &DaemonHandle, step: Step) -> Answer<u64> {
    let (mut total, mut next) = (0, Some(0));
    while let Some(from) = next {
        let selector = selector.clone();
        let (count, after) = handle.change(move |daemon| step(daemon, &selector, from)).await?;
        (total, next) = (total + count, after);
        handle.stand_back().await;
    }
    Ok(total)
}
