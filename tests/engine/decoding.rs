use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

/// The device and fields of each reading, and the reason of each rejection.
fn outcomes(records: &[Value]) -> Vec<Value> {
    let outcome = |record: &Value| match record["type"].as_str()? {
        "reading" => Some(json!([record["device"], record["fields"]])),
        _ => record.get("reason").cloned(),
    };
    records.iter().filter_map(outcome).collect()
}

fn decode(settings: &str, payload: impl AsRef<[u8]>) -> Vec<Value> {
    outcomes(&Bench::of(&source(settings)).publish("north/a", payload).records)
}

fn assert_rejected(settings: &str, payload: impl AsRef<[u8]>, reason: &str) {
    let outcomes = decode(settings, payload);
    assert!(
        matches!(&outcomes[..], [Value::String(given)] if given.contains(reason)),
        "{outcomes:?} is not one '{reason}'"
    );
}

fn serial(settings: &str) -> String {
    format!("[[source]]\nname = \"in\"\ntype = \"serial\"\npath = \"/dev/x\"\n{settings}\n")
}

const CSV: &str = "format = \"csv\"\ncolumns = [\"a\", \"b\"]";

#[test]
fn a_payload_is_read_the_same_whatever_names_came_before_it() {
    let pairs = [("ab", "c"), ("a", "bc"), ("c", "ab"), ("a\u{1}b", ""), ("a", "b"), ("a", "a")];
    let many = (0..3000).map(|number| (format!("x{number}"), "a".to_owned()));
    let pairs = pairs.map(|(first, second)| (first.to_owned(), second.to_owned()));
    let (mut bench, mut expected) = (Bench::of(&source("")), Vec::new());
    for (first, second) in pairs.clone().into_iter().chain(many).chain(pairs) {
        bench.publish("north/a", format!("{{{}:1,{}:2}}", json!(first), json!(second)));
        expected.push(json!(["a", { first: 1.0, second: 2.0 }]));
    }
    bench.publish("north/a", r#"{"a":1,"a":null}"#);
    expected.push(json!(["a", { "a": 1.0 }]));
    assert_eq!(outcomes(&bench.records), expected);
}

#[test]
fn json_flattens_and_a_missing_value_costs_no_other() {
    let payload = r#"{"t":{"in":"21.5","on":true},"acc":[1,2],"x":null,"c":[nan,-inf],"info\"nan":7,"y":NaN,"z":-Infinity,"big":1e999,"note":"ok","d":1,"d":2}"#;
    assert_eq!(
        decode("", payload),
        [json!(["a", { "t.in": 21.5, "t.on": 1.0, "acc.0": 1.0, "acc.1": 2.0, "d": 2.0, "info\"nan": 7.0 }])]
    );
}

#[test]
fn a_bad_element_of_a_list_costs_only_itself_and_the_envelope_can_name_the_device() {
    let payload = r#"{"data":{"items":[{"v":1},7,{"v":"x"},{"id":"own","v":2}]},"id":9000000000000000101,"sent":5}"#;
    let expected = [
        json!(["9000000000000000101", { "v": 1.0 }]),
        json!("a reading must be a JSON object"),
        json!("no number or boolean in it"),
        json!(["own", { "v": 2.0 }]),
    ];
    assert_eq!(decode("each = \"data.items\"\ndevice = \"{id}\"", payload), expected);
}

#[test]
fn values_come_from_one_object_when_it_is_named() {
    assert_eq!(decode("values = \"p\"", r#"{"rssi":1,"p":{"v":2},"pq":{"v":3}}"#), [json!(["a", { "v": 2.0 }])]);
}

#[test]
fn the_device_is_the_variable_then_the_field_then_the_topic_then_the_source() {
    let everything = "[[source]]\nname = \"in\"\ntype = \"mqtt_listener\"";
    let mut bench = Bench::of(everything);
    bench.publish("x/y", r#"{"device":42,"v":1}"#).publish("x/y", r#"{"v":1}"#);
    assert_eq!(outcomes(&bench.records), [json!(["42", { "v": 1.0 }]), json!(["x/y", { "v": 1.0 }])]);
    assert_eq!(decode("", r#"{"device":"b","v":1}"#), [json!(["a", { "v": 1.0 }])]);
    assert_eq!(outcomes(&replay(&serial("format = \"value\""), Some("in"), b"1")), [json!(["in", { "value": 1.0 }])]);
}

#[test]
fn a_bare_value_takes_its_name_from_a_template() {
    assert_eq!(
        decode("format = \"value\"\nfield = \"{site}.t\"", " +2.2e1\r\n\0"),
        [json!(["a", { "north.t": 22.0 }])]
    );
}

#[test]
fn what_cannot_be_read_is_rejected_with_its_cause() {
    assert_rejected("", r#"[{"v":1},{"v":"#, "not valid JSON");
    assert_rejected("", r#"{"v":1}{"v":2}"#, "not valid JSON");
    assert_rejected("", "21.5", "format = \"value\"");
    assert_rejected("", "", "empty");
    assert_rejected("", b"{\"v\":\"\xB0\"}", "UTF-8");
    assert_rejected("", "{\"a\":".repeat(40) + "1" + &"}".repeat(40), "32 levels");
    assert_rejected("", json!({ "samples": vec![1; 2000] }).to_string(), "1024 values");
    assert_rejected("", json!({ "k".repeat(300): 1 }).to_string(), "256 bytes");
    assert_rejected("device = \"{id}\"", json!({ "id": "k".repeat(300), "v": 1 }).to_string(), "256 bytes");
    assert_rejected("device = \"{id}\"", r#"{"v":1}"#, "`id`");
    assert_rejected("max_payload = \"64B\"", json!({ "v": 1, "pad": "x".repeat(64) }).to_string(), "max_payload");
    assert_rejected("each = \"items\"", r#"{"v":1}"#, "no array at `items`");
    assert_rejected(STAMPED, r#"{"v":1}"#, "no time in field `ts`");
    assert_rejected(STAMPED, r#"{"ts":1e30,"v":1}"#, "years 1 to 9000");
    assert_rejected("time = { field = \"ts\" }", r#"{"ts":"2026-01-01T00:00:00","v":1}"#, "time.zone");
    assert_rejected(CSV, "1,2,3", "3 columns where `columns` names 2");
    assert_rejected(CSV, "1,2,3,4,5", "5 columns");
    assert_rejected(CSV, "1,\"2", "inside a quoted value");
    assert_rejected(CSV, "1;2", "`delimiter`");
    assert_rejected(CSV, "\"21,5\",2", "decimal_comma = true");
    assert_rejected("time = { field = \"ts\" }", r#"{"ts":20260101120000,"v":1}"#, "%Y%m%d%H%M%S");
    assert_rejected("time = { field = \"ts\", format = \"%d.%m.%Y\" }", r#"{"ts":"1.1.26","v":1}"#, "%y");
}

#[test]
fn a_topic_outside_the_filters_is_rejected_and_an_excluded_one_is_ignored() {
    let mut bench = Bench::of(&source("exclude = [\"bridge/#\"]"));
    let counters = bench.publish("bridge/x", r#"{"v":1}"#).publish("too/many/levels", r#"{"v":1}"#).engine.counters();
    assert_eq!((counters.accepted, counters.ignored, counters.rejected), (0, 1, 1));
}

#[test]
fn every_way_to_write_a_time_gives_the_same_one() {
    for (settings, written) in [
        ("", json!(1_767_225_605.37)),
        ("", json!("1767225605370")),
        ("", json!(1_767_225_605_370_999_i64)),
        ("", json!(1_767_225_605_370_999_999_i64)),
        ("", json!("2026-01-01 01:00:05,37+0100")),
        ("", json!("20260101T000005.37Z")),
        (", zone = \"Asia/Kolkata\"", json!("2026-01-01T05:30:05.370")),
        (", format = \"unix_us\"", json!(1_767_225_605_370_000_i64)),
        (", format = \"%d.%m.%y %T%.f\", zone = \"Europe/Berlin\"", json!("01.01.26 01:00:05.37")),
        (", format = \"%FT%T%.fZ\"", json!("2026-01-01T00:00:05.37Z")),
    ] {
        let mut bench = Bench::of(&source(&format!("time = {{ field = \"t\"{settings} }}")));
        bench.publish("north/a", json!({ "t": written, "v": 1 }).to_string());
        assert_eq!(bench.times("reading"), [5.37], "{written}: {:?}", bench.records);
    }
}

#[test]
fn in_a_plain_file_the_repeated_autumn_hour_is_told_apart_by_the_order_of_the_lines() {
    let configuration =
        serial("format = \"csv\"\ncolumns = [\"t\", \"v\"]\ntime = { field = \"t\", zone = \"Europe/Berlin\" }");
    let file =
        ["01:50", "02:10", "02:50", "02:10", "02:50", "03:10"].map(|time| format!("2026-10-25 {time},1\n")).concat();
    let records = replay(&configuration, Some("in"), file.as_bytes());
    let minutes: Vec<i64> =
        records.iter().map(|record| (int(&record["time"]) - int(&records[0]["time"])) / 60_000).collect();
    assert_eq!(minutes, [0, 20, 60, 80, 120, 140]);
}

#[test]
fn the_repeated_autumn_hour_is_told_apart_live_and_in_an_upload_of_any_pace_and_direction() {
    // Berlin's clocks go back at 01:00 UTC on 25 October 2026.
    let change = 297 * 1440 + 60;
    let zone = jiff::tz::TimeZone::get("Europe/Berlin").unwrap();
    // When a reading arrives, if at all, and whether those that arrive together come newest first.
    type Arrival = fn(i64) -> Option<i64>;
    let ways: [(Arrival, bool); 7] = [
        (Some, false),
        (|minute| (!(-40..20).contains(&minute)).then_some(minute), false),
        (|minute| Some(minute + 15), false),
        (|minute| Some(minute.div_euclid(60) * 60 + 60), false),
        (|minute| Some((minute + 29).div_euclid(30) * 30), true),
        (|_| Some(600), false),
        (|_| Some(600), true),
    ];
    for (every, (arrival, is_backwards)) in [1, 15, 30, 60].into_iter().flat_map(|every| ways.map(|way| (every, way))) {
        let settings = "time = { field = \"t\", zone = \"Europe/Berlin\" }\nclock = { mode = \"device\" }";
        let mut bench = Bench::of(&source(settings));
        let mut minutes = Vec::from_iter((-180..=180).step_by(every).filter(|minute| arrival(*minute).is_some()));
        minutes.sort_by_key(|minute| (arrival(*minute), if is_backwards { -minute } else { *minute }));
        for &minute in &minutes {
            let local = zone.to_datetime(jiff::Timestamp::from_millisecond(T0 + (change + minute) * 60_000).unwrap());
            bench
                .at((change + arrival(minute).unwrap()) as f64 * 60.0)
                .publish("north/a", json!({ "t": local.to_string(), "n": minute }).to_string());
        }
        let readings = Vec::from_iter(of_type(&bench.end().records, "reading"));
        assert_eq!(readings.len(), minutes.len());
        for reading in readings {
            let minute = seconds(&reading["time"]) / 60.0 - change as f64;
            assert_eq!(Some(minute), reading["fields"]["n"].as_f64(), "every {every}, backwards {is_backwards}");
        }
    }
}

#[test]
fn a_csv_file_as_a_spreadsheet_saves_it_gives_the_clean_result() {
    let file = "\u{feff}\"A\",\"B\"\r\n\"1\", 2\r\n,\r\n\r\n3,ovf,\r\n5,6";
    let expected =
        [json!(["in", { "a": 1.0, "b": 2.0 }]), json!(["in", { "a": 3.0 }]), json!(["in", { "a": 5.0, "b": 6.0 }])];
    assert_eq!(outcomes(&replay(&serial(CSV), Some("in"), file.as_bytes())), expected);
}

#[test]
fn a_decimal_comma_is_read_when_it_is_asked_for() {
    assert_eq!(
        decode(&format!("{CSV}\ndelimiter = \";\"\ndecimal_comma = true"), "21,5;-3"),
        [json!(["a", { "a": 21.5, "b": -3.0 }])]
    );
}

#[test]
fn rows_below_a_header_in_another_order_are_rejected_and_not_misread() {
    let misordered = json!("the header has another order than `columns`, or more of them");
    assert_eq!(
        decode(CSV, "b,a\n2,1\na,b\n1,2"),
        [misordered.clone(), misordered, json!(["a", { "a": 1.0, "b": 2.0 }])]
    );
}

#[test]
fn a_line_never_joins_across_an_unplug_and_an_endless_one_is_rejected_once() {
    let mut bench = Bench::of(&serial("format = \"value\"\nmax_payload = \"64B\""));
    let bytes = |bytes| Input::Bytes { source: 0, peer: "", bytes };
    bench.input(bytes(b"1")).input(bytes(b"0\r2")).input(Input::SourceDown { source: 0 }).input(bytes(b"3\n"));
    bench.input(bytes(&[b'9'; 60])).input(bytes(&[b'9'; 600])).input(bytes(b"9\n4\n"));
    let value = |value: f64| json!(["in", { "value": value }]);
    let too_long = json!("it is larger than the source's `max_payload` of 64 bytes");
    assert_eq!(
        outcomes(&bench.records),
        [value(10.0), json!("the line was cut short: its end never came"), value(3.0), too_long, value(4.0)]
    );
}

/// Pieces of real payloads in any order, which get further into a decoder than random bytes do.
fn payloads() -> impl Strategy<Value = Vec<u8>> {
    let words = [
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "\"",
        "\"ts\":",
        "\"n\":",
        "\"items\":[",
        "\"seq\":",
        "\"done\":",
        "{\"n\":1,",
        "-",
        "1",
        "1e308",
        "0.1",
        "1767225600",
        "9223372036854775807",
        "-62135596800000",
        "221845391999999",
        "NaN",
        "null",
        "true",
        "\"2026-10-25T02:30\"",
        "\"9999-12-31\"",
        "\n",
        "\r",
        "\0",
        "é",
        "\\u",
        " ",
        "1,1",
    ];
    let soup = prop::collection::vec(prop::sample::select(words.to_vec()), 0..12)
        .prop_map(|words| words.concat().into_bytes());
    let numbers = || prop::sample::select(words[14..26].to_vec());
    let object = (numbers(), numbers(), numbers())
        .prop_map(|(a, b, c)| format!("{{\"ts\":{a},\"n\":{b},\"seq\":{c},\"done\":{c}}}").into_bytes());
    prop_oneof![soup, object, prop::collection::vec(any::<u8>(), 0..40)]
}

proptest! {
    #![proptest_config(crate::cases(1500))]

    #[test]
    fn no_bytes_make_a_decoder_or_a_rule_panic(
        settings in prop::sample::select(vec![
            "sequence = \"seq\"\ntime = { field = \"ts\", zone = \"Europe/Berlin\" }",
            "time = { field = \"ts\", format = \"unix_ms\" }\nclock = { watermark = \"punctuated\", marker = \"done\" }",
            "time = { field = \"ts\", format = \"uptime_ms\" }",
            "each = \"items\"",
            "format = \"value\"",
            "format = \"csv\"\ncolumns = [\"ts\", \"n\"]\ntime = { field = \"ts\", format = \"unix_ms\" }",
        ]),
        shape in prop::sample::select(vec![
            "type = \"session\"\ngap = \"1s\"",
            "type = \"sliding\"\nsize = \"1200mo\"\nevery = \"600mo\"\nzone = \"Pacific/Apia\"\noffset = \"-36000d\"",
            "type = \"sliding\"\nsize = \"1d\"\nevery = \"7h\"\nzone = \"America/Sao_Paulo\"",
        ]),
        payloads in prop::collection::vec(payloads(), 1..12),
    ) {
        let aggregates = "aggregates = [\"count\", \"stddev\", \"p50\", \"distinct\", \"increase\", \"time_weighted_mean\"]";
        let configuration = source(settings) + &window(&format!("{shape}\n{aggregates}"));
        let mut bench = Bench::of(&configuration);
        for (payload, time) in payloads.iter().zip(0..) {
            bench.at(f64::from(time) * 7.0).publish("north/a", payload);
        }
        prop_assert_eq!(bench.restart().end().engine.counters().held, 0);
        let records = replay(&configuration, Some("in"), &payloads.join(&b'\n'));
        let [readings, late, windows] = ["reading", "late", "window"].map(|kind| of_type(&records, kind).count());
        prop_assert_eq!(readings > late, windows > 0);
    }
}

#[test]
fn every_rejected_reading_of_a_payload_is_counted_and_only_the_first_hundred_get_a_record() {
    let mut bench = Bench::new("", MINUTES);
    bench.publish("north/a", format!("[{}{{\"n\":1}}]", "1,".repeat(5000)));
    let counters = bench.engine.counters();
    assert_eq!((bench.reasons().len(), counters.rejected, counters.accepted), (100, 5000, 1));
}

#[test]
fn streams_that_go_on_under_a_new_plan_keep_their_own_field_names() {
    let configuration = "[[source]]\nname = \"in\"\ntype = \"tcp\"\nlisten = \"127.0.0.1:1\"\n";
    let mut bench = Bench::of(configuration);
    let line = |peer, bytes| tidegate::engine::Input::Bytes { source: 0, peer, bytes };
    bench.input(line("a", b"{\"x\":1}\n"));
    bench.engine.replan(&parse(configuration), &mut bench.rows, &[Some(0)]).unwrap();
    bench.input(line("b", b"{\"y\":2}\n")).input(line("a", b"{\"x\":3}\n"));
    let fields = Vec::from_iter(of_type(&bench.records, "reading").map(|reading| reading["fields"].to_string()));
    assert_eq!(fields, [r#"{"x":1.0}"#, r#"{"y":2.0}"#, r#"{"x":3.0}"#]);
}

#[test]
fn a_filtered_line_without_a_time_leaves_a_plain_file_in_the_repeated_hour() {
    let settings = "name = \"in\"\ntype = \"serial\"\npath = \"/dev/x\"\nwhere = \"n > 0\"";
    let configuration = format!("[[source]]\n{settings}\ntime = {{ field = \"t\", zone = \"Europe/Berlin\" }}");
    let line = |time| format!("{{\"t\":\"2026-10-25T{time}\",\"n\":1}}\n");
    let file = [line("02:50"), line("02:05"), "{\"n\":0}\n".into(), line("02:10")].concat();
    let records = replay(&configuration, Some("in"), file.as_bytes());
    let times = Vec::from_iter(of_type(&records, "reading").map(|reading| int(&reading["time"]) / 60_000));
    assert_eq!([times[1] - times[0], times[2] - times[1]], [15, 5]);
}
