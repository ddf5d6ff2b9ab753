//! The journal: the steps that have changed the engine's state, packed. It is part of the stored format.
//!
//! The engine is deterministic, so its state is a checkpoint and the steps since. Steps come after decoding: taking
//! them again needs no parser, and none of the settings that a parser has.

use super::schema::{RareStep, SourceId};
use crate::model::reading::{Labels, Reading, Stamp};
use crate::model::time::{EventTime, Moment, Mono, Span, Wall};
use crate::storage::packed::{Columns, Pack, Unpack, malformed};
use crate::storage::{Result, codec};

pub(super) enum Step<'a> {
    Time(Moment),
    /// This many timers, keys of a sweep or deferred steps were dealt with, by this time on the machine's clock.
    Work {
        until: Mono,
        units: u64,
    },
    Reading(SourceId, &'a Reading),
    /// A reading with a sequence number that the source's `where` has left out.
    Skipped(SourceId, &'a Reading),
    /// A reading with the date and the values of an earlier one.
    Repeated(SourceId, &'a Reading),
    Rare(RareStep),
}

// The low bits of a step's first number are its kind.
const KIND_BITS: u32 = 3;
/// The other bits are the time that has passed, with the clocks as they were.
const LATER: u64 = 0;
const CLOCKS: u64 = 1;
const WORK: u64 = 2;
/// The other bits are the kind of the stamp, and the flags below.
const READING: u64 = 3;
const SKIPPED: u64 = 4;
const RARE: u64 = 5;
const REPEATED: u64 = 6;

const STAMP_KIND: u64 = 3;
const NEW_DEVICE: u64 = 4;
const HAS_SEQUENCE: u64 = 8;
const NEW_SOURCE: u64 = 16;
const NEW_LABELS: u64 = 32;
const NEW_NAMES: u64 = 64;
const HAS_MARKER: u64 = 128;

/// What the next step is stored relative to.
#[derive(Default)]
struct Previous {
    mono: i64,
    /// The wall clock's lead, and whether it is synchronised.
    clocks: Option<(i64, bool)>,
    source: u16,
    stamp: i64,
    sequence: i64,
    columns: Columns,
}

fn clocks_of(now: Moment) -> (i64, bool) {
    (now.wall.0.wrapping_sub(now.mono.0), now.synced)
}

/// A step that later ones may make needless, or add to.
#[derive(Clone, Copy)]
enum Pending {
    Time(Moment),
    Work(Mono, u64),
}

#[derive(Default)]
pub(super) struct JournalWriter {
    bytes: Vec<u8>,
    pending: Option<Pending>,
    previous: Previous,
    device: String,
    labels: Labels,
}

impl JournalWriter {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn write(&mut self, step: &Step) -> Result<()> {
        match (step, self.pending) {
            (&Step::Time(now), Some(Pending::Time(earlier))) if clocks_of(now) == clocks_of(earlier) => {
                self.pending = Some(Pending::Time(now));
                return Ok(());
            }
            (&Step::Work { until, units }, Some(Pending::Work(_, earlier))) => {
                self.pending = Some(Pending::Work(until, earlier + units));
                return Ok(());
            }
            _ => self.write_pending(),
        }
        match *step {
            Step::Time(now) => self.pending = Some(Pending::Time(now)),
            Step::Work { until, units } => self.pending = Some(Pending::Work(until, units)),
            Step::Reading(source, reading) => self.write_reading(READING, source, reading),
            Step::Skipped(source, reading) => self.write_reading(SKIPPED, source, reading),
            Step::Repeated(source, reading) => self.write_reading(REPEATED, source, reading),
            Step::Rare(ref rare) => {
                self.bytes.unsigned(RARE);
                self.bytes.bytes(&codec::encode(rare)?);
            }
        }
        Ok(())
    }

    #[inline]
    fn write_pending(&mut self) {
        let JournalWriter { bytes, previous, .. } = self;
        match self.pending.take() {
            None => {}
            Some(Pending::Time(now)) => {
                let passed = u32::try_from(now.mono.0.wrapping_sub(previous.mono));
                if let Ok(passed) = passed
                    && previous.clocks == Some(clocks_of(now))
                {
                    bytes.unsigned(u64::from(passed) << KIND_BITS | LATER);
                    previous.mono = now.mono.0;
                } else {
                    let (lead, synced) = *previous.clocks.insert(clocks_of(now));
                    bytes.unsigned(u64::from(synced) << KIND_BITS | CLOCKS);
                    bytes.step(&mut previous.mono, now.mono.0);
                    bytes.signed(lead);
                }
            }
            Some(Pending::Work(until, units)) => {
                bytes.unsigned(units << KIND_BITS | WORK);
                bytes.step(&mut previous.mono, until.0);
            }
        }
    }

    #[inline]
    fn write_reading(&mut self, kind: u64, source: SourceId, reading: &Reading) {
        let JournalWriter { bytes, previous, device, labels, .. } = self;
        let (stamp_kind, stamp) = match reading.stamp {
            Stamp::Arrival => (0, None),
            Stamp::NeverSet => (1, None),
            Stamp::Clock(time) => (2, Some(time)),
            Stamp::Uptime(time) => (3, Some(time)),
        };
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        let flags = stamp_kind
            | flag(NEW_DEVICE, *device != reading.device)
            | flag(HAS_SEQUENCE, reading.sequence.is_some())
            | flag(NEW_SOURCE, previous.source != source.0)
            | flag(NEW_LABELS, *labels != reading.labels)
            | flag(NEW_NAMES, !previous.columns.have_names_of(&reading.fields))
            | flag(HAS_MARKER, reading.complete.is_some());
        bytes.unsigned(flags << KIND_BITS | kind);
        if flags & NEW_SOURCE != 0 {
            previous.source = source.0;
            bytes.unsigned(source.0.into());
        }
        if flags & NEW_DEVICE != 0 {
            device.clone_from(&reading.device);
            bytes.bytes(device.as_bytes());
        }
        if flags & NEW_LABELS != 0 {
            labels.clone_from(&reading.labels);
            bytes.labels(labels);
        }
        if flags & NEW_NAMES != 0 {
            previous.columns.pack_names(&reading.fields, bytes);
        }
        if let Some(stamp) = stamp {
            bytes.step(&mut previous.stamp, stamp.0);
        }
        if let Some(sequence) = reading.sequence {
            bytes.step(&mut previous.sequence, sequence.cast_signed());
        }
        if let Some(complete) = reading.complete {
            bytes.signed(complete.0);
        }
        previous.columns.pack_values(&reading.fields, bytes);
    }

    /// Returns the steps so far. They can be read without any others.
    pub fn take(&mut self) -> Vec<u8> {
        self.write_pending();
        std::mem::take(self).bytes
    }
}

/// The steps of one commit, as they are read.
pub struct JournalReader {
    bytes: Vec<u8>,
    position: usize,
    previous: Previous,
    reading: Reading,
}

impl JournalReader {
    pub fn new(bytes: Vec<u8>) -> JournalReader {
        JournalReader { bytes, position: 0, previous: Previous::default(), reading: Reading::default() }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.position >= self.bytes.len()
    }

    pub(super) fn next_step(&mut self) -> Result<Option<Step<'_>>> {
        let JournalReader { bytes, position, previous, reading } = self;
        let mut input = Unpack(&bytes[*position..]);
        if input.is_empty() {
            return Ok(None);
        }
        let head = input.unsigned()?;
        let rest = head >> KIND_BITS;
        let time = |previous: &Previous| {
            let (lead, synced) = previous.clocks.ok_or_else(malformed)?;
            Result::Ok(Step::Time(Moment {
                wall: Wall(previous.mono.wrapping_add(lead)),
                mono: Mono(previous.mono),
                synced,
            }))
        };
        let step = match head & ((1 << KIND_BITS) - 1) {
            LATER => {
                previous.mono = previous.mono.wrapping_add(rest.cast_signed());
                time(previous)?
            }
            CLOCKS => {
                input.step(&mut previous.mono)?;
                previous.clocks = Some((input.signed()?, rest == 1));
                time(previous)?
            }
            WORK => Step::Work { until: Mono(input.step(&mut previous.mono)?), units: rest },
            READING => Step::Reading(read_reading(&mut input, rest, previous, reading)?, reading),
            SKIPPED => Step::Skipped(read_reading(&mut input, rest, previous, reading)?, reading),
            REPEATED => Step::Repeated(read_reading(&mut input, rest, previous, reading)?, reading),
            RARE => Step::Rare(codec::decode(input.bytes()?)?),
            _ => return Err(malformed()),
        };
        *position = bytes.len() - input.0.len();
        Ok(Some(step))
    }
}

fn read_reading(input: &mut Unpack, flags: u64, previous: &mut Previous, reading: &mut Reading) -> Result<SourceId> {
    if flags & NEW_SOURCE != 0 {
        previous.source = input.narrow()?;
    }
    if flags & NEW_DEVICE != 0 {
        input.text()?.clone_into(&mut reading.device);
    }
    if flags & NEW_LABELS != 0 {
        reading.labels = input.labels()?;
    }
    if flags & NEW_NAMES != 0 {
        previous.columns.unpack_names(input)?;
    }
    reading.stamp = match flags & STAMP_KIND {
        0 => Stamp::Arrival,
        1 => Stamp::NeverSet,
        2 => Stamp::Clock(EventTime(input.step(&mut previous.stamp)?)),
        _ => Stamp::Uptime(EventTime(input.step(&mut previous.stamp)?)),
    };
    reading.sequence =
        (flags & HAS_SEQUENCE != 0).then(|| input.step(&mut previous.sequence)).transpose()?.map(i64::cast_unsigned);
    reading.complete = (flags & HAS_MARKER != 0).then(|| input.signed()).transpose()?.map(Span);
    previous.columns.unpack_values(input, &mut reading.fields)?;
    Ok(SourceId(previous.source))
}
