//! `[gateway]`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::time::Span;
use crate::plan::GatewayPlan;
use crate::settings::{ByteSize, LoadContext, Result, Setting, Text, at_least, error_at, plain, value};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "one [gateway] table, with single brackets")]
pub(super) struct GatewayTable {
    /// The `gateway` of every record. Default: the host name.
    id: Setting<String>,
    /// Where the state is kept. Default: `$STATE_DIRECTORY`, else `$XDG_STATE_HOME/tidegate`, else `~/.local/state/tidegate`.
    state_dir: Option<PathBuf>,
    /// How long a change may wait for the disk. Default: `"5s"`.
    commit_interval: Setting<Text<Span>>,
    /// The backlog at which intake pauses. Default: `"1GiB"`.
    outbox_limit: Setting<Text<ByteSize>>,
    /// How often a sink with `"health"` among its `types` gets [such a record](records.md#health). Default: `"5m"`.
    health_interval: Setting<Text<Span>>,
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
        if let Some(limit) = self.outbox_limit.as_ref().filter(|limit| limit.get_ref().0.0 < 16 << 10) {
            return error_at(limit, "this must be at least \"16KiB\"");
        }
        Ok(GatewayPlan {
            id: plain(&self.id).unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
            state_dir: self.state_dir.as_ref().map(|dir| context.locate(dir)).or_else(default_state_dir),
            commit_interval: at_least(&self.commit_interval, Span::MILLI)?.unwrap_or(Span::seconds(5)),
            outbox_limit: value(&self.outbox_limit).map_or(1 << 30, |size| size.0),
            health_interval: at_least(&self.health_interval, Span::seconds(5))?.unwrap_or(Span::MINUTE * 5),
        })
    }
}
