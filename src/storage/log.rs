//! The log: the commits since the last checkpoint, one frame each.
//!
//! The file is written in full when it is made, and then used again after each checkpoint, so a commit changes no more
//! than its own pages. Each frame starts on a page of its own: a torn write can't harm an earlier commit. The first
//! frame is a header. The others have the salt of their checkpoint, which tells them from what is left of earlier
//! rounds.

use std::io::{self, Read, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::disk::{Disk, FileHandle, PAGE, PIECE, is_disk_full};
use super::frame::{self, Found, Salt};
use super::packed::malformed;
use super::schema::{Checkpoint, LogEntry, LogHeader};
use super::{Result, Stored, codec};

pub(super) const LOG_FILE: &str = "log";
const HEADER_SALT: Salt = Salt(0);
/// What the unused bytes of the file hold. A page of zeros, or of ones, has then been erased by the medium.
const FILLER: u8 = 0x55;
/// After the last frame, this much of the file is searched for frames that damage has cut off.
const MAX_GAP: u64 = 4 << 20;

/// How a payload is compressed. It is the payload's first byte.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// LZ4, for a gateway that is catching up.
    Quick = 0,
    /// Deflate, if that could save a page.
    Thorough = 1,
}

pub(super) fn compress<T: Stored>(value: &T, effort: Effort) -> Result<Vec<u8>> {
    let bytes = codec::encode(value)?;
    let mut payload = lz4_flex::block::compress_prepend_size(&bytes);
    payload.insert(0, Effort::Quick as u8);
    if effort == Effort::Quick || pages_for(&payload) == PAGE {
        return Ok(payload);
    }
    let mut encoder = DeflateEncoder::new(vec![Effort::Thorough as u8], Compression::new(3));
    encoder.write_all(&bytes)?;
    Ok(encoder.finish()?)
}

pub(super) fn decompress<T: Stored>(payload: &[u8]) -> Result<T> {
    let (&effort, compressed) = payload.split_first().ok_or_else(malformed)?;
    let mut bytes = Vec::new();
    if effort == Effort::Quick as u8 {
        bytes = lz4_flex::block::decompress_size_prepended(compressed).map_err(|_| malformed())?;
    } else {
        DeflateDecoder::new(compressed).read_to_end(&mut bytes).map_err(|_| malformed())?;
    }
    codec::decode(&bytes)
}

fn pages_for(payload: &[u8]) -> u64 {
    frame::size(payload.len()).next_multiple_of(PAGE)
}

/// A frame that a scan has found.
pub(super) struct Scanned {
    pub offset: u64,
    pub payload: Vec<u8>,
    pub is_repaired: bool,
    /// What the scan passed over to get here.
    pub skipped: Range<u64>,
}

pub(super) struct Log {
    pub file: FileHandle,
    size: u64,
    salt: Salt,
    /// Where the next frame goes.
    end: u64,
    /// The last frame that a scan has found to be beyond repair.
    last_broken: Option<u64>,
}

/// The header, and the offset at which it ends.
pub(super) fn read_header(disk: &dyn Disk) -> Result<Option<(LogHeader, u64)>> {
    let Some(file) = disk.open(LOG_FILE)? else { return Ok(None) };
    let Found::Frame { payload, .. } = HEADER_SALT.read(&*file, 0)? else { return Ok(None) };
    // A newer program's header may not decode. Its database says so.
    Ok(decompress(&payload).ok().map(|header| (header, pages_for(&payload))))
}

impl Log {
    /// Opens or creates the file. The frames with `salt` are looked for from `start` on.
    pub fn open(disk: &dyn Disk, salt: Salt, start: u64) -> io::Result<Log> {
        let file = match disk.open(LOG_FILE)? {
            Some(file) => file,
            None => disk.create(LOG_FILE)?,
        };
        // What is read from here on may only be in the kernel's cache, and records may leave on the strength of it.
        file.sync()?;
        disk.sync_folder("")?;
        Ok(Log { size: file.size()? / PAGE * PAGE, file, salt, end: start, last_broken: None })
    }

    /// Starts the log of a new database.
    pub fn create(disk: &dyn Disk, checkpoint: Checkpoint) -> Result<()> {
        Log::open(disk, Salt::default(), 0)?.restart(checkpoint, LogEntry(Vec::new()))
    }

    /// After a scan, whether the frames go on to the end of a file that should be longer.
    pub fn is_cut_short(&self, full_size: u64) -> bool {
        self.size < full_size && self.end >= self.size
    }

    /// Finds the next frame, and moves the end of the log behind it.
    pub fn scan_next(&mut self, may_skip: bool) -> io::Result<Option<Scanned>> {
        let reach = if may_skip { MAX_GAP } else { PAGE };
        for offset in (self.end..self.size.min(self.end + reach)).step_by(PAGE as usize) {
            match self.salt.read(&*self.file, offset)? {
                Found::Frame { payload, is_repaired } => {
                    let skipped = self.end..offset;
                    self.end = offset + pages_for(&payload);
                    return Ok(Some(Scanned { offset, payload, is_repaired, skipped }));
                }
                Found::Broken => self.last_broken = Some(offset),
                Found::Nothing if offset == self.end && self.is_erased(offset)? => self.last_broken = Some(offset),
                Found::Nothing => {}
            }
        }
        Ok(None)
    }

    fn is_erased(&self, offset: u64) -> io::Result<bool> {
        let sector = self.file.read_up_to(offset, 512)?;
        Ok([0, u8::MAX].iter().any(|erased| sector.iter().all(|byte| byte == erased)))
    }

    /// After a scan, the stretch behind the last frame in which a broken one lies.
    pub fn broken_tail(&self) -> Option<Range<u64>> {
        self.last_broken.filter(|offset| *offset >= self.end).map(|offset| self.end..self.size.min(offset + PIECE))
    }

    pub fn read(&self, offset: u64) -> io::Result<Vec<u8>> {
        match self.salt.read(&*self.file, offset)? {
            Found::Frame { payload, .. } => Ok(payload),
            _ => Err(io::Error::other("the log has changed while it was being read")),
        }
    }

    pub fn has_room_for(&self, payload: &[u8]) -> bool {
        self.end + pages_for(payload) <= self.size
    }

    /// The last eighth is kept for the commits by which sinks drain a full disk.
    pub fn is_nearly_full(&self) -> bool {
        self.end >= self.size - self.size / 8
    }

    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        self.write(self.salt, payload)
    }

    fn write(&mut self, salt: Salt, payload: &[u8]) -> io::Result<()> {
        // The kernel would read a page from the disk before it changed a part of it.
        let mut frame = salt.frame(payload);
        frame.resize(pages_for(payload) as usize, FILLER);
        self.file.write_at(self.end, &frame)?;
        self.file.sync()?;
        self.end += frame.len() as u64;
        self.size = self.size.max(self.end);
        Ok(())
    }

    /// Empties the log after a checkpoint.
    pub fn restart(&mut self, checkpoint: Checkpoint, vital_rows: LogEntry<'static>) -> Result<()> {
        let header = &LogHeader { checkpoint, log_bytes: self.size, vital_rows };
        self.end = 0;
        self.salt = Salt(header.checkpoint.salt);
        Ok(self.write(HEADER_SALT, &compress(header, Effort::Quick)?)?)
    }

    /// The bytes that the file lacks to have this size.
    pub fn lacks(&self, size: u64) -> u64 {
        (size / PAGE * PAGE).saturating_sub(self.size)
    }

    /// Lengthens the file, unless the disk is too full.
    pub fn grow_by(&mut self, bytes: u64) -> io::Result<()> {
        let filler = vec![FILLER; PIECE.min(bytes) as usize];
        for done in (0..bytes).step_by(PIECE as usize) {
            match self.file.write_at(self.size + done, &filler[..PIECE.min(bytes - done) as usize]) {
                Err(error) if is_disk_full(&error) => return self.file.set_size(self.size),
                other => other?,
            }
        }
        self.file.sync()?;
        self.size += bytes;
        Ok(())
    }
}
