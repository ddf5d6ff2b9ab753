//! The files of a `file` sink. Only files named `records.jsonl` are touched.

use std::collections::BinaryHeap;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::FileSink;
use super::settings::AtLimit;
use crate::gateway::OutboundRecord;

const FILE_NAME: &str = "records.jsonl";
/// How many of the oldest files one scan of the folders returns.
const OLDEST_FILES_PER_SCAN: usize = 64;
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
            kind if kind.is_file() && entry.file_name() == FILE_NAME => on_file(entry.path(), entry.metadata()?)?,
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
        let mut bytes = 0;
        walk(fs::read_dir(&settings.path)?, &mut |path, file| {
            bytes += truncate_partial_line(&path, file.len())?;
            Ok(())
        })?;
        Ok(Archive { settings, bytes, folders_past_repeats: Default::default() })
    }

    /// Returns how many of the records there is room for, which is at least one.
    pub fn make_room<'a>(&mut self, records: impl Iterator<Item = &'a OutboundRecord>) -> io::Result<usize> {
        let mut sizes = records.map(|outbound| outbound.json.len() as u64 + 1).peekable();
        let first_size = sizes.peek().copied().unwrap_or_default();
        let is_full = |archive: &Archive| archive.bytes > 0 && archive.bytes + first_size > archive.settings.max_bytes;
        while is_full(self) {
            // Someone may have moved files away since the last scan.
            let oldest = self.rescan()?;
            if self.settings.at_limit == AtLimit::Pause && is_full(self) {
                return Err(io::Error::other(
                    "the files have reached `max_size`; move some away, or set at_limit = \"delete_oldest\"",
                ));
            }
            for (path, length) in oldest {
                if is_full(self) {
                    self.delete(&path, length)?;
                }
            }
        }
        let mut total = self.bytes;
        let mut count = 0;
        for size in sizes {
            total += size;
            if total > self.settings.max_bytes {
                break;
            }
            count += 1;
        }
        Ok(count.max(1))
    }

    /// Recounts the bytes, and returns the least recently written files with their lengths, oldest first.
    fn rescan(&mut self) -> io::Result<Vec<(PathBuf, u64)>> {
        let mut oldest = BinaryHeap::new();
        self.bytes = 0;
        walk(fs::read_dir(&self.settings.path)?, &mut |path, file| {
            self.bytes += file.len();
            oldest.push((file.modified()?, path, file.len()));
            if oldest.len() > OLDEST_FILES_PER_SCAN {
                oldest.pop();
            }
            Ok(())
        })?;
        Ok(oldest.into_sorted_vec().into_iter().map(|(_, path, length)| (path, length)).collect())
    }

    fn delete(&mut self, path: &Path, length: u64) -> io::Result<()> {
        fs::remove_file(path)?;
        self.bytes -= length;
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
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(folder.join(FILE_NAME))?;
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
        Ok(())
    }
}
