//! The main file and those in `conf.d` beside it, as one table. Places are counted through all of them in turn.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::settings::{ConfigError, Diagnostic, Result, read_text};

/// The tables of which there can be several.
const LISTS: [&str; 5] = ["source", "device", "window", "function", "sink"];

struct File {
    name: String,
    /// Its text comes after so many spaces, which puts its places behind those of the files before it.
    start: usize,
    padded: String,
}

#[derive(Default)]
pub(super) struct Files(Vec<File>);

impl Files {
    pub fn of_text(text: &str) -> Files {
        let mut files = Files::default();
        files.add("configuration".into(), text);
        files
    }

    pub fn read(main: &Path, with_others: bool) -> Result<Files, ConfigError> {
        let (mut files, folder) = (Files::default(), main.with_file_name("conf.d"));
        let complain = |message: String| ConfigError(format!("error: {message}"));
        let mut paths = match std::fs::read_dir(&folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>())
        {
            Err(error) if with_others && error.kind() != std::io::ErrorKind::NotFound => {
                return Err(complain(format!("can't read {}: {error}", folder.display())));
            }
            paths => paths.ok().filter(|_| with_others).unwrap_or_default(),
        };
        // Editors leave hidden copies.
        paths.retain(|path| {
            path.file_name()
                .map(|name| name.to_string_lossy())
                .is_some_and(|name| name.ends_with(".toml") && !name.starts_with('.'))
        });
        paths.sort_unstable();
        for path in [main].into_iter().chain(paths.iter().map(|path| path.as_path())) {
            files.add(path.display().to_string(), &read_text(path).map_err(complain)?);
        }
        Ok(files)
    }

    fn add(&mut self, name: String, text: &str) {
        let start = self.0.last().map_or(0, |last| last.padded.len() + 1);
        self.0.push(File { name, start, padded: " ".repeat(start) + text.trim_start_matches('\u{feff}') });
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        let mut root = DeTable::new();
        for file in &self.0 {
            for (key, value) in DeTable::parse(&file.padded)?.into_inner() {
                let (name, span) = (key.get_ref().to_string(), value.span());
                let is_list = LISTS.contains(&name.as_str());
                match (root.get_mut(name.as_str()).map(toml::Spanned::get_mut), value.into_inner()) {
                    (Some(DeValue::Array(all)), DeValue::Array(more)) => {
                        more.into_iter().for_each(|table| all.push(table))
                    }
                    (_, value) if is_list && !value.is_array() => {
                        return Err(Diagnostic::at(
                            key.span(),
                            format!(
                                "there can be several of these, so each begins with [[{name}]], with double brackets, in the same file"
                            ),
                        ));
                    }
                    (_, value) if is_list || file.start == 0 => _ = root.insert(key, toml::Spanned::new(span, value)),
                    _ => {
                        return Err(Diagnostic::at(
                            key.span(),
                            format!("a file in conf.d can only add [[{}]]", LISTS.join("]], [[")),
                        ));
                    }
                }
            }
        }
        Ok(root)
    }

    pub fn show(&self, Diagnostic { message, span }: Diagnostic) -> ConfigError {
        let at = span.as_ref().map_or(0, |span| span.start);
        let Some(File { name, start, padded }) = self.0.iter().rfind(|file| file.start <= at).or(self.0.first()) else {
            return ConfigError(message);
        };
        let span = span.map(|span| span.start.saturating_sub(*start)..span.end.saturating_sub(*start));
        Diagnostic { message, span }.show(name, &padded[*start..])
    }
}
