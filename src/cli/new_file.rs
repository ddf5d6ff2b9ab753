//! Files that commands write.

use std::fs::File;
use std::io;
use std::path::Path;

use super::CliError;

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Writes a file that only its owner can read. It gets its name once it is whole, and never replaces another.
pub(super) fn write_new_file<T>(path: &Path, write: impl FnOnce(&File) -> Result<T, CliError>) -> Result<T, CliError> {
    let failed = |error: io::Error| CliError::Other(format!("can't create {}: {error}", path.display()));
    if path.symlink_metadata().is_ok() {
        return Err(format!("{} exists already; name a new file", path.display()).into());
    }
    let draft = tempfile::Builder::new().prefix(".tidegate").tempfile_in(folder_of(path)).map_err(failed)?;
    let outcome = write(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path).map_err(|error| failed(error.error))?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(outcome)
}
