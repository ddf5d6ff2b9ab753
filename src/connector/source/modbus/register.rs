//! A value's address in a unit, and its encoding.

use serde::Deserialize;

use super::request::Read;
use crate::decode::Calibration;
use crate::model::binary::{NumberKind, NumberLayout, unsigned};
use crate::model::value::Value;

/// SunSpec allows no larger power of ten. It writes 0x8000 for a factor that a device lacks.
const MAX_SCALE_FACTOR: u16 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Register {
    pub name: String,
    pub table: RegisterTable,
    pub address: u16,
    pub data_type: RegisterType,
    pub words: u16,
    pub word_order: Order,
    pub byte_order: Order,
    /// The address of the power of ten by which the value is multiplied.
    pub scale_factor: Option<u16>,
    pub missing: Missing,
    pub calibration: Calibration,
}

/// Raw values that mean "no reading".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Missing {
    pub values: Vec<f64>,
    /// The list is the register's own. One for all registers can't be read as bits, since `0xFFFF` is also a real −1.
    pub is_own: bool,
}

impl Register {
    /// Says where the value comes from and how it is scaled. A digest of this text is stored, so its form must stay.
    pub fn definition(&self) -> String {
        let Calibration { scale, offset } = self.calibration;
        let plain =
            format!("{} {} {} {} {scale} {offset}", self.table as u8, self.address, self.words, self.word_order as u8);
        match (self.byte_order, self.scale_factor) {
            (Order::HighFirst, None) => plain,
            (order, factor) => format!("{plain} {} {}", order as u8, factor.map_or(-1, i32::from)),
        }
    }

    /// The shortest read that has the value and its scale factor, which a unit may change together at any moment.
    pub(super) fn read(&self) -> Read {
        let factor = self.scale_factor.unwrap_or(self.address);
        let (start, last) = (factor.min(self.address), factor.max(self.address + (self.words - 1)));
        Read { table: self.table, start, count: (last - start).saturating_add(1) }
    }

    /// The value in the response to a read that begins at `start`.
    pub fn value(&self, start: u16, data: &[u8]) -> Option<Value> {
        let bytes_at = |address: u16, count: u16| {
            let words = data.as_chunks::<2>().0.get(usize::from(address.checked_sub(start)?)..)?;
            let mut words = words.get(..count.into())?.to_vec();
            if self.word_order == Order::LowFirst {
                words.reverse();
            }
            if self.byte_order == Order::LowFirst {
                words.iter_mut().for_each(|word| word.reverse());
            }
            Some(words.into_flattened())
        };
        let bits = if self.table.has_bits() {
            let index = usize::from(self.address.checked_sub(start)?);
            (data.get(index / 8)? >> (index % 8) & 1).into()
        } else if self.data_type == RegisterType::Text {
            let bytes = bytes_at(self.address, self.words)?;
            let text = String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?.trim_ascii());
            return (!text.is_empty()).then(|| Value::Text(text.as_ref().into()));
        } else {
            unsigned(&bytes_at(self.address, self.words)?, false)
        };
        let layout =
            NumberLayout { kind: self.data_type.kind(), bytes: 2 * usize::from(self.words), is_little_endian: false };
        let mut number = layout.value(bits)?.number()?;
        let is_lowest = layout.kind == NumberKind::Signed && bits == 1 << (16 * self.words - 1);
        let Missing { values, is_own } = &self.missing;
        if values.contains(&number.to_float()) || (*is_own || is_lowest) && values.contains(&(bits as f64)) {
            return None;
        }
        if let Some(address) = self.scale_factor {
            let power = i16::from_be_bytes(bytes_at(address, 1)?.try_into().ok()?);
            let scale = (power.unsigned_abs() <= MAX_SCALE_FACTOR).then(|| 10f64.powi(power.into()))?;
            number = Calibration { scale, offset: 0.0 }.apply(number)?;
        }
        self.calibration.apply(number).map(Value::from)
    }
}

/// Numbered by the function that reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RegisterTable {
    Coil = 1,
    Discrete = 2,
    #[default]
    Holding = 3,
    Input = 4,
}

impl RegisterTable {
    pub fn has_bits(self) -> bool {
        matches!(self, RegisterTable::Coil | RegisterTable::Discrete)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RegisterType {
    #[default]
    U16,
    I16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
    Text,
}

impl RegisterType {
    /// Absent for text, which has any length.
    pub fn words(self) -> Option<u16> {
        match self {
            RegisterType::U16 | RegisterType::I16 => Some(1),
            RegisterType::U32 | RegisterType::I32 | RegisterType::F32 => Some(2),
            RegisterType::U64 | RegisterType::I64 | RegisterType::F64 => Some(4),
            RegisterType::Text => None,
        }
    }

    fn kind(self) -> NumberKind {
        match self {
            RegisterType::I16 | RegisterType::I32 | RegisterType::I64 => NumberKind::Signed,
            RegisterType::F32 | RegisterType::F64 => NumberKind::Float,
            RegisterType::U16 | RegisterType::U32 | RegisterType::U64 | RegisterType::Text => NumberKind::Unsigned,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    HighFirst,
    LowFirst,
}
