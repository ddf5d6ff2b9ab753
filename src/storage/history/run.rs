//! A run: consecutive readings of one device, packed. It is part of the stored format.
//!
//! A reading starts with how much the gap to it differs from the gap before, which is small for a device with a steady
//! rhythm. The lowest bit of that number says whether anything but the time and the values has changed.

use std::sync::Arc;

use super::{Entry, Extent, Placing, TimeOrigin};
use crate::model::reading::{Field, Labels, Stamp};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::EventTime;
use crate::storage::packed::{Columns, Pack, Unpack, malformed};
use crate::storage::{Result, TEXT_END};

// What has changed since the reading before.
const CLOCK: u64 = 1;
const LABELS: u64 = 2;
const NAMES: u64 = 4;
const SHIFT: u64 = 8;
const ERA: u64 = 16;

/// What the next reading is stored relative to.
#[derive(Clone, Default)]
struct Previous {
    time: i64,
    gap: i64,
    clock: Option<(i64, TimeOrigin, Option<UnsyncedPeriod>, bool)>,
    /// The time less the stamp, if the reading was moved from a real date.
    shift: i64,
    era: i64,
}

/// A device's key in the history. Keys sort by source, and then by device.
pub(super) fn device_key(key: &mut Vec<u8>, source: &str, device: &str) {
    key.clear();
    key.extend_from_slice(source.as_bytes());
    key.push(TEXT_END);
    key.extend_from_slice(device.as_bytes());
}

/// The source and the device of a key.
pub(super) fn split_key(key: &[u8]) -> Result<(&str, &str)> {
    let (source, device) = key.split_at(memchr::memchr(TEXT_END, key).ok_or_else(malformed)?);
    str::from_utf8(source).ok().zip(str::from_utf8(&device[1..]).ok()).ok_or_else(malformed)
}

/// A finished run. Its readings are in the order of their times.
#[derive(Clone)]
pub(super) struct Run {
    pub key: Box<[u8]>,
    pub extent: Extent,
    pub bytes: Vec<u8>,
}

/// Takes readings in the order of their times.
#[derive(Default)]
pub(super) struct RunWriter {
    bytes: Vec<u8>,
    extent: Extent,
    previous: Previous,
    labels: Labels,
    columns: Columns,
}

impl RunWriter {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline(always)]
    pub fn push(&mut self, placing: &Placing, labels: &Labels, fields: &[Field]) {
        let &Placing { time, epoch, era, origin, unsynced_period, date } = placing;
        let RunWriter { bytes, previous, .. } = self;

        self.extent.add(placing);

        let clock = Some((epoch, origin, unsynced_period, date.is_some()));
        let shift = date.map_or(0, |date| time.0.wrapping_sub(date.0));
        let flag = |flag, has_changed: bool| if has_changed { flag } else { 0 };
        let changes = flag(CLOCK, previous.clock != clock)
            | flag(LABELS, self.labels != *labels)
            | flag(NAMES, !self.columns.have_names_of(fields))
            | flag(SHIFT, previous.shift != shift)
            | flag(ERA, previous.era != i64::from(era));

        let is_first = bytes.is_empty();
        let gap = time.0.wrapping_sub(std::mem::replace(&mut previous.time, time.0));
        bytes.signed(gap.wrapping_sub(previous.gap) << 1 | i64::from(changes != 0));
        previous.gap = if is_first { 0 } else { gap };
        if changes != 0 {
            bytes.unsigned(changes);
        }
        if changes & CLOCK != 0 {
            previous.clock = clock;
            bytes.signed(epoch);
            bytes.unsigned((origin as u64) << 1 | u64::from(date.is_some()));
            bytes.unsigned(unsynced_period.map_or(0, |period| period.0.into()));
        }
        if changes & LABELS != 0 {
            self.labels.clone_from(labels);
            bytes.labels(labels);
        }
        if changes & NAMES != 0 {
            self.columns.pack_names(fields, bytes);
        }
        if changes & SHIFT != 0 {
            bytes.step(&mut previous.shift, shift);
        }
        if changes & ERA != 0 {
            bytes.step(&mut previous.era, era.into());
        }
        self.columns.pack_values(fields, bytes);
    }

    pub fn finish(self, key: &[u8]) -> Run {
        Run { key: key.into(), extent: self.extent, bytes: self.bytes }
    }
}

/// Makes one run of the runs of one device.
pub(super) fn join(runs: Vec<Run>) -> Result<Run> {
    let key = runs.first().map(|run| run.key.clone()).unwrap_or_default();
    let mut entries = Vec::new();
    for run in runs {
        let mut reader = RunReader::new(run)?;
        while reader.advance()? {
            entries.push(reader.entry.clone());
        }
    }
    entries.sort_by_key(|entry| entry.placing.time);
    let mut writer = RunWriter::default();
    for Entry { placing, reading, .. } in &entries {
        writer.push(placing, &reading.labels, &reading.fields);
    }
    Ok(writer.finish(&key))
}

pub(super) struct RunReader {
    pub run: Run,
    position: usize,
    previous: Previous,
    columns: Columns,
    /// The reading that [`advance`](Self::advance) has reached.
    pub entry: Entry,
}

impl RunReader {
    pub fn new(run: Run) -> Result<RunReader> {
        let (source, device) = split_key(&run.key)?;
        let mut entry = Entry { source: Arc::from(source), ..Entry::default() };
        entry.reading.device = device.into();
        Ok(RunReader { run, position: 0, previous: Previous::default(), columns: Columns::default(), entry })
    }

    /// Moves to the next reading, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let RunReader { run, previous, entry, .. } = self;
        let mut input = Unpack(&run.bytes[self.position..]);
        if input.is_empty() {
            return Ok(false);
        }
        let head = input.signed()?;
        let gap = previous.gap.wrapping_add(head >> 1);
        previous.time = previous.time.wrapping_add(gap);
        previous.gap = if self.position == 0 { 0 } else { gap };
        let changes = if head & 1 == 1 { input.unsigned()? } else { 0 };
        if changes & CLOCK != 0 {
            let epoch = input.signed()?;
            let kind = input.narrow::<usize>()?;
            let origin =
                *[TimeOrigin::Device, TimeOrigin::Moved, TimeOrigin::Arrival].get(kind >> 1).ok_or_else(malformed)?;
            let unsynced_period = Some(UnsyncedPeriod(input.narrow()?)).filter(|period| period.0 != 0);
            previous.clock = Some((epoch, origin, unsynced_period, kind & 1 == 1));
        }
        if changes & LABELS != 0 {
            entry.reading.labels = input.labels()?;
        }
        if changes & NAMES != 0 {
            self.columns.unpack_names(&mut input)?;
        }
        if changes & SHIFT != 0 {
            input.step(&mut previous.shift)?;
        }
        if changes & ERA != 0 {
            input.step(&mut previous.era)?;
        }
        self.columns.unpack_values(&mut input, &mut entry.reading.fields)?;
        self.position = run.bytes.len() - input.0.len();

        let (epoch, origin, unsynced_period, has_date) = previous.clock.ok_or_else(malformed)?;
        let time = EventTime(previous.time);
        let date = has_date.then_some(EventTime(previous.time.wrapping_sub(previous.shift)));
        entry.placing = Placing { time, epoch, era: previous.era as u32, origin, unsynced_period, date };
        entry.reading.stamp = Stamp::Clock(time);
        Ok(true)
    }
}

/// A run in which everything changes that can.
#[cfg(test)]
pub(in crate::storage) fn golden_run() -> Vec<u8> {
    let field = |name: &str, float| Field { name: name.into(), value: crate::model::value::Value::Float(float) };
    let first = Placing { time: EventTime(1000), epoch: 2, ..Placing::default() };
    let moved = Placing {
        time: EventTime(3001),
        epoch: 4,
        era: 3,
        origin: TimeOrigin::Moved,
        unsynced_period: Some(UnsyncedPeriod(5)),
        date: Some(EventTime(6)),
    };
    let mut writer = RunWriter::default();
    writer.push(&first, &Labels::new(), &[field("a", 1.5)]);
    writer.push(&Placing { time: EventTime(2000), ..first }, &Labels::new(), &[field("a", 1.6)]);
    writer.push(&moved, &vec![("l".into(), "m".into())], &[field("b", 1.0 / 3.0)]);
    writer.push(&Placing { origin: TimeOrigin::Arrival, date: None, ..moved }, &Labels::new(), &[field("b", 7.0)]);
    writer.bytes
}
