//! Brings the engine from the last checkpoint to the last commit, by taking the steps in the log again.
//!
//! That makes the records again too. The log has them as they were first made, and only those count, so no id gets a
//! second content. After an upgrade, or after damage, the engine may also make a record that the log lacks. That one is
//! new, and gets a new id.

use hashbrown::HashMap;

use super::outbox::Outbox;
use super::schema::{OutboxEntry, StoredPublication};
use crate::engine::{Engine, JournalReader, Output};
use crate::model::record::{Origin, Publication, Record};
use crate::plan::Plan;
use crate::storage::{Result, Store, codec, record_content};

/// The logged records that have yet to be made again. A record is known by what it is about, and not by its figures.
#[derive(Default)]
struct Expected(HashMap<u64, u32>);

fn subject(record: &Record) -> Result<u64> {
    codec::digest(&(record.body.kind(), record.body.address(), record.filed_under()))
}

impl Expected {
    fn add(&mut self, entry: &[u8]) -> Result<()> {
        let StoredPublication(publication) = codec::decode(&codec::decode::<OutboxEntry>(entry)?.record)?;
        *self.0.entry(subject(&publication.record)?).or_default() += 1;
        Ok(())
    }

    /// Returns whether the record was expected.
    fn take(&mut self, record: &Record) -> Result<bool> {
        let hashbrown::hash_map::Entry::Occupied(mut count) = self.0.entry(subject(record)?) else { return Ok(false) };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
        Ok(true)
    }
}

/// Numbers the new records from above `last_used`, and returns how many there are.
pub(super) fn replay_log(
    plan: &Plan,
    store: &mut Store,
    engine: &mut Engine,
    outbox: &mut Outbox,
    origin: &Origin,
    last_used: u64,
) -> Result<u64> {
    let mut expected = Expected::default();
    let mut new_records = 0;
    store.replay(|store, commit| {
        for (_, entry) in &commit.records {
            expected.add(record_content(entry))?;
        }
        let mut journal = JournalReader::new(commit.steps.into_owned().into_vec());
        while engine.replay_step(plan, store, &mut journal)? {
            for output in engine.output() {
                let Output::Record(record, mark) = output else { continue };
                if outbox.keeps(&record) && !expected.take(&record)? {
                    new_records += 1;
                    let record = Record { sequence: last_used + new_records, ..*record };
                    outbox.append(store, Publication { origin: origin.clone(), record }, mark)?;
                }
            }
        }
        Ok(())
    })?;
    Ok(new_records)
}
