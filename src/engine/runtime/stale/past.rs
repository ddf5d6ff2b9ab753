//! What has gone upstream, as far as a revision has to know: sessions, alarms, rows and the epochs of groups.

use super::super::Runtime;
use super::super::address::Owner;
use super::super::context::Context;
use crate::engine::catalog::Rule;
use crate::engine::schema::{Bounds, Fact, Past, PastKind, Recut, Scope, SourceId};
use crate::model::time::{EventTime, Mono};
use crate::storage::history::Coverage;
use crate::storage::{Key, Result, Rows, Space};

impl PastKind {
    fn prefix(self) -> Key {
        Key::new(Space::Past).byte(self as u8)
    }

    /// The name of a rule outlasts its changes, and its id doesn't.
    pub(in crate::engine) fn of(self, rule: &Rule, owner: Owner) -> Key {
        self.prefix().text(&rule.spec.name).id(SourceId::to_stored(owner.source)).text(owner.name)
    }
}

impl Fact {
    /// Present if the fact is needed even without the history.
    fn kept_until(&self) -> Option<Mono> {
        match self {
            Fact::Rows(_, until) | Fact::Counter(_, until) => Some(*until),
            _ => None,
        }
    }
}

fn facts(rows: &dyn Rows, prefix: &Key) -> Result<Vec<Fact>> {
    let load = |key: Result<Key>| Ok(rows.load(&key?)?.map(|Past(_, fact)| fact));
    rows.keys_under(prefix).filter_map(|key| load(key).transpose()).collect()
}

/// The unsynced periods whose windows were cut again.
pub(in crate::engine) fn recuts(rows: &dyn Rows) -> Result<Vec<Recut>> {
    let recut = |fact| if let Fact::Recut(recut) = fact { Some(recut) } else { None };
    Ok(facts(rows, &PastKind::Recut.prefix())?.into_iter().filter_map(recut).collect())
}

impl Runtime<'_> {
    /// Stores a fact. Each time, two others are looked at in turn, and deleted if the history no longer reaches them.
    pub(super) fn note(&mut self, key: &Key, fact: Fact) -> Result<()> {
        let missing = match self.meta.history {
            Coverage::After(missing) => missing,
            Coverage::Off if fact.kept_until().is_some() => Mono::MAX,
            Coverage::Off => return Ok(()),
        };
        let now = self.now();
        let is_spent = |Past(stored, fact)| stored < missing && fact.kept_until().is_none_or(|until| until <= now);
        let space = Key::new(Space::Past);
        for _ in 0..2 {
            let from = self.meta.past_cursor.take().unwrap_or_else(|| space.clone());
            let Some(other) = self.state.rows.first_from(&space, &from)? else { break };
            if self.state.rows.load(&other)?.is_some_and(is_spent) {
                self.state.rows.delete(&other)?;
            }
            self.meta.past_cursor = Some(other.successor());
        }
        self.state.rows.save(key, &Past(self.now(), fact))
    }

    pub(super) fn note_recut(&mut self, recut: Recut) -> Result<()> {
        self.note(&PastKind::Recut.prefix().number(recut.period.0.into()), Fact::Recut(recut))
    }

    pub(super) fn note_group_epoch(&mut self, rule: &Rule, owner: Owner, scope: Scope) -> Result<()> {
        self.note(&PastKind::GroupEpoch.of(rule, owner).number(scope.eras.end.into()), Fact::GroupEpoch(scope))
    }

    /// The epochs that a group has had under a rule of this name, oldest first.
    pub(super) fn group_epochs(&self, rule: &Rule, owner: Owner) -> Result<Vec<Scope>> {
        let scope = |fact| if let Fact::GroupEpoch(scope) = fact { Some(scope) } else { None };
        Ok(facts(self.state.rows, &PastKind::GroupEpoch.of(rule, owner))?.into_iter().filter_map(scope).collect())
    }

    /// The era from which the readings belong to a group's next epoch.
    pub(in crate::engine::runtime) fn first_era_of(&self, rule: &Rule, owner: Owner) -> Result<u32> {
        let prefix = PastKind::GroupEpoch.of(rule, owner);
        let last = self.state.rows.last(&prefix..&prefix.end())?;
        last.map_or(Ok(0), |key| Ok(key.after(&prefix).number()? as u32))
    }

    /// Notes that a session goes out in the place of all that it overlaps. Returns those, and whether upstream has just
    /// this one.
    pub(super) fn replace_sessions(&mut self, prefix: &Key, (start, end): Bounds) -> Result<(Vec<Bounds>, bool)> {
        let mut replaces = Vec::new();
        let mut is_known = false;
        let mut has_others = false;
        let mut before = prefix.clone().number(end.0);
        while let Some(key) = self.state.rows.last(prefix..&before)? {
            let mut parts = key.after(prefix);
            let other = (EventTime(parts.number()?), EventTime(parts.number()?));
            if other.1 <= start {
                break;
            }
            if other != (start, end) {
                has_others = true;
                replaces.push(other);
                self.state.rows.delete(&key)?;
            } else if let Some(Past(_, Fact::Session(earlier))) = self.state.rows.load(&key)? {
                is_known = true;
                replaces.extend(earlier);
            }
            before = key;
        }
        replaces.sort_unstable();
        replaces.dedup();
        self.note(&prefix.clone().number(start.0).number(end.0), Fact::Session(replaces.clone()))?;
        Ok((replaces, is_known && !has_others))
    }
}

impl Context<'_, '_> {
    pub fn note(&mut self, key: &Key, fact: Fact) -> Result<()> {
        self.runtime.note(key, fact)
    }

    /// The rule's earlier settings, oldest first.
    pub fn former_rules(&self) -> impl Iterator<Item = &Rule> {
        self.runtime.catalog.formers_of(self.rule).map(|(former, _)| former)
    }

    /// Whether a rule of this name will get further readings.
    pub fn has_future(&self) -> bool {
        let catalog = self.runtime.catalog;
        !catalog.is_shadow && catalog.rules.iter().any(|rule| !rule.retired && rule.spec.name == self.rule.spec.name)
    }

    /// Notes a session that goes out, and those that it replaces.
    pub fn note_session(&mut self, (start, end): Bounds, replaces: &[Bounds]) -> Result<()> {
        if self.runtime.meta.history == Coverage::Off {
            return Ok(());
        }
        let prefix = PastKind::Session.of(self.rule, self.owner).number(self.epoch());
        for (start, end) in replaces {
            self.runtime.state.rows.delete(&prefix.clone().number(start.0).number(end.0))?;
        }
        self.runtime.note(&prefix.number(start.0).number(end.0), Fact::Session(replaces.to_vec()))
    }

    /// Notes that the rule has raised its alarm.
    pub fn note_alarm(&mut self, time: EventTime) -> Result<()> {
        let key = PastKind::Alarm.of(self.rule, self.owner).number(self.epoch()).number(time.0);
        self.runtime.note(&key, Fact::Alarm { is_owed_end: false })
    }
}
