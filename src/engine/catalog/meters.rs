//! Which meter a reading is from. The configuration can give a device's name to another meter, or work out a field in
//! another way. A counter starts afresh there, both when the readings come and when they are read from the history.
//!
//! A counter also starts afresh after a restore, since upstream may already have the rise since the backup.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::source::{derivations_of, known_devices};
use super::{Catalog, Source};
use crate::engine::schema::{MeterChange, StoredSource, StoredSources};
use crate::model::time::{EventTime, Mono};

/// The changes of meter between two configurations.
pub(super) fn changes(old: &StoredSources, new: &StoredSources, (era, since): (u32, Mono)) -> Vec<MeterChange> {
    let derivations = |source: &StoredSource| derivations_of(source, known_devices(&source.known).into());
    let change = |new: &StoredSource| {
        let old = old.0.iter().find(|old| old.name == new.name).filter(|old| *old != new)?;
        let differences = derivations(new).differences(&derivations(old));
        (!differences.0.is_empty()).then(|| MeterChange { source: new.name.clone(), era, since, differences })
    };
    new.0.iter().filter_map(change).collect()
}

/// A device, at the time of a reading.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Meter<'a> {
    source: &'a Source,
    device: &'a str,
    /// The changes since the reading came.
    later_changes: &'a [MeterChange],
    /// How many restores came before the reading.
    restores: u64,
}

impl Catalog {
    pub(in crate::engine) fn meter<'a>(
        &'a self,
        source: &'a Source,
        device: &'a str,
        (era, time): (u32, EventTime),
    ) -> Meter<'a> {
        let first = self.meter_changes.partition_point(|change| change.era <= era);
        // A late reading from before a backup belongs with the readings that the backup has.
        let restores =
            self.restores.iter().filter(|(restored, backed_up)| *restored <= era && *backed_up <= time).count() as u64;
        Meter { source, device, later_changes: &self.meter_changes[first..], restores }
    }

    pub(in crate::engine) fn has_changed_meters(&self) -> bool {
        !self.meter_changes.is_empty() || !self.restores.is_empty()
    }
}

impl Meter<'_> {
    fn changes(&self) -> impl Iterator<Item = &MeterChange> {
        self.later_changes.iter().filter(|change| change.source == self.source.name)
    }

    pub fn field_digest(&self, field: &str) -> u64 {
        let present = self.source.derivations.of_field(self.device, field) ^ self.restores;
        self.changes().fold(present, |digest, change| digest ^ change.differences.of_field(self.device, field))
    }

    /// The digest of a value that is made of these fields.
    pub fn digest_of<'f>(&self, fields: impl Iterator<Item = &'f str>) -> u64 {
        fields.fold(0, |digest, field| xxh3_64_with_seed(&self.field_digest(field).to_le_bytes(), digest))
    }

    /// The digest of a value that may be made of any field.
    pub fn device_digest(&self) -> u64 {
        let present = self.source.derivations.of_device(self.device) ^ self.restores;
        self.changes().fold(present, |digest, change| digest ^ change.differences.of_device(self.device))
    }
}
