//! `tidegate run` and `tidegate check`.

use std::io::{self, Write};
use std::path::Path;

use super::CliError;
use crate::config;
use crate::daemon;
use crate::function::Registry;
use crate::plan::Plan;
use crate::util::readable;

const NO_RULES: &str =
    "there is no [[window]], [[function]] or [[query]], so readings are counted but nothing is made of them";

fn discards_all_readings(plan: &Plan) -> bool {
    plan.rules.is_empty() && !plan.sends("reading")
}

pub(super) fn run(config: &Path, registry: Registry) -> Result<(), CliError> {
    let plan = config::load_with(config, registry)?;
    if discards_all_readings(&plan) {
        tracing::warn!("{NO_RULES}");
    }
    Ok(daemon::run(&plan, Some(config), async {})?)
}

pub(super) fn check(config: &Path, registry: Registry) -> Result<(), CliError> {
    let plan = config::load_with(config, registry)?;
    let counts = [
        (plan.sources.len(), "source"),
        (plan.rules.iter().filter(|rule| !rule.is_inner()).count(), "rule"),
        (plan.sinks.len(), "sink"),
    ];
    let counts = counts.map(|(count, what)| readable::count(count, what));
    _ = writeln!(io::stdout(), "{} is valid: {}", config.display(), counts.join(", "));
    if discards_all_readings(&plan) {
        _ = writeln!(io::stderr(), "note: {NO_RULES}");
    }
    Ok(())
}
