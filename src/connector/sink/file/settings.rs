//! The settings of a `file` sink.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::FOLDER_VARIABLES;
use crate::connector::sink::names::template_setting;
use crate::connector::sink::{Sink, SinkContext, SinkSetup};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::model::template::Template;
use crate::model::time::Span;
use crate::plan::Target;
use crate::settings::{
    ByteSize, LoadContext, Result, Setting, Spanned, Table, Text, at_least, error_at, only_for, required, value,
};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Clone, Debug, PartialEq)]
pub struct FileSink {
    pub path: PathBuf,
    pub folders: Template,
    pub max_bytes: u64,
    pub at_limit: AtLimit,
    /// Present for Parquet: how long a folder's records gather before they become a file.
    pub roll_after: Option<Span>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum FileFormat {
    Json,
    Parquet,
}

/// What the sink does at its `max_size`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum AtLimit {
    #[default]
    Pause,
    DeleteOldest,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct FileKeys {
    /// The folder. A relative path starts at the configuration's folder. Required.
    path: Setting<PathBuf>,
    /// The folders below it. It can also name `{gateway}`, `{type}`, `{rule}` and `{key}`. Default:
    /// `"date={date}/hour={hour}"`.
    folders: Setting<Template>,
    /// The most that its files take together. Default: `"1GiB"`.
    max_size: Setting<Text<ByteSize>>,
    /// `"delete_oldest"` makes room at that size. Default: `"pause"`.
    at_limit: Option<AtLimit>,
    /// JSON lines, or [`"parquet"`](fleet.md#parquet-files). Default: `"json"`.
    format: Option<FileFormat>,
    /// Parquet: how long a folder's records gather before they become a file. Default: `"15m"`.
    roll_after: Setting<Text<Span>>,
}

impl FileKeys {
    fn compile(self, beside: &Spanned<String>, context: &LoadContext) -> Result<FileSink> {
        let is_invalid = |text: String| {
            text.split('/').any(|level| {
                ["", ".", ".."].contains(&level)
                    || level.len() > 64
                    || level.matches('{').count() > 2
                    || level.contains('\0')
            })
        };
        if let Some(folders) = self.folders.as_ref().filter(|folders| is_invalid(folders.get_ref().clone().into())) {
            return error_at(
                folders,
                "expected short names of folders below `path`, such as \"rule={rule}/date={date}\"",
            );
        }
        let is_parquet = self.format == Some(FileFormat::Parquet);
        only_for(&self.roll_after, is_parquet, "format = \"parquet\"")?;
        let lacks_date = |folders: &&Spanned<Template>| !folders.get_ref().variables().any(|name| name == "date");
        if let Some(folders) = self.folders.as_ref().filter(|folders| is_parquet && lacks_date(folders)) {
            return error_at(folders, "a Parquet file must keep to one day, so this needs {date}");
        }
        let roll_after = at_least(&self.roll_after, Span(100))?.unwrap_or(Span::MINUTE * 15);
        Ok(FileSink {
            roll_after: is_parquet.then_some(roll_after),
            path: context.locate(required(&self.path, beside, "path = \"/var/lib/tidegate/records\"")?.get_ref()),
            folders: template_setting(&self.folders, "date={date}/hour={hour}", &FOLDER_VARIABLES)?,
            max_bytes: value(&self.max_size).map_or(1 << 30, |size| size.0),
            at_limit: self.at_limit.unwrap_or_default(),
        })
    }
}

impl Sink for FileSink {
    const TYPE: &'static str = "file";

    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self> {
        table.take_last::<FileKeys>()?.compile(&table.kind, setup.context)
    }

    fn start(&self, context: SinkContext, _: &Gateway) -> Task {
        Box::pin(super::run(context, self.clone()))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![section("`file`", &["file"], [group::<FileKeys>()])]
    }
}

impl Target for FileSink {
    fn claim(&self) -> Option<String> {
        Some(format!("the folder {}", self.path.components().as_path().display()))
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
