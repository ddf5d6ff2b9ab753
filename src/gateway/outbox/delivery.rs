//! The sinks' side of a commit: their cursors, what they refused or dropped, and how full the outbox is.

use serde_json::{Value, json};

use super::lane::Supply;
use crate::engine::Input;
use crate::function::Address;
use crate::gateway::schema::FillLevel;
use crate::gateway::{Action, Gateway, Lane, Report};
use crate::model::record::{Body, GATEWAY_RULE, Publication};
use crate::model::time::{Moment, Span};
use crate::plan::WhenFull;
use crate::storage::Result;
use crate::util::throttle::throttled;

/// This many deliveries are committed without waiting, which bounds the repeats after a crash.
const MANY_DELIVERED: usize = 8192;
/// This many replies are committed without waiting, since replies wait in memory.
const MANY_REPLIES: usize = 16;

/// A reply goes to the address that has the key of the request's record.
fn reply_message(sink: &str, function: &str, request: &Body, reply: &Value) -> Input<'static> {
    let id = request.key().unwrap_or(sink).to_owned();
    let from = Address { function: sink.into(), id: id.clone(), source: None };
    let to = Address { function: function.into(), id, source: request.sender().0.map(Into::into) };
    Input::FunctionMessage { from, to, body: reply.clone() }
}

impl Gateway {
    pub(in crate::gateway) fn take_report(&mut self, sink: usize, report: Report, now: Moment) {
        let Some(queue) = self.sink_queues.get_mut(sink) else { return };
        let settled = queue.take_report(report);
        self.delivered += settled;
        if self.delivered >= MANY_DELIVERED || !queue.refused.is_empty() || queue.replies.len() >= MANY_REPLIES {
            self.commit_by(now.mono);
        } else if !queue.replies.is_empty() {
            self.commit_by(now.mono + self.plan.gateway.commit_interval.min(Span::SECOND));
        } else if settled > 0 {
            let interval = self.plan.gateway.commit_interval;
            self.commit_by(now.mono + if self.is_paused() { interval.min(Span(200)) } else { interval });
        }
    }

    /// Hands each sink what it has room for.
    pub(in crate::gateway) fn supply_sinks(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = &self.durable else { return Ok(()) };
        let mut needs_commit = false;
        let mut has_skipped = false;
        for (sink, queue) in self.sink_queues.iter_mut().enumerate() {
            if queue.consider_waiting(&durable.outbox, !now.synced, now.mono, now.wall) {
                let name = &self.plan.sinks[sink].name;
                tracing::info!(
                    "sink `{name}` waits up to a minute for the clock to be set, which would correct its backlog"
                );
            }
            let Some(cursor) = durable.outbox.state.cursors.get(sink) else { continue };
            let mut handovers = Vec::new();
            let before = (queue.done(), queue.progress.stale);
            // An error is passed on only after the records so far have been handed over.
            let needs_freeze =
                queue.refill(Supply { outbox: &durable.outbox, store: &durable.store, cursor, now }, &mut handovers);
            has_skipped |=
                queue.done() > before.0 && cursor.start() < Some(queue.done()) || queue.progress.stale > before.1;
            self.actions.extend(handovers.into_iter().map(|handover| Action::Hand { sink, handover }));
            if needs_freeze? {
                needs_commit = true;
            }
            let has_untold_drops = cursor.dropped.is_some() && cursor.notice.is_none();
            if has_untold_drops && queue.is_connected && self.fault.is_none() {
                needs_commit = true;
            }
        }
        if needs_commit {
            self.commit_by(now.mono);
        } else if has_skipped {
            self.commit_by(now.mono + self.plan.gateway.commit_interval);
        }
        Ok(())
    }

    /// Puts what the sinks have reported into the coming commit.
    pub(in crate::gateway) fn record_deliveries(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        let may_announce = self.fault.is_none();
        for (sink, queue) in self.sink_queues.iter().enumerate() {
            let name = &self.plan.sinks[sink].name;
            // A reply takes effect in the commit that moves the cursor past its request, and so exactly once.
            if !queue.replies.is_empty() && !may_announce {
                continue;
            }
            for (sequence, body) in &queue.replies {
                if let Some(function) = self.plan.sinks[sink].target.reply_to()
                    && let Some(entry) = durable.outbox.owed_entry(&durable.store, sink, *sequence)?
                {
                    let request = entry.publication(&durable.store)?.record;
                    durable.input(now, reply_message(name, function, &request.body, body))?;
                }
            }
            for (sequence, reason) in &queue.refused {
                let Some(Publication { origin, record }) =
                    durable.outbox.add_dead_letter(&mut durable.store, sink, *sequence, reason)?
                else {
                    continue;
                };
                let id = origin.record_id(record.sequence);
                let kind = record.body.kind();
                let (rule, key) = record.body.address();
                throttled!(
                    self.dead_letter_log,
                    error,
                    "sink `{name}` set aside record {id} ({kind} of `{rule}` for {key:?}): {reason}"
                );
                // If the gateway's own events are refused too, announcing each refusal would never end.
                if rule != GATEWAY_RULE && may_announce {
                    let data = json!({ "state": "record_set_aside", "record": id, "reason": reason });
                    durable.input(now, Input::Announcement { key: name, data })?;
                }
            }
            let Some(cursor) = durable.outbox.state.cursors.get_mut(sink) else { continue };
            cursor.settle(Lane::BOTH.map(|lane| queue.done_in(lane)));
            cursor.notice.take_if(|(notice, _)| *notice < queue.done_in(Lane::Events));
            if may_announce
                && queue.is_connected
                && cursor.notice.is_none()
                && let Some(dropped) = cursor.dropped
            {
                let data = json!({ "state": "records_dropped", "records": dropped.records, "from": dropped.from, "to": dropped.to });
                durable.input(now, Input::Announcement { key: name, data })?;
                let notice = durable.outbox.state.head - 1;
                if let Some(cursor) = durable.outbox.state.cursors.get_mut(sink) {
                    cursor.dropped = None;
                    cursor.notice = Some((notice, dropped));
                }
            }
        }
        for queue in self.sink_queues.iter().filter(|queue| queue.is_connected) {
            if queue.wait_ends(now.mono).is_none() {
                durable.outbox.freeze_times();
            } else {
                durable.outbox.state.correctable.events_ahead = durable.outbox.state.correctable.events.len();
            }
        }
        Ok(())
    }

    pub(in crate::gateway) fn is_over_limit(&self) -> bool {
        !self.is_full
            && self.durable.as_ref().is_some_and(|durable| durable.outbox.backlog() >= self.plan.gateway.outbox_limit)
    }

    /// After a commit, drops the records that may be dropped, and pauses or resumes intake.
    pub(in crate::gateway) fn enforce_outbox_limit(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(()) };
        let limit = self.plan.gateway.outbox_limit;
        let low_water = limit - (limit / 10).min(8 << 20);
        for (sink, plan) in self.plan.sinks.iter().enumerate() {
            if plan.when_full != WhenFull::DropOldest {
                continue;
            }
            if durable.outbox.backlog_of(&durable.store, sink)? >= limit
                && let Some(dropped) =
                    durable.outbox.drop_oldest(&durable.store, sink, self.sink_queues[sink].handed(), low_water)?
            {
                throttled!(
                    self.drops,
                    warn,
                    "the outbox is full, so sink `{}` dropped its {} oldest records",
                    plan.name,
                    dropped.records
                );
                durable.outbox.measure(&durable.store)?;
            }
        }
        let backlog = durable.outbox.backlog();
        let is_full = if self.is_full { backlog > low_water } else { backlog >= limit };
        if is_full != self.is_full {
            self.is_full = is_full;
            self.full_at = backlog;
            durable.input(now, Input::OutboxFull(is_full))?;
            self.must_resume = !is_full;
            if is_full {
                throttled!(
                    self.pauses,
                    error,
                    "the outbox is full ({backlog} bytes), so intake pauses until a sink catches up"
                );
            } else {
                throttled!(self.pauses, info, "the outbox has room again, and intake resumes");
            }
        }
        let (level, state) = if is_full {
            (FillLevel::Full, "outbox_full")
        } else if backlog >= limit / 2 {
            (FillLevel::Filling, "outbox_filling")
        } else {
            (FillLevel::Roomy, "outbox_drained")
        };
        let announced = durable.outbox.state.level;
        let has_risen = level > announced;
        let has_drained = announced > FillLevel::Roomy && backlog < limit / 4;
        if has_risen || has_drained {
            if level == FillLevel::Filling {
                tracing::warn!("the outbox is over half full: {backlog} of {limit} bytes wait for a sink");
            }
            durable.outbox.state.level = level;
            durable.input(
                now,
                Input::Announcement {
                    key: "outbox",
                    data: json!({ "state": state, "bytes": backlog, "limit": limit }),
                },
            )?;
        }
        Ok(())
    }
}
