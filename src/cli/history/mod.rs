//! `tidegate history`.

mod table;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum, ValueHint};
use table::Table;

use super::{CliError, Config, time};
use crate::daemon::admin::control::history::HistoryRequest;
use crate::daemon::admin::control::{ControlClient, Request};
use crate::model::time::EventTime;
use crate::util::parquet;

const PARQUET_GROUP_CELLS: usize = 400_000;

#[derive(Args)]
pub(super) struct HistoryArgs {
    #[command(flatten)]
    config: Config,
    /// Only those of this source
    #[arg(long)]
    source: Option<String>,
    /// Only those of this device
    #[arg(long)]
    device: Option<String>,
    /// From this date, time or age on, such as 2026-03-01, "2026-03-01 14:30" or 2d
    #[arg(long, value_name = "T", value_parser = time::parse)]
    from: Option<EventTime>,
    /// Up to, but not including, this date, time or age
    #[arg(long, value_name = "T", value_parser = time::parse)]
    to: Option<EventTime>,
    /// JSON lines, or a table with a column for each field [default: as the file's name ends, or else json]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write a new file, and not to standard output
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Json,
    Csv,
    Parquet,
}

pub(super) fn run(
    HistoryArgs { config, source, device, from, to, format, output }: HistoryArgs,
) -> Result<(), CliError> {
    let (from, to) = (from.unwrap_or(EventTime::MIN), to.unwrap_or(EventTime::MAX));
    time::check_order(from, to)?;
    let named = output.as_ref().and_then(|path| Format::from_str(path.extension()?.to_str()?, true).ok());
    let format = format.or(named).unwrap_or(Format::Json);
    if format == Format::Parquet && output.is_none() && io::stdout().is_terminal() {
        return Err(CliError::Usage("Parquet is not text; name a file with --output".into()));
    }
    let request = HistoryRequest { source, device, from, to, wants_columns: format != Format::Json };
    let client = ControlClient::ask(&config.config, &Request::History(request))?;
    let readings = match output {
        None => write(client, format, io::stdout())?,
        Some(path) => super::new_file::write_new_file(&path, |file: &File| write(client, format, file))?,
    };
    if readings == 0 {
        _ = writeln!(io::stderr(), "no reading matches; `tidegate status` says what the history holds");
    }
    Ok(())
}

/// Returns the number of readings.
fn write(mut client: ControlClient, format: Format, out: impl Write + Send) -> Result<u64, CliError> {
    let mut out = BufWriter::new(out);
    let mut readings = 0;
    if format == Format::Json {
        while let Some(json) = client.next_raw()? {
            readings += 1;
            writeln!(out, "{json}")?;
        }
    } else {
        let table = Table::new(client.next()?.unwrap_or_default());
        let next_row = || Ok(client.next()?.inspect(|_| readings += 1).map(|item| table.row(item)));
        match format {
            Format::Parquet => parquet::write(&table.columns, PARQUET_GROUP_CELLS, next_row, &mut out)?,
            _ => table.write_csv(next_row, &mut out)?,
        }
    }
    out.flush()?;
    Ok(readings)
}
