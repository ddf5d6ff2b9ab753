//! Reads a TOML configuration, checks it, and compiles it to a [`Plan`].

mod broker;
mod conflicts;
mod environment;
mod error;
mod function;
mod names;
mod rule;
mod sink;
mod source;
mod table;
mod values;
mod window;

use std::path::{Path, PathBuf};

pub use error::ConfigError;
use error::{Checked, Fault, fault};
use rule::Draft;
use serde::Deserialize;
use sink::SinkTable;
use source::SourceTable;
use table::Table;
use toml::de::{DeTable, Deserializer};
use values::{ByteSize, Name, Setting, Spanned, Text, at_least, plain, value};

use crate::function::Registry;
use crate::plan::{GatewayPlan, Plan, SinkPlan, Style, Target, WhenFull};
use crate::time::Span;

pub fn load(path: &Path) -> Result<Plan, ConfigError> {
    load_with(path, Registry::default())
}

/// With a program's own function types.
pub fn load_with(path: &Path, registry: Registry) -> Result<Plan, ConfigError> {
    let (file, folder) = (path.display().to_string(), path.parent().unwrap_or(path));
    let text = read_text(path).map_err(|message| ConfigError(format!("error: {message}")))?;
    let mut plan = compile(&text, Surroundings { folder, registry }).map_err(|fault| fault.show(&file, &text))?;
    // Whatever folder the daemon is started in, it must find the same state.
    plan.gateway.state_dir = plan.gateway.state_dir.map(|dir| folder.join(dir));
    Ok(plan)
}

/// Relative paths start at the working directory.
pub fn parse(text: &str) -> Result<Plan, ConfigError> {
    parse_with(text, Registry::default())
}

pub fn parse_with(text: &str, registry: Registry) -> Result<Plan, ConfigError> {
    compile(text, Surroundings { folder: Path::new(""), registry }).map_err(|fault| fault.show("configuration", text))
}

fn read_text(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => format!("{} is not UTF-8 text; save it as UTF-8", path.display()),
        _ => format!("can't read {}: {error}", path.display()),
    })
}

/// What a configuration can refer to outside itself.
struct Surroundings<'a> {
    folder: &'a Path,
    registry: Registry,
}

impl Surroundings<'_> {
    fn read_text(&self, file: &Spanned<PathBuf>) -> Checked<String> {
        read_text(&self.folder.join(file.get_ref())).or_else(|message| fault(file, message))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    gateway: GatewayTable,
    #[serde(default)]
    source: Vec<SourceTable>,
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

fn compile(text: &str, surroundings: Surroundings) -> Checked<Plan> {
    let mut root = DeTable::parse(text)?;
    for (key, table) in root.get_ref() {
        let name = key.get_ref().as_ref();
        if ["source", "sink"].contains(&name) && table.get_ref().is_table() {
            return Err(Fault::at(
                key.span(),
                format!("there can be several of these, so write [[{name}]], with double brackets"),
            ));
        }
    }
    environment::expand_table(root.get_mut())?;
    let (windows, functions) = (Table::all(root.get_mut(), "window")?, Table::all(root.get_mut(), "function")?);
    let file = File::deserialize(Deserializer::from(root))?;
    if file.source.is_empty() {
        let example = "[[source]]\nname = \"devices\"\ntype = \"mqtt_listener\"";
        return Err(Fault { message: format!("there is no source; the smallest one is\n{example}"), span: None });
    }
    let text = |name: &Spanned<Text<Name>>| name.clone().map(|name| name.0.0);
    unique("source", file.source.iter().map(|source| text(&source.name)))?;
    unique("rule", windows.iter().chain(&functions).map(|rule| rule.name.clone()))?;
    unique("sink", file.sink.iter().map(|sink| text(&sink.name)))?;

    let names: Vec<&str> = file.source.iter().map(SourceTable::name).collect();
    let functions = functions.into_iter().map(|table| Draft::function(table, &surroundings));
    let drafts =
        rule::connect(windows.into_iter().map(Draft::window).chain(functions).collect::<Checked<_>>()?, &names)?;
    let rules: Vec<_> = drafts.iter().map(|draft| draft.spec.clone()).collect();
    let mut plan = Plan {
        gateway: file.gateway.compile()?,
        sources: file.source.iter().map(|source| source.compile(&rules)).collect::<Checked<_>>()?,
        sinks: file.sink.iter().map(SinkTable::compile).collect::<Checked<_>>()?,
        rules,
        registry: surroundings.registry,
    };
    drafts.iter().try_for_each(|draft| draft.check_names(&plan.sources))?;
    conflicts::no_rivals(&file, &plan)?;
    conflicts::no_echo(&file, &mut plan)?;
    if plan.sinks.is_empty() {
        let target = Target::Stdout { style: Style::Json };
        plan.sinks.push(SinkPlan { name: "stdout".into(), target, when_full: WhenFull::Pause });
    }
    Ok(plan)
}

fn unique(what: &str, names: impl Iterator<Item = Spanned<String>>) -> Checked<()> {
    let mut seen = Vec::new();
    for name in names {
        if seen.contains(name.get_ref()) {
            return fault(&name, format!("another {what} has this name; give each its own"));
        }
        seen.push(name.get_ref().clone());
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
