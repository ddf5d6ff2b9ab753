//! Plans the reads that cover a unit's registers, and extracts the values from their responses.

use super::register::{Register, RegisterTable, RegisterType, WordOrder};
use crate::model::value::Value;

const MAX_REGISTERS_PER_READ: u16 = 125;
const MAX_BITS_PER_READ: u16 = 2000;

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

    /// Extends this read to cover `next`, if the two touch and fit in one request. Returns whether they were merged.
    fn try_merge(&mut self, next: Read) -> bool {
        let offset = next.start.wrapping_sub(self.start);
        if next.table != self.table || offset > self.count {
            return false;
        }
        let max_count = if self.table.has_bits() { MAX_BITS_PER_READ } else { MAX_REGISTERS_PER_READ };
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

    /// The register's raw value. `None` if this read doesn't cover the register, and `Some(None)` if the value is a
    /// float that isn't finite.
    pub fn value(self, register: &Register, data: &[u8]) -> Option<Option<Value>> {
        let offset = register.address.checked_sub(self.start)?;
        if register.table != self.table || offset >= self.count {
            return None;
        }
        let index = usize::from(offset);
        if self.table.has_bits() {
            let bit = data.get(index / 8)? >> (index % 8) & 1;
            return Some(Some(Value::Integer(bit.into())));
        }
        let end = index + usize::from(register.data_type.words());
        let mut words = data.get(2 * index..2 * end)?.as_chunks::<2>().0.to_vec();
        if register.word_order == WordOrder::LowFirst {
            words.reverse();
        }
        let bits = words.iter().fold(0u64, |bits, word| bits << 16 | u64::from(u16::from_be_bytes(*word)));
        Some(match register.data_type {
            RegisterType::U16 | RegisterType::U32 | RegisterType::U64 => Some(Value::Integer(bits.into())),
            RegisterType::I16 => Some(Value::Integer((bits as i16).into())),
            RegisterType::I32 => Some(Value::Integer((bits as i32).into())),
            RegisterType::I64 => Some(Value::Integer(bits.cast_signed().into())),
            RegisterType::F32 => Value::from_single(f32::from_bits(bits as u32)),
            RegisterType::F64 => Value::from_float(f64::from_bits(bits)),
        })
    }
}

/// The reads that cover `registers`. Only adjacent registers share a read, since many units refuse a read across a gap.
pub(super) fn cover(registers: &[Register]) -> Vec<Read> {
    let mut reads: Vec<Read> = registers
        .iter()
        .map(|register| Read { table: register.table, start: register.address, count: register.data_type.words() })
        .collect();
    reads.sort_by_key(|read| (read.table, read.start));
    reads.dedup_by(|next, previous| previous.try_merge(*next));
    reads
}

/// Reads whose responses can't be mistaken for a response to any of `reads`, or for each other.
pub(super) fn probes(reads: &[Read]) -> impl Iterator<Item = Read> {
    let candidate = |step| {
        let first = reads.first()?;
        // A response grows by a byte for every eight bits.
        let step_size = if first.table.has_bits() { 8 } else { 1 };
        Some(Read { count: 1 + step * step_size, ..*first })
    };
    let is_distinct =
        |probe: &Read| reads.iter().all(|read| read.table != probe.table || read.bytes() != probe.bytes());
    (0..MAX_REGISTERS_PER_READ).filter_map(candidate).filter(is_distinct)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::Calibration;

    fn register(address: u16, data_type: RegisterType) -> Register {
        let (name, table, word_order) = Default::default();
        Register { name, table, address, data_type, word_order, calibration: Calibration::NONE }
    }

    #[test]
    fn neighbours_share_a_read_up_to_its_limit_and_no_value_is_split() {
        let registers: Vec<Register> = (0..70)
            .map(|index| register(2 * index, RegisterType::F32))
            .chain([register(141, RegisterType::U16)])
            .collect();
        let reads = cover(&registers);
        assert_eq!(Vec::from_iter(reads.iter().map(|read| (read.start, read.count))), [(0, 124), (124, 16), (141, 1)]);
        assert_eq!(Vec::from_iter(probes(&reads).take(2).map(|read| read.count)), [2, 3]);
    }
}
