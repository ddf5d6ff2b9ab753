//! Windows, functions and the stages of queries, as the engine runs and stores them.

use std::collections::BTreeSet;

use super::query::{NameUse, Stage};
use crate::aggregate::Aggregate;
use crate::decode::Texts;
use crate::function::{FunctionSpec, Needs};
use crate::model::expression::Expression;
use crate::model::template::Template;
use crate::model::time::Span;

/// A window or a function, and where its input comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleSpec {
    pub name: String,
    /// The sources whose readings move the rule's watermarks, or `None` for all sources. A chained rule has the sources
    /// of the chain's first rule, as long as it has that rule's keys.
    pub sources: Option<Vec<String>>,
    /// Gives a reading's group. A chained rule likewise has the `group_by` of the chain's first rule.
    pub group_by: Option<Template>,
    pub kind: RuleKind,
    /// An input must pass every filter.
    pub filters: Vec<Expression>,
    /// The rule whose records this rule takes in place of readings.
    pub from: Option<String>,
    /// Gives the instance id for each record of the `from` rule, in place of the record's key.
    pub regroup: Option<Template>,
    pub expire_after: Option<Span>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RuleKind {
    Window(WindowSpec),
    Silence(SilenceSpec),
    Function(FunctionSpec),
    /// The stage of a query that takes readings one by one.
    Select(Stage),
}

impl RuleKind {
    /// The `type` of a function.
    pub fn name(&self) -> &str {
        match self {
            RuleKind::Window(WindowSpec { query: None, .. }) => "window",
            RuleKind::Window(_) | RuleKind::Select(_) => "query",
            RuleKind::Silence(_) => "silence",
            RuleKind::Function(function) => &function.kind,
        }
    }

    pub fn is_function(&self) -> bool {
        matches!(self, RuleKind::Silence(_) | RuleKind::Function(_))
    }

    /// Present if the rule is a part of a query.
    #[inline]
    pub fn stage(&self) -> Option<&Stage> {
        match self {
            RuleKind::Window(window) => window.query.as_ref(),
            RuleKind::Select(stage) => Some(stage),
            RuleKind::Silence(_) | RuleKind::Function(_) => None,
        }
    }

    /// Whether the rule works out the `LAG`s of a query.
    pub fn has_lags(&self) -> bool {
        matches!(self, RuleKind::Select(stage) if stage.query.lags.is_some())
    }

    /// Whether the rule can be run on the history once more, to feed those that follow it.
    pub fn can_feed_again(&self) -> bool {
        match self {
            RuleKind::Window(_) => true,
            RuleKind::Select(stage) => !self.has_lags() || !stage.is_last(),
            RuleKind::Silence(_) | RuleKind::Function(_) => self.takes_messages(),
        }
    }

    /// Whether the rule's state is an alarm, which must end when the readings that could clear it no longer come.
    pub fn raises_alarms(&self) -> bool {
        match self {
            RuleKind::Window(_) | RuleKind::Select(_) => false,
            RuleKind::Silence(_) => true,
            RuleKind::Function(function) => function.needs.raises_alarms,
        }
    }

    /// Whether the rule is run again on the history when readings come late, if its chain allows that.
    pub fn takes_late(&self) -> bool {
        match self {
            RuleKind::Window(window) => window.takes_late,
            RuleKind::Select(_) => self.has_lags(),
            RuleKind::Silence(_) => false,
            RuleKind::Function(function) => function.needs.raises_alarms,
        }
    }

    /// Whether the rule's records may be events.
    pub fn may_raise_events(&self) -> bool {
        self.raises_alarms() || self.takes_messages()
    }

    /// Whether the rule is a script or a registered function.
    pub fn takes_messages(&self) -> bool {
        matches!(self, RuleKind::Function(function) if function.needs.is_user_code)
    }

    /// Whether the rule has timers in event time.
    pub fn needs_watermark(&self) -> bool {
        match self {
            RuleKind::Window(_) => true,
            RuleKind::Select(_) => self.has_lags(),
            RuleKind::Silence(_) => false,
            RuleKind::Function(function) => function.needs.watermark,
        }
    }

    /// Whether the rule compares the times of a group's members.
    pub fn needs_one_clock(&self) -> bool {
        match self {
            RuleKind::Window(_) | RuleKind::Select(_) | RuleKind::Silence(_) => true,
            RuleKind::Function(function) => function.needs.one_clock,
        }
    }
}

impl RuleSpec {
    /// The name that the configuration gives the rule, or the query of which it is a stage.
    pub fn configured_name(&self) -> &str {
        self.name.split('#').next().unwrap_or_default()
    }

    /// Whether the rule only feeds the next stage of its query.
    pub fn is_inner(&self) -> bool {
        self.kind.stage().is_some_and(|stage| !stage.is_last())
    }

    /// The names that a query reads, if this is its first stage.
    pub fn query_names(&self) -> &[NameUse] {
        self.kind.stage().filter(|stage| stage.is_first()).map_or(&[], |stage| &stage.query.names)
    }

    pub fn takes(&self, source: &str) -> bool {
        self.sources.as_ref().is_none_or(|sources| sources.iter().any(|name| name == source))
    }

    /// Whether readings reach the rule's keys, and so give them a watermark.
    pub fn has_sources(&self) -> bool {
        self.sources.as_ref().is_none_or(|sources| !sources.is_empty())
    }

    /// The name of a window's time zone.
    pub fn zone(&self) -> Option<&str> {
        match &self.kind {
            RuleKind::Window(WindowSpec { shape: Shape::Grid { zone, .. }, .. }) => zone.as_deref(),
            _ => None,
        }
    }

    pub fn is_per_device(&self) -> bool {
        self.group_by.is_none() && self.has_sources()
    }

    /// Whether the rule's keys keep members and a watermark of their own.
    pub fn has_groups(&self) -> bool {
        self.group_by.is_some() && (self.kind.needs_watermark() || self.kind.takes_messages())
    }

    /// The names whose exact text the rule needs from each reading.
    pub fn variables(&self) -> Vec<&str> {
        let mut variables = Vec::from_iter(self.group_by.iter().flat_map(Template::variables));
        if self.from.is_none() {
            variables.extend(self.filters.iter().flat_map(Expression::names));
            if let RuleKind::Function(function) = &self.kind {
                variables.extend(function.needs.variables.iter().map(String::as_str));
            }
        }
        variables
    }

    /// The names that some input of the rule ought to have, each with the setting that names it.
    pub fn required_names(&self) -> Vec<(&'static str, &str)> {
        let mut names = Vec::new();
        match &self.kind {
            RuleKind::Window(window) => {
                names.extend(window.fields.iter().flatten().map(|name| ("`fields`", name.as_str())))
            }
            RuleKind::Function(function) => {
                names.extend(function.needs.required.iter().map(|(setting, name)| (*setting, name.as_str())))
            }
            RuleKind::Silence(_) | RuleKind::Select(_) => {}
        }
        names.extend(self.query_names().iter().filter(|used| !used.is_optional).map(|used| ("`sql`", &*used.name)));
        names.extend(self.filters.iter().flat_map(Expression::required_names).map(|name| ("`where`", name)));
        let template = if self.from.is_some() { &self.regroup } else { &self.group_by };
        names.extend(template.iter().flat_map(Template::variables).map(|name| ("`group_by`", name)));
        names
    }

    /// The fields of a reading that are of use to the rule only as numbers.
    pub fn number_fields(&self) -> Texts {
        match &self.kind {
            _ if self.from.is_some() => Texts::Of(Vec::new()),
            kind if kind.stage().is_some() => Texts::Of(
                self.query_names().iter().filter(|used| used.is_number).map(|used| used.name.clone()).collect(),
            ),
            RuleKind::Window(WindowSpec { fields: None, .. }) => Texts::All,
            RuleKind::Window(WindowSpec { fields: Some(fields), .. }) if self.text_fields().is_empty() => {
                Texts::Of(fields.clone())
            }
            RuleKind::Function(function) => Texts::Of(function.needs.numbers.clone()),
            _ => Texts::Of(Vec::new()),
        }
    }

    /// Whether the rule is a window that averages or adds up its fields.
    pub fn averages(&self) -> bool {
        let averages = |aggregate: &Aggregate| {
            matches!(aggregate, Aggregate::Mean | Aggregate::Sum | Aggregate::TimeWeightedMean | Aggregate::Integral)
        };
        matches!(&self.kind, RuleKind::Window(window) if window.query.is_none() && window.aggregates.iter().any(averages))
    }

    pub fn takes_all_text(&self) -> bool {
        match &self.kind {
            _ if self.from.is_some() => false,
            RuleKind::Function(function) => function.needs.texts == Texts::All,
            kind => kind.stage().is_some_and(|stage| stage.query.has_all_fields),
        }
    }

    /// The fields of a reading that the rule takes even if they are text.
    pub fn text_fields(&self) -> Vec<String> {
        match &self.kind {
            _ if self.from.is_some() => Vec::new(),
            RuleKind::Window(WindowSpec { fields: Some(fields), aggregates, .. })
                if aggregates.contains(&Aggregate::Distinct) =>
            {
                fields.clone()
            }
            RuleKind::Function(FunctionSpec { needs: Needs { texts: Texts::Of(fields), .. }, .. }) => fields.clone(),
            _ => self.query_names().iter().filter(|used| !used.is_number).map(|used| used.name.clone()).collect(),
        }
    }

    /// Whether this rule can carry on with the state of `stored`. A function can if its type and keys are unchanged.
    pub fn can_take_over(&self, stored: &RuleSpec) -> bool {
        let keys =
            |rule: &RuleSpec| (rule.name.clone(), rule.is_per_device(), rule.group_by.clone(), rule.regroup.clone());
        let inputs = |rule: &RuleSpec| (rule.sources.clone().map(BTreeSet::from_iter), rule.from.clone());
        if keys(self) != keys(stored) {
            return false;
        }
        match (&self.kind, &stored.kind) {
            (RuleKind::Window(new), RuleKind::Window(old)) => {
                inputs(self) == inputs(stored) && self.filters == stored.filters && new.normalized() == old.normalized()
            }
            (RuleKind::Select(new), RuleKind::Select(old)) => new == old,
            (RuleKind::Silence(_), RuleKind::Silence(_)) => inputs(self) == inputs(stored),
            (RuleKind::Function(new), RuleKind::Function(old)) => {
                new.kind == old.kind && new.is_registered == old.is_registered
            }
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SilenceSpec {
    pub after: Span,
    pub expected: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WindowSpec {
    pub shape: Shape,
    pub allowed_lateness: Span,
    /// No `allowed_lateness` is stated, so a window is worked out again from the history.
    pub takes_late: bool,
    pub early: Option<Span>,
    /// The fields to aggregate, or `None` for every number and boolean.
    pub fields: Option<Vec<String>>,
    pub aggregates: Vec<Aggregate>,
    /// How long a value holds at most.
    pub hold: Option<Span>,
    /// Where the counters start again from zero.
    pub wraps_at: Option<f64>,
    /// Present if a query says what is aggregated, and what is made of the figures.
    pub query: Option<Stage>,
}

impl WindowSpec {
    /// How long after a reading the windows that hold it may stay open. A session has no such bound, and is given a
    /// day.
    pub fn longest_life(&self) -> Span {
        let size = match self.shape {
            Shape::Grid { size: Length::Fixed(size), .. } => size,
            Shape::Grid { size: Length::Months(months), .. } => Span::DAY * 31 * months,
            Shape::Session { gap } => gap + Span::DAY,
        };
        size + self.allowed_lateness + self.hold.unwrap_or_default()
    }

    /// A copy without the differences that don't affect stored state: `early`, `takes_late`, and the order of the
    /// lists.
    fn normalized(&self) -> WindowSpec {
        let mut spec = WindowSpec { early: None, takes_late: false, ..self.clone() };
        if let Some(fields) = &mut spec.fields {
            fields.sort_unstable();
        }
        spec.aggregates.sort_unstable_by_key(Aggregate::name);
        spec
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// Tumbling or sliding windows. For a tumbling window, `every` equals `size`.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Fixed(Span),
    Months(i64),
}
