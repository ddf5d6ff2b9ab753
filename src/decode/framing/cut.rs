//! Finds the first frame in the bytes of a stream.

use std::ops::Range;

use memchr::memmem;

use super::{FrameChecksum, Framing, Length, Marks};
use crate::model::binary;

/// The most bytes of a start or an end.
pub(super) const MAX_MARK_BYTES: usize = 32;
const VE_DIRECT_END: &[u8] = b"Checksum\t";
const CUT_SHORT: &str = "the frame was cut short: another began before its end";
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
    for line in memchr::memchr_iter(b'\n', &bytes[from..]).map(|index| from + index + 1) {
        let rest = &bytes[line..];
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

    fn cut_at_end(&self, bytes: &[u8], from: usize) -> Cut {
        let has_own_start = !self.start.is_empty() && self.start != self.end;
        let firsts =
            [self.end.first(), self.start.first().or(self.end.first())].map(|first| first.copied().unwrap_or(0));
        let from = from.max(self.start.len());
        for index in memchr::memchr2_iter(firsts[0], firsts[1], &bytes[from..]).map(|index| from + index) {
            let rest = &bytes[index..];
            if rest.starts_with(&self.end) {
                // Where start and end are one mark, the end of a frame may be the start of the next.
                let length = if self.start == self.end { index } else { index + self.end.len() };
                let checksum_bytes = self.checksum.as_ref().map_or(0, |checksum| checksum.kind.bytes());
                return match index.checked_sub(checksum_bytes).filter(|end| *end >= self.start.len()) {
                    _ if index == self.start.len() => Cut::Frame { content: 0..0, length },
                    Some(end) if !self.has_bad_checksum(&bytes[..index]) => {
                        Cut::Frame { content: self.start.len()..end, length }
                    }
                    _ => Cut::Broken { reason: BAD_CHECKSUM, length, skip: length },
                };
            }
            if self.end.starts_with(rest) {
                break;
            }
            if has_own_start && rest.starts_with(&self.start) {
                return Cut::Broken { reason: CUT_SHORT, length: index, skip: index };
            }
        }
        Cut::Wait
    }
}
