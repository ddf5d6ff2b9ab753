//! A compact form for the values of readings, in the log and in the history. It is part of the stored format.
//!
//! Sensors send short decimals that move slowly. So a number is stored as a count of its field's smallest decimal unit,
//! less the count before, which mostly takes one byte. Every value reads back exactly, with its type.

use std::sync::Arc;

use super::{Result, StateError};
use crate::model::reading::{Field, FieldName, Labels};
use crate::model::value::Value;

const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// A float holds every count below this exactly.
const MAX_COUNT: f64 = 1e15;

// The low two bits of a value's first number say what its other bits are.
const FLOAT_STEP: u64 = 0;
const INTEGER_STEP: u64 = 1;
/// The field's new number of decimals. The value follows.
const DECIMALS: u64 = 2;
/// One of the types below.
const OTHER: u64 = 3;

const FALSE: u64 = 0;
const TRUE: u64 = 1;
const WHOLE_FLOAT: u64 = 2;
const WHOLE_INTEGER: u64 = 3;
const TEXT: u64 = 4;
const DIGITS: u64 = 5;
const SWITCH: u64 = 6;
const BYTES: u64 = 7;

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

/// Appends to a buffer. Numbers are LEB128, and a signed one is zigzag-coded first.
pub(crate) trait Pack {
    fn unsigned(&mut self, number: u64);
    fn bytes(&mut self, bytes: &[u8]);

    #[inline(always)]
    fn signed(&mut self, number: i64) {
        self.unsigned(zigzag(number));
    }

    /// Stores a number as its difference from `previous`, which it then becomes.
    #[inline(always)]
    fn step(&mut self, previous: &mut i64, number: i64) {
        self.signed(number.wrapping_sub(std::mem::replace(previous, number)));
    }

    fn labels(&mut self, labels: &Labels) {
        self.unsigned(labels.len() as u64);
        for (name, text) in labels {
            self.bytes(name.as_bytes());
            self.bytes(text.as_bytes());
        }
    }
}

impl Pack for Vec<u8> {
    #[inline(always)]
    fn unsigned(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.unsigned(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

#[cold]
pub(crate) fn malformed() -> StateError {
    StateError::Bug("packed data is malformed".into())
}

/// Reads what [`Pack`] has written.
pub(crate) struct Unpack<'a>(pub &'a [u8]);

impl<'a> Unpack<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn unsigned(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *self.0.split_off_first().ok_or_else(malformed)?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    /// An unsigned number of a narrower type.
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.unsigned()?.try_into().map_err(|_| malformed())
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(unzigzag)
    }

    pub fn step(&mut self, previous: &mut i64) -> Result<i64> {
        *previous = previous.wrapping_add(self.signed()?);
        Ok(*previous)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.narrow::<usize>()?;
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    pub fn labels(&mut self) -> Result<Labels> {
        (0..self.unsigned()?).map(|_| Ok((self.text()?.into(), self.text()?.into()))).collect()
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.0.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or_else(malformed)
    }
}

/// One field, as of its last value.
#[derive(Clone, Default)]
struct Column {
    decimals: usize,
    count: i64,
}

/// The count of units that gives exactly this float, if there is one.
#[inline(always)]
fn count_of(float: f64, decimals: usize) -> Option<i64> {
    let scaled = float * POWERS_OF_TEN[decimals];
    let count = (scaled + 0.5_f64.copysign(scaled)) as i64;
    let is_exact = (count as f64 / POWERS_OF_TEN[decimals]).to_bits() == float.to_bits();
    (is_exact && scaled.abs() < MAX_COUNT).then_some(count)
}

impl Column {
    #[inline(always)]
    fn pack(&mut self, value: &Value, out: &mut Vec<u8>) {
        let (kind, float) = match value {
            Value::Float(float) => (FLOAT_STEP, *float),
            Value::Integer(integer) if integer.unsigned_abs() < MAX_COUNT as u128 => {
                (INTEGER_STEP, *integer as i64 as f64)
            }
            _ => return pack_whole(value, out),
        };
        match count_of(float, self.decimals).or_else(|| self.change_decimals(float, out)) {
            Some(count) => out.unsigned(zigzag(count - std::mem::replace(&mut self.count, count)) << 2 | kind),
            None => pack_whole(value, out),
        }
    }

    fn change_decimals(&mut self, float: f64, out: &mut Vec<u8>) -> Option<i64> {
        let (decimals, count) =
            (0..POWERS_OF_TEN.len()).find_map(|decimals| Some((decimals, count_of(float, decimals)?)))?;
        out.unsigned((decimals as u64) << 2 | DECIMALS);
        self.decimals = decimals;
        self.count = 0;
        Some(count)
    }

    fn unpack(&mut self, input: &mut Unpack) -> Result<Value> {
        let mut head = input.unsigned()?;
        if head & 3 == DECIMALS {
            self.decimals = (head >> 2) as usize;
            self.count = 0;
            head = input.unsigned()?;
        }
        if head & 3 == OTHER {
            return unpack_whole(head >> 2, input);
        }
        self.count = self.count.wrapping_add(unzigzag(head >> 2));
        let float = self.count as f64 / POWERS_OF_TEN.get(self.decimals).ok_or_else(malformed)?;
        Ok(if head & 3 == INTEGER_STEP { Value::Integer((float as i64).into()) } else { Value::Float(float) })
    }
}

fn pack_whole(value: &Value, out: &mut Vec<u8>) {
    let mut with_bytes = |kind: u64, bytes: &[u8]| {
        out.unsigned(kind << 2 | OTHER);
        out.bytes(bytes);
    };
    match value {
        Value::Text(text) => with_bytes(TEXT, text.as_bytes()),
        Value::Digits(text) => with_bytes(DIGITS, text.as_bytes()),
        Value::Switch(text) => with_bytes(SWITCH, text.as_bytes()),
        Value::Bytes(bytes) => with_bytes(BYTES, bytes),
        Value::Boolean(truth) => out.unsigned(if *truth { TRUE } else { FALSE } << 2 | OTHER),
        Value::Float(float) => {
            out.unsigned(WHOLE_FLOAT << 2 | OTHER);
            out.extend(float.to_le_bytes());
        }
        Value::Integer(integer) => {
            out.unsigned(WHOLE_INTEGER << 2 | OTHER);
            out.extend(integer.to_le_bytes());
        }
    }
}

fn unpack_whole(kind: u64, input: &mut Unpack) -> Result<Value> {
    Ok(match kind {
        FALSE | TRUE => Value::Boolean(kind == TRUE),
        WHOLE_FLOAT => Value::Float(f64::from_le_bytes(input.array()?)),
        WHOLE_INTEGER => Value::Integer(i128::from_le_bytes(input.array()?)),
        TEXT => Value::Text(input.text()?.into()),
        DIGITS => Value::Digits(input.text()?.into()),
        SWITCH => Value::Switch(input.text()?.into()),
        BYTES => Value::Bytes(input.bytes()?.into()),
        _ => return Err(malformed()),
    })
}

/// Packs a value so that it can be read without any before it.
#[inline(always)]
pub(crate) fn pack_value(value: &Value, out: &mut Vec<u8>) {
    Column::default().pack(value, out);
}

/// Reads what [`pack_value`] has written, a value for each name.
pub(crate) fn unpack_fields(input: &mut Unpack, names: &[FieldName], fields: &mut Vec<Field>) -> Result<()> {
    fields.truncate(names.len());
    for (index, name) in names.iter().enumerate() {
        let value = Column::default().unpack(input)?;
        match fields.get_mut(index) {
            Some(field) if Arc::ptr_eq(&field.name, name) => field.value = value,
            Some(field) => *field = Field { name: name.clone(), value },
            None => fields.push(Field { name: name.clone(), value }),
        }
    }
    Ok(())
}

/// The fields of a series of readings. Their names are stored only when they change.
#[derive(Clone, Default)]
pub(crate) struct Columns(Vec<(FieldName, Column)>);

impl Columns {
    #[inline(always)]
    pub fn have_names_of(&self, fields: &[Field]) -> bool {
        let is_same =
            |((name, _), field): (&(FieldName, Column), &Field)| Arc::ptr_eq(name, &field.name) || *name == field.name;
        self.0.len() == fields.len() && self.0.iter().zip(fields).all(is_same)
    }

    pub fn pack_names(&mut self, fields: &[Field], out: &mut Vec<u8>) {
        out.unsigned(fields.len() as u64);
        self.0.clear();
        self.0.reserve_exact(fields.len());
        for Field { name, .. } in fields {
            out.bytes(name.as_bytes());
            self.0.push((name.clone(), Column::default()));
        }
    }

    #[inline(always)]
    pub fn pack_values(&mut self, fields: &[Field], out: &mut Vec<u8>) {
        for ((_, column), field) in self.0.iter_mut().zip(fields) {
            column.pack(&field.value, out);
        }
    }

    pub fn unpack_names(&mut self, input: &mut Unpack) -> Result<()> {
        let columns = (0..input.unsigned()?).map(|_| Ok((input.text()?.into(), Column::default())));
        self.0 = columns.collect::<Result<_>>()?;
        Ok(())
    }

    pub fn unpack_values(&mut self, input: &mut Unpack, fields: &mut Vec<Field>) -> Result<()> {
        fields.clear();
        for (name, column) in &mut self.0 {
            fields.push(Field { value: column.unpack(input)?, name: name.clone() });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(values: &[Value]) -> Vec<u8> {
        let mut column = Column::default();
        let mut bytes = Vec::new();
        values.iter().for_each(|value| column.pack(value, &mut bytes));
        bytes
    }

    #[test]
    fn every_value_reads_back_with_its_type_and_bits() {
        let mut chance = fastrand::Rng::with_seed(3);
        let mut values =
            vec![Value::Float(-0.0), Value::Float(f64::MAX), Value::Float(5e-324), Value::Integer(u64::MAX.into())];
        values.extend((0..20_000).map(|_| match chance.u8(..9) {
            0 => Value::Boolean(chance.bool()),
            1 => Value::Integer((chance.i64(..) >> chance.u32(..64)).into()),
            2 => Value::Float(chance.f64()),
            3 => Value::Text("é".into()),
            4 => Value::Digits("89014103211118510720".into()),
            5 => Value::Switch("On".into()),
            6 => Value::Bytes([0, 255].into()),
            _ => Value::Float((chance.i64(..) >> chance.u32(..64)) as f64 / POWERS_OF_TEN[chance.usize(..10)]),
        }));
        let bytes = packed(&values);
        let mut input = Unpack(&bytes);
        let mut column = Column::default();
        for value in values {
            assert_eq!(format!("{:?}", column.unpack(&mut input).unwrap()), format!("{value:?}"));
        }
        assert!(input.is_empty());
    }

    #[test]
    fn a_small_step_of_a_decimal_takes_one_byte_also_to_a_whole_number() {
        let start = packed(&[Value::Float(21.9)]).len();
        assert_eq!(packed(&[Value::Float(21.9), Value::Integer(22), Value::Float(21.3)]).len(), start + 2);
    }
}
