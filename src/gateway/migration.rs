//! Brings a state file of an older format up to the present one, in place.
//!
//! Each step rewrites a bounded amount, and is committed together with a row that names the next step. So a power cut
//! or a full disk only interrupts it, and the next opening goes on from there. The store has already raised the file's
//! version, which keeps older programs from reading a file that is half done.

use serde_json::json;

use super::Lane;
use super::schema::{DeadLetter, MigrationStep, OutboxEntry, StoredPublication, format1};
use crate::engine;
use crate::engine::schema::{StoredFunction, StoredKind, StoredPlan, StoredRule, StoredSpec};
use crate::storage::Store;
use crate::storage::schema::FORMAT;
use crate::storage::{Key, Result, Rows, Space, StateError, codec};

/// Returns when the file is of the present format. Changes that wait in the store go into the first commit.
pub(super) fn run(store: &mut Store) -> Result<()> {
    if !store.is_migrating()? {
        return Ok(());
    }
    tracing::info!("migrating the state to format {FORMAT}; with a large backlog this takes a while");
    let key = Key::new(Space::Migration);
    let mut next = Some((store as &dyn Rows).load(&key)?.unwrap_or(MigrationStep::Plan));
    while let Some(step) = next {
        let max_bytes = store.prepare_migration_step()?;
        next = match step {
            MigrationStep::Plan => migrate_plan(store)?,
            MigrationStep::Series(from) => Some(match engine::migrate_series(store, from, max_bytes)? {
                Some(from) => MigrationStep::Series(from),
                None => MigrationStep::DeadLetters(Key::new(Space::DeadLetter)),
            }),
            MigrationStep::DeadLetters(from) => migrate_dead_letters(store, from, max_bytes)?,
            MigrationStep::Outbox(_) => migrate_outbox(store, max_bytes)?,
        };
        match &next {
            Some(step) => (store as &mut dyn Rows).save(&key, step)?,
            None => store.delete(&key)?,
        }
        store.commit_migration_step(
            next.as_ref().map(|step| if let MigrationStep::Outbox(from) = step { *from } else { 0 }),
        )?;
    }
    tracing::info!("the state has been migrated");
    Ok(())
}

fn migrate_plan(rows: &mut dyn Rows) -> Result<Option<MigrationStep>> {
    let key = Key::new(Space::Catalog);
    if let Some(old) = rows.load::<StoredPlan<format1::RuleKind>>(&key)? {
        let StoredPlan { generation, sources, rules, needs_rescheduling, device_clocks, .. } = old;
        let rules = rules.into_iter().map(convert_rule).collect();
        rows.save(
            &key,
            &StoredPlan { generation, sources, rules, needs_rescheduling, device_clocks, ..Default::default() },
        )?;
    }
    Ok(Some(MigrationStep::Series(Key::new(Space::Keyed))))
}

fn convert_rule(old: StoredRule<format1::RuleKind>) -> StoredRule {
    let StoredSpec { name, sources, group_by, kind, filters, from, regroup, expire_after } = old.spec;
    let spec = StoredSpec { name, sources, group_by, kind: convert_kind(kind), filters, from, regroup, expire_after };
    StoredRule {
        id: old.id,
        generation: old.generation,
        succession: None,
        spec,
        retired: old.retired,
        changes: old.changes,
        source_filters: None,
    }
}

fn convert_kind(old: format1::RuleKind) -> StoredKind {
    use format1::{Band, RuleKind};

    let built_in = |kind: &str, settings| StoredFunction {
        kind: kind.into(),
        is_registered: false,
        settings,
        needs_watermark: false,
        is_user_code: false,
    };
    StoredKind::Function(match old {
        RuleKind::Window(window) => return StoredKind::Window(window),
        RuleKind::Silence(silence) => return StoredKind::Silence(silence),
        RuleKind::Threshold(threshold) => built_in("threshold", json!(threshold)),
        RuleKind::Deadband(deadband) => {
            let band = match deadband.band {
                Band::AnyChange => json!("any_change"),
                Band::Amount(amount) => json!({ "amount": amount }),
                Band::Percent(percent) => json!({ "percent": percent }),
            };
            built_in("deadband", json!({ "fields": deadband.fields, "band": band, "every": deadband.every }))
        }
        RuleKind::Batch(batch) => built_in("batch", json!(batch)),
        RuleKind::Snapshot(snapshot) => {
            StoredFunction { needs_watermark: true, ..built_in("snapshot", json!(snapshot)) }
        }
        RuleKind::Script(script) => StoredFunction { is_user_code: true, ..built_in("script", json!(script)) },
        RuleKind::Registered { name, params } => {
            StoredFunction { is_registered: true, is_user_code: true, ..built_in(&name, params) }
        }
    })
}

fn migrate_dead_letters(rows: &mut dyn Rows, mut from: Key, max_bytes: usize) -> Result<Option<MigrationStep>> {
    let mut bytes = 0;
    while bytes < max_bytes {
        let Some(key) = rows.first_from(&Key::new(Space::DeadLetter), &from)? else {
            return Ok(Some(MigrationStep::Outbox(0)));
        };
        if let Some(format1::DeadLetter(reason, entry)) = rows.load(&key)? {
            bytes += entry.json.len();
            rows.save(&key, &DeadLetter(reason, convert_entry(entry)?))?;
        }
        from = key.successor();
    }
    Ok(Some(MigrationStep::DeadLetters(from)))
}

fn migrate_outbox(store: &mut Store, max_bytes: usize) -> Result<Option<MigrationStep>> {
    let mut next = None;
    for (sequence, old) in store.old_records(max_bytes)? {
        match codec::decode(&old).and_then(convert_entry) {
            Ok(entry) => store.records.append(sequence, entry.lane() == Lane::Events, &codec::encode(&entry)?),
            Err(error) => {
                store.note_loss(sequence, format!("the undelivered record with the number {sequence} ({error})"))
            }
        }
        next = Some(MigrationStep::Outbox(sequence + 1));
    }
    Ok(next)
}

/// The entry keeps its offset, so the backlog counts towards the limit as it did before.
fn convert_entry(old: format1::OutboxEntry) -> Result<OutboxEntry> {
    let format1::OutboxEntry { offset, at, kind, rule, json, mark, retry, .. } = old;
    let publication = serde_json::from_str(&json)
        .map_err(|error| StateError::Bug(format!("a record of format 1 can't be read: {error}")))?;
    let record = codec::encode(&StoredPublication(publication))?.into();
    Ok(OutboxEntry { offset, at, kind, rule, record, mark, retry })
}
