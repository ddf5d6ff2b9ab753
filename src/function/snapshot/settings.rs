//! The keys of a `snapshot`.

use std::rc::Rc;

use serde::Deserialize;

use super::Snapshot;
use crate::decode::Texts;
use crate::function::spec::{BuiltIn, FunctionSetup, Needs};
use crate::function::{Function, Outcome};
use crate::model::expression::Expression;
use crate::model::time::Span;
use crate::settings::{Result, Setting, Spanned, Table, Text, required};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct SnapshotKeys {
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
    fn compile(self, kind: &Spanned<String>, setup: &mut FunctionSetup) -> Result<Snapshot> {
        let when = required(&self.when, kind, "when = \"current > 40\"")?;
        setup.named.extend(when.names());
        Ok(Snapshot {
            when: when.get_ref().clone(),
            before: required(&self.before, kind, "before = \"30s\"")?.get_ref().0,
            after: required(&self.after, kind, "after = \"10s\"")?.get_ref().0,
            fields: setup.fields(&self.fields)?,
        })
    }
}

impl BuiltIn for Snapshot {
    const TYPE: &'static str = "snapshot";

    fn compile(table: &mut Table, setup: &mut FunctionSetup) -> Result<Self> {
        table.take_last::<SnapshotKeys>()?.compile(&table.kind, setup)
    }

    fn needs(&self) -> Needs {
        Needs {
            watermark: true,
            texts: self.fields.clone().map_or(Texts::All, Texts::Of),
            variables: self.when.names().into_iter().map(Into::into).collect(),
            required: self
                .when
                .required_names()
                .into_iter()
                .map(|name| ("`when`", name.into()))
                .chain(Needs::required_fields(&self.fields))
                .collect(),
            ..Needs::default()
        }
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>> {
        Ok(Rc::new(self))
    }

    #[cfg(test)]
    fn reference() -> Section {
        section("`snapshot`", &[Self::TYPE], [group::<SnapshotKeys>()])
    }
}
