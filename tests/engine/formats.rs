//! The formats beside JSON, COBS framing, and what a source knows of its devices.

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

fn outline(records: &[Value]) -> Vec<Value> {
    let outline = |record: &Value| match record["type"].as_str()? {
        "reading" => Some(json!([record["device"], seconds(&record["time"]), record["fields"]])),
        _ => record.get("reason").cloned(),
    };
    records.iter().filter_map(outline).collect()
}

fn decode(settings: &str, payload: impl AsRef<[u8]>) -> Vec<Value> {
    outline(&Bench::of(&source(settings)).publish("north/a", payload).end().records)
}

fn assert_rejected(settings: &str, payload: impl AsRef<[u8]>, reason: &str) {
    let found = decode(settings, &payload);
    assert!(matches!(&found[..], [Value::String(given)] if given.contains(reason)), "{found:?} is not one '{reason}'");
}

fn serial(settings: &str) -> String {
    format!("[[source]]\nname = \"in\"\ntype = \"serial\"\npath = \"/dev/x\"\n{settings}\n")
}

#[test]
fn cbor_takes_tags_short_floats_and_integer_keys() {
    // {"t": 1(1767225599.5), "h": 21.5 in two bytes, "f": 21.37 in four, 7: 4([-2, 27315]), "b": 2(h'0100'), "n": NaN,
    // "id": h'01ab'}
    let payload = hex(
        "a7 6174 c1fb41da556e3fe00000 6168 f94d60 6166 fa41aaf5c3 07 c48221196ab3 6162 c2420100 616e f97e00 626964 4201ab",
    );
    let settings = "format = \"cbor\"\ntime = { field = \"t\" }\ndevice = \"{id}\"";
    assert_eq!(
        decode(settings, &payload),
        [json!(["0x01ab", -0.5, { "h": 21.5, "f": 21.37, "7": 273.15, "b": 256.0 }])]
    );
    assert_rejected(settings, &payload[..20], "not valid CBOR");
    assert_rejected(settings, [0x81; 500], "not valid CBOR");
}

#[test]
fn cobs_frames_may_come_in_pieces_and_a_broken_one_costs_no_other() {
    let mut bench = Bench::of(&serial("format = \"cbor\"\nframing = \"cobs\""));
    for read in ["04a161", "760100 09a16100", "05a161760a00"] {
        bench.input(Input::Bytes { source: 0, peer: "", bytes: &hex(read) });
    }
    assert_eq!(
        outline(&bench.records),
        [json!(["in", 0.0, { "v": 0.0 }]), json!("not a whole COBS frame"), json!(["in", 0.0, { "v": 10.0 }])]
    );
}

#[test]
fn the_streams_of_a_source_that_listens_keep_their_frames_and_headers_apart() {
    let mut bench = Bench::of(
        "[[source]]\nname = \"in\"\ntype = \"tcp\"\nlisten = \"127.0.0.1:1\"\nformat = \"csv\"\ndevice = \"{peer}\"",
    );
    for (peer, read) in [("10.0.0.1:5", "a,b\n1,"), ("10.0.0.2:5", "b,a\n3,4\n5"), ("10.0.0.1:5", "2\n")] {
        bench.input(Input::Bytes { source: 0, peer, bytes: read.as_bytes() });
    }
    let found = outline(&bench.input(Input::HangUp { source: 0, peer: "10.0.0.2:5" }).records);
    assert_eq!(
        found[..2],
        [json!(["10.0.0.2", 0.0, { "a": 4.0, "b": 3.0 }]), json!(["10.0.0.1", 0.0, { "a": 1.0, "b": 2.0 }])]
    );
    assert!(text(&found[2]).contains("cut short"));
}

#[test]
fn pairs_are_taken_whole_or_not_at_all() {
    let pairs = "format = \"pairs\"";
    assert_eq!(
        decode(pairs, "t: 21.5, h = 40;mac=aa:bb:cc note=\"a b\"\tok:true"),
        [json!(["a", 0.0, { "t": 21.5, "h": 40.0, "ok": 1.0 }])]
    );
    for (line, reason) in [
        ("t:2t:22.5", "run together"),
        ("t=1 h=4 t=2", "run together"),
        ("t:21 h:", "cut short"),
        ("t:21,5", "decimal_comma"),
        ("t:21 C", "regex"),
    ] {
        assert_rejected(pairs, line, reason);
    }
}

#[test]
fn a_pattern_must_match_a_line_once() {
    let settings = "format = \"regex\"\npattern = '(?<kg>[\\d.]+) kg( at (?<c>\\d+))?'";
    assert_eq!(decode(settings, "net 12.5 kg"), [json!(["a", 0.0, { "kg": 12.5 }])]);
    assert_rejected(settings, "1 kg2 kg", "twice");
    assert_rejected(settings, "ready", "doesn't match");
}

#[test]
fn line_protocol_has_its_own_time_in_any_unit_and_tags_that_are_no_values() {
    let lines = "# comment\nair,host=h\\ 1,floor=2 t=1.5,on=t,n=3i 1767225599\nbroken\nlux,host=h\\ 1 value=7 1767225599500000000";
    let found = decode("format = \"influx\"\ndevice = \"{host}\"", lines);
    assert_eq!(
        (&found[0], &found[2]),
        (&json!(["h 1", -1.0, { "t": 1.5, "on": 1.0, "n": 3.0 }]), &json!(["h 1", -0.5, { "lux": 7.0 }]))
    );
    assert!(text(&found[1]).contains("line protocol"));
    assert_eq!(
        decode("format = \"influx\"\nfield = \"{measurement}.{field}\"", "cpu load=1"),
        [json!(["a", 0.0, { "cpu.load": 1.0 }])]
    );
}

#[test]
fn senml_resolves_its_base_fields_and_times_from_now() {
    let pack = r#"[{"bn":"m1","bt":-2,"bv":0.1,"n":"t","v":0.2},{"n":"on","vb":true},{"n":"e","t":1,"s":5},{"bn":"m2","v":1}]"#;
    let expected = [
        json!(["m1", -2.0, { "t": 0.3, "on": 1.0 }]),
        json!(["m1", -1.0, { "e.sum": 5.0 }]),
        json!(["m2", -2.0, { "value": 1.1 }]),
    ];
    let unnamed = |format: &str, payload: &[u8]| {
        let settings = source(&format!("format = \"{format}\"")).replace("{device}", "+");
        outline(&Bench::of(&settings).publish("north/a", payload).end().records)
    };
    assert_eq!(unnamed("senml_json", pack.as_bytes()), expected);
    // [{-2: "m", 0: "t", 2: 5}]
    let cbor = hex("81 a3 21616d 006174 0205");
    assert_eq!(unnamed("senml_cbor", &cbor), [json!(["m", 0.0, { "t": 5.0 }])]);
    assert_eq!(
        decode("format = \"senml_cbor\"", cbor),
        [json!(["a", 0.0, { "mt": 5.0 }])],
        "the topic names the device"
    );
    assert_rejected("format = \"senml_json\"", r#"[{"n":"t","v":1,"t":1767225600000}]"#, "milliseconds");
    assert_rejected("format = \"senml_json\"", r#"[{"n":"t","v":1,"new_":1}]"#, "must be understood");
}

fn sentence(body: &str) -> String {
    format!("${body}*{:02X}\r\n", body.bytes().fold(0, |sum, byte| sum ^ byte))
}

#[test]
fn the_sentences_of_a_fix_are_one_reading_as_soon_as_they_have_all_come() {
    let gga = |time: &str, quality: u8| {
        sentence(&format!("GNGGA,{time},4830.0000,S,01115.0000,W,{quality},08,0.9,545.4,M,46.9,M,,"))
    };
    let rmc = |time: &str, status: &str| {
        sentence(&format!("GNRMC,{time},{status},4830.0000,S,01115.0000,W,10.0,84.4,311225,,,A"))
    };
    let mut bench = Bench::of(&serial("format = \"nmea\""));
    let mut read = |text: String| {
        outline(&std::mem::take(&mut bench.input(Input::Bytes { source: 0, peer: "", bytes: text.as_bytes() }).records))
    };
    assert_eq!(read(gga("235958", 1) + &sentence("GPGSV,1,1,00")), [""; 0]);
    let fields = json!({ "fix": 1.0, "lat": -48.5, "lon": -11.25, "alt": 545.4, "speed": 5.1444, "course": 84.4, "satellites": 8.0, "hdop": 0.9 });
    assert_eq!(read(rmc("235958", "A")), [json!(["in", -2.0, fields])]);
    assert_eq!(read(gga("235959", 0) + &rmc("235959", "V")), [json!(["in", -1.0, { "fix": 0.0, "satellites": 8.0 }])]);
    // The RMC is damaged, so the date is that of the fix before, and a day later.
    let found = read(gga("000000", 1) + &rmc("000000", "A").replace("4830", "4930") + &gga("000001", 1));
    assert_eq!(
        (&found[0], &found[1][1], &found[1][2]["lat"]),
        (&json!("the sentence's checksum is wrong"), &json!(0.0), &json!(-48.5))
    );
}

fn file(settings: &str, text: &str) -> Vec<Value> {
    outline(&replay(
        &serial(&format!("format = \"csv\"\ntime = {{ field = \"ts\" }}\n{settings}")),
        Some("in"),
        text.as_bytes(),
    ))
}

#[test]
fn a_csv_file_reads_the_same_however_a_spreadsheet_saves_it() {
    let clean = file("", "ts,temp,kwh\n1767225600,21.5,1234.5\n");
    assert_eq!(clean, [json!(["in", 0.0, { "temp": 21.5, "kwh": 1234.5 }])]);
    for (settings, text) in [
        (
            "",
            "\u{feff}Logger 7 export,,\r\nSite,North,\r\n,,\r\n\"TS\", temp ,kwh,\r\n\r\n1767225600,21.5,\"1,234.5\",\r\n,,,",
        ),
        ("", "kwh,ts,temp\r1234.5,1767225600,21.5"),
        ("columns = [\"ts\", \"temp\", \"kwh\"]", "Export,,\nof today\nts,temp,kwh\n1767225600,21.5,1234.5"),
        ("delimiter = \";\"\ndecimal_comma = true", "sep=;\nts;temp;kwh\n1767225600;21,5;1.234,5"),
        ("delimiter = \"\\t\"", "ts\ttemp\tkwh\n1767225600\t21.5\t1234.5"),
    ] {
        assert_eq!(file(settings, text), clean, "{text}");
    }
}

#[test]
fn a_loggers_file_is_read_as_it_is_saved() {
    let toa5 = "\"TOA5\",\"hill\",\"CR1000\"\n\"ts\",\"t\",\"t\"\n\"TS\",\"Deg C\",\"Deg C\"\n\"\",\"Avg\",\"Max\"\n";
    for (time, header, stamp) in [
        ("zone = \"UTC\"", toa5, "\"2025-12-31 24:00:00\""),
        ("format = \"auto\"", "ts,t,t\n", "2026-01-01 01:00:00 CET"),
        ("zone = \"America/Chicago\"", "ts,t,t\n", "2025-12-31 18:00:00 CST"),
        ("format = \"spreadsheet\", zone = \"+06:00\"", "ts,t,t\n", "46023.25"),
    ] {
        let settings = serial(&format!("format = \"csv\"\ntime = {{ field = \"ts\", {time} }}"));
        let found = outline(&replay(&settings, Some("in"), format!("{header}{stamp},1,2\n").as_bytes()));
        assert_eq!(found, [json!(["in", 0.0, { "t": 1.0, "t_2": 2.0 }])], "{stamp}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    assert_rejected("format = \"value\"", "21.5 C", "unit");
    assert_rejected("", r#"{"w":"1,200"}"#, "thousands");
    let found = outline(&replay(&serial(""), Some("in"), b"{\n  \"t\": 1\n}\n"));
    assert!(text(&found[0]).contains("indented JSON"), "{found:?}");
    let error = tidegate::config::parse("[[source]]\nname\u{a0}= \"in\"").err().unwrap().to_string();
    assert!(error.contains("no-break space"), "{error}");
}

#[test]
fn spaces_around_an_id_are_no_part_of_it() {
    assert_eq!(decode("device = \"{id}\"", r#"{"id":" pump ","t":1}"#), [json!(["pump", 0.0, { "t": 1.0 }])]);
}

#[test]
fn a_csv_file_that_would_be_a_guess_names_the_cause() {
    for (settings, text, cause) in [
        ("", "ts;temp\n1767225600;21.5", "`delimiter`"),
        ("", "1767225600,21.5", "no header with `ts`"),
        ("delimiter = \";\"", "ts;t\n1767225600;21,5", "decimal_comma"),
        ("delimiter = \";\"\ndecimal_comma = true", "ts;t\n1767225600;1.234", "thousands"),
    ] {
        let found = file(settings, text);
        assert!(
            !found.is_empty()
                && found.iter().all(|reason| reason.as_str().is_some_and(|reason| reason.contains(cause))),
            "{text}: {found:?}"
        );
    }
}

#[test]
fn without_a_time_field_the_header_is_the_last_row_of_words_and_a_complaint_is_none() {
    let found = decode("format = \"csv\"", "My logger\na,b\n1,2\nerror,timeout\n3,4");
    assert_eq!(
        found,
        [
            json!(["a", 0.0, { "a": 1.0, "b": 2.0 }]),
            json!("no number or boolean in it"),
            json!(["a", 0.0, { "a": 3.0, "b": 4.0 }])
        ]
    );
}

const ATTIC: &str = "[[device]]\nid = \"28-ff\"\nname = \"attic\"\nlabels = { floor = \"2\" }\ncalibration.n = { scale = 0.1, offset = -1 }\n";

#[test]
fn a_known_device_has_its_name_its_calibration_and_its_labels() {
    let mut bench = Bench::of(
        &(source("labels = [\"site\", \"fw\"]\nmissing = [-127]\ncompute.twice = \"2 * n\"")
            + ATTIC
            + &window(MINUTES)),
    );
    bench.publish("north/28-ff", r#"{"n":225,"fw":"1.10"}"#).restart().publish("north/28-ff", r#"{"n":-127,"rh":40}"#);
    bench.publish("north/attic", r#"{"n":1}"#).publish("south/b", r#"{"n":225}"#).end();
    let found = outline(&bench.records);
    assert_eq!(
        found[..2],
        [json!(["attic", 0.0, { "n": 21.5, "twice": 43.0 }]), json!(["attic", 0.0, { "rh": 40.0 }])]
    );
    assert_eq!(
        found[2..],
        [json!("its id is the `name` of the device `28-ff`"), json!(["b", 0.0, { "n": 225.0, "twice": 450.0 }])]
    );
    let labels: Vec<&Value> = of_type(&bench.records, "window").map(|window| &window["labels"]).collect();
    assert_eq!(labels, [&json!({ "floor": "2", "site": "north", "fw": "1.10" }), &json!({ "site": "south" })]);
}

#[test]
fn a_known_device_has_its_own_clock_settings_and_can_be_grouped_by_its_label() {
    let devices = "[[device]]\nid = \"slow\"\nclock = { out_of_order = \"30s\" }\n[[device]]\nid = \"off\"\nclock.mode = \"corrected\"\n";
    let mut bench = Bench::of(&(source(STAMPED) + devices + &window(MINUTES)));
    for time in [0, 20, 40, 66] {
        bench.live("slow", [time], 0.0).live("usual", [time], 0.0).live("off", [time], -600.0);
    }
    assert_eq!(bench.windows(), ["usual 0..60 on_time r0: 3", "off 0..60 on_time r0: 3"]);
    let mut bench = Bench::of(&(source("") + ATTIC + &window(&format!("{MINUTES}group_by = \"floor-{{floor}}\""))));
    assert_eq!(bench.send("28-ff", 0.0, 20.0).end().windows(), ["floor-2 0..60 on_time r0: 1"]);
}

proptest! {
    #![proptest_config(crate::cases(300))]

    #[test]
    fn no_bytes_make_a_format_panic(pieces in prop::collection::vec(prop_oneof![
        prop::collection::vec(any::<u8>(), 0..6),
        prop::sample::select(vec![",", ":", "=", " ", "\"", "\\", "\n", "é", "1", "1.5e", "-", "a", "ts", "[{\"bt\":", "1e308", ",\"v\":1}]", "$GPRMC,", "*"]).prop_map(Vec::from),
        "[0-9.,ANVé]{0,40}".prop_map(|rest| Vec::from(sentence(&format!("GPRMC,{rest}")))),
    ], 1..12)) {
        for format in ["cbor", "csv", "pairs", "influx", "senml_json", "senml_cbor", "nmea"] {
            let mut bench = Bench::of(&source(&format!("format = \"{format}\"")));
            let counters = bench.publish("north/a", pieces.concat()).end().engine.counters();
            prop_assert_eq!(counters.accepted + counters.rejected + counters.outliers, bench.records.len() as u64);
        }
    }
}

#[test]
fn csv_reads_a_spreadsheets_numbers_and_leaves_text_as_it_is() {
    let settings = "format = \"csv\"\ndelimiter = \";\"\ndecimal_comma = true\ncolumns = [\"ip\", \"firmware\", \"n\"]\ndevice = \"{ip}\"\ntext = [\"firmware\"]";
    assert_eq!(
        decode(settings, "192.168.100.101;1.100;\u{2212}1\u{a0}234,5"),
        [json!(["192.168.100.101", 0.0, { "n": -1234.5 }])]
    );
    ["a;1;(3,25)", "a;1;3,25-"].iter().for_each(|line| assert_rejected(settings, line, "minus sign in front"));
}

#[test]
fn a_missing_value_around_a_list_is_missing_in_each_reading() {
    let settings =
        "each = \"r\"\nmissing = [-127, 0]\ncompute = { x = \"t + bat\" }\ntext = [\"code\"]\nwhere = \"code == 0\"";
    let found = decode(settings, r#"{"bat":-127,"code":0,"r":[{"t":1},{"t":2}]}"#);
    assert_eq!(found, [json!(["a", 0.0, { "t": 1.0 }]), json!(["a", 0.0, { "t": 2.0 }])]);
}
