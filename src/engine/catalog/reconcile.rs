//! Compares the stored plan with the configured one: which rules keep their state, and which retire.

use super::meters;
use crate::engine::schema::{
    Changes, EngineMeta, RuleId, StoredClock, StoredKind, StoredPlan, StoredRule, StoredSources, device_clock_digest,
};
use crate::model::time::Mono;
use crate::plan::{Plan, RuleKind, RuleSpec};
use crate::storage::history::Coverage;
use crate::storage::{Key, Result, Rows, Space, StateError, codec};

/// How many changed or removed windows are remembered.
const MAX_FORMER: usize = 32;

fn is_window(rule: &StoredRule) -> bool {
    matches!(rule.spec.kind, StoredKind::Window(_))
}

fn out_of_ids() -> StateError {
    StateError::Bug("the state has run out of numbers for sources and rules".into())
}

pub(super) fn sources_of(plan: &Plan) -> StoredSources {
    StoredSources(plan.sources.iter().map(Into::into).collect())
}

/// Returns the stored plan and the stored sources as `plan` makes them, each only if it changes.
pub(in crate::engine) fn reconcile(
    plan: &Plan,
    rows: &dyn Rows,
    meta: &EngineMeta,
    is_restored: bool,
) -> Result<(Option<Box<StoredPlan>>, Option<StoredSources>)> {
    let next_era = (meta.era + 1, meta.clock.mono());
    let before = rows.load::<StoredPlan>(&Key::new(Space::Catalog))?;
    let mut stored = before.clone().unwrap_or_default();
    take_sources(&mut stored, plan)?;
    take_rules(&mut stored, plan, next_era)?;
    if stored.sources.len() > u16::MAX.into() {
        return Err(out_of_ids());
    }
    let sources = sources_of(plan);
    let has_new_sources = rows.get(&Key::new(Space::Sources))? != Some(codec::encode(&sources)?);
    if has_new_sources && let Some(old) = rows.load(&Key::new(Space::Sources))? {
        stored.meter_changes.extend(meters::changes(&old, &sources, next_era));
    }
    stored.restores.extend(is_restored.then(|| (next_era.0, meta.clock.wall().as_event_time())));
    stored.meter_changes.retain(|change| matches!(meta.history, Coverage::After(missing) if change.since >= missing));
    Ok(((before.as_ref() != Some(&stored)).then(|| stored.into()), has_new_sources.then_some(sources)))
}

/// Stores what [`reconcile`] has returned.
pub(in crate::engine) fn store(
    rows: &mut dyn Rows,
    rules: Option<&StoredPlan>,
    sources: Option<&StoredSources>,
) -> Result<()> {
    if let Some(rules) = rules {
        rows.save(&Key::new(Space::Catalog), rules)?;
    }
    sources.map_or(Ok(()), |sources| rows.save(&Key::new(Space::Sources), sources))
}

fn take_sources(stored: &mut StoredPlan, plan: &Plan) -> Result<()> {
    let is_new = stored.sources.is_empty();
    let mut device_clocks = 0;
    for source in &plan.sources {
        let clock = StoredClock::from(source.clock);
        match stored.sources.iter_mut().find(|(name, _)| *name == source.name) {
            Some((_, old)) => {
                if *old != clock {
                    stored.needs_rescheduling = true;
                }
                *old = clock;
            }
            None => stored.sources.push((source.name.clone(), clock)),
        }
        for device in source.decoding.known.all().filter(|device| device.clock != source.clock) {
            device_clocks ^= device_clock_digest(&source.name, &device.name, device.clock.into())?;
        }
    }
    if !is_new && stored.device_clocks != device_clocks {
        stored.needs_rescheduling = true;
    }
    stored.device_clocks = device_clocks;
    Ok(())
}

fn take_rules(stored: &mut StoredPlan, plan: &Plan, next_era: (u32, Mono)) -> Result<()> {
    let mut used = Vec::from_iter(stored.rules.iter().map(|rule| rule.id));
    let mut old = Vec::from_iter(stored.rules.drain(..).map(|rule| (RuleSpec::from(&rule.spec), rule)));
    let generation = stored.generation;
    let admissions = admissions_digest(plan)?;
    let has_new_admissions = std::mem::replace(&mut stored.admissions, admissions) != admissions;
    for spec in &plan.rules {
        let source_filters = source_filters_digest(plan, spec)?;
        let kept = old.iter().position(|(old_spec, rule)| !rule.retired && spec.can_take_over(old_spec));
        if let Some(index) = kept {
            let (old_spec, rule) = old.remove(index);
            if moves_deadlines(&old_spec, spec) {
                stored.needs_rescheduling = true;
            }
            let mut changes = rule.changes;
            if let (RuleKind::Function(old), RuleKind::Function(new)) = (&old_spec.kind, &spec.kind) {
                // A script has no handler for new settings, so its instances need no visit.
                changes.settings |= old.settings != new.settings && (new.is_registered || new.needs.raises_alarms);
            }
            changes.settings |= matches!((&old_spec.kind, &spec.kind), (RuleKind::Silence(old), RuleKind::Silence(new)) if new.after < old.after);
            if spec.kind.raises_alarms() {
                changes.filter |= old_spec.filters != spec.filters;
                changes.filter |= rule.source_filters.is_some() && rule.source_filters != source_filters;
                changes.inputs |= has_new_admissions;
            }
            stored.needs_rescheduling |= changes != Changes::default();
            stored.rules.push(StoredRule { spec: spec.into(), changes, source_filters, ..rule });
        } else {
            let id = (1..=u16::MAX).map(RuleId).find(|id| !used.contains(id)).ok_or_else(out_of_ids)?;
            used.push(id);
            stored.generation = generation + 1;
            let mut earlier = old.iter().map(|(_, rule)| rule).chain(&stored.former);
            let has_predecessor =
                !spec.kind.is_function() && earlier.any(|rule| is_window(rule) && rule.spec.name == spec.name);
            stored.rules.push(StoredRule {
                id,
                generation,
                spec: spec.into(),
                retired: false,
                changes: Changes::default(),
                source_filters,
                succession: has_predecessor.then_some(next_era),
            });
        }
    }
    stored.former.extend(old.iter().map(|(_, rule)| rule).filter(|rule| !rule.retired && is_window(rule)).cloned());
    stored.former.drain(..stored.former.len().saturating_sub(MAX_FORMER));
    stored.rules.extend(old.into_iter().map(|(_, rule)| StoredRule { retired: true, ..rule }));
    Ok(())
}

fn moves_deadlines(old: &RuleSpec, new: &RuleSpec) -> bool {
    let silence_changed = matches!(old.kind, RuleKind::Silence(_)) && old.kind != new.kind;
    old.expire_after != new.expire_after || silence_changed
}

/// A digest of what decides which devices reach an alarm: each rule's inputs, each source's `where`, and the known
/// devices.
fn admissions_digest(plan: &Plan) -> Result<u64> {
    if !plan.rules.iter().any(|rule| rule.kind.raises_alarms()) {
        return Ok(0);
    }
    let mut digest = 0;
    for rule in &plan.rules {
        digest ^= codec::digest(&(&rule.name, &rule.sources, &rule.from, &rule.filters))?;
    }
    for source in &plan.sources {
        digest ^= codec::digest(&(&source.name, &source.decoding.filter))?;
        for device in source.decoding.known.all() {
            digest ^= codec::digest(&(&source.name, &device.id, &device.name, &device.labels))?;
        }
    }
    Ok(digest)
}

/// Absent unless the rule raises alarms.
fn source_filters_digest(plan: &Plan, rule: &RuleSpec) -> Result<Option<u64>> {
    let sources = plan.sources.iter().filter(|source| rule.takes(&source.name));
    let filters = Vec::from_iter(sources.filter_map(|source| source.decoding.filter.as_ref()));
    rule.kind.raises_alarms().then(|| codec::digest(&filters)).transpose()
}
