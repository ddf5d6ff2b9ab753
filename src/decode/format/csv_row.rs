//! Splits a row of CSV into its cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use crate::model::limits;

pub(super) const OPEN_QUOTE: &str = "the line ends inside a quoted value";

/// The cells of one line.
pub(super) struct Row {
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub count: usize,
}

impl Row {
    pub fn new(delimiter: u8) -> Row {
        Row { reader: ReaderBuilder::new().delimiter(delimiter).build(), bytes: Vec::new(), ends: Vec::new(), count: 0 }
    }

    pub fn read(&mut self, line: &str) -> Result<(), String> {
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
            (ReadRecordResult::InputEmpty, ReadRecordResult::InputEmpty) => Err(OPEN_QUOTE.into()),
            _ => Err(format!("the line has more than {} columns", limits::PAYLOAD_FIELDS)),
        }
    }

    pub fn cell(&self, index: usize) -> &str {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        let text = str::from_utf8(&self.bytes[start..self.ends[index]]).unwrap_or_default();
        text.trim_matches(|c: char| c.is_whitespace() || c == '\0')
    }

    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.count).map(|index| self.cell(index))
    }

    /// The number of cells, not counting trailing empty ones. Spreadsheets pad rows with those, and loggers often end
    /// a line with a delimiter.
    pub fn width(&self) -> usize {
        self.cells().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn has(&self, name: &str) -> bool {
        self.cells().any(|cell| cell.eq_ignore_ascii_case(name))
    }
}
