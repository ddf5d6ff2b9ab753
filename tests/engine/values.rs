//! Values keep their type and every digit, from the payload to the record.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

const FIGURES: &str = "aggregates = [\"min\", \"max\", \"first\", \"last\", \"increase\", \"distinct\"]";

/// A source's settings, and a payload of that format with this value of `n`.
fn in_each_format(n: u64) -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("", format!("{{\"n\":{n}}}").into()),
        ("", format!("{{\"n\":\"{n}\"}}").into()),
        ("format = \"cbor\"", [&[0xa1, 0x61, b'n', 0x1b][..], &n.to_be_bytes()].concat()),
        ("format = \"csv\"\ncolumns = [\"n\"]", n.to_string().into()),
        ("format = \"pairs\"", format!("n={n}").into()),
        ("format = \"influx\"", format!("m n={n}u").into()),
        ("format = \"senml_json\"", format!("[{{\"n\":\"n\",\"v\":{n}}}]").into()),
    ]
}

fn assert_exact_counter(first: u64, rise: u32) {
    let last = first + u64::from(rise);
    for ((settings, before), (_, after)) in in_each_format(first).into_iter().zip(in_each_format(last)) {
        let mut bench = Bench::new(settings, &format!("{MINUTES}{FIGURES}"));
        bench.publish("north/a", before).restart().at(1.0).publish("north/a", after).restart().end();
        let figures = &final_windows(&bench.records)[0]["fields"]["n"];
        let expected = json!({
            "min": first, "first": first, "max": last, "last": last, "increase": f64::from(rise), "distinct": 2
        });
        assert_eq!(*figures, expected, "{settings}");
    }
}

#[test]
fn a_counter_beyond_the_integers_of_a_float_rises_by_what_it_rose() {
    assert_exact_counter(9_007_199_254_740_993, 2);
    assert_exact_counter(u64::MAX - 1, 1);
}

proptest! {
    #![proptest_config(crate::cases(12))]

    #[test]
    fn any_large_counter_is_exact(first in (1_u64 << 53) + 1..u64::MAX - 5000, rise in 1_u32..5000) {
        assert_exact_counter(first, rise);
    }
}

/// The fields of the one reading in a batch that has been stored and read again.
fn batched(payload: &str) -> Value {
    let mut bench = Bench::of(&(source("") + &function("b", "batch", "count = 2")));
    bench.publish("north/a", payload).restart().end();
    let batch = of_type(&bench.records, "data").next().unwrap();
    batch["data"]["readings"][0]["fields"].clone()
}

#[test]
fn a_batch_keeps_numbers_as_numbers_and_long_ids_as_text() {
    let payload = r#"{"huge":1e22,"big":9007199254740993,"low":-9223372036854775807,"tiny":5e-324,"small":3,
        "sim":"8944500102198304826","wide":89445001021983048261,"note":"ok"}"#;
    let expected = json!({
        "huge": 1e22, "big": 9_007_199_254_740_993_u64, "low": -i64::MAX, "tiny": 5e-324, "small": 3.0,
        "sim": "8944500102198304826", "wide": "89445001021983048261", "note": "ok"
    });
    assert_eq!(batched(payload), expected);
}

#[test]
fn no_field_name_is_reserved() {
    let fields = batched(r#"{"$serde_json::private::RawValue":1,"temp":21}"#);
    assert_eq!((&fields["$serde_json::private::RawValue"], &fields["temp"]), (&json!(1.0), &json!(21.0)));
}

#[test]
fn an_expression_tells_neighbouring_large_integers_apart() {
    let mut bench = Bench::of(&source("where = \"n == 9007199254740993 && bit(n, 0)\""));
    for n in 9_007_199_254_740_992_u64..9_007_199_254_740_996 {
        bench.publish("north/a", json!({ "n": n }).to_string());
    }
    let passed = Vec::from_iter(of_type(&bench.end().records, "reading").map(|reading| &reading["fields"]["n"]));
    assert_eq!(passed, [&json!(9_007_199_254_740_993_u64)]);
}
