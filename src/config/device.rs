//! `[[device]]`: what the configuration knows of one device.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::source::clock::ClockTable;
use crate::decode::{Calibration, ClockSpec, KnownDevice, KnownDevices};
use crate::model::limits;
use crate::plan::{RuleKind, RuleSpec};
use crate::settings::{Finite, Result, Setting, Spanned, error_at};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[device]] table")]
pub(super) struct DeviceTable {
    /// The id that its source gives it, in quotes. Required.
    id: Spanned<String>,
    /// That source. Default: the only one.
    source: Setting<String>,
    /// What it is called in records and rules, in place of its id.
    name: Setting<String>,
    /// A table of text that goes out with its records, and that rules can name.
    labels: Option<BTreeMap<String, String>>,
    /// A table of fields, each with a `scale` and an `offset`: `{ temp = { offset = -0.4 } }`.
    calibration: Option<BTreeMap<String, CalibrationTable>>,
    /// Its own [`clock`](#clock) settings.
    #[serde(default)]
    clock: ClockTable,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { scale = 1.02, offset = -0.4 }")]
struct CalibrationTable {
    scale: Option<Finite>,
    offset: Option<Finite>,
}

impl CalibrationTable {
    fn compile(&self) -> Calibration {
        Calibration {
            scale: self.scale.map_or(1.0, |scale| scale.0),
            offset: self.offset.map_or(0.0, |offset| offset.0),
        }
    }
}

impl DeviceTable {
    /// Finds the device's source among the names of all `sources`.
    pub fn source<'a>(&self, sources: &[&'a str]) -> Result<&'a str> {
        let choice = || format!("there are `{}`", sources.join("`, `"));
        match (&self.source, sources) {
            (None, [only]) => Ok(only),
            (None, _) => error_at(&self.id, format!("say which `source` the device is on; {}", choice())),
            (Some(name), _) => match sources.iter().find(|source| *source == name.get_ref()) {
                Some(source) => Ok(source),
                None => error_at(name, format!("no source has this name; {}", choice())),
            },
        }
    }
}

/// Compiles the `[[device]]` tables of one source. `defaults` is the source's compiled clock.
pub(super) fn compile(
    tables: &[&DeviceTable],
    source_clock: &ClockTable,
    defaults: ClockSpec,
    rules: &[&RuleSpec],
) -> Result<KnownDevices> {
    let mut known = KnownDevices::default();
    for table in tables {
        let id = &table.id;
        let name = table.name.as_ref().unwrap_or(id);
        if let Some(text) =
            [id, name].into_iter().find(|text| !(1..=limits::NAME_BYTES).contains(&text.get_ref().len()))
        {
            return error_at(text, format!("this must have 1 to {} bytes", limits::NAME_BYTES));
        }
        let duplicate = "another device of the source has this too";
        if known.with_id(id.get_ref()).is_some() {
            return error_at(id, duplicate);
        }
        if known.named(name.get_ref()).is_some() {
            return error_at(name, duplicate);
        }
        let expects_id = |rule: &&&RuleSpec| match &rule.kind {
            RuleKind::Silence(silence) => silence.expected.contains(id.get_ref()),
            _ => false,
        };
        let is_renamed = id.get_ref() != name.get_ref();
        if is_renamed && let Some(rule) = rules.iter().find(expects_id) {
            return error_at(
                name,
                format!(
                    "rules know the device by this name, so list it under that in the `expected` of `{}`",
                    rule.name
                ),
            );
        }
        let calibration = |(field, table): (&String, &CalibrationTable)| (field.clone(), table.compile());
        known.insert(KnownDevice {
            id: id.get_ref().clone(),
            name: name.get_ref().clone(),
            labels: table.labels.iter().flatten().map(|(name, text)| (name.as_str().into(), text.clone())).collect(),
            calibration: table.calibration.iter().flatten().map(calibration).collect(),
            clock: table.clock.for_device(source_clock, defaults, id, rules)?,
        });
    }
    Ok(known)
}
