//! What `[[window]]` and `[[function]]` share: where a rule's input comes from, and how it is keyed.

use serde::Deserialize;

use super::names::KnownNames;
use super::{function, query, window};
use crate::function::Registry;
use crate::function::spec::FunctionSetup;
use crate::model::expression::Expression;
use crate::model::record::GATEWAY_RULE;
use crate::model::template::Template;
use crate::plan::{RuleKind, RuleSpec, SourcePlan};
use crate::settings::{LoadContext, Result, Setting, Spanned, Table, distinct, error_at, plain};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct InputKeys {
    /// The sources whose readings it takes. A script that takes only messages has `[]`. Default: all.
    sources: Setting<Vec<Spanned<String>>>,
    /// The rule whose records it takes in place of readings.
    from: Setting<String>,
    /// An expression; other input is passed over.
    #[serde(rename = "where")]
    filter: Setting<Expression>,
    /// A template for the key, such as `"{site}"`. Default: one key for each device.
    group_by: Setting<Template>,
}

/// A rule, with the spans of the settings that can be checked only against other tables.
pub(super) struct RuleDraft {
    pub spec: RuleSpec,
    pub name: Spanned<String>,
    input: InputKeys,
    /// The fields that the rule names.
    pub named: Vec<Spanned<String>>,
}

impl RuleDraft {
    fn take_input_keys(table: &mut Table) -> Result<InputKeys> {
        if table.name.get_ref() == GATEWAY_RULE {
            return error_at(&table.name, "the gateway's own events have this name; choose another");
        }
        table.take()
    }

    pub fn window(mut table: Table) -> Result<RuleDraft> {
        let input = RuleDraft::take_input_keys(&mut table)?;
        let mut named = Vec::new();
        let kind = RuleKind::Window(window::compile(&mut table, &mut named)?);
        Ok(RuleDraft::new(table, input, kind, named))
    }

    pub fn function(mut table: Table, context: &LoadContext, registry: &Registry) -> Result<RuleDraft> {
        let input = RuleDraft::take_input_keys(&mut table)?;
        let mut named = Vec::new();
        let (kind, expire_after) =
            function::compile(&mut table, &mut FunctionSetup { context, named: &mut named }, registry)?;
        let mut draft = RuleDraft::new(table, input, kind, named);
        draft.spec.expire_after = expire_after;
        Ok(draft)
    }

    fn new(table: Table, input: InputKeys, kind: RuleKind, mut named: Vec<Spanned<String>>) -> RuleDraft {
        named.extend(input.filter.iter().flat_map(Spanned::names));
        let spec = RuleSpec {
            name: table.name.get_ref().clone(),
            sources: None,
            group_by: plain(&input.group_by),
            filters: Vec::from_iter(plain(&input.filter)),
            from: plain(&input.from),
            regroup: None,
            expire_after: None,
            kind,
        };
        RuleDraft { spec, name: table.name, input, named }
    }

    /// Connects a rule that has no `from` to its sources. `known` has the names of all sources.
    fn take_readings(&mut self, known: &[&str]) -> Result<()> {
        let sources = &self.input.sources;
        if let Some(unknown) =
            sources.iter().flat_map(Spanned::get_ref).find(|name| !known.contains(&name.get_ref().as_str()))
        {
            return error_at(unknown, format!("no source has this name; there are `{}`", known.join("`, `")));
        }
        let takes_none =
            self.spec.kind.takes_messages() && sources.as_ref().is_some_and(|list| list.get_ref().is_empty());
        self.spec.sources = if takes_none { Some(Vec::new()) } else { distinct(sources)? };
        if takes_none {
            if let Some(key) = &self.input.group_by {
                return error_at(key, "without readings, each id is the one that a message names");
            }
            if let Some(key) = &self.input.filter {
                return error_at(key, "this is asked of readings, and the function takes none");
            }
        }
        let RuleKind::Silence(silence) = &self.spec.kind else { return Ok(()) };
        if let Some(key) = &self.input.group_by {
            return error_at(key, "`silence` watches each device by itself");
        }
        if !silence.expected.is_empty() && known.iter().filter(|name| self.spec.takes(name)).count() > 1 {
            return error_at(
                &self.name,
                format!("say which one source the `expected` devices are on, as in sources = [\"{}\"]", known[0]),
            );
        }
        Ok(())
    }

    /// Connects a rule to the `upstream` rule that its `from` names. It inherits that rule's sources and, unless it has
    /// a `group_by`, that rule's keys.
    fn take_records(&mut self, from: &Spanned<String>, upstream: &RuleSpec) -> Result<()> {
        if let Some(sources) = &self.input.sources {
            return error_at(
                sources,
                "a rule takes the readings of `sources` or the records `from` a rule, and not both",
            );
        }
        let mut group_by = self.spec.group_by.take();
        self.spec.sources = upstream.sources.clone();
        self.spec.group_by = upstream.group_by.clone();
        match (&mut self.spec.kind, &upstream.kind) {
            (RuleKind::Silence(_), _) => return error_at(from, "`silence` watches devices, so it takes `sources`"),
            // A window over a window takes the upstream window's input. The aggregates are then exact, and no revision
            // has to be undone.
            (RuleKind::Window(window), RuleKind::Window(upstream_window)) if upstream_window.query.is_none() => {
                window::check_reading_names(&self.named, window, upstream, upstream_window)?;
                window.fields = window.fields.take().or(upstream_window.fields.clone());
                window.allowed_lateness = window.allowed_lateness.max(upstream_window.allowed_lateness);
                window.takes_late &= upstream_window.takes_late;
                self.spec.filters.splice(..0, upstream.filters.iter().cloned());
                self.spec.from = upstream.from.clone();
                if self.spec.from.is_none() {
                    self.spec.group_by = group_by.or(upstream.group_by.clone());
                    return Ok(());
                }
            }
            // Each of the rows that share a device or a group has an instance of its own.
            (kind, upstream)
                if !kind.needs_watermark()
                    && upstream.stage().is_some_and(|stage| !stage.query.has_partition_as_key) =>
            {
                group_by = group_by.or("{key}".to_owned().try_into().ok());
            }
            _ => {}
        }
        if group_by.is_some() {
            self.spec.sources = Some(Vec::new());
            self.spec.group_by = None;
            self.spec.regroup = group_by;
        }
        if self.spec.has_sources() || !self.spec.kind.needs_watermark() {
            return Ok(());
        }
        match &self.input.group_by {
            Some(key) => error_at(
                key,
                "this rule needs a watermark, so it must keep the keys of its input; give the first rule of the chain the `group_by`",
            ),
            None => error_at(
                from,
                "this rule needs a watermark, and the keys of that one have neither a device nor a group",
            ),
        }
    }

    /// Checks the names in the rule against the names that its sources are known to have.
    pub fn check_names(&self, sources: &[SourcePlan], rules: &[RuleSpec]) -> Result<()> {
        let names_by_source = || {
            sources.iter().filter(|source| self.spec.takes(&source.name)).map(|source| KnownNames::of(&source.decoding))
        };
        if let Some(template) = &self.input.group_by {
            let advice =
                if sources.len() > 1 { ". If that source is not meant, list the others in `sources`" } else { "" };
            for names in names_by_source() {
                names.check_template(template.get_ref()).or_else(|message| error_at(template, message + advice))?;
            }
        }
        if let Some(from) = &self.spec.from {
            let Some(upstream) = rules.iter().find(|rule| rule.name == *from) else { return Ok(()) };
            let is_label = |name: &str| sources.iter().any(|source| source.has_label(name));
            let named = self.named.iter().filter(|name| !is_label(name.get_ref()));
            return match &upstream.kind {
                kind if let Some(stage) = kind.stage() => query::check_column_names(named, upstream, &stage.query),
                RuleKind::Window(upstream_window) => window::check_aggregate_names(named, upstream, upstream_window),
                _ => Ok(()),
            };
        }
        for name in &self.named {
            // A name is a mistake only if every source lacks it.
            let complaints: Option<Vec<_>> =
                names_by_source().map(|names| names.check_operand(name.get_ref()).err()).collect();
            if let Some(complaints) = complaints
                && !complaints.is_empty()
            {
                return error_at(name, complaints.join(", and "));
            }
        }
        Ok(())
    }
}

/// Connects each rule to its input, and orders the rules so that each comes after its upstream rule. `stages` are those
/// of the queries.
pub(super) fn connect(mut waiting: Vec<RuleDraft>, stages: &[RuleSpec], sources: &[&str]) -> Result<Vec<RuleDraft>> {
    let mut connected: Vec<RuleDraft> = Vec::new();
    loop {
        let upstream = |draft: &RuleDraft| {
            let mut rules =
                stages.iter().filter(|stage| !stage.is_inner()).chain(connected.iter().map(|rule| &rule.spec));
            rules.find(|rule| draft.spec.from.as_ref() == Some(&rule.name)).cloned()
        };
        let Some(index) = waiting.iter().position(|draft| draft.spec.from.is_none() || upstream(draft).is_some())
        else {
            break;
        };
        let mut draft = waiting.remove(index);
        let input = upstream(&draft).zip(draft.input.from.clone());
        match input {
            Some((upstream, from)) => draft.take_records(&from, &upstream)?,
            None => draft.take_readings(sources)?,
        }
        connected.push(draft);
    }
    let rules = stages
        .iter()
        .filter(|stage| !stage.is_inner())
        .chain(connected.iter().chain(&waiting).map(|draft| &draft.spec));
    let names = Vec::from_iter(rules.map(|rule| rule.name.as_str()));
    let mut stuck = waiting.iter().filter_map(|draft| draft.input.from.as_ref());
    if let Some(from) = stuck.clone().find(|from| !names.contains(&from.get_ref().as_str())) {
        if sources.contains(&from.get_ref().as_str()) {
            return error_at(from, format!("this is a source; write sources = [\"{}\"]", from.get_ref()));
        }
        return error_at(from, format!("no rule has this name; there are `{}`", names.join("`, `")));
    }
    if let Some(from) = stuck.next() {
        return error_at(
            from,
            "these rules take their input from each other in a circle; the first of a chain takes readings",
        );
    }
    Ok(connected)
}
