//! Keeps a device's text from acting on the program that shows it.

/// Replaces control characters, so that a device's text can't send escape sequences to the terminal.
pub(crate) fn for_terminal(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

/// A spreadsheet would run text that starts like a formula.
pub(crate) fn for_spreadsheet(text: &str) -> std::borrow::Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}
