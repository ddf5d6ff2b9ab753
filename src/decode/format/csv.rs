//! The `csv` format: one reading a line, in the columns of the settings or of a header.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use serde::Deserialize;

use super::parser::each_line;
use super::spreadsheet::plain_number;
use super::{Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::model::limits;
use crate::model::value::parse_float;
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
    /// Absent if a header names them.
    columns: Option<Vec<String>>,
    /// Columns that the settings need, by which a header is told from a title or a row of units.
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

/// So many lines above a header are taken for its title.
const TITLE_LINES: usize = 20;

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
        let (result, _, bytes, ended) = self.reader.read_record(line.as_bytes(), &mut self.bytes, &mut self.ends);
        let (end, _, _, last) = self.reader.read_record(b"\n", &mut self.bytes[bytes..], &mut self.ends[ended..]);
        self.count = ended + last;
        match (result, end) {
            (ReadRecordResult::InputEmpty, ReadRecordResult::Record) => Ok(()),
            (ReadRecordResult::InputEmpty, ReadRecordResult::InputEmpty) => {
                Err("the line ends inside a quoted value".into())
            }
            _ => Err(format!("the line has more than {} columns", limits::PAYLOAD_FIELDS)),
        }
    }

    fn cell(&self, at: usize) -> &str {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        let text = str::from_utf8(&self.bytes[start..self.ends[at]]).unwrap_or_default();
        text.trim_matches(|c: char| c.is_whitespace() || c == '\0')
    }

    fn cells(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.count).map(|at| self.cell(at))
    }

    /// Without the empty cells at its end, with which spreadsheets pad and loggers end a line.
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
    /// Lines that are a title if a header follows, and else are rejected for these reasons.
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
        self.row.cells().all(|cell| {
            parse_float(cell).is_none() && (!cell.contains(',') || parse_float(&cell.replace(',', ".")).is_none())
        })
    }

    fn is_header(&self) -> bool {
        match &self.dialect.columns {
            Some(columns) => columns.iter().all(|column| self.row.has(column)),
            None if !self.dialect.needed.is_empty() => self.dialect.needed.iter().all(|name| self.row.has(name)),
            // Among the data, words are more likely a sensor's complaint.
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
                && columns.iter().zip(names).all(|(own, name)| own.eq_ignore_ascii_case(name));
            self.bad_header = (!is_same).then(|| "the header has another order than `columns`, or more of them".into());
            return;
        }
        let twice = (0..names.len()).find(|&at| !names[at].is_empty() && names[..at].contains(&names[at]));
        self.bad_header = twice.map(|at| format!("the header has `{:.40}` twice", names[at]));
        let as_needed = |name: &str| {
            self.dialect.needed.iter().find(|needed| needed.eq_ignore_ascii_case(name)).cloned().unwrap_or(name.into())
        };
        self.columns = names.into_iter().map(as_needed).collect();
    }

    fn check_shape(&self) -> Result<(), String> {
        let (wanted, found) = (self.columns.len(), self.row.count);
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
        self.bad_header.clone().map_or(Ok(()), Err)?;
        fields.clear();
        for (column, cell) in self.columns.iter().zip(self.row.cells()).filter(|(column, _)| !column.is_empty()) {
            let plain = if self.dialect.verbatim.contains(column) {
                Ok(cell.into())
            } else {
                plain_number(cell, self.dialect.decimal_comma)
            };
            fields
                .push(column, &plain.map_err(|why| format!("`{column}` {why}; or else list the column under `text`"))?);
        }
        Ok(())
    }

    fn reject_title(&mut self, each: &mut Each) -> bool {
        self.title.drain(..).all(|(line, reason)| each(Some(&line), Err(reason)))
    }

    fn line(&mut self, line: &str, fields: &mut Fields, each: &mut Each) -> bool {
        if let Err(reason) = self.row.read(line) {
            return each(Some(line), Err(reason));
        }
        if self.row.width() == 0 {
            return true;
        }
        if self.is_header() {
            self.take_header();
            return self.bad_header.clone().is_none_or(|reason| each(Some(line), Err(reason)));
        }
        let shape = self.check_shape();
        if !self.has_data
            && self.title.len() < TITLE_LINES
            && self.is_all_words()
            && (shape.is_err() || self.row.width() == 1 && self.columns.len() > 1)
        {
            self.title.push((
                line.chars().take(limits::QUOTED_BYTES).collect(),
                shape.err().unwrap_or("no number or boolean in it".into()),
            ));
            return true;
        }
        self.has_data |= shape.is_ok();
        self.reject_title(each) && each(Some(line), shape.and_then(|()| self.fill(fields)).map(|()| fields))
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
        (self.bad_header, self.has_data) = (None, false);
    }
}
