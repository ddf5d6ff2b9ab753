//! The `csv` format: one reading a line, in the columns of the settings or of a header.

use hashbrown::HashMap;
use serde::Deserialize;

use super::csv_row::{OPEN_QUOTE, Row};
use super::parser::each_line;
use super::spreadsheet::plain_number;
use super::{DecimalCommas, Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::model::limits;
use crate::model::value::{parse_float, switch_state};
use crate::settings::{self, Delimiter, Setting, Spanned, Text, distinct, value};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct CsvKeys {
    /// `csv`, `json`, `cbor`: the names of the columns. Default: for `csv`, those in the header.
    columns: Setting<Vec<Spanned<String>>>,
    /// `csv`: what separates the columns. Default: `","`.
    delimiter: Setting<Text<Delimiter>>,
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
            decimal_comma: setup.decimal_comma,
            needed: setup.needed.clone(),
            verbatim: setup.verbatim.clone(),
        })
    }
}

impl Format for Csv {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(CsvParser::new(self.clone()))
    }

    fn decimal_commas(&self) -> DecimalCommas {
        DecimalCommas::Nowhere
    }

    fn fields(&self) -> Option<Vec<&str>> {
        self.columns.as_ref().map(|columns| columns.iter().map(String::as_str).collect())
    }
}

/// The maximum number of lines above a header that are skipped as a title.
const MAX_TITLE_LINES: usize = 20;
/// The most lines of one row, and their bytes.
const MAX_ROW_LINES: usize = 50;
const MAX_ROW_BYTES: usize = 16 << 10;
/// Campbell's loggers write a row about themselves, and then these: the names, the units, and how each value was
/// processed.
const TOA5_ROWS: u8 = 3;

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
    /// The lines of a row that has a line break in a quoted cell, so far.
    unfinished: Vec<String>,
    /// How many rows of a TOA5 file's header have yet to come.
    toa5_rows: u8,
}

impl CsvParser {
    pub fn new(dialect: Csv) -> CsvParser {
        let row = Row::new(dialect.delimiter);
        CsvParser {
            columns: dialect.columns.clone().unwrap_or_default(),
            dialect,
            row,
            bad_header: None,
            has_data: false,
            title: Vec::new(),
            unfinished: Vec::new(),
            toa5_rows: 0,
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
        self.bad_header = None;
        // A column that the settings refer to takes their spelling, whatever its case in the header.
        let respell = |name: &str| {
            self.dialect.needed.iter().find(|needed| needed.eq_ignore_ascii_case(name)).cloned().unwrap_or(name.into())
        };
        self.columns = numbered_apart(names.into_iter().map(respell).collect());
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

    /// Rejects the lines of a row whose quote was never closed. Returns whether to go on.
    fn reject_unfinished(&mut self, each: &mut Each) -> bool {
        self.unfinished.drain(..).all(|line| each(Some(&line), Err(OPEN_QUOTE.into())))
    }

    /// Parses one line. Returns whether to go on.
    fn line(&mut self, line: &str, fields: &mut Fields, each: &mut Each) -> bool {
        if !self.unfinished.is_empty() {
            // A line that is a row by itself shows that the quote was noise.
            let is_row = self.row.read(line).is_ok() && self.check_shape().is_ok() && !self.is_all_words();
            let joined = self.unfinished.join("\n") + "\n" + line;
            if !is_row && self.unfinished.len() < MAX_ROW_LINES && joined.len() <= MAX_ROW_BYTES {
                if self.row.read(&joined).is_err() {
                    self.unfinished.push(line.into());
                    return true;
                }
                if self.is_header() || self.check_shape().is_ok() {
                    self.unfinished.clear();
                    return self.take_row(&joined, fields, each);
                }
            }
            if !self.reject_unfinished(each) {
                return false;
            }
        }
        match self.row.read(line) {
            Ok(()) => self.take_row(line, fields, each),
            Err(reason) if reason == OPEN_QUOTE && line.len() < MAX_ROW_BYTES => {
                self.unfinished.push(line.into());
                true
            }
            Err(reason) => each(Some(line), Err(reason)),
        }
    }

    /// Takes the row that has been read from `line`. Returns whether to go on.
    fn take_row(&mut self, line: &str, fields: &mut Fields, each: &mut Each) -> bool {
        let toa5_rows = self.toa5_rows;
        self.toa5_rows = if self.row.cell(0) == "TOA5" { TOA5_ROWS } else { toa5_rows.saturating_sub(1) };
        let is_about_columns =
            (1..TOA5_ROWS).contains(&toa5_rows) && !self.row.cell(0).starts_with(|first: char| first.is_ascii_digit());
        if self.row.width() == 0 || self.toa5_rows == TOA5_ROWS || is_about_columns {
            return true;
        }
        if toa5_rows == TOA5_ROWS || self.is_header() {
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

/// The second column of a name gets `_2` added, and so on.
fn numbered_apart(names: Vec<String>) -> Vec<String> {
    let mut last_numbers = HashMap::<String, usize>::from_iter(names.iter().map(|name| (name.clone(), 0)));
    let number = |name: String| loop {
        let last = last_numbers.entry_ref(&name).or_default();
        *last += 1;
        if *last == 1 || name.is_empty() {
            return name;
        }
        let numbered = format!("{name}_{last}");
        if !last_numbers.contains_key(&numbered) {
            return numbered;
        }
    };
    names.into_iter().map(number).collect()
}

impl Parser for CsvParser {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        each_line(payload, |line| self.line(line, fields, each))
    }

    fn finish(&mut self, _: &mut Fields, each: &mut Each) {
        self.reject_title(each);
        self.reject_unfinished(each);
        self.toa5_rows = 0;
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
