//! The MQTT packets that a device sends to the listener.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tidegate::connector::read_packets(data));
