//! The blocks of a part of the history: runs in the order of their devices, under a label that says which devices and
//! times they have.

use std::ops::RangeInclusive;

use flate2::Compression;

use super::run::Run;
use super::{Extent, ExtentNumbers};
use crate::storage::Result;
use crate::storage::packed::{Pack, Unpack};
use crate::storage::parts::{BLOCK_BYTES, Block, PartFile, PartWriter};
use crate::util::readable;

pub(super) struct RunBlock {
    pub keys: RangeInclusive<Box<[u8]>>,
    pub extent: Extent,
    block: Block,
}

/// Neighbouring runs cover much the same times, so an extent is stored relative to the one before.
fn pack_extent(out: &mut Vec<u8>, previous: &mut ExtentNumbers, extent: Extent) {
    for (previous, number) in previous.iter_mut().zip(extent.to_numbers()) {
        out.step(previous, number);
    }
}

fn unpack_extent(input: &mut Unpack, previous: &mut ExtentNumbers) -> Result<Extent> {
    for number in previous.iter_mut() {
        input.step(number)?;
    }
    Ok(Extent::from_numbers(*previous))
}

/// Packs runs that are sorted by their keys.
pub(super) fn write_blocks(runs: Vec<Run>) -> Result<PartWriter> {
    // The values are already small, so there is little to gain from a longer search for repeats.
    let mut writer = PartWriter::new(Compression::fast());
    let mut runs = runs.into_iter().peekable();
    while let Some(first) = runs.peek() {
        let mut label = Vec::new();
        label.bytes(&first.key);
        let mut last_key = Box::default();
        let mut extent = Extent::EMPTY;
        let mut previous = ExtentNumbers::default();
        let mut content = Vec::new();
        while let Some(run) = runs.next_if(|_| content.len() < BLOCK_BYTES) {
            content.bytes(&run.key);
            pack_extent(&mut content, &mut previous, run.extent);
            content.bytes(&run.bytes);
            extent = extent.and(run.extent);
            last_key = run.key;
        }
        label.bytes(&last_key);
        pack_extent(&mut label, &mut ExtentNumbers::default(), extent);
        writer.add_block(&label, &content)?;
    }
    Ok(writer)
}

pub(super) fn list_blocks(file: &PartFile) -> Result<Vec<RunBlock>> {
    let read_label = |block: Block| {
        let mut label = Unpack(&block.label);
        let keys = label.bytes()?.into()..=label.bytes()?.into();
        Ok(RunBlock { keys, extent: unpack_extent(&mut label, &mut ExtentNumbers::default())?, block })
    };
    file.blocks("readings of the history")?.into_iter().map(read_label).collect()
}

impl RunBlock {
    /// The runs for whose key and extent `is_wanted` holds. There are none if the block is damaged.
    pub fn runs(&self, file: &PartFile, is_wanted: impl Fn(&[u8], Extent) -> bool) -> Result<Vec<Run>> {
        let lost = || {
            let (first, last) = (readable::time(self.extent.first.0), readable::time(self.extent.last.0));
            format!("the history of some devices between {first} and {last}")
        };
        let content = file.read(&self.block, lost)?;
        let mut input = Unpack(&content);
        let mut previous = ExtentNumbers::default();
        let mut runs = Vec::new();
        while !input.is_empty() {
            let key = input.bytes()?;
            let extent = unpack_extent(&mut input, &mut previous)?;
            let bytes = input.bytes()?;
            if is_wanted(key, extent) {
                runs.push(Run { key: key.into(), extent, bytes: bytes.into() });
            }
        }
        Ok(runs)
    }
}
