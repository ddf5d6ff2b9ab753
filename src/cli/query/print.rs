//! Prints a query's rows.

use std::io::{self, BufWriter, Stdout, Write};

use clap::ValueEnum;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::cli::table::{Table, csv_error};
use crate::model::record::OrderedMap;
use crate::model::value::tidy;
use crate::plan::query::{Column, Kind};
use crate::util::escape;

/// A table's columns are aligned over this many rows at a time.
const TABLE_ROWS: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

enum Output {
    Table(Table),
    Json(BufWriter<Stdout>),
    /// With the heading, until that is written.
    Csv(Box<csv::Writer<Stdout>>, Option<Vec<String>>),
}

pub(super) struct Printer {
    output: Output,
    columns: Vec<Column>,
    zone: TimeZone,
}

fn as_time(value: &Value, column: &Column) -> Option<Timestamp> {
    Timestamp::from_millisecond(value.as_i64().filter(|_| column.kind == Kind::Time)?).ok()
}

fn for_people(value: &Value, column: &Column, zone: &TimeZone) -> String {
    match value {
        _ if let Some(time) = as_time(value, column) => zone.to_datetime(time).strftime("%F %T%.f").to_string(),
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Number(number)
            if let Some(float) = number
                .as_f64()
                .filter(|float| number.is_f64() && (1e-6..1e15).contains(&float.abs()) || *float == 0.0) =>
        {
            tidy(float).to_string()
        }
        other => other.to_string(),
    }
}

fn for_spreadsheets(value: &Value, column: &Column, zone: &TimeZone) -> String {
    match value {
        _ if let Some(time) = as_time(value, column) => {
            format!("{:.3}", time.display_with_offset(zone.to_offset(time)))
        }
        Value::Null => String::new(),
        Value::String(text) => escape::for_spreadsheet(text).into(),
        other => other.to_string(),
    }
}

impl Printer {
    pub fn new(format: Format, columns: Vec<Column>, zone: TimeZone) -> Printer {
        let output = match format {
            Format::Table => {
                let is_number = |column: &Column| matches!(column.kind, Kind::Number | Kind::Integer);
                Output::Table(Table::with_titles(
                    columns.iter().map(|column| (column.name.to_string(), is_number(column))),
                ))
            }
            Format::Json => Output::Json(BufWriter::new(io::stdout())),
            Format::Csv => {
                let heading = columns.iter().map(|column| escape::for_spreadsheet(&column.name).into()).collect();
                Output::Csv(csv::Writer::from_writer(io::stdout()).into(), Some(heading))
            }
        };
        Printer { output, columns, zone }
    }

    pub fn print(&mut self, row: Vec<Value>) -> io::Result<()> {
        let cells = row.iter().zip(&self.columns);
        match &mut self.output {
            Output::Table(table) => {
                table.add(cells.map(|(value, column)| for_people(value, column, &self.zone)));
                if table.pending_rows() >= TABLE_ROWS { table.print(&mut BufWriter::new(io::stdout())) } else { Ok(()) }
            }
            Output::Json(out) => {
                serde_json::to_writer(
                    &mut *out,
                    &OrderedMap(cells.map(|(value, column)| (&column.name, value)).collect()),
                )?;
                writeln!(out)
            }
            Output::Csv(csv, heading) => {
                if let Some(heading) = heading.take() {
                    csv.write_record(heading).map_err(csv_error)?;
                }
                csv.write_record(cells.map(|(value, column)| for_spreadsheets(value, column, &self.zone)))
                    .map_err(csv_error)
            }
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self.output {
            Output::Table(mut table) => table.print(&mut io::stdout().lock()),
            Output::Json(mut out) => out.flush(),
            Output::Csv(mut csv, heading) => {
                heading.map_or(Ok(()), |heading| csv.write_record(heading).map_err(csv_error))?;
                csv.flush()
            }
        }
    }
}
