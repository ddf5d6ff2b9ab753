//! The readings that are in no part yet, in memory.
//!
//! They lie in one buffer in the order of their arrival, and each points to its device's reading before. A run for each
//! device would be denser, but its fixed cost would outweigh the readings on a site with many devices that report
//! seldom.

use std::rc::Rc;

use hashbrown::HashMap;

use super::run::{Run, RunWriter};
use super::{Placing, Selection, TimeOrigin};
use crate::model::reading::{Field, FieldName, Labels, Reading};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono};
use crate::storage::Result;
use crate::storage::packed::{self, Pack, Unpack, malformed};

/// A longer run is ended, so that a block holds a short stretch of a busy device.
pub(super) const RUN_BYTES: usize = 16 << 10;
/// A new shape is compared with this many of the latest, for a device that sends a few kinds of reading in turn.
const RECENT_SHAPES: usize = 16;

/// What seldom changes from one reading to the next, and is mostly the same for many devices.
struct Shape {
    origin: TimeOrigin,
    unsynced_period: Option<UnsyncedPeriod>,
    has_date: bool,
    labels: Labels,
    names: Rc<[FieldName]>,
}

impl Shape {
    #[inline(always)]
    fn has_names_of(&self, reading: &Reading) -> bool {
        let is_same = |(name, field): (&FieldName, &Field)| FieldName::ptr_eq(name, &field.name) || *name == field.name;
        self.names.len() == reading.fields.len() && self.names.iter().zip(&reading.fields).all(is_same)
    }

    #[inline(always)]
    fn fits(&self, reading: &Reading, placing: &Placing) -> bool {
        (self.origin, self.unsynced_period, self.has_date)
            == (placing.origin, placing.unsynced_period, placing.date.is_some())
            && self.has_names_of(reading)
            && self.labels == reading.labels
    }
}

/// A device's last reading.
#[derive(Clone, Copy)]
struct Last {
    offset: u32,
    shape: u32,
}

/// The start of a reading in the buffer.
struct Head<'a> {
    /// How far back its device's reading before lies. Zero if there is none.
    distance: u32,
    time: EventTime,
    /// The reading's date, or else its time.
    date: EventTime,
    rest: Unpack<'a>,
}

#[derive(Default)]
pub(super) struct Unsealed {
    bytes: Vec<u8>,
    devices: HashMap<Vec<u8>, Last>,
    shapes: Vec<Shape>,
    /// What the devices' keys and the shapes own.
    heap_bytes: usize,
    /// Times, epochs and arrivals are stored relative to those of the first reading.
    base: (i64, i64, i64),
    /// The count of the first reading, and when the first and the last came.
    pub span: Option<(u64, Mono, Mono)>,
}

impl Unsealed {
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.heap_bytes + self.devices.capacity() * size_of::<(Vec<u8>, Last)>()
    }

    #[inline(always)]
    pub fn push(&mut self, key: &[u8], arrival: Mono, reading: &Reading, placing: &Placing) {
        let Unsealed { bytes, devices, shapes, heap_bytes, base, .. } = self;
        if bytes.is_empty() {
            *base = (placing.time.0, placing.epoch, arrival.0);
        }
        let offset = bytes.len() as u32;
        let last = devices.entry_ref(key).or_insert_with(|| {
            *heap_bytes += key.len() + 24;
            Last { offset, shape: u32::MAX }
        });
        if !shapes.get(last.shape as usize).is_some_and(|shape| shape.fits(reading, placing)) {
            last.shape = find_shape(shapes, heap_bytes, reading, placing) as u32;
        }
        bytes.unsigned((offset - std::mem::replace(&mut last.offset, offset)).into());
        bytes.signed(placing.time.0.wrapping_sub(base.0));
        bytes.signed(placing.date.map_or(0, |date| placing.time.0.wrapping_sub(date.0)));
        bytes.unsigned(last.shape.into());
        bytes.signed(placing.epoch.wrapping_sub(base.1));
        bytes.unsigned(placing.era.into());
        bytes.signed(arrival.0.wrapping_sub(base.2));
        for field in &reading.fields {
            packed::pack_value(&field.value, bytes);
        }
    }

    fn head(&self, offset: u32) -> Result<Head<'_>> {
        let mut rest = Unpack(self.bytes.get(offset as usize..).ok_or_else(malformed)?);
        let distance = rest.narrow()?;
        let time = self.base.0.wrapping_add(rest.signed()?);
        Ok(Head { distance, time: EventTime(time), date: EventTime(time.wrapping_sub(rest.signed()?)), rest })
    }

    /// Calls `visit` with the selected readings of one device in the order of their times, and with their arrivals.
    fn visit_device(
        &self,
        last: Last,
        selection: &Selection,
        mut visit: impl FnMut(&Placing, &Labels, &[Field], Mono),
    ) -> Result<()> {
        let mut order = Vec::new();
        let mut next = Some(last.offset);
        while let Some(offset) = next {
            let Head { distance, time, date, .. } = self.head(offset)?;
            if selection.may_take(time, date) {
                order.push((time, offset));
            }
            next = (distance > 0).then(|| offset - distance);
        }
        order.sort_unstable();

        let mut fields = Vec::new();
        for (_, offset) in order {
            let Head { time, date, rest: mut input, .. } = self.head(offset)?;
            let &Shape { origin, unsynced_period, has_date, ref labels, ref names } =
                self.shapes.get(input.narrow::<usize>()?).ok_or_else(malformed)?;
            let epoch = self.base.1.wrapping_add(input.signed()?);
            let era = input.narrow()?;
            let arrival = Mono(self.base.2.wrapping_add(input.signed()?));
            packed::unpack_fields(&mut input, names, &mut fields)?;
            visit(
                &Placing { time, epoch, era, origin, unsynced_period, date: has_date.then_some(date) },
                labels,
                &fields,
                arrival,
            );
        }
        Ok(())
    }

    /// The selected devices, in the order of their keys.
    fn select(&self, selection: &Selection) -> Vec<(&Vec<u8>, &Last)> {
        let mut devices = match selection.only_key() {
            Some(key) => Vec::from_iter(self.devices.get_key_value(&key)),
            None => Vec::from_iter(self.devices.iter().filter(|(key, _)| selection.takes_key(key))),
        };
        devices.sort_unstable_by_key(|(key, _)| *key);
        devices
    }

    pub fn visit(&self, selection: &Selection, mut visit: impl FnMut(&Placing, &Labels, &[Field], Mono)) -> Result<()> {
        self.select(selection).into_iter().try_for_each(|(_, last)| self.visit_device(*last, selection, &mut visit))
    }

    /// Runs that have at least the selected readings, in the order of the keys.
    pub fn runs(&self, selection: &Selection) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for (key, last) in self.select(selection) {
            let mut writer = RunWriter::default();
            self.visit_device(*last, selection, |placing, labels, fields, _| {
                if writer.len() >= RUN_BYTES {
                    runs.push(std::mem::take(&mut writer).finish(key));
                }
                writer.push(placing, labels, fields);
            })?;
            runs.extend((writer.len() > 0).then(|| writer.finish(key)));
        }
        Ok(runs)
    }
}

/// The index of the reading's shape, which is added if need be.
#[inline(never)]
fn find_shape(shapes: &mut Vec<Shape>, heap_bytes: &mut usize, reading: &Reading, placing: &Placing) -> usize {
    let recent = || shapes.iter().enumerate().rev().take(RECENT_SHAPES);
    if let Some((index, _)) = recent().find(|(_, shape)| shape.fits(reading, placing)) {
        return index;
    }
    let names = recent().find(|(_, shape)| shape.has_names_of(reading)).map(|(_, shape)| shape.names.clone());
    let names = names.unwrap_or_else(|| {
        *heap_bytes += reading.fields.iter().map(|field| field.name.len() + 48).sum::<usize>();
        reading.fields.iter().map(|field| field.name.clone()).collect()
    });
    *heap_bytes += 2 * size_of::<Shape>() + reading.labels.iter().map(|(_, text)| text.len() + 72).sum::<usize>();
    let Placing { origin, unsynced_period, date, .. } = *placing;
    shapes.push(Shape { origin, unsynced_period, has_date: date.is_some(), labels: reading.labels.clone(), names });
    shapes.len() - 1
}
