//! Mends the engine's state after damage has cost some of its rows.
//!
//! The rows of one device or group depend on each other, so a key that may have lost one loses them all. Its open
//! windows are then worked out again from the history, by a second engine on scratch rows. Its functions start afresh.
//! Last, the timer index is made anew from what each row says. All of this can be interrupted, and done again.

use std::collections::BTreeSet;
use std::ops::Range;

use super::catalog::Rule;
use super::runtime::address::Owner;
use super::runtime::timer_index::{TimerIndex, entry_key};
use super::schema::{
    Device, EntryRow, Instance, Lineage, MessageRow, RowKind, RowPart, RuleId, Sent, Session, Slice, StoredKind,
    StoredPlan,
};
use super::{Engine, Options};
use crate::model::time::{EventTime, Mono, Span};
use crate::plan::{Plan, RuleKind, Shape};
use crate::storage::history::Selection;
use crate::storage::schema::LostKeys;
use crate::storage::{Key, Result, Rows, Scratch, Space, Store, codec};

/// The memory for the rows of the second engine, in its cache and outside it.
const SCRATCH_BYTES: usize = 8 << 20;
/// A window may still be open this long after its end.
const LINGER: Span = Span(10 * Span::MINUTE.0);

/// The keys of the devices and groups that have lost their rows.
struct LostOwners(Vec<Range<Key>>);

impl LostOwners {
    fn new(LostKeys(lost): LostKeys) -> LostOwners {
        let keyed = Key::new(Space::Keyed);
        let prefix =
            |key: &Key| Owner::of(key).ok().filter(|_| key.starts_with(&keyed)).map(|(owner, _)| owner.prefix());
        let ranges = lost.iter().map(|(first, last)| {
            let start = prefix(first).unwrap_or(first.clone()).max(keyed.clone());
            start..prefix(last).map_or(last.clone(), |owner| owner.end()).min(keyed.end())
        });
        LostOwners(ranges.filter(|range| range.start < range.end).collect())
    }

    fn contains(&self, key: &Key) -> bool {
        self.0.iter().any(|range| range.contains(key))
    }

    fn has_groups(&self) -> bool {
        self.0.iter().any(|range| range.start < Key::new(Space::Keyed).id(1))
    }
}

/// Calls `visit` with each key in a range. It may change the rows.
fn for_each_key(
    store: &mut Store,
    range: Range<Key>,
    mut visit: impl FnMut(&mut dyn Rows, &Key) -> Result<()>,
) -> Result<()> {
    let mut from = range.start;
    while let Some(key) = (store as &dyn Rows).first(&from..&range.end)? {
        visit(store, &key)?;
        store.amend_checkpoint(false)?;
        from = key.successor();
    }
    Ok(())
}

fn whole(prefix: Key) -> Range<Key> {
    prefix.clone()..prefix.end()
}

/// Does nothing unless a salvage has noted lost keys. Returns how many devices and groups have their windows back.
pub(crate) fn repair(plan: &Plan, store: &mut Store) -> Result<Option<u64>> {
    let note = Key::new(Space::Repair);
    let Some(mut lost) = (store as &dyn Rows).load::<LostKeys>(&note)? else { return Ok(None) };
    if store.get(&Key::new(Space::Catalog))?.is_none() {
        // Without the plan, no row can be understood.
        lost.0.push((Key::new(Space::Keyed), Key::new(Space::TimerIndex)));
        Engine::open(plan, store, Options::default())?;
    }
    let lost = LostOwners::new(lost);
    for range in &lost.0 {
        for_each_key(store, range.clone(), |rows, key| rows.delete(key))?;
    }
    let options = Options { cache_bytes: SCRATCH_BYTES, reports_readings: false, has_clock: false };
    let mut engine = Engine::resume(plan, store, options)?;
    let now = engine.now();
    let mut rebuilt = 0;
    if !lost.0.is_empty() {
        rebuilt = store.with_scratch_rows(|store, scratch| {
            let open_since = engine.rebuild_windows(store, scratch, &lost)?;
            engine.copy_owners(scratch.rows(), store, &lost, open_since)
        })?;
    }
    rebuild_timer_index(store, now)?;
    // The note goes only with the next checkpoint, which has the report of the damage.
    (store as &mut dyn Rows).save(&note, &LostKeys(Vec::new()))?;
    store.amend_checkpoint(true)?;
    store.delete(&note)?;
    Ok(Some(rebuilt))
}

impl Engine {
    /// Returns the time from which a reading may be in an open window.
    fn rebuild_windows(&mut self, store: &Store, scratch: &mut Scratch, lost: &LostOwners) -> Result<EventTime> {
        let state = &mut self.state;
        state.catalog.keep_only_windows();
        state.timer_index = TimerIndex::load(scratch.rows())?;
        let span_of = |rule: &Rule| {
            if let RuleKind::Window(window) = &rule.spec.kind { window.longest_life() } else { Span::ZERO }
        };
        let longest = state.catalog.rules.iter().map(span_of).max().unwrap_or_default();
        let open_since = state.meta.clock.wall().as_event_time() - longest - LINGER;

        let times = open_since - longest - Span::HOUR..EventTime::MAX;
        let mut scan = store.history.scan(Selection {
            times,
            sealed_by: Some(store.checkpoint_commit()),
            ..Selection::default()
        })?;
        while let Some(entry) = scan.next_entry()? {
            let mut runtime = state.runtime(scratch.rows());
            let Some(source) = runtime.catalog.sources.iter().find(|source| *source.name == *entry.source) else {
                continue;
            };
            if lost.has_groups()
                || lost.contains(&Owner { source: Some(source.id), name: &entry.reading.device }.device())
            {
                // The era says which meter the reading is from.
                let present = std::mem::replace(&mut runtime.meta.era, entry.placing.era);
                runtime.restore(source, entry)?;
                runtime.meta.era = present;
            }
            // These records were sent when the readings first came.
            state.output.clear();
            scratch.keep_within(SCRATCH_BYTES)?;
        }
        scratch.flush(&mut state.cache)?;
        Ok(open_since)
    }

    /// Copies the lost devices and groups, apart from the devices whose windows have all been sent. Returns their
    /// number.
    fn copy_owners(
        &self,
        scratch: &dyn Rows,
        store: &mut Store,
        lost: &LostOwners,
        open_since: EventTime,
    ) -> Result<u64> {
        let mut copied = 0;
        for range in &lost.0 {
            let mut from = range.start.clone();
            while let Some(first) = scratch.first(&from..&range.end)? {
                let (owner, _) = Owner::of(&first)?;
                from = owner.prefix().end();
                if scratch.load::<Device>(&owner.device())?.is_some_and(|device| device.highest < open_since) {
                    continue;
                }
                copied += 1;
                for key in scratch.keys_under(&owner.prefix()) {
                    let key = key?;
                    let row = self.revive(owner, &key, scratch.get(&key)?.unwrap_or_default())?;
                    store.put(&key, row);
                }
                store.amend_checkpoint(false)?;
            }
        }
        Ok(copied)
    }

    /// Fits a row of the second engine, which has no clock and has sent nothing, to the real one.
    fn revive(&self, owner: Owner, key: &Key, row: Vec<u8>) -> Result<Vec<u8>> {
        let wake = Some(self.now());
        let Some(rule) = Owner::of(key)?.1 else {
            return if *key == owner.device() {
                codec::encode(&Device { wake, ..codec::decode(&row)? })
            } else {
                Ok(row)
            };
        };
        let address = owner.instance(rule);
        if *key == address {
            return codec::encode(&Instance { wake, ..codec::decode(&row)? });
        }
        let RuleKind::Window(window) = &self.state.catalog.rule(rule)?.spec.kind else { return Ok(row) };
        let may_have_revisions = window.early.is_some() || window.allowed_lateness > Span::ZERO;
        if !may_have_revisions || !key.starts_with(&address.part(RowPart::State).byte(RowKind::Parts as u8)) {
            return Ok(row);
        }
        // No window has had more revisions than there have been records, so the next one wins upstream.
        let sent =
            Some(Sent { revision: self.last_record(), digest: 0, lineage: Lineage(0, None, false), is_passed: false });
        match window.shape {
            Shape::Grid { .. } => codec::encode(&Slice { sent, ..codec::decode(&row)? }),
            Shape::Session { .. } => codec::encode(&Session { sent, ..codec::decode(&row)? }),
        }
    }
}

fn rebuild_timer_index(store: &mut Store, now: Mono) -> Result<()> {
    let index = Key::new(Space::TimerIndex);
    let mut indexed_messages = BTreeSet::new();
    for_each_key(store, whole(index.clone()), |rows, key| {
        let address = key.after(&index.clone().number(0)).rest();
        if address.starts_with(&Key::new(Space::Message)) {
            indexed_messages.insert(address.to_vec());
        }
        if address.starts_with(&Key::new(Space::Keyed)) { rows.delete(key) } else { Ok(()) }
    })?;
    // A message whose time is lost comes early, which is better than never.
    for_each_key(store, whole(Key::new(Space::Message).byte(MessageRow::Delayed as u8)), |rows, key| {
        if !indexed_messages.contains(&**key) {
            rows.put(&entry_key(now, key), Vec::new());
        }
        Ok(())
    })?;
    let plan: StoredPlan = (store as &dyn Rows).load(&Key::new(Space::Catalog))?.unwrap_or_default();
    let is_function =
        |id: RuleId| plan.rules.iter().any(|rule| rule.id == id && matches!(rule.spec.kind, StoredKind::Function(_)));
    for_each_key(store, whole(Key::new(Space::Keyed)), |rows, key| {
        let wake = match Owner::of(key)? {
            (owner, None) if *key == owner.device() => rows.load::<Device>(key)?.and_then(|device| device.wake),
            (owner, Some(rule)) if *key == owner.instance(rule) => {
                rows.load::<Instance>(key)?.and_then(|instance| instance.wake)
            }
            (owner, Some(rule)) if is_function(rule) && key.starts_with(&owner.instance(rule).part(RowPart::State)) => {
                rows.load::<EntryRow>(key)?.and_then(|EntryRow(_, wake)| wake)
            }
            _ => None,
        };
        if let Some(wake) = wake {
            rows.put(&entry_key(wake, key), Vec::new());
        }
        Ok(())
    })
}
