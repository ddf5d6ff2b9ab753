//! The main file and those in `conf.d` beside it, as one table. Byte offsets run on from one file to the next, so
//! a span also says which file it is in.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use crate::settings::{ConfigError, Diagnostic, Result, read_text};

/// The tables of which there can be several.
const LISTS: [&str; 6] = ["source", "device", "window", "function", "query", "sink"];

struct File {
    name: String,
    /// The number of spaces before the text in `padded`. They put the file's spans after those of the earlier files.
    start: usize,
    padded: String,
}

#[derive(Default)]
pub(super) struct Files(Vec<File>);

/// The `.toml` files in `folder`, sorted by name. Hidden files are left out, since editors leave hidden copies.
fn list_toml_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(".toml") && !name.starts_with('.') {
            paths.push(path);
        }
    }
    paths.sort_unstable();
    Ok(paths)
}

impl Files {
    pub fn of_text(text: &str) -> Files {
        let mut files = Files::default();
        files.add("configuration".into(), text);
        files
    }

    pub fn read(main: &Path, with_conf_d: bool) -> Result<Files, ConfigError> {
        let complain = |message: String| ConfigError(format!("error: {message}"));
        let folder = main.with_file_name("conf.d");
        let mut paths = Vec::new();
        if with_conf_d {
            match list_toml_files(&folder) {
                Ok(found) => paths = found,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(complain(format!("can't read {}: {error}", folder.display()))),
            }
        }
        let mut files = Files::default();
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
                let name = key.get_ref().to_string();
                let span = value.span();
                let is_main_file = file.start == 0;
                let is_list = LISTS.contains(&name.as_str());
                match (root.get_mut(name.as_str()).map(toml::Spanned::get_mut), value.into_inner()) {
                    (Some(DeValue::Array(all)), DeValue::Array(more)) => {
                        for table in more {
                            all.push(table);
                        }
                    }
                    (_, value) if is_list && !value.is_array() => {
                        return Err(Diagnostic::at(
                            key.span(),
                            format!(
                                "there can be several of these, so each begins with [[{name}]], with double brackets, in the same file"
                            ),
                        ));
                    }
                    (_, value) if is_list || is_main_file => _ = root.insert(key, toml::Spanned::new(span, value)),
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

    /// The text at a span, as it is written.
    pub fn text_at(&self, span: Range<usize>) -> &str {
        let file = self.0.iter().rfind(|file| file.start <= span.start);
        file.and_then(|file| file.padded.get(span)).unwrap_or_default()
    }

    pub fn show(&self, Diagnostic { message, span }: Diagnostic) -> ConfigError {
        let offset = span.as_ref().map_or(0, |span| span.start);
        let Some(File { name, start, padded }) = self.0.iter().rfind(|file| file.start <= offset).or(self.0.first())
        else {
            return ConfigError(message);
        };
        let span = span.map(|span| span.start.saturating_sub(*start)..span.end.saturating_sub(*start));
        Diagnostic { message, span }.show(name, &padded[*start..])
    }
}
