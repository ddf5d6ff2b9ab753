//! Identifies a device's meters, and counts what has happened to them.

use xxhash_rust::xxh3::xxh3_64;

use super::address::Owner;
use super::context::Context;
use crate::aggregate::Incident;
use crate::engine::schema::{Incidents, RowPart, SourceId};
use crate::model::time::EventTime;
use crate::storage::{Result, Row};

/// How many incidents are remembered, so that one which several windows find counts once.
const MAX_RECENT: usize = 32;

impl Row for Incidents {
    fn heap_bytes(&self) -> usize {
        self.recent.capacity() * size_of::<(u32, EventTime)>()
    }
}

impl Context<'_, '_> {
    /// A digest that changes when a device's field comes from another meter, or is worked out in another way. Without a
    /// `source`, the field is one of another rule's records.
    pub fn meter_digest(&self, source: Option<SourceId>, device: &str, field: &str, time: EventTime) -> Result<u64> {
        let catalog = self.runtime.catalog;
        let own = source.map(|source| catalog.source(source)).transpose()?;
        let Some(origin) = own.or(self.source()) else { return Ok(0) };
        let meter = catalog.meter(origin, device, (self.runtime.meta.era, time));
        Ok(match self.rule.spec.kind.stage() {
            // A query's inputs are expressions.
            Some(stage)
                if stage.is_first()
                    && let Some(query) = self.rule.operator.query() =>
            {
                meter.digest_of(query.names_in(field))
            }
            Some(stage) => meter.digest_of(stage.query.names.iter().map(|used| &*used.name)),
            None if own.is_some() => meter.field_digest(field),
            // A function may have made the field of any of the device's.
            None => meter.device_digest(),
        })
    }

    pub fn count_incident(
        &mut self,
        source: Option<SourceId>,
        device: &str,
        field: &str,
        time: EventTime,
        incident: Incident,
    ) -> Result<()> {
        let Some(source) = source.or(self.source().map(|source| source.id)) else { return Ok(()) };
        let device_key = Owner { source: Some(source), name: device }.device();
        // A group can outlast its member, whose rows nothing would delete again.
        if self.rows().get(&device_key)?.is_none() {
            return Ok(());
        }
        let mut row = self.state().lease_or(&device_key.part(RowPart::Incidents), Incidents::default)?;
        let identity = (xxh3_64(field.as_bytes()) as u32, time);
        if !row.recent.contains(&identity) {
            if row.recent.len() == MAX_RECENT {
                row.recent.remove(0);
            }
            row.recent.push(identity);
            let count = match incident {
                Incident::Glitch => &mut row.glitches,
                Incident::Restart => &mut row.restarts,
                Incident::MeterChange => &mut row.meter_changes,
            };
            *count = count.saturating_add(1);
        }
        self.state().release(row)
    }
}
