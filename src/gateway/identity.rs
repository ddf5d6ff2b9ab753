//! The store's random id, which names its records and its MQTT sessions. A clone of an image must not share it.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::schema::{Identity, Ids};
use crate::storage::{Key, Result, Rows, Space};

/// The facts that tell one machine from another. Any of them may be missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub board_serial: Option<String>,
    pub machine_id: Option<String>,
    /// The permanent addresses of the network adapters.
    pub adapters: Vec<String>,
}

impl Hardware {
    /// Only a contradiction counts: adapters come and go.
    fn is_other_than(&self, stored: &Hardware) -> bool {
        if let (Some(serial), Some(stored_serial)) = (&self.board_serial, &stored.board_serial) {
            return serial != stored_serial;
        }
        if let (Some(id), Some(stored_id)) = (&self.machine_id, &stored.machine_id)
            && id != stored_id
        {
            return true;
        }
        if self.adapters.is_empty() || stored.adapters.is_empty() {
            return false;
        }
        self.adapters.iter().all(|adapter| !stored.adapters.contains(adapter))
    }
}

/// Returns the stored ids, or stores `fresh` if there are none or the state has been copied to another machine. A state
/// that `is_restored` repeats earlier sequence numbers, so its records need a new id, but its sessions keep theirs.
pub(super) fn establish(rows: &mut dyn Rows, hardware: &Hardware, is_restored: bool, fresh: u64) -> Result<Ids> {
    let key = Key::new(Space::Identity);
    let new = Ids { sessions: fresh, records: fresh };
    let ids = match rows.load(&key)? {
        Some(Identity(_, stored)) if hardware.is_other_than(&stored) => {
            tracing::info!(
                "the state was last used on another machine, so this one takes its own record and client ids"
            );
            new
        }
        Some(Identity(ids, _)) if is_restored => {
            tracing::info!("the state seems to be from a backup, so its records get new ids from here on");
            Ids { records: fresh, ..ids }
        }
        Some(Identity(ids, stored)) if stored == *hardware => return Ok(ids),
        Some(Identity(ids, _)) => ids,
        None => new,
    };
    rows.save(&key, &Identity(ids, hardware.clone()))?;
    Ok(ids)
}

/// A client id of 23 letters and digits, the longest that every broker must accept.
pub(super) fn client_id(store: u64, role: &str, name: &str) -> String {
    format!("tidegate{:015x}", xxh3_64_with_seed(format!("{role}/{name}").as_bytes(), store) >> 4)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::MemoryRows;

    fn hardware(serial: Option<&str>, machine: &str, adapters: &[&str]) -> Hardware {
        let adapters = adapters.iter().map(|adapter| adapter.to_string()).collect();
        Hardware { board_serial: serial.map(Into::into), machine_id: Some(machine.into()), adapters }
    }

    fn keeps_its_id(before: Hardware, after: Hardware) -> bool {
        let mut rows = MemoryRows::default();
        establish(&mut rows, &before, false, 1).unwrap() == establish(&mut rows, &after, false, 2).unwrap()
    }

    #[test]
    fn a_clone_of_an_image_gets_its_own_id() {
        assert!(!keeps_its_id(hardware(Some("pi-1"), "image", &[]), hardware(Some("pi-2"), "image", &[])));
        assert!(!keeps_its_id(hardware(None, "image", &["aa"]), hardware(None, "image", &["bb"])));
        assert!(!keeps_its_id(hardware(None, "first", &[]), hardware(None, "second", &[])));
    }

    #[test]
    fn the_id_outlives_new_adapters_and_a_machine_id_that_changes_at_every_boot() {
        assert!(keeps_its_id(hardware(None, "m", &["aa"]), hardware(None, "m", &["aa", "bb"])));
        assert!(keeps_its_id(hardware(None, "m", &["aa"]), hardware(None, "m", &[])));
        assert!(keeps_its_id(hardware(Some("pi"), "boot-1", &["aa"]), hardware(Some("pi"), "boot-2", &["bb"])));
    }
}
