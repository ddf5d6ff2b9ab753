//! Finds the first frame in the bytes of a stream.

use std::ops::Range;

use memchr::memmem;

use super::{FrameChecksum, Framing, Length, Marks};
use crate::model::binary;

/// The most bytes of a start or an end.
pub(super) const MAX_MARK_BYTES: usize = 32;
const VE_DIRECT_END: &[u8] = b"Checksum\t";
pub(super) const CUT_SHORT: &str = "the frame was cut short: another began before its end";
const BAD_CHECKSUM: &str = "the frame's checksum is wrong";

/// What the bytes begin with.
pub(super) enum Cut {
    Wait,
    Noise(usize),
    Frame {
        content: Range<usize>,
        length: usize,
    },
    /// The next frame is looked for `skip` bytes on, since a false start may hide a true one.
    Broken {
        reason: &'static str,
        length: usize,
        skip: usize,
    },
}

fn find_from(bytes: &[u8], from: usize, mark: &[u8]) -> Option<usize> {
    memmem::find(bytes.get(from..)?, mark).map(|index| from + index)
}

/// Absent if the bytes begin with `start`.
fn before_start(bytes: &[u8], start: &[u8]) -> Option<Cut> {
    let may_begin_at = |index: &usize| start.starts_with(&bytes[*index..]);
    match memmem::find(bytes, start) {
        Some(0) => None,
        Some(index) => Some(Cut::Noise(index)),
        None => match (bytes.len().saturating_sub(start.len())..=bytes.len()).find(may_begin_at) {
            Some(0) | None => Some(Cut::Wait),
            Some(index) => Some(Cut::Noise(index)),
        },
    }
}

impl Framing {
    /// Whether the end of a frame can be told from a whole one.
    pub(super) fn has_start(&self) -> bool {
        self.last_bytes().is_none() && *self != Framing::VeDirect
    }

    /// Where a whole frame begins that has its length in it, and ends with these bytes.
    pub(super) fn last_frame(&self, bytes: &[u8]) -> Option<usize> {
        let Framing::Marked(marks) = self else { return None };
        let length @ Length::Field { at, layout, add, .. } = marks.length.as_ref()? else { return None };
        (0..bytes.len()).rfind(|start| {
            let frame = &bytes[*start..];
            frame.starts_with(&marks.start)
                && layout.bits(frame, *at) == frame.len().checked_sub(*add).map(|stated| stated as u64)
                && matches!(marks.cut_by_length(length, frame), Cut::Frame { .. })
        })
    }

    /// The first `searched` bytes are known to have no whole frame.
    pub(super) fn cut(&self, bytes: &[u8], searched: usize) -> Cut {
        let from = searched.saturating_sub(MAX_MARK_BYTES);
        match self {
            _ if bytes.is_empty() => Cut::Wait,
            Framing::Marked(marks) => before_start(bytes, &marks.start).unwrap_or_else(|| match &marks.length {
                Some(length) => marks.cut_by_length(length, bytes),
                None => marks.cut_at_end(bytes, from),
            }),
            Framing::Dsmr => before_start(bytes, b"/").unwrap_or_else(|| cut_dsmr(bytes, from)),
            _ => match find_from(bytes, from, VE_DIRECT_END).map(|index| index + VE_DIRECT_END.len() + 1) {
                Some(length) if length <= bytes.len() => Cut::Frame { content: 0..length, length },
                _ => Cut::Wait,
            },
        }
    }
}

fn cut_dsmr(bytes: &[u8], from: usize) -> Cut {
    /// `!`, four digits and a line end.
    const LAST_LINE_BYTES: usize = 6;
    for index in memchr::memchr2_iter(b'\n', b'/', &bytes[from..]).map(|index| from + index) {
        let (line, rest) = (index + 1, &bytes[index + 1..]);
        if bytes[index] == b'/' {
            // A telegram may be cut short in mid-line. The next begins with its maker's three letters, and a digit.
            let is_header =
                |[maker @ .., digit]: &[u8; 4]| maker.iter().all(u8::is_ascii_alphabetic) && digit.is_ascii_digit();
            if index > 0 && rest.first_chunk().is_some_and(is_header) {
                return Cut::Broken { reason: CUT_SHORT, length: index, skip: index };
            }
            continue;
        }
        match rest.first() {
            Some(b'/') => return Cut::Broken { reason: CUT_SHORT, length: line, skip: line },
            Some(b'!') => {
                let end = rest.iter().take(LAST_LINE_BYTES).position(|byte| b"\r\n".contains(byte));
                let end = end.or((rest.len() >= LAST_LINE_BYTES).then_some(LAST_LINE_BYTES - 1));
                return end.map_or(Cut::Wait, |end| Cut::Frame { content: 0..line + end, length: line + end });
            }
            _ => {}
        }
    }
    Cut::Wait
}

impl FrameChecksum {
    /// `frame` lacks its end.
    fn holds(&self, frame: &[u8]) -> bool {
        let Some(at) = frame.len().checked_sub(self.kind.bytes()) else { return false };
        let sent = binary::unsigned(&frame[at..], self.is_little_endian);
        frame.get(self.from..at).is_some_and(|covered| u64::from(self.kind.of(covered)) == sent)
    }
}

impl Marks {
    fn has_bad_checksum(&self, frame: &[u8]) -> bool {
        self.checksum.as_ref().is_some_and(|checksum| !checksum.holds(frame))
    }

    fn cut_by_length(&self, length: &Length, bytes: &[u8]) -> Cut {
        let broken = |reason, length| Cut::Broken { reason, length, skip: 1 };
        let length = match *length {
            Length::Fixed(length) => length,
            Length::Field { at, layout, add, max } => {
                let Some(stated) = layout.bits(bytes, at) else { return Cut::Wait };
                let header = (at + layout.bytes).max(self.start.len());
                match usize::try_from(stated).ok().and_then(|stated| stated.checked_add(add)) {
                    Some(length) if (header + self.end.len()..=max).contains(&length) => length,
                    _ => return broken("the length in the frame is too small, or over `max_length`", header),
                }
            }
        };
        let Some(frame) = bytes.get(..length) else { return Cut::Wait };
        match frame.strip_suffix(&self.end[..]) {
            None => broken("the frame lacks its `end`", length),
            Some(checked) if self.has_bad_checksum(checked) => broken(BAD_CHECKSUM, length),
            Some(_) => Cut::Frame { content: 0..length, length },
        }
    }

    /// The frame whose end begins at `index`, if its checksum is right.
    fn frame_up_to(&self, bytes: &[u8], index: usize) -> Option<Cut> {
        let checksum_bytes = self.checksum.as_ref().map_or(0, |checksum| checksum.kind.bytes());
        let end = index.checked_sub(checksum_bytes).filter(|end| *end >= self.start.len())?;
        let is_whole = bytes.get(index..)?.starts_with(&self.end) && !self.has_bad_checksum(&bytes[..index]);
        is_whole.then(|| Cut::Frame { content: self.start.len()..end, length: self.length_up_to(index) })
    }

    /// Where start and end are one mark, the end of a frame may be the start of the next.
    fn length_up_to(&self, end_index: usize) -> usize {
        if self.start == self.end { end_index } else { end_index + self.end.len() }
    }

    fn cut_at_end(&self, bytes: &[u8], from: usize) -> Cut {
        let checksum_bytes = self.checksum.as_ref().map_or(0, |checksum| checksum.kind.bytes());
        let firsts =
            [self.end.first(), self.start.first().or(self.end.first())].map(|first| first.copied().unwrap_or(0));
        let from = from.saturating_sub(checksum_bytes).max(self.start.len());
        for index in memchr::memchr2_iter(firsts[0], firsts[1], &bytes[from..]).map(|index| from + index) {
            let rest = &bytes[index..];
            let (reason, length) = if rest.starts_with(&self.end) {
                (BAD_CHECKSUM, self.length_up_to(index))
            } else if self.end.starts_with(rest) {
                break;
            } else if !self.start.is_empty() && rest.starts_with(&self.start) {
                (CUT_SHORT, index)
            } else {
                continue;
            };
            if index == self.start.len() && reason == BAD_CHECKSUM {
                return Cut::Frame { content: 0..0, length };
            }
            // The mark may be a byte of the checksum, with the true end right after that.
            return match (index..=index + checksum_bytes).find_map(|end| self.frame_up_to(bytes, end)) {
                Some(frame) => frame,
                None if checksum_bytes > 0 && rest.len() < checksum_bytes + self.end.len() => Cut::Wait,
                None => Cut::Broken { reason, length, skip: length },
            };
        }
        Cut::Wait
    }
}
