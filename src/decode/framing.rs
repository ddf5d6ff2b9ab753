//! Cuts a stream of bytes into frames, in bounded memory.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    // Ended by LF, CR or CRLF.
    #[default]
    Lines,
    // Consistent overhead byte stuffing, ended by a zero.
    Cobs,
}

impl Framing {
    /// The index of the first byte that ends a frame.
    pub fn find_end(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Framing::Lines => memchr::memchr2(b'\n', b'\r', bytes),
            Framing::Cobs => memchr::memchr(0, bytes),
        }
    }

    pub fn is_end(self, byte: u8) -> bool {
        match self {
            Framing::Lines => matches!(byte, b'\n' | b'\r'),
            Framing::Cobs => byte == 0,
        }
    }

    pub fn end(self) -> &'static [u8] {
        match self {
            Framing::Lines => b"\n",
            Framing::Cobs => b"\0",
        }
    }
}

pub(super) enum Frame<'a> {
    Whole(&'a [u8]),
    /// The start of a frame that exceeded the limit. The rest of the frame is dropped.
    TooLong(&'a [u8]),
}

pub(super) struct Framer {
    framing: Framing,
    partial: Vec<u8>,
    limit: usize,
    dropping: bool,
}

impl Framer {
    pub(super) fn new(framing: Framing, limit: usize) -> Framer {
        Framer { framing, partial: Vec::new(), limit, dropping: false }
    }

    /// Calls `each` for every frame that these bytes complete. Empty frames are skipped.
    pub(super) fn feed<E>(&mut self, mut bytes: &[u8], mut each: impl FnMut(Frame) -> Result<(), E>) -> Result<(), E> {
        while !bytes.is_empty() {
            let end = self.framing.find_end(bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            if self.dropping {
                // The oversized frame has already been reported.
            } else if self.partial.len() + piece.len() > self.limit {
                self.dropping = true;
                let start = std::mem::take(&mut self.partial);
                each(Frame::TooLong(if start.is_empty() { piece } else { &start }))?;
            } else if end.is_none() || !self.partial.is_empty() {
                self.partial.extend_from_slice(piece);
            } else if !piece.is_empty() {
                each(Frame::Whole(piece))?;
            }
            let Some(end) = end else { break };
            if !self.partial.is_empty() {
                each(Frame::Whole(&self.partial))?;
                self.partial.clear();
            }
            self.dropping = false;
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// Ends the stream, and returns the unfinished frame.
    pub(super) fn interrupt(&mut self) -> Vec<u8> {
        self.dropping = false;
        std::mem::take(&mut self.partial)
    }
}
