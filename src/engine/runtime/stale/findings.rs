//! Sends what the work on a stale stretch has brought out.

use serde_json::json;

use super::super::address::Owner;
use super::super::context::{Context, InstanceKey};
use super::super::{Provenance, Runtime};
use super::{StaleKey, queue_entry};
use crate::engine::catalog::Rule;
use crate::engine::schema::{
    Bounds, Excursion, Fact, Finding, FoundOutput, Past, PastKind, RevisedWindow, Stale, Stretch, figures_digest,
};
use crate::function::{Timing, WindowMark};
use crate::model::record::{self, Body, FunctionOutput, Pane};
use crate::model::time::{EventTime, Span};
use crate::storage::{Key, Result};

/// A late alarm that has not ended is looked at again after a minute, and then after twice as long each time, for two
/// days.
const MAX_LOOKS: u8 = 12;

impl<'w> Runtime<'w> {
    pub(in crate::engine) fn take_finding(&mut self, key: &Key, finding: Finding) -> Result<()> {
        let Some(mut stale) = self.state.lease::<Stale>(key)? else {
            // Damage has cost the row.
            return self.leave_queue(key);
        };
        let about = StaleKey::of(key)?;
        let rule = self.catalog.rule(about.rule)?;
        let mut sent = Vec::new();
        match finding {
            Finding::Windows(windows) => sent = self.send_windows(rule, about, &mut stale, windows)?,
            Finding::Emptied(windows) => {
                let is_of_scope = |former: &&Rule| former.generation == stale.scope.generation;
                let former = self.catalog.formers_of(rule).map(|(former, _)| former).find(is_of_scope);
                self.send_emptied(former.unwrap_or(rule), about, windows)?
            }
            Finding::Gaps(gaps) => sent = self.send_vanished(rule, about, gaps)?,
            Finding::Results(results) => self.send_owed(rule, about, results)?,
            Finding::Excursions(excursions) => {
                for excursion in excursions {
                    self.report_excursion(rule, about, &mut stale, excursion)?;
                }
            }
            Finding::Keys(keys) => {
                let asked = stale.due.first().copied();
                self.close_stale(key, stale)?;
                return asked.map_or(Ok(()), |asked| {
                    keys.into_iter().try_for_each(|found| self.mark_found(rule, found, asked))
                });
            }
            Finding::Done { is_short } => {
                if let Some(stretch) = stale.due.first().filter(|stretch| is_short && !stretch.is_backfill) {
                    self.report_missed(rule, about.owner, stretch);
                }
                if !stale.due.is_empty() {
                    stale.due.remove(0);
                }
                // A shared rise reaches back, and in a group further for one member than for another.
                let reaches_back = about.owner.source.is_none()
                    && rule.operator.reach().and_then(|reach| reach.series).is_some_and(|series| series.interpolates);
                if reaches_back || !stale.due.first().is_some_and(|next| next.follows) {
                    stale.done = None;
                }
                // The other keys get their turn.
                if let Some(since) = stale.queued.take() {
                    self.state.rows.delete(&queue_entry(since, key))?;
                }
            }
        }
        let is_live = stale.scope.ended.is_none() && !rule.retired;
        self.close_stale(key, stale)?;
        if is_live && !sent.is_empty() {
            self.with_instance(rule, about.owner, |context| {
                if context.has_event_time() && context.epoch() == about.epoch {
                    context.take_revisions(sent);
                }
                Ok(())
            })?;
        }
        self.deliver_messages(None)
    }

    fn leave_queue(&mut self, key: &Key) -> Result<()> {
        let prefix = super::StaleRow::Queue.prefix();
        let first = self.state.rows.first_from(&prefix, &prefix)?;
        first.filter(|entry| entry.ends_with(key)).map_or(Ok(()), |entry| self.state.rows.delete(&entry))
    }

    pub(super) fn with_instance<T>(
        &mut self,
        rule: &'w Rule,
        owner: Owner,
        action: impl FnOnce(&mut Context) -> Result<T>,
    ) -> Result<T> {
        let catalog = self.catalog;
        let handle = owner.source.map(|source| self.open_device(catalog.source(source)?, owner.name)).transpose()?;
        let mut context =
            self.enter(rule, handle.as_ref().map_or(InstanceKey::Named(owner.name), InstanceKey::Device))?;
        let outcome = action(&mut context)?;
        context.finish()?;
        handle.map_or(Ok(()), |handle| self.close_device(handle))?;
        Ok(outcome)
    }

    fn window_record(&self, rule: &Rule, about: StaleKey, window: &RevisedWindow) -> Result<record::Window> {
        Ok(record::Window {
            rule: rule.spec.name.clone(),
            source: about
                .owner
                .source
                .map(|source| self.catalog.source(source))
                .transpose()?
                .map(|source| source.name.clone()),
            key: about.owner.name.into(),
            epoch: about.epoch,
            start: window.bounds.0,
            end: window.bounds.1,
            pane: if window.is_early { Pane::Early } else { Pane::Late },
            revision: self.meta.revision,
            replaces: window.replaces.clone(),
            fields: window.fields.clone(),
            skew_ms: None,
        })
    }

    /// Returns the windows that upstream didn't have already.
    fn send_windows(
        &mut self,
        rule: &Rule,
        about: StaleKey,
        stale: &mut Stale,
        windows: Vec<RevisedWindow>,
    ) -> Result<Vec<RevisedWindow>> {
        stale.done =
            windows.iter().rfind(|window| !window.is_early).map(|window| window.bounds.1 - Span::MILLI).max(stale.done);
        self.meta.revision += 1;
        let is_session = rule.operator.reach().is_some_and(|reach| reach.is_session());
        let sessions = is_session.then(|| PastKind::Session.of(rule, about.owner).number(about.epoch));
        let mut sent = Vec::new();
        for mut window in windows {
            let known = stale.sent.iter().position(|(bounds, _)| *bounds == window.bounds);
            let (replaces, is_alone) = match &sessions {
                Some(prefix) => self.replace_sessions(prefix, window.bounds)?,
                None => (Vec::new(), true),
            };
            if let Some(index) = known {
                if is_alone && stale.sent[index].1 == figures_digest(0, &window.fields)? {
                    continue;
                }
                stale.sent.swap_remove(index);
            }
            window.replaces = replaces;
            self.send_revised(rule, about, &window)?;
            sent.push(window);
        }
        Ok(sent)
    }

    fn send_revised(&mut self, rule: &Rule, about: StaleKey, window: &RevisedWindow) -> Result<()> {
        let record = self.window_record(rule, about, window)?;
        self.send_window(rule, about.owner, record, self.provenance(window.timing(), window.labels.clone()))
    }

    /// Sends the windows that have lost all their inputs, without any figure, and returns them.
    fn send_vanished(&mut self, rule: &Rule, about: StaleKey, gaps: Vec<Bounds>) -> Result<Vec<RevisedWindow>> {
        let mut vanished = Vec::new();
        for gap in gaps {
            let windows = self.windows_in_gap(rule, about.owner, about.epoch, gap)?;
            vanished.extend(windows.into_iter().map(|bounds| RevisedWindow { bounds, ..RevisedWindow::default() }));
        }
        self.meta.revision += u64::from(!vanished.is_empty());
        vanished.iter().try_for_each(|window| self.send_revised(rule, about, window))?;
        Ok(vanished)
    }

    /// Sends the results of the late readings among those that were found.
    fn send_owed(&mut self, rule: &Rule, about: StaleKey, results: Vec<FoundOutput>) -> Result<()> {
        let mut paid = Vec::new();
        for result in results {
            let key = PastKind::Owed.of(rule, about.owner).number(about.epoch).number(result.time.0);
            if self.state.rows.get(&key)?.is_some() {
                self.send_found(rule, about.owner, Body::Data, result)?;
                paid.push(key);
            }
        }
        paid.iter().try_for_each(|key| self.state.rows.delete(key))
    }

    /// Takes back windows that were sent under other settings, or with wrong times. No correction may move these
    /// records.
    fn send_emptied(&mut self, rule: &Rule, about: StaleKey, windows: Vec<RevisedWindow>) -> Result<()> {
        self.meta.revision += 1;
        for window in windows {
            let record = self.window_record(rule, StaleKey { epoch: about.epoch & !1, ..about }, &window)?;
            let unsynced = window.unsynced_period.map(|period| (period, 0));
            self.take_back(
                rule,
                about.owner,
                record,
                Provenance { labels: window.labels, corrected: window.corrected, unsynced },
            )?;
        }
        Ok(())
    }

    /// Sends the events of an excursion that have not been sent.
    fn report_excursion(
        &mut self,
        rule: &Rule,
        about: StaleKey,
        stale: &mut Stale,
        excursion: Excursion,
    ) -> Result<()> {
        let Excursion { raised, cleared, is_older } = excursion;
        let prefix = PastKind::Alarm.of(rule, about.owner).number(about.epoch);
        let at = |time: EventTime| prefix.clone().number(time.0);
        let from = at(if is_older { EventTime::MIN } else { raised.time });
        let to = at(cleared.as_ref().map_or(EventTime::MAX, |cleared| cleared.time.max(raised.time + Span::MILLI)));
        let key = match self.state.rows.last(&from..&to)? {
            Some(key) if matches!(self.state.rows.load(&key)?, Some(Past(_, Fact::Alarm { is_owed_end: true }))) => key,
            None if !is_older => {
                self.send_late_event(rule, about.owner, raised.clone())?;
                from
            }
            _ => return Ok(()),
        };

        let stretch =
            stale.due.first().copied().filter(|stretch| stale.scope.ended.is_none() && stretch.looks < MAX_LOOKS);
        let mut is_owed_end = false;
        match (cleared, stretch) {
            (Some(cleared), _) => self.send_late_event(rule, about.owner, cleared)?,
            (None, _) if self.meta.is_ending => {}
            (None, Some(stretch)) => {
                is_owed_end = true;
                let wait = Span::MINUTE * (1 << stretch.looks.saturating_sub(1));
                stale.look_again(Stretch { looks: stretch.looks + 1, ..stretch }, self.now() + wait);
            }
            (None, None) => {
                let mut expired = FoundOutput { time: self.timing_now().time.max(raised.time), ..raised };
                expired.data["state"] = "expired".into();
                expired.data["value"] = serde_json::Value::Null;
                self.send_late_event(rule, about.owner, expired)?;
            }
        }
        self.note(&key, Fact::Alarm { is_owed_end })
    }

    fn send_late_event(&mut self, rule: &Rule, owner: Owner, mut event: FoundOutput) -> Result<()> {
        event.data["late"] = true.into();
        self.send_found(rule, owner, Body::Event, event)
    }

    fn send_found(
        &mut self,
        rule: &Rule,
        owner: Owner,
        kind: fn(FunctionOutput) -> Body,
        found: FoundOutput,
    ) -> Result<()> {
        let FoundOutput { time, corrected, unsynced_period, labels, data } = found;
        let source =
            owner.source.map(|source| self.catalog.source(source)).transpose()?.map(|source| source.name.clone());
        let times = rule.time_columns(unsynced_period.is_some());
        let output = FunctionOutput { rule: rule.spec.name.clone(), source, key: owner.name.into(), time, data, times };
        self.emit(kind(output), self.provenance(Timing { time, corrected, unsynced_period }, labels));
        Ok(())
    }

    /// The readings were counted as accepted when they came.
    fn report_missed(&mut self, rule: &Rule, owner: Owner, &Stretch { first, last, readings, .. }: &Stretch) {
        let counters = self.counters();
        counters.total.late += readings;
        if let Some((_, counters)) = counters.rules.get_mut(rule.index).filter(|_| !rule.retired) {
            counters.accepted = counters.accepted.saturating_sub(readings);
            counters.late += readings;
        }
        self.announce(
            rule.spec.configured_name(),
            json!({ "state": "revision_missed", "id": owner.name, "from": first, "to": last }),
        );
    }
}

impl RevisedWindow {
    fn timing(&self) -> Timing {
        Timing { time: self.bounds.1 - Span::MILLI, corrected: self.corrected, unsynced_period: self.unsynced_period }
    }
}

impl Context<'_, '_> {
    /// Lets the live state know of revised windows, and gives them to the followers.
    fn take_revisions(&mut self, windows: Vec<RevisedWindow>) {
        let Some(reach) = self.rule.operator.reach() else { return };
        self.hold = self.watermark;
        for window in windows {
            if reach.may_send_again(window.bounds, self.watermark) {
                self.taint(window.bounds.0);
                self.instance.is_revised = true;
            }
            if self.has_followers() && !window.is_provisional {
                self.is_revising = !window.is_new;
                let mark =
                    WindowMark { start: window.bounds.0, end: window.bounds.1, revision: self.runtime.meta.revision };
                self.pass_window(window.timing(), mark, &window.fields, &window.labels, &window.replaces);
            }
        }
    }
}
