//! The real machine: its clocks, and the identifiers that tell it from other machines.

use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use super::synced::Synced;
use crate::gateway::{Hardware, Host};
use crate::model::time::{Moment, Span, Wall};
use crate::util::clock;

/// Two clocks can't be read at one instant, so a difference this small is not a step of the wall clock.
const JITTER: Span = Span(20);

pub(super) struct Machine {
    /// The wall clock minus the monotonic one.
    offset: Option<Span>,
    synced: Synced,
}

impl Machine {
    pub fn new() -> Machine {
        Machine { offset: None, synced: Synced::watch() }
    }
}

/// Reads an identifier from a file. An identifier that is empty or all zeros counts as none.
fn read_id(path: impl AsRef<Path>) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let id = text.trim_matches(['\0', '\n', ' ']);
    let is_blank = id.chars().all(|c| "0:".contains(c));
    if is_blank { None } else { Some(id.to_owned()) }
}

impl Host for Machine {
    fn now(&mut self) -> Moment {
        crate::util::liveness::note();
        let mono = clock::since_boot();
        let wall = Wall(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64));
        let measured_offset = wall.as_event_time().lead_over(mono);
        let offset = self.offset.get_or_insert(measured_offset);
        let step = (measured_offset - *offset).abs();
        if step > JITTER {
            if step > Span::SECOND {
                self.synced.ask_again();
            }
            *offset = measured_offset;
        }
        Moment { wall: Wall(mono.0) + *offset, mono, synced: self.synced.get() }
    }

    /// If the boot id can't be read, every start counts as a reboot, which is the safe mistake.
    fn boot(&self) -> String {
        read_id("/proc/sys/kernel/random/boot_id").unwrap_or_else(|| format!("{:?}", getrandom::u64()))
    }

    fn hardware(&self) -> Hardware {
        let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten().map(|entry| entry.path());
        let is_permanent = |interface: &Path| {
            interface.join("device").exists()
                && fs::read(interface.join("addr_assign_type")).is_ok_and(|kind| kind == b"0\n")
        };
        let mut adapters: Vec<String> =
            interfaces.filter(|path| is_permanent(path)).filter_map(|path| read_id(path.join("address"))).collect();
        adapters.sort_unstable();
        Hardware {
            board_serial: read_id("/sys/firmware/devicetree/base/serial-number"),
            machine_id: read_id("/etc/machine-id"),
            adapters,
        }
    }

    fn cpu_time(&self) -> Span {
        clock::cpu_time()
    }

    fn random(&mut self) -> std::io::Result<u64> {
        Ok(getrandom::u64()?)
    }
}
