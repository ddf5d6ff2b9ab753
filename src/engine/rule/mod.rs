//! Rules: what the engine runs at each key.

mod function;
mod silence;
mod transaction;
mod window;

use function::FunctionOperator;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::runtime::operator::Operator;
use crate::plan::{Plan, RuleKind, RuleSpec};

/// It never fails, since `spec` may be that of a removed rule, which must not lock the state out.
pub(super) fn compile(spec: &RuleSpec, plan: &Plan) -> Box<dyn Operator> {
    match &spec.kind {
        RuleKind::Window(window) => Box::new(window::Window::new(window, spec.group_by.as_ref(), zone_of(spec, plan))),
        RuleKind::Silence(silence) => Box::new(silence::Silence::new(silence)),
        RuleKind::Function(function) => Box::new(FunctionOperator {
            function: function.make(&plan.registry),
            is_user_code: function.needs.is_user_code,
        }),
    }
}

/// A system can lose the name of a zone, as Debian did `US/Eastern`. The program's own copy of the zones still has it.
fn find_zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()
}

fn zone_of(spec: &RuleSpec, plan: &Plan) -> Option<TimeZone> {
    let name = spec.zone()?;
    find_zone(name).or_else(|| {
let successor = plan.rules.iter().find(|rule| rule.name == spec.name);
let stand_in = successor.and_then(RuleSpec::zone).unwrap_or("UTC");
tracing::warn!("the zone {name} of the old rule `{}` is unknown, so its open windows are sent with the bounds that they have in {stand_in}", spec.name);
find_zone(stand_in).or(Some(TimeZone::UTC))
})
}
