//! The files of a `file` sink. No file with another name than its own is touched.
//!
//! Parquet can't be appended to. So its records first go to a hidden file of JSON lines, which is later *rolled* into a
//! Parquet file.

use std::collections::BinaryHeap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::FileSink;
use super::settings::AtLimit;
use crate::gateway::OutboundRecord;
use crate::model::time::{Mono, Span};
use crate::util::clock::since_boot;

pub(super) const FILE_NAME: &str = "records.jsonl";
const PENDING_NAME: &str = ".pending.jsonl";
/// A pending file is rolled at this size, and so is the oldest when there are this many.
const MAX_PENDING_BYTES: u64 = 32 << 20;
const MAX_PENDING_FILES: usize = 1024;
/// After a start, the records that come again are found in the pending files. That takes no longer than this.
const REPEATS_WITHIN: Span = Span::seconds(10);
/// One scan of the folders finds an eighth of the files to delete, within these bounds. So a deletion costs the same at
/// any size.
const OLDEST_FILES_PER_SCAN: RangeInclusive<usize> = 64..=32_768;
/// Someone may move files away, so the count of bytes is trusted only for this long.
const SCAN_LIFE: Span = Span::seconds(600);
const MAX_REMEMBERED_FOLDERS: usize = 4096;
const CHUNK_BYTES: u64 = 64 << 10;
/// How much of a file's end is searched for repeats. This is more than is ever written between two commits, and so
/// more than a crash can repeat.
const DEDUPLICATION_BYTES: u64 = 8 << 20;

pub(super) struct Archive {
    settings: FileSink,
    bytes: u64,
    /// The folders whose file has gained a record since the archive was opened. Any other file may still be sent
    /// records that it already has.
    folders_past_repeats: hashbrown::HashSet<PathBuf>,
    /// When each pending file is to be rolled.
    pending: hashbrown::HashMap<PathBuf, Mono>,
    /// How many files the last scan found, and when that was.
    files: usize,
    scanned: Mono,
    /// The next files to delete, the oldest last, each as the scan found it.
    oldest: Vec<(SystemTime, PathBuf)>,
}

fn is_own(name: &OsStr) -> bool {
    let hash = name.to_str().and_then(|name| name.strip_prefix("records-")?.strip_suffix(".parquet"));
    name == FILE_NAME || name == PENDING_NAME || hash.is_some_and(|hash| hash.len() == 32)
}

/// Calls `on_file` for each of the sink's files among a folder's entries, and below them.
fn walk(entries: fs::ReadDir, on_file: &mut impl FnMut(PathBuf, Metadata) -> io::Result<()>) -> io::Result<()> {
    for entry in entries {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => match fs::read_dir(entry.path()) {
                // Unreadable folders, such as `lost+found`, are skipped.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                entries => walk(entries?, on_file)?,
            },
            kind if kind.is_file() && is_own(&entry.file_name()) => on_file(entry.path(), entry.metadata()?)?,
            _ => {}
        }
    }
    Ok(())
}

/// Reads up to `max_bytes` that end at the offset `end`.
fn read_before(file: &File, end: u64, max_bytes: u64) -> io::Result<Vec<u8>> {
    let length = end.min(max_bytes);
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, end - length)?;
    Ok(bytes)
}

/// Cuts off a line that a crash left unfinished, and returns the file's new length. The line's record was not reported
/// delivered, so it comes again.
fn truncate_partial_line(path: &Path, length: u64) -> io::Result<u64> {
    let file = File::open(path)?;
    let mut end = length;
    // Most files end in a newline, so the first read is of one byte.
    let mut chunk_size = 1;
    while end > 0 {
        let chunk = read_before(&file, end, chunk_size)?;
        chunk_size = CHUNK_BYTES;
        let complete_bytes = memchr::memrchr(b'\n', &chunk).map_or(0, |newline| newline + 1);
        end -= (chunk.len() - complete_bytes) as u64;
        if complete_bytes > 0 {
            break;
        }
    }
    if end < length {
        OpenOptions::new().write(true).open(path)?.set_len(end)?;
    }
    Ok(end)
}

impl Archive {
    pub fn open(settings: FileSink) -> io::Result<Archive> {
        fs::create_dir_all(&settings.path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => io::Error::other("it is a file, and `path` names a folder"),
            _ => error,
        })?;
        let (mut bytes, mut files, mut pending) = (0, 0, hashbrown::HashMap::new());
        let due = since_boot() + settings.roll_after.unwrap_or_default().min(REPEATS_WITHIN);
        walk(fs::read_dir(&settings.path)?, &mut |path, file| {
            let has_lines = path.extension().is_some_and(|extension| extension == "jsonl");
            bytes += if has_lines { truncate_partial_line(&path, file.len())? } else { file.len() };
            files += 1;
            if path.ends_with(PENDING_NAME) {
                pending.insert(path, due);
            }
            Ok(())
        })?;
        let (folders_past_repeats, oldest) = Default::default();
        Ok(Archive { settings, bytes, folders_past_repeats, pending, files, scanned: Mono::MIN, oldest })
    }

    /// When [`roll_due`](Self::roll_due) next has something to do.
    pub fn next_roll(&self) -> Option<Mono> {
        self.pending.values().min().copied()
    }

    pub fn roll_due(&mut self) -> io::Result<()> {
        let now = since_boot();
        while let Some((path, due)) = self.pending.iter().min_by_key(|(_, due)| **due)
            && (*due <= now || self.pending.len() > MAX_PENDING_FILES)
        {
            self.roll(&path.clone())?;
        }
        Ok(())
    }

    fn roll(&mut self, path: &Path) -> io::Result<()> {
        self.pending.remove(path);
        match fs::metadata(path).map(|file| file.len()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Ok(0) => fs::remove_file(path)?,
            length => self.bytes = self.bytes.saturating_sub(length?) + super::parquet::roll(path)?,
        }
        Ok(())
    }

    /// Returns how many of the records there is room for, which is at least one.
    pub fn make_room<'a>(&mut self, records: impl Iterator<Item = &'a OutboundRecord> + Clone) -> io::Result<usize> {
        let sizes = records.map(|outbound| outbound.json.len() as u64 + 1);
        let first_size = sizes.clone().next().unwrap_or_default();
        // Each write is synced, so room is made for many records at once.
        let wanted = match self.settings.at_limit {
            AtLimit::Pause => first_size,
            AtLimit::DeleteOldest => sizes.clone().sum::<u64>().min(self.settings.max_bytes / 256).max(first_size),
        };
        let is_full = |archive: &Archive| archive.bytes > 0 && archive.bytes + wanted > archive.settings.max_bytes;
        while is_full(self) {
            // Parquet is smaller than its lines.
            if let Some((path, _)) =
                self.pending.iter().min_by_key(|(_, due)| **due).filter(|_| self.settings.at_limit == AtLimit::Pause)
            {
                self.roll(&path.clone())?;
            } else if self.settings.at_limit == AtLimit::Pause {
                self.rescan()?;
                if is_full(self) {
                    return Err(io::Error::other(
                        "the files have reached `max_size`; move some away, or set at_limit = \"delete_oldest\"",
                    ));
                }
            } else {
                self.delete_oldest()?;
            }
        }
        let mut total = self.bytes;
        let fitting = sizes.take_while(|size| {
            total += size;
            total <= self.settings.max_bytes
        });
        Ok(fitting.count().max(1))
    }

    /// Recounts the bytes, and finds the least recently written files.
    fn rescan(&mut self) -> io::Result<()> {
        let wanted = (self.files / 8).clamp(*OLDEST_FILES_PER_SCAN.start(), *OLDEST_FILES_PER_SCAN.end());
        let mut oldest = BinaryHeap::new();
        self.bytes = 0;
        self.files = 0;
        self.scanned = since_boot();
        walk(fs::read_dir(&self.settings.path)?, &mut |path, file| {
            self.bytes += file.len();
            self.files += 1;
            oldest.push((file.modified()?, path));
            if oldest.len() > wanted {
                oldest.pop();
            }
            Ok(())
        })?;
        self.oldest = oldest.into_sorted_vec();
        self.oldest.reverse();
        Ok(())
    }

    /// Takes one step towards more room.
    fn delete_oldest(&mut self) -> io::Result<()> {
        let Some((modified, path)) = self.oldest.pop().filter(|_| since_boot() - self.scanned < SCAN_LIFE) else {
            return self.rescan();
        };
        match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && path.ends_with(PENDING_NAME) => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => self.rescan(),
            Ok(file) if file.modified()? != modified => Ok(()),
            _ if path.ends_with(PENDING_NAME) => self.roll(&path),
            file => self.delete(&path, file?.len()),
        }
    }

    fn delete(&mut self, path: &Path, length: u64) -> io::Result<()> {
        fs::remove_file(path)?;
        self.bytes = self.bytes.saturating_sub(length);
        tracing::info!("deleted {} to stay within `max_size`", path.display());
        for folder in path.ancestors().skip(1).take_while(|folder| *folder != self.settings.path) {
            // Removal fails for a folder that has anything else in it.
            if fs::remove_dir(folder).is_err() {
                break;
            }
        }
        Ok(())
    }

    pub fn append(&mut self, folder: &Path, records: &[&OutboundRecord]) -> io::Result<()> {
        let folder = self.settings.path.join(folder);
        fs::create_dir_all(&folder)?;
        let path = folder.join(if self.settings.roll_after.is_some() { PENDING_NAME } else { FILE_NAME });
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(&path)?;
        let length = file.metadata()?.len();
        let tail = if self.folders_past_repeats.contains(&folder) {
            Vec::new()
        } else {
            read_before(&file, length, DEDUPLICATION_BYTES)?
        };
        let written: hashbrown::HashSet<&[u8]> = tail.split(|byte| *byte == b'\n').collect();
        let mut lines = Vec::new();
        for outbound in records.iter().filter(|outbound| !written.contains(&outbound.json[..])) {
            lines.extend_from_slice(&outbound.json);
            lines.push(b'\n');
        }
        if let Err(error) = file.write_all(&lines) {
            // A full disk must not leave half a line.
            _ = file.set_len(length);
            return Err(error);
        }
        file.sync_data()?;
        self.bytes += lines.len() as u64;
        if self.folders_past_repeats.len() >= MAX_REMEMBERED_FOLDERS {
            self.folders_past_repeats.clear();
        }
        if !lines.is_empty() {
            self.folders_past_repeats.insert(folder.clone());
        }
        // A new file survives a power cut only if the folders that lead to it are synced too.
        if length == 0 {
            for ancestor in folder.ancestors().take_while(|ancestor| ancestor.starts_with(&self.settings.path)) {
                File::open(ancestor)?.sync_all()?;
            }
        }
        if let Some(roll_after) = self.settings.roll_after {
            let due = self.pending.entry(path).or_insert(since_boot() + roll_after);
            if length >= MAX_PENDING_BYTES {
                *due = Mono::MIN;
            }
        }
        Ok(())
    }
}
