//! A rule's chain and its earlier settings, as far as running it again needs them.

use std::ops::Range;

use super::{Catalog, Rule};
use crate::engine::schema::Bounds;
use crate::model::time::{EventTime, Span};
use crate::plan::RuleKind;

/// How many windows an edge may be moved over, to reach one that two grids share.
const MAX_WIDENINGS: usize = 256;

impl Catalog {
    /// A rule, and then each rule before it. A retired rule may have lost the link to a parent that has stayed.
    pub fn chain_of<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Rule> {
        let by_name = |rule: &Rule| {
            let from = rule.spec.from.as_ref().filter(|_| rule.retired)?;
            self.rules.iter().find(|other| !other.retired && other.spec.name == *from)
        };
        std::iter::successors(Some(rule), move |rule| self.parent_of(rule).or_else(|| by_name(rule)))
    }

    /// Finds out which rules can be run again, and which of those take late readings.
    pub(super) fn note_repeatable(&mut self) {
        for index in 0..self.rules.len() {
            let chain = Vec::from_iter(self.chain_of(&self.rules[index]).map(|rule| &rule.spec));
            let is_whole = chain.last().is_some_and(|head| head.from.is_none() && head.has_sources());
            let is_repeatable = is_whole
                && chain.iter().all(|spec| spec.regroup.is_none())
                && chain.iter().skip(1).all(|spec| spec.kind.can_feed_again());
            let follows_revisions = is_repeatable
                && chain.iter().skip(1).all(|spec| spec.kind.takes_late() || !matches!(spec.kind, RuleKind::Window(_)));
            let rule = &mut self.rules[index];
            rule.is_repeatable = is_repeatable;
            rule.follows_revisions = follows_revisions;
            rule.takes_late = follows_revisions && rule.spec.kind.takes_late();
        }
    }

    /// The time of the first reading that a rule's results depend on, for an input of this time.
    pub fn first_input(&self, rule: &Rule, time: EventTime) -> EventTime {
        let windows = self.chain_of(rule).filter_map(|rule| rule.operator.reach());
        windows.fold(time, |time, reach| reach.first_start(time) - reach.gap().unwrap_or_default())
    }

    /// A catalog of nothing but a rule and the rules before it.
    pub fn of_chain(&self, rule: &Rule) -> Catalog {
        let mut rules = Vec::from_iter(self.chain_of(rule).cloned());
        rules.reverse();
        let count = rules.len();
        for (index, rule) in rules.iter_mut().enumerate() {
            rule.index = index;
            rule.parent = index.checked_sub(1);
            rule.retired = false;
            rule.followers = if index + 1 < count { vec![index + 1] } else { Vec::new() };
        }
        let mut sources = self.sources.clone();
        for source in &mut sources {
            let is_taken = rules.first().is_some_and(|head| head.spec.takes(&source.name));
            source.rules = if is_taken { vec![0] } else { Vec::new() };
        }
        Catalog {
            rules,
            sources,
            is_shadow: true,
            meter_changes: self.meter_changes.clone(),
            restores: self.restores.clone(),
            ..Catalog::default()
        }
    }

    /// The earlier settings of a window, each with its eras, oldest first.
    pub fn formers_of<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = (&'a Rule, Range<u32>)> {
        let first_era = |rule: &Rule| rule.succession.map_or(0, |(era, _)| era);
        self.successions(rule).map(move |(former, next)| (former, first_era(former)..first_era(next)))
    }

    /// Each of the earlier settings, with the next.
    fn successions<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = (&'a Rule, &'a Rule)> {
        let formers = || self.former.iter().filter(move |former| former.spec.name == rule.spec.name);
        formers().zip(formers().skip(1).chain([rule]))
    }

    /// Whether a rule's windows can replace those that it had in an earlier generation.
    pub fn can_stand_in(&self, rule: &Rule, generation: i64) -> bool {
        self.formers_of(rule).any(|(former, _)| {
            let is_tumbling = |rule: &Rule| rule.operator.reach().is_some_and(|reach| reach.is_tumbling());
            let has_fitting_windows = has_same_shape(former, rule) || is_tumbling(former) && is_tumbling(rule);
            let has_same_records = former.operator.query().is_some() == rule.operator.query().is_some();
            former.generation == generation
                && former.spec.group_by == rule.spec.group_by
                && has_fitting_windows
                && has_same_records
        })
    }

    /// Widens the times of a backfill until they cut no window of the rule's earlier settings. If they reach back to
    /// windows that can't be replaced, the error is the time at which those ended.
    pub fn common_edges(&self, rule: &Rule, (mut from, mut to): Bounds, lead: Span) -> Result<Bounds, EventTime> {
        let end_of = |next: &Rule| next.succession.map_or(EventTime::MAX, |(_, since)| since.shown_with(lead));
        let asked = from;
        let reached =
            || self.successions(rule).map(|(former, next)| (former, end_of(next))).filter(move |(_, end)| asked < *end);
        if let Some((_, end)) = reached().filter(|(former, _)| !self.can_stand_in(rule, former.generation)).last() {
            return Err(end);
        }
        let others = || reached().filter(|(former, _)| !has_same_shape(former, rule));
        let Some((_, end)) = others().last() else { return Ok((from, to)) };
        for _ in 0..MAX_WIDENINGS {
            let before = (from, to);
            for reach in others().map(|(former, _)| former).chain([rule]).filter_map(|rule| rule.operator.reach()) {
                from = reach.first_start(from);
                if to < end {
                    to = reach.last_window(to - Span::MILLI) + Span::MILLI;
                }
            }
            if (from, to) == before {
                return Ok(before);
            }
        }
        Err(end)
    }
}

fn has_same_shape(one: &Rule, other: &Rule) -> bool {
    matches!((&one.spec.kind, &other.spec.kind), (RuleKind::Window(one), RuleKind::Window(other)) if one.shape == other.shape)
}
