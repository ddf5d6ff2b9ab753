//! The likely mistakes that a plan shows by itself. They are allowed, so the configuration doesn't refuse them.

use super::{about_rule, about_source};
use crate::model::notice::Notice;
use crate::plan::{Plan, RuleKind, RuleSpec, skips};

/// A sink's `rules` can leave a rule without any reader, as when a recipe is added beside such a sink.
fn unsent(plan: &Plan, rule: &RuleSpec) -> Option<String> {
    let is_sent =
        plan.sinks.iter().any(|sink| sink.selection.rules.as_ref().is_none_or(|rules| rules.contains(&rule.name)));
    let is_followed = plan.rules.iter().any(|other| other.from.as_ref() == Some(&rule.name));
    // A script may only send messages. A window over a window takes the same readings, so the plan has no link between
    // them.
    let is_window = |rule: &RuleSpec| !rule.kind.is_function() && rule.kind.stage().is_none();
    let may_be_basis_of =
        |other: &RuleSpec| other.name != rule.name && is_window(other) && other.sources == rule.sources;
    let may_have_other_use = rule.kind.takes_messages() || is_window(rule) && plan.rules.iter().any(may_be_basis_of);
    (!is_sent && !is_followed && !may_have_other_use)
        .then(|| "no sink takes its records; add it to the `rules` of one".into())
}

/// A `where` that asks for a renamed device by its id never finds it.
fn renamed_id(plan: &Plan, rule: &RuleSpec) -> Option<String> {
    let sources = || plan.sources.iter().filter(|source| rule.takes(&source.name)).map(|source| &source.decoding.known);
    let mut ids = rule.filters.iter().flat_map(|filter| filter.texts_compared_with("device"));
    let device =
        ids.find_map(|id| sources().find_map(|known| known.with_id(id).filter(|_| known.named(id).is_none())))?;
    Some(format!(
        "`where` compares `device` with {:?}, but rules know that device by its name, {:?}",
        device.id, device.name
    ))
}

/// A topic's variables and a device's labels tell meters apart, so only a condition on a payload is suspect.
fn skipped_readings(plan: &Plan, rule: &RuleSpec) -> Option<String> {
    let is_of_sender = |name: &str| {
        let decodings = plan.sources.iter().filter(|source| rule.takes(&source.name)).map(|source| &source.decoding);
        decodings.into_iter().any(|decoding| {
            let variables = decoding.topics.iter().flat_map(|filter| filter.variables());
            let in_id = decoding.device.iter().flat_map(|template| template.variables());
            variables.chain(in_id).chain(decoding.known.label_names()).any(|own| own == name)
        })
    };
    rule.skips_by().into_iter().find(|name| *name != "device" && !is_of_sender(name)).map(skips::warning)
}

/// A source that was added beside a window with `sources` gives no record at all. A `silence` of all sources is no sign
/// that this one is meant to be only watched.
fn is_unused(plan: &Plan, source: &str) -> bool {
    let uses =
        |rule: &RuleSpec| rule.takes(source) && (rule.sources.is_some() || !matches!(rule.kind, RuleKind::Silence(_)));
    plan.rules.iter().any(|rule| !rule.kind.is_function()) && !plan.rules.iter().any(uses) && !plan.sends("reading")
}

pub(super) fn notices(plan: &Plan) -> Vec<Notice> {
    let mut notices = Vec::new();
    for rule in &plan.rules {
        let messages = [
            ("unsent", unsent(plan, rule)),
            ("renamed_id", renamed_id(plan, rule)),
            ("skipped_readings", skipped_readings(plan, rule)),
        ];
        for (kind, message) in messages {
            notices.extend(message.map(|message| Notice::new(&about_rule(rule), kind, "", message)));
        }
    }
    for source in plan.sources.iter().filter(|source| is_unused(plan, &source.name)) {
        let message = "no rule takes its readings; add it to the `sources` of a window".into();
        notices.push(Notice::new(&about_source(&source.name), "unused_source", "", message));
    }
    notices
}
