//! `[[window]]` and `[[function]]`: their keys, and what they must mean together.

use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;

use super::error::{Checked, fault};
use super::names::Names;
use super::values::{Name, Offset, Setting, Text, at_least, distinct, only_for, plain, required, value};
use crate::aggregate::Aggregate;
use crate::decode::{Decoding, Format};
use crate::limits;
use crate::plan::{Length, RuleKind, RuleSpec, Shape, SourcePlan, WindowSpec};
use crate::record::GATEWAY_RULE;
use crate::template::Template;
use crate::time::Span;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[window]] table")]
pub(super) struct WindowTable {
    pub name: Spanned<Text<Name>>,
    #[serde(rename = "type")]
    kind: Spanned<WindowKind>,
    size: Setting<Text<Length>>,
    every: Setting<Text<Length>>,
    gap: Setting<Text<Span>>,
    offset: Setting<Text<Offset>>,
    zone: Setting<Text<TimeZone>>,
    allowed_lateness: Setting<Text<Span>>,
    early: Setting<Text<Span>>,
    aggregates: Setting<Vec<Spanned<Aggregate>>>,
    sources: Setting<Vec<Spanned<String>>>,
    fields: Setting<Vec<Spanned<String>>>,
    group_by: Setting<Template>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WindowKind {
    Tumbling,
    Sliding,
    Session,
}

impl WindowTable {
    pub(super) fn compile(&self, sources: &[&str]) -> Checked<RuleSpec> {
        let usual = || vec![Aggregate::Count, Aggregate::Min, Aggregate::Max, Aggregate::Mean];
        let window = WindowSpec {
            shape: self.shape()?,
            allowed_lateness: value(&self.allowed_lateness).unwrap_or(Span::ZERO),
            early: at_least(&self.early, Span(100))?,
            fields: distinct(&self.fields)?,
            aggregates: distinct(&self.aggregates)?.unwrap_or_else(usual),
        };
        let rule = rule(&self.name, &self.sources, sources, RuleKind::Window(window))?;
        Ok(RuleSpec { group_by: plain(&self.group_by), ..rule })
    }

    /// Holds the names in the table against what its sources are known to have.
    pub(super) fn check_names(&self, rule: &RuleSpec, sources: &[SourcePlan]) -> Checked<()> {
        let taken = || sources.iter().filter(|source| rule.takes(&source.name)).map(|source| &source.decoding);
        fn names(Decoding { source, format, topics, .. }: &Decoding) -> Names<'_> {
            Names::of(source, format, topics)
        }
        if let Some(template) = &self.group_by {
            let advice = "If that source is not meant, list the others in `sources`";
            taken().try_for_each(|decoding: &Decoding| names(decoding).check_template(template.get_ref())).or_else(
                |message| fault(template, if sources.len() > 1 { format!("{message}. {advice}") } else { message }),
            )?;
        }
        for field in self.fields.iter().flat_map(Spanned::get_ref) {
            let is_csv = |decoding: &Decoding| matches!(decoding.format, Format::Csv { .. });
            let complaints =
                taken().map(|decoding| names(decoding).check_field(field.get_ref()).err().filter(|_| is_csv(decoding)));
            if let Some(complaints) = complaints.collect::<Option<Vec<_>>>() {
                return fault(field, complaints.join(", and "));
            }
        }
        Ok(())
    }

    fn shape(&self) -> Checked<Shape> {
        const ON_A_GRID: &str = "tumbling and sliding windows";
        let kind = *self.kind.get_ref();
        only_for(&self.gap, kind == WindowKind::Session, "type = \"session\"")?;
        only_for(&self.every, kind == WindowKind::Sliding, "type = \"sliding\"")?;
        only_for(&self.size, kind != WindowKind::Session, ON_A_GRID)?;
        only_for(&self.offset, kind != WindowKind::Session, ON_A_GRID)?;
        only_for(&self.zone, kind != WindowKind::Session, ON_A_GRID)?;
        if kind == WindowKind::Session {
            required(&self.gap, &self.kind, "gap = \"30s\"")?;
            return Ok(Shape::Session { gap: at_least(&self.gap, Span::MILLI)?.unwrap_or_default() });
        }
        let size = required(&self.size, &self.kind, "size = \"60s\"")?;
        let every =
            if kind == WindowKind::Sliding { required(&self.every, &self.kind, "every = \"10s\"")? } else { size };
        let (units, step, is_long) = match (size.get_ref().0, every.get_ref().0) {
            (Length::Fixed(size), Length::Fixed(every)) => (size.0, every.0, size >= Span::DAY),
            (Length::Months(size), Length::Months(every)) => (size, every, true),
            _ => {
                return fault(every, "months differ in length, so `size` and `every` are both in months or neither is");
            }
        };
        if step > units {
            return fault(every, "this is longer than `size`, so the readings between two windows would be lost");
        }
        if units / step > limits::OVERLAP {
            return fault(every, format!("a reading would be in over {} windows; make this longer", limits::OVERLAP));
        }
        match &self.zone {
            None if is_long => {
                return fault(
                    size,
                    "a window of a day or more needs a zone, such as zone = \"Europe/Berlin\" or \"UTC\"",
                );
            }
            Some(zone) if !is_long && step < Span::HOUR.0 => {
                return fault(zone, "a zone applies to windows of an hour or more; remove it, or use `offset`");
            }
            _ => {}
        }
        Ok(Shape::Grid {
            size: size.get_ref().0,
            every: every.get_ref().0,
            offset: value(&self.offset).map_or(Span::ZERO, |offset| offset.0),
            zone: value(&self.zone).map(|zone| zone.iana_name().unwrap_or("UTC").into()),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[function]] table")]
pub(super) struct FunctionTable {
    pub name: Spanned<Text<Name>>,
    #[serde(rename = "type")]
    kind: Spanned<FunctionKind>,
    after: Setting<Text<Span>>,
    sources: Setting<Vec<Spanned<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FunctionKind {
    Silence,
}

impl FunctionTable {
    pub(super) fn compile(&self, sources: &[&str]) -> Checked<RuleSpec> {
        let kind = match self.kind.get_ref() {
            FunctionKind::Silence => {
                required(&self.after, &self.kind, "after = \"5m\"")?;
                RuleKind::Silence { after: at_least(&self.after, Span::MILLI)?.unwrap_or_default() }
            }
        };
        rule(&self.name, &self.sources, sources, kind)
    }
}

fn rule(
    name: &Spanned<Text<Name>>,
    named: &Setting<Vec<Spanned<String>>>,
    known: &[&str],
    kind: RuleKind,
) -> Checked<RuleSpec> {
    if name.get_ref().0.0 == GATEWAY_RULE {
        return fault(name, "the gateway's own events have this name; choose another");
    }
    let mut names = named.iter().flat_map(Spanned::get_ref);
    if let Some(unknown) = names.find(|name| !known.contains(&name.get_ref().as_str())) {
        return fault(unknown, format!("no source has this name; there are `{}`", known.join("`, `")));
    }
    Ok(RuleSpec { name: name.get_ref().0.0.clone(), sources: distinct(named)?, group_by: None, kind })
}
