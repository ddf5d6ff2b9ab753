//! Reconciles the stored plan with the configured one, and compiles the rules that the engine runs.

use std::borrow::Cow;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::rule::{self, Operator};
use super::runtime::address::{RuleId, SourceId};
use crate::decode::{ClockSpec, KnownDevices, Texts};
use crate::model::expression::Operand;
use crate::model::limits;
use crate::model::reading::{FieldName, Reading};
use crate::model::template::Template;
use crate::model::time::Span;
use crate::model::watermark::{Bounded, WatermarkGenerator};
use crate::plan::{Plan, RuleKind, RuleSpec};
use crate::storage::codec::{self, is_default};
use crate::storage::{Key, Result, Rows, Space, StateError};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct StoredPlan {
    /// Counts the changes of the rules.
    generation: i64,
    /// A source's id is its place here, from one. A removed source stays, until timers have wound its devices up.
    sources: Vec<(String, ClockSpec)>,
    rules: Vec<StoredRule>,
    /// Some devices or instances may be due before their next call.
    needs_rescheduling: bool,
    /// A digest of the clock settings that single devices have.
    #[serde(default, skip_serializing_if = "is_default")]
    device_clocks: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct StoredRule {
    id: RuleId,
    generation: i64,
    spec: RuleSpec,
    retired: bool,
}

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
    /// Its place in `Catalog::sources`.
    pub fn index(&self) -> usize {
        usize::from(self.id.0).saturating_sub(1)
    }

    #[inline]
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
    #[inline]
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

fn too_many() -> StateError {
    StateError::Damaged("the state has run out of numbers for sources and rules".into())
}

impl Catalog {
    pub fn reconcile(plan: &Plan, rows: &mut dyn Rows) -> Result<Catalog> {
        let before: StoredPlan = rows.load(&Key::new(Space::Catalog))?.unwrap_or_default();
        let mut stored = before.clone();
        stored.take_sources(plan)?;
        stored.take_rules(plan)?;
        if stored != before {
            rows.save(&Key::new(Space::Catalog), &stored)?;
        }
        let rules =
            stored.rules.iter().cloned().zip(0..).map(|(StoredRule { id, generation, spec, retired }, index)| {
                let clocks = || stored.sources.iter().map(|(name, clock)| (spec.takes(name), clock.forget_after));
                Ok(Rule {
                    operator: rule::compile(&spec, &plan.registry)?,
                    forget_after: clocks().max().map_or(Span::ZERO, |(_, longest)| longest),
                    depth: usize::from(!spec.has_sources()),
                    followers: Vec::new(),
                    above: None,
                    index,
                    id,
                    generation,
                    retired,
                    spec,
                })
            });
        let mut rules: Vec<Rule> = rules.collect::<Result<_>>()?;
        link(&mut rules);
        let planned = |name: &str| plan.sources.iter().find(|source| source.name == name);
        let sources = stored.sources.iter().zip(1..=u16::MAX).map(|((name, clock), id)| Source {
            id: SourceId(id),
            name: name.clone(),
            clock: *clock,
            known: planned(name).map(|source| source.decoding.known.clone()).unwrap_or_default(),
            labels: planned(name).map(|source| source.labels.clone()).unwrap_or_default(),
            takes_any_text: planned(name).is_some_and(|source| matches!(source.decoding.texts, Texts::All)),
            watermarks: match plan.source_index(name) {
                Some(at) => plan.sources[at].watermarks.clone(),
                None => Rc::new(Bounded(clock.out_of_order)),
            },
            rules: (0..rules.len()).filter(|&at| !rules[at].retired && rules[at].spec.takes(name)).collect(),
        });
        let sources: Vec<Source> = sources.collect();
        let id_of = |name: &str| sources.iter().find(|source| source.name == name).map(|source| source.id);
        let planned =
            plan.sources.iter().map(|source| id_of(&source.name).ok_or_else(too_many)).collect::<Result<_>>()?;
        Ok(Catalog { stored, sources, rules, planned })
    }

    pub fn source(&self, id: SourceId) -> Result<&Source> {
        let source = usize::from(id.0).checked_sub(1).and_then(|at| self.sources.get(at));
        source.ok_or_else(|| StateError::Damaged(format!("a row names the unknown source {}", id.0)))
    }

    pub fn rule(&self, id: RuleId) -> Result<&Rule> {
        let rule = self.rules.iter().find(|rule| rule.id == id);
        rule.ok_or_else(|| StateError::Damaged(format!("a row names the unknown rule {}", id.0)))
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

impl StoredPlan {
    fn take_sources(&mut self, plan: &Plan) -> Result<()> {
        let (is_new, mut device_clocks) = (self.sources.is_empty(), 0);
        for source in &plan.sources {
            match self.sources.iter_mut().find(|(name, _)| *name == source.name) {
                Some((_, clock)) => self.needs_rescheduling |= std::mem::replace(clock, source.clock) != source.clock,
                None => self.sources.push((source.name.clone(), source.clock)),
            }
            for device in source.decoding.known.all().filter(|device| device.clock != source.clock) {
                device_clocks ^= xxh3_64(&codec::encode(&(&source.name, &device.name, device.clock))?);
            }
        }
        self.needs_rescheduling |=
            std::mem::replace(&mut self.device_clocks, device_clocks) != device_clocks && !is_new;
        Ok(())
    }

    fn take_rules(&mut self, plan: &Plan) -> Result<()> {
        let mut old = std::mem::take(&mut self.rules);
        let mut used: Vec<RuleId> = old.iter().map(|rule| rule.id).collect();
        let generation = self.generation;
        for spec in &plan.rules {
            let same = old.iter().position(|rule| !rule.retired && spec.can_take_over(&rule.spec));
            self.needs_rescheduling |= same.map(|at| &old[at].spec).is_some_and(|old| {
                old.expire_after != spec.expire_after
                    || matches!(old.kind, RuleKind::Silence(_)) && old.kind != spec.kind
            });
            self.rules.push(match same {
                Some(at) => StoredRule { spec: spec.clone(), ..old.remove(at) },
                None => {
                    let id = (1..=u16::MAX).map(RuleId).find(|id| !used.contains(id)).ok_or_else(too_many)?;
                    used.push(id);
                    self.generation = generation + 1;
                    StoredRule { id, generation, spec: spec.clone(), retired: false }
                }
            });
        }
        self.rules.extend(old.into_iter().map(|rule| StoredRule { retired: true, ..rule }));
        Ok(())
    }
}
