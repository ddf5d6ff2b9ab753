//! `[[function]]`: the keys that all types share, and those of `silence`.

use serde::Deserialize;

use crate::function::spec::{self, FunctionSetup};
use crate::function::{FunctionSpec, Registry};
use crate::model::limits;
use crate::model::time::Span;
use crate::plan::{RuleKind, SilenceSpec};
use crate::settings::{Result, Setting, Spanned, Table, Text, at_least, distinct, error_at, required};

pub(super) const SILENCE: &str = "silence";

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct FunctionKeys {
    /// How long an instance lasts without input. Default: the source's `forget_after`; for a script, for ever.
    expire_after: Setting<Text<Span>>,
}

pub(super) fn compile(
    table: &mut Table,
    setup: &mut FunctionSetup,
    registry: &Registry,
) -> Result<(RuleKind, Option<Span>)> {
    let FunctionKeys { expire_after } = table.take()?;
    if table.kind.get_ref() == SILENCE {
        let silence = table.take_last::<SilenceKeys>()?.compile(&table.kind)?;
        let expire_after = at_least(&expire_after, silence.after + Span::SECOND)?;
        return Ok((RuleKind::Silence(silence), expire_after));
    }
    let Some(function) = FunctionSpec::compile(table, setup, registry)? else {
        let built_in = spec::TYPES.iter().map(|built_in| built_in.name);
        return table.unknown_type([SILENCE].into_iter().chain(built_in).chain(registry.names()));
    };
    Ok((RuleKind::Function(function), at_least(&expire_after, Span::MILLI)?))
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SilenceKeys {
    /// How long a device may be quiet before it is `offline`. Required.
    after: Setting<Text<Span>>,
    /// The ids of devices that go offline even if they were never heard.
    expected: Setting<Vec<Spanned<String>>>,
}

impl SilenceKeys {
    fn compile(self, type_key: &Spanned<String>) -> Result<SilenceSpec> {
        required(&self.after, type_key, "after = \"5m\"")?;
        let mut ids = self.expected.iter().flat_map(Spanned::get_ref);
        if let Some(id) = ids.find(|id| !(1..=limits::NAME_BYTES).contains(&id.get_ref().len())) {
            return error_at(id, format!("a device's id has 1 to {} bytes", limits::NAME_BYTES));
        }
        Ok(SilenceSpec {
            after: at_least(&self.after, Span::MILLI)?.unwrap_or_default(),
            expected: distinct(&self.expected)?.unwrap_or_default(),
        })
    }
}
