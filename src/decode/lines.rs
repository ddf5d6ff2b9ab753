//! Cuts a stream of bytes into lines at LF, CR or CRLF, in bounded memory.

pub(super) enum Line<'a> {
    Whole(&'a [u8]),
    /// The start of a line that passed the limit. The rest of it is dropped.
    TooLong(&'a [u8]),
}

pub(super) struct Lines {
    partial: Vec<u8>,
    limit: usize,
    dropping: bool,
}

impl Lines {
    pub(super) fn new(limit: usize) -> Lines {
        Lines { partial: Vec::new(), limit, dropping: false }
    }

    /// Calls `each` for every line that these bytes complete. Empty lines are skipped.
    pub(super) fn feed<E>(&mut self, mut bytes: &[u8], mut each: impl FnMut(Line) -> Result<(), E>) -> Result<(), E> {
        while !bytes.is_empty() {
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            if self.dropping {
                // Already reported.
            } else if self.partial.len() + piece.len() > self.limit {
                self.dropping = true;
                let start = std::mem::take(&mut self.partial);
                each(Line::TooLong(if start.is_empty() { piece } else { &start }))?;
            } else if end.is_none() || !self.partial.is_empty() {
                self.partial.extend_from_slice(piece);
            } else if !piece.is_empty() {
                each(Line::Whole(piece))?;
            }
            let Some(end) = end else { break };
            if !self.partial.is_empty() {
                each(Line::Whole(&self.partial))?;
                self.partial.clear();
            }
            self.dropping = false;
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// Ends the stream, and returns the line that it left unfinished.
    pub(super) fn interrupt(&mut self) -> Vec<u8> {
        self.dropping = false;
        std::mem::take(&mut self.partial)
    }
}
