//! `tidegate hash-password`.

use std::io::{self, IsTerminal, Write};

use super::CliError;

pub(super) fn run() -> Result<(), CliError> {
    let password = if io::stdin().is_terminal() {
        rpassword::prompt_password("Password: ").map(String::into_bytes)
    } else {
        // Piped bytes may be a binary password, so only a line ending at their very end is no part of it.
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(io::stdin(), u16::MAX.into()), &mut bytes)
            .map(|_| bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(&bytes).into())
    };
    let hash = match password {
        Ok(password) if password.is_empty() => Err("the password is empty".into()),
        Ok(password) => crate::util::password::hash(&password),
        Err(error) => Err(format!("can't read the password: {error}")),
    };
    _ = writeln!(io::stdout(), "{}", hash?);
    Ok(())
}
