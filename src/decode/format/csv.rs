//! The `csv` format: one reading a line, in the columns of the settings or of a header.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use serde::Deserialize;

use super::parser::each_line;
use super::spreadsheet::plain_number;
use super::{Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::model::limits;
use crate::model::value::{parse_float, switch_state};
use crate::settings::{self, Delimiter, Setting, Spanned, Text, distinct, plain, value};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct CsvKeys {
    /// `csv`: the names of the columns. Default: those in the header.
    columns: Setting<Vec<Spanned<String>>>,
    /// `csv`: what separates the columns. Default: `","`.
    delimiter: Setting<Text<Delimiter>>,
    /// `csv`: read `21,5` as 21.5. Without it, a line with such a number is rejected. Default: `false`.
    decimal_comma: Setting<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Csv {
    /// Absent if a header names the columns.
    columns: Option<Vec<String>>,
    /// Columns that the settings refer to. They distinguish a header from a title or a row of units.
    needed: Vec<String>,
    /// Columns that are text, however they look.
    verbatim: Vec<String>,
    delimiter: u8,
    decimal_comma: bool,
}

impl FormatSettings for Csv {
    const NAME: &'static str = "csv";
    type Keys = CsvKeys;

    fn compile(keys: CsvKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        Ok(Csv {
            columns: distinct(&keys.columns)?,
            delimiter: value(&keys.delimiter).map_or(b',', |delimiter| delimiter.0),
            decimal_comma: plain(&keys.decimal_comma).unwrap_or(false),
            needed: setup.needed.clone(),
            verbatim: setup.verbatim.clone(),
        })
    }
}

impl Format for Csv {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(CsvParser::new(self.clone()))
    }

    fn fields(&self) -> Option<Vec<&str>> {
        self.columns.as_ref().map(|columns| columns.iter().map(String::as_str).collect())
    }
}

/// The maximum number of lines above a header that are skipped as a title.
const MAX_TITLE_LINES: usize = 20;

/// The cells of one line.
struct Row {
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Row {
    fn read(&mut self, line: &str) -> Result<(), String> {
        self.reader.reset();
        self.bytes.resize(line.len() + 1, 0);
        self.ends.resize(line.len().min(limits::PAYLOAD_FIELDS) + 1, 0);
        let (after_line, _, bytes_written, cells) =
            self.reader.read_record(line.as_bytes(), &mut self.bytes, &mut self.ends);
        // The reader completes the last cell only when it sees a line end.
        let (after_newline, _, _, last_cells) =
            self.reader.read_record(b"\n", &mut self.bytes[bytes_written..], &mut self.ends[cells..]);
        self.count = cells + last_cells;
        match (after_line, after_newline) {
            (ReadRecordResult::InputEmpty, ReadRecordResult::Record) => Ok(()),
            (ReadRecordResult::InputEmpty, ReadRecordResult::InputEmpty) => {
                Err("the line ends inside a quoted value".into())
            }
            _ => Err(format!("the line has more than {} columns", limits::PAYLOAD_FIELDS)),
        }
    }

    fn cell(&self, index: usize) -> &str {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        let text = str::from_utf8(&self.bytes[start..self.ends[index]]).unwrap_or_default();
        text.trim_matches(|c: char| c.is_whitespace() || c == '\0')
    }

    fn cells(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.count).map(|index| self.cell(index))
    }

    /// The number of cells, not counting trailing empty ones. Spreadsheets pad rows with those, and loggers often end
    /// a line with a delimiter.
    fn width(&self) -> usize {
        self.cells().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn has(&self, name: &str) -> bool {
        self.cells().any(|cell| cell.eq_ignore_ascii_case(name))
    }
}

pub(super) struct CsvParser {
    dialect: Csv,
    row: Row,
    /// Empty while the header is awaited.
    columns: Vec<String>,
    /// Why the rows below the last header would be misread.
    bad_header: Option<String>,
    has_data: bool,
    /// Lines that may be a title, each with the reason to reject it if no header follows.
    title: Vec<(String, String)>,
}

impl CsvParser {
    pub fn new(dialect: Csv) -> CsvParser {
        let row = Row {
            reader: ReaderBuilder::new().delimiter(dialect.delimiter).build(),
            bytes: Vec::new(),
            ends: Vec::new(),
            count: 0,
        };
        CsvParser {
            columns: dialect.columns.clone().unwrap_or_default(),
            dialect,
            row,
            bad_header: None,
            has_data: false,
            title: Vec::new(),
        }
    }

    fn is_all_words(&self) -> bool {
        let is_number = |cell: &str| {
            parse_float(cell).is_some() || (cell.contains(',') && parse_float(&cell.replace(',', ".")).is_some())
        };
        // A header may call a column `on`, so only a row below the columns' names can hold switches.
        let has_switch = || {
            self.row.cells().any(|cell| switch_state(cell).is_some() && !self.columns.iter().any(|name| name == cell))
        };
        let fits_columns = self.row.width() == self.columns.len();
        !(self.row.cells().any(is_number) || fits_columns && has_switch())
    }

    fn is_header(&self) -> bool {
        match &self.dialect.columns {
            Some(columns) => columns.iter().all(|column| self.row.has(column)),
            None if !self.dialect.needed.is_empty() => self.dialect.needed.iter().all(|name| self.row.has(name)),
            // After data rows, a line of words is more likely a sensor's error message, unless it has a column name.
            None if self.has_data => {
                self.is_all_words() && self.columns.iter().any(|name| !name.is_empty() && self.row.has(name))
            }
            None => {
                self.is_all_words() && self.row.width() >= self.columns.len() && !self.row.cell(0).contains([';', '\t'])
            }
        }
    }

    fn take_header(&mut self) {
        let names: Vec<&str> = self.row.cells().take(self.row.width()).collect();
        self.title.clear();
        if let Some(columns) = &self.dialect.columns {
            let is_same = columns.len() == names.len()
                && columns.iter().zip(names).all(|(column, name)| column.eq_ignore_ascii_case(name));
            self.bad_header = (!is_same).then(|| "the header has another order than `columns`, or more of them".into());
            return;
        }
        let repeated =
            (0..names.len()).find(|&index| !names[index].is_empty() && names[..index].contains(&names[index]));
        self.bad_header = repeated.map(|index| format!("the header has `{:.40}` twice", names[index]));
        // A column that the settings refer to takes their spelling, whatever its case in the header.
        let respell = |name: &str| {
            self.dialect.needed.iter().find(|needed| needed.eq_ignore_ascii_case(name)).cloned().unwrap_or(name.into())
        };
        self.columns = names.into_iter().map(respell).collect();
    }

    fn check_shape(&self) -> Result<(), String> {
        let wanted = self.columns.len();
        let found = self.row.count;
        let hint = if self.row.cells().any(|cell| cell.contains([';', '\t', '|'])) || found == 1 {
            "; is `delimiter` right?"
        } else {
            ""
        };
        let namer = if self.dialect.columns.is_some() { "`columns`" } else { "the header" };
        match self.dialect.needed.first() {
            Some(name) if wanted == 0 => {
                Err(format!("no header with `{name}` has come; name the `columns` if there is none{hint}"))
            }
            None if wanted == 0 => Err(format!("no header has come; name the `columns` if there is none{hint}")),
            _ if found >= wanted && self.row.width() <= wanted => Ok(()),
            _ => Err(format!(
                "the line has {found} column{} where {namer} names {wanted}{hint}",
                if found == 1 { "" } else { "s" }
            )),
        }
    }

    fn fill(&self, fields: &mut Fields) -> Result<(), String> {
        if let Some(reason) = &self.bad_header {
            return Err(reason.clone());
        }
        fields.clear();
        for (column, cell) in self.columns.iter().zip(self.row.cells()) {
            if column.is_empty() {
                continue;
            }
            if self.dialect.verbatim.contains(column) {
                fields.push(column, cell);
                continue;
            }
            let plain = plain_number(cell, self.dialect.decimal_comma)
                .map_err(|why| format!("`{column}` {why}; or else list the column under `text`"))?;
            fields.push(column, &plain);
        }
        Ok(())
    }

    /// Rejects the lines that were held as a possible title. Returns whether to go on.
    fn reject_title(&mut self, each: &mut Each) -> bool {
        for (line, reason) in self.title.drain(..) {
            if !each(Some(&line), Err(reason)) {
                return false;
            }
        }
        true
    }

    /// Whether the current row may be part of a title above the header.
    fn may_be_title(&self, fits_columns: bool) -> bool {
        if self.has_data || self.title.len() >= MAX_TITLE_LINES || !self.is_all_words() {
            return false;
        }
        if !fits_columns {
            return true;
        }
        // A spreadsheet pads a title with empty cells, so that it fits the columns.
        self.row.width() == 1 && self.columns.len() > 1
    }

    /// Parses one line. Returns whether to go on.
    fn line(&mut self, line: &str, fields: &mut Fields, each: &mut Each) -> bool {
        if let Err(reason) = self.row.read(line) {
            return each(Some(line), Err(reason));
        }
        if self.row.width() == 0 {
            return true;
        }
        if self.is_header() {
            self.take_header();
            return match &self.bad_header {
                Some(reason) => each(Some(line), Err(reason.clone())),
                None => true,
            };
        }
        let shape = self.check_shape();
        if self.may_be_title(shape.is_ok()) {
            let quoted = line.chars().take(limits::QUOTED_BYTES).collect();
            let reason = shape.err().unwrap_or("no number or boolean in it".into());
            self.title.push((quoted, reason));
            return true;
        }
        if shape.is_ok() {
            self.has_data = true;
        }
        if !self.reject_title(each) {
            return false;
        }
        let filled = shape.and_then(|()| self.fill(fields));
        each(Some(line), filled.map(|()| fields))
    }
}

impl Parser for CsvParser {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        each_line(payload, |line| self.line(line, fields, each))
    }

    fn finish(&mut self, _: &mut Fields, each: &mut Each) {
        self.reject_title(each);
        if self.dialect.columns.is_none() {
            let names = std::mem::take(&mut self.columns).join(",");
            if !self.has_data && !names.is_empty() {
                each(Some(&names), Err("a header came, and no row that fits it".into()));
            }
        }
        self.bad_header = None;
        self.has_data = false;
    }
}
