//! Collects the messages about likely mistakes in the configuration. They never change a record.
//!
//! The decoders watch the payloads, and this module watches the rules' inputs. Only the names that have been seen are
//! stored. All else is found again after a restart or a reload, if it is still so.

mod names;
mod settings;

use std::collections::BTreeSet;

use names::Evidence;

use super::catalog::{Catalog, Rule, Source};
use super::schema::SeenNames;
use super::{Engine, EngineState};
use crate::decode::{AwaitedName, Decoder};
use crate::model::notice::Notice;
use crate::model::reading::Reading;
use crate::model::time::{Moment, Mono, Span};
use crate::plan::{MqttRole, Plan, RuleSpec};
use crate::storage::{Key, Result, Rows, Space};

/// A subscription is reported when its source has been up this long without a message. Many devices report every five
/// minutes.
const SUBSCRIPTION_WAIT: Span = Span::seconds(600);
const MAX_NAMES: usize = 512;

fn about_source(name: &str) -> String {
    format!("source `{name}`")
}

fn about_rule(rule: &RuleSpec) -> String {
    format!("rule `{}`", rule.configured_name())
}

#[derive(Default)]
struct RuleWatch {
    awaited: Vec<AwaitedName>,
    /// The names in the records that a chained rule has been given.
    names: BTreeSet<String>,
    inputs: u64,
    first_input: Option<Mono>,
    /// What the rule itself has reported: the kind, the message, and when it was last so.
    reports: Vec<(&'static str, String, Mono)>,
}

#[derive(Default)]
pub(crate) struct Notices {
    /// In the order of the plan.
    rules: Vec<RuleWatch>,
    /// When each source of the plan first had an input.
    first_inputs: Vec<Option<Mono>>,
    opened: Option<Mono>,
    of_settings: Vec<Notice>,
    /// Every name that is waited for, and how many of them were still awaited when [`SeenNames`] was last stored.
    required: BTreeSet<(String, String)>,
    awaited_when_stored: usize,
}

impl Notices {
    /// Also tells each decoder what to wait for.
    pub fn open(plan: &Plan, catalog: &Catalog, decoders: &mut [Decoder], rows: &dyn Rows) -> Result<Notices> {
        let SeenNames(seen) = rows.load(&Key::new(Space::SeenNames))?.unwrap_or_default();
        let mut required = BTreeSet::new();
        let mut is_awaited = |about: &str, name: &str| {
            let entry = (about.to_owned(), name.to_owned());
            let is_seen = seen.contains(&entry);
            required.insert(entry) && !is_seen
        };
        for (source, decoder) in plan.sources.iter().zip(decoders.iter_mut()) {
            let about = about_source(&source.name);
            let watch = decoder.watch_mut();
            watch.awaited = source.decoding.required_names(&source.labels);
            watch.awaited.retain(|awaited| is_awaited(&about, &awaited.name));
            if let Some(MqttRole::Subscriber { .. }) = source.transport.mqtt_role() {
                let filters = source.decoding.topics.iter().map(|filter| filter.subscription());
                watch.silent_filters = filters.enumerate().filter(|(_, filter)| is_awaited(&about, filter)).collect();
            }
        }
        let labels = BTreeSet::from_iter(plan.sources.iter().flat_map(|source| source.decoding.known.label_names()));
        let mut rules = Vec::new();
        for rule in catalog.rules.iter().filter(|rule| !rule.retired) {
            let about = about_rule(&rule.spec);
            let mut names = rule.spec.required_names();
            names.retain(|(_, name)| *name != "device" && !labels.contains(name) && is_awaited(&about, name));
            let awaited = names.into_iter().map(|(setting, name)| AwaitedName { setting, name: name.into() }).collect();
            rules.push(RuleWatch { awaited, ..RuleWatch::default() });
        }
        let mut notices = Notices {
            rules,
            first_inputs: vec![None; decoders.len()],
            required,
            of_settings: settings::notices(plan),
            ..Notices::default()
        };
        notices.awaited_when_stored = notices.awaited_count(decoders);
        Ok(notices)
    }

    fn awaited_count(&self, decoders: &[Decoder]) -> usize {
        let of_sources =
            decoders.iter().map(|decoder| decoder.watch().awaited.len() + decoder.watch().silent_filters.len());
        of_sources.chain(self.rules.iter().map(|rule| rule.awaited.len())).sum()
    }

    /// Whether the configuration has this name anywhere.
    fn is_named(&self, name: &str) -> bool {
        self.required.iter().any(|(_, required)| required == name)
    }

    /// Notes an input of the engine, and of the source with this index if it has one.
    pub fn note_input(&mut self, source: Option<usize>, now: Mono) {
        self.opened.get_or_insert(now);
        if let Some(first) = source.and_then(|source| self.first_inputs.get_mut(source)) {
            first.get_or_insert(now);
        }
    }

    /// Looks at an input of a rule, before the rule's `where`.
    #[inline]
    pub fn observe(&mut self, rule: &Rule, input: &Reading, now: Mono) {
        if let Some(watch) = self.rules.get_mut(rule.index).filter(|watch| !watch.awaited.is_empty()) {
            watch.observe(input, rule.spec.from.is_some(), now);
        }
    }

    pub fn report(&mut self, rule: &Rule, kind: &'static str, now: Mono, message: impl FnOnce() -> String) {
        let Some(watch) = self.rules.get_mut(rule.index) else { return };
        match watch.reports.iter_mut().find(|(reported, ..)| *reported == kind) {
            Some((.., seen)) => *seen = now,
            None => watch.reports.push((kind, message(), now)),
        }
    }
}

impl RuleWatch {
    fn observe(&mut self, input: &Reading, is_chained: bool, now: Mono) {
        self.awaited.retain(|awaited| !input.operand(&awaited.name).is_known());
        self.inputs += 1;
        self.first_input.get_or_insert(now);
        if is_chained {
            for name in input.fields.iter().map(|field| &*field.name) {
                if self.names.len() < MAX_NAMES && !self.names.contains(name) {
                    self.names.insert(name.into());
                }
            }
        }
    }
}

impl Engine {
    /// The likely mistakes that show at `now`. Without `now`, the input has ended, and all that were found are given.
    pub fn notices(&self, now: Option<Moment>) -> Vec<Notice> {
        let mut notices = self.state.notices.of_settings.clone();
        for (index, source) in self.planned_sources() {
            self.add_source_notices(index, source, now, &mut notices);
        }
        let mono = now.map(|now| self.state.meta.clock.carried(now.mono));
        for (rule, watch) in self.state.catalog.rules.iter().zip(&self.state.notices.rules) {
            self.add_rule_notices(rule, watch, mono, &mut notices);
        }
        notices
    }

    fn planned_sources(&self) -> impl Iterator<Item = (usize, &Source)> {
        let catalog = &self.state.catalog;
        catalog.planned.iter().filter_map(|id| catalog.source(*id).ok()).enumerate()
    }

    fn add_source_notices(&self, index: usize, source: &Source, now: Option<Moment>, notices: &mut Vec<Notice>) {
        let EngineState { meta, notices: watched, .. } = &self.state;
        let watch = self.decoders[index].watch();
        let about = about_source(&source.name);
        let mono = now.map(|now| meta.clock.carried(now.mono));
        notices.extend(watch.notices(&about, now.map(|now| now.wall)));

        let evidence = mono
            .map(|now| Evidence { inputs: watch.readings, waited: now - watched.first_inputs[index].unwrap_or(now) });
        let is_named = |name: &str| watched.is_named(name);
        notices.extend(
            watch
                .awaited
                .iter()
                .filter_map(|awaited| names::notice(&about, awaited, evidence, watch.names.iter(), is_named)),
        );

        let now = mono.unwrap_or(meta.clock.mono());
        let waited = now - meta.availability.quiet_since(source.id, watched.opened.unwrap_or(now));
        if meta.availability.can_hear(source) && waited >= SUBSCRIPTION_WAIT {
            for (_, filter) in &watch.silent_filters {
                let message = format!(
                    "the subscription to {filter:?} has brought nothing. Compare it with the devices' topics, in which case and a leading `/` count, and check that the broker lets this user read them"
                );
                notices.push(Notice::new(&about, "silent_subscription", filter, message));
            }
        }
    }

    fn add_rule_notices(&self, rule: &Rule, watch: &RuleWatch, now: Option<Mono>, notices: &mut Vec<Notice>) {
        let about = about_rule(&rule.spec);
        for (kind, message, seen) in &watch.reports {
            if now.is_none_or(|now| now - *seen < rule.forget_after) {
                notices.push(Notice::new(&about, kind, "", message.clone()));
            }
        }
        if watch.awaited.is_empty() {
            return;
        }
        // A reading that lacks the rule's field may be rejected before it reaches the rule, so its sources are asked.
        let feeds_rule = |(_, source): &(usize, &Source)| rule.spec.from.is_none() && rule.spec.takes(&source.name);
        let sources = Vec::from_iter(self.planned_sources().filter(feeds_rule).map(|(index, _)| index));
        let decoded = sources.iter().map(|index| self.decoders[*index].watch());
        let inputs = watch.inputs.max(decoded.clone().map(|source| source.readings - source.filtered).sum());
        if inputs == 0 {
            return;
        }
        let first_input =
            sources.iter().filter_map(|index| self.state.notices.first_inputs[*index]).chain(watch.first_input).min();
        let evidence = now.map(|now| Evidence { inputs, waited: now - first_input.unwrap_or(now) });
        let is_named = |name: &str| self.state.notices.is_named(name);
        for awaited in &watch.awaited {
            let seen = decoded.clone().flat_map(|source| &source.names).chain(&watch.names);
            notices.extend(names::notice(&about, awaited, evidence, seen, is_named));
        }
    }

    /// Stores which names have been seen, if there are new ones.
    pub(super) fn store_seen_names(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let awaited_count = self.state.notices.awaited_count(&self.decoders);
        if awaited_count == self.state.notices.awaited_when_stored {
            return Ok(());
        }
        let mut seen = self.state.notices.required.clone();
        for (index, source) in self.planned_sources() {
            let watch = self.decoders[index].watch();
            let names = watch.awaited.iter().map(|awaited| &awaited.name);
            for name in names.chain(watch.silent_filters.iter().map(|(_, filter)| filter)) {
                seen.remove(&(about_source(&source.name), name.clone()));
            }
        }
        for (rule, watch) in self.state.catalog.rules.iter().zip(&self.state.notices.rules) {
            for awaited in &watch.awaited {
                seen.remove(&(about_rule(&rule.spec), awaited.name.clone()));
            }
        }
        self.state.notices.awaited_when_stored = awaited_count;
        rows.save(&Key::new(Space::SeenNames), &SeenNames(seen))
    }
}
