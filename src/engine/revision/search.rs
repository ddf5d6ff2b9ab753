//! Finds the devices or groups whose windows a backfill or a new cut has to work out.

use std::collections::BTreeMap;

use super::Task;
use super::job::{JobChannel, Work};
use super::reader::Reader;
use crate::engine::rule::Reach;
use crate::engine::schema::{Finding, FoundKey, Recut, SourceId};
use crate::model::time::Span;
use crate::storage::history::Selection;

/// The keys are reported whenever this many have gathered. One that is found again is only marked again.
const MAX_KEYS: usize = 16_384;
/// The most keys in one step of the journal.
const CHUNK: usize = 128;

/// By source, name, epoch and corrected period.
type Keys = BTreeMap<(u16, String, i64, u32), FoundKey>;

async fn report(channel: &JobChannel, keys: Keys) {
    let mut keys = keys.into_values().peekable();
    while keys.peek().is_some() {
        channel.report(Finding::Keys(keys.by_ref().take(CHUNK).collect())).await;
    }
}

pub(super) async fn find_keys(channel: &JobChannel, task: &Task, reach: &Reach) -> Work {
    let reader = Reader::new(channel, task, &task.chain)?;
    let recuts = task.scope.recut.map_or(task.recuts.clone(), |recut| vec![recut]);
    let mut selection = Selection {
        unsynced_period: task.scope.recut.map(|recut| recut.period),
        corrections: recuts.iter().map(|recut| (recut.period, recut.step)).collect(),
        ..Selection::default()
    };
    if task.scope.recut.is_none() {
        let hold = reach.series.and_then(|series| series.hold).unwrap_or_default();
        let from = task.chain.first_input(reader.target, task.stretch.first) - hold;
        selection.times = from..reach.last_window(task.stretch.last) + Span::MILLI;
    }

    let mut keys = Keys::new();
    let mut scan = channel.scan(selection).await?;
    while let Some(entry) = scan.next_entry()? {
        let Some(source) = reader.source_of(entry).map(|source| source.id) else {
            channel.spend(1).await;
            continue;
        };
        let (time, era) = (entry.placing.time, entry.placing.era);
        let key = match &reader.head.spec.group_by {
            None => Some((Some(source), entry.reading.device.clone(), entry.placing.epoch)),
            Some(template) => reader.head.group_of(template, entry.into()).ok().map(|name| (None, name, 0)),
        };
        let recut = recuts.iter().copied().find(|recut: &Recut| Some(recut.period) == entry.corrected_period);
        if let Some((source, name, epoch)) = key {
            let place = (SourceId::to_stored(source), name, epoch, recut.map_or(0, |recut| recut.period.0));
            let new = |(_, name, ..): &(_, String, _, _)| FoundKey {
                source,
                name: name.clone(),
                epoch,
                eras: (era, era),
                times: (time, time),
                recut,
            };
            let found = keys.entry(place).or_insert_with_key(new);
            found.eras = (found.eras.0.min(era), found.eras.1.max(era));
            found.times = (found.times.0.min(time), found.times.1.max(time));
        }
        if keys.len() >= MAX_KEYS {
            report(channel, std::mem::take(&mut keys)).await;
        }
        channel.spend(2).await;
    }
    report(channel, keys).await;
    Ok(())
}
