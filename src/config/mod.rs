//! Reads a TOML configuration, checks it, and compiles it to a [`Plan`].

mod conflicts;
mod device;
mod files;
mod function;
mod gateway;
mod names;
mod query;
#[cfg(test)]
mod reference;
mod rule;
mod sink;
mod source;
mod status;
mod window;

use std::path::{Path, PathBuf};

use device::DeviceTable;
use files::Files;
use gateway::GatewayTable;
use query::QueryTable;
use rule::RuleDraft;
use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::connector::sink::default_sink;
use crate::function::Registry;
use crate::plan::Plan;
use crate::settings::{Diagnostic, LoadContext, Result, Table, unique};

pub use crate::settings::ConfigError;

/// The keys that only a live connection needs. A replay leaves them out.
const CREDENTIAL_KEYS: [&str; 5] = ["username", "password", "headers", "tls", "user"];

/// Reads a file, and those in `conf.d` beside it.
pub fn load(path: &Path) -> Result<Plan, ConfigError> {
    load_with(path, Registry::default())
}

/// As [`load`], with a program's own function types.
pub fn load_with(path: &Path, registry: Registry) -> Result<Plan, ConfigError> {
    compile_files(&Files::read(path, true)?, &context_of(path, true), registry)
}

/// As [`load`], without passwords, headers and certificates, so that a gateway's configuration can be used elsewhere.
pub fn load_for_replay(path: &Path) -> Result<Plan, ConfigError> {
    load_for_replay_with(path, Registry::default())
}

/// As [`load_for_replay`], with a program's own function types.
pub fn load_for_replay_with(path: &Path, registry: Registry) -> Result<Plan, ConfigError> {
    compile_files(&Files::read(path, true)?, &context_of(path, false), registry)
}

fn context_of(path: &Path, is_live: bool) -> LoadContext {
    LoadContext::new(path.parent().unwrap_or(path), is_live)
}

/// Reads only the state directory from a configuration, so the caller needs none of the daemon's secrets.
pub(crate) fn state_dir(path: &Path) -> Result<Option<PathBuf>, ConfigError> {
    let files = Files::read(path, false)?;
    let context = context_of(path, false);
    let find = |root: DeTable| {
        let Some(mut dir) = root.get("gateway").and_then(|table| table.get_ref().get("state_dir")).cloned() else {
            return Ok(gateway::default_state_dir());
        };
        context.fill_in_value(&mut dir)?;
        Ok(dir.get_ref().as_str().map(|dir| context.locate(dir.as_ref())))
    };
    files.parse().and_then(find).map_err(|diagnostic| files.show(diagnostic))
}

/// Reads a configuration from its text. Relative paths start at the working directory.
pub fn parse(text: &str) -> Result<Plan, ConfigError> {
    parse_with(text, Registry::default())
}

/// As [`parse`], with a program's own function types.
pub fn parse_with(text: &str, registry: Registry) -> Result<Plan, ConfigError> {
    compile_files(&Files::of_text(text), &LoadContext::new(Path::new(""), true), registry)
}

fn compile_files(files: &Files, context: &LoadContext, registry: Registry) -> Result<Plan, ConfigError> {
    let plan = files.parse().and_then(|root| compile(root, files, context, registry));
    plan.map_err(|diagnostic| {
        let message = context.without_secrets(&diagnostic.message);
        files.show(Diagnostic { message, ..diagnostic })
    })
}

/// What is left once the tables with a `type` are taken out. Those tables still have a field each, so that the error
/// about an unknown key lists them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rest {
    #[serde(default)]
    gateway: GatewayTable,
    #[serde(default)]
    history: gateway::HistoryTable,
    status: Option<status::StatusTable>,
    #[serde(default)]
    device: Vec<DeviceTable>,
    #[serde(default)]
    query: Vec<QueryTable>,
    #[serde(default, rename = "source")]
    _source: (),
    #[serde(default, rename = "window")]
    _window: (),
    #[serde(default, rename = "function")]
    _function: (),
    #[serde(default, rename = "sink")]
    _sink: (),
}

/// Puts a word in the place of each variable in a URL's path and query, where a key may stand.
fn without_secret_path(url: &str) -> String {
    let after_scheme = url.find("://").map_or(url.len(), |index| index + "://".len());
    let (server, path) =
        url.split_at(url[after_scheme..].find(['/', '?']).map_or(url.len(), |index| after_scheme + index));
    let mut pieces = path.split("${");
    let mut masked = format!("{server}{}", pieces.next().unwrap_or_default());
    for piece in pieces {
        masked += "SECRET";
        masked += piece.split_once('}').map_or(piece, |(_, rest)| rest);
    }
    masked
}

fn drop_credentials(root: &mut DeTable) {
    root.remove("status");
    for (_, list) in root.iter_mut().filter(|(title, _)| ["source", "sink"].contains(&title.get_ref().as_ref())) {
        let DeValue::Array(tables) = list.get_mut() else { continue };
        for table in tables.iter_mut() {
            if let DeValue::Table(keys) = table.get_mut() {
                for key in CREDENTIAL_KEYS {
                    keys.remove(key);
                }
                if let Some(DeValue::String(url)) = keys.get_mut("url").map(toml::Spanned::get_mut) {
                    *url = without_secret_path(url).into();
                }
            }
        }
    }
}

fn compile(mut root: DeTable, files: &Files, context: &LoadContext, registry: Registry) -> Result<Plan> {
    if !context.is_live {
        drop_credentials(&mut root);
    }
    context.fill_in(&mut root)?;
    let sources = Table::all(&mut root, "source")?;
    let windows = Table::all(&mut root, "window")?;
    let functions = Table::all(&mut root, "function")?;
    let sinks = Table::all(&mut root, "sink")?;
    let Rest { gateway, history, status, device: devices, query: queries, .. } =
        Rest::deserialize(Deserializer::from(toml::Spanned::new(0..0, root)))?;
    if sources.is_empty() {
        let example = "[[source]]\nname = \"devices\"\ntype = \"mqtt_listener\"";
        return Err(Diagnostic { message: format!("there is no source; the smallest one is\n{example}"), span: None });
    }
    let names = |tables: &[Table]| Vec::from_iter(tables.iter().map(|table| table.name.clone()));
    let source_names = names(&sources);
    let sink_names = names(&sinks);
    unique("source", source_names.iter().cloned())?;
    unique("rule", names(&windows).into_iter().chain(names(&functions)).chain(queries.iter().map(QueryTable::name)))?;
    unique("sink", sink_names.iter().cloned())?;

    let known_sources: Vec<&str> = source_names.iter().map(|name| name.get_ref().as_str()).collect();
    let functions = functions.into_iter().map(|table| RuleDraft::function(table, context, &registry));
    let drafts = windows.into_iter().map(RuleDraft::window).chain(functions).collect::<Result<_>>()?;
    let queries = queries.iter().map(|query| query.compile(files, &known_sources)).collect::<Result<Vec<_>>>()?;
    let mut rules = Vec::from_iter(queries.iter().flat_map(|query| query.stages.iter().cloned()));
    let drafts = rule::connect(drafts, &rules, &known_sources)?;
    rules.extend(drafts.iter().map(|draft| draft.spec.clone()));
    let devices =
        devices.iter().map(|device| Ok((device.source(&known_sources)?, device))).collect::<Result<Vec<_>>>()?;
    let compile_source = |table: Table| {
        let on_source = devices.iter().filter(|(source, _)| source == table.name.get_ref());
        let source_devices = Vec::from_iter(on_source.map(|(_, device)| *device));
        source::compile(table, &rules, &source_devices, context)
    };
    let sources = sources.into_iter().map(compile_source).collect::<Result<_>>()?;
    let mut plan = Plan {
        gateway: gateway.compile(context)?,
        history: history.compile(&rules)?,
        status: status.map(|table| table.compile(context)).transpose()?,
        sources,
        rules,
        sinks: Vec::new(),
        registry,
    };
    plan.sinks = sinks.into_iter().map(|table| sink::compile(table, &plan, context)).collect::<Result<_>>()?;
    for draft in &drafts {
        draft.check_names(&plan.sources, &plan.rules)?;
    }
    for query in &queries {
        query.check_names(&plan.sources)?;
    }
    conflicts::check_claims(source_names.iter().chain(&sink_names), &plan)?;
    conflicts::prevent_echo(&sink_names, &mut plan)?;
    if plan.sinks.is_empty() {
        plan.sinks.push(default_sink());
    }
    Ok(plan)
}
