//! Goes through a sink's records page by page, to count, export, retry or drop them.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::server::Replies;
use crate::daemon::{Answer, Daemon, Desk};
use crate::gateway::{Pile, Waiting};
use crate::time::Wall;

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

/// A record that was set aside.
#[derive(Serialize)]
struct Exported {
    reason: String,
    record: Box<RawValue>,
}

async fn page(desk: &Desk, pile: &Pile, next: &mut Option<u64>) -> Answer<Option<Vec<Waiting>>> {
    let (Some(from), pile) = (*next, pile.clone()) else { return Ok(None) };
    desk.stand_back().await;
    let page = desk.ask(move |daemon| daemon.gateway.waiting(&pile, from)).await?;
    *next = page.next;
    Ok(Some(page.items))
}

async fn count(desk: &Desk, pile: Pile) -> Answer<Count> {
    let (mut count, mut next) = (Count::default(), Some(0));
    while let Some(records) = page(desk, &pile, &mut next).await? {
        for Waiting { at, record, reason } in records {
            let (records, bytes) = (count.records + 1, count.bytes + record.get().len() as u64);
            count = Count { records, bytes, oldest: count.oldest.or(Some(at)), last_reason: reason };
        }
    }
    Ok(count)
}

/// The names of the sinks that have records or are configured, how many of them are, and the next record's number.
async fn sinks(desk: &Desk) -> Answer<(Vec<String>, usize, u64)> {
    desk.ask(|daemon| {
        daemon.gateway.outbox_sinks().map(|(names, head)| (names, daemon.gateway.plan().sinks.len(), head))
    })
    .await
}

/// Leaves out the records that are made from now on, and says whether the sink is configured.
async fn narrow(desk: &Desk, pile: &mut Pile) -> Answer<bool> {
    let (names, configured, head) = sinks(desk).await?;
    pile.before = pile.before.min(head);
    let place = names.iter().position(|name| *name == pile.sink);
    place.map(|place| place < configured).ok_or_else(|| super::server::unknown("sink", &pile.sink, &names))
}

pub(super) async fn summarise(desk: &Desk, replies: &mut Replies) -> Answer<()> {
    let (names, configured, before) = sinks(desk).await?;
    for (place, sink) in names.into_iter().enumerate() {
        let pile = |is_set_aside| Pile { sink: sink.clone(), is_set_aside, before };
        let (waiting, set_aside) = (count(desk, pile(false)).await?, count(desk, pile(true)).await?);
        replies.item(SinkRecords { sink, removed: place >= configured, waiting, set_aside, before }).await?;
    }
    Ok(())
}

pub(super) async fn export(mut pile: Pile, desk: &Desk, replies: &mut Replies) -> Answer<()> {
    narrow(desk, &mut pile).await?;
    let mut next = Some(0);
    while let Some(records) = page(desk, &pile, &mut next).await? {
        for Waiting { record, reason, .. } in records {
            match reason {
                Some(reason) => replies.item(Exported { reason, record }).await?,
                None => replies.item(record).await?,
            }
        }
    }
    Ok(())
}

/// Returns how many records were queued.
pub(super) async fn retry(mut pile: Pile, desk: &Desk) -> Answer<u64> {
    if !narrow(desk, &mut pile).await? {
        return Err(format!("the sink `{}` has been removed; add it again, or export its records", pile.sink));
    }
    change(Pile { is_set_aside: true, ..pile }, desk, |daemon, pile, from| daemon.gateway.retry(pile, from)).await
}

/// Returns how many records were dropped.
pub(super) async fn give_up(mut pile: Pile, desk: &Desk) -> Answer<u64> {
    narrow(desk, &mut pile).await?;
    let (sink, kind) = (pile.sink.clone(), if pile.is_set_aside { "set-aside" } else { "waiting" });
    let step: Step = |daemon, pile, from| {
        let outcome = daemon.gateway.drop_records(pile, from);
        if !pile.is_set_aside {
            daemon.restart_sink(&pile.sink);
        }
        outcome
    };
    change(pile, desk, step)
        .await
        .inspect(|count| tracing::warn!("an operator dropped {count} {kind} records of sink `{sink}`"))
}

/// Deals with one page. Returns its number of records, and where the next begins.
type Step = fn(&mut Daemon, &Pile, u64) -> crate::state::Result<(u64, Option<u64>)>;

async fn change(pile: Pile, desk: &Desk, step: Step) -> Answer<u64> {
    let (mut total, mut next) = (0, Some(0));
    while let Some(from) = next {
        let pile = pile.clone();
        let (count, after) = desk.change(move |daemon| step(daemon, &pile, from)).await?;
        (total, next) = (total + count, after);
        desk.stand_back().await;
    }
    Ok(total)
}
