//! The keyed runtime, as a script sees it.

use tidegate::engine::Options;

use crate::bench::*;
use crate::common::*;

fn running(code: &str) -> Bench {
    configured("", code)
}

fn configured(settings: &str, code: &str) -> Bench {
    Bench::with(&(source(STAMPED) + &script("f", settings, code)), Options::default())
}

/// The rows of a gateway that has heard `a`, and whose script keeps nothing.
fn rows_without_state() -> usize {
    running("fn on_reading(r) {}").live("a", [0], 0.0).commit().rows.len()
}

fn only_failure(code: &str) -> String {
    let mut bench = running(code);
    let reasons = bench.live("a", [0], 0.0).at(100.0).reasons();
    assert_eq!((reasons.len(), bench.engine.counters().failed), (1, 1), "{code}: {reasons:?}");
    reasons[0].clone()
}

#[test]
fn values_lists_and_maps_belong_to_their_address_and_outlast_a_restart() {
    let mut bench = running(
        "fn on_reading(r) {
            let n = r.fields.n;
            value(\"x\").set([n]); list(\"x\").push(n); map(\"x\").set(n, #{ deep: true });
            if list(\"x\").len() > 2 { map(\"x\").remove(list(\"x\").shift()); }
            emit(#{ v: value(\"x\").get(), l: list(\"x\").items(), m: map(\"x\").entries().keys(), one: map(\"x\").get(1) });
        }",
    );
    bench.send("a", 0.0, 1.0).send("b", 0.0, 7.0).restart().send("a", 0.0, 2.5).restart().send("a", 0.0, 3.0);
    let expected = [
        "a 0: {l:[1.0],m:[1],one:{deep:true},v:[1.0]}",
        "b 0: {l:[7.0],m:[7],one:null,v:[7.0]}",
        "a 0: {l:[1.0,2.5],m:[1,2.5],one:{deep:true},v:[2.5]}",
        "a 0: {l:[2.5,3.0],m:[2.5,3],one:null,v:[3.0]}",
    ];
    assert_eq!(bench.notes("f"), expected);
}

#[test]
fn state_with_a_time_to_live_is_never_read_after_it_and_is_deleted_untouched() {
    let mut bench = running(
        "fn on_reading(r) {
            emit(#{ v: value(\"v\").get(), l: list(\"l\").len(), m: map(\"m\").len() });
            value(\"v\").set(1, \"10s\"); list(\"l\").push(1, \"15s\"); map(\"m\").set(r.time, 1, 20000);
        }",
    );
    bench.live("a", [0, 9, 19], 0.0);
    assert_eq!(bench.notes("f"), ["a 0: {l:0,m:0,v:null}", "a 9: {l:1,m:1,v:1}", "a 19: {l:1,m:2,v:null}"]);
    assert_eq!(bench.at(39.0).commit().rows.len(), rows_without_state());
}

#[test]
fn timers_replace_and_cancel_and_keep_their_order_across_addresses_after_downtime() {
    let code = "fn on_reading(r) {
                    let n = r.fields.n * 1000;
                    set_timer(\"z\", 1); set_timer(\"z\", n); set_timer(\"y\", n); set_timer(\"later\", n + 20000);
                    set_timer(\"never\", 5); cancel_timer(\"never\");
                }
                fn on_timer(t) { emit(#{ name: t.name }); }";
    for is_down in [false, true] {
        let mut bench = running(code);
        bench.send("b", 0.0, 10.0).send("a", 0.0, 20.0);
        if is_down {
            bench.skip_to(500.0).restart();
        }
        let fired = bench.at(500.0).records.iter().map(|record| text(&record["key"]) + &text(&record["data"]["name"]));
        assert_eq!(fired.collect::<Vec<_>>(), ["by", "bz", "ay", "az", "blater", "alater"]);
        assert_eq!(bench.commit().rows.len(), rows_without_state() + 2);
    }
}

#[test]
fn an_event_timer_follows_the_watermark_and_an_idle_timer_the_projection_too() {
    let mut bench = running(
        "fn on_reading(r) { if r.fields.n == 2 { set_event_timer(\"event\", r.time + 10000); set_idle_timer(\"idle\", r.time + 10000); } }
         fn on_timer(t) { emit(#{ name: t.name, at: now() - t.time }); }",
    );
    bench.send("a", 0.0, 2.0).live("a", [1000], 0.0);
    assert_eq!(bench.notes("f"), ["a 10: {at:20000,name:idle}", "a 10: {at:990000,name:event}"]);
}

#[test]
fn an_event_timer_needs_a_device_or_a_group() {
    let sender = script("f", "", "fn on_reading(r) { send(address(\"g\", \"x\"), 1); }");
    for keys in ["sources = []", "", "group_by = \"{site}\""] {
        let mut bench =
            Bench::of(&(source("") + &sender + &script("g", keys, "fn on_message(m) { set_event_timer(\"t\", 1); }")));
        assert!(bench.live("a", [0], 0.0).reasons()[0].contains("neither a device nor a group"), "{keys}");
    }
}

#[test]
fn messages_keep_their_order_and_delayed_ones_outlive_their_sender_unless_cancelled() {
    let sender = "fn on_reading(r) {
                      let to = address(\"g\", 7.0);
                      send_after(\"5s\", to, \"replaced\", \"x\"); send_after(\"9s\", to, \"cancelled\", \"y\");
                      for n in 0..3 { send_after(\"8s\", to, n); send(to, n); }
                      send_after(\"8s\", to, \"named\", \"x\"); cancel_send(\"y\");
                  }";
    let receiver = script("g", "sources = []", "fn on_message(m) { emit(#{ got: m.body, by: m.from.id }); }");
    let mut bench = Bench::of(&(source(STAMPED) + &script("f", "", sender) + &receiver));
    bench.live("a", [0], 0.0).reconfigure(&(source(STAMPED) + &receiver)).at(20.0);
    let expected = [(0, "0"), (0, "1"), (0, "2"), (8, "0"), (8, "1"), (8, "2"), (8, "named")];
    assert_eq!(bench.notes("g"), expected.map(|(time, got)| format!("7 {time}: {{by:a,got:{got}}}")));
    assert_eq!(bench.commit().rows.len(), rows_without_state());
}

#[test]
fn a_delayed_message_to_a_function_that_is_gone_is_reported() {
    let mut bench = running("fn on_reading(r) { send_after(\"5s\", address(), 1); }");
    assert!(
        bench.live("a", [0], 0.0).reconfigure(&source(STAMPED)).at(9.0).reasons()[0].contains("no script called `f`")
    );
}

const COUNTER: &str = "fn on_reading(r) { value(\"n\").set((value(\"n\").get() ?? 0) + 1); } fn on_expire() { emit(#{ n: value(\"n\").get() }); }";

#[test]
fn a_script_outlives_its_device_or_group_unless_it_has_an_expiry() {
    let year = 365 * 86_400;
    for keys in ["", "group_by = \"all\""] {
        let mut bench = Bench::of(&(source("") + &script("f", keys, COUNTER)));
        assert_eq!(
            bench.live("a", [0, year], 0.0).end().notes("f")[0].split_once(' ').unwrap().1,
            format!("{year}: {{n:2}}")
        );
    }
    let mut bench = configured("expire_after = \"40d\"", COUNTER);
    assert_eq!(bench.live("a", [0, 10], 0.0).at(year.into()).notes("f"), [format!("a {}: {{n:2}}", 40 * 86_400 + 10)]);
    assert_eq!(bench.commit().rows.len(), rows_without_state() - 2);
}

#[test]
fn editing_a_script_keeps_its_state_and_a_new_expiry_reaches_idle_instances() {
    let mut bench = running(COUNTER);
    let edited = script("f", "expire_after = \"1m\"\nparams = { step = 10 }", &COUNTER.replace("+ 1", "+ params.step"));
    bench.live("a", [0], 0.0).live("b", [0], 0.0).reconfigure(&(source(STAMPED) + &edited)).live("a", [30], 0.0);
    assert_eq!(bench.at(1000.0).notes("f"), ["b 60: {n:1}", "a 90: {n:11}"]);
}

#[test]
fn a_failed_call_changes_nothing_and_is_reported_with_its_line() {
    let mut bench = running(
        "fn on_reading(r) {
            if r.fields.n == 1 { value(\"v\").set(1, \"1h\"); list(\"l\").push(1); set_timer(\"t\", \"10s\"); return; }
            value(\"v\").set(2, \"1s\"); list(\"l\").clear(); map(\"m\").set(1, 1); set_timer(\"t\", \"1s\"); set_timer(\"u\", \"1s\");
            emit(#{}); alarm(#{}); send(address(), 1); send_after(\"1s\", address(), 1);
            fail(r);
        }
        fn fail(r) { r.fields.gone * 2 }
        fn on_timer(t) { emit(#{ v: value(\"v\").get(), l: list(\"l\").items(), m: map(\"m\").len() }); }",
    );
    bench.send("a", 0.0, 1.0).send("a", 0.0, 2.0).send("a", 0.0, 2.0).at(100.0);
    assert_eq!(bench.notes("f"), ["a 10: {l:[1],m:0,v:1}"]);
    assert!(bench.reasons()[0].contains(".rhai:7: a value is missing"), "{:?}", bench.reasons());
    assert_eq!((events(&bench.records), bench.engine.counters().failed), (vec!["f call_failed".into()], 2));
}

#[test]
fn a_script_is_held_to_its_limits() {
    for (body, reason) in [
        ("loop {}", "operations"),
        ("try { loop {} } catch {} emit(#{});", "operations"),
        ("on_reading(r)", "Stack overflow"),
        ("sleep(1000)", "can't sleep"),
        ("Fn(\"sleep\").call(1000.0)", "can't sleep"),
        ("timestamp()", "timestamp"),
        ("let s = \"x\"; loop { s += s; }", "too large"),
        ("let a = [1]; loop { a += a; }", "too large"),
        ("let a = []; a.pad(2000000000, 0);", "too large"),
        ("let a = []; for i in 0..50 { a = [a]; } emit(#{ a: a });", "nested"),
        ("for i in 0..10001 { list(\"l\").push(i); }", "10000 entries"),
        ("for i in 0..5000 { list(\"l\").push(i); } loop { list(\"l\").len(); }", "one call"),
        ("for i in 0..2000 { set_timer(i, \"1h\"); }", "1024 timers"),
        ("for i in 0..2000 { send_after(\"1h\", address(), i); }", "1024 delayed"),
        ("emit(#{ x: 1 / 0 })", "division by zero"),
        ("value(\"f\").set(Fn(\"emit\"))", "can be stored"),
        ("emit(5)", "an object"),
        ("set_timer(\"t\", \"soon\")", "no duration"),
        ("send(address(\"nowhere\", 1), 1)", "no script called"),
    ] {
        let found = only_failure(&format!("fn on_reading(r) {{ {body} }}"));
        assert!(found.contains(reason) && found.contains(".rhai:1: "), "{body}: {found}");
    }
}

#[test]
fn numbers_do_not_surprise() {
    let mut bench = running(
        "const HALF = 1 / 2; fn on_reading(r) { let two = 2; emit(#{ a: HALF, b: 7 / two, c: r.fields.n == true }); }",
    );
    assert_eq!(bench.send("a", 0.0, 1.0).notes("f"), ["a 0: {a:0.5,b:3.5,c:true}"]);
}

#[test]
fn a_loop_of_messages_or_timers_is_stopped_and_the_next_reading_is_taken() {
    for step in [
        "send(address(), 1);",
        "send(address(), 1); send(address(\"f\", `${id().len()}x`), 1);",
        "send_after(1, address(), 1);",
        "set_timer(\"t\", 0);",
        "send_after(0, address(), 1); send_after(0, address(), 1);",
        "for side in 0..2 { send_after(0, address(\"f\", `${id()}${side}`), 1); }",
        "if value(\"g\").get() == 1 { value(\"g\").clear(); set_timer(\"t\", 0) } else { value(\"g\").set(1); set_event_timer(\"t\", watermark()) }",
        "set_timer(\"t\", \"1ms\");",
        "set_event_timer(\"t\", 0);",
        "let at = (value(\"at\").get() ?? 0) + 1000; value(\"at\").set(at); set_event_timer(\"t\", at);",
    ] {
        let handlers = "fn on_message(m) { step(); } fn on_timer(t) { step(); }";
        let mut bench = running(&format!(
            "fn step() {{ {step} }} fn on_reading(r) {{ if id() == \"a\" {{ step(); }} else {{ emit(#{{}}); }} }} {handlers}"
        ));
        bench.live("a", [0], 10.0).live("b", [86_400], 0.0);
        let reasons = bench.reasons();
        assert!(
            !reasons.is_empty()
                && reasons.iter().all(|reason| reason.contains("stopped a loop") || reason.contains("1024 delayed")),
            "{step}: {:?}",
            reasons.first()
        );
        assert_eq!((bench.notes("f").len(), events(&bench.records).len()), (1, 1), "{step}");
    }
}

#[test]
fn timers_that_repeat_at_a_real_interval_go_on_and_end_with_the_input() {
    let mut bench = running(
        "fn on_reading(r) { if r.fields.n == 2 { set_timer(\"g\", \"1s\"); set_event_timer(\"e\", r.time + 1000); } }
         fn on_timer(t) { emit(#{}); if t.name == \"g\" { set_timer(\"g\", \"1s\") } else { set_event_timer(\"e\", t.time + 1000) } }",
    );
    bench.send("a", 0.0, 2.0).live("a", [1000], 0.0).end();
    assert_eq!((bench.notes("f").len(), bench.reasons().len()), (2000, 0));
}

#[test]
fn what_a_last_call_sends_at_the_end_of_input_gets_its_own_last_call() {
    let total = "fn on_message(m) { value(\"n\").set((value(\"n\").get() ?? 0) + m.body); } fn on_expire() { emit(#{ n: value(\"n\").get() }); }";
    let each =
        COUNTER.replace("emit(#{ n: value(\"n\").get() })", "send(address(\"total\", \"all\"), value(\"n\").get())");
    let mut bench = Bench::of(&(source(STAMPED) + &script("total", "sources = []", total) + &script("f", "", &each)));
    assert_eq!(bench.live("a", [0, 1], 0.0).live("b", [2], 0.0).end().notes("total"), ["all 2: {n:3}"]);
}

#[test]
fn the_watermark_can_be_subtracted_at_a_first_reading() {
    let code = "fn on_reading(reading) { emit(#{ ahead: reading.time - watermark() > 0 }) }";
    let mut bench = Bench::of(&(source(STAMPED) + &script("f", "", code)));
    assert_eq!(bench.live("a", [1], 0.0).notes("f"), ["a 1: {ahead:true}"]);
}

#[test]
fn no_call_can_take_much_memory_or_time_and_try_does_not_help_it() {
    let text = "let s = \"\"; s.pad(100000, 'a');";
    let array = "let a = []; a.pad(19000, 1);";
    let cases = [
        (format!("{text} s.replace(\"a\", s + \"\");"), "`replace` too large"),
        (format!("{text} s.pad(4000000, 'a'); s.split(\"\");"), "`split` too large"),
        (format!("{text} s.pad(4000000, 'a'); s.to_chars();"), "`to_chars` too large"),
        (format!("{text} loop {{ try {{ s.to_upper(); }} catch {{}} }}"), "million bytes and items"),
        (format!("{text} s.call(|| {{ loop {{ this.to_upper(); }} }});"), "million bytes and items"),
        ("loop { blob(19000).to_array(); }".into(), "million bytes and items"),
        (format!("{array} let b = a; a.map(|x| b + []);"), "take over 24 MiB"),
        (format!("{array} let b = a; a.zip(b, |x, y| b);"), "take over 24 MiB"),
        (format!("{array} let held = []; loop {{ held.push(Fn(\"f\").curry(a)); }}"), "the call"),
        (format!("{array} deep(a);"), "take over 24 MiB"),
        ("let a = []; loop { a = [a]; }".into(), "take over 24 MiB"),
    ];
    for (body, reason) in cases {
        let mut bench = running(&format!(
            "fn deep(a) {{ let b = a; let c = a; let d = a; let e = a; let f = a; let g = a; let h = a; let i = a; deep(a) }} fn on_reading(r) {{ {body} }}"
        ));
        let reasons = bench.send("a", 0.0, 1.0).reasons();
        assert!(reasons.len() == 1 && reasons[0].contains(reason), "{body}: {reasons:?}");
    }
}

#[test]
fn the_guarded_functions_work_as_rhai_s_own_also_on_constants() {
    let code = r#"
const TEXT = "a,b c"; const LIST = [1, 2];
fn on_reading(r) {
    let s = "aXa"; s.replace("X", 'y'); s.replace('a', "bb"); s.pad(6, '.');
    let a = [0]; a.pad(2, "p");
    let long = []; for i in 0..5000 { long.push(i); }
    let sum = 0; for i in 0..5000 { sum += long[i]; }
    emit(#{ all: [s, a, TEXT.split(","), TEXT.split(), TEXT.split_rev(',', 1), "hi".to_chars().len(), blob(2, 7).len(), sum,
        LIST.map(|x, i| x * i), LIST.zip([3, 4], |x, y| x + y), #{ k: 1 }.map(|k, v| v + 1), parse_json(`{"j":1}`)] });
}"#;
    let expected = "a 0: {all:[bbybb.,[0,p],[a,b c],[a,b,c],[a,b c],2,2,12497500,[0,2],[4,6],{k:2},{j:1}]}";
    let mut bench = running(code);
    bench.send("a", 0.0, 1.0);
    assert_eq!((bench.notes("f"), bench.reasons()), (vec![expected.into()], vec![]));
}
