//! Windows and functions, as the engine runs and stores them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::aggregate::Aggregate;
use crate::function::{Batch, Deadband, ScriptSource, Snapshot, Threshold};
use crate::model::expression::Expression;
use crate::model::template::Template;
use crate::model::time::Span;

/// A rule. It is stored, so that a changed or removed rule can still send what it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleSpec {
    pub name: String,
    /// Those whose readings move its watermarks: absent for all. A chain has the sources of its first rule, as far as
    /// it has that rule's keys.
    pub sources: Option<Vec<String>>,
    /// Names a reading's group. A chain has that of its first rule, too.
    pub group_by: Option<Template>,
    pub kind: RuleKind,
    /// All must be true of an input.
    pub filters: Vec<Expression>,
    /// The rule whose records it takes in place of readings.
    pub from: Option<String>,
    /// Names the id for each of those records, in place of the record's key.
    pub regroup: Option<Template>,
    pub expire_after: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RuleKind {
    Window(WindowSpec),
    Silence(SilenceSpec),
    Threshold(Threshold),
    Deadband(Deadband),
    Batch(Batch),
    Snapshot(Snapshot),
    Script(ScriptSource),
    Registered { name: String, params: serde_json::Value },
}

impl RuleKind {
    /// The `type` of a function.
    pub fn name(&self) -> &str {
        match self {
            RuleKind::Window(_) => "window",
            RuleKind::Silence(_) => "silence",
            RuleKind::Threshold(_) => "threshold",
            RuleKind::Deadband(_) => "deadband",
            RuleKind::Batch(_) => "batch",
            RuleKind::Snapshot(_) => "snapshot",
            RuleKind::Script(_) => "script",
            RuleKind::Registered { name, .. } => name,
        }
    }

    pub fn is_function(&self) -> bool {
        !matches!(self, RuleKind::Window(_))
    }

    pub fn takes_messages(&self) -> bool {
        matches!(self, RuleKind::Script(_) | RuleKind::Registered { .. })
    }

    /// Whether it has timers in event time.
    pub fn needs_watermark(&self) -> bool {
        matches!(self, RuleKind::Window(_) | RuleKind::Snapshot(_))
    }
}

impl RuleSpec {
    pub fn takes(&self, source: &str) -> bool {
        self.sources.as_ref().is_none_or(|sources| sources.iter().any(|name| name == source))
    }

    /// Whether readings reach its keys, and so give them a watermark.
    pub fn has_sources(&self) -> bool {
        self.sources.as_ref().is_none_or(|sources| !sources.is_empty())
    }

    pub fn is_per_device(&self) -> bool {
        self.group_by.is_none() && self.has_sources()
    }

    /// Whether its keys keep members and a watermark of their own.
    pub fn has_groups(&self) -> bool {
        self.group_by.is_some() && (self.kind.needs_watermark() || self.kind.takes_messages())
    }

    /// The names whose exact text it needs from each reading.
    pub fn variables(&self) -> Vec<&str> {
        let condition = if let RuleKind::Snapshot(snapshot) = &self.kind { Some(&snapshot.when) } else { None };
        let asked = self.filters.iter().chain(condition).filter(|_| self.from.is_none()).flat_map(Expression::names);
        self.group_by.iter().flat_map(Template::variables).chain(asked).collect()
    }

    pub fn takes_all_text(&self) -> bool {
        let keeps_all = matches!(
            self.kind,
            RuleKind::Batch(Batch { fields: None, .. }) | RuleKind::Snapshot(Snapshot { fields: None, .. })
        );
        self.from.is_none() && (keeps_all || self.kind.takes_messages())
    }

    /// The fields of a reading that it takes even if they are text.
    pub fn text_fields(&self) -> &[String] {
        let fields = match &self.kind {
            _ if self.from.is_some() => &None,
            RuleKind::Window(window) if window.aggregates.contains(&Aggregate::Distinct) => &window.fields,
            RuleKind::Deadband(Deadband { fields, .. })
            | RuleKind::Batch(Batch { fields, .. })
            | RuleKind::Snapshot(Snapshot { fields, .. }) => fields,
            _ => &None,
        };
        fields.as_deref().unwrap_or_default()
    }

    /// Whether it can carry on with the state of `stored`. A function can while its type and its keys are the same.
    pub fn can_take_over(&self, stored: &RuleSpec) -> bool {
        let keys =
            |rule: &RuleSpec| (rule.name.clone(), rule.is_per_device(), rule.group_by.clone(), rule.regroup.clone());
        let inputs = |rule: &RuleSpec| (rule.sources.clone().map(BTreeSet::from_iter), rule.from.clone());
        keys(self) == keys(stored)
            && match (&self.kind, &stored.kind) {
                (RuleKind::Window(own), RuleKind::Window(other)) => {
                    inputs(self) == inputs(stored) && self.filters == stored.filters && own.meaning() == other.meaning()
                }
                (RuleKind::Silence(_), RuleKind::Silence(_)) => inputs(self) == inputs(stored),
                (RuleKind::Registered { name, .. }, RuleKind::Registered { name: other, .. }) => name == other,
                (own, other) => std::mem::discriminant(own) == std::mem::discriminant(other),
            }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SilenceSpec {
    pub after: Span,
    pub expected: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub shape: Shape,
    pub allowed_lateness: Span,
    pub early: Option<Span>,
    /// Absent for every number and boolean.
    pub fields: Option<Vec<String>>,
    pub aggregates: Vec<Aggregate>,
}

impl WindowSpec {
    /// Without what makes no difference to its state.
    fn meaning(&self) -> WindowSpec {
        let mut meaning = WindowSpec { early: None, ..self.clone() };
        meaning.fields.iter_mut().for_each(|fields| fields.sort_unstable());
        meaning.aggregates.sort_unstable_by_key(Aggregate::name);
        meaning
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// A tumbling window starts every `size`.
    Grid {
        size: Length,
        every: Length,
        offset: Span,
        zone: Option<String>,
    },
    Session {
        gap: Span,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Length {
    Fixed(Span),
    Months(i64),
}
