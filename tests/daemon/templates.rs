//! A sink's `body`, tried with `check` and `replay --sink`.

use std::process::Command;

use serde_json::{Value, json};

const NASTY: &str = "=a\",\\\u{1}<b>&c d";

/// Replays a reading with the text `note`. Returns the message, or else the error.
fn render(settings: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let source = "[[source]]\nname = \"in\"\ntype = \"mqtt_listener\"\n";
    // A reading keeps its text only if a rule takes that.
    let rule = "[[function]]\nname = \"f\"\ntype = \"batch\"\ncount = 1\n";
    let sink = "[[sink]]\nname = \"up\"\ntype = \"mqtt\"\nurl = \"mqtt://up\"\ntopic = \"t\"\ntypes = [\"reading\"]\n";
    std::fs::write(folder.path().join("c.toml"), [source, rule, sink, settings].concat()).unwrap();
    let payload = json!({ "note": NASTY, "n": -1.5, "big": 9_007_199_254_740_993_u64 }).to_string();
    let line = json!({ "at": 1_782_900_000_000_i64, "source": "in", "topic": "d", "payload": payload });
    std::fs::write(folder.path().join("in"), line.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let done =
        command.args(["replay", "--config", "c.toml", "--sink", "up", "in"]).current_dir(&folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() {
        Ok(text(done.stdout).trim_start_matches("t ").trim_end().into())
    } else {
        Err(text(done.stderr))
    }
}

#[test]
fn in_json_a_value_is_escaped_wherever_it_stands() {
    let body = r#"{% set both %}{{ fields.note }}!{% endset %}
        {"bare": {{ fields.note }}, "in": "\"{{ fields.note }} {{ fields.n }}", "{{ fields.note }}": {{ fields.big }},
         "set": "{{ both ~ fields.note }}", "habits": [{{ fields.note | tojson }}, "{{ fields.note | safe }}"], "all": "{{ labels }}"}"#;
    let rendered: Value = serde_json::from_str(&render(&format!("body = '''{body}'''")).unwrap()).unwrap();
    let expected = json!({
        "bare": NASTY, "in": format!("\"{NASTY} -1.5"), NASTY: 9_007_199_254_740_993_u64,
        "set": format!("{NASTY}!{NASTY}"), "habits": [NASTY, NASTY], "all": "{}",
    });
    assert_eq!(rendered, expected);
}

#[test]
fn each_content_type_has_its_escapes() {
    for (content_type, body, expected) in [
        ("text/plain", "[{{ fields.n }}] {{ fields.note }}", "[-1.5] =a\",\\\u{FFFD}<b>&c d"),
        ("application/x-www-form-urlencoded", "a={{ fields.note }}", "a=%3Da%22%2C%5C%01%3Cb%3E%26c%20d"),
        ("application/xml", "<a>{{ fields.note }}</a>", "<a>=a&quot;,\\\u{FFFD}&lt;b&gt;&amp;c d</a>"),
        ("text/csv", "{{ fields.note }},{{ fields.n }}", "\"'=a\"\",\\\u{FFFD}<b>&c d\",-1.5"),
    ] {
        assert_eq!(render(&format!("content_type = '{content_type}'\nbody = '{body}'")).unwrap(), expected);
    }
}

#[test]
fn plain_words_and_times_need_no_content_type_and_an_empty_body_is_no_message() {
    assert_eq!(render(r#"body = '{{ "ON" if fields.n < 0 else "OFF" }}'"#).unwrap(), "ON");
    let times = r#"body = '{{ time | iso_time }} {{ time | local_time("%H:%M %Z", "Asia/Kolkata") }}'"#;
    assert_eq!(render(times).unwrap(), "2026-07-01T10:00:00.000Z 15:30 IST");
    assert_eq!(render("body = '{% if fields.n > 0 %}ON{% endif %} '").unwrap(), "");
}

#[test]
fn a_mistake_is_named_at_the_start_or_for_the_record_that_shows_it() {
    for (settings, message) in [
        ("body = '{{ feilds.n }}'", "there is no `feilds` here"),
        ("body = '{{ fields.n | ruond }}'", "there is no filter `ruond`"),
        ("body = '{{ key }}'\nbatch = {}", "this can name `records`"),
        ("body = '{% if %}'", "syntax error"),
        ("body = 'a'\nformat = 'cbor'", "`body` takes the place of this"),
        ("body = 'a'\ncontent_type = 'image/png'", "values can be escaped for"),
        ("body = '{{ fields.nothing }}'", "a value that the record doesn't have, at `fields.nothing` (line 1"),
        ("body = '[hot] {{ device }}'", "set content_type = \"text/plain\""),
        ("body = '{{ time | local_time(\"%F\", \"Mars/Olympus\") }}'", "Mars/Olympus"),
        ("body = '{{ \"x\" * 90000000 }}'", "too much work"),
        ("body = '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'", "too much work"),
        (
            "body = '{% set n = namespace(s=\"x\") %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}'",
            "too much work",
        ),
    ] {
        let error = render(settings).unwrap_err();
        assert!(error.contains(message), "{settings}: {error}");
    }
}
