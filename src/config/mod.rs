//! Reads a TOML configuration, checks it, and compiles it to a [`Plan`].

mod broker;
mod conflicts;
mod environment;
mod error;
mod names;
mod rule;
mod sink;
mod source;
mod values;

use std::path::{Path, PathBuf};

pub use error::ConfigError;
use error::{Checked, Fault, fault};
use rule::{FunctionTable, WindowTable};
use serde::Deserialize;
use sink::SinkTable;
use source::SourceTable;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};
use values::{ByteSize, Name, Setting, Text, at_least, plain, value};

use crate::plan::{GatewayPlan, Plan, SinkPlan, Style, Target, WhenFull};
use crate::time::Span;

pub fn load(path: &Path) -> Result<Plan, ConfigError> {
    let file = path.display().to_string();
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => ConfigError(format!("error: {file} is not UTF-8 text; save it as UTF-8")),
        _ => ConfigError(format!("error: can't read the configuration {file}: {error}")),
    })?;
    let mut plan = compile(&text).map_err(|fault| fault.show(&file, &text))?;
    // Whatever folder the daemon is started in, it must find the same state.
    plan.gateway.state_dir = plan.gateway.state_dir.map(|dir| path.parent().unwrap_or(path).join(dir));
    Ok(plan)
}

pub fn parse(text: &str) -> Result<Plan, ConfigError> {
    compile(text).map_err(|fault| fault.show("configuration", text))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    gateway: GatewayTable,
    #[serde(default)]
    source: Vec<SourceTable>,
    #[serde(default)]
    window: Vec<WindowTable>,
    #[serde(default)]
    function: Vec<FunctionTable>,
    #[serde(default)]
    sink: Vec<SinkTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "one [gateway] table, with single brackets")]
struct GatewayTable {
    id: Setting<String>,
    state_dir: Setting<PathBuf>,
    commit_interval: Setting<Text<Span>>,
    outbox_limit: Setting<Text<ByteSize>>,
}

fn compile(text: &str) -> Checked<Plan> {
    let mut root = DeTable::parse(text)?;
    for (key, table) in root.get_ref() {
        let name = key.get_ref().as_ref();
        if ["source", "window", "function", "sink"].contains(&name) && table.get_ref().is_table() {
            return fault(key, format!("there can be several of these, so write [[{name}]], with double brackets"));
        }
    }
    environment::expand_table(root.get_mut())?;
    let file = File::deserialize(Deserializer::from(root))?;
    if file.source.is_empty() {
        let example = "[[source]]\nname = \"devices\"\ntype = \"mqtt_listener\"";
        return Err(Fault { message: format!("there is no source; the smallest one is\n{example}"), span: None });
    }
    unique("source", file.source.iter().map(|source| &source.name))?;
    unique("rule", file.window.iter().map(|rule| &rule.name).chain(file.function.iter().map(|rule| &rule.name)))?;
    unique("sink", file.sink.iter().map(|sink| &sink.name))?;

    let names: Vec<&str> = file.source.iter().map(SourceTable::name).collect();
    let windows = file.window.iter().map(|rule| rule.compile(&names));
    let rules = windows.chain(file.function.iter().map(|rule| rule.compile(&names))).collect::<Checked<Vec<_>>>()?;
    let mut plan = Plan {
        gateway: file.gateway.compile()?,
        sources: file.source.iter().map(|source| source.compile(&rules)).collect::<Checked<_>>()?,
        sinks: file.sink.iter().map(SinkTable::compile).collect::<Checked<_>>()?,
        rules,
    };
    file.window.iter().zip(&plan.rules).try_for_each(|(table, rule)| table.check_names(rule, &plan.sources))?;
    conflicts::no_rivals(&file, &plan)?;
    conflicts::no_echo(&file, &mut plan)?;
    if plan.sinks.is_empty() {
        let target = Target::Stdout { style: Style::Json };
        plan.sinks.push(SinkPlan { name: "stdout".into(), target, when_full: WhenFull::Pause });
    }
    Ok(plan)
}

fn unique<'a>(what: &str, names: impl Iterator<Item = &'a Spanned<Text<Name>>>) -> Checked<()> {
    let mut seen = Vec::new();
    for name in names {
        if seen.contains(&&name.get_ref().0) {
            return fault(name, format!("another {what} has this name; give each its own"));
        }
        seen.push(&name.get_ref().0);
    }
    Ok(())
}

impl GatewayTable {
    fn compile(&self) -> Checked<GatewayPlan> {
        if let Some(id) = self.id.as_ref().filter(|id| !(1..=128).contains(&id.get_ref().len())) {
            return fault(id, "a gateway's id has 1 to 128 bytes; leave the key out for the host name");
        }
        if let Some(limit) = self.outbox_limit.as_ref().filter(|limit| limit.get_ref().0.0 < 16 << 10) {
            return fault(limit, "this must be at least \"16KiB\"");
        }
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let folder = |name| std::env::var(name).ok().filter(|path| path.starts_with('/'));
        let usual_state_dir = || {
            // systemd lists several state directories with colons between them.
            let from_systemd = folder("STATE_DIRECTORY").and_then(|dirs| dirs.split(':').next().map(PathBuf::from));
            from_systemd
                .or_else(|| folder("XDG_STATE_HOME").map(|dir| Path::new(&dir).join("tidegate")))
                .or_else(|| folder("HOME").map(|dir| Path::new(&dir).join(".local/state/tidegate")))
        };
        Ok(GatewayPlan {
            id: plain(&self.id).unwrap_or_else(host_name),
            state_dir: match plain(&self.state_dir) {
                Some(ref dir) if let Ok(below) = dir.strip_prefix("~") => {
                    folder("HOME").map(|home| Path::new(&home).join(below))
                }
                given => given.or_else(usual_state_dir),
            },
            commit_interval: at_least(&self.commit_interval, Span::MILLI)?.unwrap_or(Span::seconds(5)),
            outbox_limit: value(&self.outbox_limit).map_or(1 << 30, |size| size.0),
        })
    }
}
