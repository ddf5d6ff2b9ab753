//! The sources and rules that the engine runs: those of the plan, and removed ones that still have state.

mod chain;
mod convert;
mod meters;
mod reconcile;
mod source;

use std::ops::Range;
use std::rc::Rc;

use super::rule::query;
use super::runtime::operator::{Operator, TableRow};
use super::schema::{Bounds, Changes, MeterChange, RuleId, SourceId, StoredPlan, StoredRule, StoredSources};
use crate::decode::{ClockSpec, Decoder};
use crate::model::limits;
use crate::model::reading::FieldName;
use crate::model::template::Template;
use crate::model::time::{EventTime, Mono, Span};
use crate::plan::query::{Kind, Stage};
use crate::plan::{Plan, RuleSpec};
use crate::storage::{Key, Result, Rows, Space, StateError};

pub(super) use reconcile::{reconcile, store};
pub(crate) use source::Source;

#[derive(Clone)]
pub(crate) struct Rule {
    pub id: RuleId,
    /// The rule's index in `Catalog::rules`. Unless the rule is retired, this is also its index in the plan.
    pub index: usize,
    pub generation: i64,
    pub spec: RuleSpec,
    /// The rule was changed or removed, and only waits to send what it holds.
    pub retired: bool,
    pub changes: Changes,
    /// The era that began when the rule took the place of another of its name, and when.
    pub succession: Option<(u32, Mono)>,
    /// Nothing in the settings of its chain keeps it from being run again on the history.
    pub is_repeatable: bool,
    /// It is run again when readings come late.
    pub takes_late: bool,
    /// Its inputs take late readings, so it can follow their revisions.
    pub follows_revisions: bool,
    pub operator: Rc<dyn Operator>,
    /// The indexes in `Catalog::rules` of the rules that take this rule's records.
    pub followers: Vec<usize>,
    /// The index of the rule whose records this rule takes.
    parent: Option<usize>,
    /// How many rules come before this rule in its chain. A rule that takes only messages starts at 1, so that it comes
    /// after the rules that take readings.
    pub depth: usize,
    /// The longest `forget_after` among the rule's sources.
    pub forget_after: Span,
    /// For a query over a part of the history: its times. The inputs around them only carry counters and held values
    /// across the edges.
    pub counted: Option<Range<EventTime>>,
}

impl Rule {
    fn new(id: RuleId, index: usize, operator: Box<dyn Operator>, spec: RuleSpec, forget_after: Span) -> Rule {
        Rule {
            id,
            index,
            generation: 0,
            retired: false,
            changes: Changes::default(),
            succession: None,
            is_repeatable: false,
            takes_late: false,
            follows_revisions: false,
            operator: operator.into(),
            followers: Vec::new(),
            parent: None,
            depth: usize::from(!spec.has_sources()),
            forget_after,
            counted: None,
            spec,
        }
    }

    #[inline]
    pub fn wants(&self, input: TableRow) -> bool {
        self.spec.filters.iter().all(|filter| filter.passes(input.reading))
            && self.spec.kind.stage().is_none_or(|stage| query::wants(stage, input))
    }

    #[inline]
    pub fn counts(&self, time: EventTime) -> bool {
        self.counted.as_ref().is_none_or(|counted| counted.contains(&time))
    }

    /// The part of a window that is counted.
    pub fn clip(&self, (start, end): Bounds) -> Bounds {
        self.counted.as_ref().map_or((start, end), |counted| (start.max(counted.start), end.min(counted.end)))
    }

    /// The last edge of the counted times that is not after `time`.
    #[inline]
    pub fn edge_before(&self, time: EventTime) -> EventTime {
        let edges = self.counted.iter().flat_map(|counted| [counted.start, counted.end]);
        edges.filter(|edge| *edge <= time).max().unwrap_or(EventTime::MIN)
    }

    /// The columns of a query's record that have to be moved if its clock is corrected.
    pub fn time_columns(&self, is_unsynced: bool) -> Vec<FieldName> {
        let columns = self.spec.kind.stage().filter(|_| is_unsynced).into_iter().flat_map(|stage| &stage.query.columns);
        columns.filter(|column| column.kind == Kind::Time).map(|column| column.name.clone()).collect()
    }

    pub fn takes_every_reading_of(&self, source: &Source) -> bool {
        // A rule that watches arrivals skips readings that have only text.
        let may_skip_text = source.takes_any_text && self.operator.watches_arrivals();
        self.spec.from.is_none() && self.spec.filters.is_empty() && !may_skip_text && self.spec.takes(&source.name)
    }

    /// The name of an input's group, or why it has none.
    pub fn group_of(&self, template: &Template, input: TableRow) -> std::result::Result<String, String> {
        let mut name = String::new();
        let filled = match self.spec.kind.stage() {
            Some(stage) => {
                query::push_group_name(&mut name, &stage.query, input);
                Ok(())
            }
            None => template.fill(&mut name, |variable| input.reading.text_of(variable)),
        };
        match filled {
            Err(missing) => Err(format!(
                "`{}` groups by `{missing}`, which is neither in the topic nor in the payload",
                self.spec.name
            )),
            Ok(()) if !(1..=limits::NAME_BYTES).contains(&name.len()) => {
                Err(format!("its group's name is empty or over {} bytes long", limits::NAME_BYTES))
            }
            Ok(()) => Ok(name),
        }
    }
}

/// Links each rule to the rule that it takes its input from. A retired rule's last records go to the retired version of
/// its follower, or else to the current version if that has the same keys.
fn link(rules: &mut [Rule]) {
    let fits = |producer: &RuleSpec, follower: &RuleSpec| {
        follower.regroup.is_some()
            || (producer.is_per_device(), &producer.group_by) == (follower.is_per_device(), &follower.group_by)
    };
    for producer_index in 0..rules.len() {
        let producer = &rules[producer_index];
        let follows =
            |rule: &Rule| rule.spec.from.as_ref() == Some(&producer.spec.name) && fits(&producer.spec, &rule.spec);
        let has_retired_version = |name: &str| {
            rules.iter().skip(producer_index + 1).any(|rule| rule.retired && rule.spec.name == name && follows(rule))
        };
        let mut followers = Vec::new();
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| follows(rule)) {
            let is_follower = match (producer.retired, rule.retired) {
                (false, false) => true,
                (false, true) => false,
                (true, false) => !has_retired_version(&rule.spec.name),
                (true, true) => index > producer_index,
            };
            if is_follower {
                followers.push(index);
            }
        }
        let is_retired = producer.retired;
        let depth = producer.depth;
        for &follower in &followers {
            if rules[follower].retired == is_retired {
                rules[follower].parent = Some(producer_index);
                rules[follower].depth = depth + 1;
            }
        }
        rules[producer_index].followers = followers;
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    stored: StoredPlan,
    pub sources: Vec<Source>,
    pub rules: Vec<Rule>,
    /// The windows that were changed or removed. They have no state.
    former: Vec<Rule>,
    /// The id of each source of the plan.
    pub planned: Vec<SourceId>,
    /// The rules run on a scratch state, whose caller wants each window's figures and not its rows.
    pub is_shadow: bool,
    pub meter_changes: Rc<[MeterChange]>,
    restores: Vec<(u32, EventTime)>,
}

impl Catalog {
    /// The catalog of a plan that has been reconciled and stored. `compile` makes a rule's operator.
    pub fn configured(
        plan: &Plan,
        rows: &dyn Rows,
        compile: impl Fn(&RuleSpec) -> Box<dyn Operator>,
    ) -> Result<Catalog> {
        Catalog::load(plan, true, rows, compile)
    }

    /// The catalog of the stored plan, whatever `plan` says.
    pub fn stored(plan: &Plan, rows: &dyn Rows, compile: impl Fn(&RuleSpec) -> Box<dyn Operator>) -> Result<Catalog> {
        Catalog::load(plan, false, rows, compile)
    }

    fn load(
        plan: &Plan,
        is_current: bool,
        rows: &dyn Rows,
        compile: impl Fn(&RuleSpec) -> Box<dyn Operator>,
    ) -> Result<Catalog> {
        let stored: StoredPlan = rows.load(&Key::new(Space::Catalog))?.unwrap_or_default();
        let rule = |index, rule: &StoredRule, spec: RuleSpec| {
            let clocks = stored.sources.iter().map(|(name, clock)| (spec.takes(name), clock.forget_after));
            let forget_after = clocks.max().map_or(Span::ZERO, |(_, longest)| longest);
            let StoredRule { id, generation, retired, changes, succession, .. } = *rule;
            Rule {
                generation,
                retired,
                changes,
                succession,
                ..Rule::new(id, index, compile(&spec), spec, forget_after)
            }
        };
        let mut rules = Vec::from_iter(stored.rules.iter().enumerate().map(|(index, stored)| {
            let configured = plan.rules.get(index).filter(|_| is_current).cloned();
            rule(index, stored, configured.unwrap_or_else(|| RuleSpec::from(&stored.spec)))
        }));
        let former = stored.former.iter().map(|stored| rule(0, stored, RuleSpec::from(&stored.spec))).collect();
        link(&mut rules);

        let numbered = stored.sources.iter().zip(1..=u16::MAX);
        let mut sources = Vec::from_iter(
            numbered.map(|((name, clock), id)| Source::removed(SourceId(id), name, (*clock).into(), &rules)),
        );
        // Only damage can have cost the row, and the configuration is then the best guess.
        let StoredSources(stored_sources) =
            rows.load(&Key::new(Space::Sources))?.unwrap_or_else(|| reconcile::sources_of(plan));
        let mut planned = Vec::new();
        for stored in stored_sources {
            let Some(source) = sources.iter_mut().find(|source| source.name == stored.name) else { continue };
            planned.push(source.id);
            let configured = plan.sources.iter().find(|configured| configured.name == stored.name);
            source.plan(stored, configured, is_current);
        }
        let (meter_changes, restores) = (stored.meter_changes.as_slice().into(), stored.restores.clone());
        let mut catalog =
            Catalog { stored, sources, rules, former, planned, is_shadow: false, meter_changes, restores };
        catalog.note_repeatable();
        Ok(catalog)
    }

    /// A catalog of nothing but the stages of one query, for a shadow.
    pub fn of_query(
        stages: Vec<RuleSpec>,
        sources: &[String],
        compile: impl Fn(&RuleSpec, &Stage) -> Box<dyn Operator>,
    ) -> Catalog {
        let forget_after = EventTime::PLAUSIBLE.end - EventTime::PLAUSIBLE.start;
        let clock = ClockSpec { corrected: false, out_of_order: Span::ZERO, idle_after: Span::ZERO, forget_after };
        let rule = |(spec, id): (RuleSpec, u16)| {
            let operator = compile(&spec, spec.kind.stage()?);
            Some(Rule::new(RuleId(id), usize::from(id - 1), operator, spec, forget_after))
        };
        let mut rules = Vec::from_iter(stages.into_iter().zip(1..).filter_map(rule));
        link(&mut rules);
        let sources =
            sources.iter().zip(1..).map(|(name, id)| Source::removed(SourceId(id), name, clock, &rules)).collect();
        Catalog { rules, sources, is_shadow: true, ..Catalog::default() }
    }

    pub fn source(&self, id: SourceId) -> Result<&Source> {
        let source = usize::from(id.0).checked_sub(1).and_then(|index| self.sources.get(index));
        source.ok_or_else(|| StateError::Bug(format!("a row names the unknown source {}", id.0)))
    }

    /// The id and the decoder of the source with this index in the plan.
    #[inline]
    pub fn decoder<'d>(&self, decoders: &'d mut [Decoder], source: usize) -> Result<(SourceId, &'d mut Decoder)> {
        let found = self.planned.get(source).copied().zip(decoders.get_mut(source));
        found.ok_or_else(|| StateError::Bug(format!("the plan has no source {source}")))
    }

    /// Cuts every function off from its input, so that only windows run.
    pub fn keep_only_windows(&mut self) {
        let is_window = Vec::from_iter(self.rules.iter().map(|rule| !rule.retired && !rule.spec.kind.is_function()));
        let lists = self.sources.iter_mut().map(|source| &mut source.rules);
        for list in lists.chain(self.rules.iter_mut().map(|rule| &mut rule.followers)) {
            list.retain(|index| is_window[*index]);
        }
    }

    pub fn rule(&self, id: RuleId) -> Result<&Rule> {
        let rule = self.rules.iter().find(|rule| rule.id == id);
        rule.ok_or_else(|| StateError::Bug(format!("a row names the unknown rule {}", id.0)))
    }

    pub fn followers_of<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Rule> {
        rule.followers.iter().filter_map(|&index| self.rules.get(index))
    }

    pub fn parent_of(&self, rule: &Rule) -> Option<&Rule> {
        self.rules.get(rule.parent?)
    }

    /// The first rule of the chain that `rule` is in.
    pub fn head_of<'a>(&'a self, rule: &'a Rule) -> &'a Rule {
        self.parent_of(rule).map_or(rule, |parent| self.head_of(parent))
    }

    /// The last era that a change of the configuration, or a restore, has begun.
    pub fn newest_era(&self) -> u32 {
        let successions = self.rules.iter().filter_map(|rule| rule.succession).map(|(era, _)| era);
        let changes = self.meter_changes.iter().map(|change| change.era);
        successions.chain(changes).chain(self.restores.iter().map(|(era, _)| *era)).max().unwrap_or(0)
    }

    pub fn needs_rescheduling(&self) -> bool {
        self.stored.needs_rescheduling
    }

    pub fn note_rescheduled(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.stored.needs_rescheduling = false;
        for (rule, stored) in self.rules.iter_mut().zip(&mut self.stored.rules) {
            rule.changes = Changes::default();
            stored.changes = Changes::default();
        }
        rows.save(&Key::new(Space::Catalog), &self.stored)
    }

    pub fn has_retired(&self) -> bool {
        self.rules.iter().any(|rule| rule.retired)
    }

    /// Drops the retired rules, once they have no rows left. They come last, so the other rules keep their indexes.
    pub fn drop_retired(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.rules.retain(|rule| !rule.retired);
        self.stored.rules.retain(|rule| !rule.retired);
        rows.save(&Key::new(Space::Catalog), &self.stored)
    }
}
