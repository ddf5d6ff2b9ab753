//! A function as the configuration gives it, and the list of built-in types.

use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Function, Outcome, Registry, batch, deadband, script, snapshot, threshold};
use crate::decode::Texts;
use crate::model::time::Span;
#[cfg(test)]
use crate::settings::reference::Section;
use crate::settings::{self, LoadContext, Setting, Spanned, Table, distinct, error_at};

/// Every built-in type of function, apart from `silence`, which the engine runs itself.
pub(crate) const TYPES: &[FunctionType] = &[
    FunctionType::of::<threshold::Threshold>(),
    FunctionType::of::<deadband::Deadband>(),
    FunctionType::of::<batch::Batch>(),
    FunctionType::of::<snapshot::Snapshot>(),
    FunctionType::of::<script::ScriptSource>(),
];

/// The settings of a built-in function. They are stored with the plan, as JSON.
pub(super) trait BuiltIn: Serialize + DeserializeOwned {
    /// The value of `type`.
    const TYPE: &'static str;

    /// Takes the rest of the keys out of a `[[function]]` table.
    fn compile(table: &mut Table, setup: &mut FunctionSetup) -> settings::Result<Self>;

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>>;

    #[cfg(test)]
    fn reference() -> Section;
}

/// The context in which a function's settings are compiled.
pub(crate) struct FunctionSetup<'a> {
    pub context: &'a LoadContext,
    /// The fields that the function names, to be checked against the fields of its sources.
    pub named: &'a mut Vec<Spanned<String>>,
}

impl FunctionSetup<'_> {
    /// Reads a list of fields.
    pub(super) fn fields(&mut self, list: &Setting<Vec<Spanned<String>>>) -> settings::Result<Option<Vec<String>>> {
        self.named.extend(list.iter().flat_map(Spanned::get_ref).cloned());
        distinct(list)
    }
}

/// What a function needs of the engine and of its sources.
#[derive(Clone, Debug, PartialEq)]
pub struct Needs {
    /// The function sets timers in event time, so its keys must have a watermark.
    pub watermark: bool,
    /// The function is user code: it takes messages, is subject to the limits, and expires only if configured to.
    pub is_user_code: bool,
    /// The members of a group must share one clock.
    pub one_clock: bool,
    /// The fields that the function takes even if they are text.
    pub texts: Texts,
    /// The names whose exact text the function needs from each reading.
    pub variables: Vec<String>,
    /// The names that some reading ought to have, each with the setting that names it.
    pub required: Vec<(&'static str, String)>,
    /// The fields that are of use to the function only as numbers.
    pub numbers: Vec<String>,
    /// The function's state is an alarm, which must end when the readings that could clear it no longer come.
    pub raises_alarms: bool,
    /// How long before an alarm the readings may lie that have raised it.
    pub looks_back: Span,
}

impl Default for Needs {
    fn default() -> Needs {
        Needs {
            watermark: false,
            is_user_code: false,
            one_clock: true,
            texts: Texts::Of(Vec::new()),
            variables: Vec::new(),
            required: Vec::new(),
            numbers: Vec::new(),
            raises_alarms: false,
            looks_back: Span::ZERO,
        }
    }
}

impl Needs {
    pub(super) fn of_user_code() -> Needs {
        Needs { is_user_code: true, texts: Texts::All, ..Needs::default() }
    }

    /// The needs of a function in a stored plan. They are the default if this program can't read its settings.
    pub(crate) fn of_stored(kind: &str, is_registered: bool, settings: &Value) -> Needs {
        if is_registered {
            return Needs::of_user_code();
        }
        TYPES
            .iter()
            .find(|built_in| built_in.name == kind)
            .and_then(|built_in| (built_in.needs)(settings))
            .unwrap_or_default()
    }

    /// The entries of [`required`](Self::required) for the setting `fields`.
    pub(super) fn required_fields(fields: &Option<Vec<String>>) -> Vec<(&'static str, String)> {
        fields.iter().flatten().map(|name| ("`fields`", name.clone())).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSpec {
    /// The function's `type`.
    pub kind: String,
    /// Whether the type comes from a program's own [`Registry`].
    pub is_registered: bool,
    /// A built-in function's settings, or the `params` of a registered one.
    pub settings: Value,
    pub needs: Needs,
}

impl FunctionSpec {
    /// Reads the table of a function whose type is built in or registered. Returns `None` for any other type.
    pub(crate) fn compile(
        table: &mut Table,
        setup: &mut FunctionSetup,
        registry: &Registry,
    ) -> settings::Result<Option<FunctionSpec>> {
        let kind = table.kind.clone();
        if let Some(built_in) = TYPES.iter().find(|built_in| built_in.name == kind.get_ref()) {
            return (built_in.compile)(table, setup).map(Some);
        }
        if !registry.names().any(|name| name == kind.get_ref()) {
            return Ok(None);
        }
        let settings = table.take_last::<ParamsKey>()?.into_value();
        let spec =
            FunctionSpec { kind: kind.get_ref().clone(), is_registered: true, settings, needs: Needs::of_user_code() };
        spec.make(registry).or_else(|failure| error_at(&kind, failure.0))?;
        Ok(Some(spec))
    }

    /// Builds the function. This can fail for a stored spec, whose type this program may not have.
    pub(crate) fn make(&self, registry: &Registry) -> Outcome<Rc<dyn Function>> {
        if self.is_registered {
            return registry.make(&self.kind, &self.settings);
        }
        let built_in =
            TYPES.iter().find(|built_in| built_in.name == self.kind).ok_or("this program has no such function type")?;
        (built_in.make)(&self.settings)
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct ParamsKey {
    /// A table that the script sees as `params`.
    params: Option<Map<String, Value>>,
}

impl ParamsKey {
    pub(super) fn into_value(self) -> Value {
        self.params.unwrap_or_default().into()
    }
}

/// A [`BuiltIn`] without its Rust type.
pub(crate) struct FunctionType {
    pub name: &'static str,
    compile: fn(&mut Table, &mut FunctionSetup) -> settings::Result<FunctionSpec>,
    make: fn(&Value) -> Outcome<Rc<dyn Function>>,
    needs: fn(&Value) -> Option<Needs>,
    #[cfg(test)]
    pub reference: fn() -> Section,
}

impl FunctionType {
    const fn of<F: BuiltIn>() -> FunctionType {
        FunctionType {
            name: F::TYPE,
            compile: |table, setup| {
                let function = F::compile(table, setup)?;
                let settings =
                    serde_json::to_value(&function).or_else(|error| error_at(&table.kind, error.to_string()))?;
                Ok(FunctionSpec { kind: F::TYPE.into(), is_registered: false, settings, needs: function.needs() })
            },
            make: |settings| F::deserialize(settings)?.into_function(),
            needs: |settings| F::deserialize(settings).ok().map(|function| function.needs()),
            #[cfg(test)]
            reference: F::reference,
        }
    }
}
