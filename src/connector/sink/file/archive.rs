//! The files of a `file` sink. It touches no file but those with its own name.

use std::collections::BinaryHeap;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::FileSink;
use super::settings::AtLimit;
use crate::gateway::OutboundRecord;

const FILE_NAME: &str = "records.jsonl";
/// One look through the folders finds so many of the oldest files.
const OLDEST: usize = 64;
const REMEMBERED_FILES: usize = 4096;
const PIECE: u64 = 64 << 10;
/// More than is ever written between two commits, and so than a crash can repeat.
const REPEATED_BYTES: u64 = 8 << 20;

pub(super) struct Archive {
    settings: FileSink,
    bytes: u64,
    /// The files that have had a new record since the opening. Any other may be about to get repeats from before it.
    is_past_repeats: hashbrown::HashSet<PathBuf>,
}

fn visit(folder: &Path, found: &mut impl FnMut(PathBuf, Metadata) -> io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            // Such as `lost+found`.
            kind if kind.is_dir() => visit(&entry.path(), found)
                .or_else(|error| if error.kind() == ErrorKind::PermissionDenied { Ok(()) } else { Err(error) })?,
            kind if kind.is_file() && entry.file_name() == FILE_NAME => found(entry.path(), entry.metadata()?)?,
            _ => {}
        }
    }
    Ok(())
}

fn read_before(file: &File, end: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.min(most) as usize];
    file.read_exact_at(&mut bytes, end - end.min(most)).map(|()| bytes)
}

/// Cuts off a line that a crash left unfinished. Its record was not reported, and comes again. Returns the length.
fn mend(path: &Path, length: u64) -> io::Result<u64> {
    let (file, mut end, mut most) = (File::open(path)?, length, 1);
    while end > 0 {
        let piece = read_before(&file, end, std::mem::replace(&mut most, PIECE))?;
        let whole = memchr::memrchr(b'\n', &piece).map_or(0, |newline| newline + 1);
        end -= (piece.len() - whole) as u64;
        if whole > 0 {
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
        visit(&settings.path, &mut |path, file| mend(&path, file.len()).map(|length| bytes += length))?;
        Ok(Archive { settings, bytes, is_past_repeats: Default::default() })
    }

    /// Returns how many of the records there is room for, which is one at least.
    pub fn make_room<'a>(&mut self, records: impl Iterator<Item = &'a OutboundRecord>) -> io::Result<usize> {
        let mut sizes = records.map(|outbound| outbound.json.len() as u64 + 1).peekable();
        let first = sizes.peek().copied().unwrap_or_default();
        let is_full = |archive: &Archive| archive.bytes > 0 && archive.bytes + first > archive.settings.max_bytes;
        while is_full(self) {
            // Someone may have taken files away.
            let oldest = self.survey()?;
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
        let totals = sizes.scan(self.bytes, |total, size| {
            *total += size;
            Some(*total)
        });
        Ok(totals.take_while(|total| *total <= self.settings.max_bytes).count().max(1))
    }

    /// Counts the bytes anew, and returns the files that were written longest ago.
    fn survey(&mut self) -> io::Result<Vec<(PathBuf, u64)>> {
        let mut oldest = BinaryHeap::new();
        self.bytes = 0;
        visit(&self.settings.path, &mut |path, file| {
            self.bytes += file.len();
            oldest.push((file.modified()?, path, file.len()));
            if oldest.len() > OLDEST {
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
        // A folder with anything else in it stays.
        _ = path.ancestors().skip(1).take_while(|folder| *folder != self.settings.path).try_for_each(fs::remove_dir);
        Ok(())
    }

    pub fn append(&mut self, folder: &Path, records: &[&OutboundRecord]) -> io::Result<()> {
        let folder = self.settings.path.join(folder);
        fs::create_dir_all(&folder)?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(folder.join(FILE_NAME))?;
        let (length, mut lines) = (file.metadata()?.len(), Vec::new());
        let written = if self.is_past_repeats.contains(&folder) {
            Vec::new()
        } else {
            read_before(&file, length, REPEATED_BYTES)?
        };
        let written: hashbrown::HashSet<&[u8]> = written.split(|byte| *byte == b'\n').collect();
        for outbound in records.iter().filter(|outbound| !written.contains(&outbound.json[..])) {
            lines.extend_from_slice(&outbound.json);
            lines.push(b'\n');
        }
        // A full disk must not leave half a line either.
        file.write_all(&lines).inspect_err(|_| _ = file.set_len(length))?;
        file.sync_data()?;
        self.bytes += lines.len() as u64;
        if self.is_past_repeats.len() >= REMEMBERED_FILES {
            self.is_past_repeats.clear();
        }
        self.is_past_repeats.extend((!lines.is_empty()).then(|| folder.clone()));
        let mut new_folders =
            folder.ancestors().take_while(|above| length == 0 && above.starts_with(&self.settings.path));
        new_folders.try_for_each(|above| File::open(above)?.sync_all())
    }
}
