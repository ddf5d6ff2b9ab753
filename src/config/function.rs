//! `[[function]]`: the keys of each type, and what they must mean together.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::function::{Band, Batch, Deadband, Script, ScriptSource, Snapshot, Threshold};
use crate::model::expression::Expression;
use crate::model::limits;
use crate::model::time::Span;
use crate::plan::{RuleKind, SilenceSpec};
use crate::settings::{
    ByteSize, Finite, LoadContext, Result, Setting, Spanned, Table, Text, at_least, distinct, error_at, plain,
    required, value,
};

const TYPES: [&str; 6] = ["silence", "threshold", "deadband", "batch", "snapshot", "script"];
const LARGEST_BATCH: u64 = 1 << 20;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct FunctionKeys {
    /// How long an instance lasts without input. Default: the source's `forget_after`; for a script, for ever.
    expire_after: Setting<Text<Span>>,
}

/// The fields that the function names are added to `named`.
pub(super) fn compile(
    table: &mut Table,
    context: &LoadContext,
    named: &mut Vec<Spanned<String>>,
) -> Result<(RuleKind, Option<Span>)> {
    let (FunctionKeys { expire_after }, beside) = (table.take()?, &table.kind.clone());
    let kind = match beside.get_ref().as_str() {
        "silence" => RuleKind::Silence(table.take_last::<SilenceKeys>()?.compile(beside)?),
        "threshold" => RuleKind::Threshold(table.take_last::<ThresholdKeys>()?.compile(beside, named)?),
        "deadband" => RuleKind::Deadband(table.take_last::<DeadbandKeys>()?.compile(named)?),
        "batch" => RuleKind::Batch(table.take_last::<BatchKeys>()?.compile(beside, named)?),
        "snapshot" => RuleKind::Snapshot(table.take_last::<SnapshotKeys>()?.compile(beside, named)?),
        "script" => {
            let params = table.take::<ParamsKey>()?.into_value();
            RuleKind::Script(table.take_last::<ScriptKeys>()?.compile(beside, params, context)?)
        }
        name if context.registry.names().any(|own| own == name) => {
            let params = table.take_last::<ParamsKey>()?.into_value();
            context.registry.make(name, &params).or_else(|failure| error_at(beside, failure.0))?;
            RuleKind::Registered { name: name.into(), params }
        }
        _ => return table.unknown_type(TYPES.into_iter().chain(context.registry.names())),
    };
    let least = if let RuleKind::Silence(silence) = &kind { silence.after + Span::SECOND } else { Span::MILLI };
    Ok((kind, at_least(&expire_after, least)?))
}

fn fields(list: &Setting<Vec<Spanned<String>>>, named: &mut Vec<Spanned<String>>) -> Result<Option<Vec<String>>> {
    named.extend(list.iter().flat_map(Spanned::get_ref).cloned());
    distinct(list)
}

fn not_negative(setting: &Setting<Finite>) -> Result<Option<f64>> {
    match setting {
        Some(number) if number.get_ref().0 < 0.0 => error_at(number, "this is a distance, so it can't be negative"),
        _ => Ok(plain(setting).map(|number| number.0)),
    }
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
    fn compile(self, beside: &Spanned<String>) -> Result<SilenceSpec> {
        required(&self.after, beside, "after = \"5m\"")?;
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

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct ThresholdKeys {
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
    fn compile(self, beside: &Spanned<String>, named: &mut Vec<Spanned<String>>) -> Result<Threshold> {
        let field = required(&self.field, beside, "field = \"temp\"")?;
        named.push(field.clone());
        let limit = required(if self.below.is_some() { &self.below } else { &self.above }, beside, "above = 30")?;
        let [above, below] = [&self.above, &self.below].map(|limit| plain(limit).map(|number| number.0));
        let hysteresis = not_negative(&self.hysteresis)?.unwrap_or(0.0);
        if above.zip(below).is_some_and(|(above, below)| above - below < hysteresis) {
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

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct DeadbandKeys {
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
    fn compile(self, named: &mut Vec<Spanned<String>>) -> Result<Deadband> {
        if let (Some(_), Some(percent)) = (&self.amount, &self.percent) {
            return error_at(percent, "give `amount` or `percent`, and not both");
        }
        let band = not_negative(&self.amount)?.map(Band::Amount).or(not_negative(&self.percent)?.map(Band::Percent));
        Ok(Deadband {
            fields: fields(&self.fields, named)?,
            band: band.unwrap_or_default(),
            every: at_least(&self.every, Span::MILLI)?,
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct BatchKeys {
    /// The most readings in a record. This, `size` or `age` is needed. Default: `10000`, the most.
    count: Setting<std::num::NonZeroUsize>,
    /// The most that its `readings` take as JSON. Default: `"1MiB"`, the most.
    size: Setting<Text<ByteSize>>,
    /// How long the first reading waits, in gateway time.
    age: Setting<Text<Span>>,
    /// The fields to keep. Default: all, text included.
    fields: Setting<Vec<Spanned<String>>>,
}

impl BatchKeys {
    fn compile(self, beside: &Spanned<String>, named: &mut Vec<Spanned<String>>) -> Result<Batch> {
        if self.count.is_none() && self.size.is_none() {
            required(&self.age, beside, "age = \"1m\", count = 100 or size = \"64KiB\"")?;
        }
        if let Some(count) = self.count.as_ref().filter(|count| count.get_ref().get() > limits::STATE_ENTRIES) {
            return error_at(count, format!("this can be {} at most", limits::STATE_ENTRIES));
        }
        if let Some(size) = self.size.as_ref().filter(|size| size.get_ref().0.0 > LARGEST_BATCH) {
            return error_at(size, "this can be \"1MiB\" at most");
        }
        Ok(Batch {
            count: plain(&self.count).map_or(limits::STATE_ENTRIES, Into::into),
            bytes: value(&self.size).map_or(LARGEST_BATCH, |size| size.0) as usize,
            age: at_least(&self.age, Span::MILLI)?,
            fields: fields(&self.fields, named)?,
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SnapshotKeys {
    /// The condition, as an expression. Required.
    when: Setting<Expression>,
    /// How far the snapshot reaches back. Required.
    before: Setting<Text<Span>>,
    /// How far it reaches on. Required.
    after: Setting<Text<Span>>,
    /// The fields to keep. Default: all, text included.
    fields: Setting<Vec<Spanned<String>>>,
}

impl SnapshotKeys {
    fn compile(self, beside: &Spanned<String>, named: &mut Vec<Spanned<String>>) -> Result<Snapshot> {
        let when = required(&self.when, beside, "when = \"current > 40\"")?;
        named.extend(when.names());
        Ok(Snapshot {
            when: when.get_ref().clone(),
            before: required(&self.before, beside, "before = \"30s\"")?.get_ref().0,
            after: required(&self.after, beside, "after = \"10s\"")?.get_ref().0,
            fields: fields(&self.fields, named)?,
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct ParamsKey {
    /// A table that the script sees as `params`.
    params: Option<Map<String, Value>>,
}

impl ParamsKey {
    fn into_value(self) -> Value {
        self.params.unwrap_or_default().into()
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct ScriptKeys {
    /// The Rhai file. A relative path starts at the configuration's folder. Required.
    file: Setting<PathBuf>,
}

impl ScriptKeys {
    fn compile(self, beside: &Spanned<String>, params: Value, context: &LoadContext) -> Result<ScriptSource> {
        let file = required(&self.file, beside, "file = \"count.rhai\"")?;
        let source =
            ScriptSource { file: file.get_ref().display().to_string(), text: context.read_text(file)?, params };
        Script::compile(&source).or_else(|failure| error_at(file, failure.0))?;
        Ok(source)
    }
}
