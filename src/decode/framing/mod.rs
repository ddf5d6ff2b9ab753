//! Cuts a stream of bytes into frames, in bounded memory.

mod cut;
mod settings;

use std::sync::Arc;

use cut::Cut;

use crate::model::binary::NumberLayout;
use crate::model::checksum::Checksum;
use crate::model::limits;
use crate::model::time::{Span, Wall};

pub(crate) use settings::FramingSetting;
#[cfg(test)]
pub(crate) use settings::FramingTable;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// Ended by LF, CR or CRLF.
    #[default]
    Lines,
    /// Consistent overhead byte stuffing, ended by a zero.
    Cobs,
    Marked(Arc<Marks>),
    /// The source gathers bytes until a pause of this length, so each of its reads is a frame.
    Pause(Span),
    /// From a line that starts with `/` to one that starts with `!`.
    Dsmr,
    /// Up to the byte after the label `Checksum`.
    VeDirect,
}

/// What a frame starts and ends with, and how long it is. It has an end or a length.
#[derive(Debug, PartialEq, Eq)]
pub struct Marks {
    start: Vec<u8>,
    end: Vec<u8>,
    length: Option<Length>,
    checksum: Option<FrameChecksum>,
}

#[derive(Debug, PartialEq, Eq)]
enum Length {
    Fixed(usize),
    /// The frame has as many bytes as the number at `at`, and `add` more.
    Field {
        at: usize,
        layout: NumberLayout,
        add: usize,
        max: usize,
    },
}

/// It stands right before the frame's end, and covers the bytes from `from` up to itself.
#[derive(Debug, PartialEq, Eq)]
struct FrameChecksum {
    kind: Checksum,
    from: usize,
    is_little_endian: bool,
}

impl Framing {
    /// The bytes that may be a frame's last, if a frame has nothing else to be recognised by. Such a stream can't be
    /// joined in mid-frame.
    pub fn last_bytes(&self) -> Option<[u8; 2]> {
        match self {
            Framing::Lines => Some(*b"\n\r"),
            Framing::Cobs => Some([0; 2]),
            Framing::Marked(marks) if marks.start.is_empty() && marks.length.is_none() => {
                marks.end.last().map(|last| [*last; 2])
            }
            Framing::Marked(_) | Framing::Pause(_) | Framing::Dsmr | Framing::VeDirect => None,
        }
    }

    /// The index of the first of the [`last_bytes`](Self::last_bytes).
    pub fn find_end(&self, bytes: &[u8]) -> Option<usize> {
        self.last_bytes().and_then(|[one, other]| memchr::memchr2(one, other, bytes))
    }

    /// What makes a file's last frame whole.
    pub fn file_end(&self) -> &'static [u8] {
        match self {
            Framing::Lines | Framing::Dsmr => b"\n",
            Framing::Cobs => b"\0",
            Framing::Marked(_) | Framing::Pause(_) | Framing::VeDirect => b"",
        }
    }
}

pub(crate) enum Frame<'a> {
    Whole(&'a [u8]),
    /// The start of a frame that exceeded the limit. The rest of the frame is dropped.
    TooLong(&'a [u8]),
    /// Bytes that are no frame, and why.
    Broken(&'a [u8], &'static str),
}

/// A device that pauses for this long has ended its frame.
const STALL: Span = Span(250);
const NOISE: &str = "these bytes came outside a frame; if no frame is found, check `framing` and `baud`";

#[derive(Clone)]
pub(crate) struct Framer {
    framing: Framing,
    limit: usize,
    /// The bytes of the frame that has begun.
    partial: Vec<u8>,
    /// The first bytes that have come since the last frame, and before the start of the next.
    noise: Vec<u8>,
    /// This many of the next bytes belong to a frame that has been reported as broken.
    reported: usize,
    last_arrival: Option<Wall>,
    /// The stream has paused since the frame began, so its start may have been noise.
    has_stalled: bool,
}

pub(super) fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0 || byte.is_ascii_whitespace())
}

impl Framer {
    pub fn new(framing: Framing, limit: usize) -> Framer {
        Framer {
            framing,
            limit,
            partial: Vec::new(),
            noise: Vec::new(),
            reported: 0,
            last_arrival: None,
            has_stalled: false,
        }
    }

    /// Takes the time of the next read, which is absent in a plain file.
    pub fn note_arrival(&mut self, arrival: Option<Wall>) {
        let last = std::mem::replace(&mut self.last_arrival, arrival);
        if last.zip(arrival).is_some_and(|(last, arrival)| arrival - last >= STALL) {
            self.note_stall();
        }
    }

    pub fn note_stall(&mut self) {
        self.has_stalled = !self.partial.is_empty();
    }

    /// Calls `each` for every frame that these bytes complete. Empty frames are skipped.
    pub fn feed<E>(&mut self, bytes: &[u8], mut each: impl FnMut(Frame) -> Result<(), E>) -> Result<(), E> {
        match self.framing {
            Framing::Lines | Framing::Cobs => self.feed_to_end_bytes(bytes, each),
            Framing::Pause(_) if bytes.is_empty() => Ok(()),
            Framing::Pause(_) if bytes.len() > self.limit => each(Frame::TooLong(bytes)),
            Framing::Pause(_) => each(Frame::Whole(bytes)),
            Framing::Marked(_) | Framing::Dsmr | Framing::VeDirect => self.feed_to_cuts(bytes, &mut each),
        }
    }

    /// A frame that lies within one read is not copied.
    fn feed_to_end_bytes<E>(
        &mut self,
        mut bytes: &[u8],
        mut each: impl FnMut(Frame) -> Result<(), E>,
    ) -> Result<(), E> {
        while !bytes.is_empty() {
            let end = self.framing.find_end(bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            if self.reported > 0 {
                // The oversized frame has already been reported.
            } else if self.partial.len() + piece.len() > self.limit {
                self.reported = usize::MAX;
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
            self.reported = 0;
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    fn feed_to_cuts<E>(&mut self, bytes: &[u8], each: &mut dyn FnMut(Frame) -> Result<(), E>) -> Result<(), E> {
        let mut searched = self.partial.len();
        let mut buffer = std::mem::take(&mut self.partial);
        buffer.extend_from_slice(bytes);
        // Noise can look like the start of a long frame, which would hold back the true ones after it.
        let last_frame = if self.has_stalled { self.framing.last_frame(&buffer).unwrap_or(0) } else { 0 };
        let mut used = 0;
        loop {
            let rest = &buffer[used..];
            let cut = match self.framing.cut(rest, std::mem::take(&mut searched)) {
                Cut::Wait if used < last_frame => {
                    Cut::Broken { reason: cut::CUT_SHORT, length: last_frame - used, skip: 1 }
                }
                cut => cut,
            };
            let length = match cut {
                Cut::Wait if rest.len() <= self.limit + cut::MAX_MARK_BYTES * 2 => break,
                Cut::Wait => {
                    self.report(Frame::TooLong(rest), each)?;
                    self.reported = usize::MAX;
                    // The end may have begun.
                    rest.len() - cut::MAX_MARK_BYTES
                }
                Cut::Noise(length) => {
                    self.keep_noise(&rest[self.reported.min(length)..length], each)?;
                    length
                }
                Cut::Broken { reason, length, skip } => {
                    self.report(Frame::Broken(&rest[..length], reason), each)?;
                    self.reported = if self.reported == 0 { length } else { self.reported.min(length) };
                    skip
                }
                Cut::Frame { content, length } => {
                    let is_tail = std::mem::take(&mut self.reported) > 0 && !self.framing.has_start();
                    match &rest[content] {
                        content if content.is_empty() || is_tail => {}
                        content if content.len() > self.limit => self.report(Frame::TooLong(content), each)?,
                        content => self.report(Frame::Whole(content), each)?,
                    }
                    length
                }
            };
            used += length;
            self.reported = self.reported.saturating_sub(length);
        }
        self.has_stalled &= used == 0;
        buffer.drain(..used);
        self.partial = buffer;
        Ok(())
    }

    /// Reports a frame after the noise before it, unless it lies within a frame that has been reported.
    fn report<E>(&mut self, frame: Frame, each: &mut dyn FnMut(Frame) -> Result<(), E>) -> Result<(), E> {
        let noise = std::mem::take(&mut self.noise);
        if !is_padding(&noise) {
            each(Frame::Broken(&noise, NOISE))?;
        }
        if self.reported == 0 { each(frame) } else { Ok(()) }
    }

    /// Noise without end, as at a wrong baud rate, is reported piece by piece.
    fn keep_noise<E>(&mut self, noise: &[u8], each: &mut dyn FnMut(Frame) -> Result<(), E>) -> Result<(), E> {
        for piece in noise.chunks(limits::QUOTED_BYTES) {
            let (filling, rest) = piece.split_at(piece.len().min(limits::QUOTED_BYTES - self.noise.len()));
            self.noise.extend_from_slice(filling);
            if self.noise.len() == limits::QUOTED_BYTES {
                let full = std::mem::replace(&mut self.noise, rest.into());
                if !is_padding(&full) {
                    each(Frame::Broken(&full, NOISE))?;
                }
            }
        }
        Ok(())
    }

    /// Ends the stream, and returns what has come since the last frame.
    pub fn interrupt(&mut self) -> Vec<u8> {
        let partial = std::mem::take(&mut self.partial);
        let unreported = &partial[std::mem::take(&mut self.reported).min(partial.len())..];
        [&std::mem::take(&mut self.noise), unreported].concat()
    }
}
