//! What `[[window]]` and `[[function]]` share: where a rule's input comes from, and how it is keyed.

use serde::Deserialize;

use super::names::KnownNames;
use super::{function, window};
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
    /// The sources whose readings it takes. `[]` makes a script that takes only messages. Default: all.
    sources: Setting<Vec<Spanned<String>>>,
    /// The rule whose records it takes in place of readings.
    from: Setting<String>,
    /// An expression; other input is passed over.
    #[serde(rename = "where")]
    filter: Setting<Expression>,
    /// A template for the key, such as `"{site}"`. Default: one key for each device.
    group_by: Setting<Template>,
}

/// A rule, and the places in its table that can be checked only against other tables.
pub(super) struct RuleDraft {
    pub spec: RuleSpec,
    pub name: Spanned<String>,
    input: InputKeys,
    /// The fields that it names.
    pub named: Vec<Spanned<String>>,
}

impl RuleDraft {
    fn begin(table: &mut Table) -> Result<InputKeys> {
        if table.name.get_ref() == GATEWAY_RULE {
            return error_at(&table.name, "the gateway's own events have this name; choose another");
        }
        table.take()
    }

    pub fn window(mut table: Table) -> Result<RuleDraft> {
        let (input, mut named) = (RuleDraft::begin(&mut table)?, Vec::new());
        let kind = RuleKind::Window(window::compile(&mut table, &mut named)?);
        Ok(RuleDraft::new(table, input, kind, named))
    }

    pub fn function(mut table: Table, context: &LoadContext, registry: &Registry) -> Result<RuleDraft> {
        let (input, mut named) = (RuleDraft::begin(&mut table)?, Vec::new());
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
        match (&self.spec.kind, &self.input.group_by, &self.input.filter) {
            (_, Some(key), _) if takes_none => {
                error_at(key, "without readings, each id is the one that a message names")
            }
            (_, _, Some(key)) if takes_none => error_at(key, "this is asked of readings, and the function takes none"),
            (RuleKind::Silence(_), Some(key), _) => error_at(key, "`silence` watches each device by itself"),
            (RuleKind::Silence(silence), ..)
                if !silence.expected.is_empty() && known.iter().filter(|name| self.spec.takes(name)).count() > 1 =>
            {
                error_at(
                    &self.name,
                    format!("say which one source the `expected` devices are on, as in sources = [\"{}\"]", known[0]),
                )
            }
            _ => Ok(()),
        }
    }

    fn take_records(&mut self, from: &Spanned<String>, above: &RuleSpec) -> Result<()> {
        if let Some(sources) = &self.input.sources {
            return error_at(
                sources,
                "a rule takes the readings of `sources` or the records `from` a rule, and not both",
            );
        }
        let own_keys = self.spec.group_by.take();
        (self.spec.sources, self.spec.group_by) = (above.sources.clone(), above.group_by.clone());
        match (&mut self.spec.kind, &above.kind) {
            (RuleKind::Silence(_), _) => return error_at(from, "`silence` watches devices, so it takes `sources`"),
            // Taking what the other window takes gives the exact figures, and no revision has to be undone.
            (RuleKind::Window(own), RuleKind::Window(other)) => {
                window::check_reading_names(&self.named, own, above, other)?;
                own.fields = own.fields.take().or(other.fields.clone());
                own.allowed_lateness = own.allowed_lateness.max(other.allowed_lateness);
                self.spec.filters.splice(..0, above.filters.iter().cloned());
                self.spec.from = above.from.clone();
                if self.spec.from.is_none() {
                    self.spec.group_by = own_keys.or(above.group_by.clone());
                    return Ok(());
                }
            }
            (_, RuleKind::Window(other)) => window::check_figure_names(&self.named, above, other)?,
            _ => {}
        }
        if own_keys.is_some() {
            (self.spec.sources, self.spec.group_by, self.spec.regroup) = (Some(Vec::new()), None, own_keys);
        }
        match &self.input.group_by {
            _ if self.spec.has_sources() || !self.spec.kind.needs_watermark() => Ok(()),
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

    /// Holds the names in the table against what its sources are known to have.
    pub fn check_names(&self, sources: &[SourcePlan]) -> Result<()> {
        let taken = || {
            sources.iter().filter(|source| self.spec.takes(&source.name)).map(|source| KnownNames::of(&source.decoding))
        };
        if let Some(template) = &self.input.group_by {
            let advice =
                if sources.len() > 1 { ". If that source is not meant, list the others in `sources`" } else { "" };
            taken()
                .try_for_each(|names| names.check_template(template.get_ref()))
                .or_else(|message| error_at(template, message + advice))?;
        }
        for name in self.named.iter().filter(|_| self.spec.from.is_none()) {
            let complaints = taken().map(|names| names.check_operand(name.get_ref()).err());
            if let Some(complaints) = complaints.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
                return error_at(name, complaints.join(", and "));
            }
        }
        Ok(())
    }
}

/// Connects each rule to its input, and puts it after the rule that gives that.
pub(super) fn connect(mut waiting: Vec<RuleDraft>, sources: &[&str]) -> Result<Vec<RuleDraft>> {
    let mut connected: Vec<RuleDraft> = Vec::new();
    loop {
        let above =
            |draft: &RuleDraft| connected.iter().position(|other| draft.spec.from.as_ref() == Some(&other.spec.name));
        let Some(at) = waiting.iter().position(|draft| draft.spec.from.is_none() || above(draft).is_some()) else {
            break;
        };
        let mut draft = waiting.remove(at);
        match above(&draft).zip(draft.input.from.clone()) {
            Some((above, from)) => draft.take_records(&from, &connected[above].spec)?,
            None => draft.take_readings(sources)?,
        }
        connected.push(draft);
    }
    let names: Vec<&str> = connected.iter().chain(&waiting).map(|draft| draft.spec.name.as_str()).collect();
    let mut stuck = waiting.iter().filter_map(|draft| draft.input.from.as_ref());
    match (stuck.clone().find(|from| !names.contains(&from.get_ref().as_str())), stuck.next()) {
        (Some(from), _) if sources.contains(&from.get_ref().as_str()) => {
            error_at(from, format!("this is a source; write sources = [\"{}\"]", from.get_ref()))
        }
        (Some(from), _) => error_at(from, format!("no rule has this name; there are `{}`", names.join("`, `"))),
        (None, Some(from)) => error_at(
            from,
            "these rules take their input from each other in a circle; the first of a chain takes readings",
        ),
        (None, None) => Ok(connected),
    }
}
