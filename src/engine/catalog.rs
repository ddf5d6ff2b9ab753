//! Reconciles the stored plan with the configured one, and compiles the rules that the engine runs.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::address::{RuleId, SourceId};
use crate::plan::{ClockSpec, Plan, RuleSpec};
use crate::rule::{self, Logic};
use crate::state::{Key, Result, Rows, Space, StateError};
use crate::watermark::{Bounded, WatermarkGenerator};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    /// Counts the changes of the rules.
    generation: i64,
    /// A source's id is its place here, from one. A removed source stays, until timers have wound its devices up.
    sources: Vec<(String, ClockSpec)>,
    rules: Vec<StoredRule>,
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
}

pub(crate) struct Rule {
    pub id: RuleId,
    pub generation: i64,
    pub spec: RuleSpec,
    /// It was changed or removed, and only waits to send what it holds.
    pub retired: bool,
    pub logic: Box<dyn Logic>,
}

pub(crate) struct Catalog {
    stored: Stored,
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
        let before: Stored = rows.load(&Key::new(Space::Catalog))?.unwrap_or_default();
        let mut stored = before.clone();
        stored.take_sources(plan);
        stored.take_rules(plan)?;
        if stored != before {
            rows.save(&Key::new(Space::Catalog), &stored)?;
        }
        let rules = stored.rules.iter().cloned().map(|StoredRule { id, generation, spec, retired }| {
            Ok(Rule { id, generation, retired, logic: rule::compile(&spec)?, spec })
        });
        let rules: Vec<Rule> = rules.collect::<Result<_>>()?;
        let sources = stored.sources.iter().zip(1..=u16::MAX).map(|((name, clock), id)| Source {
            id: SourceId(id),
            name: name.clone(),
            clock: *clock,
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

impl Stored {
    fn take_sources(&mut self, plan: &Plan) {
        for source in &plan.sources {
            match self.sources.iter_mut().find(|(name, _)| *name == source.name) {
                Some((_, clock)) => *clock = source.clock,
                None => self.sources.push((source.name.clone(), source.clock)),
            }
        }
    }

    fn take_rules(&mut self, plan: &Plan) -> Result<()> {
        let mut old = std::mem::take(&mut self.rules);
        let mut used: Vec<RuleId> = old.iter().map(|rule| rule.id).collect();
        let generation = self.generation;
        for spec in &plan.rules {
            let same = old.iter().position(|rule| !rule.retired && rule.spec.fingerprint() == spec.fingerprint());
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
