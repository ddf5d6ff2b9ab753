//! The `csv` format: one reading a line, in the configured columns.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::fields::{Fields, number};
use super::format::{Each, Parser};

pub(super) struct Csv {
    columns: Vec<String>,
    decimal_comma: bool,
    /// The last header had the columns in another order, so the rows below it would be misread.
    is_misordered: bool,
    reader: Reader,
    cells: Vec<u8>,
    ends: Vec<usize>,
}

impl Csv {
    pub(super) fn new(columns: Vec<String>, delimiter: u8, decimal_comma: bool) -> Csv {
        // One end more than there are columns: many loggers print a delimiter after every value.
        let ends = vec![0; columns.len() + 1];
        Csv {
            columns,
            decimal_comma,
            is_misordered: false,
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            cells: Vec::new(),
            ends,
        }
    }

    /// Fills `fields`, unless the line is the header or an empty row.
    fn row(&mut self, line: &str, fields: &mut Fields) -> Result<bool, String> {
        let wanted = self.columns.len();
        let miscount = |found: &str| format!("the line has {found} where `columns` names {wanted}");
        self.reader.reset();
        self.cells.resize(line.len() + 1, 0);
        let (result, _, bytes, ended) = self.reader.read_record(line.as_bytes(), &mut self.cells, &mut self.ends);
        let (end, _, _, last) = self.reader.read_record(b"\n", &mut self.cells[bytes..], &mut self.ends[ended..]);
        if result != ReadRecordResult::InputEmpty || ended == self.ends.len() {
            return Err(miscount("more columns"));
        }
        if end != ReadRecordResult::Record {
            return Err("the line ends inside a quoted value".into());
        }
        let mut found = ended + last;
        let cell = |at: usize| {
            let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
            str::from_utf8(&self.cells[start..self.ends[at]])
                .unwrap_or_default()
                .trim_matches(|c: char| c.is_whitespace() || c == '\0')
        };
        if (0..found).all(|at| cell(at).is_empty()) {
            return Ok(false);
        }
        if found == wanted + 1 && cell(wanted).is_empty() {
            found = wanted;
        }
        match found {
            _ if found == wanted => {}
            1 => return Err(miscount("1 column") + "; is `delimiter` right?"),
            _ => return Err(miscount(&format!("{found} columns"))),
        }
        let names = |column: &String, at: usize| column.eq_ignore_ascii_case(cell(at));
        let is_header = self.columns.iter().all(|column| (0..found).any(|at| names(column, at)));
        if is_header {
            self.is_misordered = !self.columns.iter().enumerate().all(|(at, column)| names(column, at));
        }
        if self.is_misordered {
            return Err("the header has another order than `columns`".into());
        } else if is_header {
            return Ok(false);
        }
        fields.clear();
        for (at, column) in self.columns.iter().enumerate() {
            let pointed =
                cell(at).contains(',').then(|| cell(at).replace(',', ".")).filter(|text| number(text).is_some());
            if pointed.is_some() && !self.decimal_comma {
                return Err(format!(
                    "`{column}` has a comma in its number; if that is a decimal comma, set decimal_comma = true"
                ));
            }
            fields.push(column, pointed.as_deref().unwrap_or(cell(at)));
        }
        Ok(true)
    }
}

impl Parser for Csv {
    fn restart(&mut self) {
        self.is_misordered = false;
    }

    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        for line in payload.split(['\n', '\r']).filter(|line| !line.is_empty()) {
            let go_on = match self.row(line, fields) {
                Ok(true) => each(line, Ok(fields)),
                Ok(false) => true,
                Err(reason) => each(line, Err(reason)),
            };
            if !go_on {
                break;
            }
        }
        Ok(())
    }
}
