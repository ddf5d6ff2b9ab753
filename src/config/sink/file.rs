//! The keys of a `file` sink.

use std::path::PathBuf;

use serde::Deserialize;

use super::template;
use crate::connector::sink::FOLDER_VARIABLES;
use crate::model::template::Template;
use crate::plan::{AtLimit, FileSink};
use crate::settings::{ByteSize, LoadContext, Result, Setting, Spanned, Text, error_at, required, value};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(in crate::config) struct FileKeys {
    /// The folder. A relative path starts at the configuration's folder. Required.
    path: Setting<PathBuf>,
    /// The folders below it. It can also name `{gateway}`, `{type}`, `{rule}` and `{key}`. Default: `"date={date}/hour={hour}"`.
    folders: Setting<Template>,
    /// The most that its files take together. Default: `"1GiB"`.
    max_size: Setting<Text<ByteSize>>,
    /// `"delete_oldest"` makes room at that size. Default: `"pause"`.
    at_limit: Option<AtLimit>,
}

impl FileKeys {
    pub(super) fn compile(self, beside: &Spanned<String>, context: &LoadContext) -> Result<FileSink> {
        let is_unfit = |text: String| {
            text.split('/').any(|level| {
                ["", ".", ".."].contains(&level)
                    || level.len() > 64
                    || level.matches('{').count() > 2
                    || level.contains('\0')
            })
        };
        if let Some(folders) = self.folders.as_ref().filter(|folders| is_unfit(folders.get_ref().clone().into())) {
            return error_at(
                folders,
                "expected short names of folders below `path`, such as \"rule={rule}/date={date}\"",
            );
        }
        Ok(FileSink {
            path: context.locate(required(&self.path, beside, "path = \"/var/lib/tidegate/records\"")?.get_ref()),
            folders: template(&self.folders, "date={date}/hour={hour}", &FOLDER_VARIABLES)?,
            max_bytes: value(&self.max_size).map_or(1 << 30, |size| size.0),
            at_limit: self.at_limit.unwrap_or_default(),
        })
    }
}
