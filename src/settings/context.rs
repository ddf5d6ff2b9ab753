//! What a configuration can refer to outside itself: files, the environment, and systemd's credentials.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::{Diagnostic, Result, Spanned, error_at};

/// Where systemd looks for a credential that a unit names without a path.
const CREDENTIAL_STORE: &str = "/etc/credstore";

pub(crate) struct LoadContext {
    folder: PathBuf,

    /// Whether connections will be made and accepted. False for a replay, which needs no secrets.
    pub is_live: bool,
    /// The values that have replaced a `${…}`. They may be secrets, so they must be kept out of errors.
    substituted: RefCell<Vec<String>>,
}

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => format!("{} is not UTF-8 text; save it as UTF-8", path.display()),
        _ => format!("can't read {}: {error}", std::path::absolute(path).unwrap_or(path.into()).display()),
    })
}

fn unset_variable_message(name: &str) -> String {
    // A name that doesn't look like a variable may be the middle of a password, so it isn't shown.
    if name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_') {
        format!("the environment variable `{name}` is not set")
    } else {
        "the environment variable in `${…}` is not set; for the two characters themselves, write `$${`".into()
    }
}

impl LoadContext {
    pub fn new(folder: &Path, is_live: bool) -> LoadContext {
        LoadContext { folder: folder.into(), is_live, substituted: RefCell::default() }
    }

    /// Resolves `credential:` and `~`. A relative path starts at the configuration's folder, so that the daemon finds
    /// the same files wherever it is started.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if let Some(name) = path.to_str().and_then(|path| path.strip_prefix("credential:")) {
            let folder = std::env::var_os("CREDENTIALS_DIRECTORY").unwrap_or(CREDENTIAL_STORE.into());
            return PathBuf::from(folder).join(name);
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
        for (_, value) in table.iter_mut() {
            self.fill_in_value(value)?;
        }
        Ok(())
    }

    pub fn fill_in_value(&self, value: &mut toml::Spanned<DeValue>) -> Result<()> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                *text = self.expand(text).map_err(|message| Diagnostic::at(span, message))?.into();
            }
            DeValue::Array(items) => {
                for item in items.iter_mut() {
                    self.fill_in_value(item)?;
                }
            }
            DeValue::Table(table) => self.fill_in(table)?,
            _ => {}
        }
        Ok(())
    }

    fn expand(&self, mut text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${") {
            expanded.push_str(before);
            // `$${` is an escaped `${`.
            if before.ends_with('$') {
                expanded.push('{');
                text = after;
                continue;
            }
            let (name, rest) =
                after.split_once('}').ok_or("`${` has no closing `}`; for the two characters, write `$${`")?;
            let value = self.resolve(name)?;
            expanded.push_str(&value);
            self.substituted.borrow_mut().push(value);
            text = rest;
        }
        Ok(expanded + text)
    }

    /// The value of `${name}`: the text of a file or credential, or else an environment variable.
    fn resolve(&self, name: &str) -> Result<String, String> {
        let path = match name.strip_prefix("file:") {
            Some(path) => path,
            None if name.starts_with("credential:") => name,
            None => return std::env::var(name).map_err(|_| unset_variable_message(name)),
        };
        let text = read_text(&self.locate(path.as_ref()))?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
    }

    /// The substituted values that a setting holds.
    pub fn secrets_in(&self, text: &str) -> Vec<String> {
        self.substituted.borrow().iter().filter(|value| text.contains(value.as_str())).cloned().collect()
    }

    /// Redacts the substituted values from an error message, which may quote them plainly or with escapes.
    pub fn without_secrets(&self, message: &str) -> String {
        // Every occurrence is marked before any is replaced, because one secret may overlap another.
        let mut is_secret = vec![false; message.len()];
        for secret in self.substituted.borrow().iter().filter(|value| value.len() > 3) {
            for form in [secret.clone(), secret.escape_debug().to_string()] {
                for (start, _) in message.match_indices(&form) {
                    is_secret[start..start + form.len()].fill(true);
                }
            }
        }
        let mut redacted = String::new();
        for (index, character) in message.char_indices() {
            if !is_secret[index] {
                redacted.push(character);
            } else if index == 0 || !is_secret[index - 1] {
                redacted.push_str("${…}");
            }
        }
        redacted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_that_overlap_are_hidden_whole() {
        let context = LoadContext::new(Path::new("."), true);
        context.substituted.replace(["admin", "admin-xyz", "xyz-éa\"b"].map(String::from).into());
        assert_eq!(context.without_secrets("é admin-xyz, admin-xyz-éa\\\"b."), "é ${…}, ${…}.");
    }
}
