//! `tidegate backup`.

use std::io::{self, Write};
use std::path::Path;

use super::CliError;
use super::new_file::{folder_of, write_new_file};
use crate::daemon::admin::control::backup::read_piece;
use crate::daemon::admin::control::{ControlClient, Request};
use crate::storage::redb::backup::write_backup;
use crate::storage::{StateError, plain_file};
use crate::util::readable::size;

impl From<StateError> for CliError {
    fn from(error: StateError) -> CliError {
        CliError::Output(io::Error::other(error))
    }
}

pub(super) fn run(config: &Path, path: &Path) -> Result<(), CliError> {
    let bytes = write_new_file(path, |file| {
        let mut client = ControlClient::ask(config, &Request::Backup)?;
        let next_piece = || Ok(read_piece(&client.next::<String>()?.unwrap_or_default())?);
        write_backup::<CliError>(plain_file(file.try_clone()?, folder_of(path)), next_piece)?;
        Ok(file.metadata()?.len())
    })?;
    Ok(writeln!(io::stdout(), "wrote {} to {}", size(bytes), path.display())?)
}
