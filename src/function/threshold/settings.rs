//! The keys of a `threshold`.

use std::rc::Rc;

use serde::Deserialize;

use super::schema::{Limit, Threshold};
use crate::function::spec::{BuiltIn, FunctionSetup};
use crate::function::{Function, Needs, Outcome};
use crate::model::expression::Expression;
use crate::model::time::Span;
use crate::model::value::Operand;
use crate::settings::{Finite, Result, Setting, Spanned, Table, Text, error_at, not_negative, required, value};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ThresholdKeys {
    /// The field to watch. Required.
    field: Setting<String>,
    /// The upper limit: a number, or an [expression](functions.md#expressions) such as `"limit ?? 80"`. This, `below`
    /// or both are needed.
    above: Setting<LimitKey>,
    /// The lower limit.
    below: Setting<LimitKey>,
    /// How long the field must stay beyond a limit. Default: `"0s"`.
    #[serde(rename = "for")]
    hold: Setting<Text<Span>>,
    /// How far it must be back inside the limit to clear the alarm. Default: `0`.
    hysteresis: Setting<Finite>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a finite number, or an expression in quotes")]
enum LimitKey {
    Number(Finite),
    Expression(String),
}

fn compile_limit(setting: &Setting<LimitKey>, setup: &mut FunctionSetup) -> Result<Option<Limit>> {
    let Some(setting) = setting else { return Ok(None) };
    let text = match setting.get_ref() {
        LimitKey::Number(number) => return Ok(Some(Limit::Fixed(number.0))),
        LimitKey::Expression(text) => text,
    };
    let expression = Expression::try_from(text.clone()).or_else(|message| error_at(setting, message))?;
    if expression.names().is_empty() {
        return match expression.evaluate(|_| Operand::default()).float() {
            Some(limit) => Ok(Some(Limit::Fixed(limit))),
            None => error_at(setting, "this gives no number"),
        };
    }
    setup.named.extend(expression.required_names().into_iter().map(|name| setting.with(name.to_owned())));
    Ok(Some(Limit::Computed(expression)))
}

impl ThresholdKeys {
    fn compile(self, kind: &Spanned<String>, setup: &mut FunctionSetup) -> Result<Threshold> {
        let field = required(&self.field, kind, "field = \"temp\"")?;
        setup.named.push(field.clone());
        let limit = if self.below.is_some() { &self.below } else { &self.above };
        let limit = required(limit, kind, "above = 30")?;
        let above = compile_limit(&self.above, setup)?;
        let below = compile_limit(&self.below, setup)?;
        let hysteresis = not_negative(&self.hysteresis)?.unwrap_or(0.0);
        if let (Some(Limit::Fixed(above)), Some(Limit::Fixed(below))) = (&above, &below)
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

    fn needs(&self) -> Needs {
        let expressions = [&self.above, &self.below].into_iter().filter_map(|limit| match limit {
            Some(Limit::Computed(expression)) => Some(expression),
            _ => None,
        });
        let required = expressions.clone().flat_map(Expression::required_names).map(|name| ("a limit", name.into()));
        Needs {
            variables: expressions.flat_map(Expression::names).map(Into::into).collect(),
            required: required.chain([("`field`", self.field.clone())]).collect(),
            numbers: vec![self.field.clone()],
            raises_alarms: true,
            looks_back: self.hold,
            ..Needs::default()
        }
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>> {
        Ok(Rc::new(self))
    }

    #[cfg(test)]
    fn reference() -> Section {
        section("`threshold`", &[Self::TYPE], [group::<ThresholdKeys>()])
    }
}
