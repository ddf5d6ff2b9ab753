//! Tells the operator of damage to the stored state: in the log, by an event, and in `status`.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Gateway;
use super::durable::Durable;
use super::schema::{StoredDamage, StoredDamages};
use crate::engine::Input;
use crate::model::time::{Moment, Span, Wall};
use crate::storage::redb::DATABASE_FILE;
use crate::storage::{Damage, Key, Result, Rows, Space};

const MAX_SHOWN: usize = 20;
const SHOWN_FOR: Span = Span(30 * Span::DAY.0);

/// Damage that was found, and that the gateway has gone on from.
#[derive(Serialize, Deserialize)]
pub struct DamageReport {
    pub at: Wall,
    /// The file's name in the state directory.
    pub file: String,
    /// What it has cost. Absent if it was repaired in full.
    pub lost: Option<String>,
    /// The name under which the damaged bytes are kept.
    pub kept_as: Option<String>,
}

impl std::fmt::Display for DamageReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.lost {
            Some(lost) => write!(f, "{} was damaged. Lost: {lost}", self.file)?,
            None => write!(f, "{} was damaged, and nothing is lost. The card may be failing", self.file)?,
        }
        self.kept_as.as_ref().map_or(Ok(()), |name| write!(f, ". The damaged bytes are kept in {name}"))
    }
}

fn with_rebuilt(mut found: Vec<Damage>, rebuilt: u64) -> Vec<Damage> {
    if found.iter().all(|damage| damage.file != DATABASE_FILE) {
        found.push(Damage { file: DATABASE_FILE.into(), lost: Some("a part of the state".into()), kept_as: None });
    }
    if let Some(lost) =
        found.iter_mut().find(|damage| damage.file == DATABASE_FILE).and_then(|damage| damage.lost.as_mut())
    {
        *lost += &format!(
            ". The history has given {rebuilt} devices and groups their open windows back, but not the state of their functions"
        );
    }
    found
}

fn load(rows: &dyn Rows) -> Result<Vec<StoredDamage>> {
    Ok(rows.load::<StoredDamages>(&Key::new(Space::Damage))?.unwrap_or_default().0)
}

fn save(rows: &mut dyn Rows, damages: Vec<StoredDamage>) -> Result<()> {
    rows.save(&Key::new(Space::Damage), &StoredDamages(damages))
}

impl Durable {
    /// Stores what has been found. This comes before each commit, which may remove the last trace of a loss.
    pub(super) fn note_damage(&mut self) -> Result<()> {
        if !self.store.has_found_damage() && self.rebuilt.is_none() {
            return Ok(());
        }
        let mut found = self.store.take_damage();
        if let Some(rebuilt) = self.rebuilt.take() {
            found = with_rebuilt(found, rebuilt);
        }
        let mut stored = load(&self.store)?;
        for Damage { file, lost, kept_as } in found {
            let report = DamageReport { at: self.engine.wall_at(self.engine.now()), file, lost, kept_as };
            tracing::error!("{report}");
            let DamageReport { at, file, lost, kept_as } = report;
            stored.push(StoredDamage { at, file, lost, kept_as, is_announced: false });
        }
        self.may_have_news_of_damage = true;
        save(&mut self.store, stored)
    }
}

impl Gateway {
    pub(super) fn report_damage(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(()) };
        durable.note_damage()?;
        if !std::mem::take(&mut durable.may_have_news_of_damage) {
            return Ok(());
        }
        let mut stored = load(&durable.store)?;
        if stored.iter().all(|damage| damage.is_announced) {
            return Ok(());
        }
        for damage in stored.iter_mut().filter(|damage| !damage.is_announced) {
            damage.is_announced = true;
            let StoredDamage { file, lost, kept_as, .. } = damage;
            let state = if lost.is_some() { "damage_found" } else { "damage_repaired" };
            let data = json!({ "state": state, "file": file, "lost": lost, "kept_as": kept_as });
            durable.input(now, Input::Announcement { key: "disk", data })?;
        }
        stored.drain(..stored.len().saturating_sub(MAX_SHOWN));
        save(&mut durable.store, stored)
    }

    /// The damage of the last 30 days.
    pub fn damage(&self, now: Wall) -> Result<Vec<DamageReport>> {
        let recent = load(&self.opened()?.store)?.into_iter().filter(|damage| now - damage.at < SHOWN_FOR);
        Ok(recent
            .map(|StoredDamage { at, file, lost, kept_as, .. }| DamageReport { at, file, lost, kept_as })
            .collect())
    }
}
