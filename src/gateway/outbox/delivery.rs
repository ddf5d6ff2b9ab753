//! The sinks' side of a commit: their cursors, what they refused or dropped, and how full the outbox is.

use serde_json::{Value, json};

use crate::engine::Input;
use crate::function::Address;
use crate::gateway::Gateway;
use crate::gateway::event::{Action, Report};
use crate::gateway::schema::{Cursor, FillLevel};
use crate::model::record::{Body, GATEWAY_RULE, Publication};
use crate::model::time::{Moment, Span};
use crate::plan::WhenFull;
use crate::storage::Result;
use crate::util::throttle::throttled;

/// So many deliveries are committed without waiting, which bounds the repeats after a crash.
const MANY_DELIVERED: usize = 8192;
/// The same for replies, which wait in memory.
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
        let (mut needs_commit, mut has_skipped) = (false, false);
        for (sink, queue) in self.sink_queues.iter_mut().enumerate() {
            if queue.consider_waiting(&durable.outbox, !now.synced, now.mono, now.wall) {
                let name = &self.plan.sinks[sink].name;
                tracing::info!(
                    "sink `{name}` waits up to a minute for the clock to be set, which would correct its backlog"
                );
            }
            let (mut records, done) = (Vec::new(), queue.done);
            let needs_seal = queue.refill(sink, &durable.outbox, &durable.store, now.mono, &mut records);
            has_skipped |= queue.done > done
                && durable.outbox.state.cursors.get(sink).and_then(Cursor::start) < Some(queue.done)
                && records.is_empty();
            if !records.is_empty() {
                self.actions.push(Action::Hand { sink, records });
            }
            let has_news = queue.is_connected
                && durable
                    .outbox
                    .state
                    .cursors
                    .get(sink)
                    .is_some_and(|cursor| cursor.dropped.is_some() && cursor.notice.is_none());
            needs_commit |= needs_seal? || has_news && self.fault.is_none();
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
                // If the gateway's own events are refused too, telling of that would never end.
                if rule != GATEWAY_RULE && may_announce {
                    let data = json!({ "state": "record_set_aside", "record": id, "reason": reason });
                    durable.input(now, Input::Announcement { key: name, data })?;
                }
            }
            let Some(cursor) = durable.outbox.state.cursors.get_mut(sink) else { continue };
            cursor.cancel(0..queue.done);
            cursor.notice.take_if(|(notice, _)| *notice < queue.done);
            if let Some(dropped) =
                cursor.dropped.filter(|_| queue.is_connected && cursor.notice.is_none() && may_announce)
            {
                let data = json!({ "state": "records_dropped", "records": dropped.records, "from": dropped.from, "to": dropped.to });
                durable.input(now, Input::Announcement { key: name, data })?;
                let notice = durable.outbox.state.head - 1;
                durable
                    .outbox
                    .state
                    .cursors
                    .get_mut(sink)
                    .into_iter()
                    .for_each(|cursor| (cursor.dropped, cursor.notice) = (None, Some((notice, dropped))));
            }
        }
        let connected = || self.sink_queues.iter().filter(|queue| queue.is_connected);
        for queue in connected() {
            if queue.wait_ends(now.mono).is_none() {
                durable.outbox.seal();
            } else {
                durable.outbox.state.unsealed.events_ahead = durable.outbox.state.unsealed.events.len();
            }
        }
        Ok(())
    }

    pub(in crate::gateway) fn is_over_limit(&self) -> bool {
        !self.is_full
            && self.durable.as_ref().is_some_and(|durable| durable.outbox.backlog() >= self.plan.gateway.outbox_limit)
    }

    /// After a commit: drops what may be dropped, and pauses or resumes intake.
    pub(in crate::gateway) fn mind_the_limit(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(()) };
        let limit = self.plan.gateway.outbox_limit;
        let relieved = limit - (limit / 10).min(8 << 20);
        for (sink, plan) in
            self.plan.sinks.iter().enumerate().filter(|(_, plan)| plan.when_full == WhenFull::DropOldest)
        {
            if durable.outbox.backlog_of(&durable.store, sink)? >= limit
                && let Some(dropped) =
                    durable.outbox.drop_oldest(&durable.store, sink, self.sink_queues[sink].handed, relieved)?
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
        let is_full = backlog >= if self.is_full { relieved + 1 } else { limit };
        if std::mem::replace(&mut self.is_full, is_full) != is_full {
            durable.input(now, Input::Paused(is_full))?;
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
        let (level, state) = match backlog {
            _ if is_full => (FillLevel::Full, "outbox_full"),
            _ if backlog >= limit / 2 => (FillLevel::Filling, "outbox_filling"),
            _ => (FillLevel::Roomy, "outbox_drained"),
        };
        if level > durable.outbox.state.level || durable.outbox.state.level > FillLevel::Roomy && backlog < limit / 4 {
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
