//! The keys of a `script`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;

use super::{Script, ScriptSource};
use crate::function::spec::{BuiltIn, FunctionSetup, Needs, ParamsKey};
use crate::function::{Function, Outcome};
use crate::settings::{LoadContext, Result, Setting, Spanned, Table, error_at, required};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ScriptKeys {
    /// The Rhai file. A relative path starts at the configuration's folder, or else at its `conf.d`. Required.
    file: Setting<PathBuf>,
}

pub(super) fn read_source(file: &Spanned<PathBuf>, params: Value, context: &LoadContext) -> Result<ScriptSource> {
    // A recipe's script is often copied into `conf.d` along with the recipe.
    let beside_recipe = file.with(Path::new("conf.d").join(file.get_ref()));
    let is_beside_recipe = !context.locate(file.get_ref()).exists() && context.locate(beside_recipe.get_ref()).exists();
    let text = context.read_text(if is_beside_recipe { &beside_recipe } else { file })?;
    Ok(ScriptSource { file: file.get_ref().display().to_string(), text, params })
}

impl ScriptKeys {
    fn compile(self, kind: &Spanned<String>, params: Value, context: &LoadContext) -> Result<ScriptSource> {
        let file = required(&self.file, kind, "file = \"count.rhai\"")?;
        let source = read_source(file, params, context)?;
        Script::compile(&source).or_else(|failure| error_at(file, failure.0))?;
        Ok(source)
    }
}

impl BuiltIn for ScriptSource {
    const TYPE: &'static str = "script";

    fn compile(table: &mut Table, setup: &mut FunctionSetup) -> Result<Self> {
        let params = table.take::<ParamsKey>()?.into_value();
        table.take_last::<ScriptKeys>()?.compile(&table.kind, params, setup.context)
    }

    fn needs(&self) -> Needs {
        Needs::of_user_code()
    }

    fn into_function(self) -> Outcome<Rc<dyn Function>> {
        Ok(Rc::new(Script::compile(&self)?))
    }

    #[cfg(test)]
    fn reference() -> Section {
        section("`script`", &[Self::TYPE], [group::<ScriptKeys>(), group::<ParamsKey>()])
    }
}
