//! The outbox's records, by their sequence numbers.
//!
//! A new record is in the log and in memory. Most are delivered from there, and are never written again. The others are
//! sealed into compressed parts, and a part is deleted when no sink is owed any record in it.
//!
//! Some records are *urgent*. Parts and blocks say whether they have one, so that it is found without reading the
//! backlog before it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use flate2::Compression;

use super::Result;
use super::packed::{Pack, Unpack};
use super::parts::{BLOCK_BYTES, Block, Part, PartFile, PartWriter, Parts, SMALL_PART};

pub(super) const OUTBOX_FOLDER: &str = "outbox";
/// Each sink reads at its own place, and its backlog is measured at another.
const CACHED: usize = 6;
/// What a record takes in memory beside its bytes.
const RECORD_OVERHEAD: usize = 40;

/// A sequence number, and a record behind a byte that is 1 if the record is urgent.
type Record = (u64, Box<[u8]>);

fn is_urgent(stored: &[u8]) -> bool {
    stored.first() == Some(&1)
}

/// A record as it was appended, from its stored form.
pub fn record_content(stored: &[u8]) -> &[u8] {
    stored.get(1..).unwrap_or_default()
}

struct IndexedBlock {
    sequences: Range<u64>,
    has_urgent: bool,
    block: Block,
}

/// The values that were used last, each under its sequence numbers.
struct Recent<T>(RefCell<VecDeque<(Range<u64>, Rc<T>)>>);

impl<T> Recent<T> {
    fn get_or(&self, key: Range<u64>, load: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        let mut recent = self.0.borrow_mut();
        let found = recent.iter().position(|(other, _)| *other == key).and_then(|index| recent.remove(index));
        let value = match found {
            Some((_, value)) => value,
            None => Rc::new(load()?),
        };
        recent.truncate(CACHED - 1);
        recent.push_front((key, value.clone()));
        Ok(value)
    }
}

/// An open part.
type Index = Option<(PartFile, Vec<IndexedBlock>)>;

pub struct RecordQueue {
    pub(super) parts: Parts,
    /// The records that are in no part.
    unsealed: VecDeque<Record>,
    unsealed_bytes: usize,
    /// How many of the last unsealed records wait for their commit, and their size.
    uncommitted: usize,
    uncommitted_bytes: usize,
    indexes: Recent<Index>,
    blocks: Recent<Vec<Record>>,
}

pub(super) fn is_within(ranges: &[Range<u64>], sequence: u64) -> bool {
    ranges.iter().any(|range| range.contains(&sequence))
}

impl RecordQueue {
    pub(super) fn new(parts: Parts) -> RecordQueue {
        RecordQueue {
            parts,
            unsealed: VecDeque::new(),
            unsealed_bytes: 0,
            uncommitted: 0,
            uncommitted_bytes: 0,
            indexes: Recent(RefCell::default()),
            blocks: Recent(RefCell::default()),
        }
    }

    /// Adds a record with a higher number than all others. It is readable once committed.
    pub fn append(&mut self, sequence: u64, is_urgent: bool, record: &[u8]) {
        self.append_stored(sequence, [&[is_urgent.into()], record].concat());
    }

    pub(super) fn append_stored(&mut self, sequence: u64, record: Vec<u8>) {
        self.unsealed_bytes += record.len() + RECORD_OVERHEAD;
        self.uncommitted_bytes += record.len() + RECORD_OVERHEAD;
        self.uncommitted += 1;
        self.unsealed.push_back((sequence, record.into()));
    }

    pub(super) fn uncommitted(&self) -> impl Iterator<Item = &Record> {
        self.unsealed.range(self.unsealed.len() - self.uncommitted..)
    }

    pub(super) fn uncommitted_bytes(&self) -> usize {
        self.uncommitted_bytes
    }

    pub(super) fn unsealed_bytes(&self) -> usize {
        self.unsealed_bytes
    }

    pub(super) fn note_committed(&mut self) {
        self.uncommitted = 0;
        self.uncommitted_bytes = 0;
    }

    fn committed(&self, range: &Range<u64>) -> impl DoubleEndedIterator<Item = &Record> {
        let index = |bound: u64| self.unsealed.partition_point(|(sequence, _)| *sequence < bound);
        let end = index(range.end).min(self.unsealed.len() - self.uncommitted);
        self.unsealed.range(index(range.start).min(end)..end)
    }

    fn parts_in(&self, range: &Range<u64>) -> impl DoubleEndedIterator<Item = &Part> {
        let list = &self.parts.list;
        let end = list.partition_point(|part| part.items.start < range.end);
        list.range(list.partition_point(|part| part.items.end <= range.start).min(end)..end)
    }

    fn index(&self, part: &Part) -> Result<Rc<Index>> {
        self.indexes.get_or(part.items.clone(), || {
            let Some(file) = self.parts.file(part)? else { return Ok(None) };
            let mut blocks = Vec::new();
            for block in file.blocks("undelivered records")? {
                let mut label = Unpack(&block.label);
                let sequences = label.unsigned()?..label.unsigned()?;
                blocks.push(IndexedBlock { sequences, has_urgent: label.unsigned()? != 0, block });
            }
            Ok(Some((file, blocks)))
        })
    }

    fn block(&self, file: &PartFile, IndexedBlock { sequences, block, .. }: &IndexedBlock) -> Result<Rc<Vec<Record>>> {
        self.blocks.get_or(sequences.clone(), || {
            let lost =
                || format!("the undelivered records with the numbers {} to {}", sequences.start, sequences.end - 1);
            let content = file.read(block, lost)?;
            let mut input = Unpack(&content);
            let mut sequence = sequences.start.cast_signed();
            let mut records = Vec::new();
            while !input.is_empty() {
                records.push((input.step(&mut sequence)?.cast_unsigned(), input.bytes()?.into()));
            }
            Ok(records)
        })
    }

    /// Calls `visit` with each committed record in a range, in order, until it returns false.
    pub fn each(&self, range: Range<u64>, visit: impl FnMut(u64, &[u8]) -> Result<bool>) -> Result<()> {
        self.each_of(range, false, visit)
    }

    /// Like [`each`](Self::each), and with `only_urgent` for those records alone.
    pub fn each_of(
        &self,
        range: Range<u64>,
        only_urgent: bool,
        mut visit: impl FnMut(u64, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        self.each_stored(range, only_urgent, |sequence, stored| {
            if only_urgent && !is_urgent(stored) { Ok(true) } else { visit(sequence, record_content(stored)) }
        })
    }

    fn each_stored(
        &self,
        range: Range<u64>,
        only_urgent: bool,
        mut visit: impl FnMut(u64, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        for part in self.parts_in(&range).filter(|part| !only_urgent || part.notes.get(1) != Some(&0)) {
            let Some((file, blocks)) = &*self.index(part)? else { continue };
            let is_needed =
                |block: &&IndexedBlock| overlaps(&block.sequences, &range) && (block.has_urgent || !only_urgent);
            for block in blocks.iter().filter(is_needed) {
                let records = self.block(file, block)?;
                for (sequence, record) in records.iter().filter(|(sequence, _)| range.contains(sequence)) {
                    if !visit(*sequence, record)? {
                        return Ok(());
                    }
                }
            }
        }
        for (sequence, record) in self.committed(&range) {
            if !visit(*sequence, record)? {
                break;
            }
        }
        Ok(())
    }

    /// The last committed record in a range.
    pub fn last(&self, range: Range<u64>) -> Result<Option<(u64, Vec<u8>)>> {
        let content = |(sequence, stored): &Record| (*sequence, record_content(stored).to_vec());
        if let Some(record) = self.committed(&range).next_back() {
            return Ok(Some(content(record)));
        }
        for part in self.parts_in(&range).rev() {
            let Some((file, blocks)) = &*self.index(part)? else { continue };
            for block in blocks.iter().rev().filter(|block| overlaps(&block.sequences, &range)) {
                if let Some(record) = self.block(file, block)?.iter().rfind(|(sequence, _)| range.contains(sequence)) {
                    return Ok(Some(content(record)));
                }
            }
        }
        Ok(None)
    }

    /// Every committed record has a lower number than this, and no other record has.
    pub fn committed_end(&self) -> u64 {
        self.committed(&(0..u64::MAX)).next_back().map_or(self.sealed_end(), |(sequence, _)| sequence + 1)
    }

    /// One more than the highest number that has been sealed.
    pub fn sealed_end(&self) -> u64 {
        self.parts.end()
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.parts.bytes_on_disk()
    }

    /// Reports the parts that are gone though a sink is owed their records. Each part notes where the one before it
    /// ended, and `head` is where the last record did.
    pub(super) fn report_missing(&self, head: u64, unwanted: &[Range<u64>]) {
        let last_end = self.unsealed.back().map_or(self.sealed_end(), |(sequence, _)| sequence + 1);
        let noted_ends = self.parts.list.iter().map(|part| part.notes.first().map_or(0, |end| end.cast_unsigned()));
        let found_ends = [0].into_iter().chain(self.parts.list.iter().map(|part| part.items.end));
        for (noted, found) in noted_ends.zip(found_ends).chain([(head, last_end)]) {
            if noted > found.max(1) && !is_within(unwanted, noted - 1) {
                self.parts.report_missing(
                    noted,
                    format!("undelivered records up to the number {}, whose file is gone", noted - 1),
                );
            }
        }
    }

    /// Forgets the unsealed records that no sink is owed.
    pub(super) fn forget(&mut self, unwanted: &[Range<u64>]) {
        let first_uncommitted = self.uncommitted().next().map_or(u64::MAX, |(sequence, _)| *sequence);
        while let Some((_, record)) =
            self.unsealed.pop_front_if(|(sequence, _)| *sequence < first_uncommitted && is_within(unwanted, *sequence))
        {
            self.unsealed_bytes -= record.len() + RECORD_OVERHEAD;
        }
    }

    /// Deletes the parts in which no sink is owed any record. The cursors that say so must be durable.
    pub(super) fn delete_parts(&mut self, unwanted: &[Range<u64>]) -> Result<()> {
        self.parts.delete_superseded()?;
        for range in unwanted {
            let first = self.parts.list.partition_point(|part| part.items.start < range.start);
            while self.parts.list.get(first).is_some_and(|part| part.items.end <= range.end) {
                self.parts.delete(first)?;
                // An open file would keep its room.
                self.indexes.0.get_mut().clear();
            }
        }
        Ok(())
    }

    /// Writes the unsealed records that some sink is owed to a part. With `may_merge`, a small last part goes into it
    /// too.
    pub(super) fn seal(&mut self, commit: u64, unwanted: &[Range<u64>], may_merge: bool) -> Result<()> {
        let mut records = std::mem::take(&mut self.unsealed);
        records.retain(|(sequence, _)| !is_within(unwanted, *sequence));
        self.unsealed_bytes = 0;
        self.note_committed();
        let (Some((first, _)), Some((last, _))) = (records.front(), records.back()) else { return Ok(()) };
        let mut items = *first..last + 1;

        let mut merged: Vec<Record> = Vec::new();
        let mut previous_end = self.sealed_end().cast_signed();
        if let Some(small) = self.parts.list.back().filter(|part| may_merge && part.bytes < SMALL_PART) {
            items.start = small.items.start;
            previous_end = small.notes.first().copied().unwrap_or(0);
            self.each_stored(small.items.clone(), false, |sequence, record| {
                merged.extend((!is_within(unwanted, sequence)).then(|| (sequence, record.into())));
                Ok(true)
            })?;
            self.indexes.0.get_mut().clear();
        }

        let mut writer = PartWriter::new(Compression::new(3));
        let has_urgent = merged.iter().chain(&records).any(|(_, record)| is_urgent(record));
        let mut records = merged.into_iter().chain(records).peekable();
        while let Some(&(first, _)) = records.peek() {
            let mut previous = first.cast_signed();
            let mut content = Vec::new();
            let mut urgent = 0;
            while let Some((sequence, record)) = records.next_if(|_| content.len() < BLOCK_BYTES) {
                content.step(&mut previous, sequence.cast_signed());
                content.bytes(&record);
                urgent += u64::from(is_urgent(&record));
            }
            let mut label = Vec::new();
            label.unsigned(first);
            label.unsigned(previous.cast_unsigned() + 1);
            label.unsigned(urgent);
            writer.add_block(&label, &content)?;
        }
        Ok(self.parts.add(items, commit, vec![previous_end, has_urgent.into()], writer)?)
    }
}

fn overlaps(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
