//! The framers, and the formats of serial devices. The first byte picks the settings.
#![no_main]

use tidegate::engine::Input;
use tidegate::plan::Plan;
use tidegate_fuzz::{SEPARATOR, plans, run};

const SETTINGS: &[&str] = &[
    "format = 'dsmr'",
    "format = 've_direct'",
    "format = 'csv'\ntime = { field = '{d} {t}', zone = 'Europe/Berlin' }",
    "format = 'csv'\ndelimiter = ';'\ndecimal_comma = true",
    "format = 'pairs'\nparity = 'even'\ndecimal_comma = true",
    "format = 'value'\nframing = { start = '<<', end = '>>' }",
    "format = 'value'\nframing = { start = '~', end = '~', checksum = 'sum8' }",
    "format = 'value'\nframing = { end = 'aab', checksum = 'crc16_modbus', checksum_from = 3 }",
    "format = 'bytes'\nframing = { start = 'BM', length = 6 }\ncompute = { v = 'f32le(payload, 2)' }",
    "format = 'bytes'\nframing = { start = 'B', end = 'E', length_at = 1, length_type = 'u16le', length_add = 2, checksum = 'xor8' }\n\
     compute = { v = 'crc8(slice(payload, u8(payload, 3), u8(payload, 4)))' }",
    "format = 'cbor'\nframing = 'cobs'",
];

thread_local! {
    static PLANS: Vec<Plan> = plans("type = 'serial'\npath = '/dev/none'\nmax_payload = '1KiB'", SETTINGS);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((choice, data)) = data.split_first() else { return };
    let reads = data.split(|byte| *byte == SEPARATOR).map(|bytes| match bytes {
        [] => Input::Gap { source: 0, peer: "" },
        _ => Input::Bytes { source: 0, peer: "", bytes },
    });
    let inputs = reads.chain([Input::HangUp { source: 0, peer: "" }]);
    PLANS.with(|plans| run(&plans[usize::from(*choice) % plans.len()], inputs));
});
