//! A value's address in a unit, and its encoding.

use serde::Deserialize;

use crate::decode::Calibration;

#[derive(Clone, Debug, PartialEq)]
pub struct Register {
    pub name: String,
    pub table: RegisterTable,
    pub address: u16,
    pub data_type: RegisterType,
    pub word_order: WordOrder,
    pub calibration: Calibration,
}

impl Register {
    /// Says where the value comes from and how it is scaled. A digest of this text is stored, so its form must stay.
    pub fn definition(&self) -> String {
        let Calibration { scale, offset } = self.calibration;
        format!(
            "{} {} {} {} {scale} {offset}",
            self.table as u8,
            self.address,
            self.data_type.words(),
            self.word_order as u8
        )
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
}

impl RegisterType {
    pub fn words(self) -> u16 {
        match self {
            RegisterType::U16 | RegisterType::I16 => 1,
            RegisterType::U32 | RegisterType::I32 | RegisterType::F32 => 2,
            RegisterType::U64 | RegisterType::I64 | RegisterType::F64 => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum WordOrder {
    #[default]
    HighFirst,
    LowFirst,
}
