//! The sources and rules that the engine runs: those of the plan, and removed ones that still have state.

mod convert;
mod reconcile;

use std::borrow::Cow;
use std::rc::Rc;

use super::runtime::operator::Operator;
use super::schema::{RuleId, SourceId, StoredPlan};
use crate::decode::{ClockSpec, KnownDevices, Texts};
use crate::model::limits;
use crate::model::reading::{FieldName, Reading};
use crate::model::template::Template;
use crate::model::time::Span;
use crate::model::value::Operand;
use crate::model::watermark::{Bounded, WatermarkGenerator};
use crate::plan::{Plan, RuleSpec};
use crate::storage::{Key, Result, Rows, Space, StateError};

pub(crate) struct Source {
    pub id: SourceId,
    pub name: String,
    pub clock: ClockSpec,
    pub watermarks: Rc<dyn WatermarkGenerator>,
    /// The places in `Catalog::rules` of those that take its readings.
    pub rules: Vec<usize>,
    pub known: Rc<KnownDevices>,
    /// The labels that its readings bring.
    pub labels: Vec<FieldName>,
    /// It has readings of nothing but text that no rule has asked for by name.
    pub takes_any_text: bool,
}

impl Source {
    fn new(id: SourceId, name: &str, clock: ClockSpec, plan: &Plan, rules: &[Rule]) -> Source {
        let planned = plan.sources.iter().find(|source| source.name == name);
        Source {
            id,
            name: name.into(),
            clock,
            watermarks: planned
                .map_or_else(|| Rc::new(Bounded(clock.out_of_order)) as _, |source| source.watermarks.clone()),
            rules: rules.iter().filter(|rule| !rule.retired && rule.spec.takes(name)).map(|rule| rule.index).collect(),
            known: planned.map(|source| source.decoding.known.clone()).unwrap_or_default(),
            labels: planned.map(|source| source.labels.clone()).unwrap_or_default(),
            takes_any_text: planned.is_some_and(|source| source.decoding.texts == Texts::All),
        }
    }

    /// Its place in `Catalog::sources`.
    pub fn index(&self) -> usize {
        usize::from(self.id.0).saturating_sub(1)
    }

    pub fn clock_of(&self, device: &str) -> &ClockSpec {
        self.known.named(device).map_or(&self.clock, |known| &known.clock)
    }
}

pub(crate) struct Rule {
    pub id: RuleId,
    /// Its place in `Catalog::rules`, which is that in the plan unless it is retired.
    pub index: usize,
    pub generation: i64,
    pub spec: RuleSpec,
    /// It was changed or removed, and only waits to send what it holds.
    pub retired: bool,
    pub operator: Box<dyn Operator>,
    /// The places in `Catalog::rules` of those that take its records...
    pub followers: Vec<usize>,
    /// ...and of the one whose records it takes.
    above: Option<usize>,
    /// The rules above it in its chain. One that takes only messages comes after those that take readings.
    pub depth: usize,
    /// The longest among its sources.
    pub forget_after: Span,
}

impl Rule {
    /// Whether an input passes its `where`.
    pub fn wants(&self, reading: &Reading) -> bool {
        self.spec.filters.iter().all(|filter| filter.evaluate(|name| reading.operand(name)).truth() == Some(true))
    }

    pub fn takes_every_reading_of(&self, source: &Source) -> bool {
        let is_choosy = !self.spec.filters.is_empty() || source.takes_any_text && self.operator.watches_arrivals();
        self.spec.from.is_none() && !is_choosy && self.spec.takes(&source.name)
    }

    /// The name of an input's group, or why it has none.
    pub fn group_of(&self, template: &Template, reading: &Reading) -> std::result::Result<String, String> {
        let text = |variable: &str| match reading.operand(variable) {
            Operand { text: Some(text), .. } => Some(Cow::Borrowed(reading.label(variable).unwrap_or(text))),
            Operand { number, .. } => {
                reading.label(variable).map(Cow::Borrowed).or(number.map(|number| number.to_string().into()))
            }
        };
        let mut name = String::new();
        match template.fill(&mut name, text) {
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

/// Links each rule to the one that it takes its input from. A retired rule's last records go to the retired version of
/// its follower, or else to the present one if that has the same keys.
fn link(rules: &mut [Rule]) {
    let fits = |maker: &RuleSpec, follower: &RuleSpec| {
        follower.regroup.is_some()
            || (maker.is_per_device(), &maker.group_by) == (follower.is_per_device(), &follower.group_by)
    };
    for at in 0..rules.len() {
        let (maker, all) = (&rules[at], || rules.iter().enumerate());
        let follows = |rule: &Rule| rule.spec.from.as_ref() == Some(&maker.spec.name) && fits(&maker.spec, &rule.spec);
        let is_retiring = |name: &str| {
            all().any(|(index, rule)| index > at && rule.retired && rule.spec.name == name && follows(rule))
        };
        let followers = all().filter(|(index, rule)| {
            follows(rule)
                && if rule.retired {
                    maker.retired && *index > at
                } else {
                    !maker.retired || !is_retiring(&rule.spec.name)
                }
        });
        let followers: Vec<usize> = followers.map(|(index, _)| index).collect();
        let (is_retired, depth) = (maker.retired, maker.depth);
        for &follower in &followers {
            if rules[follower].retired == is_retired {
                (rules[follower].above, rules[follower].depth) = (Some(at), depth + 1);
            }
        }
        rules[at].followers = followers;
    }
}

pub(crate) struct Catalog {
    stored: StoredPlan,
    pub sources: Vec<Source>,
    pub rules: Vec<Rule>,
    /// The id of each source of the plan.
    pub planned: Vec<SourceId>,
}

impl Catalog {
    /// Brings the stored plan up to date with the configured one. `compile` makes a rule's operator.
    pub fn open(plan: &Plan, rows: &mut dyn Rows, compile: impl Fn(&RuleSpec) -> Box<dyn Operator>) -> Result<Catalog> {
        let stored = reconcile::reconcile(plan, rows)?;
        let mut rules = Vec::new();
        for (index, rule) in stored.rules.iter().enumerate() {
            let spec = plan.rules.get(index).cloned().unwrap_or_else(|| RuleSpec::from(&rule.spec));
            let clocks = stored.sources.iter().map(|(name, clock)| (spec.takes(name), clock.forget_after));
            rules.push(Rule {
                id: rule.id,
                index,
                generation: rule.generation,
                retired: rule.retired,
                operator: compile(&spec),
                followers: Vec::new(),
                above: None,
                depth: usize::from(!spec.has_sources()),
                forget_after: clocks.max().map_or(Span::ZERO, |(_, longest)| longest),
                spec,
            });
        }
        link(&mut rules);

        let numbered = stored.sources.iter().zip(1..=u16::MAX);
        let sources = Vec::from_iter(
            numbered.map(|((name, clock), id)| Source::new(SourceId(id), name, (*clock).into(), plan, &rules)),
        );
        let id_of = |name: &str| sources.iter().find(|source| source.name == name).map(|source| source.id);
        let planned = plan
            .sources
            .iter()
            .map(|source| id_of(&source.name).ok_or_else(reconcile::out_of_ids))
            .collect::<Result<_>>()?;
        Ok(Catalog { stored, sources, rules, planned })
    }

    pub fn source(&self, id: SourceId) -> Result<&Source> {
        let source = usize::from(id.0).checked_sub(1).and_then(|at| self.sources.get(at));
        source.ok_or_else(|| StateError::Bug(format!("a row names the unknown source {}", id.0)))
    }

    pub fn rule(&self, id: RuleId) -> Result<&Rule> {
        let rule = self.rules.iter().find(|rule| rule.id == id);
        rule.ok_or_else(|| StateError::Bug(format!("a row names the unknown rule {}", id.0)))
    }

    pub fn followers_of<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Rule> {
        rule.followers.iter().filter_map(|&at| self.rules.get(at))
    }

    pub fn above(&self, rule: &Rule) -> Option<&Rule> {
        self.rules.get(rule.above?)
    }

    /// The first rule of its chain.
    pub fn head_of<'a>(&'a self, rule: &'a Rule) -> &'a Rule {
        self.above(rule).map_or(rule, |above| self.head_of(above))
    }

    pub fn needs_rescheduling(&self) -> bool {
        self.stored.needs_rescheduling
    }

    pub fn note_rescheduled(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.stored.needs_rescheduling = false;
        rows.save(&Key::new(Space::Catalog), &self.stored)
    }

    pub fn has_retired(&self) -> bool {
        self.rules.iter().any(|rule| rule.retired)
    }

    /// The retired rules have no rows left. They stand last, so the places of the others hold.
    pub fn drop_retired(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.rules.retain(|rule| !rule.retired);
        self.stored.rules.retain(|rule| !rule.retired);
        rows.save(&Key::new(Space::Catalog), &self.stored)
    }
}
