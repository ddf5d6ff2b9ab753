//! `tidegate query`.

use serde_json::json;

use crate::peer::*;
use crate::process::Daemon;

const SITE: &str = r#"
[[source]]
name = "plant"
type = "mqtt_listener"
listen = "127.0.0.1:0"
topics = ["{site}/{device}"]
time = { field = "ts" }

[[query]]
name = "states"
sql = "SELECT COUNT(*) AS n FROM plant GROUP BY device, state, TUMBLE(event_time, INTERVAL '1' HOUR)"
"#;

/// Three devices have each sent `kw` 1 to 4, twenty seconds apart, in the minutes from the one that is returned.
fn site() -> (Daemon, i64) {
    let daemon = Daemon::run(SITE);
    let start = (jiff::Timestamp::now().as_second() / 60 - 2) * 60_000;
    let (mut peer, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
    for topic in ["north/a", "north/b", "south/=c"] {
        for kw in 1..=4 {
            let payload =
                json!({ "ts": start + (kw - 1) * 20_000, "kw": kw, "state": if kw > 1 { "run" } else { "off" } });
            peer.publish_acknowledged(QOS_1, 1, topic, &payload.to_string());
        }
    }
    (daemon, start)
}

fn ask(daemon: &Daemon, options: &str, sql: &str) -> (i32, String, String) {
    let output =
        daemon.command(&format!("query --config tidegate.toml --zone UTC {options}")).arg(sql).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn the_history_can_be_aggregated_sorted_and_cut() {
    let (daemon, start) = site();
    let csv = |sql: &str| {
        let (status, rows, error) = ask(&daemon, "--format csv", sql);
        assert_eq!(status, 0, "{sql}: {error}");
        rows.trim_end().replace('\n', " ")
    };
    for (sql, rows) in [
        ("SELECT COUNT(*), SUM(kw) AS kw FROM plant WHERE state = 'run'", "COUNT(*),kw 9,27.0"),
        ("SELECT COUNT(*) AS n, MAX(kw) AS top FROM plant WHERE kw > 9", "n,top 0,"),
        ("SELECT site, COUNT(DISTINCT device) AS n FROM plant GROUP BY 1 ORDER BY n", "site,n south,1 north,2"),
        ("SELECT DISTINCT state FROM plant ORDER BY state DESC", "state run off"),
        ("SELECT device FROM plant ORDER BY kw DESC, device LIMIT 2 OFFSET 2", "device b '=c"),
        ("SELECT kw FROM plant WHERE device = 'b' LIMIT 2", "kw 1.0 2.0"),
        ("SELECT INCREASE(kw) AS rise FROM plant GROUP BY site ORDER BY MIN(site)", "rise 6.0 3.0"),
        ("SELECT MAX(n) AS n FROM (SELECT device, COUNT(*) AS n FROM plant GROUP BY device)", "n 4"),
        (
            "SELECT MAX(kw) AS peak FROM (SELECT SUM(kw) AS kw FROM plant GROUP BY TUMBLE(event_time, INTERVAL '1' MINUTE))",
            "peak 18.0",
        ),
        ("SELECT COUNT(*) AS n FROM plant GROUP BY device, SESSION(event_time, INTERVAL '20' SECOND)", "n 4 4 4"),
        (
            "SELECT SUM(d) AS d FROM (SELECT kw - LAG(kw) OVER (PARTITION BY device ORDER BY event_time) AS d FROM plant)",
            "d 9.0",
        ),
    ] {
        assert_eq!(csv(sql), rows, "{sql}");
    }

    let newest = ask(&daemon, "--json", "SELECT * FROM plant WHERE device = 'a' ORDER BY -kw LIMIT 1").1;
    let time = start + 60_000;
    assert_eq!(newest, format!(r#"{{"device":"a","event_time":{time},"site":"north","kw":4.0,"state":"run"}}"#) + "\n");
    let table = ask(&daemon, &format!("--from {time}"), "SELECT MIN(event_time) AS since, AVG(kw) AS kw FROM plant").1;
    let since = jiff::Timestamp::from_millisecond(time).unwrap().strftime("%F %T");
    assert_eq!(table, format!("since                kw\n{since}   4\n"));
}

#[test]
fn a_mistake_is_named() {
    let (daemon, _) = site();
    let (status, _, error) = ask(&daemon, "--json", "SELECT kw, COUNT(*) FROM plant");
    assert!(status == 2 && error.contains("must be in GROUP BY") && error.contains("^^"), "{error}");
    let (status, _, error) = ask(&daemon, "--json", "SELECT kw FROM plants");
    assert!(status == 1 && error.contains("there is no source \"plants\""), "{error}");
    let (status, rows, note) = ask(&daemon, "--json", "SELECT MAX(kW) AS top FROM plant");
    assert!(status == 0 && rows == "{\"top\":null}\n" && note.contains("no reading has `kW`"), "{rows}{note}");
}

#[test]
fn consecutive_ranges_add_up_to_the_whole() {
    let daemon = Daemon::run(SITE);
    let start = (jiff::Timestamp::now().as_second() / 3600 - 6) * 3_600_000;
    let (mut peer, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
    // 6 kW, with a glitch just before one edge and a long silence across the next.
    for minute in [0, 10, 20, 30, 40, 50, 60, 70, 80, 200, 210, 220, 230] {
        let kwh = if minute == 50 { 0 } else { 5000 + minute / 10 };
        let payload = json!({ "ts": start + minute * 60_000, "kwh": kwh, "kw": 6 });
        peer.publish_acknowledged(QOS_1, 1, "north/meter", &payload.to_string());
    }
    let between_with = |options: &str, from: i64, to: i64, sql: &str| {
        let time = |minute: i64| jiff::Timestamp::from_millisecond(start + minute * 60_000).unwrap();
        let (status, rows, error) =
            ask(&daemon, &format!("{options}--format csv --from {} --to {}", time(from), time(to)), sql);
        assert_eq!((status, &*error), (0, ""), "{sql}");
        Vec::from_iter(rows.lines().skip(1)).join(" ")
    };
    let between = |from, to, sql| between_with("", from, to, sql);
    let totals = "SELECT COUNT(*) AS n, INCREASE(kwh) AS rise, INTEGRAL(kw) AS area FROM plant GROUP BY device";
    assert_eq!(between(0, 230, totals), "12,22.0,23.0");
    let parts = [(0, 55), (55, 120), (120, 230)].map(|(from, to)| between(from, to, totals));
    assert_eq!(parts, ["6,4.0,5.5", "3,4.0,6.5", "3,14.0,11.0"]);

    let hours =
        "SELECT INTERPOLATED_INCREASE(kwh) AS rise FROM plant GROUP BY device, TUMBLE(event_time, INTERVAL '1' HOUR)";
    assert_eq!(between(0, 230, hours), "6.0 6.0 6.0 5.0");
    assert_eq!(between(55, 150, hours), "0.5 6.0 3.0");
    let held = |from, to, sql| between_with("--hold 3h ", from, to, sql);
    assert_eq!(held(100, 160, "SELECT INTEGRAL(kw) AS area FROM plant GROUP BY device"), "6.0");
    let hourly = "SELECT INTEGRAL(kw) AS area FROM plant GROUP BY device, TUMBLE(event_time, INTERVAL '1' HOUR)";
    assert_eq!([held(90, 210, hourly), held(240, 300, hourly)], ["3.0 6.0 3.0", "6.0"]);
    let steps = "SELECT kwh - LAG(kwh) OVER (PARTITION BY device ORDER BY event_time) AS step FROM plant";
    assert_eq!(between(100, 215, steps), "12.0 1.0");

    let (status, _, error) =
        ask(&daemon, "--json", "SELECT INCREASE(kwh) FROM plant GROUP BY FLOOR(event_time TO HOUR)");
    assert!(status == 2 && error.contains("group by a window"), "{error}");
    let (status, _, note) = ask(&daemon, "--json", "SELECT INTEGRAL(kw) FROM plant WHERE kwh > 0");
    assert!(status == 0 && note.contains("the condition on `kwh`"), "{note}");
}
