//! `[[sink]]`: the keys that all types share.

use serde::Deserialize;

use crate::connector::sink::{self, SinkSetup};
use crate::model::record::{self, GATEWAY_RULE};
use crate::plan::{Plan, Selection, SinkPlan, WhenFull};
use crate::settings::{LoadContext, Result, Setting, Spanned, Table, distinct, error_at};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SinkKeys {
    /// The [types of record](records.md) that it takes. Default:
    /// `["window", "row", "event", "data", "late", "outlier"]`.
    types: Setting<Vec<Spanned<String>>>,
    /// The rules whose records it takes. `"gateway"` has the gateway's own, and a source its readings, outliers and
    /// rejections. Default: all.
    rules: Setting<Vec<Spanned<String>>>,
    /// `"drop_oldest"` gives up its own backlog when [the outbox is full](durability.md#a-full-outbox). Default:
    /// `"pause"`.
    when_full: Option<WhenFull>,
}

pub(super) fn compile(mut table: Table, plan: &Plan, context: &LoadContext) -> Result<SinkPlan> {
    let keys = table.take::<SinkKeys>()?;
    let Some(sink_type) = sink::TYPES.iter().find(|sink_type| sink_type.name == table.kind.get_ref()) else {
        return table.unknown_type(sink::TYPES.iter().map(|sink_type| sink_type.name));
    };
    let target = (sink_type.compile)(&mut table, &SinkSetup { context, plan, rules: &keys.rules })?;
    let producers = plan
        .rules
        .iter()
        .filter(|rule| !rule.is_inner())
        .map(|rule| rule.name.as_str())
        .chain(plan.sources.iter().map(|source| source.name.as_str()));
    let selection = Selection {
        types: choose_from(&keys.types, &record::TYPES)?.unwrap_or(Selection::default().types),
        rules: choose_from(&keys.rules, &Vec::from_iter(producers.chain([GATEWAY_RULE])))?,
    };
    Ok(SinkPlan {
        name: table.name.get_ref().clone(),
        kind: sink_type.name,
        target,
        when_full: keys.when_full.unwrap_or_default(),
        selection,
    })
}

/// Returns the names in `list`, which must be distinct and all in `known`.
fn choose_from(list: &Setting<Vec<Spanned<String>>>, known: &[&str]) -> Result<Option<Vec<String>>> {
    match list.iter().flat_map(Spanned::get_ref).find(|name| !known.contains(&name.get_ref().as_str())) {
        Some(unknown) => error_at(unknown, format!("expected one of `{}`", known.join("`, `"))),
        None => distinct(list),
    }
}
