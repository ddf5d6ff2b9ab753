//! The keys of a `threshold`.

use std::rc::Rc;

use serde::Deserialize;

use super::Threshold;
use crate::function::spec::{BuiltIn, FunctionSetup};
use crate::function::{Function, Outcome};
use crate::model::time::Span;
use crate::settings::{Finite, Result, Setting, Spanned, Table, Text, error_at, not_negative, plain, required, value};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ThresholdKeys {
    /// The field to watch. Required.
    field: Setting<String>,
    /// The upper limit. This, `below` or both are needed.
    above: Setting<Finite>,
    /// The lower limit.
    below: Setting<Finite>,
    /// How long the field must stay beyond a limit, by the readings' times. Default: `"0s"`.
    #[serde(rename = "for")]
    hold: Setting<Text<Span>>,
    /// How far it must be back inside the limit to clear the alarm. Default: `0`.
    hysteresis: Setting<Finite>,
}

impl ThresholdKeys {
    fn compile(self, kind: &Spanned<String>, setup: &mut FunctionSetup) -> Result<Threshold> {
        let field = required(&self.field, kind, "field = \"temp\"")?;
        setup.named.push(field.clone());
        let limit = if self.below.is_some() { &self.below } else { &self.above };
        let limit = required(limit, kind, "above = 30")?;
        let above = plain(&self.above).map(|number| number.0);
        let below = plain(&self.below).map(|number| number.0);
        let hysteresis = not_negative(&self.hysteresis)?.unwrap_or(0.0);
        if let (Some(above), Some(below)) = (above, below)
            && above - below < hysteresis
        {
            return error_at(
                limit,
                "the alarm is for values outside the two limits, so `below` must be under `above`, by `hysteresis` at least",
            );
        }
        Ok(Threshold {
            field: field.get_ref().clone(),
            above,
            below,
            hold: value(&self.hold).unwrap_or_default(),
            hysteresis,
        })
    }
}

impl BuiltIn for Threshold {
    const TYPE: &'static str = "threshold";

    fn compile(table: &mut Table, setup: &mut FunctionSetup) -> Result<Self> {
        table.take_last::<ThresholdKeys>()?.compile(&table.kind, setup)
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>> {
        Ok(Rc::new(self))
    }

    #[cfg(test)]
    fn reference() -> Section {
        section("`threshold`", &[Self::TYPE], [group::<ThresholdKeys>()])
    }
}
