//! Runs a query with `LAG` again. A reading's result depends on the few before it, however long ago those were.

use std::ops::Range;

use super::Task;
use super::job::{JobChannel, Work};
use super::reader::Reader;
use super::run::{Collector, Until, run};
use super::tracks::Members;
use crate::engine::schema::{Finding, FoundOutput};
use crate::model::record::{Body, Record, UnsyncedPeriod};
use crate::model::time::{EventTime, Span};
use crate::storage::End;
use crate::storage::history::Entry;

/// The most results in one step of the journal.
const CHUNK: usize = 128;

/// How far the `LAG`s of the readings between two times reach: back with `End::Last`, or on to the readings that go
/// back to them.
pub(super) async fn reach(reader: Reader<'_>, times: Range<EventTime>, side: End) -> Work<EventTime> {
    let edge = if side == End::Last { times.start } else { times.end };
    let Some(lags) = reader.head.spec.kind.stage().and_then(|stage| stage.query.lags.as_ref()) else { return Ok(edge) };
    let mut reached = edge;
    for (member, tracks) in Members::survey(reader, times).await?.iter(reader) {
        for entry in reader.nearest(Some(member), &tracks.names(), (side, edge), lags.depth()).await?.iter().flatten() {
            let time = entry.placing.time;
            reached = if side == End::Last { reached.min(time) } else { reached.max(time) };
        }
    }
    Ok(reached)
}

/// Finds the `data` records of a stretch.
pub(super) async fn find_results(channel: &JobChannel, task: &Task) -> Work {
    let reader = Reader::new(channel, task, &task.chain)?;
    let (first, last) = (task.stretch.first, task.stretch.last);
    let from = reach(reader, first..last + Span::MILLI, End::Last).await?;
    let mut results = Results { first, found: Vec::new() };
    run(reader, from, Until::Watermark(last, None), &mut results).await?;
    channel.report(Finding::Results(results.found)).await;
    Ok(())
}

struct Results {
    first: EventTime,
    found: Vec<FoundOutput>,
}

impl Collector for Results {
    fn see(&mut self, _: &Entry) {}

    fn take(
        &mut self,
        record: Record,
        unsynced_period: Option<UnsyncedPeriod>,
        _: &dyn Fn(EventTime, EventTime) -> bool,
    ) {
        let Record { body: Body::Data(output), labels, corrected, .. } = record else { return };
        if output.time >= self.first {
            self.found.push(FoundOutput { time: output.time, corrected, unsynced_period, labels, data: output.data });
        }
    }

    fn finding(&mut self) -> Option<Finding> {
        (self.found.len() >= CHUNK).then(|| Finding::Results(std::mem::take(&mut self.found)))
    }
}
