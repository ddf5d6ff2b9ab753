//! The keys of a `batch`.

use std::rc::Rc;

use serde::Deserialize;

use super::Batch;
use crate::decode::Texts;
use crate::function::spec::{BuiltIn, FunctionSetup, Needs};
use crate::function::{Function, Outcome};
use crate::model::limits;
use crate::model::time::Span;
use crate::settings::{ByteSize, Result, Setting, Spanned, Table, Text, at_least, error_at, plain, required, value};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

const MAX_BATCH_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct BatchKeys {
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
    fn compile(self, kind: &Spanned<String>, setup: &mut FunctionSetup) -> Result<Batch> {
        if self.count.is_none() && self.size.is_none() {
            required(&self.age, kind, "age = \"1m\", count = 100 or size = \"64KiB\"")?;
        }
        if let Some(count) = &self.count
            && count.get_ref().get() > limits::STATE_ENTRIES
        {
            return error_at(count, format!("this can be {} at most", limits::STATE_ENTRIES));
        }
        if let Some(size) = &self.size
            && size.get_ref().0.0 > MAX_BATCH_BYTES
        {
            return error_at(size, "this can be \"1MiB\" at most");
        }
        Ok(Batch {
            count: plain(&self.count).map_or(limits::STATE_ENTRIES, Into::into),
            bytes: value(&self.size).map_or(MAX_BATCH_BYTES, |size| size.0) as usize,
            age: at_least(&self.age, Span::MILLI)?,
            fields: setup.fields(&self.fields)?,
        })
    }
}

impl BuiltIn for Batch {
    const TYPE: &'static str = "batch";

    fn compile(table: &mut Table, setup: &mut FunctionSetup) -> Result<Self> {
        table.take_last::<BatchKeys>()?.compile(&table.kind, setup)
    }

    fn needs(&self) -> Needs {
        Needs {
            texts: self.fields.clone().map_or(Texts::All, Texts::Of),
            required: Needs::required_fields(&self.fields),
            one_clock: false,
            ..Needs::default()
        }
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>> {
        Ok(Rc::new(self))
    }

    #[cfg(test)]
    fn reference() -> Section {
        section("A `batch` function", &[Self::TYPE], [group::<BatchKeys>()])
    }
}
