//! The `csv` format: one reading a line, in the configured columns.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::fields::Fields;
use super::format::{Each, Parser};

pub(super) struct Csv {
    columns: Vec<String>,
    reader: Reader,
    cells: Vec<u8>,
    ends: Vec<usize>,
}

impl Csv {
    pub(super) fn new(columns: Vec<String>, delimiter: u8) -> Csv {
        // One end more than there are columns: many loggers print a delimiter after every value.
        let ends = vec![0; columns.len() + 1];
        Csv { columns, reader: ReaderBuilder::new().delimiter(delimiter).build(), cells: Vec::new(), ends }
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
            str::from_utf8(&self.cells[start..self.ends[at]]).unwrap_or_default().trim()
        };
        if (0..found).all(|at| cell(at).is_empty()) {
            return Ok(false);
        }
        if found == wanted + 1 && cell(wanted).is_empty() {
            found = wanted;
        }
        if found != wanted {
            return Err(miscount(&if found == 1 { "1 column".into() } else { format!("{found} columns") }));
        }
        let names = |column: &String, at: usize| column.eq_ignore_ascii_case(cell(at));
        if self.columns.iter().all(|column| (0..found).any(|at| names(column, at))) {
            let in_order = self.columns.iter().enumerate().all(|(at, column)| names(column, at));
            return if in_order { Ok(false) } else { Err("this header has another order than `columns`".into()) };
        }
        fields.clear();
        for (at, column) in self.columns.iter().enumerate().filter(|(at, _)| !cell(*at).is_empty()) {
            fields.push(column, cell(at));
        }
        Ok(true)
    }
}

impl Parser for Csv {
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        for line in payload.split(['\n', '\r']).filter(|line| !line.is_empty()) {
            let go_on = match self.row(line, fields) {
                Ok(true) => each(line, fields.within_limits()),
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
