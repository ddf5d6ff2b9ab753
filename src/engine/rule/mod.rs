//! Rules: what the engine runs at each key.

mod function;
pub(super) mod query;
mod silence;
mod transaction;
mod window;

use function::FunctionOperator;
use jiff::tz::{TimeZone, TimeZoneDatabase};
pub(super) use query::QueryWindow;
pub(super) use window::{Reach, SeriesReach};

use super::runtime::operator::Operator;
use crate::plan::query::Stage;
use crate::plan::{Plan, RuleKind, RuleSpec};

/// Makes a rule's operator. This never fails, because `spec` may belong to a removed rule, which must not prevent the
/// state from being opened.
pub(super) fn compile(spec: &RuleSpec, plan: &Plan) -> Box<dyn Operator> {
    match &spec.kind {
        RuleKind::Window(window) => Box::new(window::Window::new(window, spec.group_by.as_ref(), zone_of(spec, plan))),
        RuleKind::Select(stage) => Box::new(query::Select::new(stage.clone())),
        RuleKind::Silence(silence) => Box::new(silence::Silence::new(silence)),
        RuleKind::Function(function) => Box::new(FunctionOperator {
            function: function.make(&plan.registry),
            is_user_code: function.needs.is_user_code,
        }),
    }
}

/// Makes the operator of a query's stage, without a plan.
pub(super) fn compile_stage(spec: &RuleSpec, stage: &Stage) -> Box<dyn Operator> {
    match &spec.kind {
        RuleKind::Window(window) => {
            Box::new(window::Window::new(window, spec.group_by.as_ref(), spec.zone().and_then(find_zone)))
        }
        _ => Box::new(query::Select::new(stage.clone())),
    }
}

/// A system can drop the name of a zone, as Debian did with `US/Eastern`. The bundled database still has the name.
pub(super) fn find_zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()
}

fn zone_of(spec: &RuleSpec, plan: &Plan) -> Option<TimeZone> {
    let name = spec.zone()?;
    if let Some(zone) = find_zone(name) {
        return Some(zone);
    }
    let successor = plan.rules.iter().find(|rule| rule.name == spec.name);
    let stand_in = successor.and_then(RuleSpec::zone).unwrap_or("UTC");
    tracing::warn!(
        "the zone {name} of the old rule `{}` is unknown, so its open windows are sent with the bounds that they have in {stand_in}",
        spec.name
    );
    Some(find_zone(stand_in).unwrap_or(TimeZone::UTC))
}
