//! Plans the reads that cover a unit's registers.

use super::register::{Register, RegisterTable};
use crate::model::value::Value;

pub(super) const MAX_REGISTERS_PER_READ: u16 = 125;
const BITS_PER_REGISTER: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Read {
    pub table: RegisterTable,
    pub start: u16,
    pub count: u16,
}

impl Read {
    /// The length of the data in the response.
    pub fn bytes(self) -> usize {
        usize::from(if self.table.has_bits() { self.count.div_ceil(8) } else { self.count * 2 })
    }

    pub fn end(self) -> u32 {
        u32::from(self.start) + u32::from(self.count)
    }

    /// Extends this read to cover `next`, if the two touch and fit in one request. Returns whether they were merged.
    fn try_merge(&mut self, next: Read, max_read: u16) -> bool {
        let offset = next.start.wrapping_sub(self.start);
        if next.table != self.table || offset > self.count {
            return false;
        }
        let max_count = if self.table.has_bits() { max_read * BITS_PER_REGISTER } else { max_read };
        if offset + next.count > max_count {
            return false;
        }
        self.count = self.count.max(offset + next.count);
        true
    }

    pub fn encode(self) -> [u8; 5] {
        let [start_high, start_low] = self.start.to_be_bytes();
        let [count_high, count_low] = self.count.to_be_bytes();
        [self.table as u8, start_high, start_low, count_high, count_low]
    }
}

/// A read, and the registers that take their values from it.
pub(super) struct Group<'a> {
    pub read: Read,
    registers: Vec<&'a Register>,
}

impl<'a> Group<'a> {
    pub fn values(&self, data: &[u8]) -> impl Iterator<Item = (String, Option<Value>)> {
        self.registers.iter().map(move |register| (register.name.clone(), register.value(self.read.start, data)))
    }

    /// The same registers in more reads. Absent if they all need the same read.
    pub fn halves(&self) -> Option<Vec<Group<'a>>> {
        if self.registers.iter().all(|register| register.read() == self.read) {
            return None;
        }
        let (first, second) = self.registers.split_at(self.registers.len() / 2);
        Some([first, second].iter().flat_map(|half| cover(half.iter().copied(), MAX_REGISTERS_PER_READ)).collect())
    }
}

/// The reads that cover `registers`. Only adjacent registers share a read, since many units refuse a read across a gap.
pub(super) fn cover<'a>(registers: impl IntoIterator<Item = &'a Register>, max_read: u16) -> Vec<Group<'a>> {
    let alone = |register: &'a Register| Group { read: register.read(), registers: vec![register] };
    let mut groups = Vec::from_iter(registers.into_iter().map(alone));
    groups.sort_by_key(|group| (group.read.table, group.read.start));
    groups.dedup_by(|next, previous| {
        let is_merged = previous.read.try_merge(next.read, max_read);
        if is_merged {
            previous.registers.append(&mut next.registers);
        }
        is_merged
    });
    groups
}

/// Reads whose responses can't be mistaken for a response to any of `groups`, or for each other.
pub(super) fn probes(groups: &[Group]) -> impl Iterator<Item = Read> {
    let candidate = |step| {
        let first = groups.first()?.read;
        // A response grows by a byte for every eight bits.
        let step_size = if first.table.has_bits() { 8 } else { 1 };
        Some(Read { count: 1 + step * step_size, ..first })
    };
    let is_distinct = |probe: &Read| {
        groups.iter().all(|Group { read, .. }| read.table != probe.table || read.bytes() != probe.bytes())
    };
    (0..MAX_REGISTERS_PER_READ).filter_map(candidate).filter(is_distinct)
}

#[cfg(test)]
mod tests {
    use super::super::register::RegisterType;
    use super::*;
    use crate::decode::Calibration;

    fn register(address: u16, data_type: RegisterType) -> Register {
        let (name, table, word_order, byte_order, scale_factor, missing) = Default::default();
        let (words, calibration) = (data_type.words().unwrap(), Calibration::NONE);
        Register { name, table, address, data_type, words, word_order, byte_order, scale_factor, missing, calibration }
    }

    fn spans(groups: &[Group]) -> Vec<(u16, u16)> {
        groups.iter().map(|group| (group.read.start, group.read.count)).collect()
    }

    #[test]
    fn neighbours_share_a_read_up_to_its_limit_and_no_value_is_split() {
        let registers: Vec<Register> = (0..70)
            .map(|index| register(2 * index, RegisterType::F32))
            .chain([register(141, RegisterType::U16)])
            .collect();
        let groups = cover(&registers, MAX_REGISTERS_PER_READ);
        assert_eq!(spans(&groups), [(0, 124), (124, 16), (141, 1)]);
        assert_eq!(Vec::from_iter(probes(&groups).take(2).map(|read| read.count)), [2, 3]);
        assert_eq!(spans(&groups[0].halves().unwrap()), [(0, 62), (62, 62)]);
        assert!(groups[2].halves().is_none());
    }

    #[test]
    fn a_scale_factor_stays_in_the_read_of_its_value() {
        let scaled = |address| Register { scale_factor: Some(20), ..register(address, RegisterType::I16) };
        let registers = [register(9, RegisterType::U16), scaled(10), scaled(22)];
        assert_eq!(spans(&cover(&registers, MAX_REGISTERS_PER_READ)), [(9, 14)]);
        assert_eq!(spans(&cover(&registers, 11)), [(9, 1), (10, 11), (20, 3)]);
    }
}
