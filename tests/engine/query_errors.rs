//! SQL that is refused, and where the message points.

use crate::bench::*;

/// `$` stands for a table of minutes, and `@` for its window's columns.
fn expand(sql: &str) -> String {
    sql.replace('$', "TABLE(TUMBLE(TABLE s, DESCRIPTOR(event_time), INTERVAL '1' MINUTE))")
        .replace('@', "window_start, window_end")
}

fn error_of(configuration: &str) -> String {
    let sources = source(SYNCHRONISED).replace("\"in\"", "\"s\"");
    tidegate::config::parse(&(sources + configuration))
        .err()
        .unwrap_or_else(|| panic!("accepted: {configuration}"))
        .to_string()
}

/// The text above the carets.
fn marked(error: &str) -> String {
    let lines = Vec::from_iter(error.lines());
    let [.., line, carets] = lines[..] else { panic!("{error}") };
    line.chars().zip(carets.chars()).filter(|(_, mark)| *mark == '^').map(|(character, _)| character).collect()
}

#[test]
fn an_error_names_its_cause_and_points_at_the_word() {
    for (sql, word, cause) in [
        ("SELECT a\nFORM s", "s", "expected the end"),
        ("SELECT a FROM s WHERE", "E", "the query ends"),
        ("SELECT 'é', a\nFROM nowhere", "nowhere", "no source has this name; there are `s`"),
        ("SELECT a FROM s WHERE state = \"run\"", "\"run\"", "single quotes"),
        ("SELECT a FROM s WHERE a == 1", "==", "single `=`"),
        ("SELECT a * 2 AS b FROM s\nWHERE b > 1", "b", "WHERE comes before"),
        ("SELECT AVGG(a) FROM s", "AVGG", "did you mean AVG?"),
        ("SELECT SQRT(a, 2) FROM s", "SQRT", "SQRT(x)"),
        ("SELECT device + 1 FROM s", "device", "CAST"),
        ("SELECT HOUR(event_time) FROM s", "event_time", "time zone"),
        ("SELECT NOW() FROM s", "NOW", "event_time"),
        ("SELECT window_start FROM s", "window_start", "TUMBLE"),
        ("INSERT INTO x SELECT a FROM s", "INSERT", "SELECT or WITH"),
        ("SELECT a FROM s UNION SELECT b FROM s", "UNION", "UNION is not supported"),
        ("SELECT a FROM s QUALIFY a > 1", "SELECT", "QUALIFY is not supported"),
        ("SELECT a FROM s ORDER BY b", "b", "tidegate query"),
        ("SELECT a FROM s LIMIT 3", "3", "LIMIT"),
        ("SELECT ROW_NUMBER() OVER (ORDER BY a) FROM s", "ROW_NUMBER", "only LAG"),
        ("SELECT LAG(a) OVER (ORDER BY event_time) FROM s", "LAG", "PARTITION BY device"),
        ("SELECT site, COUNT(*) FROM s GROUP BY site", "site", "without bound"),
        ("SELECT DISTINCT site FROM s", "site", "without bound"),
        ("SELECT SUM(n) FROM\n(SELECT @, COUNT(*) AS n FROM $ GROUP BY @)", "SELECT", "without bound"),
        ("SELECT a.x FROM s a\nJOIN s b ON a.x = b.x", "s", "without bound"),
        (
            "WITH m AS (SELECT x, @ FROM $ GROUP BY x, @)\nSELECT 1 FROM m a JOIN m b ON a.x = b.x",
            "a.x",
            "without bound",
        ),
        ("WITH m AS (SELECT x, @ FROM $ GROUP BY x, @)\nSELECT x FROM m a JOIN m b USING (@)", "x", "both tables"),
        ("WITH m AS (SELECT x, @ FROM $ GROUP BY x, @)\nSELECT 1 FROM m a FULL JOIN m b USING (@)", "m", "FULL JOIN"),
        ("SELECT temp, COUNT(*)\nFROM $ GROUP BY @", "temp", "must be in GROUP BY"),
        ("SELECT 1 FROM $\nWHERE COUNT(*) > 1 GROUP BY @", "COUNT", "HAVING"),
        ("SELECT SUM(DISTINCT a)\nFROM $ GROUP BY @", "SUM", "DISTINCT in SUM"),
        ("SELECT 1 FROM s GROUP BY TUMBLE(ts, INTERVAL '1' HOUR)", "ts", "`event_time`"),
        ("SELECT 1 FROM s GROUP BY TUMBLE(event_time, INTERVAL '1' DAY)", "'1'", "time zone"),
        ("SELECT 1 FROM s GROUP BY TUMBLE(event_time, 60)", "60", "INTERVAL '10' MINUTE"),
        ("SELECT 1 FROM s GROUP BY HOP(event_time, INTERVAL '5' HOUR, INTERVAL '1' HOUR)", "'5'", "slide first"),
        ("SELECT 1 FROM TABLE(CUMULATE(TABLE s, DESCRIPTOR(event_time)))", "CUMULATE", "CUMULATE is not supported"),
    ] {
        let error = error_of(&query(&expand(sql), ""));
        assert!(error.contains(cause) && marked(&error) == word, "{sql}\n{error}");
    }
}

#[test]
fn the_word_is_found_behind_escapes_and_windows_line_ends() {
    let escaped = "[[query]]\nname = 'q'\nsql = \"SELECT\\t'\\u00e9', nope(a) FROM s\"\n";
    assert_eq!(marked(&error_of(escaped)), "nope");
    let error = error_of(&query("SELECT a,\n b,\n nope(a) FROM s", "").replace('\n', "\r\n"));
    assert!(marked(&error) == "nope" && error.contains("configuration:14:2"), "{error}");
}

#[test]
fn a_follower_can_name_only_the_selected_columns() {
    let alarm = function("high", "threshold", "from = 'q'\nfield = 'totl'\nabove = 5");
    assert!(error_of(&(query("SELECT a AS total FROM s", "") + &alarm)).contains("selects no `totl`; it has `total`"));
}

#[test]
fn text_that_is_too_long_or_too_deep_is_refused() {
    let nested = |open: &str, inner: &str, close: &str, depth: usize| open.repeat(depth) + inner + &close.repeat(depth);
    let selected = |expression: String| format!("SELECT {expression} FROM s");
    let doubling = |first: &str, next: &str| {
        let steps = (1..15).map(|step| format!(", t{step} AS ({})", next.replace('#', &format!("t{}", step - 1))));
        format!("WITH t0 AS ({first}){} SELECT 1 FROM t14", String::from_iter(steps))
    };
    for (sql, cause) in [
        (selected("a, ".repeat(100_000)), "over 16 KiB"),
        (selected(nested("(", "a", ")", 5000)), "nested over"),
        (selected(nested("NOT ", "a", "", 3000)), "nested over"),
        (selected(nested("CASE WHEN a THEN ", "a", " END", 500)), "nested over"),
        (selected(nested("a+", "a", "", 5000)), "too long"),
        (selected(nested("NULLIF(", "a", ", 1)", 22)), "too long"),
        (selected(nested("CAST(", "a AS", " 1)", 23)), "expected"),
        (selected(nested("CASE WHEN ", "a THEN", "", 23)), "expected"),
        (selected(nested("POSITION(", "a a", ")", 23)), "expected"),
        (format!("SELECT a FROM {}", nested("(", "s s s", ")", 23)), "expected"),
        (format!("SELECT a FROM {}", nested("(SELECT a FROM ", "s", ")", 20)), "nested within"),
        (doubling("SELECT a FROM s", "SELECT a + a AS a FROM #"), "too long"),
        (
            doubling(&expand("SELECT @ FROM $ GROUP BY @"), &expand("SELECT @ FROM # a JOIN # b USING (@)")),
            "over 1024 columns",
        ),
    ] {
        let error = error_of(&query(&sql, ""));
        assert!(error.lines().next().unwrap().contains(cause), "{sql:.80}\n{error:.300}");
    }
    let longest = selected(nested("a+", "a", "", 190));
    assert_eq!(
        Bench::of(&(source("") + &query(&longest.replace(" s", " `in`"), ""))).publish("x/y", r#"{"a":1}"#).notes("q"),
        ["y 0: {EXPR$0:191.0}"]
    );
}
