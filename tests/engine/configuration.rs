use tidegate::config;
use tidegate::plan::MqttRole;

use crate::bench::{MINUTES, function, parse, script, source, window};

fn assert_refused(configuration: &str, line: &str, advice: &str) {
    let Err(error) = config::parse(configuration) else { panic!("this was accepted:\n{configuration}") };
    let number = configuration.lines().position(|own| own.contains(line)).unwrap() + 1;
    let error = error.to_string();
    assert!(
        error.contains(&format!("configuration:{number}")) && error.contains(advice),
        "no line {number} or '{advice}' in:\n{error}"
    );
}

fn broker(settings: &str) -> String {
    format!("[[source]]\nname = \"in\"\ntype = \"mqtt\"\n{settings}\n")
}

#[test]
fn a_mistake_in_a_source_is_shown_with_its_line_and_what_would_be_right() {
    for (settings, advice) in [
        ("fromat = \"json\"", "`format`"),
        ("format = \"xml\"", "`csv`"),
        ("format = \"regex\"", "pattern = "),
        ("listen = \"0.0.0.0:1883\"", "open = true"),
        ("user = [{ name = \"a\", topics = [] }]", "password_hash"),
        ("user = [{ name = \"a\", topics = [], password_hash = \"hunter2\" }]", "hash-password"),
        ("tls = { cert_file = \"Cargo.toml\", key_file = \"Cargo.toml\" }", "no private key"),
        ("baud = 9600", "type = \"mqtt_listener\""),
        ("listen = \"1883\"", "127.0.0.1:1883"),
        ("time = \"ts\"", "{ field = \"ts\" }"),
        ("time = { field = \"ts\", zone = \"Berlin\" }", "Europe/Berlin"),
        ("time = { field = \"ts\", format = \"%H:%M\" }", "no date and time"),
        ("clock = { out_of_order = 5 }", "\"5s\""),
        ("clock = { watermark = \"punctuated\" }", "marker ="),
        ("device = \"{id\"", "in pairs"),
        ("device = \"sensor_id\"", "\"{sensor_id}\""),
        ("out_of_order = \"1s\"", "clock = { out_of_order"),
        ("time = { field = \"ts\", format = \"%F %I:%M\" }", "no date and time"),
        ("device = \"${TIDEGATE_UNSET}\"", "`TIDEGATE_UNSET` is not set"),
    ] {
        assert_refused(&source(settings), settings, advice);
    }
    assert_refused(&source("format = \"csv\"\ncolumns = [\"ms\"]\ntime = { field = \"ts\" }"), "time =", "it has `ms`");
    assert_refused(&broker("url = \"localhost\"\ntopics = [\"a\"]"), "url", "mqtt://127.0.0.1:1883");
    assert_refused(&broker("url = \"mqtt://h\"\ntopics = [\"a/+/c\", \"a/b/+\"]"), "topics", "count twice");
    assert_refused("[source]\nname = \"in\"", "[source]", "[[source]]");
}

#[test]
fn a_mistake_in_a_rule_is_shown_with_its_line_and_what_would_be_right() {
    for (settings, line, advice) in [
        ("type = \"session\"\ngap = \"1m\"\ngroup_by = \"site\"", "group_by", "\"{site}\""),
        ("type = \"tumbling\"", "tumbling", "size = \"60s\""),
        ("type = \"tumbling\"\nsize = \"0s\"", "size", "above zero"),
        ("type = \"tumbling\"\nsize = \"24h\"", "size", "zone ="),
        ("type = \"sliding\"\nsize = \"1m\"\nevery = \"2m\"", "every", "would be lost"),
        ("type = \"session\"\ngap = \"1m\"\nsize = \"1m\"", "size", "type = \"session\""),
        ("type = \"session\"\ngap = \"1m\"\naggregates = [\"avg\"]", "avg", "`mean`"),
        ("type = \"session\"\ngap = \"1m\"\nsources = [\"out\"]", "sources", "there are `in`"),
    ] {
        assert_refused(&(source("") + &window(settings)), line, advice);
    }
    let grouped = source("time = { field = \"ts\" }") + &window(&format!("{MINUTES}group_by = \"{{site}}\""));
    assert_refused(&grouped, "name = \"in\"", "mode = \"corrected\"");
}

#[test]
fn a_field_that_no_source_of_a_window_has_is_refused() {
    let configuration =
        source("format = \"csv\"\ncolumns = [\"temp\"]") + &window(&format!("{MINUTES}fields = [\"tmp\"]"));
    assert_refused(&configuration, "tmp", "`site`, `temp`");
}

#[test]
fn the_gateway_never_takes_its_own_records_for_readings() {
    let sink = "[[sink]]\nname = \"up\"\ntype = \"mqtt\"\nurl = \"mqtt://localhost\"\n";
    let everything = broker("url = \"mqtt://127.0.0.1\"\ntopics = [\"#\"]") + sink;
    assert!(parse(&everything).sources[0].decoding.exclude[0].matches("tidegate/g/window/w/d1"));
    assert_refused(&(everything + "topic = \"out/{key}\""), "\"up\"", "exclude = [\"out/+\"]");
    assert_refused(&(source("") + sink), "\"up\"", "own listener");
}

#[test]
fn a_tilde_in_the_state_directory_is_the_home_directory() {
    let expected = std::env::var_os("HOME").map(|home| std::path::Path::new(&home).join("state"));
    assert_eq!(parse(&format!("gateway.state_dir = \"~/state\"\n{}", source(""))).gateway.state_dir, expected);
}

#[test]
fn an_error_never_shows_a_password() {
    for settings in [
        "url = \"mqtt://me:hunter2@host\"",
        "url = \"mqtt://h\"\npassword = \"hunter2\"",
        "password = hunter2",
        "pasword = \"hunter2\"",
    ] {
        let error = config::parse(&broker(&format!("topics = [\"a\"]\n{settings}"))).err().unwrap().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_filter_that_another_covers_is_not_subscribed_to() {
    let plan = parse(&broker("url = \"mqtt://[::1]\"\ntopics = [\"a/{device}/x\", \"a/#\", \"b/{device}\"]"));
    let Some(MqttRole::Subscriber { subscriptions, broker }) = plan.sources[0].transport.mqtt_role() else { panic!() };
    assert_eq!(subscriptions, ["a/#", "b/+"]);
    assert_eq!(broker.port, 1883);
}

#[test]
fn a_file_from_a_windows_editor_is_read_and_the_environment_is_filled_in() {
    let text = format!("\u{feff}[gateway]\nid = \"${{CARGO_PKG_NAME}}-$${{x}}\"\n{}", source("")).replace('\n', "\r\n");
    assert_eq!(parse(&text).gateway.id, "tidegate-${x}");
}

#[test]
fn the_shipped_configuration_is_valid_also_with_its_examples_switched_on() {
    let shipped = include_str!("../../config/tidegate.toml");
    assert_eq!(parse(shipped).sources.len(), 1);
    // Prose follows a `#` and a space, and settings a `#` alone.
    let all_on: Vec<&str> = shipped
        .lines()
        .map(|line| line.strip_prefix('#').filter(|rest| rest.starts_with(|c: char| c != ' ')).unwrap_or(line))
        .collect();
    assert_eq!(parse(&all_on.join("\n").replace("${", "$${")).sources.len(), 3);
}

#[test]
fn a_mistake_in_a_function_is_shown_with_its_line_and_what_would_be_right() {
    for (kind, settings, line, advice) in [
        ("treshold", "", "treshold", "`threshold`"),
        ("threshold", "field = \"n\"", "\"threshold\"", "above = 30"),
        ("threshold", "feild = \"n\"", "feild", "`field`"),
        ("threshold", "field = \"n\"\nabove = true", "above", "an expression in quotes"),
        ("threshold", "field = \"n\"\nabove = \"8,5\"", "above", "decimal point"),
        ("threshold", "field = \"n\"\nabove = \"'hot'\"", "above", "gives no number"),
        ("threshold", "field = \"n\"\nabove = nan", "above", "finite"),
        ("threshold", "field = \"n\"\nabove = 1\nbelow = 5", "below", "outside the two limits"),
        ("threshold", "from = \"w\"\nfield = \"n\"\nabove = 1", "field", "FIELD.sum"),
        ("deadband", "amount = 1\npercent = 2", "percent", "not both"),
        ("deadband", "where = \"n = 1\"", "where", "`==`"),
        ("deadband", "from = \"in\"", "from", "sources = [\"in\"]"),
        ("deadband", "from = \"f\"", "from", "circle"),
        ("deadband", "from = \"w\"\nsources = [\"in\"]", "sources", "not both"),
        ("batch", "", "\"batch\"", "count = 100"),
        ("silence", "after = \"1m\"\nexpire_after = \"1m\"", "expire_after", "at least"),
        ("script", "file = \"missing.rhai\"", "missing", "can't read"),
        (
            "snapshot",
            "when = \"n.sum > 1\"\nbefore = \"1s\"\nafter = \"1s\"\nfrom = \"w\"\ngroup_by = \"all\"",
            "group_by",
            "watermark",
        ),
    ] {
        assert_refused(&(source("") + &window(MINUTES) + &function("f", kind, settings)), line, advice);
    }
    let peaks = "[[window]]\nname = \"peak\"\nfrom = \"w\"\ntype = \"session\"\ngap = \"1h\"\nfields = [\"n.sum\"]";
    assert_refused(&(source("") + &window(MINUTES) + peaks), "n.sum", "name `n`");
    assert_refused(&source("compute = { a = \"b\", b = \"1\" }"), "compute", "further down");
    assert_refused(&source("format = \"csv\"\ncolumns = [\"temp\"]\nwhere = \"tmp > 1\""), "where", "`site`, `temp`");
}

#[test]
fn a_mistake_in_a_script_is_shown_with_its_file_and_line() {
    for (code, advice) in [
        ("fn on_reading(r) {\n  let x = ;\n}", ".rhai:2: "),
        ("fn on_reading(r) {\n\n  emit(reding);\n}", ".rhai:3: Undefined variable: reding"),
        ("fn on_readings(r) {}", "`fn on_reading(reading)`"),
        ("fn on_timer() {}", "`fn on_timer(timer)`"),
        ("let total = 0;\nfn on_reading(r) { total += 1; }", "value(\"total\")"),
        ("emit(#{});", "only inside a handler"),
        ("loop {}", "operations"),
        ("import \"other\" as o;", ".rhai:1: "),
        ("fn on_reading(r) { eval(\"1\") }", ".rhai:1: "),
    ] {
        assert_refused(&(source("") + &script("f", "", code)), "file =", advice);
    }
}

#[test]
fn settings_that_would_lose_or_expose_data_are_refused() {
    let files = |name: &str, path: &str| format!("[[sink]]\nname = \"{name}\"\ntype = \"file\"\npath = \"{path}\"\n");
    assert_refused(&(source("") + &files("inner", "rec/alarms") + &files("outer", "rec")), "\"inner\"", "side by side");
    assert_refused(&(source("") + "[status]\nlisten = \"0.0.0.0:9464\""), "0.0.0.0", "token");
    assert_refused(&(source("") + "[status]\nlisten = \"0.0.0.0:9464\"\ntoken = \"short\""), "token", "16 characters");
    let hash = "$argon2id$v=19$m=8,t=1,p=1$c29tZXNhbHQ$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    let user = format!("[[source.user]]\nname = \"a\"\npassword_hash = \"{hash}\"\ntopics = [\"s/{{username}}\"]");
    assert_refused(&source(&user), "username", "write `+`");
    let serial = "[[source]]\nname = \"in\"\ntype = \"serial\"\npath = \"/dev/x\"\nrequest_every = \"1s\"\n";
    assert_refused(&format!("{serial}request = \"\\u00A5\""), "request =", "[0x02, 0xA5]");
    let with_request = |request: &str| parse(&format!("{serial}request = {request}")).sources.remove(0).transport;
    assert!(with_request("[0x02, 0x41]").dyn_eq(&*with_request(r#""\u0002A""#)));
    assert!(!with_request("[0x02, 0xA5]").dyn_eq(&*with_request(r#""\u0002A""#)));
}

#[test]
fn a_slip_near_a_secret_does_not_show_it() {
    for slip in [
        "headers = {\n  X-Id = \"SEKRIT\\q\",\n}",
        "password = \"\"\"\nSEKRIT\\q\n\"\"\"",
        "pwd = SEKRIT",
        "[sink.header]\nX-Id = SEKRIT",
        "password = \"Xy${9fSEKRIT}zz\"",
    ] {
        let error =
            config::parse(&format!("{}[[sink]]\nname = \"up\"\ntype = \"http\"\n{slip}", source(""))).err().unwrap();
        assert!(!error.to_string().contains("SEKRIT"), "{error}");
    }
}
