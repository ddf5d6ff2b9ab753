//! Sends a window as its record, or as a query's rows, and withdraws the rows that it no longer has.
//!
//! Where a revision may have fewer rows, the windows in which each key has one are remembered. They mostly follow each
//! other, so a block of windows takes a few bytes.

use std::collections::BTreeSet;

use super::super::address::Owner;
use super::super::{Provenance, Runtime};
use crate::engine::catalog::Rule;
use crate::engine::rule::query::ResultRow;
use crate::engine::schema::{Bounds, Fact, Past, PastKind, WindowRun};
use crate::model::record::{Body, Rejection, Row, RowData, Window};
use crate::model::time::{EventTime, Span};
use crate::storage::{Key, Result};

const WINDOWS_IN_BLOCK: i64 = 64;

fn windows_of(runs: &[WindowRun]) -> impl Iterator<Item = Bounds> {
    let expand = |&WindowRun((start, end), step, count): &WindowRun| {
        (0..count.into()).map(move |index| (start + step * index, end + step * index))
    };
    runs.iter().flat_map(expand)
}

fn runs_of(windows: BTreeSet<Bounds>) -> Vec<WindowRun> {
    let mut runs: Vec<WindowRun> = Vec::new();
    for (start, end) in windows {
        if let Some(WindowRun(first, step, count)) = runs.last_mut() {
            let next_step = if *count == 1 { start - first.0 } else { *step };
            let distance = next_step * i64::from(*count);
            if (start, end) == (first.0 + distance, first.1 + distance) {
                (*step, *count) = (next_step, *count + 1);
                continue;
            }
        }
        runs.push(WindowRun((start, end), Span::ZERO, 1));
    }
    runs
}

/// The facts about the rows of one rule, at one device or group, in one epoch.
struct SentRows<'a> {
    rule: &'a Rule,
    prefix: Key,
}

impl<'a> SentRows<'a> {
    fn of(rule: &'a Rule, owner: Owner, epoch: i64) -> SentRows<'a> {
        SentRows { rule, prefix: PastKind::Rows.of(rule, owner).number(epoch) }
    }

    fn block(&self, last: EventTime) -> Key {
        let every = self.rule.operator.reach().map_or(Span::MILLI, |reach| reach.every());
        self.prefix.clone().number(last.0.div_euclid((every * WINDOWS_IN_BLOCK).0))
    }

    /// The windows whose last milliseconds are from one time to another, each with the key of a row that it has.
    fn between(&self, runtime: &Runtime, first: EventTime, last: EventTime) -> Result<Vec<(Bounds, String)>> {
        let rows = &*runtime.state.rows;
        let (mut from, to) = (self.block(first), self.block(last).end());
        let mut found = Vec::new();
        while let Some(key) = rows.first(&from..&to)? {
            if let Some(Past(_, Fact::Rows(runs, _))) = rows.load(&key)? {
                let name = key.after(&self.block(first)).text()?;
                let windows = windows_of(&runs).filter(|(_, end)| (first..=last).contains(&(*end - Span::MILLI)));
                found.extend(windows.map(|bounds| (bounds, name.to_owned())));
            }
            from = key.successor();
        }
        Ok(found)
    }

    fn set(&self, runtime: &mut Runtime, bounds: Bounds, name: &str, is_there: bool) -> Result<()> {
        let key = self.block(bounds.1 - Span::MILLI).text(name);
        let mut windows = match runtime.state.rows.load(&key)? {
            Some(Past(_, Fact::Rows(runs, _))) => windows_of(&runs).collect(),
            _ => BTreeSet::new(),
        };
        let has_changed = if is_there { windows.insert(bounds) } else { windows.remove(&bounds) };
        if !has_changed {
            Ok(())
        } else if windows.is_empty() {
            runtime.state.rows.delete(&key)
        } else {
            runtime.note(&key, Fact::Rows(runs_of(windows), runtime.now() + self.rule.forget_after))
        }
    }
}

/// A row of a window. Without `data`, it is withdrawn.
fn row_of(rule: &Rule, window: &Window, key: String, data: Option<RowData>, provenance: &Provenance) -> Row {
    let Window { epoch, start, end, pane, revision, .. } = *window;
    Row {
        rule: window.rule.clone(),
        source: window.source.clone(),
        key,
        epoch,
        start,
        end,
        pane,
        revision,
        replaces: if data.is_some() { window.replaces.clone() } else { Vec::new() },
        deleted: data.is_none(),
        data: data.or_else(|| Some(rule.operator.query()?.nulls())).unwrap_or_default(),
        times: rule.time_columns(provenance.unsynced.is_some()),
    }
}

impl Runtime<'_> {
    pub(in crate::engine) fn send_window(
        &mut self,
        rule: &Rule,
        owner: Owner,
        window: Window,
        provenance: Provenance,
    ) -> Result<()> {
        let bounds = (window.start, window.end);
        let Some(query) = rule.operator.query().filter(|_| !self.catalog.is_shadow) else {
            // A function may give a window no input at all, once its own has been revised.
            let is_on_grid = || rule.operator.reach().is_some_and(|reach| !reach.is_session());
            if rule.spec.from.is_some() && rule.follows_revisions && is_on_grid() && !self.catalog.is_shadow {
                SentRows::of(rule, owner, window.epoch).set(self, bounds, "", !window.fields.0.is_empty())?;
            }
            self.emit(Body::Window(window), provenance);
            return Ok(());
        };
        let rows = match query.results(owner.name, bounds, &window.fields) {
            Ok(rows) => rows,
            Err(reason) => {
                let (rule, key) = (Some(rule.spec.configured_name().into()), Some(owner.name.into()));
                let payload = serde_json::json!({ "start": window.start, "end": window.end }).to_string();
                self.emit(
                    Body::Rejected(Rejection { rule, key, reason, payload, ..Rejection::default() }),
                    Provenance::default(),
                );
                self.counters().total.failed += 1;
                Vec::new()
            }
        };
        if rule.spec.is_inner() {
            return Ok(());
        }
        if window.revision > 0 || !window.replaces.is_empty() {
            self.withdraw_others(rule, owner, &window, &rows, &provenance)?;
        }
        for ResultRow { key, data } in rows {
            if query.may_withdraw() {
                SentRows::of(rule, owner, window.epoch).set(self, bounds, &key, true)?;
            }
            self.emit(Body::Row(row_of(rule, &window, key, Some(data), &provenance)), provenance.clone());
        }
        Ok(())
    }

    /// Withdraws the rows that were sent for a window, or for the sessions that it replaces, and that it no longer has.
    fn withdraw_others(
        &mut self,
        rule: &Rule,
        owner: Owner,
        window: &Window,
        rows: &[ResultRow],
        provenance: &Provenance,
    ) -> Result<()> {
        let sent = SentRows::of(rule, owner, window.epoch);
        let own = (window.start, window.end);
        let kept = BTreeSet::from_iter(rows.iter().map(|row| &*row.key));
        for bounds @ (start, end) in window.replaces.iter().copied().chain([own]) {
            let last = end - Span::MILLI;
            for (_, key) in sent.between(self, last, last)?.into_iter().filter(|(other, _)| *other == bounds) {
                let is_kept = kept.contains(&*key);
                sent.set(self, bounds, &key, is_kept && bounds == own)?;
                if is_kept {
                    continue;
                }
                let mut row = Row { start, end, ..row_of(rule, window, key, None, provenance) };
                if bounds != own {
                    self.meta.revision += 1;
                    row.revision = self.meta.revision;
                }
                self.emit(Body::Row(row), provenance.clone());
            }
        }
        Ok(())
    }

    /// Takes back a window that was sent under other settings, or with wrong times.
    pub(super) fn take_back(
        &mut self,
        rule: &Rule,
        owner: Owner,
        window: Window,
        provenance: Provenance,
    ) -> Result<()> {
        let Some(query) = rule.operator.query() else { return self.send_window(rule, owner, window, provenance) };
        let bounds = (window.start, window.end);
        for ResultRow { key, .. } in query.results(owner.name, bounds, &window.fields).unwrap_or_default() {
            if !rule.spec.is_inner() {
                SentRows::of(rule, owner, window.epoch).set(self, bounds, &key, false)?;
                self.emit(Body::Row(row_of(rule, &window, key, None, &provenance)), provenance.clone());
            }
        }
        Ok(())
    }

    /// The windows that upstream has, although their last milliseconds lie between two times that have none.
    pub(super) fn windows_in_gap(
        &self,
        rule: &Rule,
        owner: Owner,
        epoch: i64,
        (after, before): Bounds,
    ) -> Result<BTreeSet<Bounds>> {
        let found = SentRows::of(rule, owner, epoch).between(self, after + Span::MILLI, before - Span::MILLI)?;
        Ok(found.into_iter().map(|(bounds, _)| bounds).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_that_follow_each_other_are_one_run_and_any_others_come_back_too() {
        let windows = |pairs: &[(i64, i64)]| {
            BTreeSet::from_iter(pairs.iter().map(|(start, end)| (EventTime(*start), EventTime(*end))))
        };
        assert_eq!(runs_of(windows(&[(0, 10), (5, 15), (10, 20)])).len(), 1);
        let uneven = windows(&[(0, 10), (0, 12), (10, 20), (20, 30), (40, 50), (50, 73)]);
        assert_eq!(BTreeSet::from_iter(windows_of(&runs_of(uneven.clone()))), uneven);
    }
}
