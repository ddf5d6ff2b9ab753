//! `[gateway]` and `[history]`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::gateway::Tuning;
use crate::model::time::Span;
use crate::plan::GatewayPlan;
use crate::plan::{RuleKind, RuleSpec};
use crate::settings::{ByteSize, LoadContext, Result, Setting, Text, at_least, error_at, plain, value};
use crate::storage::history::Retention;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "one [gateway] table, with single brackets")]
pub(super) struct GatewayTable {
    /// The `gateway` of every record. Default: the host name.
    id: Setting<String>,
    /// Where the state is kept. Default: `$STATE_DIRECTORY`, else `$XDG_STATE_HOME/tidegate`, else
    /// `~/.local/state/tidegate`.
    state_dir: Option<PathBuf>,
    /// How long a change may wait for the disk. Default: `"5s"`.
    commit_interval: Setting<Text<Span>>,
    /// The backlog at which intake pauses. Default: `"1GiB"`.
    outbox_limit: Setting<Text<ByteSize>>,
    /// How often a sink with `"health"` among its `types` gets [such a record](records.md#health). Default: `"5m"`.
    health_interval: Setting<Text<Span>>,
    /// The memory within which the caches may grow; see [Performance](performance.md#memory). Default: `"64MiB"`.
    memory_limit: Setting<Text<ByteSize>>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "one [history] table, with single brackets")]
pub(super) struct HistoryTable {
    /// How long a reading stays in the [history](history.md). `"0s"` turns the history off, and deletes it. Default:
    /// `"30d"`, or a week more than the longest window lasts.
    keep: Setting<Text<Span>>,
    /// The most room that the history takes. Default: `"1GiB"`, or a tenth of the file system if that is less.
    max_size: Setting<Text<ByteSize>>,
}

fn size_of_at_least(setting: &Setting<Text<ByteSize>>, least: u64, written: &str) -> Result<Option<u64>> {
    match setting {
        Some(size) if size.get_ref().0.0 < least => error_at(size, format!("this must be at least \"{written}\"")),
        _ => Ok(value(setting).map(|size| size.0)),
    }
}

impl HistoryTable {
    pub fn compile(&self, rules: &[RuleSpec]) -> Result<Retention> {
        // A month can be revised only while the history has its first day.
        let life = |rule: &RuleSpec| {
            if let RuleKind::Window(window) = &rule.kind { window.longest_life() } else { Span::ZERO }
        };
        let longest = rules.iter().map(life).max().unwrap_or_default();
        Ok(Retention {
            keep: value(&self.keep).unwrap_or((Span::DAY * 30).max(longest + Span::DAY * 7)),
            max_bytes: size_of_at_least(&self.max_size, 64 << 10, "64KiB")?,
        })
    }
}

pub(super) fn default_state_dir() -> Option<PathBuf> {
    let folder = |name| std::env::var(name).ok().filter(|path| path.starts_with('/'));
    // systemd lists several state directories with colons between them.
    if let Some(dirs) = folder("STATE_DIRECTORY") {
        return dirs.split(':').next().map(PathBuf::from);
    }
    if let Some(dir) = folder("XDG_STATE_HOME") {
        return Some(Path::new(&dir).join("tidegate"));
    }
    folder("HOME").map(|dir| Path::new(&dir).join(".local/state/tidegate"))
}

impl GatewayTable {
    pub fn compile(&self, context: &LoadContext) -> Result<GatewayPlan> {
        if let Some(id) = self.id.as_ref().filter(|id| !(1..=128).contains(&id.get_ref().len())) {
            return error_at(id, "a gateway's id has 1 to 128 bytes; leave the key out for the host name");
        }

        Ok(GatewayPlan {
            id: plain(&self.id).unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
            state_dir: self.state_dir.as_ref().map(|dir| context.locate(dir)).or_else(default_state_dir),
            commit_interval: at_least(&self.commit_interval, Span::MILLI)?.unwrap_or(Span::seconds(5)),
            outbox_limit: size_of_at_least(&self.outbox_limit, 16 << 10, "16KiB")?.unwrap_or(1 << 30),
            memory_limit: size_of_at_least(&self.memory_limit, 32 << 20, "32MiB")?.unwrap_or(Tuning::DEFAULT_MEMORY),
            health_interval: at_least(&self.health_interval, Span::seconds(5))?.unwrap_or(Span::MINUTE * 5),
        })
    }
}
