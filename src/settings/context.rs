//! What a configuration can refer to outside itself: files, the environment, and systemd's credentials.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::{Diagnostic, Result, Spanned, error_at};

/// Where systemd looks for a credential that a unit names without a path.
const CREDENTIAL_STORE: &str = "/etc/credstore";

pub(crate) struct LoadContext {
    folder: PathBuf,

    /// Connections will be made and taken. A replay needs no secret.
    pub is_live: bool,
    /// What has been filled in, and so must be kept out of errors.
    filled: RefCell<Vec<String>>,
}

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => format!("{} is not UTF-8 text; save it as UTF-8", path.display()),
        _ => format!("can't read {}: {error}", std::path::absolute(path).unwrap_or(path.into()).display()),
    })
}

fn unset(name: &str) -> String {
    // What doesn't look like a variable may be the middle of a password.
    match name.chars().all(|own| own.is_ascii_uppercase() || own.is_ascii_digit() || own == '_') {
        true => format!("the environment variable `{name}` is not set"),
        false => "the environment variable in `${…}` is not set; for the two characters themselves, write `$${`".into(),
    }
}

impl LoadContext {
    pub fn new(folder: &Path, is_live: bool) -> LoadContext {
        LoadContext { folder: folder.into(), is_live, filled: RefCell::default() }
    }

    /// Whatever folder the daemon is started in, it must find the same files.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if let Some(name) = path.to_str().and_then(|path| path.strip_prefix("credential:")) {
            return PathBuf::from(std::env::var_os("CREDENTIALS_DIRECTORY").unwrap_or(CREDENTIAL_STORE.into()))
                .join(name);
        }
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(below), Some(home)) => home.join(below),
            _ => self.folder.join(path),
        }
    }

    pub fn read_text(&self, file: &Spanned<PathBuf>) -> Result<String> {
        if file.get_ref().to_string_lossy().contains("-----BEGIN") {
            return error_at(file, "expected the path of a file, and not what is in it");
        }
        read_text(&self.locate(file.get_ref())).or_else(|message| error_at(file, message))
    }

    /// Replaces `${…}` in every string.
    pub fn fill_in(&self, table: &mut DeTable) -> Result<()> {
        table.iter_mut().try_for_each(|(_, value)| self.fill_in_value(value))
    }

    pub fn fill_in_value(&self, value: &mut toml::Spanned<DeValue>) -> Result<()> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                *text = self.expand(text).map_err(|message| Diagnostic::at(span, message))?.into();
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.fill_in_value(item)),
            DeValue::Table(table) => self.fill_in(table),
            _ => Ok(()),
        }
    }

    fn expand(&self, mut text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                text = after;
                continue;
            }
            let (name, rest) =
                after.split_once('}').ok_or("`${` has no closing `}`; for the two characters, write `$${`")?;
            let value = match name.strip_prefix("file:").or(name.starts_with("credential:").then_some(name)) {
                Some(path) => read_text(&self.locate(path.as_ref()))?
                    .trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n'])
                    .into(),
                None => std::env::var(name).map_err(|_| unset(name))?,
            };
            expanded.push_str(&value);
            self.filled.borrow_mut().push(value);
            text = rest;
        }
        Ok(expanded + text)
    }

    /// A message may quote the value that it is about, plainly or with escapes.
    pub fn without_secrets(&self, message: &str) -> String {
        let filled = self.filled.borrow();
        let spellings = filled
            .iter()
            .filter(|value| value.len() > 3)
            .flat_map(|value| [value.clone(), value.escape_debug().to_string()]);
        spellings.fold(message.into(), |message, secret| message.replace(&secret, "${…}"))
    }
}
