//! The commands that go on until they are stopped: `tail` and `capture`.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::tz::TimeZone;

use super::{CliError, ClientArgs};
use crate::connector::sink::encode::text;
use crate::daemon::admin::control::{ControlClient, Request};
use crate::model::record::Publication;

/// Writes each item of an answer as a line, formatted by `show`. Every write is of whole lines, so Ctrl-C tears none.
pub(super) fn copy(
    mut client: ControlClient,
    out: impl Write,
    show: impl Fn(String) -> Result<String, CliError>,
) -> Result<(), CliError> {
    let mut out = BufWriter::new(out);
    while let Some(item) = client.next_raw()? {
        out.write_all((show(item)? + "\n").as_bytes())?;
        if client.may_wait() {
            out.flush()?;
        }
    }
    Ok(out.flush()?)
}

pub(super) fn tail(args: &ClientArgs, request: &Request) -> Result<(), CliError> {
    let Some(client) = args.unless_json(request)? else { return Ok(()) };
    let zone = TimeZone::system();
    copy(client, io::stdout().lock(), |json| {
        let publication = ControlClient::parse::<Publication>(&json)?;
        Ok(text::line(&publication.record, &zone))
    })
}

pub(super) fn capture(config: &Path, file: &Path) -> Result<(), CliError> {
    let client = ControlClient::ask(config, &Request::Capture)?;
    let out: Box<dyn Write> = match file.to_str() {
        Some("-") => Box::new(io::stdout().lock()),
        _ => {
            let created = OpenOptions::new().write(true).create_new(true).mode(0o640).open(file);
            Box::new(created.map_err(|error| format!("can't create {}: {error}", file.display()))?)
        }
    };
    copy(client, out, Ok)
}
