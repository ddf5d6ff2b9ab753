//! The keys of a `file` sink.

use std::path::PathBuf;

use serde::Deserialize;

use crate::config::Surroundings;
use crate::config::error::{Checked, fault};
use crate::config::values::{ByteSize, Setting, Spanned, Text, required, value};
use crate::plan::{AtLimit, FileSink};
use crate::sink::FOLDER_VARIABLES;
use crate::template::Template;

use super::template;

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
    pub(super) fn compile(self, beside: &Spanned<String>, surroundings: &Surroundings) -> Checked<FileSink> {
        let is_unfit = |text: String| {
            text.split('/').any(|level| {
                ["", ".", ".."].contains(&level)
                    || level.len() > 64
                    || level.matches('{').count() > 2
                    || level.contains('\0')
            })
        };
        if let Some(folders) = self.folders.as_ref().filter(|folders| is_unfit(folders.get_ref().clone().into())) {
            return fault(folders, "expected short names of folders below `path`, such as \"rule={rule}/date={date}\"");
        }
        Ok(FileSink {
            path: surroundings.locate(required(&self.path, beside, "path = \"/var/lib/tidegate/records\"")?.get_ref()),
            folders: template(&self.folders, "date={date}/hour={hour}", &FOLDER_VARIABLES)?,
            max_bytes: value(&self.max_size).map_or(1 << 30, |size| size.0),
            at_limit: self.at_limit.unwrap_or_default(),
        })
    }
}
