//! A folder of files that are written once: the sealed parts of the outbox, or of the history.
//!
//! A part holds a range of numbered items. Its name says which, so that opening the folder reads no file. Within it, an
//! index is followed by compressed blocks. Each is a frame, and each block repeats its label from the index, so damage
//! costs no more than the blocks that it hits.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::Result;
use super::damage::{Damage, DamageList};
use super::disk::{DRAFT, Disk, FileHandle, PAGE};
use super::frame::{self, Found, Salt};
use super::packed::{Pack, Unpack, malformed};

const INDEX_SALT: Salt = Salt(1);
const BLOCK_SALT: Salt = Salt(2);
/// A block is cut at this size, before compression.
pub(super) const BLOCK_BYTES: usize = 64 << 10;
/// A checkpoint writes a part of under this size again, together with the new items, since a file takes whole pages.
pub(super) const SMALL_PART: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Part {
    pub items: Range<u64>,
    /// The commit that the part was written for.
    pub commit: u64,
    /// What the folder's owner wants to know of a part without opening it.
    pub notes: Vec<i64>,
    pub bytes: u64,
}

impl Part {
    fn name(&self) -> String {
        let notes = String::from_iter(self.notes.iter().map(|note| format!("_{note}")));
        format!("{:012}_{}_{}{notes}", self.items.start, self.items.end, self.commit)
    }

    fn parse(name: &str, bytes: u64) -> Option<Part> {
        let numbers = name.split('_').map(|number| number.parse().ok()).collect::<Option<Vec<i64>>>()?;
        let ([start, end, commit], notes) = numbers.split_first_chunk()?;
        let part = Part {
            items: start.cast_unsigned()..end.cast_unsigned(),
            commit: commit.cast_unsigned(),
            notes: notes.into(),
            bytes,
        };
        (part.name() == name).then_some(part)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.bytes.next_multiple_of(PAGE)
    }
}

/// Builds a part in memory.
pub(super) struct PartWriter {
    encoder: DeflateEncoder<Vec<u8>>,
    index: Vec<u8>,
    blocks: Vec<u8>,
}

impl PartWriter {
    pub fn new(compression: Compression) -> PartWriter {
        PartWriter { encoder: DeflateEncoder::new(Vec::new(), compression), index: Vec::new(), blocks: Vec::new() }
    }

    pub fn add_block(&mut self, label: &[u8], content: &[u8]) -> io::Result<()> {
        self.encoder.get_mut().bytes(label);
        self.encoder.write_all(content)?;
        let frame = BLOCK_SALT.frame(&self.encoder.reset(Vec::new())?);
        self.index.bytes(label);
        self.index.unsigned(frame.len() as u64);
        self.blocks.extend(frame);
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Block {
    pub label: Box<[u8]>,
    offset: u64,
}

/// An open part. It stays readable after its file is deleted.
#[derive(Clone)]
pub(super) struct PartFile {
    pub name: String,
    pub file: FileHandle,
    damage: DamageList,
    has_lost: Arc<AtomicBool>,
}

impl PartFile {
    /// Whether a read has met damage that is beyond repair.
    pub fn has_lost(&self) -> bool {
        self.has_lost.load(Ordering::Relaxed)
    }

    fn report(&self, offset: u64, lost: Option<String>) {
        self.has_lost.fetch_or(lost.is_some(), Ordering::Relaxed);
        self.damage.add(Damage { file: self.name.clone(), lost, kept_as: None }, offset);
    }

    fn payload(&self, salt: Salt, offset: u64) -> io::Result<Option<Vec<u8>>> {
        let Found::Frame { payload, is_repaired } = salt.read(&*self.file, offset)? else { return Ok(None) };
        if is_repaired {
            self.report(offset, None);
        }
        Ok(Some(payload))
    }

    /// The part's blocks. `items` says in words what they hold, for a report of damage.
    pub fn blocks(&self, items: &str) -> Result<Vec<Block>> {
        let Some(index) = self.payload(INDEX_SALT, 0)? else { return self.search_blocks(items) };
        let mut offset = frame::size(index.len());
        let mut input = Unpack(&index);
        let mut blocks = Vec::new();
        while !input.is_empty() {
            blocks.push(Block { label: input.bytes()?.into(), offset });
            offset += input.unsigned()?;
        }
        Ok(blocks)
    }

    fn search_blocks(&self, items: &str) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        for offset in memchr::memmem::find_iter(&self.file.read_up_to(0, u64::MAX)?, &BLOCK_SALT.marker()) {
            if let Some(payload) = self.payload(BLOCK_SALT, offset as u64)? {
                blocks.push(Block { label: Unpack(&payload).bytes()?.into(), offset: offset as u64 });
            }
        }
        self.report(0, Some(format!("the file's index, and any {items} that lay in damaged blocks")));
        Ok(blocks)
    }

    /// The content of a block. If it is beyond repair, it is empty, and `lost` says in words what it held.
    pub fn read(&self, block: &Block, lost: impl FnOnce() -> String) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        let Some(payload) = self.payload(BLOCK_SALT, block.offset)? else {
            self.report(block.offset, Some(lost()));
            return Ok(content);
        };
        let mut input = Unpack(&payload);
        input.bytes()?;
        DeflateDecoder::new(input.0).read_to_end(&mut content).map_err(|_| malformed())?;
        Ok(content)
    }
}

pub(super) struct Parts {
    pub disk: Rc<dyn Disk>,
    folder: &'static str,
    /// In the order of their items.
    pub list: VecDeque<Part>,
    /// Parts whose items a newer part repeats. They are deleted once that part's commit is durable.
    superseded: Vec<Part>,
    damage: DamageList,
}

impl Parts {
    /// `unfinished` is the commit that was under way when the store was last in use. What was written for it is
    /// deleted.
    pub fn open(
        disk: Rc<dyn Disk>,
        folder: &'static str,
        unfinished: Option<u64>,
        damage: DamageList,
    ) -> io::Result<Parts> {
        let mut parts = Parts { disk, folder, list: VecDeque::new(), superseded: Vec::new(), damage };
        let mut found = Vec::new();

        for (name, bytes) in parts.disk.list(folder)? {
            let part = Part::parse(&name, bytes);
            if name.ends_with(DRAFT) || part.as_ref().is_some_and(|part| Some(part.commit) == unfinished) {
                parts.disk.remove(&format!("{folder}/{name}"))?;
            } else {
                found.extend(part);
            }
        }
        // What is listed may only be in the kernel's cache. A power cut must neither take a part that the store goes on
        // to rely on, nor bring back an unfinished one, whose number the next commit has.
        parts.disk.sync_folder(folder)?;
        found.sort_by_key(|part| (part.items.start, std::cmp::Reverse(part.items.end)));
        for part in found {
            if part.items.end <= parts.end() {
                parts.superseded.push(part);
            } else {
                parts.list.push_back(part);
            }
        }
        parts.delete_superseded()?;
        Ok(parts)
    }

    /// One more than the number of the last sealed item.
    pub fn end(&self) -> u64 {
        self.list.back().map_or(0, |part| part.items.end)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.list.iter().map(Part::bytes_on_disk).sum()
    }

    fn path(&self, part: &Part) -> String {
        format!("{}/{}", self.folder, part.name())
    }

    pub fn report_missing(&self, end: u64, lost: String) {
        self.damage.add(Damage { file: self.folder.into(), lost: Some(lost), kept_as: None }, end);
    }

    /// Returns `None`, and reports that, if the file is gone.
    pub fn file(&self, part: &Part) -> io::Result<Option<PartFile>> {
        let name = self.path(part);
        let Some(file) = self.disk.open(&name)? else {
            self.damage
                .add(Damage { file: name, lost: Some("the whole file, which is gone".into()), kept_as: None }, 0);
            return Ok(None);
        };
        Ok(Some(PartFile { name, file, damage: self.damage.clone(), has_lost: Arc::default() }))
    }

    /// Writes a part. It supersedes the last part if it starts with the same item.
    pub fn add(&mut self, items: Range<u64>, commit: u64, notes: Vec<i64>, writer: PartWriter) -> io::Result<()> {
        let index = INDEX_SALT.frame(&writer.index);
        let part = Part { items, commit, notes, bytes: (index.len() + writer.blocks.len()) as u64 };
        self.disk.write_whole(&self.path(&part), |file| {
            file.write_at(0, &index)?;
            file.write_at(index.len() as u64, &writer.blocks)
        })?;
        self.superseded.extend(self.list.pop_back_if(|last| last.items.start == part.items.start));
        self.list.push_back(part);
        Ok(())
    }

    pub fn delete_superseded(&mut self) -> io::Result<()> {
        while let Some(part) = self.superseded.pop() {
            self.disk.remove(&self.path(&part))?;
        }
        Ok(())
    }

    pub fn delete(&mut self, index: usize) -> io::Result<()> {
        self.list.remove(index).map_or(Ok(()), |part| self.disk.remove(&self.path(&part)))
    }
}
