//! Binary frames and their checksums, scripts as decoders, and the telegrams of meters.

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

fn port(settings: &str) -> String {
    format!("[[source]]\nname = \"in\"\ntype = \"serial\"\npath = \"/dev/x\"\n{settings}")
}

/// The fields of each reading and the reason of each rejection, from a port that gets these reads.
fn read<'a>(settings: &str, reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Value> {
    let mut bench = Bench::of(&port(settings));
    for bytes in reads {
        bench.input(Input::Bytes { source: 0, peer: "", bytes });
    }
    bench.records.iter().filter_map(|record| record.get("fields").or(record.get("reason")).cloned()).collect()
}

fn readings(settings: &str, bytes: &[u8]) -> Vec<Value> {
    read(settings, [bytes]).into_iter().filter(Value::is_object).collect()
}

const DUST: &str = r#"format = "bytes"
framing = { start = [0x42, 0x4D], length_at = 2, length_type = "u16be", length_add = 4, checksum = "sum16" }
compute = { dust = "u16be(payload, 4)" }
text = ["payload"]"#;

fn dust(value: u16) -> Vec<u8> {
    let frame = [&[0x42, 0x4D, 0, 4][..], &value.to_be_bytes()].concat();
    [&frame[..], &frame.iter().map(|byte| u16::from(*byte)).sum::<u16>().to_be_bytes()].concat()
}

fn telegram(import: &str) -> Vec<u8> {
    let lines = format!(
        "/XMX5\r\n\r\n0-0:1.0.0(260101010000W)\r\n0-0:96.1.1(453031)\r\n1-0:1.8.1({import}*kWh)\r\n1-0:1.8.2(000002.100*kWh)\r\n\
         1-0:1.7.0(00.250*kW)\r\n1-0:99.97.0(1)(0-0:96.7.19)(251208152415W)(0000000240*s)\r\n0-1:24.1.0(003)\r\n\
         0-1:24.2.1(260101005500W)(00012.345*m3)\r\n!"
    );
    let crc = crc::Crc::<u16>::new(&crc::CRC_16_ARC).checksum(lines.as_bytes());
    format!("{lines}{crc:04X}\r\n").into()
}

fn block(millivolts: u32) -> Vec<u8> {
    let lines = format!("\r\nPID\t0xA042\r\nV\t{millivolts}\r\nI\t-20\r\nLOAD\tON\r\nOR\t0x00000010\r\nChecksum\t");
    [lines.as_bytes(), &[lines.bytes().fold(0, u8::wrapping_sub)]].concat()
}

#[test]
fn a_telegram_is_one_reading() {
    let expected =
        json!({ "import_kwh_1": 0.9, "import_kwh_2": 2.1, "import_kwh": 3.0, "import_kw": 0.25, "gas_m3": 12.345 });
    assert_eq!(read("format = \"dsmr\"", [&telegram("000000.900")[..]]), [expected]);
    // A message of the HEX protocol may come in mid-block.
    let mut interrupted = block(12_800);
    interrupted.splice(16..16, *b":A0102000543\n");
    let found = read("format = \"ve_direct\"", [&interrupted[..]]);
    assert_eq!(found, [json!({ "V": 12800.0, "I": -20.0, "LOAD": "ON", "OR": 16.0 })]);
}

#[test]
fn no_flipped_bit_gives_a_wrong_value_or_costs_more_than_its_neighbour() {
    for (settings, frames) in [
        ("format = \"dsmr\"", ["000000.900", "000001.000", "000001.100"].map(telegram)),
        ("format = \"ve_direct\"", [12_800, 12_810, 12_820].map(block)),
        (&DUST.replace("length_add", "max_length = 8, length_add"), [7, 0x424D, 9].map(dust)),
    ] {
        let clean = readings(settings, &frames.concat());
        assert_eq!(clean.len(), 3, "{settings}");
        for bit in 0..8 * frames[0].len() {
            let mut bytes = frames.concat();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let found = readings(settings, &bytes);
            assert!(!found.is_empty() && clean.ends_with(&found), "{settings}, bit {bit}: {found:?}");
        }
    }
}

#[test]
fn a_frame_that_is_cut_short_or_fails_its_checksum_is_rejected_and_the_next_is_found() {
    let found = read(DUST, [&dust(1)[..5], &dust(2)]);
    assert!(text(&found[0]).contains("checksum") && found.last().unwrap()["dust"] == 2.0, "{found:?}");
    let found = read("format = \"value\"\nframing = { start = [2], end = [3] }", [&b"\x0212\x0234\x03"[..]]);
    assert!(text(&found[0]).contains("cut short") && found[1] == json!({ "value": 34.0 }), "{found:?}");
}

#[test]
fn a_checksum_may_equal_the_start_or_the_end() {
    let frame = |value: u8| {
        let digits = value.to_string().into_bytes();
        [&[2][..], &digits, &[digits.iter().fold(0, |xor, digit| xor ^ digit), 3]].concat()
    };
    let settings = "format = \"value\"\nframing = { start = [2], end = [3], checksum = \"xor8\", checksum_from = 1 }";
    let bytes = Vec::from_iter((0..=255).flat_map(frame));
    for size in [1, 2, bytes.len()] {
        assert_eq!(
            read(settings, bytes.chunks(size)),
            Vec::from_iter((0..=255).map(|value| json!({ "value": f64::from(value) })))
        );
    }
}

#[test]
fn a_false_start_holds_back_no_frame_that_comes_after_a_pause_or_ends_the_stream() {
    let mut bench = Bench::of(&port(DUST));
    let false_start = [0x42, 0x4D, 3, 0];
    for (time, bytes) in
        [(1.0, &false_start[..]), (3.0, &dust(1)), (5.0, &[&false_start[..], &dust(2), &dust(3)].concat())]
    {
        bench.at(time).input(Input::Bytes { source: 0, peer: "", bytes });
    }
    bench.input(Input::HangUp { source: 0, peer: "" });
    assert_eq!((bench.times("reading"), bench.reasons().len()), (vec![3.0, 5.0, 5.0], 2));
}

#[test]
fn a_telegram_that_is_cut_short_anywhere_costs_no_other() {
    let whole = telegram("000000.900");
    for length in 0..whole.len() - 7 {
        assert_eq!(readings("format = \"dsmr\"", &[&whole[..length], &whole].concat()).len(), 1, "{length}");
    }
}

#[test]
fn with_parity_a_line_with_a_damaged_character_is_rejected() {
    let found =
        read("parity = \"even\"\nformat = \"regex\"\npattern = '(?<kg>[\\d.]+) kg'", [&b"1\x003.45 kg\n2 kg\n"[..]]);
    assert!(text(&found[0]).contains("parity") && found[1..] == [json!({ "kg": 2.0 })], "{found:?}");
}

#[test]
fn a_decoder_gives_any_number_of_readings_and_a_failure_costs_only_its_payload() {
    let code = r#"fn decode(payload, topic) {
        switch u8(payload, 0) {
            0 => (),
            1 => #{ v: i16le(payload, 1) * params.gain, n: topic.len() },
            2 => [#{ v: 1, ratio: 1.0 / 0.0 }, #{ v: sum8(slice(payload, 0, 1)) }],
            3 => { loop {} },
            _ => throw "unknown kind",
        }
    }"#;
    let function = script("unused", "params = { gain = 0.5 }", code);
    let mut bench = Bench::of(&source(&format!("format = \"script\"{}", function.split_once("\"script\"").unwrap().1)));
    for payload in [&[0][..], &[9], &[3], &[1, 0xFE, 0xFF], &[2]] {
        bench.publish("north/a", payload);
    }
    let fields = Vec::from_iter(of_type(&bench.records, "reading").map(|reading| reading["fields"].clone()));
    assert_eq!(fields, [json!({ "v": -1.0, "n": 7.0 }), json!({ "v": 1.0 }), json!({ "v": 2.0 })]);
    let reasons = bench.reasons();
    assert!(reasons.len() == 2 && reasons[0].contains("unknown kind"), "{reasons:?}");
}

proptest! {
    #![proptest_config(crate::cases(64))]

    #[test]
    fn frames_are_the_same_however_the_reads_fall(values in prop::collection::vec(any::<u16>(), 1..6), size in 1..40usize) {
        let telegram = |value: u16| telegram(&value.to_string());
        for (settings, frame) in [
            (DUST, &dust as &dyn Fn(u16) -> Vec<u8>),
            ("format = \"dsmr\"", &telegram),
            ("format = \"ve_direct\"", &|value| block(value.into())),
            ("format = \"value\"\nframing = { start = \"<<\", end = \">>\" }", &|value| format!("<<{value}>>").into()),
        ] {
            let bytes = Vec::from_iter(values.iter().flat_map(|value| frame(*value)));
            let whole = readings(settings, &bytes);
            prop_assert_eq!(whole.len(), values.len());
            prop_assert_eq!(read(settings, bytes.chunks(size)), whole);
        }
    }
}
