//! Which reads cover a unit's registers, and the values in their answers.

use super::register::{Register, RegisterTable, RegisterType, WordOrder};
use crate::model::value::Value;

/// The most registers, and bits, in one read.
const MOST: (u16, u16) = (125, 2000);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Read {
    pub table: RegisterTable,
    pub start: u16,
    pub count: u16,
}

impl Read {
    /// The length of the data in its answer.
    pub fn bytes(self) -> usize {
        usize::from(if self.table.has_bits() { self.count.div_ceil(8) } else { self.count * 2 })
    }

    pub fn encode(self) -> [u8; 5] {
        let ([start_high, start_low], [count_high, count_low]) = (self.start.to_be_bytes(), self.count.to_be_bytes());
        [self.table as u8, start_high, start_low, count_high, count_low]
    }

    /// The register's raw value. Absent if this read doesn't cover it, and `Some(None)` for a float that is no number.
    pub fn value(self, register: &Register, data: &[u8]) -> Option<Option<Value>> {
        let at = usize::from(
            register.address.checked_sub(self.start).filter(|at| register.table == self.table && *at < self.count)?,
        );
        if self.table.has_bits() {
            return Some(Some(Value::Integer((data.get(at / 8)? >> (at % 8) & 1).into())));
        }
        let mut words =
            data.get(2 * at..2 * (at + usize::from(register.data_type.words())))?.as_chunks::<2>().0.to_vec();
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

/// Only neighbours share a read: many units refuse one that reaches over a gap.
pub(super) fn cover(registers: &[Register]) -> Vec<Read> {
    let mut each: Vec<Read> = registers
        .iter()
        .map(|own| Read { table: own.table, start: own.address, count: own.data_type.words() })
        .collect();
    each.sort_by_key(|read| (read.table, read.start));
    each.dedup_by(|next, kept| {
        let (offset, most) = (next.start.wrapping_sub(kept.start), if kept.table.has_bits() { MOST.1 } else { MOST.0 });
        let joins = next.table == kept.table && offset <= kept.count && offset + next.count <= most;
        kept.count = if joins { kept.count.max(offset + next.count) } else { kept.count };
        joins
    });
    each
}

/// Reads whose answers can't be taken for that to any of these, or for each other's.
pub(super) fn probes(reads: &[Read]) -> impl Iterator<Item = Read> {
    let of_length = |steps| {
        reads.first().map(|first| Read { count: 1 + steps * if first.table.has_bits() { 8 } else { 1 }, ..*first })
    };
    let is_unlike = |own: &Read| reads.iter().all(|other| (other.table, other.bytes()) != (own.table, own.bytes()));
    (0..MOST.0).filter_map(of_length).filter(is_unlike)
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
        let registers: Vec<Register> =
            (0..70).map(|at| register(2 * at, RegisterType::F32)).chain([register(141, RegisterType::U16)]).collect();
        let reads = cover(&registers);
        assert_eq!(Vec::from_iter(reads.iter().map(|read| (read.start, read.count))), [(0, 124), (124, 16), (141, 1)]);
        assert_eq!(Vec::from_iter(probes(&reads).take(2).map(|read| read.count)), [2, 3]);
    }
}
