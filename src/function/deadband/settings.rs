//! The keys of a `deadband`.

use std::rc::Rc;

use serde::Deserialize;

use super::Deadband;
use super::schema::Band;
use crate::decode::Texts;
use crate::function::spec::{BuiltIn, FunctionSetup, Needs};
use crate::function::{Function, Outcome};
use crate::model::time::Span;
use crate::settings::{Finite, Result, Setting, Spanned, Table, Text, at_least, error_at, not_negative};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct DeadbandKeys {
    /// The fields to forward. One that is named here may hold text. Default: every number and boolean.
    fields: Setting<Vec<Spanned<String>>>,
    /// How far a value must move. Default: any change.
    amount: Setting<Finite>,
    /// The same, in percent of the value that was last forwarded.
    percent: Setting<Finite>,
    /// Also forward a value that is this much newer than the last one forwarded.
    every: Setting<Text<Span>>,
}

impl DeadbandKeys {
    fn compile(self, setup: &mut FunctionSetup) -> Result<Deadband> {
        if let (Some(_), Some(percent)) = (&self.amount, &self.percent) {
            return error_at(percent, "give `amount` or `percent`, and not both");
        }
        let amount = not_negative(&self.amount)?.map(Band::Amount);
        let percent = not_negative(&self.percent)?.map(Band::Percent);
        Ok(Deadband {
            fields: setup.fields(&self.fields)?,
            band: amount.or(percent).unwrap_or_default(),
            every: at_least(&self.every, Span::MILLI)?,
        })
    }
}

impl BuiltIn for Deadband {
    const TYPE: &'static str = "deadband";

    fn compile(table: &mut Table, setup: &mut FunctionSetup) -> Result<Self> {
        table.take_last::<DeadbandKeys>()?.compile(setup)
    }

    fn needs(&self) -> Needs {
        Needs {
            texts: Texts::Of(self.fields.clone().unwrap_or_default()),
            required: Needs::required_fields(&self.fields),
            ..Needs::default()
        }
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>> {
        Ok(Rc::new(self))
    }

    #[cfg(test)]
    fn reference() -> Section {
        section("`deadband`", &[Self::TYPE], [group::<DeadbandKeys>()])
    }
}
