"""The status page in Chromium, and the history behind its plots."""

import csv
import json
import signal
import socket
import ssl
import time
import urllib.request

from browser import Browser
from kit import listener, until, unused_port
from test_status import HOSTILE, TOKEN, get
from upstream import READINGS, STAMPED, SinkTest, sink

CLOCK = STAMPED + 'topics = ["{site}/{device}"]\nclock = { mode = "device" }\n'
FROST = '[[function]]\nname = "frost"\ntype = "threshold"\nfield = "temp"\nbelow = 0\n'
SITES = """[[window]]
name = "sites"
type = "tumbling"
size = "1h"
group_by = "{site}"

[[query]]
name = "total"
sql = '''SELECT site, window_start, SUM(temp) AS total
FROM TUMBLE(TABLE `in`, DESCRIPTOR(event_time), INTERVAL '1' HOUR)
GROUP BY site, window_start, window_end'''
"""
HOUR = 3_600_000


def now():
    return int(time.time() * 1000)


class PageTest(SinkTest):
    def serve(self, rules="", status="", gateway='commit_interval = "200ms"'):
        self.status = unused_port()
        self.configure(
            f'[status]\nlisten = "127.0.0.1:{self.status}"\n{status}\n{listener(self.port, CLOCK)}{rules}', gateway
        )
        return self.daemon(ready="listens on")

    def browse(self, **options):
        return Browser(self, f"http://127.0.0.1:{self.status}/", **options)

    def api(self, path):
        status, body = get(self.status, f"/api/{path}")
        self.assertEqual(status, 200, body)
        return body if ".csv" in path else json.loads(body)


class History(PageTest):
    def test_devices_groups_and_queries_after_a_restart(self):
        daemon, start = self.serve(FROST + SITES), now() // HOUR * HOUR - 30 * HOUR
        for topic, level in (("north/a", 10), ("north/b", 20), ("south/c", 30)):
            self.send(({"ts": start + n * 20_000, "temp": -5 if n == 2000 else level} for n in range(5400)), topic)
        daemon.kill()
        daemon.start()

        def figures(query):
            buckets = [bucket for line in self.api(f"history?{query}")["lines"] for bucket in line]
            self.assertLessEqual(len(buckets), 1200)
            total = round(sum(bucket["count"] * bucket["mean"] for bucket in buckets))
            return sum(bucket["count"] for bucket in buckets), total, min(bucket["min"] for bucket in buckets)

        self.assertEqual(figures("source=in&key=a"), (5400, 53_985, -5))
        self.assertEqual(figures("rule=sites&key=north"), (10_800, 161_960, -5))
        # The stretch ends within the second window, which still counts whole.
        self.assertEqual(
            figures(f"rule=total&series=north:+total&from={start + 1}&to={start + 2 * HOUR + 1}"), (2, 10_800, 5400)
        )
        self.assertEqual(self.api("history?rule=total")["names"], ["north: total", "south: total"])
        self.assertEqual(
            [(own["rule"], own["key"]) for own in self.api("groups")["items"]], [("sites", "north"), ("sites", "south")]
        )
        marks = [(own["time"], own["state"]) for own in self.api("events?source=in&key=b")]
        self.assertEqual(marks, [(start + 2001 * 20_000, "cleared"), (start + 2000 * 20_000, "raised")])
        rows = list(csv.DictReader(self.api("history.csv?source=in&key=c&series=temp").splitlines()))
        self.assertEqual((len(rows), sum(float(row["value"]) for row in rows)), (5400, 161_965))
        for wrong in ("", "rule=frost", "rule=none", "source=in&key=a&from=yesterday"):
            self.assertEqual(get(self.status, f"/api/history?{wrong}")[0], 400)

        page = self.browse()
        page.shows("temp", "#series")
        self.assertRegex(
            " ".join(own["text"] for own in until("labels", lambda: page.value("labels.history"))), r"[A-Z][a-z]{2} \d"
        )
        page.mouse("Moved", page.place("#history .u-over", 0.9))
        page.shows(": 10, the mean of", "#readout")
        page.screenshot("desk")
        page.mouse("Pressed", page.place("#history .u-over", 0.5))
        page.mouse("Moved", page.place("#history .u-over", 0.6))
        page.mouse("Released", page.place("#history .u-over", 0.6))
        until("a zoom", lambda: "to=1" in page.value("download.href"))
        self.assertAlmostEqual(page.value("fetch(download.href).then(r => r.text())").count("\n"), 430, delta=50)
        pick = "day.value = '2020-01-01', day.dispatchEvent(new Event('change')), stretch.selectedOptions[0].text"
        self.assertEqual(page.value(f"({pick})"), "One day")
        page.shows("nothing in this stretch", "#empty")
        page.click("#whole")
        self.assertEqual(page.value("stretch.selectedOptions[0].text"), "Last 24 hours")
        page.click("#groups button")
        page.shows("south: total", "#series")

    def test_the_epochs_of_a_clock_that_was_set_back_are_lines_of_their_own(self):
        self.serve()
        for back in (0, HOUR):
            for _ in range(24):
                self.send([{"ts": now() - back, "temp": 1}], "north/a")
                time.sleep(0.5)
        until("two lines", lambda: [len(line) for line in self.api("history?source=in&key=a")["lines"]] == [24, 24])

    def test_it_takes_tls_and_a_reload_renews_the_certificate(self):
        for authority in ("old", "new"):
            self.certificate(authority)
            self.certificate("server", authority, "subjectAltName=IP:127.0.0.1")
            if authority == "old":
                self.serve(status=f'token = "{TOKEN}"\ntls = {{ cert_file = "server.pem", key_file = "server.key" }}')
            self.assertEqual(self.complete("reload").returncode, 0)
            trust = urllib.request.HTTPSHandler(
                context=ssl.create_default_context(cafile=self.folder / f"{authority}.pem")
            )
            request = urllib.request.Request(
                f"https://127.0.0.1:{self.status}/healthz", headers={"Authorization": f"Bearer {TOKEN}"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), trust).open(request) as reply:
                self.assertEqual(reply.read(), b"ok\n")


class Page(PageTest):
    def test_it_warns_while_the_gateway_is_stopped_or_mute_and_recovers(self):
        daemon, page = self.serve(), self.browse(height=300)
        page.shows("running for")
        page.value("scrollTo(0, 10000)")
        daemon.process.send_signal(signal.SIGSTOP)
        page.shows("The last contact was at", "#contact", patience=15)
        self.assertTrue(0 <= page.value("contact.getBoundingClientRect().top") < 100, "it is in view")
        daemon.kill()
        with socket.create_server(("127.0.0.1", self.status)):
            time.sleep(8)
            page.shows("doesn't answer", "#contact")
        daemon.start()
        until("the warning to go", lambda: not page.text("#contact"), patience=15)
        self.send([{"ts": now(), "temp": 1}], "north/back")
        page.shows("back", "#devices", patience=15)

    def test_a_phone_shows_all_of_each_name_with_the_alarms_at_the_top(self):
        other = unused_port()
        self.serve(FROST + listener(other, STAMPED).replace('"in"', '"well"'))
        names = [f"shellyplus1pm-a8032ab1234{number}" for number in range(4)]
        for name in ("pump", HOSTILE, "w" * 200, "3777", *names):
            self.send([{"ts": now(), HOSTILE: 1, "temp": -3 if name == HOSTILE else 3}], f"north/{name}")
        well = self.device(other)
        well.publish("pump", json.dumps({"ts": now(), "bar": 2}))
        page = self.browse(width=360)
        page.shows("well", "#devices")
        page.shows(f"frost: {HOSTILE} has temp below 0", "#alarms")
        page.screenshot("phone")
        self.assertEqual(page.value("document.querySelectorAll('img').length"), 0)
        cut = """[...document.querySelectorAll('html, .scroll, td, td *')].filter(e =>
            e.scrollWidth > e.clientWidth + 1 || e.matches('button') && e.scrollHeight > e.clientHeight + 1)"""
        self.assertEqual(page.value(f"{cut}.map(e => e.outerHTML.slice(0, 80))"), [])
        for source, field in (("well", "bar"), ("in", "temp"), ("well", "bar")):
            page.click(f"""#devices button[data-key='{{"source":"{source}","key":"pump"}}']""")
            page.shows(field, "#series")
        page.enter("#search", " 3777", "input")
        until("one device", lambda: page.value("devices.children.length") == 1 and "3777" in page.text("#devices"))

    def test_labels_are_true_and_a_wobble_is_flat(self):
        self.serve()
        start = now() - 10_000
        self.send(
            ({"ts": start + n * 1000, "hpa": 1013.1 + n / 30, "wh": 1_235_000_000 + n} for n in range(10)), "north/a"
        )
        page = self.browse()

        def values(plot):
            drawn = [own for own in page.value(f"labels.{plot}") or [] if own["isValue"]]
            self.assertTrue(all(own["left"] >= 0 for own in drawn), drawn)
            return {own["text"] for own in drawn}

        until(lambda: values("history"), lambda: {"1,013.2", "1,013.3"} <= values("history"))
        page.enter("#series", "wh")
        until(lambda: values("history"), lambda: "1,235,000,004" in values("history"))

        def has_skew():
            self.send([{"ts": now(), "hpa": 1013}], "north/a")
            time.sleep(0.3)
            return values("skew")

        self.assertRegex(" ".join(until("the skew's plot", has_skew)), r"\d00 ms|\d s")

    def test_a_refresh_keeps_selection_focus_and_clicks_and_a_rejection_says_it_all(self):
        self.serve()
        self.send([{"ts": now(), "temp": 1}], "north/b")
        self.send([{"ts": now(), "temp": 1}], "north/c")
        for topic, payload in (("wrong", b"1"), ("north/x", b"\x00\xff"), ("north/y", b"long " * 200)):
            self.sensor.publish(topic, payload)
        page = self.browse()
        for words in ("on wrong:", "\\x00\ufffd\n(not text)", "(only the first 512 bytes)"):
            page.shows(words, "#rejections")
        page.value("devices.querySelector('button').focus()")
        page.value("getSelection().selectAllChildren(rejections.querySelector('code'))")
        self.send([{"ts": now(), "temp": 1}, "junk"], "north/a")
        until("the new device", lambda: page.value("devices.children.length") == 3)
        self.assertEqual(
            page.value("[document.activeElement.innerText, `${getSelection()}`.slice(0, 4)]"), ["b", "long"]
        )
        place = page.place("#devices tr:last-child button")
        page.mouse("Pressed", place)
        time.sleep(2.5)
        page.mouse("Released", place)
        until("the click", lambda: page.text("#chosen") == "c")

    def test_a_sink_that_has_caught_up_has_no_error(self):
        port = unused_port()
        self.serve(sink("http", f'url = "http://127.0.0.1:{port}"\n{READINGS}'))
        self.send([{"ts": now(), "temp": 1}], "north/a")
        page = self.browse()
        page.shows("refused", "#sinks")
        self.server(lambda *_: (204, {}, ""), port=port)
        page.shows("Nothing waits to be sent", "#backlog")
        self.assertNotIn("refused", page.text("#sinks"))
