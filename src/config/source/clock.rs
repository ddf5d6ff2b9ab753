//! `[source.clock]`, and the part of it that a `[[device]]` can set for itself.

use serde::Deserialize;

use crate::decode::{ClockSpec, TimeField};
use crate::model::time::Span;
use crate::plan::{RuleKind, RuleSpec};
use crate::settings::{Result, Setting, Spanned, Text, at_least, error_at, only_for, plain, required, value};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { out_of_order = \"5s\" }")]
pub struct ClockTable {
    /// `"corrected"` moves stamps onto the gateway's clock. It must be stated if stamped readings feed a `group_by`.
    /// Default: `"device"`.
    mode: Option<Mode>,
    /// Or `"punctuated"`, `"arrival"`. A `[[device]]` can't set it. Default: `"bounded"`.
    watermark: Setting<Strategy>,
    /// Bounded: how far readings may overtake each other. Default: `"5s"`.
    out_of_order: Setting<Text<Span>>,
    /// Punctuated: the field that says how far a device is complete.
    pub(super) marker: Setting<String>,
    /// The silence after which windows are sent without waiting. Default: `"30s"`.
    idle_after: Setting<Text<Span>>,
    /// The silence after which a device's state is deleted. Default: `"30d"`.
    forget_after: Setting<Text<Span>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Mode {
    Device,
    Corrected,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Strategy {
    #[default]
    Bounded,
    Punctuated,
    Arrival,
}

impl ClockTable {
    fn strategy(&self) -> Strategy {
        plain(&self.watermark).unwrap_or_default()
    }

    pub(super) fn ignores_stamps(&self) -> bool {
        self.strategy() == Strategy::Arrival
    }

    pub(super) fn marker(&self, time: Option<&TimeField>) -> Result<Option<TimeField>> {
        only_for(&self.marker, self.strategy() == Strategy::Punctuated, "watermark = \"punctuated\"")?;
        only_for(&self.out_of_order, self.strategy() == Strategy::Bounded, "watermark = \"bounded\"")?;
        let Some(watermark) = &self.watermark else { return Ok(None) };
        if self.strategy() != Strategy::Punctuated {
            return Ok(None);
        }
        let field = required(&self.marker, watermark, "marker = \"complete\"")?.get_ref().clone();
        match time {
            Some(time) => Ok(Some(TimeField { field, template: None, ..time.clone() })),
            None => error_at(watermark, "markers need stamps; give the source a time = { field = \"ts\" }"),
        }
    }

    pub(super) fn compile(&self, source: &Spanned<String>, rules: &[&RuleSpec], is_stamped: bool) -> Result<ClockSpec> {
        let compares_times = |rule: &&&RuleSpec| rule.group_by.is_some() && rule.kind.needs_one_clock();
        if is_stamped
            && self.mode.is_none()
            && let Some(rule) = rules.iter().find(compares_times)
        {
            let advice = "Add clock = { mode = \"corrected\" }, or mode = \"device\" if all of them are synchronised";
            return error_at(
                source,
                format!("`{}` groups this source's devices, so they need one clock. {advice}", rule.configured_name()),
            );
        }
        let defaults = ClockSpec {
            corrected: false,
            out_of_order: Span::seconds(5),
            idle_after: Span::seconds(30),
            forget_after: Span::DAY * 30,
        };
        self.apply_to(defaults, source, rules)
    }

    pub fn for_device(
        &self,
        source_clock: &ClockTable,
        defaults: ClockSpec,
        id: &Spanned<String>,
        rules: &[&RuleSpec],
    ) -> Result<ClockSpec> {
        only_for(&self.watermark, false, "a source")?;
        only_for(&self.marker, false, "a source")?;
        only_for(
            &self.out_of_order,
            source_clock.strategy() == Strategy::Bounded,
            "watermark = \"bounded\" in the source",
        )?;
        self.apply_to(defaults, id, rules)
    }

    /// Returns `defaults` with this table's settings applied. `owner` is the source or the device that an error points
    /// at.
    fn apply_to(&self, defaults: ClockSpec, owner: &Spanned<String>, rules: &[&RuleSpec]) -> Result<ClockSpec> {
        let forget_after = at_least(&self.forget_after, Span::SECOND)?.unwrap_or(defaults.forget_after);
        let outlasts =
            |rule: &&&RuleSpec| matches!(&rule.kind, RuleKind::Silence(silence) if silence.after >= forget_after);
        if let Some(rule) = rules.iter().find(outlasts) {
            let advice = "set clock.forget_after above its `after`";
            return error_at(
                owner,
                format!("devices are forgotten after {forget_after}, before `{}` reports them; {advice}", rule.name),
            );
        }
        Ok(ClockSpec {
            corrected: self.mode.map_or(defaults.corrected, |mode| mode == Mode::Corrected),
            out_of_order: value(&self.out_of_order).unwrap_or(defaults.out_of_order),
            idle_after: at_least(&self.idle_after, Span::MILLI)?.unwrap_or(defaults.idle_after),
            forget_after,
        })
    }
}
